"""The posterior with ordinal nodes, whose responses are integrated out by simulation."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import LimitError
from pgmlatent.families.gaussian.cases import GaussianCases
from pgmlatent.families.gaussian.conditioning import distinct_rows, grouped_log_likelihoods
from pgmlatent.families.gaussian.layout import GaussianLayout
from pgmlatent.inference.density import Evaluation
from pgmlatent.priors.block import PriorBlock, transform_each

MOST_WORK = 250_000
"""The limit on the product of distinct rows, ordinal nodes and particles."""

_PARTICLES, _FINER, _CHECKS = 32, 16, 48
_MOST_SPREAD = 0.2
_POINTS_AT_ONCE = 200


@dataclass(frozen=True, eq=False)
class ProbitDensity:
    """The posterior density with a simulated likelihood. It has no gradient.

    Its particles are fixed, which makes it a smooth function with a small error.
    """

    cases: GaussianCases
    layout: GaussianLayout
    prior: PriorBlock
    particles: int = _PARTICLES

    def __post_init__(self) -> None:
        n_rows, n_nodes = len(self._distinct.weights), len(self.cases.structure.ordinal)
        if n_nodes > 1 and n_rows * n_nodes * self.particles > MOST_WORK:
            raise LimitError(
                f"The evidence of {n_nodes} ordinal nodes in {n_rows:,} distinct rows cannot be "
                f"found precisely: it needs {self.particles} or more particles for each cell, and "
                f"the limit is {MOST_WORK:,} in all. Compare the models' fits instead: nested ones "
                "by fit.difference_test(other, data), and others by the scaled CFI and RMSEA in "
                "fit.measures."
            )

    @property
    def size(self) -> int:
        return self.prior.size

    def evaluate(self, points: Floats, beta: float = 1.0) -> Evaluation:
        log_prior = transform_each(self.prior.kernels, points, self.prior.n_entries)[1]
        totals = self._log_likelihoods(points, self.particles, None)
        return Evaluation(log_prior, totals, np.zeros((len(points), 0)))

    def calibrated(
        self, draws: Floats, rng: np.random.Generator
    ) -> tuple["ProbitDensity", float, float]:
        """Return a density whose error is nearly constant over `draws`, and a correction.

        The results are the density, the amount to add to its logarithm, and the standard error of
        that amount.
        """
        points = draws[rng.integers(len(draws), size=_CHECKS)]
        finer = self._log_likelihoods(points, _FINER * self.particles, rng)
        differences = finer - self._log_likelihoods(points, self.particles, None)
        spread = float(differences.std(ddof=1))
        if not spread < _MOST_SPREAD:
            return replace(self, particles=2 * self.particles).calibrated(draws, rng)
        return self, float(differences.mean()), math.hypot(spread / math.sqrt(_CHECKS), spread**2)

    def _log_likelihoods(
        self, points: Floats, particles: int, rng: np.random.Generator | None
    ) -> Floats:
        cases = self._distinct
        parts = np.array_split(points, len(points) // _POINTS_AT_ONCE + 1)
        sets = (self.layout.parameters(self.prior.parameters(part)) for part in parts)
        logs = (grouped_log_likelihoods(by_group, cases, particles, rng) for by_group in sets)
        return np.concatenate([part @ cases.weights for part in logs])

    @cached_property
    def _distinct(self) -> GaussianCases:
        """The distinct rows of each group, with their total weights."""
        cases = self.cases
        rows, copies = distinct_rows(np.column_stack([cases.values, cases.groups]))
        firsts = np.empty(len(rows), dtype=np.int64)
        firsts[copies] = np.arange(len(copies))
        return replace(
            cases.select(firsts), weights=np.bincount(copies, cases.weights).astype(float)
        )
