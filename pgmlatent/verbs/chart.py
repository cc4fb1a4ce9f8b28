"""A prior of normal coefficients and inverse Wishart covariances, over independent entries.

An entry stands for a standard normal value, or for the log of a chi-distributed one. A coefficient
is its centre plus a value times its deviation. The root of a covariance is D W^-1, for D the root
of its scale and W Bartlett's lower triangle of values.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.compiled import inner_kernel, kernel
from pgmlatent.core.likelihood import Likelihood
from pgmlatent.evidence.density import CompiledDensity, Coordinates


class Chart(NamedTuple):
    """For each entry: its place in the flat vector, its unit, and its chi's degrees or zero.

    The coefficients come first, and then a lower triangle, by rows, for each of `sizes`.
    `fixed` is the flat vector in which every value is zero.
    """

    fixed: Floats
    places: Integers
    units: Floats
    degrees: Floats
    sizes: Integers
    n_coefficients: int
    log_constant: float


def normalised(
    fixed: Floats, places: Integers, units: Floats, degrees: Floats, sizes: Integers
) -> Chart:
    constant = sum(
        (1 - h) * math.log(2) - math.lgamma(h) if h else -math.log(2 * math.pi) / 2
        for h in degrees / 2
    )
    n_coefficients = len(places) - int(sizes @ (sizes + 1)) // 2
    return Chart(fixed, places, units, degrees, sizes, n_coefficients, float(constant))


def curvatures(chart: Chart) -> Floats:
    return np.where(chart.degrees > 0, 2 * chart.degrees, 1)


def density(chart: Chart, likelihood: Likelihood) -> CompiledDensity:
    coordinates = Coordinates(parameters_at, differentiate, chart)
    return CompiledDensity(likelihood, coordinates, len(chart.places), partial(draw, chart))


def draw(chart: Chart, rng: np.random.Generator, n: int) -> Floats:
    points, is_chi = rng.standard_normal((n, len(chart.places))), chart.degrees > 0
    points[:, is_chi] = np.log(rng.chisquare(chart.degrees[is_chi], (n, is_chi.sum()))) / 2
    return points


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
        parameters[chart.places[i]] += chart.units[i] * values[i]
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
