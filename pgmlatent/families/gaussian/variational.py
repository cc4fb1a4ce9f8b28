"""Variational Monte Carlo (Silva and Ghahramani 2009): q(V) q(coefficients) q(hidden values)."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.errors import SpecError, listed
from pgmlatent.evidence.giw_constant import LogConstant, log_constant
from pgmlatent.families.gaussian.centring import Centring
from pgmlatent.families.gaussian.conjugate import CoefficientRegression, coefficient_conditional
from pgmlatent.families.gaussian.giw_gradient import GradientEstimator, LogConstantGradient
from pgmlatent.families.gaussian.layout import GaussianLayout
from pgmlatent.families.gaussian.likelihood import complete
from pgmlatent.families.gaussian.lines import line_names, line_supports, table_lines, with_defined
from pgmlatent.families.gaussian.network_prior import error_cells, spouses_among
from pgmlatent.families.gaussian.parameters import square_root
from pgmlatent.families.gaussian.scaled import ScaledNetwork
from pgmlatent.families.gaussian.starts import GaussianStarts
from pgmlatent.families.gaussian.structure import PathModel
from pgmlatent.inference.em import OptimiserRun, maximise_by_steps
from pgmlatent.inference.information import standard_deviations
from pgmlatent.inference.restarts import Optimum, SearchOptions
from pgmlatent.model.abilities import Estimate, FitDetails
from pgmlatent.priors.giw import GIWDistribution

_DRAWS, _MOST_VALUES = 10_000, 20_000_000


class Approximation(NamedTuple):
    """The variational posterior: normal coefficients, and G-inverse Wishart errors of `nodes`.

    The coefficients are for the columns less the `Centring` of `centres` and `floats`.
    """

    mean: Floats
    covariance: Floats
    nodes: Integers
    powers: Floats
    scale: Floats
    centres: Floats
    floats: Floats

    def distribution(self, structure: PathModel) -> GIWDistribution:
        nodes = self.nodes.astype(int)
        return GIWDistribution(spouses_among(structure, nodes), self.powers, self.scale)

    def draw(self, structure: PathModel, rng: np.random.Generator, n: int) -> Floats:
        noise = rng.standard_normal((n, len(self.mean))) @ square_root(self.covariance).T
        errors = self.distribution(structure).draw(rng, n, quietly=True)
        return self.flat(structure, self.mean + noise, errors)

    def flat(self, structure: PathModel, coefficients: Floats, errors: Floats) -> Floats:
        """Return uncentred flat parameters from draws (n, coefficients) and (n, nodes, nodes)."""
        nodes, rest = self.nodes.astype(int), len(structure.free) - len(self.mean)
        free = np.pad(coefficients, [(0, 0), (0, rest)])
        is_entry = spouses_among(structure, nodes) | np.eye(len(nodes), dtype=bool)
        free[:, structure.source[error_cells(structure, nodes)[is_entry]]] = errors[:, is_entry]
        flat = structure.spread(free)
        return Centring(self.centres, self.floats == 1).restored(structure, flat)


@dataclass(frozen=True, eq=False)
class GaussianVariationalBayes:
    """Variational Bayes for a Gaussian network.

    A point holds, for each group, Cholesky factors of the expected scatter C and of the errors'
    expected precision W.
    """

    network: ScaledNetwork
    seed: np.random.SeedSequence

    def __post_init__(self) -> None:
        structure = self.network.structure
        if exact := [structure.nodes[i] for i in np.flatnonzero(~structure.has_error.all(axis=0))]:
            raise SpecError(
                f"The variational bound needs an error in every node, and {listed(exact)} has its "
                "variance fixed at zero. Free it, or use another method."
            )
        prior = self.network.prior
        if names := [structure.nodes[i % structure.p] for i in prior.nodes[prior.is_rescaled]]:
            raise SpecError(
                f"The variance of {listed(dict.fromkeys(names))} is fixed or shared, and it has a "
                "bidirected edge, so the variational updates have no closed form. Use sample, or "
                'the evidence by method="bridge".'
            )

    @property
    def seconds(self) -> float:
        return self.network.likelihood.seconds

    def maximum(self, search: SearchOptions, init: Floats | None = None) -> Optimum:
        starts = GaussianStarts(self.network)
        flats = starts.several(search.restarts or 1, self.seed)
        flats[0] = flats[0] if init is None else starts.valid(init)
        return search.run(self, [self._start(flat) for flat in flats], "Variational Bayes")

    def maximise(self, start: Floats, *, max_iter: int, tol: float) -> OptimiserRun:
        """Maximise the bound from one start.

        The passes track only the changes in log I(posterior), whose value is estimated once at the
        end.
        """
        best: list[_Pass] = []

        def step(point: Floats) -> tuple[float, Floats]:
            try:
                result = self._pass(point, best[0] if best else None)
            except np.linalg.LinAlgError:  # Only an extrapolation can be this far out.
                return -math.inf, point
            if not best or result.rest + result.change > best[0].rest + best[0].change:
                best[:] = [result]
            return result.rest + result.change, result.next

        run = maximise_by_steps(step, start, max_iter=max_iter, tol=tol)
        bound = self.bound(run.point).value
        return replace(run, objective=bound, history=run.history + bound - run.objective)

    def bound(self, point: Floats) -> LogConstant:
        """Return the bound, with the Monte Carlo error of its two normalising constants."""
        result = self._pass(point, None)
        posterior_constant = log_constant(result.approximation.distribution(self.network.structure))
        prior_constant = log_constant(self.network.prior.distribution)
        return posterior_constant._replace(
            value=result.rest + posterior_constant.value - prior_constant.value,
            std_error=math.hypot(posterior_constant.std_error, prior_constant.std_error),
            warnings=(*posterior_constant.warnings, *prior_constant.warnings),
        )

    def estimate(self, optimum: Optimum) -> Estimate:
        """Return the posterior mean, in the units of the data."""
        network, structure = self.network, self.network.structure
        approximation = self._pass(optimum.best.point, None).approximation
        bound = self.bound(optimum.best.point)
        n = int(np.clip(_MOST_VALUES / len(structure.fixed), 100, _DRAWS))
        draws = approximation.draw(structure, np.random.default_rng(self.seed), n)
        errors = network.prior.errors(draws.mean(axis=0))
        (mean,) = approximation.flat(structure, approximation.mean[None], errors[None])
        warnings = (*bound.warnings, *network.prior_warnings(mean))
        notes = network.bayesian_notes
        if bound.std_error > 0:
            notes += (f"The bound has a Monte Carlo error of {bound.std_error:.2g}.",)
        lines = with_defined(structure, draws[:, structure.entry_places])
        estimates = lines.mean(axis=0)
        estimates[: len(structure.entries)] = mean[structure.entry_places]
        errors = standard_deviations(lines - estimates)
        table = pd.DataFrame(
            {"estimate": estimates, "std_error": errors}, line_names(network.thresholds)
        )
        described = replace(table_lines(network), supports=line_supports(network.thresholds))
        return Estimate(
            GaussianLayout(structure),
            mean,
            optimum,
            network.likelihood.evaluate(network.restored(mean, -1))[0],
            lambda: FitDetails(table, warnings, notes, lines=described),
            approximation._asdict(),
        )

    def _start(self, flat: Floats) -> Floats:
        structure = self.network.structure
        residuals = structure.residuals(structure.by_group(flat))
        precision = np.linalg.inv(structure.matrices(flat)[1])
        return self._point(self._completed(residuals.mT @ precision @ residuals)[0], precision)

    def _completed(self, quadratic_forms: Floats) -> tuple[Floats, float]:
        """Return each group's expected scatter, and the entropy of the hidden values."""
        scatters = np.zeros_like(quadratic_forms)
        groups = zip(self.network.patterns, quadratic_forms, scatters, strict=True)
        total = sum(complete(cases, form, np.zeros(0), scatter) for cases, form, scatter in groups)
        return scatters, -total / 2

    def _point(self, scatter: Floats, precision: Floats) -> Floats:
        padded = scatter + np.eye(scatter.shape[-1]) * (1e-12 * scatter + 1e-300)
        roots = [
            np.linalg.cholesky(matrix).reshape(len(matrix), -1) for matrix in (padded, precision)
        ]
        return (np.hstack(roots) / self._units).ravel()

    def _pass(self, point: Floats, reference: "_Pass | None") -> "_Pass":
        """Update q(coefficients), q(hidden values) and q(V) in turn."""
        network, regressions, prior = self.network, self._regressions, self.network.prior
        structure, sizes = network.structure, network.group_sizes
        p, m = structure.p, structure.m
        roots = np.split(point.reshape(len(sizes), -1) * self._units, [m * m], axis=1)
        scatter, precision = (
            root @ root.mT for root in (roots[0].reshape(-1, m, m), roots[1].reshape(-1, p, p))
        )

        parts = map(coefficient_conditional, regressions, precision, scatter)
        coefficient_precision, linear_term = (sum(terms) for terms in zip(*parts, strict=True))
        covariance = np.linalg.inv(coefficient_precision)
        mean = covariance @ linear_term
        flat = structure.spread(np.pad(mean, (0, len(structure.free) - len(mean))))
        residuals = structure.residuals(structure.by_group(flat))
        standard = prior.standard(mean)
        divergence = ((prior.normal[0] * covariance).sum() + standard @ standard - len(mean)) / 2
        divergence += np.log(
            prior.deviations * np.diag(np.linalg.cholesky(coefficient_precision))
        ).sum()

        quadratic_forms = residuals.mT @ precision @ residuals
        for (rows, columns, sources, *_), form, of_errors in zip(
            regressions, quadratic_forms, precision, strict=True
        ):
            spread = covariance[np.ix_(sources, sources)] * of_errors[np.ix_(rows, rows)]
            np.add.at(form, np.ix_(columns, columns), spread)
        scatter, entropy = self._completed(quadratic_forms)

        squares = residuals @ scatter @ residuals.mT
        for (rows, columns, sources, *_), total, of_cases in zip(
            regressions, squares, scatter, strict=True
        ):
            spread = covariance[np.ix_(sources, sources)] * of_cases[np.ix_(columns, columns)]
            np.add.at(total, np.ix_(rows, rows), spread)
        pooled = prior.pooled((squares + squares.mT) / 2)
        distribution = prior.distribution.updated(prior.n_cases(sizes), pooled)
        variances = structure.matrices(structure.fixed)[1].diagonal(axis1=1, axis2=2)
        rest = entropy - divergence - sizes.sum() * p * math.log(2 * math.pi) / 2
        is_fixed = variances > 0
        variances = np.where(is_fixed, variances, 1)
        of_fixed = (
            sizes[:, None] * np.log(variances) + squares.diagonal(axis1=1, axis2=2) / variances
        )
        rest -= of_fixed[is_fixed].sum() / 2
        precision = np.eye(p) / variances[..., None]
        gradient = self._gradient_estimator.at(distribution)
        prior.copied(gradient.precision, precision)
        change = (
            0.0
            if reference is None
            else reference.change + gradient.change_since(reference.gradient)
        )
        centring = network.centring.centres, network.centring.follows_parents.astype(float)
        approximation = Approximation(
            mean, covariance, prior.nodes, distribution.powers, distribution.scale, *centring
        )
        return _Pass(self._point(scatter, precision), rest, change, gradient, approximation)

    @cached_property
    def _units(self) -> Floats:
        sizes, p = self.network.sizes, self.network.structure.p
        of_scatter = np.repeat(sizes, len(sizes)) * math.sqrt(self.network.cases.n_rows)
        return np.append(of_scatter, np.repeat(1 / sizes[:p], p))

    @cached_property
    def _regressions(self) -> list[CoefficientRegression]:
        groups = range(self.network.structure.n_groups)
        return [CoefficientRegression.of(self.network.prior, group) for group in groups]

    @cached_property
    def _gradient_estimator(self) -> GradientEstimator:
        return GradientEstimator(self.network.prior.distribution, self.seed)


class _Pass(NamedTuple):
    """The result of one pass of the updates.

    The bound is `rest` plus log I(posterior) / I(prior), which has moved by `change` since the
    first pass.
    """

    next: Floats
    rest: float
    change: float
    gradient: LogConstantGradient
    approximation: Approximation
