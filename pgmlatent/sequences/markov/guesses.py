"""Random parameters for a hidden Markov model's restarts."""

from dataclasses import dataclass

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.states import MISSING
from pgmlatent.sequences.markov.cases import Cases

_CANDIDATES_PER_STATE = 50
_STICKINESS = (0, 2, 10)


@dataclass(frozen=True, eq=False)
class Guesses:
    """A state that some rows are known to have starts from those rows."""

    cases: Cases
    means: Floats
    variances: Floats

    def __call__(self, rng: np.random.Generator) -> Floats:
        form, values = self.cases.form, self._tables(rng)
        if form.measured:
            covariances = rng.uniform(0.2, 1, (form.k, 1, 1)) * np.diag(self.variances)
            values += [self.means + np.sqrt(self.variances) * self._centres(rng), covariances]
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

    def _centres(self, rng: np.random.Generator) -> Floats:
        """Standardised rows that lie far apart, as in k-means++."""
        values, known, k = self.cases.values, self.cases.known, self.cases.form.k
        rows = self._standard(values[rng.integers(len(values), size=_CANDIDATES_PER_STATE * k)])
        rows = np.where(np.isnan(rows), 0.3 * rng.standard_normal(rows.shape), rows)
        centres, distances = np.empty((k, values.shape[1])), np.full(len(rows), 1e6)
        for state in np.argsort(~np.isin(np.arange(k), known), kind="stable"):
            own = self._standard(values[known == state])
            counts = (~np.isnan(own)).sum(axis=0)
            drawn = rows[rng.choice(len(rows), p=distances / distances.sum())]
            centres[state] = np.where(counts, np.nansum(own, axis=0) / np.maximum(counts, 1), drawn)
            distances = np.minimum(distances, ((rows - centres[state]) ** 2).sum(axis=1) + 1e-9)
        return centres

    def _standard(self, rows: Floats) -> Floats:
        return (rows - self.means) / np.sqrt(self.variances)
