"""The nodes of a search and its first graph, from the table and from what the user declares."""

from collections.abc import Iterable, Mapping
from itertools import count, islice
from typing import Any

import pandas as pd

from pgmlatent.core.errors import DataError, LimitError, SpecError, listed
from pgmlatent.core.options import as_names, whole_number
from pgmlatent.data.checks import remaining_columns
from pgmlatent.data.columns import Columns
from pgmlatent.graph import Graph, as_graph, dagitty
from pgmlatent.graph.graph import Edges, known_nodes
from pgmlatent.graph.spec import Edge, GraphSpec, Key, describe

type Latent = str | Iterable[str] | Mapping[str, int | None] | None

MAX_NODES = 200

_NOT_SEARCHED = {"ordinal", "beta", "covariance", "variance", "intercept"}
_NOT_SEARCHED |= {"variance_label", "intercept_label", "logit", "count", "equal_variance"}


def edges_of(edges: Edges | Graph | None) -> GraphSpec:
    """Read a set of edges. Text may also only declare nodes, as in "age [covariate]"."""
    if isinstance(edges, Graph):
        return edges._spec
    if isinstance(edges, str) and (spec := dagitty.read(edges)).attributes:
        return spec
    return Graph()._read_edges(() if edges is None else edges)


def starting_graph(start: Any) -> GraphSpec:
    """Return the graph of `start`, which is a graph, its text, a model, a fit or None."""
    model = getattr(start, "model", start)
    return as_graph("" if start is None else getattr(model, "graph", model))._spec


def declared_nodes(
    data: pd.DataFrame,
    columns: str | Iterable[str] | None,
    weights: str | None,
    latent: Latent,
    specs: Iterable[GraphSpec],
) -> Graph:
    """Return a graph without edges: the hidden nodes, and then the columns in their order."""
    table = Columns(data)
    declared = GraphSpec()
    for name in as_names(() if latent is None else latent):
        if name.isdecimal() and name not in table:
            raise SpecError(
                f"latent names hidden nodes, and got the number {name}. To look for up to that "
                "many, use max_latent."
            )
        declared.set(declared.add_node(name), "latent", True)
    if isinstance(latent, Mapping):
        for name, states in latent.items():
            if states is not None:
                n_states = whole_number(f"The states of {name!r}", states, 2)
                declared.set(str(name), "states", n_states)
    for spec in specs:
        for key, given in spec.attributes.items():
            _refuse_fixed_values(spec, key, given)
            if key in spec.nodes:
                declared.update(key, {n: value for n, value in given.items() if n != "variance"})
    hidden = [str(node) for node, given in declared.attributes.items() if "latent" in given]
    if columns is None:
        columns = remaining_columns(table, hidden, weights)
    observed = [name for name in as_names(columns) if name not in hidden]
    for name in observed:
        table.position(name)  # This raises an error if the table lacks the column.
    if len(set(observed)) < 2:
        raise DataError(f"A graph is learned from two columns or more; got {listed(observed)}.")
    if (size := len(hidden) + len(observed)) > MAX_NODES:
        raise LimitError(f"The search takes {MAX_NODES} nodes; got {size:,}. Choose some columns.")
    empty_graph = Graph(GraphSpec.of([*hidden, *observed], [], declared.attributes))
    for spec in specs:
        known_nodes(empty_graph, spec.nodes)
    return empty_graph


def parent_limit(max_parents: int | None) -> int:
    return MAX_NODES if max_parents is None else whole_number("max_parents", max_parents, 0)


def with_edges(empty_graph: Graph, nodes: Iterable[str], edges: Iterable[Edge] = ()) -> Graph:
    return Graph(GraphSpec.of(nodes, edges, empty_graph.attributes))


def unused_names(data: pd.DataFrame, graph: Graph, number: int) -> tuple[str, ...]:
    """Return the first `number` of H1, H2, ... that name no column and no node."""
    taken = {*as_names(data.columns), *graph.nodes}
    return tuple(islice((f"H{i}" for i in count(1) if f"H{i}" not in taken), number))


def _refuse_fixed_values(spec: GraphSpec, key: Key, given: Mapping[str, Any]) -> None:
    """Raise an error for an attribute that the search cannot keep.

    Values that only give a hidden node its scale are ignored, since the search sets that scale.
    """
    is_edge = isinstance(key, tuple)
    is_hidden = "latent" in spec.attributes.get(key[0] if is_edge else key, ())
    for name in sorted((_NOT_SEARCHED | {"label"} if is_edge else _NOT_SEARCHED) & given.keys()):
        if not (is_hidden and name in ("beta", "variance") and given[name] == 1):
            raise SpecError(f"The search cannot keep {name!r} on {describe(key)}. Remove it.")
