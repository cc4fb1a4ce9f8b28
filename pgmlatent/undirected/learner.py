"""Learning under a normal prior, for any undirected model."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.compiled import kernel
from pgmlatent.core.errors import DataError
from pgmlatent.core.likelihood import Likelihood
from pgmlatent.core.parallel import Workers
from pgmlatent.core.quasi_newton import Limited
from pgmlatent.core.restarts import Climbable, Optimum, Search, random_starts
from pgmlatent.evidence import laplace
from pgmlatent.evidence.density import CompiledDensity, Coordinates
from pgmlatent.evidence.normal import require_covariance_fits
from pgmlatent.evidence.scoring import Score, Settings
from pgmlatent.verbs.family import Found
from pgmlatent.verbs.smooth import SmoothLearner

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Basis(NamedTuple):
    """The sparse matrix, with orthogonal columns, from standard normals to flat parameters."""

    rows: Integers
    columns: Integers
    values: Floats

    def squares(self, weights: Floats | float = 1.0) -> Floats:
        """Each column's sum of squares, with a weight for each of the matrix's entries."""
        return np.bincount(self.columns, weights * self.values**2)


@kernel
def parameters_at(basis: Basis, point: Floats, parameters: Floats) -> float:
    """Set parameters = B point, and return log N(point; 0, I)."""
    parameters[:], total = 0.0, 0.0
    for i in range(len(basis.values)):
        parameters[basis.rows[i]] += basis.values[i] * point[basis.columns[i]]
    for value in point:
        total -= value**2 / 2 + _LOG_ROOT_TWO_PI
    return total


@kernel
def differentiate(
    basis: Basis, point: Floats, parameters: Floats, slopes: Floats, beta: float, gradient: Floats
) -> None:
    """beta B' slopes - point"""
    for i in range(len(point)):
        gradient[i] = -point[i]
    for i in range(len(basis.values)):
        gradient[basis.columns[i]] += beta * basis.values[i] * slopes[basis.rows[i]]


class Axes(NamedTuple):
    """The search is over s, for point = (I - shear) (steps s). No column of `shear` is a row."""

    steps: Floats
    shear: Basis = Basis(np.arange(0), np.arange(0), np.empty(0))

    def point(self, scaled: Floats) -> Floats:
        (rows, columns, values), point = self.shear, self.steps * scaled
        np.subtract.at(point, rows, values * point[columns])
        return point

    def scaled(self, point: Floats) -> Floats:
        (rows, columns, values), result = self.shear, point.copy()
        np.add.at(result, rows, values * point[columns])
        return result / self.steps

    def slopes(self, gradient: Floats) -> Floats:
        (rows, columns, values), result = self.shear, gradient.copy()
        np.subtract.at(result, columns, values * gradient[rows])
        return result * self.steps


class FieldLearner(SmoothLearner):
    """`curvatures` are rough second derivatives of the log-likelihood in each entry of a point."""

    shared_methods, has_bound = ("bic",), False
    log_aliases, usual_restarts = 0.0, 1

    form: Any
    likelihood: Likelihood
    basis: Basis
    curvatures: Floats

    def maximum(
        self, search: Search, seed: np.random.SeedSequence, estimate: str, init: Floats | None
    ) -> Found:
        optimum = self._climb(search, seed, strength := float(estimate == "map"), init)
        if not math.isfinite(optimum.best.objective):
            raise DataError("The starting potentials give some row a probability of zero.")
        flat = self.flats(self._axes(strength).point(optimum.best.point))
        value = self.likelihood(flat, np.empty_like(flat))
        optimum = replace(optimum, doubts=optimum.doubts + self._doubts(estimate, flat))
        return Found(flat, optimum, value, lambda: (self.form.frame(flat), ()))

    def own_methods(self, settings: Settings) -> Mapping[str, Callable[[], Score]]:
        return {"laplace": partial(self._laplace, settings)}

    def point_of(self, flat: Floats) -> Floats:
        basis = self.basis
        return np.bincount(basis.columns, basis.values * flat[basis.rows]) / basis.squares()

    def prior_doubts(self, draws: Floats) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def aligned(self, draws: Floats, pivot: Floats) -> Floats: ...

    @cached_property
    def _density(self) -> CompiledDensity:
        size, coordinates = (
            len(self.curvatures),
            Coordinates(parameters_at, differentiate, self.basis),
        )
        return CompiledDensity(self.likelihood, coordinates, size, partial(_standard, size))

    @property
    def _prior_curvatures(self) -> Floats:
        return np.ones(len(self.curvatures))

    def _axes(self, strength: float) -> Axes:
        return Axes((1 + self.curvatures) ** -0.5)

    def _peak(self, seed: np.random.SeedSequence, cores: int | None = 1) -> laplace.Mode:
        require_covariance_fits(len(self.curvatures), "This method")
        optimum = self._climb(Search(None, 2000, 1e-4, Workers(cores)), seed, 1.0, None)
        return laplace.find_mode(self._density, [self._axes(1.0).point(optimum.best.point)])

    def _climb(
        self, search: Search, seed: np.random.SeedSequence, strength: float, init: Floats | None
    ) -> Optimum:
        count = search.restarts or (self.usual_restarts if init is None else 1)
        starts = random_starts(self._guess, count, seed)
        if init is not None:
            starts[0] = self._start_at(init)
        elif self.usual_restarts == 1:
            starts[0] = np.zeros(len(self.curvatures))
        scaled = list(map(self._axes(strength).scaled, starts))
        return search.run(self._objective(strength), scaled, "The search")

    def _start_at(self, flat: Floats) -> Floats:
        return self.point_of(flat)

    def _guess(self, rng: np.random.Generator) -> Floats:
        return rng.standard_normal(len(self.curvatures)) / np.sqrt(self.basis.squares())

    def _objective(self, strength: float) -> Climbable:
        return self._smooth(self.likelihood, strength)

    def _smooth(self, likelihood: Callable[[Floats, Floats], float], strength: float) -> Limited:
        at = partial(
            _penalised, likelihood, self.basis, self.form.size, self._axes(strength), strength
        )
        return Limited(at, self.likelihood.seconds)

    def _doubts(self, estimate: str, flat: Floats) -> tuple[str, ...]:
        return ()


def _standard(size: int, rng: np.random.Generator, n: int) -> Floats:
    return rng.standard_normal((n, size))


def _penalised(
    likelihood: Callable[[Floats, Floats], float],
    basis: Basis,
    size: int,
    axes: Axes,
    strength: float,
    scaled: Floats,
) -> tuple[float, Floats]:
    point, (flat, slopes), gradient = axes.point(scaled), np.empty((2, size)), np.empty(len(scaled))
    parameters_at(basis, point, flat)
    value = likelihood(flat, slopes) - strength * float(point @ point) / 2
    differentiate(basis, strength * point, flat, slopes, 1.0, gradient)
    return value, axes.slopes(gradient)
