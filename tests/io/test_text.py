import os

import pytest

from pgmlatent import DataError
from pgmlatent.io.text import read_text, replacing


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["é", "Zürich", "año", "€5", "½", "“x”", "µg", "Šárka", "plain"])
@pytest.mark.parametrize("form", ["{}", "a,b\n{},1\n", "{};?\r\n?;.\r\n", "A -> B; {} <-> C"])
def test_short_files_decode(tmp_path, encoding, word, form):
    (path := tmp_path / "file").write_bytes(form.format(word).encode(encoding))
    assert read_text(path) == form.format(word)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file(tmp_path, encoding):
    text = "1,2\n" * 3_000_000 + "é,1\n"
    (path := tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(path)[-8:] == "1,2\né,1\n"


def test_what_is_not_text_is_refused(tmp_path):
    (tmp_path / "image").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    (tmp_path / "noise").write_bytes(bytes(range(256)))
    (tmp_path / "folder").mkdir()
    for name in ("image", "noise", "folder", "absent"):
        with pytest.raises(DataError, match=name):
            read_text(tmp_path / name)


def test_replacing_gives_ordinary_permissions(tmp_path):
    (ordinary := tmp_path / "ordinary").write_text("")
    with replacing(tmp_path / "new") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "new").read_text() == "new"
    assert (tmp_path / "new").stat().st_mode == ordinary.stat().st_mode
    assert len(list(tmp_path.iterdir())) == 2


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "file").write_text("old")

    def interrupted():
        with replacing(path) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["folder", f"absent{os.sep}file"])
def test_an_unwritable_path_is_named(tmp_path, name):
    (tmp_path / "folder").mkdir()
    with (
        pytest.raises(DataError, match=r"Cannot write .*(folder|file)"),
        replacing(tmp_path / name),
    ):
        pass
    assert list(tmp_path.iterdir()) == [tmp_path / "folder"]
