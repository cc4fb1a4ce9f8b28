"""The labels of the states, which may be swapped unless a row is known to have them."""

import math
from collections.abc import Iterator
from itertools import permutations

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.sequences.markov.cases import Cases

_ROUNDS = 2
FLOOR = 1e-8


class Labels:
    def __init__(self, cases: Cases) -> None:
        self.cases, self.form = cases, cases.form
        self._free = np.setdiff1d(np.arange(self.form.k), cases.known)
        self.log_count = math.lgamma(len(self._free) + 1)

    def all(self) -> Iterator[Integers]:
        """Every relabelling, as the positions to take from a flat vector."""
        return (
            self._relabelling(np.array(own, int)) for own in permutations(range(len(self._free)))
        )

    def largest_first(self, flat: Floats) -> Integers:
        """The positions to take from a flat vector."""
        sizes = self.form.sizes(self._statistics(flat))[self._free]
        return self._relabelling(np.argsort(-sizes, kind="stable"))

    def aligned(self, draws: Floats, pivot: Floats) -> Floats:
        """A draw takes the labels under which it best explains the cases of the pivot's states."""
        from scipy.optimize import linear_sum_assignment

        flats, free = draws.reshape(-1, draws.shape[-1]).copy(), self._free
        for _ in range(_ROUNDS if len(free) > 1 else 0):
            scores = self._scores(flats, self._statistics(pivot))[:, free][:, :, free]
            for flat, own in zip(flats, scores, strict=True):
                order = linear_sum_assignment(own, maximize=True)[1]
                if (np.diff(order) < 0).any():
                    flat[:] = flat[self._relabelling(order)]
            pivot = flats.mean(axis=0)
        return flats.take(self.largest_first(pivot), axis=1).reshape(draws.shape)

    def _table_scores(self, flats: Floats, statistics: Floats) -> Floats:
        form = self.form
        (_, moves, *counts), (_, transition, *tables) = map(form.tables, (statistics, flats))
        stays = np.diagonal(transition, axis1=1, axis2=2)
        counts.append(np.column_stack([np.diag(moves), moves.sum(axis=1) - np.diag(moves)]))
        tables.append(np.stack([stays, 1 - stays], axis=-1))
        return np.hstack(counts) @ np.log(np.concatenate(tables, axis=-1) + FLOOR).mT

    def _scores(self, flats: Floats, statistics: Floats) -> Floats:
        """(draws, the pivot's state, the draw's state)"""
        form, scores = self.form, self._table_scores(flats, statistics)
        (n, centres, scatters), (_, means, roots) = map(form.normals, (statistics, flats))
        for state in range(form.k if form.measured else 0):
            gaps = roots @ (centres[:, state, None] - means)[..., None]
            logs = np.log(np.diagonal(roots, axis1=-2, axis2=-1)) - gaps[..., 0] ** 2 / 2
            spread = (roots @ scatters[:, state, None] * roots).sum(axis=(-2, -1))
            scores[:, state] += (n[:, state, None] * logs.sum(axis=-1) - spread / 2).sum(axis=1)
        return scores

    def _relabelling(self, among_free: Integers) -> Integers:
        order = np.arange(self.form.k)
        order[self._free] = self._free[among_free]
        return self.form.relabelling(order)

    def _statistics(self, flat: Floats) -> Floats:
        self.cases.likelihood(np.ascontiguousarray(flat), statistics := np.empty(len(flat)))
        return statistics
