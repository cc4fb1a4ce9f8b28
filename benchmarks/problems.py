"""Beal and Ghahramani's case study (Bayesian Analysis, 2006), and where reference data lie."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import pgmlatent as pgl

SIZES = [10, 20, 40, 80, 110, 160, 230, 320, 400, 430, 480, 560, 640, 800, 960, 1120, 1280, 2560]
SIZES += [5120, 10240]
ITEMS = ["y1", "y2", "y3", "y4"]

GRAPHS = pgl.bipartite_structures({"s1": 2, "s2": 2}, dict.fromkeys(ITEMS, 5))
TRUTH = next(
    position
    for position, graph in enumerate(GRAPHS)
    if (set(graph.children("s1")), set(graph.children("s2"))) == ({*ITEMS[:3]}, {*ITEMS[1:]})
)
MODELS = {str(position): pgl.DiscreteNetwork(graph) for position, graph in enumerate(GRAPHS)}


def simulated(seed: int) -> pd.DataFrame:
    """The largest data set, from the true structure with tables drawn from the prior."""
    graph, rng = GRAPHS[TRUTH], np.random.default_rng(seed)
    tables = {
        node: rng.dirichlet(np.ones(5 if node in ITEMS else 2), [2] * len(graph.parents(node)))
        for node in graph.nodes
    }
    return pgl.DiscreteNetwork(graph, tables=tables).simulate(SIZES[-1], random_seed=rng)[ITEMS]


def reference() -> Path:
    if not (folder := os.environ.get("PGMLATENT_REFERENCE_DATA")):
        sys.exit("Set PGMLATENT_REFERENCE_DATA to the folder of reference data.")
    return Path(folder)
