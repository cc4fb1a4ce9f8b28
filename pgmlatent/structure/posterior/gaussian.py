"""The posterior over the graphs of a Gaussian table."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import DataError, listed
from pgmlatent.graph import Graph
from pgmlatent.structure.constraints import Constraints
from pgmlatent.structure.gaussian import GaussianProblem, cells_of_nodes, encoded
from pgmlatent.structure.posterior import gaussian_sweeps
from pgmlatent.structure.posterior.blocks import GraphState
from pgmlatent.structure.posterior.gaussian_networks import GaussianNetworks
from pgmlatent.structure.posterior.gaussian_sweeps import CompletedValues
from pgmlatent.structure.posterior.target import GraphTarget, as_cases, constant_columns

_SECONDS_PER_NODE, _SECONDS_PER_CELL = 2e-5, 2e-8
_FARTHEST_UNSCALED = 1e5


@dataclass(frozen=True, eq=False)
class GaussianTarget(GraphTarget):
    """The posterior over Gaussian graphs, under the BGe score.

    `strength` is the equivalent sample size. The prior is on the columns less their `centres` and
    divided by their `scales`.
    """

    networks = GaussianNetworks

    strength: float
    centres: Floats
    scales: Floats

    @classmethod
    def of(
        cls,
        empty_graph: Graph,
        constraints: Constraints,
        edge_odds: float,
        data: pd.DataFrame,
        weights: str | None,
        strength: float,
        *,
        standardize: bool,
    ) -> Self:
        cases = encoded(empty_graph, data, weights)
        cells = cells_of_nodes(cases, empty_graph)
        rows = as_cases(empty_graph, cells, cases.weights)
        n = len(empty_graph.nodes)
        target = cls(empty_graph, constraints, edge_odds, *rows, strength, np.zeros(n), np.ones(n))
        if constant := constant_columns(target):
            raise DataError(f"Column {listed(constant)} has only one value. Leave it out.")
        if standardize:
            return target._standardised()
        if (abs(cells) > _FARTHEST_UNSCALED).any():
            raise DataError(
                f"The prior expects values near zero, and some exceed {_FARTHEST_UNSCALED:,.0f}. "
                "Rescale them, or leave standardize=True."
            )
        return target

    @property
    def seconds(self) -> float:
        n_cells = self.is_blank.any(axis=1).sum() * len(self.scales)
        return float(len(self.scales) * _SECONDS_PER_NODE + n_cells * _SECONDS_PER_CELL)

    def completion(self, rng: np.random.Generator) -> "GaussianCompletion":
        from scipy.special import gammaln

        n, m, n_cases = len(self.scales), self.strength, self.weights.sum()
        values = np.column_stack(
            [(self.cells - self.centres) / self.scales, np.ones(len(self.cells))]
        )
        values[:, :n][self.is_blank] = rng.standard_normal(self.is_blank.sum())
        has_blank = self.is_blank.any(axis=1)
        whole, partial = values[~has_blank], values[has_blank]
        t = m**2 / (m + 1)
        fixed = np.diag([*[t] * n, m]) + (whole.T * self.weights[~has_blank]) @ whole
        n_parents = np.arange(n)
        degrees = m + n_parents + 2
        constants = (math.log(m / (m + n_cases)) - n_cases * math.log(math.pi)) / 2
        constants += gammaln((degrees + n_cases) / 2) - gammaln(degrees / 2)
        table = CompletedValues(
            values=partial,
            is_blank=self.is_blank[has_blank],
            fixed=fixed,
            scatter=fixed + partial.T @ partial,
            degrees=degrees + n_cases,
            constants=constants + (degrees + n_parents) / 2 * math.log(t),
            hidden=np.flatnonzero(self.is_blank.all(axis=0)),
        )
        return GaussianCompletion(table, self.centres, self.scales)

    def search_problem(self, data: pd.DataFrame, weights: str | None) -> GaussianProblem:
        return GaussianProblem.of(self.empty_graph, self.constraints, data, weights)

    def _standardised(self) -> Self:
        """Return the target with each column's mean and sample standard deviation as its units."""
        counts = self.weights @ ~self.is_blank
        centres = self.weights @ np.nan_to_num(self.cells) / np.where(counts, counts, 1)
        squares = self.weights @ np.nan_to_num(self.cells - centres) ** 2
        scales = np.sqrt(squares / np.maximum(counts - 1, 1))
        return replace(self, centres=centres, scales=np.where(counts, scales, 1))


@dataclass(frozen=True, eq=False)
class GaussianCompletion:
    """The completed table of one chain, and the units that it is in."""

    table: CompletedValues
    centres: Floats
    scales: Floats

    def sweep(self, graph: GraphState, n_sweeps: int, rng: np.random.Generator) -> float:
        return gaussian_sweeps.sweep(self.table, graph, n_sweeps, rng)

    def frozen(self) -> "GaussianCompletion":
        table = self.table._replace(values=self.table.values[:0], scatter=self.table.scatter.copy())
        return replace(self, table=table)

    def hyperparameters(self) -> dict[str, float]:
        return {}

    def parameters(self, graph: GraphState, rng: np.random.Generator) -> Floats:
        regressions = gaussian_sweeps.draw_regressions(self.table, graph, rng)
        slopes = regressions[:, :-2] * self.scales[:, None] / self.scales
        intercepts = self.centres + self.scales * regressions[:, -2] - slopes @ self.centres
        variances = regressions[:, -1] * self.scales**2
        return np.concatenate([slopes.T[graph.arrows()], intercepts, variances])
