"""The search for the best directed graph over orders of the nodes (Teyssier and Koller, 2005).

Given an order, each node takes the best of its sets of parents that all come before it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.compiled import kernel, leaf_kernel
from pgmlatent.structure.budget import SearchBudget
from pgmlatent.structure.indexed_graph import IndexedGraph, Nodes
from pgmlatent.structure.parent_sets import ScoredParentSets

_PERTURBATIONS = 20
_TIE = 1e-6
_NONE = -1


class ParentSetTable(NamedTuple):
    """The scored parent sets of all the nodes, in flat arrays.

    Node v has the sets `first[v]` up to `first[v + 1]`, the best first. Set s has
    `members[bounds[s]:bounds[s + 1]]`, and `scores[s]`. With i = u * nodes + v, the sets of v that
    contain u are `holders[holder_bounds[i]:holder_bounds[i + 1]]`, the best first.
    """

    first: Integers
    bounds: Integers
    members: Integers
    scores: Floats
    holder_bounds: Integers
    holders: Integers

    @classmethod
    def of(cls, ranked: Sequence[Sequence[tuple[Nodes, float]]]) -> "ParentSetTable":
        """Build the table from each node's sets and their scores, the best first."""
        n = len(ranked)
        sets = [parents for node_sets in ranked for parents, _ in node_sets]
        first, bounds = (np.cumsum([0, *map(len, groups)]) for groups in (ranked, sets))
        members = np.array([member for parents in sets for member in parents], np.int64)
        scores = [score - node_sets[0][1] for node_sets in ranked for _, score in node_sets]
        set_of_member = np.repeat(np.arange(len(sets)), np.diff(bounds))
        pairs = members * n + np.repeat(np.arange(n), np.diff(first))[set_of_member]
        holder_bounds = np.append(0, np.bincount(pairs, minlength=n * n).cumsum())
        holders = set_of_member[np.argsort(pairs, kind="stable")]
        return cls(first, bounds, members, np.array(scores), holder_bounds, holders)


def best_graph(
    parent_sets: Sequence[ScoredParentSets],
    start: IndexedGraph,
    rng: np.random.Generator,
    budget: SearchBudget,
    patience: int,
) -> IndexedGraph:
    """Perturb the order and maximise again, until `patience` rounds have gained nothing."""
    ranked = [sorted(scored.items(), key=lambda item: -item[1]) for scored in parent_sets]
    table = ParentSetTable.of(ranked)
    places = np.argsort(start.order())
    best = -np.inf
    idle = 0
    while idle < patience and best < 0:
        score = _iterated_local_search(table, places, _PERTURBATIONS, rng)
        idle = 0 if score > best + _TIE else idle + 1
        best = score
        if budget.is_spent():
            break
    return IndexedGraph.directed(
        next(parents for parents, _ in node_sets if (places[list(parents)] < places[node]).all())
        for node, node_sets in enumerate(ranked)
    )


@kernel
def _iterated_local_search(
    table: ParentSetTable, places: Integers, n_perturbations: int, rng: np.random.Generator
) -> float:
    """Run iterated local search over orders, and return the best score.

    places: (nodes,), each node's place in the order, which is improved in place.
    """
    n = len(places)
    trial, chosen = places.copy(), np.empty(n, np.int64)
    work, totals = np.empty((3, n), np.int64), np.empty(n)
    best = -np.inf
    for perturbation in range(n_perturbations):
        for node in range(n):
            chosen[node] = _best_set(table, trial, node, table.first[node], _NONE)
        for _ in range(2 + int(rng.random() * min(n, 10)) if perturbation else 0):
            _reinsert(table, trial, chosen, int(rng.random() * n), True, work, totals, rng)
        score = _reinsert(table, trial, chosen, 0, False, work, totals, rng)
        before = -np.inf
        while score > before + _TIE:
            before = score
            offset = int(rng.random() * n)
            for node in range(n):
                moved = (node + offset) % n
                score = _reinsert(table, trial, chosen, moved, False, work, totals, rng)
        is_kept = score > best - _TIE
        best = max(best, score)
        for node in range(n):
            places[node] = trial[node] = trial[node] if is_kept else places[node]
    return best


@leaf_kernel
def _reinsert(
    table: ParentSetTable,
    places: Integers,
    chosen: Integers,
    node: int,
    anywhere: bool,
    work: Integers,
    totals: Floats,
    rng: np.random.Generator,
) -> float:
    """Move the node to one of its best places, or to any possible one, and return the score.

    At place k the moved node takes the set `moved[k]`. The other node at i takes `given[i]` if
    i >= k, so that it may have the moved one as a parent, and otherwise `without[i]`. One of those
    two is its `chosen` set, from which the other is a short search away.

    places, chosen: (nodes,), changed in place; work: (3, nodes); totals: (nodes,).
    """
    n, scores = len(places), table.scores
    moved, without, given = work[0], work[1], work[2]
    old = places[node]
    for other in range(n):
        places[other] -= places[other] > old
    places[node] = -1
    for child in range(n):
        place, current, pair = places[child], chosen[child], node * n + child
        if child == node:
            continue
        given[place] = without[place] = current
        if place >= old:
            if _contains(table, current, node):
                without[place] = _best_set(table, places, child, current + 1, node)
            continue
        for i in range(table.holder_bounds[pair], table.holder_bounds[pair + 1]):
            if table.holders[i] > current:
                break
            if _comes_before(table, places, table.holders[i], place):
                given[place] = table.holders[i]
                break
    filled = n
    for s in range(table.first[node], table.first[node + 1]):
        while filled and _comes_before(table, places, s, filled - 1):
            filled -= 1
            moved[filled] = s
    totals[n - 1] = 0.0
    for k in range(n - 2, -1, -1):
        totals[k] = totals[k + 1] + scores[given[k]]
    earlier = 0.0
    best = score = -np.inf
    new = old
    ties = 0
    for k in range(n):
        total = earlier + scores[moved[k]] + totals[k] if k >= filled else -np.inf
        if k < n - 1:
            earlier += -np.inf if without[k] == _NONE else scores[without[k]]
        if total > -np.inf and (anywhere or total > best - _TIE):
            ties = ties + 1 if anywhere or total < best + _TIE else 1
            best = max(best, total)
            if rng.random() * ties < 1:
                new, score = k, total
    for other in range(n):
        if other != node:
            chosen[other] = (given if places[other] >= new else without)[places[other]]
            places[other] += places[other] >= new
    places[node], chosen[node] = new, moved[new]
    return score


@leaf_kernel
def _best_set(table: ParentSetTable, places: Integers, node: int, start: int, barred: int) -> int:
    """Return the node's first set from `start` on that the order allows and that lacks `barred`."""
    for s in range(start, table.first[node + 1]):
        if _comes_before(table, places, s, places[node]) and not _contains(table, s, barred):
            return s
    return _NONE


@leaf_kernel
def _comes_before(table: ParentSetTable, places: Integers, s: int, place: int) -> bool:
    """Return whether every member of set s comes before this place."""
    last = -1
    for i in range(table.bounds[s], table.bounds[s + 1]):
        last = max(last, places[table.members[i]])
    return last < place


@leaf_kernel
def _contains(table: ParentSetTable, s: int, node: int) -> bool:
    is_found = False
    for i in range(table.bounds[s], table.bounds[s + 1]):
        is_found |= table.members[i] == node
    return is_found
