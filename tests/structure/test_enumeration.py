from itertools import permutations, product

import pytest

import pgmlatent as pgl
from tests.discrete.problems import CASE_STUDY


@pytest.mark.parametrize("latent", [{"a": 2}, {"a": 2, "b": 3}, {"a": 2, "b": 3, "c": 2}])
def test_each_graph_is_listed_once_up_to_swapping_hidden_nodes(latent):
    def shape(edges):
        swaps = (dict(zip(latent, order, strict=True)) for order in permutations(latent))
        allowed = (swap for swap in swaps if all(latent[a] == latent[b] for a, b in swap.items()))
        return min(tuple(sorted((swap[a], b) for a, b in edges)) for swap in allowed)

    pairs = list(product(latent, "xyz"))
    every = {
        shape([pair for pair, kept in zip(pairs, choice, strict=True) if kept])
        for choice in product([0, 1], repeat=len(pairs))
    }
    graphs = pgl.bipartite_structures(latent, ["x", "y", "z"])
    assert sorted(shape(graph.directed) for graph in graphs) == sorted(every)


def test_the_case_study_is_among_its_136():
    graphs = pgl.bipartite_structures({"s1": 2, "s2": 2}, ["y1", "y2", "y3", "y4"])
    assert pgl.Graph.parse(CASE_STUDY) in graphs


def test_bad_requests_are_refused():
    with pytest.raises(pgl.SpecError, match="'a' is named more than once"):
        pgl.bipartite_structures({"a": 2}, ["a"])
    with pytest.raises(pgl.LimitError, match="fewer nodes"):
        pgl.bipartite_structures({"a": 2, "b": 2}, [f"y{i}" for i in range(40)])
