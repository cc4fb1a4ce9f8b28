"""Conversion of graphs to and from networkx."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pgmlatent.core.errors import SpecError
from pgmlatent.core.options import one_of
from pgmlatent.graph.spec import (
    EDGE_ATTRIBUTES,
    GRAPH_ATTRIBUTES,
    MARKS,
    NODE_ATTRIBUTES,
    WHOLE_GRAPH,
    GraphSpec,
)

if TYPE_CHECKING:
    from pgmlatent.graph.graph import Graph


def from_networkx(source: Any) -> GraphSpec:
    import networkx as nx

    if not isinstance(source, nx.Graph):
        raise SpecError(f"Expected a networkx graph; got {type(source).__name__}.")
    spec = GraphSpec(source.graph.get("kind", "dag"))
    spec.update(WHOLE_GRAPH, {n: v for n, v in source.graph.items() if n in GRAPH_ATTRIBUTES})
    for node, data in source.nodes(data=True):
        known = {name: value for name, value in data.items() if name in NODE_ATTRIBUTES}
        if not isinstance(known.get("pos", ""), str):
            known["pos"] = _position(known["pos"][0], known["pos"][1])
        spec.update(spec.add_node(str(node)), known)
    if len(spec.nodes) < len(source):
        raise SpecError("Two nodes have the same name when written as text; rename one.")
    default = "->" if source.is_directed() else "--"
    for left, right, data in source.edges(data=True):
        mark = one_of("mark", data.get("mark", default), MARKS)
        known = {name: value for name, value in data.items() if name in EDGE_ATTRIBUTES}
        spec.update(spec.add_edge(str(left), mark, str(right)), known)
    return spec


def _position(x: float, y: float) -> str:
    """Return a position as dagitty reads it, with y pointing down and without exponents."""
    return ",".join(
        np.format_float_positional(value, precision=6, fractional=False, trim="-")
        for value in (x, -y)
    )


def to_networkx(graph: "Graph") -> Any:
    import networkx as nx

    marks = {mark for _, mark, _ in graph.edges}
    if marks <= {"->"}:
        kind = nx.DiGraph
    elif marks == {"--"}:
        kind = nx.Graph
    else:
        kind = nx.MultiDiGraph
    result = kind(kind=graph.kind, **graph.attributes.get(WHOLE_GRAPH, {}))
    result.add_nodes_from((node, dict(graph.attributes.get(node, {}))) for node in graph.nodes)
    for edge in graph.edges:
        result.add_edge(edge[0], edge[2], mark=edge[1], **graph.attributes.get(edge, {}))
    return result
