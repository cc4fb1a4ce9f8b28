"""Where a hidden node may be: over nodes that depend on each other more than a graph explains."""

import math
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np

from pgmlatent.graph import Graph
from pgmlatent.structure.family import Candidate
from pgmlatent.structure.screen import Screen
from pgmlatent.structure.shape import Move, Nodes, Shape

LEAST_CHILDREN = 3

_MOST_CLUSTERS = 12
_DEVIATIONS = 3


def clusters(shape: Shape, candidate: Candidate, rng: np.random.Generator) -> list[Nodes]:
    """Near-cliques (Elidan and others, 2000), neighbourhoods and components, the densest first."""
    screen = replace(candidate.family, score="bic").screen(candidate, rng)
    links = _links(shape, candidate.family.blank, screen)
    found = [_grown({a, b}, links) for a in links for b in links[a] if a < b]
    found += [frozenset({node, *links[node]}) for node in links]
    found += [frozenset({node, *shape.parents[node]}.intersection(links)) for node in links]
    found += [_grown({node}, links, share=0) for node in links]

    def surplus(nodes: Nodes) -> float:
        """The links beyond those of a tree, for each node."""
        return (sum(len(links[node] & nodes) for node in nodes) / 2 + 1) / len(nodes) - 1

    large = dict.fromkeys(nodes for nodes in found if len(nodes) >= LEAST_CHILDREN)
    chosen: list[Nodes] = []
    for nodes in sorted(large, key=surplus, reverse=True):
        # Room goes first to other parts of the graph than those already chosen.
        if sum(2 * len(nodes & other) > len(nodes | other) for other in chosen) < 3:
            chosen.append(nodes)
    return chosen[:_MOST_CLUSTERS]


def _links(shape: Shape, blank: Graph, screen: Screen) -> dict[int, set[int]]:
    """Observed nodes that an edge joins, or that one would help more than by chance."""
    others = {*blank.latent, *blank.covariates}
    links: dict[int, set[int]] = {i: set() for i, n in enumerate(blank.nodes) if n not in others}

    def is_unexplained(a: int, b: int) -> bool:
        if b in shape.ancestors(a):
            return False
        move = Move(a, "->", b)
        cost = screen.cost(shape, move)
        freedom = cost / screen.penalty
        chi_square = 2 * (screen.gain(shape, move) + cost)
        return chi_square > freedom + _DEVIATIONS * math.sqrt(2 * freedom) + 2

    for pair in combinations(links, 2):
        if shape.are_joined(*pair) or any(is_unexplained(*own) for own in permutations(pair)):
            links[pair[0]].add(pair[1])
            links[pair[1]].add(pair[0])
    return links


def _grown(nodes: set[int], links: dict[int, set[int]], share: float = 0.5) -> Nodes:
    """Add nodes while one is linked to more than this share of those in the set."""
    while outside := sorted(set().union(*(links[node] for node in nodes)) - nodes):
        best = max(outside, key=lambda node: len(links[node] & nodes))
        if len(links[best] & nodes) <= share * len(nodes):
            break
        nodes.add(best)
    return frozenset(nodes)
