import json
import warnings

import numpy as np
import pytest
import xarray as xr

import pgmlatent as pgl

LINKS = {"flu": ["fever", "cough", "=ache"], "cold": ["cough", "sneeze"]}


@pytest.fixture
def signs(run, tmp_path):
    data = pgl.HiddenCauses(None, 0.9, 0.01, 0.2).simulate(800, links=LINKS, random_seed=1)
    spelt = data.assign(fever=data.fever.map({0: "no", 1: "yes"}), cough=data.cough.astype(bool))
    spelt.assign(ward="east").to_csv(tmp_path / "signs.csv", index=False)
    return data


def test_causes_prints_what_the_library_finds(run, signs):
    status, out, err = run("causes signs.csv --exclude ward --leak 0.01 --seed 0 --json")
    assert (status, err) == (0, "")
    record, model = json.loads(out), pgl.HiddenCauses(leak=0.01)
    summary = model.summarize(model.sample(signs, random_seed=0))
    assert [list(cause["signs"]) for cause in record["causes"].values()] == list(LINKS.values())
    assert record["n_causes"]["2"] == summary.n_causes[2] > 0.9
    assert record["shared"] == summary.shared.to_numpy().tolist()
    assert (pgl.Graph(record["graph"]), record["n_rows"]) == (summary.graph, 800)
    assert "causes: most likely 2" in run("causes signs.csv --exclude ward --seed 0")[1]


def test_causes_writes_files(run, signs, tmp_path):
    for name in ("trace.nc", "links.csv", "causes.png"):
        assert run("causes signs.csv --exclude ward --seed 0 --draws 200 --out", name)[0] == 0
    with xr.open_datatree("trace.nc") as trace:
        assert pgl.HiddenCauses().summarize(trace).n_causes.idxmax() == 2
    assert pgl.read_table("links.csv").sign.tolist() == [*LINKS["flu"], *LINKS["cold"]]
    assert ",=ache" not in (tmp_path / "links.csv").read_text()
    assert (tmp_path / "causes.png").read_bytes().startswith(b"\x89PNG")


def test_unpooled_causes_take_a_prior_and_write_each_cases_causes(run, signs, tmp_path):
    spelt = signs.replace({0: "n", 1: "y"}).assign(case=[f"=p{i}" for i in signs.index])
    spelt.to_csv(tmp_path / "y.csv", index=False)
    status, out, _ = run(
        "causes y.csv --exclude case --unpooled --prior leak=1,20 --prior least_strength=0.5 "
        "--draws 100 --tune 100 --seed 0 --json --cases cases.csv --out links.csv"
    )
    model = pgl.HiddenCauses(pooled=False, prior=pgl.CausesPrior(leak=(1, 20), least_strength=0.5))
    with warnings.catch_warnings(action="ignore", category=pgl.ModelWarning):
        trace = model.sample(signs, draws=100, tune=100, random_seed=0)
    summary, record = model.summarize(trace, signs, random_seed=0), json.loads(out)
    assert (status, record["r_hat"]) == (0, summary.r_hat)
    assert [list(cause["signs"]) for cause in record["causes"].values()] == list(LINKS.values())
    assert record["causes"]["cause_2"]["activity"]["mean"] == summary.causes.activity.iloc[1]
    assert pgl.read_table("links.csv").strength.tolist() == pytest.approx(
        summary.links.strength.tolist()
    )
    cases = pgl.read_table("cases.csv")
    assert list(cases) == ["case_", "case", "cause_1", "cause_2"]
    assert (cases.case_.iloc[-1], cases.case.iloc[-1]) == (800, "=p799")
    np.testing.assert_allclose(cases.iloc[:, 2:], summary.activations)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("causes signs.csv", "Column 'ward' has 'east' in row 0, but a sign is 0 or 1"),
        ("causes slides.csv --weights count", "Column 'A' has '2'"),
        ("causes signs.csv --exclude ward --leak 2", "leak must lie strictly between 0 and 1"),
        ("causes signs.csv --exclude ward --out signs.bif", "--out must end in"),
        ("causes signs.csv --exclude ward --cases signs.csv", "--cases would overwrite"),
        ("causes signs.csv --exclude ward --cases a.csv --out a.csv", "the same file"),
        ("causes signs.csv --exclude ward --prior leak=1", "as in leak=1,9"),
        ("causes signs.csv --exclude ward --prior lake=1,9", "sets one of alpha"),
        ("causes signs.csv --exclude ward --prior least_activity=0.1", "or set --unpooled"),
    ],
)
def test_causes_refuses_in_one_line(run, signs, line, message):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
