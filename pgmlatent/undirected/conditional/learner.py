"""A conditional random field and its prior, bound to the data."""

from typing import Any

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import listed
from pgmlatent.evidence.scoring import Cells
from pgmlatent.undirected.conditional.form import Form
from pgmlatent.undirected.conditional.inference import Inference
from pgmlatent.undirected.learner import Axes, Basis, FieldLearner
from pgmlatent.undirected.likelihood import NOTHING_BARRED

_DOUBT = 0.1
"""The rough variance of a state's indicator, given the rest."""
_FAR, _TINY, _RUNAWAY = 10, 0.02, 10


class Learner(FieldLearner):
    form: Form

    def __init__(self, cases: Inference, prior_sd: float) -> None:
        self.cases, self.form, self.series = cases, cases.form, cases.series
        self.by_sequence, self.has_value = cases.by_sequence, cases.has_value
        self.n_rows, self.n_parameters = self.series.count(self.has_value), self.form.n_parameters
        self.likelihood = cases.sums.likelihood(cases.is_barred)
        places, inputs = np.arange(self.form.size), cases.sums.inputs
        self.basis, self._prior_sd = Basis(places, places, np.full(len(places), prior_sd)), prior_sd
        weights, features = self.series.weights[self.series.owners], inputs.features.ravel()
        self._centres = np.zeros(inputs.n_features)
        self._spreads = np.ones(inputs.n_features)
        for column, own in enumerate(self.form.levels.values(), self.form.has_intercept):
            if own is None:
                feature, values = inputs.features[0, column], inputs.values[:, column]
                self._centres[feature] = (
                    np.average(values, weights=weights) * self.form.has_intercept
                )
                gaps = (values - self._centres[feature]) * (np.ptp(values) > 0)
                self._spreads[feature] = np.average(gaps**2, weights=weights) ** 0.5 or 1
        counts = np.bincount(features, weights.repeat(inputs.values.shape[1]), inputs.n_features)
        self.curvatures = np.empty(len(places))
        for position, table in enumerate(self.form.tables(self.curvatures)):
            is_edge = position >= len(self.form.widths)
            squares = self.n_rows / len(table) if is_edge else (counts * self._spreads**2)[:, None]
            table[...] = prior_sd**2 * squares * min(_DOUBT, 0.5 / table.shape[1])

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

    def prior_doubts(self, draws: Floats) -> tuple[str, ...]:
        """The prior is on the inputs as they are, and on the intercept where they are all zero."""
        is_far = abs(self._centres) > _FAR * self._spreads * max(self._prior_sd, 1)
        is_held = is_far | (self._spreads * self._prior_sd < _TINY)
        doubt = (
            f"Input {listed(np.array(self.form.features, object)[is_held])} lies far from zero or "
            "hardly varies, so the prior holds its coefficient down. Standardise it."
        )
        return (doubt,) * bool(is_held.any())

    def _doubts(self, estimate: str, flat: Floats) -> tuple[str, ...]:
        if estimate == "map":
            return self.prior_doubts(flat)
        effects = self._axes(0.0).scaled(self.point_of(flat)) * self._axes(0.0).steps
        reach = abs(effects * self._prior_sd * self._by_weight(self._spreads, 1)).max()
        doubt = (
            "Some weights run off towards infinity, as when a feature tells the labels apart, so "
            'the likelihood has no maximum. Use estimate="map".'
        )
        return (doubt,) * bool(reach > _RUNAWAY)

    def _axes(self, strength: float) -> Axes:
        """Numbers are centred, or the intercept would have to move with their coefficients."""
        centres = self._by_weight(self._centres, 0)
        least = 1 + centres**2 if strength else self._by_weight(self._spreads, 1) ** 2
        intercepts = np.arange(self.form.size)
        for table in self.form.tables(intercepts)[: len(self.form.widths)]:
            table[...] = table[:1]
        columns = np.flatnonzero(centres)
        shear = Basis(intercepts[columns], columns, centres[columns])
        return Axes((least + self.curvatures) ** -0.5, shear)

    def _by_weight(self, of_features: Floats, of_edges: float) -> Floats:
        result = np.full(self.form.size, float(of_edges))
        for table in self.form.tables(result)[: len(self.form.widths)]:
            table[...] = of_features[:, None]
        return result

    def _guess(self, rng: np.random.Generator) -> Floats:
        scaled = rng.standard_normal(self.form.size) * self.n_rows**0.5 / 10
        return self._axes(1.0).point(scaled)
