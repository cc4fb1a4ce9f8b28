"""The best directed graph, by a search over orders of the nodes (Teyssier and Koller, 2005).

Given an order, each node takes the best of its sets of parents that all come before it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.compiled import inner_kernel, kernel
from pgmlatent.structure.budget import Budget
from pgmlatent.structure.parent_sets import Scored
from pgmlatent.structure.shape import Shape

_KICKS = 20
_TIE = 1e-6


class Offers(NamedTuple):
    """Node v has the sets `first[v]` up to `first[v + 1]`, the best first.

    Set s has `members[bounds[s]:bounds[s + 1]]`, and `scores[s]`.
    """

    first: Integers
    bounds: Integers
    members: Integers
    scores: Floats


def best_shape(
    offered: Sequence[Scored], start: Shape, rng: np.random.Generator, budget: Budget, patience: int
) -> Shape:
    """Kick the order and climb again, until `patience` rounds of kicks have gained nothing."""
    ranked = [sorted(own.items(), key=lambda item: -item[1]) for own in offered]
    sets = [parents for own in ranked for parents, _ in own]
    offers = Offers(
        first=np.cumsum([0, *map(len, ranked)]),
        bounds=np.cumsum([0, *map(len, sets)]),
        members=np.array([member for parents in sets for member in parents], np.int64),
        scores=np.array([score - own[0][1] for own in ranked for _, score in own]),
    )
    places, best, idle = np.argsort(start.order()), -np.inf, 0
    while idle < patience and best < 0:
        score = _iterate(offers, places, _KICKS, rng)
        best, idle = score, 0 if score > best + _TIE else idle + 1
        if budget.is_spent():
            break
    return Shape.directed(
        next(parents for parents, _ in own if (places[list(parents)] < places[node]).all())
        for node, own in enumerate(ranked)
    )


@kernel
def _iterate(offers: Offers, places: Integers, kicks: int, rng: np.random.Generator) -> float:
    """Iterated local search. places: (nodes,), each one's place in the order, improved in place."""
    n = len(places)
    trial, work, best = places.copy(), np.empty((3, n + 1)), -np.inf
    for kick in range(kicks):
        for _ in range(2 + int(rng.random() * min(n, 10)) if kick else 0):
            _reinsert(offers, trial, int(rng.random() * n), True, work, rng)
        score, before = _reinsert(offers, trial, 0, False, work, rng), -np.inf
        while score > before + _TIE:
            before, offset = score, int(rng.random() * n)
            for node in range(n):
                score = _reinsert(offers, trial, (node + offset) % n, False, work, rng)
        is_kept = score > best - _TIE
        best = max(best, score)
        for node in range(n):
            places[node] = trial[node] = trial[node] if is_kept else places[node]
    return best


@inner_kernel
def _reinsert(
    offers: Offers,
    places: Integers,
    node: int,
    anywhere: bool,
    work: Floats,
    rng: np.random.Generator,
) -> float:
    """Move the node to one of its best places, or to any possible one. Returns the order's score.

    At place k the score is own[k] + sum_{i < k} without[i] + sum_{i >= k} given[i], where the other
    node at i scores `given[i]` if it may have this one as a parent, and `without[i]` if not.
    """
    n, own, without, given = len(places), work[0], work[1], work[2]
    old = places[node]
    for other in range(n):
        places[other] -= places[other] > old
        own[other] = without[other] = given[other] = -np.inf
    places[node] = -1
    for child in range(n):
        place = places[child]
        for s in range(offers.first[child], offers.first[child + 1]):
            last, has_node = -1, False
            for i in range(offers.bounds[s], offers.bounds[s + 1]):
                last = max(last, places[offers.members[i]])
                has_node |= offers.members[i] == node
            if child == node:
                own[last + 1] = max(own[last + 1], offers.scores[s])
            elif last < place:
                given[place] = max(given[place], offers.scores[s])
                if not has_node:
                    without[place] = offers.scores[s]
                    break
    given[n - 1] = 0.0
    for k in range(n - 2, -1, -1):
        given[k] += given[k + 1]
    earlier, reached, best, chosen, score, ties = 0.0, -np.inf, -np.inf, old, -np.inf, 0
    for k in range(n):
        reached = max(reached, own[k])
        total = earlier + reached + given[k]
        earlier += without[k]
        if total > -np.inf and (anywhere or total > best - _TIE):
            ties = ties + 1 if anywhere or total < best + _TIE else 1
            best = max(best, total)
            if rng.random() * ties < 1:
                chosen, score = k, total
    for other in range(n):
        places[other] += places[other] >= chosen
    places[node] = chosen
    return score
