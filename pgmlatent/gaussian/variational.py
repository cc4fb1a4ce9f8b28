"""Variational Monte Carlo (Silva and Ghahramani 2009): q(V) q(coefficients) q(hidden values)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.ascent import Ascent, climb_by
from pgmlatent.core.errors import SpecError, listed
from pgmlatent.core.restarts import Optimum, Search
from pgmlatent.core.results import VariationalFit
from pgmlatent.gaussian.conjugate import Regression, coefficient_law
from pgmlatent.gaussian.fitting import parameter_table
from pgmlatent.gaussian.giw import CovarianceLaw
from pgmlatent.gaussian.giw_constant import LogConstant, log_constant
from pgmlatent.gaussian.giw_slope import Slope, Slopes
from pgmlatent.gaussian.learner import Learner
from pgmlatent.gaussian.likelihood import complete
from pgmlatent.gaussian.origin import Origin
from pgmlatent.gaussian.parameters import square_root
from pgmlatent.gaussian.starts import Starts
from pgmlatent.gaussian.structure import Structure

_DRAWS, _MOST_VALUES = 10_000, 20_000_000


class Approximation(NamedTuple):
    """Normal coefficients, measured from an `Origin`, and the law of the errors of `nodes`."""

    mean: Floats
    covariance: Floats
    nodes: Integers
    powers: Floats
    scale: Floats
    centres: Floats
    floats: Floats

    def law(self, structure: Structure) -> CovarianceLaw:
        nodes = self.nodes.astype(int)
        return CovarianceLaw(structure.spouses[np.ix_(nodes, nodes)], self.powers, self.scale)

    def draw(self, structure: Structure, rng: np.random.Generator, n: int) -> Floats:
        noise = rng.standard_normal((n, len(self.mean))) @ square_root(self.covariance).T
        errors = self.law(structure).draw(rng, n, quietly=True)
        return self.flat(structure, self.mean + noise, errors)

    def flat(self, structure: Structure, coefficients: Floats, errors: Floats) -> Floats:
        """In the table's own units, from draws (n, coefficients) and (n, nodes, nodes)."""
        nodes, rest = self.nodes.astype(int), len(structure.free) - len(self.mean)
        flat = structure.spread(np.pad(coefficients, [(0, 0), (0, rest)]))
        structure.split(flat)[1][:, nodes[:, None], nodes] = errors
        return Origin(self.centres, self.floats == 1).restored(structure, flat)


@dataclass(frozen=True, eq=False)
class Variational:
    """A point has roots of the expected scatter C and the errors' expected precision W."""

    learner: Learner
    seed: np.random.SeedSequence

    def __post_init__(self) -> None:
        structure = self.learner.structure
        self.learner.require_continuous("The variational bound")
        self.learner.require_unknowns()
        if exact := [structure.nodes[i] for i in np.flatnonzero(~structure.has_error)]:
            raise SpecError(
                f"The variational bound needs an error in every node, and {listed(exact)} has its "
                "variance fixed at zero. Free it, or use another method."
            )

    @property
    def seconds(self) -> float:
        return self.learner.likelihood.seconds

    def maximum(self, search: Search, init: Floats | None = None) -> Optimum:
        starts = Starts(self.learner)
        flats = starts.several(search.restarts or 1, self.seed)
        flats[0] = flats[0] if init is None else starts.valid(init)
        return search.run(self, [self._start(flat) for flat in flats], "Variational Bayes")

    def climb(self, start: Floats, *, max_iter: int, tol: float) -> Ascent:
        """Passes follow the changes in log I(posterior), and its value at the end is found once."""
        best: list[_Pass] = []

        def step(point: Floats) -> tuple[float, Floats]:
            try:
                found = self._pass(point, best[0] if best else None)
            except np.linalg.LinAlgError:  # Only an extrapolation can be this far out.
                return -math.inf, point
            if not best or found.rest + found.change > best[0].rest + best[0].change:
                best[:] = [found]
            return found.rest + found.change, found.next

        run = climb_by(step, start, max_iter=max_iter, tol=tol)
        bound = self.bound(run.point).value
        return replace(run, objective=bound, history=run.history + bound - run.objective)

    def bound(self, point: Floats) -> LogConstant:
        """With the Monte Carlo error of its two constants."""
        found = self._pass(point, None)
        after = log_constant(found.approximation.law(self.learner.structure))
        before = log_constant(self.learner.prior.law)
        return after._replace(
            value=found.rest + after.value - before.value,
            std_error=math.hypot(after.std_error, before.std_error),
            doubts=(*after.doubts, *before.doubts),
        )

    def result(
        self, optimum: Optimum, model_with: Callable[[Floats, Approximation], Any]
    ) -> tuple[VariationalFit[Any], tuple[str, ...]]:
        learner, structure = self.learner, self.learner.structure
        approximation = self._pass(optimum.best.point, None).approximation
        bound = self.bound(optimum.best.point)
        n = int(np.clip(_MOST_VALUES / len(structure.fixed), 100, _DRAWS))
        draws = approximation.draw(structure, np.random.default_rng(self.seed), n)
        errors = structure.split(draws.mean(axis=0))[1][learner.prior.block]
        (mean,) = approximation.flat(structure, approximation.mean[None], errors[None])
        doubts = (*optimum.doubts, *bound.doubts, *learner.prior_doubts(mean))
        error = f"The bound has a Monte Carlo error of {bound.std_error:.2g}."
        return VariationalFit(
            model=model_with(mean, approximation),
            parameters=parameter_table(structure, estimate=mean, std_error=(draws - mean).std(0)),
            log_likelihood=learner.likelihood(learner.restored(mean, -1), np.empty_like(mean)),
            n_parameters=learner.n_parameters,
            n_rows=learner.cases.n_rows,
            notes=(*doubts, *learner.prior_notes, *[error] * (bound.std_error > 0)),
            bound=bound.value,
            **optimum.as_fields(),
        ), doubts

    def _start(self, flat: Floats) -> Floats:
        residuals = self.learner.structure.residuals(flat)
        precision = np.linalg.inv(self.learner.structure.split(flat)[1])
        form = residuals.T @ precision @ residuals
        complete(self.learner.patterns, form, np.zeros(0), scatter := np.zeros_like(form))
        return self._point(scatter, precision)

    def _point(self, scatter: Floats, precision: Floats) -> Floats:
        padded = scatter + np.diag(1e-12 * np.diag(scatter) + 1e-300)
        roots = [np.linalg.cholesky(own).ravel() for own in (padded, precision)]
        return np.concatenate(roots) / self._units

    def _pass(self, point: Floats, reference: "_Pass | None") -> "_Pass":
        learner, regression, prior = self.learner, self._regression, self.learner.prior
        structure, n = learner.structure, learner.cases.n_rows
        p, m, rows, columns = structure.p, structure.m, regression.rows, regression.columns
        first, second = np.split(point * self._units, [m * m])
        scatter, precision = (r @ r.T for r in (first.reshape(m, m), second.reshape(p, p)))

        inverse, pull = coefficient_law(regression, precision, scatter)
        covariance, flat = np.linalg.inv(inverse), structure.fixed.copy()
        mean = covariance @ pull
        structure.split(flat)[0][rows, columns] = mean[regression.sources]
        residuals = structure.residuals(flat)
        spread = covariance[np.ix_(regression.sources, regression.sources)]
        divergence = ((np.diag(covariance) + mean**2) / prior.deviations**2 - 1).sum() / 2
        divergence += np.log(prior.deviations * np.diag(np.linalg.cholesky(inverse))).sum()

        form, scatter = residuals.T @ precision @ residuals, np.zeros((m, m))
        np.add.at(form, np.ix_(columns, columns), spread * precision[np.ix_(rows, rows)])
        entropy = -complete(learner.patterns, form, np.zeros(0), scatter) / 2

        squares = residuals @ scatter @ residuals.T
        np.add.at(squares, np.ix_(rows, rows), spread * scatter[np.ix_(columns, columns)])
        law = prior.law.updated(n, (squares + squares.T)[prior.block] / 2)
        variances = np.diag(structure.split(structure.fixed)[1])
        rest, is_fixed = entropy - divergence - n * p * math.log(2 * math.pi) / 2, variances > 0
        fixed = variances[is_fixed]
        rest -= (n * np.log(fixed) + np.diag(squares)[is_fixed] / fixed).sum() / 2
        precision = np.diag(1 / np.where(is_fixed, variances, 1))
        precision[prior.block] = (slope := self._slopes.at(law)).precision
        change = 0.0 if reference is None else reference.change + slope.rise_from(reference.slope)
        origin = learner.origin.centres, learner.origin.floats.astype(float)
        approximation = Approximation(mean, covariance, prior.nodes, law.powers, law.scale, *origin)
        return _Pass(self._point(scatter, precision), rest, change, slope, approximation)

    @cached_property
    def _units(self) -> Floats:
        sizes, p = self.learner.sizes, self.learner.structure.p
        of_scatter = np.repeat(sizes, len(sizes)) * math.sqrt(self.learner.cases.n_rows)
        return np.append(of_scatter, np.repeat(1 / sizes[:p], p))

    @cached_property
    def _regression(self) -> Regression:
        return Regression.of(self.learner.prior)

    @cached_property
    def _slopes(self) -> Slopes:
        return Slopes(self.learner.prior.law, self.seed)


class _Pass(NamedTuple):
    """The bound is `rest` plus log I(posterior) / I(prior), which has moved by `change`."""

    next: Floats
    rest: float
    change: float
    slope: Slope
    approximation: Approximation
