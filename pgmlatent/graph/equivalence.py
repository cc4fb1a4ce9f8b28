"""Markov equivalence classes of directed graphs, and the distance between two graphs."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import combinations, permutations
from typing import TYPE_CHECKING

from pgmlatent.core.errors import SpecError, listed
from pgmlatent.graph.spec import Edge, GraphSpec, canonical

if TYPE_CHECKING:
    from pgmlatent.graph.graph import Graph


def completed(graph: "Graph", known: Collection[tuple[str, str]] = ()) -> GraphSpec:
    """Return the CPDAG, directing unshielded colliders, `known` edges and all that follows.

    Edges from covariates are known.
    """
    for edge in graph.edges:
        if edge[1] != "->":
            raise SpecError(
                f"A CPDAG is the class of a directed graph, and this one has {' '.join(edge)}."
            )
    fixed = {(a, b) for a, b in graph.directed if (a, b) in known or a in graph.covariates}
    arrows = compelled({node: graph.parents(node) for node in graph.nodes}, fixed)
    edges = [(a, "->" if (a, b) in arrows else "--", b) for a, b in graph.directed]
    attributes = {key: given for key, given in graph.attributes.items() if isinstance(key, str)}
    return GraphSpec.of(graph.nodes, edges, attributes, "pdag")


def compelled[T](
    parents: Mapping[T, Collection[T]], known: Iterable[tuple[T, T]]
) -> set[tuple[T, T]]:
    """Return the edges of unshielded colliders, the `known` ones, and all that follow from them.

    What follows is given by the four rules of Meek (1995).
    """
    edges = [(parent, node) for node in parents for parent in parents[node]]
    adjacent = {node: set(parents[node]) for node in parents}
    for parent, node in edges:
        adjacent[parent].add(node)
    arrows = set(known)
    for node in parents:
        for a, b in permutations(parents[node], 2):
            if a not in adjacent[b]:
                arrows.add((a, node))

    def follows(a: T, b: T) -> bool:
        """Return whether one of Meek's rules directs the edge from `a` to `b`."""
        shared = adjacent[a] & adjacent[b]
        into_b = [c for c in shared if (c, b) in arrows]
        return (
            any((c, a) in arrows for c in adjacent[a] - adjacent[b])
            or any((a, c) in arrows for c in into_b)
            or any(
                c not in adjacent[d] and (c, a) not in arrows for c, d in combinations(into_b, 2)
            )
            or any((d, c) in arrows for c in into_b for d in adjacent[a] - adjacent[b] - {b})
        )

    while found := {edge for edge in edges if edge not in arrows and follows(*edge)}:
        arrows |= found
    return arrows


def rooted(graph: "Graph", root: str, known: Collection[tuple[str, str]] = ()) -> GraphSpec:
    """Return an equivalent graph in which as many edges as possible point away from `root`.

    Undirected edges follow a maximum cardinality search from the root, which adds no collider.
    Where `known` edges stand in the way of that, the graph stays as it is.
    """
    arrows = {edge[::2] for edge in completed(graph).edges if edge[1] == "->"}
    reversible = [edge for edge in graph.directed if edge not in arrows]
    order = [root]
    while links := Counter(
        b for pair in reversible for a, b in (pair, pair[::-1]) if a in order and b not in order
    ):
        order.append(max(links, key=links.__getitem__))
    reversed_edges = {
        (a, b) for a, b in reversible if a in order and order.index(b) < order.index(a)
    }
    if reversed_edges.intersection(known):
        return graph._spec
    edges = [(b, "->", a) if (a, b) in reversed_edges else (a, "->", b) for a, b in graph.directed]
    return GraphSpec.of(graph.nodes, edges, graph.attributes)


def hamming_distance(first: "Graph", second: "Graph") -> int:
    """Count the pairs of nodes that the two graphs join differently."""
    if unshared := set(first.nodes) ^ set(second.nodes):
        raise SpecError(
            f"The graphs need the same nodes, but only one has {listed(sorted(unshared))}."
        )
    return len({frozenset(edge[::2]) for edge in _edges(first) ^ _edges(second)})


def _edges(graph: "Graph") -> set[Edge]:
    return {canonical(*edge) for edge in graph.edges}
