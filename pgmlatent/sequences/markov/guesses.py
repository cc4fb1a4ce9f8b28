"""Random parameters for a hidden Markov model's restarts."""

from dataclasses import dataclass

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.states import MISSING
from pgmlatent.sequences.markov.cases import Cases

_CANDIDATES_PER_STATE = 50
_STICKINESS = (0, 2, 10)
_SHARE_TIGHT, _TRIALS, _STEPS = 0.6, 6, 5


@dataclass(frozen=True, eq=False)
class Guesses:
    """A state that some rows are known to have starts from those rows."""

    cases: Cases
    means: Floats
    variances: Floats

    def __call__(self, rng: np.random.Generator) -> Floats:
        form, values = self.cases.form, self._tables(rng)
        if form.measured:
            values += self._normals(rng)
        return form.flattened([own[None] for own in values])[0]

    def _tables(self, rng: np.random.Generator) -> list[Floats]:
        form, known = self.cases.form, self.cases.known
        entries = rng.standard_exponential(form.cut)
        initial, transition, *tables = form.tables(entries)
        initial[:] = 1
        transition += 1 + np.eye(form.k) * form.k * rng.choice(_STICKINESS)
        for table, codes in zip(tables, self.cases.codes.values(), strict=False):
            is_seen = (known != MISSING) & (codes != MISSING)
            np.add.at(table, (known[is_seen], codes[is_seen]), 1)
        return form.tables(entries / form.row_sums(entries))

    def _normals(self, rng: np.random.Generator) -> list[Floats]:
        """Some start from k-means, which tells many clusters apart; the rest, wide and loose."""
        values, known, k = self.cases.values, self.cases.known, self.cases.form.k
        rows = self._standard(values[rng.integers(len(values), size=_CANDIDATES_PER_STATE * k)])
        is_tight = rng.random() < _SHARE_TIGHT and (known == MISSING).all()
        centres = self._centres(rows, _TRIALS if is_tight else 1, rng)
        shares = rng.uniform(0.2, 1, (k, 1))
        if is_tight:
            shares = np.tile(_settled(rows, centres), (k, 1))
        covariances = shares[..., None] * np.diag(self.variances)
        return [self.means + np.sqrt(self.variances) * centres, covariances]

    def _centres(self, rows: Floats, trials: int, rng: np.random.Generator) -> Floats:
        """Rows that lie far apart, each the best of some trials, as in greedy k-means++."""
        values, known, k = self.cases.values, self.cases.known, self.cases.form.k
        filled = np.where(np.isnan(rows), 0.3 * rng.standard_normal(rows.shape), rows)
        centres, distances = np.empty((k, values.shape[1])), np.full(len(rows), 1e6)
        for state in np.argsort(~np.isin(np.arange(k), known), kind="stable"):
            own = self._standard(values[known == state])
            counts = (~np.isnan(own)).sum(axis=0)
            drawn = filled[rng.choice(len(rows), trials, p=distances / distances.sum())]
            drawn = np.where(counts, np.nansum(own, axis=0) / np.maximum(counts, 1), drawn)
            left = np.minimum(distances, _distances(drawn, rows) + 1e-9)
            centres[state], distances = drawn[best := left.sum(axis=1).argmin()], left[best]
        return centres

    def _standard(self, rows: Floats) -> Floats:
        return (rows - self.means) / np.sqrt(self.variances)


def _distances(centres: Floats, rows: Floats) -> Floats:
    """Squared, over each row's known cells: (centres, rows)."""
    cells = np.nan_to_num(rows).T
    squares = centres**2 @ ~np.isnan(rows).T - 2 * centres @ cells + (cells**2).sum(axis=0)
    return np.maximum(squares, 0)


def _settled(rows: Floats, centres: Floats) -> Floats:
    """Move the centres by a few steps of k-means, and give each column's variance about them."""
    is_seen, cells = ~np.isnan(rows), np.nan_to_num(rows)
    for _ in range(_STEPS):
        nearest = _distances(centres, rows).argmin(axis=0)
        members = 1.0 * (nearest == np.arange(len(centres))[:, None])
        centres[...] = (members @ cells + 0.01 * centres) / (members @ is_seen + 0.01)
    squares = np.nansum((rows - centres[nearest]) ** 2, axis=0)
    return (squares + 0.1) / (is_seen.sum(axis=0) + 0.1)
