"""Maximum likelihood, or the posterior mode, by Fisher scoring.

A logarithmic barrier that fades away keeps the error covariance positive definite, so a maximum
with a variance at zero is reached as quickly as any other. Recent gradients correct the expected
information, as in BFGS, for blanks and for a model that fits badly.
"""

import math
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Flags, Floats
from pgmlatent.core.errors import DataError, LimitError
from pgmlatent.core.parallel import checkpoint
from pgmlatent.families.gaussian.information import FisherInformation
from pgmlatent.families.gaussian.prior import is_definite
from pgmlatent.families.gaussian.scaled import ScaledNetwork
from pgmlatent.families.gaussian.starts import GaussianStarts
from pgmlatent.families.gaussian.structure import FIXED
from pgmlatent.inference.em import OptimiserRun
from pgmlatent.inference.normal import MAX_SIZE
from pgmlatent.inference.restarts import Optimum, SearchOptions

DEFAULT_TOL = 1e-12
SINGULAR = 1e-11
"""The smallest eigenvalue that a covariance of standardised columns may have."""

_RESTARTS, _MOST_RESTARTED = 5, 300
_LAST_BARRIER = 1e-8
_LEAST_RIDGE, _MOST_RIDGE = 1e-12, 1e8
_MEMORY = 8
_AT_ZERO = 1e-6
_ROUNDING = 1e-13


class _Iterate(NamedTuple):
    """A point of the search, with the objective, the barrier and their gradients there."""

    point: Floats
    flat: Floats
    value: float
    gradient: Floats
    precision: Floats
    barrier: float
    barrier_gradient: Floats
    least_variance: float


@dataclass(frozen=True, eq=False)
class FisherScoring:
    """The objective and its optimiser. A point is the free parameters divided by their units."""

    network: ScaledNetwork
    has_prior: bool
    title = "Fisher scoring"
    first_ridge = 1e-3

    @property
    def seconds(self) -> float:
        return self.network.likelihood.seconds

    @property
    def needs_observed_information(self) -> bool:
        """Whether the expected information is wrong for standard errors, as it is with blanks."""
        return self.network.has_blanks

    @property
    def units(self) -> Floats:
        return self.information.units

    @cached_property
    def information(self) -> FisherInformation:
        size = len(self.network.structure.free)
        if size > MAX_SIZE:
            raise LimitError(f"fit takes up to {MAX_SIZE:,} parameters; this model has {size:,}.")
        return FisherInformation(self.network)

    def maximum(
        self, search: SearchOptions, seed: np.random.SeedSequence, init: Floats | None = None
    ) -> Optimum:
        """Run Fisher scoring from each start, and return the best run."""
        network = self.network
        structure = network.structure
        starts = GaussianStarts(network)
        is_simple = not (structure.n_latent or structure.spouses.any() or network.has_blanks)
        needs_one_run = is_simple or init is not None or len(structure.free) > _MOST_RESTARTED
        flats = starts.several(search.restarts or (1 if needs_one_run else _RESTARTS), seed)
        if init is not None:
            is_valid = is_definite(structure.padded(structure.matrices(init)[1]))
            flats[0] = init if is_valid else starts.valid(init)
        optimum = search.run(self, [self.start(flat) for flat in flats], self.title)
        if not self.at(optimum.best.point).least_variance > SINGULAR:
            raise DataError(
                "The likelihood has no maximum: the model can fit some combination of the columns "
                f"exactly{self._singular_group(optimum.best.point)}. Leave out a column that is "
                "constant or follows from others, get more rows, or use "
                'estimate="map".'
            )
        return optimum

    def flat(self, point: Floats) -> Floats:
        """Return the flat parameters at a point."""
        units = self.information.units
        return self.network.structure.spread(point[..., : len(units)] * units)

    def point(self, flat: Floats) -> Floats:
        """Return the point of these flat parameters."""
        return self.network.structure.averaged(flat) / self.information.units

    def start(self, flat: Floats) -> Floats:
        """Return the point from which to search, given starting matrices."""
        return self.point(flat)

    def objective(self, point: Floats, flat: Floats) -> tuple[float, Floats]:
        """Return the log-likelihood, with any log prior, and its gradient in the point."""
        gradient = np.empty(len(flat))
        value = self.network.likelihood(flat, gradient)
        if self.has_prior:
            log_prior, of_prior = self.network.prior.log_density(flat)
            value, gradient = value + log_prior, gradient + of_prior
        return value, self.network.structure.summed(gradient) * self.information.units

    def gradient(self, point: Floats) -> Floats:
        return self.objective(point, self.flat(point))[1]

    def expected_information(self, point: Floats) -> Floats:
        return self.information.expected(self.flat(point))

    def maximise(self, start: Floats, *, max_iter: int, tol: float) -> OptimiserRun:
        """Iterate until a step can gain less than `tol`. The history has the best value so far."""
        best = current = self.at(start)
        n = self.network.cases.n_rows
        barrier_weight = curvature_weight = min(0.1, n / 100)
        secant_pairs: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
        history: list[float] = []
        ridge = self.first_ridge
        converged = False
        while len(history) < max_iter and current.least_variance > SINGULAR:
            checkpoint()
            gradient = current.gradient + barrier_weight * current.barrier_gradient
            step = np.linalg.solve(
                self._curvature(current, curvature_weight, ridge, secant_pairs), gradient
            )
            # The barrier's weight in the curvature lags by a step, or the first step under a lower
            # barrier would cross it.
            curvature_weight = barrier_weight
            if barrier_weight > _LAST_BARRIER and gradient @ step < barrier_weight:
                barrier_weight = max(barrier_weight / 100, _LAST_BARRIER)
                continue
            is_stuck = ridge >= _MOST_RIDGE
            if tol and history and (is_stuck or (gradient @ step < tol and ridge < 1e-6)):
                converged = not is_stuck
                break
            while not self._is_feasible(current, step):
                step /= 2
            candidate = self.at(current.point + step)
            gain = (
                candidate.value
                - current.value
                + barrier_weight * (candidate.barrier - current.barrier)
            )
            # Rounding grows as the columns approach collinearity.
            rounding = _ROUNDING * (abs(current.value) + n / current.least_variance)
            if gain > 1e-4 * gradient @ step - rounding:
                secant_pairs.append((step, current.gradient - candidate.gradient))
                current = candidate
                ridge = max(ridge / 10, _LEAST_RIDGE)
            else:
                secant_pairs.clear()
                ridge = min(max(ridge * 20, 1e-4), _MOST_RIDGE)
            if current.value > best.value - rounding:
                best = current
            history.append(best.value)
            if self.has_no_further_gain(best.flat, history):
                converged = True
                break
        return OptimiserRun(best.point, best.value, np.maximum.accumulate(history), converged)

    def has_no_further_gain(self, flat: Floats, history: list[float]) -> bool:
        """Return whether the search is on its way to an optimum at infinity, and near enough."""
        return False

    def on_boundary(self, point: Floats) -> Flags:
        """Mark the errors (groups, p) that are not fixed at zero, but that the others determine."""
        network, structure = self.network, self.network.structure
        precision = self.at(point).precision.diagonal(axis1=1, axis2=2)
        is_free = (structure.matrices(structure.source)[1] != FIXED).any(axis=2)
        return is_free & (precision * network.sizes[: structure.p] ** 2 * _AT_ZERO > 1)

    def at(self, point: Floats) -> _Iterate:
        """Evaluate the objective and the barrier at a point."""
        network, structure = self.network, self.network.structure
        flat = self.flat(point)
        value, gradient = self.objective(point, flat)
        covariance = structure.matrices(flat)[1]
        padded = structure.padded(covariance)
        precision = np.linalg.inv(padded) * structure.has_error[..., None]
        # The trace keeps the barrier from driving an unidentified variance to infinity.
        inverse_variances = np.diag(network.sizes[: structure.p] ** -2.0)
        barrier = np.linalg.slogdet(padded)[1].sum() - (covariance * inverse_variances).sum()
        slopes = structure.summed(structure.joined(0.0, precision - inverse_variances))
        barrier_gradient = np.zeros(len(point))
        barrier_gradient[: len(slopes)] = slopes * self.information.units
        least_variance = float(self._least_variances(flat).min())
        return _Iterate(
            point, flat, value, gradient, precision, barrier, barrier_gradient, least_variance
        )

    def _curvature(
        self,
        current: _Iterate,
        barrier_weight: float,
        ridge: float,
        secant_pairs: deque[tuple[Floats, Floats]],
    ) -> Floats:
        """Return the expected information with the BFGS corrections, the ridge and the barrier."""
        matrix = self.expected_information(current.point)
        of_errors = self.information.of_errors(current.precision)
        of_errors = np.pad(of_errors, (0, len(matrix) - len(of_errors)))
        diagonal = np.diag_indices(len(matrix))
        if self.has_prior:
            prior, n = self.network.prior, self.network.structure.n_coefficients
            matrix += prior.distribution.powers.min(initial=1) * of_errors
            root = prior.differences * self.information.units[:n] / prior.deviations[:, None]
            matrix[:n, :n] += root.T @ root
        damping = ridge * (matrix[diagonal] + 1)
        for step, change in secant_pairs:
            image = matrix @ step
            expected, observed = step @ image, step @ change
            if 0.1 * expected < observed < 10 * expected:
                matrix += np.outer(change, change / observed) - np.outer(image, image / expected)
        matrix[diagonal] += damping
        return matrix + barrier_weight * of_errors

    def _is_feasible(self, current: _Iterate, step: Floats) -> bool:
        """Return whether a step 0.1% longer keeps the error covariance positive definite."""
        structure = self.network.structure
        ahead = structure.matrices(self.flat(current.point + 1.001 * step))[1]
        return not abs(step).max(initial=0) > 1e-300 or is_definite(structure.padded(ahead))

    def _singular_group(self, point: Floats) -> str:
        groups = self.network.structure.grouping.groups
        if not groups:
            return ""
        group = self._least_variances(self.flat(point)).argmin()
        return f" in the group {groups[group]!r} of {self.network.group_sizes[group]:,g} rows"

    def _least_variances(self, flat: Floats) -> Floats:
        """Return each group's least variance of a combination of standardised manifest nodes."""
        structure, hidden = self.network.structure, self.network.structure.n_latent
        covariance = structure.reduced(structure.by_group(flat))[1]
        standard = covariance / structure.matrices(self.network.units)[1]
        if not np.isfinite(standard).all():
            return np.full(len(standard), math.nan)
        return np.linalg.eigvalsh(standard[:, hidden:, hidden:])[:, 0]
