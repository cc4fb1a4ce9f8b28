"""The prior of a state-space model, as a `Chart`.

Where the states can be rotated freely, they are taken in `symmetry.canonical` form. Reducing
independent normals to that form leaves them independent, but for a chi-distributed weight in each
row (Dumitriu and Edelman 2002), so the evidence is the same and the posterior has no rings.
"""

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.sequences.linear import symmetry
from pgmlatent.sequences.linear.unknowns import Unknowns
from pgmlatent.verbs.chart import Chart, normalised


def chart_of(unknowns: Unknowns) -> Chart:
    unknowns.require_prior()
    form, by_place = unknowns.form, np.zeros(unknowns.form.size)
    if unknowns.can_rotate:
        rows = np.vstack([form.places["observation"][0], form.places["transition"][:-1]])
        by_place[rows] = np.diag(np.arange(form.n, 0, -1)) - np.tri(form.n, k=-1).T
    is_kept = by_place[unknowns.places] >= 0
    places, units = [unknowns.places[is_kept]], [unknowns.deviations[is_kept]]
    degrees = [by_place[places[0]]]
    for block in unknowns.blocks:
        row, column = np.tril_indices(len(block.rows))
        places.append(block.places[row, column])
        units.append(np.sqrt(block.scale[row]))
        degrees.append((unknowns.delta + row) * (row == column))
    sizes = np.array([len(block.rows) for block in unknowns.blocks], np.int64)
    return normalised(
        unknowns.fixed,
        np.concatenate(places),
        np.concatenate(units),
        np.concatenate(degrees),
        sizes,
    )


def point_of(chart: Chart, unknowns: Unknowns, flat: Floats) -> Floats:
    flat = symmetry.canonical(unknowns.form, flat) if unknowns.can_rotate else flat
    values = [(flat[chart.places] / chart.units)[: chart.n_coefficients]]
    for block in unknowns.blocks:
        standard = unknowns.covariance(flat, block) / np.sqrt(np.outer(block.scale, block.scale))
        root = np.linalg.cholesky(standard + 1e-6 * np.diag(np.diag(standard) + 1))
        values.append(np.linalg.inv(root)[np.tril_indices(len(root))])
    point, is_chi = np.concatenate(values), chart.degrees > 0
    point[is_chi] = np.log(np.maximum(point[is_chi], 1e-12))
    return point


def tilt(chart: Chart, delta: float) -> Floats:
    """The slopes to add to the log prior, for a density over the matrices and not over points."""
    powers = np.repeat(delta + 2 * chart.sizes, chart.sizes * (chart.sizes + 1) // 2)
    return (np.append(np.zeros(chart.n_coefficients), powers) - chart.degrees) * (chart.degrees > 0)
