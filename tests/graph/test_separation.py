import json
from itertools import combinations

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgmlatent import Graph, SpecError

NODES = "abcdef"
pairs = st.lists(st.sampled_from(list(combinations(NODES, 2))), unique=True, max_size=8)
hidden_nodes = st.sets(st.sampled_from(NODES), max_size=3)


def build(nodes=NODES, directed=(), bidirected=(), undirected=(), hidden=()):
    marked = {"->": directed, "<->": bidirected, "--": undirected}
    edges = [f"{a} {mark} {b}" for mark in marked for a, b in marked[mark]]
    return Graph(";".join([*nodes, *edges, *(f"{node} [latent]" for node in sorted(hidden))]))


def queries(nodes):
    for a, b in combinations(nodes, 2):
        rest = [node for node in nodes if node not in (a, b)]
        for size in range(len(rest) + 1):
            yield from ((a, b, set(known)) for known in combinations(rest, size))


def separations(graph, nodes):
    return [graph.separated(*query) for query in queries(nodes)]


@given(pairs, st.just([]) | pairs)
def test_m_separation_is_d_separation_with_common_causes(directed, bidirected):
    peer = nx.DiGraph(directed + [(pair, node) for pair in bidirected for node in pair])
    peer.add_nodes_from(NODES)
    graph = build(NODES, directed, bidirected)
    assert separations(graph, NODES) == [nx.is_d_separator(peer, *q) for q in queries(NODES)]
    assert graph.separated(["a", "d"], {"c", "f"}, "e") == nx.is_d_separator(
        peer, {"a", "d"}, {"c", "f"}, {"e"}
    )


@given(pairs)
def test_undirected_separation_is_the_lack_of_a_path(edges):
    graph, peer = build(undirected=edges), nx.Graph(edges)
    peer.add_nodes_from(NODES)
    for a, b, known in queries(NODES):
        joined = nx.has_path(peer.subgraph(set(NODES) - known), a, b)
        assert graph.separated(a, b, known) != joined


@given(pairs)
def test_a_pdag_separates_as_the_members_of_its_class(edges):
    dag = build(directed=edges)
    colliding = {
        (parent, node)
        for node in NODES
        for pair in combinations(sorted(dag.parents(node)), 2)
        if pair not in edges
        for parent in pair
    }
    pattern = build(NODES, sorted(colliding), undirected=sorted(set(edges) - colliding))
    pdag = Graph("pdag {" + str(pattern).partition("{")[2])
    assert separations(pdag, NODES) == separations(dag, NODES)


@given(
    st.builds(build, directed=pairs, bidirected=pairs, hidden=hidden_nodes)
    | st.builds(build, undirected=pairs, hidden=hidden_nodes)
)
def test_projection_keeps_the_separations(graph):
    projected = graph.project()
    assert set(projected.nodes) == set(NODES) - set(graph.latent)
    assert separations(projected, projected.nodes) == separations(graph, projected.nodes)


@given(st.builds(build, directed=pairs, bidirected=pairs) | st.builds(build, undirected=pairs))
def test_the_blanket_is_the_least_set_that_shields_a_node(graph):
    others = set(NODES) - {"c"}
    blanket = set(graph.markov_blanket("c"))
    assert graph.separated("c", others - blanket, blanket)
    assert not any(graph.separated("c", node, others - {node}) for node in blanket)


@pytest.fixture
def ggm(reference):
    return json.loads((reference / "values" / "ggm.json").read_text())


def test_m_separation_agrees_with_ggm(ggm):
    for case in ggm["m_separation"]:
        graph = build(case["nodes"], case["directed"], case["bidirected"])
        for query in case["queries"]:
            assert graph.separated(query["x"], query["y"], query["given"]) == query["separated"]


def test_projection_agrees_with_ggm(ggm):
    for case in ggm["latent_projection"]:
        graph = build(case["nodes"], case["directed"], hidden=case["hidden"])
        assert graph.project() == build((), **case["projection"])


def test_bidirected_edges_make_colliders():
    chain, graph = Graph("a <-> b <-> c"), Graph("A -> B -> D; B <-> C")
    assert chain.separated("a", "c")
    assert not chain.separated("a", "c", given="b")
    assert graph.separated("A", "C")
    assert not graph.separated("A", "C", given=["D"])


def test_projection_drops_the_numbers_that_it_changes():
    graph = Graph("""
        h [latent]; a -> h -> {b c}; a -> b [beta=1]; z -> b [beta=2]; b <-> c [covariance=0.3]
        a [variance=1]; b [variance=1, intercept=0, outcome]
    """)
    expected = "a -> {b c}; z -> b [beta=2]; b <-> c; a [variance=1]; b [outcome]"
    assert graph.project() == Graph(expected)


def test_the_projection_of_a_mag_is_not_called_one():
    assert Graph("mag { h [latent]; h -> {a b}; a -> b }").project() == Graph("a -> b; a <-> b")


@pytest.mark.parametrize(
    ("text", "query", "message"),
    [
        ("rain -> wet", ("rian", "wet"), "no node 'rian'. Did you mean 'rain'"),
        ("a -> b", ("a", "b", "a"), "'a' can be in only one"),
        ("a -> b -- c", ("a", "c"), "'b' has both an arrowhead and an undirected edge"),
        ("pdag { a -- b -- c -- d -- a }", ("a", "c"), "No directed graph"),
    ],
)
def test_unanswerable_questions_are_refused(text, query, message):
    with pytest.raises(SpecError, match=message):
        Graph(text).separated(*query)
