"""Factor analysis and its prior, bound to the data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import DataError, LimitError, SpecError, listed
from pgmlatent.core.likelihood import Likelihood
from pgmlatent.core.parallel import Workers
from pgmlatent.core.restarts import Optimum, Search, random_starts
from pgmlatent.evidence import laplace
from pgmlatent.evidence.scoring import Cells, Score, Settings
from pgmlatent.gaussian.cases import compressed
from pgmlatent.mixtures.factors import em, likelihood, rotation
from pgmlatent.mixtures.factors.form import FOR_TEXT, FactorPrior, Form
from pgmlatent.mixtures.factors.inference import Inference
from pgmlatent.verbs import chart, priors
from pgmlatent.verbs.family import Found
from pgmlatent.verbs.series import Series
from pgmlatent.verbs.smooth import ChartedLearner

MOST_COLUMNS, MOST_FACTORS = 2000, 50
SWITCHED_OFF = 1e-6
"""The share of the variance below which a factor is off."""

_RESTARTS, _RESTARTS_OF_VB = 6, 3
_ROUGH: dict[str, Any] = {"max_iter": 600, "tol": 1e-3}
_IRRELEVANT = 0.1
_HEYWOOD = 0.005
_DRAWS_FOR_ERRORS = 2000


def most_identified(d: int) -> int:
    """Ledermann's bound: with more factors there are more parameters than covariances."""
    return int((2 * d + 1 - math.sqrt(8 * d + 1)) / 2)


class Learner(ChartedLearner):
    shared_methods, has_bound, log_aliases = ("vb", "bic"), True, 0.0

    def __init__(self, series: Series, k: int, prior: FactorPrior) -> None:
        self.series, self.form, self.prior = series, Form(series.columns, k), prior
        if (d := len(columns := series.columns)) > MOST_COLUMNS:
            raise LimitError(f"Factor analysis takes up to {MOST_COLUMNS:,} columns; got {d:,}.")
        if k > d:
            raise SpecError(f"There can be no more factors than columns, which are {d}; got {k}.")
        self.values = series.numbers(columns, FOR_TEXT)
        is_blank, self.n_parameters = np.isnan(self.values), self.form.size - k * (k - 1) // 2
        self.has_value = ~is_blank.all(axis=1)
        self.n_rows = series.count(self.has_value)
        self._centres, variances = series.moments(self.values, columns)
        scales = priors.resolved(prior, "scale", priors.NOISE_SHARE * variances)
        priors.require_scales(scales, columns)
        self._units = np.sqrt(np.where(variances > 0, variances, scales / priors.NOISE_SHARE))
        self._standard_prior = em.Prior(
            priors.resolved(prior, "loading_sd", self._units) / self._units,
            (priors.resolved(prior, "mean", self._centres) - self._centres) / self._units,
            priors.resolved(prior, "mean_sd", self._units) / self._units,
            scales / self._units**2,
            prior.delta,
        )
        rows = np.column_stack([self.values - self._centres, np.ones(len(is_blank))])
        kept = self.has_value
        patterns = compressed(rows[kept], is_blank[kept], series.weights[kept])
        cells, self._counts = likelihood.Cells(*patterns, self._centres), series.weights @ ~is_blank
        self._standard = cells._replace(rows=cells.rows / [*self._units, 1], centres=np.zeros(d))
        work = (len(cells.rows) + 2 * (k + 1) * len(cells.counts)) * (d + k + 8) * (k + 2)
        kernel = likelihood.log_likelihood
        self.likelihood = Likelihood(kernel, kernel, cells, self.form.size, 1e-9 * (2000 + work))

    @property
    def cells(self) -> Cells:
        return dict.fromkeys(self.form.columns, "real")

    @cached_property
    def chart(self) -> chart.Chart:
        """Turned so that k rows are triangular, independent normals stay so, but for a chi on the
        diagonal. The evidence is the same, and the posterior has no rings."""
        (d, k), prior, fixed = (
            (len(self._units), self.form.k),
            self._standard_prior,
            np.zeros(self.form.size),
        )
        self.form.parts(fixed)[1][:] = self._centres + self._units * prior.mean
        degrees = np.zeros((d, k + 1))
        degrees[self._pivots, :k] = np.diag(np.arange(k, 0, -1)) - np.tri(k, k=-1).T
        places, is_kept = self.form.rows(np.arange(self.form.size)), degrees >= 0
        units = np.column_stack([*[prior.loading_sd] * k, prior.mean_sd]) * self._units[:, None]
        return chart.normalised(
            fixed,
            np.append(places[:, :-1][is_kept], places[:, -1]),
            np.append(units[is_kept], np.sqrt(prior.scale) * self._units),
            np.append(degrees[is_kept], np.full(d, prior.delta)),
            np.ones(d, np.int64),
        )

    def observed(self) -> dict[str, Floats]:
        return dict(zip(self.form.columns, self.values.T, strict=True))

    def simulated(self, flat: Floats, rng: np.random.Generator) -> dict[str, Any]:
        return self.form.drawn(flat, self.series.n_steps, rng)

    def by_sequence(self, flat: Floats) -> Floats:
        return self._inference.by_sequence(flat)

    def own_methods(self, settings: Settings) -> Mapping[str, Callable[[], Score]]:
        return {"laplace": partial(self._laplace, settings)}

    def maximum(
        self, search: Search, seed: np.random.SeedSequence, estimate: str, init: Floats | None
    ) -> Found:
        objective = self._objective(em.Em, float(estimate == "map"))
        optimum = search.run(objective, self._starts(search, seed, init, _RESTARTS), "EM")
        rows = objective.rows(optimum.best.point)
        if estimate == "ml":
            optimum = replace(optimum, doubts=optimum.doubts + self._doubts_of_maximum(rows))
        rows[:, :-2] = rows[:, :-2] @ rotation.principal(rows[:, :-2], rows[:, -1])
        flat = self._restored(rows)
        return Found(flat, optimum, self._value(flat), lambda: (self.form.frame(flat), ()))

    def bound(self, search: Search, seed: np.random.SeedSequence) -> Optimum:
        starts = self._starts(search, seed, None, _RESTARTS_OF_VB)
        return search.run(self._objective(em.Variational), starts, "Variational EM")

    def variational(
        self, search: Search, seed: np.random.SeedSequence, init: Floats | None
    ) -> Found:
        """Relevance priors choose the factors. The fit then has the model's own prior, so that
        its bound is one on the model's evidence. Loadings that start at zero stay there."""
        form, objective = self.form, self._objective(em.Variational)
        starts = self._starts(search, seed, init, _RESTARTS_OF_VB)
        if init is None and form.k:
            starts[0] = self._relevant(starts[0])
            for start in starts:
                start[:, :-2] *= starts[0][:, :-2].any(axis=0)
        optimum = search.run(objective, starts, "Variational EM")
        rows, turn = objective.rows(optimum.best.point), np.eye(form.k + 1)
        turn[:-1, :-1] = rotation.principal(rows[:, :-2], rows[:, -1])
        rows[:, :-1] = rows[:, :-1] @ turn
        is_off = (rows[:, :-2] ** 2).mean(axis=0) < SWITCHED_OFF
        rows[:, :-2] *= ~is_off
        flat, spreads = self._restored(rows), turn.T @ objective.spreads(optimum.best.point) @ turn
        saved = {
            "covariances": spreads * self._units[:, None, None] ** 2,
            "shapes": objective.shapes,
        }

        def table() -> tuple[pd.DataFrame, tuple[str, ...]]:
            draws = form.draw_approximation(
                flat, saved, np.random.default_rng(0), _DRAWS_FOR_ERRORS
            )
            return form.frame(flat, std_error=form.entries(draws).std(axis=0)), ()

        remark = f"The data need {(~is_off).sum()} of the {form.k} factors; the rest are off."
        remark = remark if is_off.any() else f"Factors in use: {form.k}."
        return Found(
            flat, optimum, self._value(flat), table, self.prior_doubts(flat), (remark,), saved
        )

    def needed_factors(self) -> int:
        """Those that relevance priors keep, less any without which the bound is higher."""
        rows, best, needed = self._relevant(self._principal_start), -math.inf, 0
        for k in range(int(rows[:, :-2].any(axis=0).sum()), -1, -1):
            objective = replace(self._objective(em.Variational), k=k)
            ascent = objective.climb(np.hstack([rows[:, :k], rows[:, -2:]]), **_ROUGH)
            if ascent.objective < best:
                break
            rows, best, needed = objective.rows(ascent.point), ascent.objective, k
            rows[:, :k] = rows[:, :k] @ rotation.principal(rows[:, :k], rows[:, -1])
        return needed

    def aligned(self, draws: Floats, pivot: Floats) -> Floats:
        loadings, _, deviations = self.form.parts(result := draws.copy())
        noise = np.median(deviations, axis=(0, 1))
        mean = self.form.parts(pivot)[0]
        for _ in range(3):
            target = mean @ rotation.principal(mean, noise) / noise[:, None] ** 2
            loadings[...] = loadings @ rotation.nearest(loadings, target)
            mean = loadings.mean(axis=(0, 1))
        return result

    def point_of(self, flat: Floats) -> Floats:
        loadings, own = self.form.parts(flat := flat.copy())[0], self.chart
        loadings[...] = loadings @ rotation.triangular(loadings[self._pivots])
        point, is_chi = (flat - own.fixed)[own.places] / own.units, own.degrees > 0
        point[is_chi] = np.log(np.maximum(point[is_chi], 1e-6))
        point[own.n_coefficients :] *= -1
        return point

    def prior_doubts(self, draws: Floats) -> tuple[str, ...]:
        """If the prior gives much of the noise of a column that has many cells."""
        deviations = self.form.parts(draws)[2].reshape(-1, len(self._units)) / self._units
        shares = self._standard_prior.scale / (self._counts * np.median(deviations, axis=0) ** 2)
        led = np.array(self.form.columns, object)[(shares > 0.5) & (self._counts > 10)]
        doubt = (
            f"The prior gives over half of the noise in {listed(led)}. Pass a FactorPrior with a "
            "smaller scale."
        )
        return (doubt,) * bool(len(led))

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self.form, self.series, np.empty((0, self.form.size)))

    def _peak(self, seed: np.random.SeedSequence, cores: int | None = 1) -> laplace.Mode:
        search = Search(_RESTARTS_OF_VB, workers=Workers(cores), **_ROUGH)
        return laplace.find_mode(
            self._density, [self.point_of(self.maximum(search, seed, "map", None).flat)]
        )

    def _objective[E: em.Em](self, kind: type[E], strength: float = 1.0) -> E:
        shift, seconds = -float(self._counts @ np.log(self._units)), self.likelihood.seconds
        return kind(
            self._standard,
            self._counts,
            shift,
            self._standard_prior,
            self.form.k,
            seconds,
            strength,
        )

    def _relevant(self, start: Floats) -> Floats:
        """With the factors that relevance priors switch off at zero, and last."""
        objective = self._objective(em.Relevance)
        point = objective.climb(start, **_ROUGH).point
        rows, spreads = objective.rows(point), objective.spreads(point).diagonal(axis1=1, axis2=2)
        rows[:, :-2] *= (rows[:, :-2] ** 2).sum(axis=0) > _IRRELEVANT * spreads[:, :-1].sum(axis=0)
        rows[:, :-2] = rows[:, np.argsort(~rows[:, :-2].any(axis=0), kind="stable")]
        return rows

    @cached_property
    def _principal_start(self) -> Floats:
        """From the correlations over each pair's cases."""
        standard, k = (self.values - self._centres) / self._units, self.form.k
        cells, seen, weights = np.nan_to_num(standard), ~np.isnan(standard), self.series.weights
        pairs = np.maximum((seen.T * weights) @ seen, 1)
        values, vectors = np.linalg.eigh((cells.T * weights) @ cells / pairs)
        loadings = (vectors * np.sqrt(np.maximum(values - 0.4, 0.01)))[:, ::-1][:, :k]
        variances = np.clip(1 - (loadings**2).sum(axis=1), 0.2, 1)
        return np.column_stack([loadings, np.zeros(len(loadings)), np.sqrt(variances)])

    @cached_property
    def _pivots(self) -> list[int]:
        """Columns that tell the factors apart well."""
        from scipy.linalg import qr

        return qr(self._principal_start[:, :-2].T, pivoting=True)[2][: self.form.k].tolist()

    def _starts(
        self, search: Search, seed: np.random.SeedSequence, init: Floats | None, usual: int
    ) -> list[Floats]:
        first = self._principal_start
        if init is not None:
            first = self.form.rows(init).copy()
            first[:, -2] -= self._centres
            first /= self._units[:, None]

        def guess(rng: np.random.Generator) -> Floats:
            rows = self._principal_start.copy()
            rows[:, :-2] += rng.normal(0, 0.5 / math.sqrt(self.form.k or 1), rows[:, :-2].shape)
            rows[:, -1] = rng.uniform(0.2, 1, len(rows))
            return rows

        count = search.restarts or (usual if init is None and self.form.k else 1)
        return [first, *random_starts(guess, count - 1, seed)]

    def _restored(self, rows: Floats) -> Floats:
        rows = rows * self._units[:, None]
        rows[:, -2] += self._centres
        return rows.ravel()

    def _value(self, flat: Floats) -> float:
        return self.likelihood(flat, np.empty_like(flat))

    def _doubts_of_maximum(self, rows: Floats) -> tuple[str, ...]:
        columns, variances, doubts = np.array(self.form.columns, object), rows[:, -1] ** 2, []
        remedy = 'Use fewer factors, estimate="map" or fit_variational.'
        if (is_exact := variances < 2 * em.LEAST_VARIANCE).any():
            raise DataError(
                f"The likelihood has no maximum: the factors fit {listed(columns[is_exact])} "
                f"exactly, as when one column repeats another. {remedy}"
            )
        if (is_small := variances < _HEYWOOD).any():
            doubts.append(
                f"The noise of {listed(columns[is_small])} is nearly zero (a Heywood case), so the "
                f"maximum may lie on that edge. {remedy}"
            )
        if self.form.k > (most := most_identified(len(columns))):
            doubts.append(
                f"{len(columns)} columns identify at most {most} factors, so other loadings fit as "
                "well as these."
            )
        return tuple(doubts)
