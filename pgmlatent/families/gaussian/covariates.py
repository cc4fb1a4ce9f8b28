"""Covariates of text, which enter as dummies, and covariates that are modelled."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.errors import DataError, SpecError, listed
from pgmlatent.data.columns import Columns
from pgmlatent.data.measurements import as_number
from pgmlatent.data.states import MISSING, DiscreteColumn, States
from pgmlatent.graph import Graph
from pgmlatent.graph.graph import with_attributes
from pgmlatent.graph.spec import WHOLE_GRAPH, GraphSpec, describe

type Levels = Mapping[str, States]
"""The states of each covariate of categories. The first is the reference."""


def dummies_of(node: str, levels: Levels) -> list[str]:
    """Return the names of the columns that stand for a node, which is its own if it is numeric."""
    return [f"{node}={state}" for state in levels[node][1:]] if node in levels else [node]


def dummy_values(codes: Integers, n_states: int) -> Floats:
    """Return the dummies (rows, states - 1) of these states, with NaN in a blank row."""
    return np.where(codes[:, None] == MISSING, np.nan, codes[:, None] == np.arange(1, n_states))


def nearest_states(dummies: Floats) -> Integers:
    """Return the state that each row of dummies (..., states - 1) is nearest to."""
    return np.concatenate([1 - dummies.sum(axis=-1, keepdims=True), dummies], -1).argmax(axis=-1)


def declared_levels(graph: Graph) -> dict[str, States]:
    states = {node: graph.attributes[node].get("states") for node in graph.covariates}
    return {node: found for node, found in states.items() if isinstance(found, tuple)}


def levels_in(graph: Graph, table: Columns, known: Levels) -> dict[str, States]:
    """Add the covariates that have a number of states in the graph, or text in every cell.

    Numbers with a stray word among them are not categories, and are refused when they are read.
    """
    levels = dict(known)
    for node in graph.covariates:
        count = graph.attributes[node].get("states")
        if (
            node in known
            or node not in table
            or (not count and table.get(node).dtype.kind in "biuf")
        ):
            continue
        column = DiscreteColumn(node, table.get(node))
        labels = [text for text in column.labels if text]
        is_text = all(np.isnan(as_number(text)) for text in labels)
        if count or (labels and is_text and not set(labels) <= {"True", "False"}):
            states = column.states(count)
            # A Categorical may list states that no row has, as after a selection of rows.
            seen = np.unique(column.codes(states))
            levels[node] = states if count else tuple(states[c] for c in seen[seen != MISSING])
    return levels


def expanded(graph: Graph, levels: Levels, *, fixed_x: bool) -> Graph:
    """Return the graph with dummies and, unless `fixed_x`, with correlated nodes as covariates."""
    if levels:
        graph = _with_dummies(graph, levels)
    if fixed_x:
        return graph
    modelled = with_attributes(graph, {node: {"covariate": None} for node in graph.covariates})
    return modelled.with_edges(add=[(a, "<->", b) for a, b in combinations(graph.covariates, 2)])


def _with_dummies(graph: Graph, levels: Levels) -> Graph:
    for node, states in levels.items():
        if len(states) < 2:
            raise DataError(
                f"Covariate {node!r} has only the value {listed(states)}. Leave it out."
            )
        if taken := set(dummies_of(node, levels)).intersection(graph.nodes):
            raise SpecError(f"{listed(taken)} is both a node and a dummy of {node!r}. Rename one.")
    spec = GraphSpec(graph.kind)
    spec.update(WHOLE_GRAPH, graph.attributes.get(WHOLE_GRAPH, {}))
    for node in graph.nodes:
        given: Any = {"covariate": True} if node in levels else graph.attributes.get(node, {})
        for name in dummies_of(node, levels):
            spec.update(spec.add_node(name), given)
    for edge in graph.edges:
        given, parents = graph.attributes.get(edge, {}), dummies_of(edge[0], levels)
        if len(parents) > 1 and ("label" in given or given.get("beta") not in (None, 0, "free")):
            raise SpecError(
                f"{edge[0]!r} has {len(parents)} dummies, so {describe(edge)} is not one "
                "coefficient, and takes no label or value. Make columns of 0 and 1 for it, as with "
                "pandas.get_dummies."
            )
        for parent in parents:
            spec.update(spec.add_edge(parent, *edge[1:]), given)
    return Graph(spec)
