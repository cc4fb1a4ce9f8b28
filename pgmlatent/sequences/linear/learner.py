"""A state-space model and its prior, bound to the data."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.ascent import Ascent
from pgmlatent.core.errors import LimitError, SpecError
from pgmlatent.core.likelihood import Likelihood
from pgmlatent.core.parallel import Workers
from pgmlatent.core.quasi_newton import Smooth
from pgmlatent.core.restarts import Optimum, Search
from pgmlatent.evidence import laplace
from pgmlatent.evidence.normal import MAX_SIZE
from pgmlatent.evidence.scoring import Cells, Score, Settings
from pgmlatent.sequences.linear import coordinates, diagnostics, symmetry
from pgmlatent.sequences.linear.cases import Cases
from pgmlatent.sequences.linear.form import DIMS
from pgmlatent.sequences.linear.maximum import Surface
from pgmlatent.sequences.linear.starts import Starts
from pgmlatent.sequences.linear.unknowns import Unknowns
from pgmlatent.sequences.linear.variational import Variational
from pgmlatent.sequences.priors import StateSpacePrior
from pgmlatent.verbs import chart
from pgmlatent.verbs.family import Found
from pgmlatent.verbs.smooth import ChartedLearner

_RESTARTS, _RESTARTS_OF_VB = 5, 3
_DRAWS_FOR_ERRORS = 2000
_PASSES_OF_RELEVANCE, _TOL_OF_RELEVANCE, _SWITCHED_OFF = 400, 0.02, 0.02


class Learner(ChartedLearner):
    shared_methods = ("vb", "bic")

    def __init__(self, cases: Cases, prior: StateSpacePrior) -> None:
        self.cases, self.form, self.series = cases, cases.form, cases.series
        self.likelihood, self.by_sequence = cases.likelihood, cases.by_sequence
        self.has_value = ~np.isnan(cases.readings.values).all(axis=1)
        self.n_rows = self.series.count(self.has_value)
        self.unknowns = Unknowns(self.form, self.series, cases.readings, prior)
        self.n_parameters = self.unknowns.n_parameters
        if self.n_parameters > MAX_SIZE:
            raise LimitError(
                f"Up to {MAX_SIZE:,} cells can be learned; this model has {self.n_parameters:,}."
            )
        self.log_aliases = symmetry.log_aliases(self.unknowns)
        self.aligned = partial(symmetry.aligned, self.unknowns)
        self._starts = Starts(self.unknowns, cases.readings)
        diagnostics.require_fixed_diffuse_part(cases, self.unknowns)

    @property
    def cells(self) -> Cells:
        return dict.fromkeys(self.form.columns, "real")

    @property
    def has_bound(self) -> bool:
        return self._variational.applies

    @cached_property
    def chart(self) -> chart.Chart:
        if not self.n_parameters:
            raise SpecError(
                "Nothing in this model is free. Give None for the cells to learn, or use "
                'method="exact".'
            )
        return coordinates.chart_of(self.unknowns)

    def observed(self) -> dict[str, Floats]:
        return dict(zip(self.form.columns, self.cases.readings.values.T, strict=True))

    def simulated(self, flat: Floats, rng: np.random.Generator) -> dict[str, Any]:
        return self.form.simulated(flat, self.series, rng)

    def point_of(self, flat: Floats) -> Floats:
        return coordinates.point_of(self.chart, self.unknowns, flat)

    def own_methods(self, settings: Settings) -> Mapping[str, Callable[[], Score]]:
        self._require_proper_start()
        if self.n_parameters:
            return {"laplace": partial(self._laplace, settings)}
        return {"exact": lambda: Score(self._value(self.unknowns.fixed), "exact")}

    def maximum(
        self, search: Search, seed: np.random.SeedSequence, estimate: str, init: Floats | None
    ) -> Found:
        starts = self._starts.several(
            search.restarts or (_RESTARTS if init is None else 1), seed, init
        )
        search = replace(search, tol=search.tol / 1000)
        surface = Surface(self.unknowns, self.likelihood)
        if not self.n_parameters:
            flat, value = self.unknowns.fixed, self._value(self.unknowns.fixed)
            optimum = Optimum(
                Ascent(np.empty(0), value, np.array([value]), True), np.array([value]), ()
            )
        elif estimate == "map":
            optimum, point = self._mode(
                search, starts, coordinates.tilt(self.chart, self.unknowns.delta)
            )
            flat = self.flats(point)
        else:
            points = [surface.point(own) for own in starts]
            optimum = self._climb(search, surface.at, surface.flat, points)
            flat = surface.flat(optimum.best.point)
        if self.unknowns.can_rotate:
            flat = symmetry.canonical(self.form, flat)
        value = self._value(flat)
        if estimate == "ml":
            diagnostics.require_maximum(self.cases, self.unknowns, flat)

        def table() -> tuple[pd.DataFrame, tuple[str, ...]]:
            if estimate == "map" or self.unknowns.can_rotate or not self.n_parameters:
                return self._frame(estimate=self.unknowns.values(flat)), ()
            errors, doubts = surface.standard_errors(optimum.best.point, self._names)
            return self._frame(estimate=self.unknowns.values(flat), std_error=errors), doubts

        return Found(flat, optimum, value, table, remarks=diagnostics.remarks(self.unknowns))

    def bound(self, search: Search, seed: np.random.SeedSequence) -> Optimum:
        return search.run(
            self._variational, self._variational_starts(search, seed, None), "Variational EM"
        )

    def variational(
        self, search: Search, seed: np.random.SeedSequence, init: Floats | None
    ) -> Found:
        """Relevance priors choose the states. The fit then has the model's own prior, so that its
        bound is one on the model's evidence."""
        variational, starts = self._variational, self._variational_starts(search, seed, init)
        remarks = diagnostics.remarks(self.unknowns)
        if variational.has_relevance:
            brief = replace(
                search, max_iter=min(search.max_iter, _PASSES_OF_RELEVANCE), tol=_TOL_OF_RELEVANCE
            )
            chosen = brief.run(variational.with_relevance(), starts, "Relevance").best.point
            starts = [self._principal(variational.flat(chosen))]
            is_off = diagnostics.reaches(self.cases, starts[0]) < _SWITCHED_OFF
            variational = variational.without(is_off)
            remarks += diagnostics.switched_off(self.form, is_off)
        optimum = search.run(variational, starts, "Variational EM")
        flat = variational.flat(optimum.best.point)
        saved = variational.approximation(optimum.best.point)

        def table() -> tuple[pd.DataFrame, tuple[str, ...]]:
            draws = self.form.draw_approximation(
                flat, saved, np.random.default_rng(0), _DRAWS_FOR_ERRORS
            )
            values = self.unknowns.values
            return self._frame(estimate=values(flat), std_error=values(draws).std(axis=0)), ()

        return Found(
            flat, optimum, self._value(flat), table, self.prior_doubts(flat), remarks, saved
        )

    def prior_doubts(self, draws: Floats) -> tuple[str, ...]:
        return diagnostics.of_prior(self.unknowns, draws.reshape(-1, self.form.size))

    @cached_property
    def _variational(self) -> Variational:
        return Variational(self.unknowns, self.likelihood)

    @property
    def _names(self) -> list[str]:
        coords, names = self.form.coords, []
        for name, cell in self.unknowns.cells:
            labels = (str(coords[dim][i]) for dim, i in zip(DIMS[name], cell, strict=True))
            names.append(f"{name}[{', '.join(labels)}]")
        return names

    def _variational_starts(
        self, search: Search, seed: np.random.SeedSequence, init: Floats | None
    ) -> list[Floats]:
        self._require_proper_start()
        _ = self.chart  # Checks that there is something to learn, and a prior for it.
        if not self.has_bound:
            raise SpecError(
                "Variational Bayes needs noise in every equation that has a free coefficient. Use "
                'sample, or method="ais".'
            )
        count = search.restarts or (_RESTARTS_OF_VB if init is None else 1)
        return [self._principal(own) for own in self._starts.several(count, seed, init)]

    def _principal(self, flat: Floats) -> Floats:
        return symmetry.principal(self.form, flat) if self.unknowns.can_rotate else flat

    def _frame(self, **columns: Floats) -> pd.DataFrame:
        return pd.DataFrame(columns, pd.Index(self._names, name="parameter"))

    def _value(self, flat: Floats) -> float:
        return float(self.cases.filtered(flat)[1][:, 0] @ self.series.weights)

    def _mode(self, search: Search, starts: list[Floats], tilt: Floats) -> tuple[Optimum, Floats]:
        """The search, in the coefficients' own units, and its best point of the chart."""
        own, units = self.chart, np.ones(self.form.size)
        units[self.unknowns.places] = self.unknowns.units / self.unknowns.deviations
        units = np.where(own.degrees > 0, 1, units[own.places])
        at = partial(_tilted, own, self.likelihood, units, tilt)
        points = [self.point_of(flat) / units for flat in starts]
        optimum = self._climb(search, at, lambda scaled: self.flats(scaled * units), points)
        return optimum, optimum.best.point * units

    def _climb(
        self,
        search: Search,
        at: Callable[[Floats], tuple[float, Floats]],
        flat_at: Callable[[Floats], Floats],
        points: list[Floats],
    ) -> Optimum:
        def is_spurious(point: Floats) -> bool:
            return diagnostics.hides_start(self.cases, self.unknowns, flat_at(point))

        objective = Smooth(at, self.likelihood.seconds)
        optimum = search.run(objective, points, "The search", is_spurious)
        if self.form.is_diffuse and np.isneginf(optimum.values).all():
            raise SpecError(diagnostics.NO_DIFFUSE_MAXIMUM)
        return optimum

    def _peak(self, seed: np.random.SeedSequence, cores: int | None = 1) -> laplace.Mode:
        search = Search(None, 2000, 1e-4, Workers(cores))
        starts = self._starts.several(_RESTARTS_OF_VB, seed, None)
        return laplace.find_mode(
            self._density, [self._mode(search, starts, 0 * self.chart.degrees)[1]]
        )

    def _require_proper_start(self) -> None:
        if self.form.is_diffuse:
            raise SpecError(
                "A diffuse start is an improper prior, so the model has no evidence and no bound "
                "on it. Give initial_mean and initial_cov, wide enough to cover any plausible "
                "start."
            )


def _tilted(
    own: chart.Chart, likelihood: Likelihood, units: Floats, tilt: Floats, scaled: Floats
) -> tuple[float, Floats]:
    point = scaled * units
    flat, slopes = np.empty((2, len(own.fixed)))
    gradient = np.empty(len(scaled))
    value = chart.parameters_at(own, point, flat) + likelihood(flat, slopes)
    chart.differentiate(own, point, flat, slopes, 1.0, gradient)
    return value + float(tilt @ point), (gradient + tilt) * units
