"""Exact posteriors over the graphs of a few nodes, worked out without the library."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.special import gammaln, logsumexp, multigammaln, softmax

import pgmlatent as pgl
from tests.structure.problems import all_dags


def sample(data, **options):
    defaults = {"random_seed": 0, "progressbar": False, "tune": 100, "chains": 2}
    return pgl.sample_structures(data, **defaults | options)


def graphs_of(nodes):
    """As matrices (graphs, parent, child)."""
    return np.array(
        [[[(a, b) in edges for b in nodes] for a in nodes] for edges in all_dags(list(nodes))]
    )


def families_of(graph):
    return [(tuple(np.flatnonzero(column)), node) for node, column in enumerate(graph.T)]


def completions(data, values):
    """Every way to fill the blanks of column i from `values[i]`, as (completions, rows, nodes)."""
    cells = data.to_numpy(float)
    rows, columns = np.nonzero(np.isnan(cells))
    choices = np.array(list(product(*(values[column] for column in columns))))
    filled = np.tile(cells, (len(choices), 1, 1))
    filled[:, rows, columns] = choices
    return filled


def dirichlet_family(sizes, strength):
    """BDeu or, without a strength, K2."""

    def score(tables, parents, node):
        members = [*parents, node]
        shape = np.array(sizes)[members]
        cells = np.ravel_multi_index(tuple(tables[..., members].astype(int).T), shape).T
        counts = (cells[..., None] == np.arange(shape.prod())).sum(axis=1)
        counts = counts.reshape(len(tables), -1, shape[-1])
        a = strength / shape.prod() if strength else 1
        by_row = gammaln(shape[-1] * a) - gammaln(shape[-1] * a + counts.sum(axis=-1))
        return by_row.sum(axis=1) + (gammaln(a + counts) - gammaln(a)).sum(axis=(1, 2))

    return score


def bge_family(strength):
    """A ratio of the marginal likelihoods of subsets, as in Kuipers, Moffa and Heckerman (2014)."""

    def subset(tables, members):
        if not members:
            return 0.0
        x, size, n = tables[..., members], len(members), tables.shape[1]
        t, degrees = strength**2 / (strength + 1), strength + 1 + size
        means = x.mean(axis=1, keepdims=True)
        posterior = t * np.eye(size) + (x - means).mT @ (x - means)
        posterior += n * strength / (n + strength) * means.mT @ means
        return (
            size / 2 * np.log(strength / (n + strength) / np.pi**n)
            + multigammaln((n + degrees) / 2, size)
            - multigammaln(degrees / 2, size)
            + degrees * size / 2 * np.log(t)
            - (n + degrees) / 2 * np.linalg.slogdet(posterior)[1]
        )

    return lambda tables, parents, node: (
        subset(tables, [*parents, node]) - subset(tables, [*parents])
    )


def log_evidences(graphs, tables, score):
    """Of each graph, summed over the completed tables."""
    needed = {family for graph in graphs for family in families_of(graph)}
    local = {family: score(tables, *family) for family in needed}
    return np.array([logsumexp(sum(map(local.get, families_of(graph)))) for graph in graphs])


def posterior(graphs, logs, edge_odds):
    return softmax(logs + graphs.sum(axis=(1, 2)) * np.log(edge_odds))


def largest_edge_z(found, expected):
    """Over the edges, in standard errors from 40 batches of draws."""
    arrows = found.trace.graphs.adjacency_matrix.values
    batches = arrows.reshape(40, -1, *arrows.shape[2:]).mean(axis=1)
    independent = expected * (1 - expected).clip(0) / (arrows.shape[0] * arrows.shape[1])
    errors = np.sqrt(np.maximum(batches.var(axis=0, ddof=1) / 40, independent))
    return (abs(batches.mean(axis=0) - expected) / np.maximum(errors, 1e-9)).max()


def small_table(n_blanks=6, n_rows=24, seed=0):
    """Three dependent columns with 2, 3 and 2 states. The first row has two of the blanks."""
    rng = np.random.default_rng(seed)
    a = rng.integers(2, size=n_rows)
    b = np.where(rng.random(n_rows) < 0.6, a, rng.integers(3, size=n_rows))
    c = np.where(rng.random(n_rows) < 0.5, b > 0, rng.integers(2, size=n_rows))
    data = pd.DataFrame({"a": a, "b": b, "c": c}, dtype=float)
    for blank in range(n_blanks):
        data.iloc[max(blank - 1, 0), blank % 3] = np.nan
    return data
