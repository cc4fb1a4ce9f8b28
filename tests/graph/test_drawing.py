from itertools import combinations

import matplotlib.pyplot as plt
import pytest
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from pgmlatent import Graph


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "text",
    [
        "a",
        "H [latent]; age [covariate]; age -> H -> {A B C}; age -> C; A <-> B",
        "a <-> b <-> c; a <-> c",
        "a -- b -- c -- d -- a",
        "a -- b -- c; d -- e; f; g",
        "pdag { a -- b -> c <- d }",
        'a [pos="0,0"]; b [pos="1,0"]; c [pos="0.5,1"]; a -> b -> c',
        'a [pos="0,0"]; b [pos="0,0"]; a -> b',
        'a [pos="left"]; a -> b',
        r'"$\\x$" -> {"a very long name for a node" " " "two' + '\nlines"}',
    ],
)
def test_every_node_and_edge_is_drawn_and_no_nodes_overlap(text):
    graph = Graph(text)
    ax = graph.plot()
    ax.figure.canvas.draw()
    boxes = [p.get_window_extent() for p in ax.patches if isinstance(p, FancyBboxPatch)]
    assert sorted(label.get_text() for label in ax.texts) == sorted(graph.nodes)
    assert sum(isinstance(patch, FancyArrowPatch) for patch in ax.patches) == len(graph.edges)
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_parents_lie_above_children_in_the_given_axes():
    graph, (_, ax) = Graph("a -> b -> d; a -> c -> e -> d"), plt.subplots()
    assert graph.plot(ax=ax) is ax
    height = {label.get_text(): label.get_position()[1] for label in ax.texts}
    assert all(height[parent] > height[child] for parent, child in graph.directed)


def test_notebooks_get_a_picture_of_a_small_graph_and_no_stray_figure():
    assert Graph("a -> b")._repr_png_().startswith(b"\x89PNG")
    assert not plt.get_fignums()
    assert Graph()._repr_png_() is None
    assert Graph(" ".join(f"x{i}" for i in range(81)))._repr_png_() is None


@pytest.mark.parametrize(
    "text",
    [
        "f -> {g x1 x2 x3}; g -> {y1 y2 y3}; x1 <-> y1",
        'a [pos="0,0"]; b [pos="1,0"]; c [pos="2,0"]; a -> b -> c; a -> c',
        "pdag { a -- b -> c <- d; a -- d }",
    ],
)
def test_edges_go_around_nodes(text):
    patches = Graph(text).plot().patches
    boxes = [
        patch.get_bbox().padded(-0.07) for patch in patches if isinstance(patch, FancyBboxPatch)
    ]
    paths = [patch.get_path() for patch in patches if isinstance(patch, FancyArrowPatch)]
    points = [point for path in paths for point in path.vertices[path.codes != path.CLOSEPOLY]]
    assert not any(box.contains(*point) for point in points for box in boxes)
