"""The prior of a state-space model, over points whose entries are independent.

An entry stands for a standard normal value, or for the log of a chi-distributed one. A coefficient
is a value times its deviation. The root of a covariance's block is D W^-1, for D the root of its
scale and W Bartlett's lower triangle of values.

Where the states can be rotated freely, they are taken in `symmetry.canonical` form. Reducing
independent normals to that form leaves them independent, but for a chi-distributed weight in each
row (Dumitriu and Edelman 2002), so the evidence is the same and the posterior has no rings.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.compiled import inner_kernel, kernel
from pgmlatent.core.likelihood import Likelihood
from pgmlatent.evidence.density import CompiledDensity, Coordinates
from pgmlatent.sequences.linear import symmetry
from pgmlatent.sequences.linear.unknowns import Unknowns


class Chart(NamedTuple):
    """For each entry: its place in the flat vector, its unit, and its chi's degrees or zero.

    The coefficients come first, and then a lower triangle, by rows, for each of `sizes`.
    """

    fixed: Floats
    places: Integers
    units: Floats
    degrees: Floats
    sizes: Integers
    n_coefficients: int
    log_constant: float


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
    halves = np.concatenate(degrees) / 2
    constant = sum(
        (1 - h) * math.log(2) - math.lgamma(h) if h else -math.log(2 * math.pi) / 2 for h in halves
    )
    sizes = np.array([len(block.rows) for block in unknowns.blocks], np.int64)
    return Chart(
        unknowns.fixed,
        np.concatenate(places),
        np.concatenate(units),
        2 * halves,
        sizes,
        len(places[0]),
        float(constant),
    )


def density(chart: Chart, likelihood: Likelihood) -> CompiledDensity:
    coordinates = Coordinates(parameters_at, differentiate, chart)
    return CompiledDensity(likelihood, coordinates, len(chart.places), partial(draw, chart))


def draw(chart: Chart, rng: np.random.Generator, n: int) -> Floats:
    points, is_chi = rng.standard_normal((n, len(chart.places))), chart.degrees > 0
    points[:, is_chi] = np.log(rng.chisquare(chart.degrees[is_chi], (n, is_chi.sum()))) / 2
    return points


def flats(chart: Chart, points: Floats) -> Floats:
    """Leading axes are kept."""
    result = np.empty((*points.shape[:-1], len(chart.fixed)))
    for own in np.ndindex(points.shape[:-1]):
        parameters_at(chart, np.ascontiguousarray(points[own]), result[own])
    return result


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


@kernel
def parameters_at(chart: Chart, point: Floats, parameters: Floats) -> float:
    """Return the log prior: the sum of degrees x - value^2 / 2, and a constant."""
    values, total = _values(chart, point), chart.log_constant
    for i in range(len(point)):
        total += chart.degrees[i] * point[i] - values[i] ** 2 / 2
    for i in range(len(parameters)):
        parameters[i] = chart.fixed[i]
    first = chart.n_coefficients
    for d in chart.sizes:
        _invert(values[first:], d)
        first += d * (d + 1) // 2
    for i in range(len(point)):
        parameters[chart.places[i]] = chart.units[i] * values[i]
    return total


@kernel
def differentiate(
    chart: Chart, point: Floats, parameters: Floats, slopes: Floats, beta: float, gradient: Floats
) -> None:
    """For V = W^-1, the slope in W is -V' (the slope in V) V'."""
    values, first = _values(chart, point), chart.n_coefficients
    for i in range(len(point)):
        gradient[i] = beta * chart.units[i] * slopes[chart.places[i]]
    for d in chart.sizes:
        inverse, half = np.zeros((d, d)), np.zeros((d, d))
        for a in range(d):
            for b in range(a + 1):
                i = first + a * (a + 1) // 2 + b
                inverse[a, b] = parameters[chart.places[i]] / chart.units[i]
        for a in range(d):
            for b in range(a + 1):
                for m in range(a + 1):
                    half[m, b] += inverse[a, m] * gradient[first + a * (a + 1) // 2 + b]
        for a in range(d):
            for b in range(a + 1):
                gradient[first] = 0.0
                for m in range(b + 1):
                    gradient[first] -= half[a, m] * inverse[b, m]
                first += 1
    for i in range(len(point)):
        gradient[i] -= values[i]
        if chart.degrees[i]:
            gradient[i] = chart.degrees[i] + gradient[i] * values[i]


@inner_kernel
def _values(chart: Chart, point: Floats) -> Floats:
    values = np.empty(len(point))
    for i in range(len(point)):
        values[i] = np.exp(point[i]) if chart.degrees[i] else point[i]
    return values


@inner_kernel
def _invert(triangle: Floats, d: int) -> None:
    """In place, for a lower triangle that is stored by rows."""
    for a in range(d):
        row = a * (a + 1) // 2
        for b in range(a):
            total = 0.0
            for m in range(b, a):
                total -= triangle[row + m] * triangle[m * (m + 1) // 2 + b]
            triangle[row + b] = total / triangle[row + a]
        triangle[row + a] = 1 / triangle[row + a]
