"""Drawing a graph with matplotlib alone."""

import io
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path
from matplotlib.textpath import TextPath

from pgmlatent.core.arrays import Floats
from pgmlatent.graph.edge_labels import label_positions
from pgmlatent.graph.layout import layout
from pgmlatent.graph.spec import Edge, Key, canonical

if TYPE_CHECKING:
    from pgmlatent.graph.graph import Graph

_FONT_SIZE = 11
_LABEL_SIZE, _LABEL_HEIGHT = 8, 0.14
_HEIGHT = 0.42
_MARGIN, _MARGIN_FOR_LABELS = 0.1, 0.25
_PAGE, _LARGEST_FIGURE = 8.0, 30.0
_ARROWS = {"->": "-|>", "<->": "<|-|>", "--": "-"}
_BULGES = (1, -1, 0.5, -0.5, 1.5, -1.5, 2, -2)
_ROOM_FOR_LABELS = (1.4, 1.8, 2.3, 3.0)
_CAPTION_WIDTH, _CAPTION_HEIGHT = 3.0, 0.4
_INK = "#263238"
_COLOURS = {"<->": "#a23b3b"}


def png(graph: "Graph") -> bytes:
    """Return a drawing of the graph as the bytes of a PNG file."""
    figure = Figure()
    picture = io.BytesIO()
    _paint(graph, figure.add_axes((0, 0, 1, 1)), {}, (), {}, resize=True)
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()


def draw(
    graph: "Graph",
    ax: Axes | None,
    labels: Mapping[Key, str] | None = None,
    headless: Container[Edge] = (),
    opacities: Mapping[Edge, float] | None = None,
) -> Axes:
    """Draw the graph on `ax`, or on a new figure if that is None.

    `labels` go on edges and beside nodes. The `headless` arrows shape the layout, but are drawn
    without their heads. An edge is opaque unless `opacities` has it.
    """
    is_new = ax is None
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure().add_axes((0, 0, 1, 1))
    return _paint(graph, ax, labels or {}, headless, opacities or {}, resize=is_new)


def captioned(ax: Axes, caption: str) -> Figure:
    """Return the figure of a drawing, with any caption of up to two lines added below it."""
    figure = ax.get_figure(root=True)
    assert isinstance(figure, Figure)
    if caption:
        width, height = figure.get_size_inches()
        figure.set_size_inches(max(width, _CAPTION_WIDTH), height + _CAPTION_HEIGHT)
        below = _CAPTION_HEIGHT / (height + _CAPTION_HEIGHT)
        ax.set_position((0, below, 1, 1 - below))
        figure.text(0.5, below / 2, caption, ha="center", va="center", fontsize=8)
    return figure


def _paint(
    graph: "Graph",
    ax: Axes,
    labels: Mapping[Key, str],
    headless: Container[Edge],
    opacities: Mapping[Edge, float],
    *,
    resize: bool,
) -> Axes:
    """Draw the nodes and edges on `ax`. With `resize`, the figure is sized to fit them."""
    ax.set_axis_off()
    if not graph.nodes:
        return ax
    widths = {node: max(_HEIGHT, _text_width(node) + 0.26) for node in graph.nodes}
    centres, routes, spots = _arranged(graph, widths, labels)
    halves = np.array([[widths[node], _HEIGHT] for node in centres]) / 2
    middles = np.array(list(centres.values()))
    points = np.vstack([middles - halves, middles + halves, *routes.values()])
    margin = _MARGIN_FOR_LABELS if labels else _MARGIN
    low = points.min(axis=0) - margin
    high = points.max(axis=0) + margin
    figure = ax.get_figure(root=True)
    assert isinstance(figure, Figure)
    if resize:
        figure.set_size_inches(*(high - low) * min(1, _LARGEST_FIGURE / (high - low).max()))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    zoom = min(np.array(ax.get_position().size) * figure.get_size_inches() / (high - low))
    ax.set_aspect("equal")

    square = set(graph.covariates)
    write = partial(ax.text, ha="center", va="center", parse_math=False)
    for node, (x, y) in centres.items():
        latent = node in graph.latent
        box = FancyBboxPatch(
            (x - widths[node] / 2, y - _HEIGHT / 2),
            widths[node],
            _HEIGHT,
            boxstyle=f"round,pad=0,rounding_size={0.02 if node in square else _HEIGHT / 2}",
            facecolor="white" if latent else "#dce8f4",
            edgecolor=_INK,
            linestyle=(0, (3, 2)) if latent else "-",
            linewidth=1.1 * zoom,
            zorder=2,
        )
        ax.add_patch(box)
        lift = 0.06 if node in labels else 0.0
        write(x, y + lift, node, size=_FONT_SIZE * zoom)
        if node in labels:
            write(x, y - 0.11, labels[node], size=_LABEL_SIZE * zoom, color="0.35")
    for (left, mark, right), route in routes.items():
        colour = _COLOURS.get(mark, _INK)
        arrow = FancyArrowPatch(
            path=_as_path(route),
            arrowstyle=_ARROWS["--" if (left, mark, right) in headless else mark],
            mutation_scale=12 * zoom,
            color=colour,
            alpha=opacities.get((left, mark, right)),
            linewidth=zoom,
            zorder=1,
        )
        ax.add_patch(arrow)
        if label := labels.get((left, mark, right)):
            spot = spots[left, mark, right]
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
            write(spot[0], spot[1], label, size=_LABEL_SIZE * zoom, color=colour, bbox=backing)
    return ax


class _Arrangement(NamedTuple):
    centres: dict[str, Floats]
    routes: dict[Edge, Floats]
    spots: dict[Edge, Floats]


def _arranged(
    graph: "Graph", widths: Mapping[str, float], labels: Mapping[Key, str]
) -> _Arrangement:
    """Place the nodes, the edges and their labels. The drawing grows until the labels are clear."""
    centres, bends = layout(graph, widths, may_turn=bool(labels))
    edges = [edge for edge in graph.edges if labels.get(edge)]
    if not edges:
        return _Arrangement(centres, _routes(graph, centres, bends, widths), {})
    sizes = [[_text_width(labels[edge], _LABEL_SIZE) + 0.04, _LABEL_HEIGHT] for edge in edges]
    extent, tried = np.ptp(list(centres.values()), axis=0).max(), []
    for room in _ROOM_FOR_LABELS:
        moved = {node: room * centre for node, centre in centres.items()}
        on_the_way = {edge: [room * bend for bend in points] for edge, points in bends.items()}
        routes = _routes(graph, moved, on_the_way, widths)
        boxes = np.array(
            [[centre, [widths[node] / 2, _HEIGHT / 2]] for node, centre in moved.items()]
        )
        others = [route for edge, route in routes.items() if not labels.get(edge)]
        spots, n_covered, n_crossed = label_positions(
            [routes[e] for e in edges], np.array(sizes) / 2, others, boxes
        )
        tried.append(
            (
                (n_covered, n_crossed),
                _Arrangement(moved, routes, dict(zip(edges, spots, strict=True))),
            )
        )
        if not n_crossed or room * extent > (_LARGEST_FIGURE if n_covered else _PAGE):
            break
    return min(tried, key=itemgetter(0))[1]


def _routes(
    graph: "Graph",
    centres: Mapping[str, Floats],
    bends: Mapping[Edge, list[Floats]],
    widths: Mapping[str, float],
) -> dict[Edge, Floats]:
    """Return closely spaced points along each edge, from the rim of one node to the other's."""
    halves = np.array([[widths[node], _HEIGHT] for node in centres]) / 2
    middles = np.array(list(centres.values()))
    joined = {canonical(parent, "--", child) for parent, child in graph.directed}
    routes = {}
    for edge in graph.edges:
        left, mark, right = edge
        if bends.get(edge):
            route = _curve(np.array([centres[left], *bends[edge], centres[right]]))
        else:
            may_be_straight = mark != "<->" and canonical(*edge) not in joined
            others = np.array([node not in (left, right) for node in centres])
            arcs = _arcs(centres[left], centres[right], middles.mean(axis=0), may_be_straight)
            route = _clearest_route(arcs, middles[others], halves[others])
        outside = np.ones(len(route), dtype=bool)
        for end in (left, right):
            outside &= _is_outside(route - centres[end], widths[end], end in graph.covariates)
        routes[edge] = route[outside] if outside.sum() > 3 else route
    return routes


def _text_width(text: str, size: float = _FONT_SIZE) -> float:
    plain = text.replace("$", "S").replace(" ", "i")
    return float(TextPath((0, 0), plain, size=size).get_extents().width) / 72


def _arcs(start: Floats, end: Floats, centre: Floats, may_be_straight: bool) -> Iterator[Floats]:
    """Yield routes for an edge, the best-looking first, which bulge away from `centre`."""
    chord = end - start
    middle = (start + end) / 2
    length = np.linalg.norm(chord) + 1e-9
    normal = np.array([-chord[1], chord[0]]) / length
    bulge = (
        np.copysign(max(0.3 + 0.12 * length, 0.25 * length), normal @ (middle - centre + 1e-6))
        * normal
    )
    for size in (0, 0.25, -0.25, *_BULGES) if may_be_straight else _BULGES:
        yield _curve(np.array([start, middle + size * bulge, end]))


def _clearest_route(routes: Iterable[Floats], middles: Floats, halves: Floats) -> Floats:
    """Return the first route that passes behind no node, or else the one least hidden.

    An edge that passes behind a node looks like two edges of that node.
    """
    tried = []
    for route in routes:
        hidden = (np.abs(route[::4, None] - middles) < halves + 0.02).all(axis=-1).sum()
        if not hidden:
            return route
        tried.append((hidden, route))
    return min(tried, key=itemgetter(0))[1]


def _curve(points: Floats) -> Floats:
    """Return closely spaced points on a smooth curve through these points."""
    from scipy.interpolate import CubicSpline, PchipInterpolator

    along = np.cumsum([0.0, *(np.linalg.norm(b - a) + 1e-9 for a, b in pairwise(points))])
    spline = CubicSpline if len(points) == 3 else PchipInterpolator
    return np.asarray(spline(along, points)(np.linspace(0, along[-1], int(100 * along[-1]) + 4)))


def _is_outside(offsets: Floats, width: float, square: bool) -> np.ndarray:
    """Return whether each point, given by its offset from a node's centre, is outside it."""
    x, y = np.abs(offsets).T
    if square:
        return np.asarray((x > width / 2) | (y > _HEIGHT / 2))
    return np.asarray(np.hypot(np.maximum(x - (width - _HEIGHT) / 2, 0), y) > _HEIGHT / 2)


def _as_path(route: Floats) -> Path:
    # Arrowheads follow the end segments, which must be longer than a line is wide.
    count = max(2, len(route) // 7)
    return Path(route[np.linspace(0, len(route) - 1, count).astype(int)])
