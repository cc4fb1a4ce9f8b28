"""The posterior over the graphs of a discrete table."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.errors import LimitError, listed, warn
from pgmlatent.data.columns import Columns
from pgmlatent.families.discrete import specs
from pgmlatent.graph import Graph
from pgmlatent.graph.graph import with_attributes
from pgmlatent.structure.constraints import Constraints
from pgmlatent.structure.counts import MAX_TABLE
from pgmlatent.structure.discrete import DiscreteProblem, encoded
from pgmlatent.structure.learning import SEARCH_TREE_SIZE
from pgmlatent.structure.posterior import discrete_sweeps
from pgmlatent.structure.posterior.blocks import LARGEST_BLOCK, GraphState
from pgmlatent.structure.posterior.discrete_blanks import N_URNS, Factors
from pgmlatent.structure.posterior.discrete_networks import DiscreteNetworks
from pgmlatent.structure.posterior.discrete_scores import CompletedTable
from pgmlatent.structure.posterior.target import GraphTarget, as_cases, constant_columns

SUMMED_SHARE = 0.6
"""The share of the updates of edges that sum blanks out."""

_FIRST_STRENGTH = 5.0
_SECONDS_PER_NODE, _SECONDS_PER_CELL, _SECONDS_PER_CELL_WITH_BLANKS = 3e-5, 2e-8, 6e-8
# Tables that began a power of two apart would compete for the same lines of the processor's cache.
_PADDING = 72


@dataclass(frozen=True, eq=False)
class DiscreteTarget(GraphTarget):
    """The posterior over discrete graphs. `empty_graph` names every node's states.

    `strength` is BDeu's equivalent sample size, 0 for K2, or None if it is to be learned.
    """

    networks = DiscreteNetworks

    strength: float | None

    @classmethod
    def of(
        cls,
        empty_graph: Graph,
        constraints: Constraints,
        edge_odds: float,
        data: pd.DataFrame,
        weights: str | None,
        strength: float | None,
    ) -> Self:
        cases = encoded(_with_states_if_blank(empty_graph, data, weights), data, weights)
        graph = cases.layout.graph
        rows = as_cases(graph, cases.codes.T, cases.weights)
        target = cls(graph, constraints, edge_odds, *rows, strength)
        for node, parents in enumerate(constraints.required.parents):
            if not target.can_hold(parents, node):
                raise LimitError(
                    f"The required parents give {graph.nodes[node]!r} a table of over "
                    f"{MAX_TABLE:,} entries, which is the limit. Require fewer."
                )
        if constant := constant_columns(target):
            warn(
                f"Column {listed(constant)} has only one value, so the probabilities of its edges "
                "come from the prior. Leave it out."
            )
        return target

    @cached_property
    def sizes(self) -> Integers:
        return np.array(specs.declared_layout(self.empty_graph).sizes)

    @property
    def seconds(self) -> float:
        per_cell = _SECONDS_PER_CELL_WITH_BLANKS if self.is_blank.any() else _SECONDS_PER_CELL
        return len(self.sizes) * _SECONDS_PER_NODE + self.cells.size * per_cell

    def completion(self, rng: np.random.Generator) -> "DiscreteCompletion":
        codes, is_blank = self.cells.T.copy(), self.is_blank.T.copy()
        for column, blanks, size in zip(codes, is_blank, self.sizes, strict=True):
            seen = np.arange(size) if blanks.all() else column[~blanks]
            column[blanks] = rng.choice(seen, blanks.sum())
        strength = np.array([_FIRST_STRENGTH if self.strength is None else self.strength], float)
        has_blanks, tally = is_blank.any(axis=1), np.zeros(MAX_TABLE)
        table = CompletedTable(
            codes, is_blank, has_blanks, self.weights, self.sizes, strength, tally
        )
        n_slots = len(codes) + N_URNS
        factors = Factors(
            tables=np.empty((n_slots, MAX_TABLE + _PADDING)),
            slots=np.zeros(n_slots, np.uint64),
            cells=np.empty((n_slots, len(self.weights)), np.uint16),
            strides=np.zeros((n_slots, LARGEST_BLOCK), np.int64),
        )
        return DiscreteCompletion(table, factors, learns_strength=self.strength is None)

    def search_problem(self, data: pd.DataFrame, weights: str | None) -> DiscreteProblem:
        return DiscreteProblem.of(
            self.empty_graph,
            self.constraints,
            data,
            weights,
            score="k2" if self.strength == 0 else "bdeu",
            strength=self.strength or _FIRST_STRENGTH,
            tree_size=SEARCH_TREE_SIZE,
        )

    def can_hold(self, parents: frozenset[int], node: int) -> bool:
        return math.prod(self.sizes[[*parents, node]].tolist()) <= MAX_TABLE


@dataclass(frozen=True, eq=False)
class DiscreteCompletion:
    """The completed table of one chain, and the work space of its kernels."""

    table: CompletedTable
    factors: Factors
    learns_strength: bool

    def sweep(self, graph: GraphState, n_sweeps: int, rng: np.random.Generator) -> float:
        return discrete_sweeps.sweep(
            self.table, graph, self.factors, self.learns_strength, SUMMED_SHARE, n_sweeps, rng
        )

    def frozen(self) -> "DiscreteCompletion":
        table = self.table._replace(
            codes=self.table.codes.copy(),
            has_blanks=np.zeros_like(self.table.has_blanks),
            strength=self.table.strength.copy(),
        )
        return DiscreteCompletion(table, self.factors, learns_strength=False)

    def hyperparameters(self) -> dict[str, float]:
        return {"equivalent_sample_size": self.table.strength[0]} if self.learns_strength else {}

    def parameters(self, graph: GraphState, rng: np.random.Generator) -> Floats:
        families = (
            np.append(graph.parents[node, : graph.n_parents[node]], node)
            for node in np.flatnonzero(graph.is_scored)
        )
        return np.concatenate([discrete_sweeps.posterior_counts(self.table, f) for f in families])


def _with_states_if_blank(graph: Graph, data: pd.DataFrame, weights: str | None) -> Graph:
    """Give two states to any column that has neither values nor states.

    If all are blank the posterior is the prior, to which the states make no difference. Otherwise
    `as_cases` refuses the column.
    """
    table = Columns(data)
    is_counted = table.weights(weights, ()) > 0
    columns = {node: table.get(node) for node in graph.nodes if node not in graph.latent}
    unknown = [
        node
        for node, cells in columns.items()
        if cells[is_counted].isna().all()
        and "states" not in graph.attributes.get(node, ())
        and not len(getattr(cells.dtype, "categories", ()))
    ]
    return with_attributes(graph, {node: {"states": 2} for node in unknown})
