import json
from pathlib import Path

import pandas as pd
import pytest

import pgmlatent as pgl
from tests.structure.problems import COLLIDER, learn, linear, noisy_sums, with_blanks


@pytest.fixture
def data(run):
    data = with_blanks(noisy_sums(COLLIDER), 0.1).astype("Int64").rename(columns={"d": "größe, cm"})
    data.to_csv("data.csv", index=False)
    return data


def test_the_json_is_the_library_s_result(run, data):
    status, text, errors = run("learn data.csv --seed 0 --bootstrap 2 --json")
    record, fit = json.loads(text), learn(data, bootstrap=2)
    assert (status, errors) == (0, "")
    assert (record["score"], record["cpdag"]) == (fit.score, str(fit.cpdag))
    assert pgl.Graph(record["graph"]) == fit.graph
    assert record["edges"][0] == {"from": "a", "mark": "->", "to": "c"}
    assert [row["support"] for row in record["edge_support"]] == fit.edge_support.support.tolist()


@pytest.mark.parametrize("name", ["graph.txt", "graph.dot", "graph.bif", "graph.nc"])
def test_what_it_writes_can_be_fitted_again(run, data, name):
    learned = json.loads(run("learn data.csv --json --out", name)[1])
    refitted = json.loads(run("fit data.csv --json --model", name)[1])
    assert refitted["bic"] == pytest.approx(learned["bic"], abs=0.01)


def test_it_writes_a_picture_and_a_table_of_edges(run, data):
    status, text, _ = run("learn data.csv --out graph.png")
    assert (status, Path("graph.png").read_bytes()[1:4]) == (0, b"PNG")
    assert "a -> c" in text
    run("learn data.csv --out edges.csv")
    assert pd.read_csv("edges.csv")["to"].tolist() == ["c", "c", "größe, cm"]


def test_knowledge_is_given_by_flags(run, data):
    flags = ["--tier", "größe, cm", "--tier", "a, c", "--required", "b -> a", "--latent", "h=3"]
    graph = pgl.Graph(json.loads(run("learn data.csv --json", *flags)[1])["graph"])
    assert ("b", "a") in graph.directed
    assert not {"a", "c"} & set(graph.parents("größe, cm"))
    assert graph.latent == ("h",)


def test_gaussian_graphs(run):
    linear("u [latent]; a -> b <- u -> c <- d").to_csv("data.csv", index=False)
    record = json.loads(
        run("learn data.csv --family gaussian --bidirected --finalists 1 --seed 2 --json")[1]
    )
    assert {"from": "b", "mark": "<->", "to": "c"} in record["edges"]
    assert "--family gaussian" in run("learn data.csv")[2]


def test_the_posterior_is_the_library_s(run, data):
    flags = "learn data.csv --posterior --draws 60 --tune 20 --chains 2 --seed 0 --tier a --tier c"
    status, text, errors = run(f"{flags} --json --out graphs.nc")
    found = pgl.sample_structures(
        data, draws=60, tune=20, chains=2, random_seed=0, tiers=list("ac")
    )
    assert (status, errors) == (0, "")
    assert json.loads(text)["edge_probability"] == found.edge_probability.to_numpy().tolist()
    assert repr(pgl.load("graphs.nc")) == run(f"{flags} --out edges.csv")[1].rstrip("\n")
    assert pd.read_csv("edges.csv")["to"].tolist()[:3] == ["c", "c", "größe, cm"]
    assert "pgl.load" in run("query graphs.nc a")[2]


def test_a_column_of_counts_is_pointed_out(run):
    assert "pass --weights" in run("learn slides.csv --columns A,B,count")[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--family gaussian --out graph.bif", "--out must end in"),
        ("--out data.csv", "would overwrite"),
        ("--tier z", "'z'"),
        ("--posterior --bootstrap 5", "--bootstrap cannot be used with"),
        ("--draws 5", "--draws cannot be used without"),
        ("--posterior --out graph.bif", "--out must end in"),
        ("--max-parents -1", "--max-parents"),
        ("--start missing.txt", "missing.txt"),
    ],
)
def test_bad_flags_give_one_line(run, data, flags, message):
    status, text, errors = run(f"learn data.csv {flags}")
    assert (status, text, errors.count("\n")) == (2, "", 1)
    assert message in errors
