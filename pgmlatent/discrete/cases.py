"""A table, checked and encoded for one network."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Flags, Floats, Integers
from pgmlatent.core.columns import Columns, plain, require_whole_covariate
from pgmlatent.core.errors import DataError
from pgmlatent.core.states import MISSING, DiscreteColumn, States
from pgmlatent.discrete.layout import Layout, declared_states
from pgmlatent.graph import Graph


@dataclass(frozen=True, eq=False)
class Cases:
    """`codes` (nodes, rows) has the position of each cell's state, or `MISSING`."""

    layout: Layout
    codes: Integers
    weights: Floats
    index: pd.Index

    @cached_property
    def observed(self) -> frozenset[str]:
        """The nodes, other than covariates, with a value in some row."""
        seen = self.codes.max(axis=1, initial=MISSING) > MISSING
        return frozenset(node for node in self.layout.scored if seen[self.layout.index[node]])

    @cached_property
    def complete(self) -> frozenset[str]:
        """The nodes with a value in every row."""
        whole = self.codes.min(axis=1, initial=0) > MISSING
        return frozenset(node for node in self.layout.nodes if whole[self.layout.index[node]])

    @property
    def n_rows(self) -> float:
        total = float(self.weights.sum())
        return int(total) if total.is_integer() else total

    def row_name(self, position: int) -> str:
        return f"row {plain(self.index[position])!r}"

    def select(self, rows: Flags | Integers) -> "Cases":
        codes = np.ascontiguousarray(self.codes[:, rows])
        return replace(self, codes=codes, weights=self.weights[rows], index=self.index[rows])

    def informative(self) -> "Cases":
        """Without the rows that have no scored value, which say nothing about the tables."""
        seen = np.zeros(len(self.index), dtype=bool)
        for node in self.observed:
            seen |= self.codes[self.layout.index[node]] > MISSING
        if not seen.any():
            raise DataError("The table has no row with a value in any of the model's columns.")
        return self if seen.all() else self.select(seen)


def encode(
    graph: Graph,
    data: pd.DataFrame,
    weights: str | None = None,
    *,
    known: Mapping[str, States] | None = None,
    ignore: Collection[str] = (),
) -> Cases:
    """Read the graph's columns. States come from the graph, else from `known`, else the data."""
    columns = Columns(data)
    counts = columns.weights(weights, set(graph.nodes) - set(graph.latent))
    counted = None if counts.all() else counts > 0
    index = data.index if counted is None else data.index[counted]

    states = {}
    codes = np.full((len(graph.nodes), len(index)), MISSING, dtype=np.int16)
    unread = {*graph.latent, *ignore}
    for position, node in enumerate(graph.nodes):
        declared = declared_states(graph, node)
        if known and node in known and not isinstance(declared, tuple):
            declared = known[node]
        if node in unread and isinstance(declared, tuple):
            states[node] = declared
            continue
        cells = columns.get(node, "If the node is hidden, mark it [latent].")
        column = DiscreteColumn(node, cells, counted)
        states[node] = declared if isinstance(declared, tuple) else column.states(declared)
        codes[position] = column.codes(states[node])

    for node in graph.covariates:
        require_whole_covariate(node, codes[graph.nodes.index(node)] == MISSING, index)
    return Cases(Layout(graph, states), codes, counts[counts > 0], index)
