"""What the observed nodes cannot tell: the labels of hidden states, and which twin is which."""

import math
from collections import defaultdict
from itertools import combinations

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.states import MISSING
from pgmlatent.discrete.cases import Cases
from pgmlatent.discrete.identifiability import MAX_PARAMETERS
from pgmlatent.undirected.learner import Basis
from pgmlatent.undirected.markov.engine import FieldEngine
from pgmlatent.undirected.markov.form import Form

_SPARE, _ZERO = 20, 1e-9


class Labels:
    def __init__(self, form: Form, hidden: tuple[str, ...]) -> None:
        self.form, self.hidden = form, hidden
        self._scopes = {frozenset(scope): scope for scope in form.scopes}
        groups = defaultdict(list)
        for node in hidden:
            others = frozenset(scope - {node} for scope in self._scopes if node in scope)
            groups[others, form.shape((node,))].append(node)
        self._twins = list(groups.values())
        sizes = (*form.shape(hidden), *map(len, self._twins))
        self.log_count = math.fsum(math.lgamma(size + 1) for size in sizes)

    def aligned(self, draws: Floats, pivot: Floats) -> Floats:
        """One best swap at a time, towards the pivot and then towards the mean of the draws."""
        if not self.log_count:
            return draws
        flats, moves = draws.reshape(-1, draws.shape[-1]).copy(), self._moves()
        for _ in range(2):
            gains, active = pivot[np.argsort(moves, axis=1)] - pivot, np.arange(len(flats))
            while len(active):
                scores = flats[active] @ gains.T
                improves = scores.max(axis=1) > 1e-9
                active, best = active[improves], scores[improves].argmax(axis=1)
                flats[active] = np.take_along_axis(flats[active], moves[best], axis=1)
            pivot = flats.mean(axis=0)
        return flats.reshape(draws.shape)

    def _moves(self) -> Integers:
        """Twins may need new labels as they trade places."""
        swaps = {node: self._swaps(node) for node in self.hidden}
        moves = [move for own in swaps.values() for move in own]
        for a, b in (pair for twins in self._twins for pair in combinations(twins, 2)):
            traded = self._traded(a, b)
            moves += [traded[first][second] for first in swaps[a] for second in swaps[b]]
        return np.array(moves)

    def _swaps(self, node: str) -> list[Integers]:
        """None, and then each of two states."""
        form, size = self.form, len(self.form.layout.states[node])
        moves: list[Integers] = [np.arange(form.size)]
        for a, b in combinations(range(size), 2):
            moves.append(moves[0].copy())
            states = np.arange(size)
            states[[a, b]] = b, a
            for scope in (own for own in form.scopes if node in own):
                table = form.table(moves[-1], scope)
                table[...] = table.take(states, scope.index(node))
        return moves

    def _traded(self, a: str, b: str) -> Integers:
        form, other, places = self.form, {a: b, b: a}, np.arange(self.form.size)
        order = places.copy()
        for scope in (own for own in form.scopes if a in own or b in own):
            renamed = [other.get(node, node) for node in scope]
            source = self._scopes[frozenset(renamed)]
            form.table(order, scope)[...] = form.table(places, source).transpose(
                [*map(source.index, renamed)]
            )
        return order


def effective_dimension(engine: FieldEngine, hidden: tuple[str, ...], basis: Basis) -> int | None:
    """The rank of the Jacobian at a random point, as for a discrete network. None if too large."""
    form, rng, size = engine.form, np.random.default_rng(0), int(basis.columns.max()) + 1
    if size > MAX_PARAMETERS:
        return None
    n = 4 * size + _SPARE * int(np.diff(form.bounds).max())
    codes = rng.integers(np.array(form.layout.sizes)[:, None], size=(len(form.layout.nodes), n))
    codes[[form.layout.index[node] for node in hidden]] = MISSING
    cases = Cases(form.layout, codes.astype(np.int16), np.ones(n), pd.RangeIndex(n))
    own, gradients = FieldEngine(form, cases, engine.max_tree_size), np.empty((size + _SPARE, size))
    tables = form.scaled(rng.normal(0, min(1, 3 / math.sqrt(len(form.scopes))), form.size))[0]
    for gradient in gradients:
        # With weights that sum to zero, the partition function drops out.
        weights = rng.standard_normal(len(own.circuit.weights))
        own.circuit.weights[:] = weights - weights.mean()
        counts = own.expected_counts(tables)[1]
        gradient[:] = np.bincount(basis.columns, basis.values * counts[basis.rows])
    values = np.linalg.svd(gradients, compute_uv=False)
    return int((values > _ZERO * values[0]).sum())
