"""A whole family in one file: counts that are Poisson, unless a hidden switch makes them zero."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmlatent.core.compiled import kernel
from pgmlatent.core.errors import DataError
from pgmlatent.core.names import escaped
from pgmlatent.data.sequences import RowRoles
from pgmlatent.inference.likelihood import Likelihood
from pgmlatent.inference.symmetries import NoSymmetries
from pgmlatent.model.protocols import ParameterLayout, replicate_each
from pgmlatent.model.verbs import FittableModel
from pgmlatent.priors.dirichlet import DirichletBlock
from pgmlatent.priors.normal import NormalBlock
from pgmlatent.priors.product import ProductBlock


class CountRows(NamedTuple):
    """The counts (rows, columns), with NaN for a blank, and the weight of each row."""

    counts: np.ndarray
    weights: np.ndarray


@kernel
def row_terms(counts, parameters):
    """Return log p(row) and P(on | row), for p(row) = p_off [all are 0] + p_on prod Poisson."""
    log_on, is_zero = np.log(parameters[1]), True
    for column in range(len(counts)):
        if not math.isnan(counts[column]):
            count, log_rate = counts[column], parameters[2 + column]
            log_on += count * log_rate - np.exp(log_rate) - math.lgamma(count + 1)
            is_zero &= count == 0
    total = np.logaddexp(log_on, np.log(parameters[0])) if is_zero else log_on
    return total, np.exp(log_on - total)


@kernel
def log_likelihood(data, parameters, statistics):
    """A Dirichlet block's statistics are expected counts, and a normal block's are gradients."""
    total, statistics[:] = 0.0, 0.0
    for row in range(len(data.weights)):
        value, on = row_terms(data.counts[row], parameters)
        total += data.weights[row] * value
        statistics[0] += data.weights[row] * (1 - on)
        statistics[1] += data.weights[row] * on
        for column in range(data.counts.shape[1]):
            if not math.isnan(data.counts[row, column]):
                residual = data.counts[row, column] - np.exp(parameters[2 + column])
                statistics[2 + column] += data.weights[row] * on * residual
    return total


@dataclass(frozen=True)
class SwitchLayout(ParameterLayout):
    """The flat parameters are the probabilities of off and on, and then each column's log rate."""

    columns: tuple[str, ...]

    @property
    def dims(self):
        return {"p_switch": ("switch",), "log_rate": ("column",)}

    @property
    def coords(self):
        return {"switch": ["off", "on"], "column": list(self.columns)}

    @cached_property
    def column_names(self):
        return escaped(self.columns, taken=[*self.dims, *self.coords])

    def variables(self, flat, xp=np):
        return {"p_switch": flat[..., :2], "log_rate": flat[..., 2:]}


class BoundZeroInflated:
    """The model and its prior, bound to a table."""

    def __init__(self, series, prior_sd):
        counts = series.numbers(series.columns, "Use whole numbers.")
        if (np.nan_to_num(counts) % 1).any() or (counts < 0).any():
            raise DataError("Counts must be whole numbers, zero or more.")
        self.rows, self.layout = CountRows(counts, series.weights), SwitchLayout(series.columns)
        self.observations = series.observations(dict(zip(series.columns, counts.T, strict=True)))
        self.prior = ProductBlock(
            DirichletBlock(np.ones(2), np.array([0, 2])),
            NormalBlock.independent(np.full(len(series.columns), prior_sd)),
        )
        seconds = 1e-6 + 5e-8 * counts.size
        self.likelihood = Likelihood.of(log_likelihood, self.rows, self.prior.n_entries, seconds)
        self.symmetries, self.n_parameters = NoSymmetries(), self.prior.size

    def starts(self, n, seed, workers):
        return self.prior.parameters(self.prior.draw(np.random.default_rng(seed), n) / 2)

    def pointwise_log_likelihood(self, draws, rng):
        return np.array([[row_terms(row, flat)[0] for row in self.rows.counts] for flat in draws])

    def replicates(self, draws, units, rng):
        def simulate(flat):
            is_on = rng.random(len(units)) < flat[1]
            counts = rng.poisson(np.outer(np.exp(flat[2:]), is_on))
            return dict(zip(self.layout.columns, counts, strict=True))

        return replicate_each(simulate, draws, self.layout.columns)


class ZeroInflatedPoisson(FittableModel[SwitchLayout], saved_as="ZeroInflatedPoisson"):
    """The public class. Each log rate has a normal prior of this `prior_sd`."""

    def __init__(self, columns, *, prior_sd=2.0):
        self._roles, self._prior_sd = RowRoles.of(columns, None, None, ()), float(prior_sd)

    def _bind(self, data, weights, like=None):
        return BoundZeroInflated(self._roles.read(data, weights), self._prior_sd)

    def _settings(self):
        return {"columns": self._roles.columns, "prior_sd": self._prior_sd}

    @classmethod
    def _from_record(cls, settings, arrays):
        layout = SwitchLayout(tuple(settings["columns"]))
        return cls(**settings)._with_parameters(layout, arrays["parameters"])
