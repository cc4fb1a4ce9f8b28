"""The interface between the chains over graphs and a family of models."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Flags, Floats
from pgmlatent.core.errors import DataError, LimitError, listed
from pgmlatent.data.observations import is_known
from pgmlatent.graph import Graph
from pgmlatent.structure.constraints import Constraints
from pgmlatent.structure.posterior.blocks import GraphState
from pgmlatent.structure.posterior.networks import SampledNetworks
from pgmlatent.structure.problem import SearchProblem, distinct

MAX_CELLS = 20_000_000
"""The limit on the cells of the cases with blanks, each of which every chain holds."""


class Completion(Protocol):
    """A chain's completed table, which its sweeps update together with the graph."""

    def sweep(self, graph: GraphState, n_sweeps: int, rng: np.random.Generator) -> float:
        """Run some sweeps, and return the log marginal likelihood of the completed table."""

    def frozen(self) -> "Completion":
        """Return a copy whose cells and prior stay as they are now."""

    def hyperparameters(self) -> dict[str, float]:
        """Return the current value of anything that the sampler learns about the prior."""

    def parameters(self, graph: GraphState, rng: np.random.Generator) -> Floats:
        """Return the record of the current network, as its `SampledNetworks` reads it."""


@dataclass(frozen=True, eq=False)
class GraphTarget(ABC):
    """The data and the priors of a posterior over graphs. `empty_graph` has only the nodes.

    `cells` and `is_blank` have shape (rows, nodes). A row with a blank is one case, and any other
    row is `weights` cases. An edge multiplies a graph's prior by `edge_odds`.
    """

    networks: ClassVar[type[SampledNetworks]]

    empty_graph: Graph
    constraints: Constraints
    edge_odds: float
    cells: Any
    is_blank: Flags
    weights: Floats

    @property
    @abstractmethod
    def seconds(self) -> float:
        """The rough cost of one sweep."""

    @abstractmethod
    def completion(self, rng: np.random.Generator) -> Completion:
        """Fill in the blanks at random, to begin a chain."""

    @abstractmethod
    def search_problem(self, data: pd.DataFrame, weights: str | None) -> SearchProblem:
        """Return the problem of `learn_structure` that is nearest to this one."""

    def can_hold(self, parents: frozenset[int], node: int) -> bool:
        """Return whether the sampler can give the node these parents, whatever the constraints."""
        return True


def as_cases(graph: Graph, cells: Any, weights: Floats) -> tuple[Any, Flags, Floats]:
    """Return the rows of a `GraphTarget`, from a table's encoded `cells` (rows, nodes).

    Rows without a value are dropped, as they say nothing. The result depends neither on the order
    of the rows nor on how they are weighted.
    """
    is_blank = ~is_known(cells)
    is_scored = [node not in graph.covariates for node in graph.nodes]
    has_value = ~is_blank[:, is_scored].all(axis=1)
    if not has_value.any():
        return cells[:0], is_blank[:0], weights[:0]
    is_empty = is_blank.all(axis=0)
    if empty := [
        n for n, e in zip(graph.nodes, is_empty, strict=True) if e and n not in graph.latent
    ]:
        raise DataError(
            f"Column {listed(empty)} has no values. Leave it out, or name it in latent."
        )
    cells, weights = distinct(cells[has_value], weights[has_value])
    is_blank = ~is_known(cells)
    has_blank = is_blank.any(axis=1)
    if (weights[has_blank] % 1).any():
        raise DataError(
            "Each case with a blank or a hidden node is completed on its own, so the weights of "
            "such rows must be whole numbers. Round them, or leave weights out."
        )
    if (n_cells := weights[has_blank].sum() * len(graph.nodes)) > MAX_CELLS:
        raise LimitError(
            f"The cases with blanks or hidden nodes have {n_cells:,.0f} cells, and the sampler "
            f"takes {MAX_CELLS:,}. Use fewer cases or columns, or learn_structure."
        )
    rows = np.repeat(np.arange(len(cells)), np.where(has_blank, weights, 1).astype(np.int64))
    # Counting is slow on runs of equal cells, so the sorted rows are shuffled in a fixed way.
    rows = np.random.default_rng(0).permutation(rows)
    return cells[rows], is_blank[rows], np.where(has_blank, 1.0, weights)[rows]


def constant_columns(target: GraphTarget) -> list[str]:
    """Return the nodes that have values, all of which are equal."""
    columns = zip(target.empty_graph.nodes, target.cells.T, target.is_blank.T, strict=True)
    return [node for node, cells, is_blank in columns if len(np.unique(cells[~is_blank])) == 1]
