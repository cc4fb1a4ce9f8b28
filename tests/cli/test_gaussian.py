import json
from pathlib import Path

import pytest

import pgmlatent as pgl
from tests.gaussian.problems import MODELS, blanked, one_factor

DATA = blanked(one_factor(), 0.1)
FACTOR = "f [latent]; f -> {a b c d}"


@pytest.fixture(autouse=True)
def _files(run):
    DATA.to_csv("scores.csv", index=False)
    Path("factor.lav").write_text("f =~ a + b + c + d\n")
    Path("factor.txt").write_text(FACTOR)


@pytest.mark.parametrize(
    "words",
    [
        ["--model", "factor.lav"],
        ["--model", "f =~ a + b + c + d"],
        ["--model", "factor.txt", "--family", "gaussian"],
        ["--model", FACTOR, "--family", "gaussian"],
    ],
)
def test_fit_prints_json(words, run):
    status, out, err = run("fit scores.csv --seed 0 --json", *words)
    assert (status, err) == (0, "")
    record, expected = json.loads(out), pgl.GaussianNetwork(FACTOR).fit(DATA, random_seed=0)
    assert record["log_likelihood"] == pytest.approx(expected.log_likelihood)
    assert record["chi_square"] == pytest.approx(expected.chi_square, abs=1e-4)
    assert (record["n_parameters"], record["degrees_of_freedom"]) == (12, 2)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_lavaan_file_is_gaussian_whatever_its_line_ends(end, run):
    """These columns would do for a discrete network too."""
    Path("line.lav").write_bytes(f"# A regression{end}B ~ A{end}".encode())
    _, out, _ = run("fit slides.csv --weights count --model line.lav")
    assert out.startswith("GaussianNetwork")


def test_the_democracy_file_gives_lavaans_fit(run, reference):
    table = reference / "tables" / "political_democracy.csv"
    _, out, _ = run("fit --json", str(table), "--model", str(MODELS / "democracy.lav"))
    assert json.loads(out)["log_likelihood"] == pytest.approx(-1547.791, abs=1e-3)


def test_a_saturated_model_has_no_p_value(run):
    _, out, _ = run("fit scores.csv --json --model b~~a")
    assert json.loads(out)["p_value"] is None


def test_compare_takes_both_syntaxes_at_once(run):
    status, out, err = run("compare scores.csv --seed 0 --json --model factor.lav --model a;b;c;d")
    record = json.loads(out)
    assert (status, err) == (0, "")
    assert (record["best"], record["probability_method"]) == ("factor.lav", "bridge")


def test_query_reads_what_fit_wrote(run):
    run("fit scores.csv --model factor.lav --out fit.nc")
    expected = pgl.load("fit.nc").model.do({"b": 0}).query(["f", "c"], {"a": -1.5})
    _, out, _ = run("query fit.nc f c --given a=-1.5 --do b=0 --json --out answer.csv")
    assert json.loads(out)["covariance"] == expected.covariance.values.tolist()
    found = pgl.read_table("answer.csv").expectation.tolist()
    assert found == pytest.approx(expected.expectation.values)


def test_a_saved_fit_is_the_same_model_again(run):
    fit = pgl.GaussianNetwork("a -> c", intercepts=False).fit(DATA)
    fit.save("fit.nc")
    record = json.loads(run("fit scores.csv --model fit.nc --json")[1])
    assert record["log_likelihood"] == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit scores.csv --model a<->b", "--family gaussian"),
        ("fit scores.csv --model a->b", "--family gaussian"),
        ("fit scores.csv --model absent.lav", "absent.lav"),
        ("fit scores.csv --model f=~a+", "line 1"),
        ("fit scores.csv --model factor.lav --out fit.bif", "--out"),
        ("fit scores.csv --model factor.lav --concentration 2", "--concentration"),
        ("fit scores.csv --classes 2 --family gaussian", "--classes"),
        ("fit scores.csv --model a->b --family normal", "--family"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(line, cause, run):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_the_report_of_ordinal_items_in_groups(run):
    data = DATA.assign(a=DATA.a.clip(-1, 1).round(), site=["x", "y"] * 100)
    data.to_csv("items.csv", index=False)
    Path("share.lav").write_text("f =~ a + u*b + v*c + d\nratio := u/v\n")
    words = "fit items.csv --model share.lav --ordered a --group site --group-equal loadings"
    status, out, err = run(words, "--modification-indices", "--json", "--out", "fit.nc")
    assert (status, err) == (0, "")
    record, expected = json.loads(out), pgl.load("fit.nc")
    assert (record["estimate"], record["log_likelihood"], record["groups"]) == (
        "dwls",
        None,
        ["x", "y"],
    )
    assert record["measures"]["rmsea_scaled"] == expected.measures["rmsea_scaled"]
    assert record["r_squared"] == expected.r_squared.to_dict()
    assert record["parameters"][-1]["kind"] == "defined"
    assert (
        record["modification_indices"][0]["parameter"]
        == expected.modification_indices(data).index[0]
    )
    assert "Loadings in y" in run(words)[1]
    answer = json.loads(run("query fit.nc b --given site=y --given a=1 --json")[1])
    assert (
        answer["expectation"]
        == expected.model.query("b", {"site": "y", "a": 1}).expectation.values.tolist()
    )


def test_the_advice_for_a_covariance_matrix_fits_it(run):
    rows = one_factor()
    rows.cov().to_csv("matrix.csv")
    assert "--sample-size" in run("fit matrix.csv --model factor.lav")[2]
    record = json.loads(run("fit matrix.csv --model factor.lav --sample-size 200 --json")[1])
    assert record["chi_square"] == pytest.approx(pgl.GaussianNetwork(FACTOR).fit(rows).chi_square)
