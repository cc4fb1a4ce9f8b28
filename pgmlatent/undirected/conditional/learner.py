"""A conditional random field and its prior, bound to the data."""

from typing import Any

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.evidence.scoring import Cells
from pgmlatent.undirected.conditional.form import Form
from pgmlatent.undirected.conditional.inference import Inference
from pgmlatent.undirected.learner import Basis, FieldLearner
from pgmlatent.undirected.likelihood import NOTHING_BARRED

_DOUBT = 0.1
"""The rough variance of a state's indicator, given the rest."""


class Learner(FieldLearner):
    form: Form

    def __init__(self, cases: Inference, prior_sd: float) -> None:
        self.cases, self.form, self.series = cases, cases.form, cases.series
        self.by_sequence, self.has_value = cases.by_sequence, cases.has_value
        self.n_rows, self.n_parameters = self.series.count(self.has_value), self.form.n_parameters
        self.likelihood = cases.sums.likelihood(cases.is_barred)
        places, inputs = np.arange(self.form.size), cases.sums.inputs
        self.basis = Basis(places, places, np.full(len(places), prior_sd))
        squares = (self.series.weights[self.series.owners, None] * inputs.values**2).ravel()
        by_feature = np.bincount(inputs.features.ravel(), squares, inputs.n_features)
        self.curvatures = np.empty(len(places))
        for position, table in enumerate(self.form.tables(self.curvatures)):
            own = (
                by_feature[:, None]
                if position < len(self.form.widths)
                else self.n_rows / len(table)
            )
            table[...] = prior_sd**2 * own * min(_DOUBT, 0.5 / table.shape[1])

    @property
    def cells(self) -> Cells:
        return {name: ("discrete", frozenset(own)) for name, own in self.form.states.items()}

    def observed(self) -> dict[str, Floats]:
        """A set of labels counts as blank."""
        allowed = zip(self.form.labels, self.cases.allowed, strict=True)
        return {n: np.where(own.sum(axis=1) == 1, own.argmax(axis=1), np.nan) for n, own in allowed}

    def simulated(self, flat: Floats, rng: np.random.Generator) -> dict[str, Any]:
        sums = self.cases.sums
        codes = sums.completed(sums.tables(flat, NOTHING_BARRED)[0], rng)
        return dict(zip(self.form.labels, codes, strict=True))

    def aligned(self, draws: Floats, pivot: Floats) -> Floats:
        return draws

    def _guess(self, rng: np.random.Generator) -> Floats:
        return (
            rng.standard_normal(len(self.curvatures))
            / np.sqrt(1 + self.curvatures / self.n_rows)
            / 2
        )
