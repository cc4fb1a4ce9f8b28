"""Placing nodes and routing edges, in inches."""

from collections.abc import Mapping
from itertools import combinations, pairwise
from typing import TYPE_CHECKING

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.graph.spec import Edge

if TYPE_CHECKING:
    from pgmlatent.graph.graph import Graph

type Point = str | tuple[Edge, int]
"""A node, or the place where a long edge crosses a layer."""

_LAYER_HEIGHT = 0.85
_GAP = 0.28
_SWEEPS = 12
# A drawing with labels is enlarged, which gives a row of this height room for its node.
_WIDEST, _ROW_HEIGHT, _COLUMN_GAP = 10.0, 0.07, 1.0


def layout(
    graph: "Graph", widths: Mapping[str, float], *, may_turn: bool = False
) -> tuple[dict[str, Floats], dict[Edge, list[Floats]]]:
    """Return the centre of each node, and any points that each edge passes on its way.

    With `may_turn`, layers that would be too wide for a page run from left to right instead.
    """
    if given := _given_positions(graph):
        return _spread(given, widths), {}
    if graph.undirected and not graph.directed:
        return _spread(_by_distance(graph), widths), {}
    centres, bends = _layered(graph, widths)
    width, height = np.ptp(list(centres.values()), axis=0)
    if not (may_turn and width > max(_WIDEST, 3 * height)):
        return centres, bends
    centres, bends = _layered(graph, dict.fromkeys(widths, _ROW_HEIGHT))
    turn = np.array([[0, -(_COLUMN_GAP + max(widths.values())) / _LAYER_HEIGHT], [-1, 0]])
    turned_bends = {edge: [turn @ point for point in points] for edge, points in bends.items()}
    return {node: turn @ centre for node, centre in centres.items()}, turned_bends


def _by_distance(graph: "Graph") -> dict[str, Floats]:
    """Place the nodes of an undirected graph by Kamada and Kawai's method."""
    import networkx as nx

    plain = nx.Graph(graph.to_networkx())
    steps = dict(nx.shortest_path_length(plain))
    # Left alone, networkx puts separate parts so far apart that each shrinks to a point.
    apart = 1 + max(max(row.values()) for row in steps.values())
    distances = {a: {b: steps[a].get(b, apart) for b in plain} for a in plain}
    return nx.kamada_kawai_layout(plain, dist=distances)


def _given_positions(graph: "Graph") -> dict[str, Floats] | None:
    """Return the nodes' `pos` attributes, or None unless all are valid and distinct."""
    try:
        pairs = {node: graph.attributes[node]["pos"].split(",") for node in graph.nodes}
        found = {node: np.array([float(x), -float(y)]) for node, (x, y) in pairs.items()}
    except (KeyError, ValueError):
        return None
    is_distinct = len({tuple(place) for place in found.values()}) == len(found)
    return found if is_distinct and np.isfinite(list(found.values())).all() else None


def _spread(positions: dict[str, Floats], widths: Mapping[str, float]) -> dict[str, Floats]:
    """Scale the positions up until no two nodes touch, or the drawing reaches a limit."""
    if len(positions) < 2:
        return positions
    needed = []
    for a, b in combinations(positions, 2):
        dx, dy = np.abs(positions[a] - positions[b]) + 1e-9
        needed.append(min(((widths[a] + widths[b]) / 2 + 2 * _GAP) / dx, _LAYER_HEIGHT / dy))
    extent = np.ptp(list(positions.values()), axis=0).max() + 1e-9
    scale = min(max(needed), (4 + 3 * np.sqrt(len(positions))) / extent)
    return {node: position * scale for node, position in positions.items()}


def _layered(
    graph: "Graph", widths: Mapping[str, float]
) -> tuple[dict[str, Floats], dict[Edge, list[Floats]]]:
    """Place parents above children, each point near its neighbours (Sugiyama's method)."""
    depth: dict[Point, int] = {}
    for node in graph.topological_order:
        depth[node] = max((depth[parent] + 1 for parent in graph.parents(node)), default=0)
    for node in reversed(graph.topological_order):
        depth[node] = min((depth[child] - 1 for child in graph.children(node)), default=depth[node])

    linked: dict[Point, list[Point]] = {node: [] for node in graph.nodes}
    bends: dict[Edge, list[Point]] = {}
    for parent, child in graph.directed:
        edge = (parent, "->", child)
        bends[edge] = []
        for level in range(depth[parent] + 1, depth[child]):
            bends[edge].append((edge, level))
            depth[edge, level] = level
            linked[edge, level] = []
        path: list[Point] = [parent, *bends[edge], child]
        for upper, lower in pairwise(path):
            linked[upper].append(lower)
            linked[lower].append(upper)

    layers: list[list[Point]] = [[] for _ in range(max(depth.values(), default=0) + 1)]
    for point in linked:
        layers[depth[point]].append(point)
    x = _horizontal_positions(layers, linked, depth, widths)
    place = {point: np.array([x[point], -_LAYER_HEIGHT * depth[point]]) for point in linked}
    routes = {edge: [place[point] for point in points] for edge, points in bends.items()}
    return {node: place[node] for node in graph.nodes}, routes


def _horizontal_positions(
    layers: list[list[Point]],
    linked: Mapping[Point, list[Point]],
    depth: Mapping[Point, int],
    widths: Mapping[str, float],
) -> dict[Point, float]:
    """Move each point towards the mean of its neighbours, without overlaps in a layer."""
    from scipy.optimize import isotonic_regression

    x = dict.fromkeys(linked, 0.0)
    for sweep in range(2 * _SWEEPS):
        # Early sweeps look one way, which untangles; later ones both ways, which straightens.
        side = 1 if sweep % 2 else -1
        for layer in layers[::-side]:
            wanted = {}
            for point in layer:
                near = [
                    x[other]
                    for other in linked[point]
                    if sweep >= _SWEEPS or depth[other] - depth[point] == side
                ]
                wanted[point] = round(sum(near) / len(near), 9) if near else x[point]
            layer.sort(key=wanted.__getitem__)
            room = np.array([_GAP + (widths[p] if isinstance(p, str) else 0.0) for p in layer])
            packed = np.cumsum(room) - room / 2
            shift = isotonic_regression([wanted[point] for point in layer] - packed).x
            x.update(zip(layer, packed + shift, strict=True))
    return x
