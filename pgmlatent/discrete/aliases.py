"""Relabellings of hidden nodes that leave the posterior unchanged, so that each mode has copies."""

import math
from collections import Counter
from collections.abc import Hashable

import numpy as np

from pgmlatent.discrete.learning import Learner


def exchangeable_states(learner: Learner, node: str) -> list[list[int]]:
    """Groups of a hidden node's states that the prior does not tell apart."""
    layout = learner.layout
    groups: dict[bytes, list[int]] = {}
    owners = [node, *layout.structure.children(node)]
    for state in range(len(layout.states[node])):
        slices = (
            layout.table(learner.prior.concentrations, own).take(
                state, layout.family(own).index(node)
            )
            for own in owners
        )
        groups.setdefault(b"".join(part.tobytes() for part in slices), []).append(state)
    return list(groups.values())


def twin_key(learner: Learner, node: str) -> Hashable:
    """Equal for hidden nodes that can trade places: the same neighbours, states and prior."""
    layout, graph = learner.layout, learner.layout.structure
    children = frozenset(graph.children(node)).intersection(learner.learnable)
    priors = [layout.table(learner.prior.concentrations, own) for own in (node, *children)]
    if any(np.ptp(prior) > 0 for prior in priors):
        return node
    return frozenset(graph.parents(node)), children, len(layout.states[node]), priors[0].flat[0]


def log_aliases(learner: Learner) -> float:
    sizes = [len(group) for node in learner.hidden for group in exchangeable_states(learner, node)]
    sizes += Counter(twin_key(learner, node) for node in learner.hidden).values()
    return math.fsum(math.lgamma(size + 1) for size in sizes)
