"""Giving hidden nodes that could trade places the same names in every draw."""

import numpy as np

from pgmlatent.core.arrays import Flags
from pgmlatent.structure.posterior.target import GraphTarget

_PASSES = 3


def interchangeable(target: GraphTarget) -> list[list[int]]:
    """Return the groups of two or more hidden nodes that the prior does not tell apart."""
    graph, constraints = target.empty_graph, target.constraints
    rules = np.array([constraints.arrows, constraints.required.matrix()])

    def can_trade(a: int, b: int) -> bool:
        order = np.arange(len(graph.nodes))
        order[[a, b]] = b, a
        states = [graph.attributes[graph.nodes[node]].get("states") or 2 for node in (a, b)]
        sizes = {len(given) if isinstance(given, tuple) else given for given in states}
        return len(sizes) == 1 and bool((rules[:, order][:, :, order] == rules).all())

    groups: list[list[int]] = []
    for node in map(graph.nodes.index, graph.latent):
        for group in groups:
            if can_trade(group[0], node):
                group.append(node)
                break
        else:
            groups.append([node])
    return [group for group in groups if len(group) > 1]


def relabel(arrows: Flags, group: list[int]) -> None:
    """Permute the group's nodes in each of `arrows` (draws, parent, child), in place.

    Each node's neighbours outside the group are matched to their mean over the draws.
    """
    from scipy.optimize import linear_sum_assignment

    others = np.setdiff1d(np.arange(arrows.shape[1]), group)

    def neighbours(draws: Flags) -> Flags:
        return (draws[:, group] | draws[:, :, group].mT)[:, :, others]

    for reference in (arrows[:1], *[arrows] * (_PASSES - 1)):
        overlaps = neighbours(reference).mean(axis=0) @ neighbours(arrows).mT
        for draw, overlap in zip(arrows, overlaps, strict=True):
            order = np.arange(len(draw))
            order[group] = order[group][linear_sum_assignment(overlap, maximize=True)[1]]
            draw[:] = draw[np.ix_(order, order)]
