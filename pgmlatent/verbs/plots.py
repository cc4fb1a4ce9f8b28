"""Parameters as heat maps."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

_MOST_PANELS, _MOST_WRITTEN, _ACROSS = 12, 10, 3


def plot_matrices(matrices: Mapping[str, pd.DataFrame]) -> Figure:
    """A heat map of each, with its numbers if they are few."""
    shown = list(matrices.items())[:_MOST_PANELS]
    across, down = min(len(shown), _ACROSS), -(-len(shown) // _ACROSS)
    figure, axes = plt.subplots(
        down, across, figsize=(3.6 * across, 3 * down), layout="constrained", squeeze=False
    )
    for ax in axes.flat[len(shown) :]:
        ax.remove()
    for ax, (name, matrix) in zip(axes.flat, shown, strict=False):
        reach = abs(values := matrix.to_numpy()).max() or 1
        image = ax.imshow(values, cmap="RdBu", vmin=-1.6 * reach, vmax=1.6 * reach, aspect="auto")
        ax.set_title(name, parse_math=False)
        for axis, labels in ((ax.yaxis, matrix.index), (ax.xaxis, matrix.columns)):
            every = -(-len(labels) // (2 * _MOST_WRITTEN))
            axis.set_ticks(range(0, len(labels), every), labels[::every].map(str), parse_math=False)
            axis.set_label_text(str(labels.name or "").replace("_", " "), parse_math=False)
        if max(values.shape) > _MOST_WRITTEN:
            figure.colorbar(image)
            continue
        for (row, column), value in np.ndenumerate(values):
            text = f"{value:.2f}" if 0.05 < reach < 100 else f"{value:.3g}"
            ax.text(column, row, text, ha="center", va="center", size=min(10, 50 / values.shape[1]))
    return figure
