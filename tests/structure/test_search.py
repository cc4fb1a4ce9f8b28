"""The search over declared nodes, against enumeration and against planted graphs."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import pgmlatent as pgl
from pgmlatent.structure import orderings
from pgmlatent.structure.budget import SearchBudget
from tests.structure.problems import (
    COLLIDER,
    all_dags,
    dag_scores,
    discrete_family,
    gaussian_family,
    learn,
    linear,
    noisy_sums,
    with_blanks,
)

pytestmark = pytest.mark.filterwarnings("ignore:The parent combination:pgmlatent.ModelWarning")

NODES = list("abcd")


def any_joint(seed):
    """From a joint table that no graph was used to make, so that many graphs come close."""
    rng, shape = np.random.default_rng(seed), (2, 3, 2, 3)
    cells = rng.choice(36, 150 * (1 + seed % 4), p=rng.dirichlet(np.full(36, 0.5 + seed % 3)))
    return pd.DataFrame(dict(zip(NODES, np.unravel_index(cells, shape), strict=True)))


@pytest.mark.parametrize("score", ["bic", "bdeu", "k2"])
def test_four_discrete_nodes_reach_the_optimum_of_enumeration(score):
    for seed in range(12):
        data = any_joint(seed)
        scores = dag_scores(NODES, partial(discrete_family, data, score=score))
        fit = learn(data, score=score)
        assert len(scores) == 543
        assert fit.score == pytest.approx(max(scores.values()), abs=1e-6)
        assert fit.score == pytest.approx(scores[frozenset(fit.graph.directed)], abs=1e-6)


def test_four_gaussian_nodes_reach_the_optimum_of_enumeration():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(60, 4)) @ (np.eye(4) + rng.normal(0, 0.3, (4, 4))))
        data = data.set_axis(NODES, axis=1) * [1, 100, 0.01, 1] + [0, 1e4, 0, -3]
        scores = dag_scores(NODES, partial(gaussian_family, data))
        assert learn(data, family="gaussian").score == pytest.approx(max(scores.values()), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "is_allowed"),
    [
        ({"required": "d -> a"}, lambda edges: ("d", "a") in edges),
        ({"forbidden": [("a", "b"), "c -> b"]}, lambda e: not e & {("a", "b"), ("c", "b")}),
        ({"forbidden": "a -- b"}, lambda edges: not edges & {("a", "b"), ("b", "a")}),
        ({"tiers": [["c", "d"], "a"]}, lambda edges: not edges & {("a", "c"), ("a", "d")}),
        ({"max_parents": 1}, lambda edges: len({b for _, b in edges}) == len(edges)),
        ({"required": "a [covariate]; a -> b"}, None),
    ],
)
def test_knowledge_gives_the_optimum_among_the_graphs_allowed(options, is_allowed):
    for seed in range(3, 12, 2):
        data = any_joint(seed)
        fit = learn(data, score="k2", **options)
        scores = dag_scores(NODES, partial(discrete_family, data, score="k2"))
        given = 0 if is_allowed else discrete_family(data, "a", (), "k2")
        allows = is_allowed or (lambda e: ("a", "b") in e and all(b != "a" for _, b in e))
        assert allows(frozenset(fit.graph.directed))
        best = max(score for edges, score in scores.items() if allows(edges))
        assert fit.score == pytest.approx(best - given, abs=1e-6)


@pytest.mark.parametrize(("seed", "restarts"), [(0, 1), (1, 1), (2, 1), (12, 3)])
def test_with_blanks_the_score_is_the_best_of_every_fitted_graph(seed, restarts):
    """In the last, two parents matter only together, which the empty graph's completions blur."""
    data, blank = with_blanks(any_joint(seed + 1)[["a", "b", "d"]], 0.3), pgl.Graph("a; b; d")
    fits = [pgl.DiscreteNetwork(blank.with_edges(add=e)).fit(data) for e in all_dags("abd")]
    found = learn(data, restarts=restarts)
    assert found.score == pytest.approx(max(-fit.bic / 2 for fit in fits), abs=0.05)


@pytest.mark.parametrize("score", ["bic", "bdeu", "k2"])
def test_a_planted_graph_is_found_through_blanks(score):
    truth = pgl.Graph("{a b} -> c -> {d e}; e -> f")
    data = with_blanks(noisy_sums(str(truth)), 0.3)
    fit = learn(data, score=score)
    assert fit.cpdag.hamming_distance(truth.cpdag()) == 0
    assert (np.diff(fit.score_history) > 0).all()
    assert fit.score == fit.score_history[-1]
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(data).sum())
    if score != "bic":
        assert fit.score == pytest.approx(fit.model.fit_variational(data).bound, abs=0.1)


def test_blanks_that_follow_an_observed_column_add_no_edge():
    """Among the whole rows, c is known, and so a and b depend on each other."""
    data = noisy_sums(COLLIDER, 4000)
    is_lost = (data.c == 0) & (np.random.default_rng(1).random(len(data)) < 0.8)
    fit = learn(data.assign(a=data.a.mask(is_lost), d=data.d.mask(is_lost[::-1].to_numpy())))
    assert fit.graph.hamming_distance(COLLIDER) == 0


def test_a_wide_table_has_its_single_moves_fitted_together(monkeypatch):
    """With the search over orders turned off, those moves alone must find the edges."""
    monkeypatch.setattr(orderings, "best_graph", lambda _, current, *__: current)
    pairs = [(f"a{i}", f"b{i}") for i in range(21)]
    fit = learn(with_blanks(noisy_sums("; ".join(map(" -> ".join, pairs)), 400)))
    assert {tuple(sorted(edge)) for edge in fit.graph.directed} == set(pairs)
    assert len(fit.score_history) == 2


def test_parents_that_matter_only_together_are_found():
    bits = pd.DataFrame(np.random.default_rng(0).integers(2, size=(500, 12))).add_prefix("x")
    graph = learn(bits.assign(y=bits.x3 ^ bits.x7)).graph
    assert any({node, *graph.parents(node)} == {"x3", "x7", "y"} for node in graph.nodes)


@pytest.mark.parametrize(("family", "make"), [("discrete", noisy_sums), ("gaussian", linear)])
def test_the_order_and_the_weighting_of_a_table_change_nothing(family, make):
    data = with_blanks(make("a -> b -> c -> d; b -> e", 300))
    counts = np.random.default_rng(0).integers(3, size=len(data))
    expanded = data.loc[data.index.repeat(counts)].sample(frac=1, random_state=0).iloc[:, ::-1]
    first = learn(data.assign(n=counts), weights="n", family=family, bootstrap=2)
    second = learn(expanded, family=family, bootstrap=2)
    assert set(first.graph.edges) == set(second.graph.edges)
    assert first.score == pytest.approx(second.score, abs=1e-3)
    assert sorted(first.edge_support.support) == sorted(second.edge_support.support)
    assert second.graph.nodes == tuple(expanded.columns)


def test_a_start_is_not_binding():
    data = with_blanks(noisy_sums(COLLIDER))
    fit = learn(data, start="d -> a -> b; d -> b")
    assert fit.graph.hamming_distance(COLLIDER) == 0
    assert len(learn(data, start=fit).score_history) == 1


def test_knowledge_directs_the_equivalence_class():
    data = noisy_sums("a -> b -> c")
    assert len(learn(data).cpdag.undirected) == 2
    assert learn(data, tiers=["c", "b"]).cpdag.directed == (("b", "a"), ("c", "b"))


def test_a_spent_budget_returns_the_best_so_far():
    with pytest.warns(pgl.ModelWarning) as caught:
        fit = learn(noisy_sums(COLLIDER), start="a -> c", time_budget=1e-9, bootstrap=3)
    assert "time budget ran out" in str(caught[0].message)
    assert "3 of the bootstrap replicates are left out" in str(caught[1].message)
    assert (fit.graph.directed, fit.is_finished, fit.n_replicates) == ((("a", "c"),), False, 0)


def test_a_first_round_that_time_cuts_short_is_not_lost(monkeypatch):
    looks = iter(range(10**6))
    monkeypatch.setattr(SearchBudget, "is_spent", lambda _: next(looks) > 2)
    with pytest.warns(pgl.ModelWarning, match="time budget ran out"):
        fit = learn(linear(COLLIDER), family="gaussian", bidirected=True, tiers=None, latent=None)
    assert len(fit.graph.edges) >= 2


def test_graphs_too_wide_for_exact_inference_are_skipped():
    data = with_blanks(noisy_sums(COLLIDER))
    with pytest.raises(pgl.LimitError):
        pgl.DiscreteNetwork(COLLIDER, max_tree_size=20).fit(data)
    fit = learn(data, max_tree_size=20)
    assert pgl.DiscreteNetwork(fit.graph, max_tree_size=20).fit(data).bic == pytest.approx(fit.bic)
    assert len(fit.graph.edges) >= 3
    assert "skipped as too large" in fit.notes[0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"latent": 1}, pgl.SpecError, "max_latent"),
        ({"latent": {"h": 500}}, pgl.SpecError, "give 'h' fewer"),
        ({"tiers": {"a": 2, "b": 1}}, pgl.SpecError, "list of lists"),
        ({"required": "a -> b", "start": "b -> a"}, pgl.SpecError, "start and required"),
        ({"score": "aic"}, pgl.SpecError, "score"),
        ({"family": "normal"}, pgl.SpecError, "family"),
        ({"family": "gaussian", "score": "k2"}, pgl.SpecError, "for discrete data"),
        ({"bidirected": True}, pgl.SpecError, "need family"),
        ({"required": "a -> z"}, pgl.SpecError, "'z'"),
        ({"forbidden": "a -> z"}, pgl.SpecError, "'z'"),
        ({"required": "a -> b -> a"}, pgl.SpecError, "cycle"),
        ({"required": "a -> b", "forbidden": "a -> b"}, pgl.SpecError, "ruled out"),
        ({"required": "a -> b", "tiers": ["b", "a"]}, pgl.SpecError, "tiers"),
        ({"required": "a -> b", "start": "b -> a"}, pgl.SpecError, "cycle"),
        ({"start": "{a b} -> c", "max_parents": 1}, pgl.SpecError, "gives 'c' 2 parents"),
        ({"tiers": ["a", ["a", "b"]]}, pgl.SpecError, "two tiers"),
        ({"tiers": "a"}, pgl.SpecError, "list of lists"),
        ({"latent": {"h": 1}}, pgl.SpecError, "states of 'h'"),
        ({"columns": ["a"]}, pgl.DataError, "two columns or more"),
        ({"columns": ["a", "z"]}, pgl.DataError, "'z'"),
        ({"max_latent": -1}, pgl.SpecError, "max_latent"),
        ({"time_budget": 0}, pgl.SpecError, "time_budget"),
        ({"family": "gaussian", "start": "a -> b [beta=2]"}, pgl.SpecError, "cannot keep 'beta'"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        learn(noisy_sums(COLLIDER, 50), **options)


def test_bad_tables_are_named():
    with pytest.raises(pgl.DataError, match=r"'a' has 150 states.*gaussian"):
        learn(pd.DataFrame({"a": pd.Categorical(np.arange(1500) % 150), "b": np.arange(1500) % 2}))
    with pytest.raises(pgl.DataError, match="follows exactly from"):
        learn(linear(COLLIDER).eval("e = a - 2 * b"), family="gaussian")
    with pytest.raises(pgl.DataError, match="follows exactly from"):
        learn(with_blanks(linear(COLLIDER).eval("e = a - 2 * b"), 0.1), family="gaussian")
    with pytest.raises(pgl.DataError, match="counts, not shares"):
        learn(noisy_sums(COLLIDER, 100).assign(share=0.01), weights="share")
    with pytest.raises(pgl.LimitError, match="200 nodes"):
        learn(pd.DataFrame(np.zeros((5, 201), int)))
