"""Draws of the tables as the labelled variables of a trace, and back."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import SpecError, listed
from pgmlatent.core.names import escaped
from pgmlatent.core.states import find_states
from pgmlatent.core.traces import posterior_of
from pgmlatent.discrete.layout import Layout, coordinate_states, declared_states
from pgmlatent.graph import Graph

if TYPE_CHECKING:
    import xarray as xr


class TraceNames:
    """The variable that holds each node's table, and the dimension of each node's states."""

    def __init__(self, graph: Graph) -> None:
        variables = escaped(f"p_{node}" for node in graph.nodes)
        self.variable = {node: variables[f"p_{node}"] for node in graph.nodes}
        self.dimension = escaped(graph.nodes, taken=variables.values())

    def dims(self, nodes: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self.dimension[node] for node in nodes)

    def coords(self, layout: Layout, nodes: tuple[str, ...]) -> dict[str, list[str]]:
        return {self.dimension[node]: list(layout.states[node]) for node in nodes}


def labelled_draws(layout: Layout, draws: Floats) -> "xr.Dataset":
    """draws: (chains, draws, entries)"""
    import xarray as xr

    names = TraceNames(layout.structure)
    variables = {
        names.variable[node]: (
            ("chain", "draw", *names.dims(layout.family(node))),
            layout.table(draws, node),
        )
        for node in layout.scored
    }
    steps = {"chain": np.arange(draws.shape[0]), "draw": np.arange(draws.shape[1])}
    return xr.Dataset(variables, {**steps, **names.coords(layout, layout.nodes)})


def read_draws(graph: Graph, trace: Any) -> tuple[Layout, Floats, dict[str, Any]]:
    """The layout, the flat tables (chains, draws, entries), and the labels of those two axes."""
    group = posterior_of(trace)
    names, states, tables = TraceNames(graph), {}, {}
    for node in graph.nodes:
        if node in graph.covariates:
            continue
        variable, dims = names.variable[node], names.dims((*graph.parents(node), node))
        if variable not in getattr(group, "data_vars", ()):
            raise SpecError(f"posterior has no variable {variable!r}. Pass this model's trace.")
        if set(group[variable].dims) != {"chain", "draw", *dims}:
            raise SpecError(
                f"In the posterior, {variable!r} has the dimensions "
                f"{listed(group[variable].dims)}, but this model's has {listed(dims)}."
            )
        tables[node] = group[variable].transpose("chain", "draw", *dims)
    orders = {}
    for node, dimension in names.dimension.items():
        declared = declared_states(graph, node)
        own = coordinate_states(group, dimension) if dimension in group.coords else None
        states[node] = declared if isinstance(declared, tuple) else own or ()
        orders[dimension] = find_states(states[node], own or states[node])
        if not states[node] or None in orders[dimension] or len(own or ()) > len(states[node]):
            raise SpecError(f"The posterior's states of {node!r} are not this model's.")
    steps = {axis: group[axis].values for axis in ("chain", "draw")}
    shape = (len(steps["chain"]), len(steps["draw"]), -1)
    flat = [t.isel(orders, missing_dims="ignore").values.reshape(shape) for t in tables.values()]
    return Layout(graph, states), np.concatenate(flat, axis=-1, dtype=float), steps
