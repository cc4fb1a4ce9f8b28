"""Bollen's democracy model as a careful user would write it in PyMC, under our default prior."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

ITEMS = ["x1", "x2", "x3", *(f"y{i}" for i in range(1, 9))]
NODES = [*ITEMS, "ind60", "dem60", "dem65"]
MARKERS = {"ind60": "x1", "dem60": "y1", "dem65": "y5"}
EDGES = [("ind60", "x2"), ("ind60", "x3"), ("ind60", "dem60"), ("ind60", "dem65")]
EDGES += [("dem60", child) for child in ("y2", "y3", "y4", "dem65")]
EDGES += [("dem65", child) for child in ("y6", "y7", "y8")]
PAIRS = [("y1", "y5"), ("y2", "y6"), ("y3", "y7"), ("y4", "y8"), ("y2", "y4"), ("y6", "y8")]


def places(pairs: list[tuple[str, str]]) -> np.ndarray:
    return np.array([[NODES.index(node) for node in pair] for pair in pairs]).T


def model(data: pd.DataFrame) -> pm.Model:
    """The factors are integrated out, and the rows enter by their mean and covariance."""
    n, k, p = len(data), len(ITEMS), len(NODES)
    sizes = data[[MARKERS.get(node, node) for node in NODES]].std(ddof=0).to_numpy()
    (parents, children), (left, right) = places(EDGES), places(PAIRS)
    degrees = np.bincount([*left, *right], minlength=p)
    markers = np.zeros((p, p))
    markers[tuple(places([*MARKERS.items()])[::-1])] = 1
    with pm.Model() as built:
        slopes = pm.Normal("slopes", 0, sizes[children] / sizes[parents], initval=np.ones(11))
        shifts = pm.Normal("shifts", 0, 5 * sizes[:k])
        log_sds = pm.Flat("log_sds", shape=p, initval=np.log(sizes / 2))
        links = pm.Uniform("links", -1, 1, shape=len(PAIRS))
        correlation = pt.eye(p)[left, right].set(links)[right, left].set(links)
        errors = correlation * pt.exp(log_sds[:, None] + log_sds)
        pm.Deterministic("variances", pt.diag(errors))
        pm.Deterministic("covariances", errors[left, right])

        # The G-inverse Wishart's density, and the Jacobian of the deviations and correlations.
        root = pt.linalg.cholesky(errors)
        solved = pt.linalg.solve_triangular(root, np.diag(sizes * 0.4**0.5), lower=True)
        prior = -2 * (2 + degrees) @ pt.log(pt.diag(root)) - (solved**2).sum() / 2
        pm.Potential("errors", prior + (2 + degrees) @ log_sds)

        paths = pt.as_tensor(markers)[children, parents].set(slopes)
        reach = pt.linalg.solve(np.eye(p) - paths, np.eye(p))[:k]
        root = pt.linalg.cholesky(reach @ errors @ reach.T)
        spread = pt.concatenate([np.linalg.cholesky(data[ITEMS].cov(ddof=0)), shifts[:, None]], 1)
        solved = pt.linalg.solve_triangular(root, spread, lower=True)
        pm.Potential("rows", -n * (pt.log(pt.diag(root)).sum() + (solved**2).sum() / 2))
    return built
