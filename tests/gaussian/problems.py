"""Networks with known parameters, and their joint normal by plain linear algebra."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import multivariate_normal

import pgmlatent as pgl

MODELS = Path(__file__).parents[2] / "models"
DEMOCRACY = pgl.read_graph(MODELS / "democracy.lav")
THREE_FACTORS = pgl.read_graph(MODELS / "three_factors.txt")


def table(reference, name):
    return pd.read_csv(reference / "tables" / f"{name.removesuffix('.csv')}.csv")


def values(reference, name):
    return json.loads((reference / "values" / f"{name}.json").read_text())


def graph_text(nodes, directed, bidirected):
    edges = [*map(" -> ".join, directed), *map(" <-> ".join, bidirected)]
    return "; ".join([*nodes, *edges])


def blanked(data, share, seed=0):
    return data.mask(np.random.default_rng(seed).random(data.shape) < share)


class Example(NamedTuple):
    """`free` is the graph, and `network` the same with every value fixed. Nodes are v0, v1..."""

    free: pgl.GaussianNetwork
    network: pgl.GaussianNetwork
    data: pd.DataFrame
    means: np.ndarray
    covariance: np.ndarray

    def cells(self, row):
        names = [f"v{i}" for i in range(len(self.covariance))]
        return self.data.reindex(columns=names).to_numpy()[row]

    def log_likelihood(self, row):
        cells = self.cells(row)
        if not (seen := ~np.isnan(cells)).any():
            return 0.0
        normal = multivariate_normal(self.means[row, seen], self.covariance[np.ix_(seen, seen)])
        return normal.logpdf(cells[seen])

    def given(self, row, ignoring=None):
        """Every node's mean and covariance."""
        cells = self.cells(row)
        seen = ~np.isnan(cells) & (np.arange(len(cells)) != ignoring)
        gain = self.covariance[:, seen] @ np.linalg.inv(self.covariance[np.ix_(seen, seen)])
        mean = self.means[row] + gain @ (cells - self.means[row])[seen]
        return mean, self.covariance - gain @ self.covariance[seen]


def random_example(seed, n_rows=12, p=5):
    """v0 is latent, x is a covariate, and a quarter of the other cells are blank."""
    rng = np.random.default_rng(seed)
    slopes = np.tril(rng.normal(size=(p, p)) * (rng.random((p, p)) < 0.4), -1)
    slopes[1, 0] = 1
    errors = np.tril(rng.uniform(-0.3, 0.3, (p, p)) * (rng.random((p, p)) < 0.4), -1)
    errors += errors.T + np.diag(rng.uniform(1.2, 2, p))
    intercepts, on_x = rng.normal(size=(2, p)) * (np.arange(p) > 0)
    parts = {"v0 [latent]; x [covariate]": ""}
    for i in range(p):
        parts[f"v{i}"] = f"[variance={errors[i, i]}, intercept={intercepts[i]}]"
        if on_x[i]:
            parts[f"x -> v{i}"] = f"[beta={on_x[i]}]"
        for j in range(i):
            if slopes[i, j]:
                parts[f"v{j} -> v{i}"] = f"[beta={slopes[i, j]}]"
            if errors[i, j]:
                parts[f"v{j} <-> v{i}"] = f"[covariance={errors[i, j]}]"
    reach, x = np.linalg.inv(np.eye(p) - slopes), rng.normal(3, 1, n_rows)
    means, covariance = (intercepts + np.outer(x, on_x)) @ reach.T, reach @ errors @ reach.T
    cells = means + rng.multivariate_normal(np.zeros(p), covariance, n_rows)
    data = pd.DataFrame(cells[:, 1:], columns=[f"v{i}" for i in range(1, p)])
    return Example(
        pgl.GaussianNetwork("; ".join(parts)),
        pgl.GaussianNetwork("; ".join(map(" ".join, parts.items()))),
        blanked(data, 0.25, seed).assign(x=x),
        means,
        covariance,
    )


def one_factor(n_rows=200, seed=0):
    """Four indicators of `f`, which is left out."""
    rng = np.random.default_rng(seed)
    cells = rng.normal(size=(n_rows, 1)) * [1, 0.8, 1.2, -0.7] + rng.normal(0, 0.7, (n_rows, 4))
    return pd.DataFrame(cells + np.array([0, 1, 5, -2]), columns=list("abcd"))
