"""Drawing a graph with matplotlib alone."""

import io
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path
from matplotlib.textpath import TextPath

from pgmlatent.core.arrays import Floats
from pgmlatent.graph.layout import layout
from pgmlatent.graph.spec import canonical

if TYPE_CHECKING:
    from pgmlatent.graph.graph import Graph

_FONT_SIZE = 11
_HEIGHT = 0.42
_MARGIN = 0.1
_LARGEST_FIGURE = 30.0
_ARROWS = {"->": "-|>", "<->": "<|-|>", "--": "-"}
_INK = "#263238"


def png(graph: "Graph") -> bytes:
    figure, picture = Figure(), io.BytesIO()
    _paint(graph, figure.add_axes((0, 0, 1, 1)), resize=True)
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()


def draw(graph: "Graph", ax: Axes | None) -> Axes:
    if ax is not None:
        return _paint(graph, ax, resize=False)
    import matplotlib.pyplot as plt

    return _paint(graph, plt.figure().add_axes((0, 0, 1, 1)), resize=True)


def _paint(graph: "Graph", ax: Axes, *, resize: bool) -> Axes:
    ax.set_axis_off()
    if not graph.nodes:
        return ax
    widths = {node: max(_HEIGHT, _text_width(node) + 0.26) for node in graph.nodes}
    centres, bends = layout(graph, widths)
    joined = {canonical(parent, "--", child) for parent, child in graph.directed}
    routes = {}
    for edge in graph.edges:
        left, mark, right = edge
        through = bends.get(edge, [])
        in_the_way = mark == "--" and _passes_a_node(centres, left, right)
        if mark == "<->" or in_the_way or (mark == "--" and canonical(*edge) in joined):
            through = [_arc_top(centres, left, right)]
        routes[edge] = _curve(np.array([centres[left], *through, centres[right]]))

    halves = np.array([[widths[node], _HEIGHT] for node in centres]) / 2
    middles = np.array(list(centres.values()))
    points = np.vstack([middles - halves, middles + halves, *routes.values()])
    low, high = points.min(axis=0) - _MARGIN, points.max(axis=0) + _MARGIN
    figure = ax.get_figure(root=True)
    assert isinstance(figure, Figure)
    if resize:
        figure.set_size_inches(*(high - low) * min(1, _LARGEST_FIGURE / (high - low).max()))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    zoom = min(np.array(ax.get_position().size) * figure.get_size_inches() / (high - low))
    ax.set_aspect("equal")

    square = set(graph.covariates)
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
        ax.text(x, y, node, ha="center", va="center", size=_FONT_SIZE * zoom, parse_math=False)
    for (left, mark, right), route in routes.items():
        outside = np.ones(len(route), dtype=bool)
        for end in (left, right):
            outside &= _is_outside(route - centres[end], widths[end], end in square)
        arrow = FancyArrowPatch(
            path=_as_path(route[outside] if outside.sum() > 3 else route),
            arrowstyle=_ARROWS[mark],
            mutation_scale=12 * zoom,
            color="#a23b3b" if mark == "<->" else _INK,
            linewidth=zoom,
            zorder=1,
        )
        ax.add_patch(arrow)
    return ax


def _text_width(text: str) -> float:
    plain = text.replace("$", "S").replace(" ", "i")
    return float(TextPath((0, 0), plain, size=_FONT_SIZE).get_extents().width) / 72


def _passes_a_node(centres: dict[str, Floats], left: str, right: str) -> bool:
    line = np.linspace(centres[left], centres[right], 50)
    others = [centre for node, centre in centres.items() if node not in (left, right)]
    return any(np.linalg.norm(line - centre, axis=1).min() < _HEIGHT / 2 for centre in others)


def _arc_top(centres: dict[str, Floats], left: str, right: str) -> Floats:
    """The middle of an arc that bulges away from the centre of the drawing."""
    chord, middle = centres[right] - centres[left], (centres[left] + centres[right]) / 2
    length = np.linalg.norm(chord) + 1e-9
    normal = np.array([-chord[1], chord[0]]) / length
    outward = middle - np.mean(list(centres.values()), axis=0) + 1e-6
    return np.asarray(middle + np.copysign(0.3 + 0.12 * length, normal @ outward) * normal)


def _curve(points: Floats) -> Floats:
    from scipy.interpolate import CubicSpline, PchipInterpolator

    along = np.cumsum([0.0, *(np.linalg.norm(b - a) + 1e-9 for a, b in pairwise(points))])
    spline = CubicSpline if len(points) == 3 else PchipInterpolator
    return np.asarray(spline(along, points)(np.linspace(0, along[-1], int(100 * along[-1]) + 4)))


def _is_outside(offsets: Floats, width: float, square: bool) -> np.ndarray:
    x, y = np.abs(offsets).T
    if square:
        return np.asarray((x > width / 2) | (y > _HEIGHT / 2))
    return np.asarray(np.hypot(np.maximum(x - (width - _HEIGHT) / 2, 0), y) > _HEIGHT / 2)


def _as_path(route: Floats) -> Path:
    # Arrowheads follow the end segments, which must be longer than a line is wide.
    count = max(2, len(route) // 7)
    return Path(route[np.linspace(0, len(route) - 1, count).astype(int)])
