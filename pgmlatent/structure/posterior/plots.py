"""Plots of a posterior over graphs."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pgmlatent.graph import Graph
from pgmlatent.graph.drawing import captioned, draw
from pgmlatent.structure.indexed_graph import EdgeMove, IndexedGraph
from pgmlatent.structure.nodes import with_edges

_CAPTION = (
    "Probability of an edge in either direction. A head\n"
    "marks a direction that the data or constraints fix."
)
_FAINTEST = 0.15
_INCHES_PER_NODE, _LARGEST_SIDE = 0.24, 24.0
_MOST_NODES_WITH_NUMBERS, _LEAST_NUMBER = 40, 0.095
_LONGEST_LABEL = 32


def plot_graph(empty_graph: Graph, edges: pd.DataFrame) -> Figure:
    """Draw these rows of `StructurePosterior.edges`."""
    nodes = empty_graph.nodes
    drawn = IndexedGraph.of(empty_graph, nodes)
    shares, headless = {}, set()
    is_compelled = edges["compelled"] > edges["adjacent"] / 2
    # The arrows go first, so that an edge without a head gives way if they would form a cycle.
    for has_head in (True, False):
        for (parent, child), share in edges["adjacent"][is_compelled == has_head].items():
            closes_cycle = nodes.index(child) in drawn.ancestors(nodes.index(parent))
            edge = (child, "->", parent) if closes_cycle else (parent, "->", child)
            drawn = drawn.after(EdgeMove(nodes.index(edge[0]), "->", nodes.index(edge[2])))
            shares[edge] = share
            if closes_cycle or not has_head:
                headless.add(edge)
    axes = draw(
        with_edges(empty_graph, nodes, shares),
        None,
        {edge: f"{share:.2f}" for edge, share in shares.items()},
        headless,
        {edge: max(share, _FAINTEST) for edge, share in shares.items()},
    )
    return captioned(axes, _CAPTION)


def plot_matrix(probabilities: pd.DataFrame) -> Figure:
    n, values = len(probabilities), probabilities.to_numpy()
    labels = [
        name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"
        for name in probabilities.index
    ]
    side = float(np.clip(_INCHES_PER_NODE * n, 2.5, _LARGEST_SIDE))
    size = min(9, 50 * side / n)
    margin = 0.5 + size / 125 * max(map(len, labels))
    figure, ax = plt.subplots(figsize=(side + margin + 1, side + margin), layout="constrained")
    image = ax.imshow(values, cmap="Blues", vmin=0, vmax=1)
    ax.set_xticks(range(n), labels, rotation=90, size=size, parse_math=False)
    ax.set_yticks(range(n), labels, size=size, parse_math=False)
    ax.set(xlabel="child", ylabel="parent")
    ax.grid(False)
    if n <= _MOST_NODES_WITH_NUMBERS:
        for parent, child in np.argwhere(values >= _LEAST_NUMBER):
            value = values[parent, child]
            text = "1" if value >= 0.995 else f"{value:.2f}"[1:]
            colour = "white" if value > 0.6 else "black"
            ax.text(child, parent, text, ha="center", va="center", size=7, color=colour)
    figure.colorbar(image, label="probability of the edge", shrink=min(1, 3 / side))
    return figure
