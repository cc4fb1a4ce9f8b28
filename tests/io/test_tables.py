import datetime
import re
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pgmlatent import DataError, ModelWarning, SpecError, read_table
from pgmlatent.io.tables import write_csv

PLAIN = "town,size,n\nZürich,1.5,3\nNone,,4\nZürich,-2.25,5\n"
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")
TABLE = {"town": ["Zürich", "None", "Zürich"], "size": [1.5, None, -2.25], "n": [3, 4, 5]}
ROWS = [list(TABLE), *map(list, zip(*TABLE.values(), strict=True))]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (path := tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return read_table(path, **options)

    return read


@pytest.fixture
def workbook(tmp_path):
    def workbook(merge=None, **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        if merge:
            sheet.merge_cells(merge)
        book.save(path := tmp_path / "book.xlsx")
        return path

    return workbook


def cells(frame):
    return {name: [None if pd.isna(v) else v for v in column] for name, column in frame.items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("text", [PLAIN, EUROPEAN, PLAIN.replace(",", "\t")])
def test_encodings_line_ends_and_delimiters(read, encoding, newline, text):
    assert_frame_equal(read(text.replace("\n", newline), encoding), pd.DataFrame(TABLE))


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\n" + EUROPEAN,
        "Survey\n" + PLAIN,
        "Survey, wave 2\n" + PLAIN,
        "Survey, wave 2\nBy Smith, J.\n" + EUROPEAN,
        "Survey;;\nSecond wave;;\n;;\n" + EUROPEAN + ";;\n;;\n",
        "Exported:,2024-01-31,\n,,\n" + PLAIN,
        "# made by a script\n" + PLAIN,
        "\n\n" + PLAIN.replace("\n", "\n \n"),
        PLAIN.replace(",", " ,\xa0 "),
        PLAIN.replace("Zürich", ' "Zu\u0308rich" '),
        PLAIN.replace("\n", ",,\n"),
        PLAIN.replace(",", ",,"),
        PLAIN.rstrip(),
        ",town,size,n\n0,Zürich,1.5,3\n1,None,,4\n2,Zürich,-2.25,5\n",
        '"town","size","n"\n"1","Zürich",1.5,3\n"2","None",NA,4\n"3","Zürich",-2.25,5\n',
    ],
)
def test_layouts(read, text):
    assert_frame_equal(read(text), pd.DataFrame(TABLE))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a,b\n"x,y","p\nq"\n"""z""",5"\n', {"a": ["x,y", '"z"'], "b": ["p\nq", '5"']}),
        ("id,tags\n1,a;b\n2,c;d\n", {"id": [1, 2], "tags": ["a;b", "c;d"]}),
        ("h, cm;w, kg\n1,5;2,5\n", {"h, cm": [1.5], "w, kg": [2.5]}),
        ("a,b\n1,2\nNA,NA\n", {"a": [1, None], "b": [2, None]}),
        ("a,b\n1,\n2,\n", {"a": [1, 2], "b": [None, None]}),
        ("a, b\n1,2\n3,4\n", {"a": [1, 3], "b": [2, 4]}),
        ("x\n1,5\n2\n2,25\n", {"x": [1.5, 2, 2.25]}),
        ("x\nlight red\nblue\n", {"x": ["light red", "blue"]}),
        (",x\n0,a\n1,b\n", {"x": ["a", "b"]}),
        ("a,b\n1.234,1\n", {"a": [1.234], "b": [1]}),
        ("a;b\n1,234;0,5\n", {"a": [1.234], "b": [0.5]}),
        ("a;b\n1.234;0,5\n", {"a": [1234], "b": [0.5]}),
        ('a,b\n"1,234",0.5\n', {"a": [1234], "b": [0.5]}),
        ("a;b\n1.234,5;1\xa0234\n\u22122;1e3\n", {"a": [1234.5, -2], "b": [1234, 1000]}),
        (
            "zip,b\n01234,1\n12345,2\n54321,3\n",
            {"zip": ["01234", "12345", "54321"], "b": [1, 2, 3]},
        ),
        ("id\n9007199254740993\n1\n", {"id": ["9007199254740993", "1"]}),
        ("a\nTRUE\ntrue\nFALSE\n", {"a": ["TRUE", "TRUE", "FALSE"]}),
        ("a\nNone\n1\n2\n2\n3+\n", {"a": ["None", "1", "2", "2", "3+"]}),
        ("a\nNa\nNA\nNaN\nN/A\n?\n.\nNone\n", {"a": ["Na", *[None] * 5, "None"]}),
    ],
)
def test_values(read, text, expected):
    assert cells(read(text)) == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;b\n1,234;1\n", {"decimal": ","}, {"a": [1.234], "b": [1]}),
        ("a;b\n1,234;1\n", {"decimal": "."}, {"a": [1234], "b": [1]}),
        ("a b\n1  2\n", {"delimiter": " "}, {"a": [1], "b": [2]}),
        ("a\n-99.0\nNA\n2\n-\n", {"missing": [-99, "-"]}, {"a": [None, None, 2, None]}),
        ("a\nNA\nZA\n?\n", {"not_missing": "NA"}, {"a": ["NA", "ZA", None]}),
        ("a\nAA\nAa\naa\n", {"case_sensitive": True}, {"a": ["AA", "Aa", "aa"]}),
        ("x,y\n\n1,2\n3,4\n1,2\n", {"header_line": 3}, {"1": [3, 1], "2": [4, 2]}),
        ("a,n\nx,1\nTotal,1\n", {"footer": 1}, {"a": ["x"], "n": [1]}),
        ("a,b\n1,2\n,\n\n3,4\n", {"empty_rows": "skip"}, {"a": [1, 3], "b": [2, 4]}),
        (
            "a,b\n,\n\n3,4\n,\n",
            {"empty_rows": "keep"},
            {"a": [None, 3, None], "b": [None, 4, None]},
        ),
        ("a\n1\n\n3\n", {"empty_rows": "keep"}, {"a": [1, None, 3]}),
    ],
)
def test_options(read, text, options, expected):
    assert cells(read(text, **options)) == expected


@pytest.mark.parametrize(
    ("text", "message", "expected"),
    [
        ("a\nYes\nyes\nyes\n", "'Yes' into 'yes'.*case_sensitive=True", {"a": ["yes"] * 3}),
        ("a\n1\n2\n-\n", r"line 4.*missing=\['-'\]", {"a": ["1", "2", "-"]}),
        (PLAIN.replace("None", "town,size,n\nNone"), "repeated on line 3", TABLE),
        (PLAIN.replace("None", ",,\nNone"), "line 3.*empty_rows", TABLE),
        (PLAIN + "Source: a survey\n", "line 5.*footer=1", TABLE),
        (PLAIN + ",,\nSource: a survey,,\n", "line 6.*footer=1", TABLE),
        ("a,b\nx,1\nA note,\n", "line 3.*footer=1", {"a": ["x", "A note"], "b": [1, None]}),
        ("Exported,today\n" + PLAIN, "line 2.*header_line", TABLE),
        ("Survey, wave 2\na,b\n1,2\n", "line 2.*header_line", {"a": [1], "b": [2]}),
        ("My survey\n\nx\n1\n2\n", "line 3.*header_line", {"x": [1, 2]}),
        ("1,2\n3,4\n", "look like data", {"1": [3], "2": [4]}),
        ("a,b\n1,2\n1,5,\n", "more delimiters on line 3", {"a": [1, 1], "b": [2, 5]}),
    ],
)
def test_doubtful_forms_warn(read, text, message, expected):
    with pytest.warns(ModelWarning, match=message):
        assert cells(read(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("\n,,\n", "empty"),
        ("a,b\n", "no data below"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "ragged: line 3 .* 2 cell"),
        ("a,b,c\n1,2,3\n4\n", "ragged: line 3"),
        ('a,b\n"x\ny",2\n4,5,6\n', "ragged: line 4"),
        ("a,b\n5,2,3\n4,5,6\n", "ragged: line 2"),
        ("a,b\nx,y,z\nx,z,y\n", "ragged: line 2"),
        ("city\nParis\nRome, Italy\nOslo\n", "ragged: line 3"),
        ("a,b, a\n1,2,3\n", "duplicate names: 'a'"),
        ("a,,c\n1,2,3\n4,5,6\n", "Column 2 has values, but no name"),
        ('a,b\n1,"x\n2,y\n', "quote on line 2"),
        ('a,b\n1,"x\n2,"y"\n', "quote on line 2"),
        ('a,b\n1,2\n1,"x', "quote on line 3"),
        ("a;b\n1;1\n1,234;2\n", "'1,234' on line 3.*decimal="),
        ("a\tb\n1.234\t2\n", "'1.234' on line 2.*decimal="),
        ('a,b\n"1,234",2\n', "'1,234' on line 2.*decimal="),
        ("a;b\n1,5;1\n2.5;1\n", "mixes decimal marks"),
        ("a,n\nx,1\ny,2\nTotal,3\n", "line 4.*footer=1"),
        ("a,b\n1,#DIV/0!\n", "error '#DIV/0!' on line 2"),
    ],
)
def test_ambiguous_forms_are_refused(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


@pytest.mark.parametrize(
    "options",
    [{"decimal": ";"}, {"delimiter": ";;"}, {"header_line": 0}, {"footer": -1}, {"empty_rows": 1}],
)
def test_bad_options(read, options):
    with pytest.raises(SpecError, match=next(iter(options))):
        read(PLAIN, **options)


def test_row_names_become_the_index(read):
    assert read('"",mpg\nMazda,21\nFiat,32\n')["mpg"].to_dict() == {"Mazda": 21, "Fiat": 32}


def test_workbook_with_a_title_and_a_margin(workbook):
    path = workbook(data=[["Survey"], [], *([None, *row] for row in ROWS)], merge="A1:D1")
    assert_frame_equal(read_table(path), pd.DataFrame(TABLE))


def test_workbook_cells(workbook):
    day = datetime.datetime(2024, 1, 31)
    rows = [list("abcde"), ["x", 1.234, "0,5", True, day], [None, "#N/A", 2.125, False, day]]
    assert cells(read_table(workbook(data=rows, merge="A2:A3"))) == {
        "a": ["x", "x"],
        "b": [1.234, None],
        "c": [0.5, 2.125],
        "d": ["TRUE", "FALSE"],
        "e": ["2024-01-31"] * 2,
    }


def test_sheets(workbook):
    path = workbook(notes=[["About"]], data=ROWS)
    assert cells(read_table(path, sheet="data")) == TABLE
    with pytest.raises(DataError, match="several sheets: 'notes', 'data'"):
        read_table(path)
    with pytest.raises(DataError, match="Did you mean 'data'"):
        read_table(path, sheet="Data")


def test_formulas_need_their_results(workbook, tmp_path):
    path = workbook(data=[["a", "b"], [1, "=A2+1"]])
    with pytest.raises(DataError, match=r"Cell B2 .* never calculated"):
        read_table(path)
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>2</v>", old.read(name)))
    assert cells(read_table(tmp_path / "saved.xlsx")) == {"a": [1], "b": [2]}


@pytest.mark.parametrize(
    ("start", "message"), [(b"\xd0\xcf\x11\xe0", "old .xls"), (b"PK\x03\x04", "damaged")]
)
def test_other_workbooks_are_refused(tmp_path, start, message):
    (path := tmp_path / "book.xls").write_bytes(start + bytes(100))
    with pytest.raises(DataError, match=message):
        read_table(path)


def test_openpyxl_is_imported_only_for_workbooks():
    check = "import sys, pgmlatent; assert 'openpyxl' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_written_labels_are_guarded_and_read_back(tmp_path, dtype):
    labels = ["=1+1", "+x", "-", "@é", "'=1", "'tis", "-5", None]
    numbers = [-1.234, 2, 3, 4, 5, 6, np.nan, np.nan]
    frame = pd.DataFrame({"=a": pd.array(labels, dtype=dtype), "n": numbers}, index=[7] * 8)
    before = frame.copy()
    write_csv(frame, path := tmp_path / "out.csv")
    assert path.read_text("utf-8").split() == [
        "'=a,n",
        "'=1+1,-1.234",
        "'+x,2.0",
        "'-,3.0",
        "'@é,4.0",
        "''=1,5.0",
        "'tis,6.0",
        "-5,",
        "NA,NA",
    ]
    assert cells(read_table(path)) == cells(frame)
    assert_frame_equal(frame, before)
