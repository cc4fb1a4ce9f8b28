"""From a maximum to the labelled result that users get, with its doubts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Flags, Floats
from pgmlatent.core.errors import listed
from pgmlatent.core.restarts import Optimum
from pgmlatent.core.results import Fit
from pgmlatent.gaussian import information
from pgmlatent.gaussian.learner import Learner
from pgmlatent.gaussian.maximum import Surface
from pgmlatent.gaussian.saturated import saturated
from pgmlatent.gaussian.structure import FIXED, Structure

_AT_ZERO = 1e-6
_LEAST_EXPECTED, _LEAST_OBSERVED = 1e-11, 1e-7


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GaussianFit(Fit[Any]):
    """A `Fit` with the likelihood-ratio test against the saturated model.

    `chi_square` is NaN for a posterior mode, and where the saturated model has no maximum.
    """

    chi_square: float
    degrees_of_freedom: int

    @property
    def p_value(self) -> float:
        from scipy.special import chdtrc

        has_test = self.degrees_of_freedom > 0
        return float(chdtrc(self.degrees_of_freedom, self.chi_square)) if has_test else math.nan

    def _headline(self) -> list[str]:
        test = f"chi-square {self.chi_square:.3f} on {self.degrees_of_freedom} degrees of freedom"
        test += f", p = {self.p_value:.3g}" * (self.degrees_of_freedom > 0)
        return super()._headline() + [test] * math.isfinite(self.chi_square)


@dataclass(frozen=True, eq=False)
class Peak:
    """The highest point of a surface."""

    surface: Surface
    optimum: Optimum

    @property
    def learner(self) -> Learner:
        return self.surface.learner

    @cached_property
    def flat(self) -> Floats:
        return self.surface.flat(self.optimum.best.point)

    @cached_property
    def log_likelihood(self) -> float:
        return self.learner.likelihood(self.flat, np.empty_like(self.flat))

    @property
    def dimension(self) -> int:
        """The number of directions in which the parameters change the distribution."""
        return information.inverted(self._expected, _LEAST_EXPECTED)[0].shape[1]

    def doubts(self) -> tuple[str, ...]:
        return self.optimum.doubts + self.unidentified() + self.at_zero()

    def unidentified(self) -> tuple[str, ...]:
        names = [self.learner.structure.free[a][0].name for a in np.flatnonzero(self._errors[1])]
        doubt = (
            f"The model is not identified: other values of {listed(names)} fit these data equally "
            "well, so they have no standard errors. Fix one, remove an edge, or add an indicator."
        )
        return (doubt,) * bool(names)

    def at_zero(self) -> tuple[str, ...]:
        nodes = [self.learner.structure.nodes[i] for i in np.flatnonzero(self._on_edge)]
        doubt = (
            f"The error variance of {listed(nodes)} is at zero, alone or given the errors that it "
            "is correlated with (a Heywood case). Standard errors and tests do not hold there. "
            "Change the model, or use sample."
        )
        return (doubt,) * bool(nodes)

    def result(self, model_with: Callable[[Floats], Any]) -> GaussianFit:
        learner, is_map, free = self.learner, self.surface.has_prior, saturated(self.learner)
        flat, notes = learner.restored(self.flat), self.doubts()
        chi_square = math.nan if is_map else 2 * (free.log_likelihood - self.log_likelihood)
        if not is_map and not chi_square > -1e-3:
            chi_square = math.nan
            notes += ("There is no chi-square, as the saturated model has no single maximum.",)
        return GaussianFit(
            model=model_with(flat),
            parameters=parameter_table(
                learner.structure,
                estimate=flat,
                std_error=self._standard_errors(),
                standardized=standardised(learner, flat),
            ),
            log_likelihood=self.log_likelihood,
            n_parameters=learner.n_parameters,
            n_rows=learner.cases.n_rows,
            notes=notes,
            estimate="map" if is_map else "ml",
            chi_square=max(chi_square, 0.0),
            degrees_of_freedom=max(free.n_parameters - self._errors[2], 0),
            **self.optimum.as_fields(),
        )

    @cached_property
    def _expected(self) -> Floats:
        return self.surface.information.expected(self.flat)

    @cached_property
    def _on_edge(self) -> Flags:
        """The nodes whose errors, though not fixed at zero, follow from the others'."""
        learner, structure = self.learner, self.learner.structure
        precision = np.diag(self.surface.at(self.optimum.best.point).precision)
        is_free = (structure.split(structure.source)[1] != FIXED).any(axis=1)
        return is_free & (precision * learner.sizes[: structure.p] ** 2 * _AT_ZERO > 1)

    @cached_property
    def _errors(self) -> tuple[Floats, Flags, int]:
        """A root of the free parameters' covariance, those that it cannot cover, and its rank."""
        surface, matrix, least = self.surface, self._expected, _LEAST_EXPECTED
        is_observed = self.learner.has_blanks and not self._on_edge.any()
        if is_observed or surface.has_prior:
            point, least = self.optimum.best.point, _LEAST_OBSERVED
            matrix = information.observed(lambda own: surface.at(own).gradient, point, matrix)
        root, flat_directions = information.inverted(matrix, least)
        is_unknown = (flat_directions**2).sum(axis=1) > 1e-6
        return surface.information.units[:, None] * root, is_unknown, root.shape[1]

    def _standard_errors(self) -> Floats:
        """By the delta method, as the intercepts were found from another origin."""
        learner, structure = self.learner, self.learner.structure
        root, is_unknown, _ = self._errors
        free, units = self.flat[structure.free_places], self.surface.information.units
        jacobian = np.eye(len(free))
        for a in range(structure.n_coefficients):
            shift = 1e-4 * units[a] * (np.arange(len(free)) == a)
            above, below = learner.restored(structure.spread(free + np.outer([1, -1], shift)))
            jacobian[:, a] = (above - below)[structure.free_places] / (2 * shift[a])
        errors = np.linalg.norm(jacobian @ root, axis=1)
        errors[abs(jacobian * units / units[:, None]) @ is_unknown > 1e-6] = np.nan
        return np.append(errors, 0)[structure.source]


def parameter_table(structure: Structure, **columns: Floats) -> pd.DataFrame:
    """A row for each entry, from flat parameters."""
    index = pd.Index([entry.name for entry in structure.entries], name="parameter")
    return pd.DataFrame({name: own[structure.entry_places] for name, own in columns.items()}, index)


def standardised(learner: Learner, flat: Floats) -> Floats:
    """For nodes of variance 1. A bidirected edge gets the correlation of its errors."""
    structure, scatter = learner.structure, learner.covariate_scatter / learner.cases.n_rows
    spread = (scatter - np.outer(scatter[-1], scatter[-1]))[:-1, :-1]
    (coefficients, errors), (effects, covariance) = structure.split(flat), structure.reduced(flat)
    slopes = effects[:, structure.p : -1]
    variances = np.diag(covariance + slopes @ spread @ slopes.T)
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes, own = np.sqrt([*variances, *np.diag(spread), 1]), np.sqrt(np.diag(errors))
        correlations = errors / np.outer(own, own)
        np.fill_diagonal(correlations, own**2 / variances)
        return structure.joined(coefficients * sizes / sizes[: structure.p, None], correlations)
