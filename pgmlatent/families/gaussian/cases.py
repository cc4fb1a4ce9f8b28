"""A table, checked and encoded for one Gaussian network."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Flags, Floats, Integers
from pgmlatent.core.errors import DataError, held_warnings, listed, warn
from pgmlatent.data.checks import check_cells
from pgmlatent.data.columns import Columns, require_whole_covariate
from pgmlatent.data.measurements import LARGEST, as_number, grouped, numbers
from pgmlatent.data.states import MISSING, DiscreteColumn, States
from pgmlatent.families.gaussian.covariates import (
    declared_levels,
    dummies_of,
    dummy_values,
    levels_in,
)
from pgmlatent.families.gaussian.likelihood import Patterns
from pgmlatent.families.gaussian.structure import PathModel

MAX_ORDINAL_STATES = 50
_FOR_BLANK_COVARIATES = (
    "Pass fixed_x=False to GaussianNetwork, which makes the covariates jointly normal. To model "
    "this one alone, remove [covariate] and give it an edge from each other covariate; in lavaan's "
    "syntax, add `{node} ~` followed by the other covariates."
)
_FOR_TEXT = (
    "Code categories as columns of 0 and 1, or mark ordered ones [ordinal]. A covariate has "
    'dummies if all its cells are text, or if it has states, as in [covariate, states="0|1|2+"].'
)


@dataclass(frozen=True, eq=False)
class GaussianCases:
    """A table encoded for a Gaussian network.

    `values` (rows, m) has NaN for latent nodes and blanks. An ordinal cell has the position of its
    state. `groups` has the position of each row's group. Unless it `has_rows`, the rows only stand
    in for sample moments.
    """

    structure: PathModel
    values: Floats
    weights: Floats
    index: pd.Index
    states: Mapping[str, States]
    groups: Integers
    has_rows: bool = True

    @property
    def n_rows(self) -> float:
        total = float(self.weights.sum())
        return int(total) if total.is_integer() else total

    @property
    def is_blank(self) -> Flags:
        """Whether each cell is blank, with shape (rows, manifest nodes)."""
        return np.isnan(self.values[:, self.structure.n_latent : self.structure.p])

    def select(self, rows: Flags | Integers) -> "GaussianCases":
        parts = {
            name: getattr(self, name)[rows] for name in ("values", "weights", "index", "groups")
        }
        return replace(self, **parts)

    @cached_property
    def by_group(self) -> list["GaussianCases"]:
        if self.structure.n_groups == 1:
            return [self]
        return [self.select(self.groups == group) for group in range(self.structure.n_groups)]

    def informative(self) -> "GaussianCases":
        """Drop the rows that have no scored value, as they say nothing about the parameters."""
        is_empty = self.is_blank.all(axis=1)
        if is_empty.all():
            raise DataError("The table has no row with a value in any of the model's columns.")
        grouping = self.structure.grouping
        if empty := [n for g, n in enumerate(grouping.groups) if is_empty[self.groups == g].all()]:
            raise DataError(
                f"The group {listed(empty)} has no row with a value in any of the model's columns. "
                "Drop its rows, and leave it out of any groups=."
            )
        return self.select(~is_empty) if is_empty.any() else self

    def moments(self) -> tuple[Floats, Floats]:
        """Return each column's mean and standard deviation, or zeros if it has no values."""
        seen = ~np.isnan(self.values)
        totals = np.maximum(self.weights @ seen, 1e-300)
        # Each column is measured from one of its values, so a constant one has exactly zero
        # variance.
        anchors = np.nan_to_num(self.values[seen.argmax(axis=0), np.arange(seen.shape[1])])
        means = anchors + self.weights @ np.where(seen, self.values - anchors, 0) / totals
        return means, np.sqrt(self.weights @ np.where(seen, self.values - means, 0) ** 2 / totals)

    def correlations(self) -> Floats:
        """Return approximate correlations, for which a blank counts as its column's mean."""
        means, deviations = self.moments()
        standard = np.nan_to_num((self.values - means) / np.where(deviations, deviations, 1))
        return (standard.T * self.weights) @ standard / self.weights.sum()

    def patterns(self, centring: Floats) -> Patterns:
        """Return the cases, less `centring`, grouped by their patterns of blanks."""
        cells = (self.values - centring)[:, self.structure.n_latent :]
        return compressed(cells, self.is_blank, self.weights)


def compressed(values: Floats, is_blank: Flags, weights: Floats) -> Patterns:
    """Group the cases by pattern of blanks, and reduce each to at most one row per column."""
    order, bounds = grouped(is_blank)
    cells = np.nan_to_num(values[order]) * np.sqrt(weights[order, None])
    return Patterns(
        rows=fewest_rows(cells, bounds),
        bounds=np.append(0, np.minimum(np.diff(bounds), cells.shape[1]).cumsum()),
        counts=np.add.reduceat(weights[order], bounds[:-1]),
        is_blank=np.ascontiguousarray(is_blank[order[bounds[:-1]]]),
    )


def fewest_rows(cells: Floats, bounds: Integers) -> Floats:
    """Return rows with the same scatter matrix as each group of `cells`, which is overwritten."""
    width, sizes = cells.shape[1], np.diff(bounds)
    for start, end in pairwise(bounds):
        if end - start > width:
            cells[start : start + width] = np.linalg.qr(cells[start:end], mode="r")
    is_kept = np.arange(len(cells)) - np.repeat(bounds[:-1], sizes) < width
    return np.ascontiguousarray(cells[is_kept])


def encode(
    structure: PathModel,
    data: pd.DataFrame,
    weights: str | None = None,
    *,
    known: Mapping[str, States] | None = None,
    ignore: Collection[str] = (),
) -> GaussianCases:
    """Encode the graph's columns. States come from `known`, else the graph, else the data."""
    columns, states = Columns(data), dict(known or {})
    written, levels, grouping = structure.written, structure.levels, structure.grouping
    read = [node for node in written.nodes if node not in written.latent]
    counts = columns.weights(weights, [*read, *filter(None, [grouping.column])])
    counted = counts > 0
    if not counted.all():
        columns = Columns(columns.data[counted])
    index, nodes = columns.data.index, [node for node in read if node not in ignore]
    declared = {node: structure.graph.attributes[node].get("states") for node in structure.ordinal}
    named = [node for node in declared if isinstance(declared[node], tuple)]
    check_cells(columns, nodes, {*named, *states, *declared_levels(written)})
    unordered = []
    values = np.full((len(index), structure.m), np.nan)
    values[:, -1] = 1
    for node in nodes:
        cells = columns.get(node, "If the node is hidden, mark it [latent].")
        if node in levels:
            codes = DiscreteColumn(node, cells).codes(levels[node])
            places = structure.positions(dummies_of(node, levels))
            values[:, places] = dummy_values(codes, len(levels[node]))
        elif node in structure.ordinal:
            column = DiscreteColumn(node, cells)
            if node not in states:
                states[node] = _ordered(column, declared[node])
                if node not in named and not column.is_ordered and _has_text(states[node]):
                    unordered.append(node)
            codes = column.codes(states[node])
            values[:, structure.index[node]] = np.where(codes == MISSING, np.nan, codes)
        else:
            values[:, structure.index[node]] = numbers(node, cells, _FOR_TEXT)
    if unordered:
        orders = dict.fromkeys(" < ".join(states[node]) for node in unordered)
        warn(
            f"Column {listed(unordered)} is ordinal, but is a Categorical with no order, so its "
            f"states are taken as listed: {listed(orders)}. Name them in order, as in "
            '[states="low|mid|high"], or make the Categorical with ordered=True.'
        )
    for node in written.covariates if structure.fixed_x else ():
        is_blank = np.isnan(values[:, structure.index[dummies_of(node, levels)[0]]])
        require_whole_covariate(node, is_blank, index, _FOR_BLANK_COVARIATES.format(node=node))
    return GaussianCases(structure, values, counts[counted], index, states, grouping.codes(columns))


def with_categories_of(structure: PathModel, data: pd.DataFrame, weights: str | None) -> PathModel:
    """Return the model with the groups, and the states of text covariates, that the table has."""
    table = Columns(data)
    if weights is not None:
        with held_warnings():  # Encoding the table gives them again.
            table = Columns(table.data[table.weights(weights, ()) > 0])
    levels = levels_in(structure.written, table, structure.levels)
    return structure.with_categories(structure.grouping.found_in(table), levels)


def number(node: str, value: object) -> float:
    """Check the value that a user gives a continuous node, and return it as a float."""
    result = as_number(value)
    if not abs(result) <= LARGEST:
        raise DataError(f"Node {node!r} is continuous, so its value is a number; got {value!r}.")
    return result


def _ordered(column: DiscreteColumn, declared: States | int | None) -> States:
    """Return an ordinal column's states in order, or raise `DataError` if they have none."""
    states = declared if isinstance(declared, tuple) else column.states(declared)
    if not 2 <= len(states) <= MAX_ORDINAL_STATES:
        raise DataError(
            f"An ordinal node has from 2 to {MAX_ORDINAL_STATES} states, and {column.name!r} has "
            f'{len(states)}. Name them, as in [states="no|yes"], or remove [ordinal].'
        )
    if isinstance(declared, tuple) or column.is_ordered:
        return states
    if not _has_text(states):
        # Numbers that were text before they became a Categorical have "10" before "2".
        is_alphabetical = list(states) == sorted(states) and not np.isnan(as_number(states[0]))
        return tuple(sorted(states, key=as_number)) if is_alphabetical else states
    if not column.is_categorical:
        raise DataError(
            f"Column {column.name!r} is ordinal, but its states are text, with no order: "
            f'{listed(states)}. Name them in order, as in [states="low|mid|high"], or make it a '
            "pandas Categorical with ordered=True."
        )
    return states


def _has_text(states: States) -> bool:
    return any(np.isnan(as_number(s)) and s.lower() not in ("true", "false") for s in states)
