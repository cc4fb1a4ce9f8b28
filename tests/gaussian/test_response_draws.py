"""One column of responses, against SciPy's truncated normal."""

import numpy as np
import pytest
from scipy import stats

from pgmlatent.families.gaussian.ordinal.response_draws import (
    OrdinalColumn,
    conditionals,
    cut_terms,
    redraw,
)
from tests.checks import assert_gradient

INF = np.inf
INTERVALS = [
    (-INF, 2.0),
    (-INF, -3.0),
    (-0.8, 0.9),
    (-0.6, 0.65),
    (-0.3, INF),
    (0.1, 0.2),
    (-1.2, 1.25),
    (3.9, 8.5),
    (-2.5, -1.0),
    (8.0, INF),
    (40.0, 40.01),
    (-INF, -300.0),
]
# Given the second node at its mean plus one, the first is N(3 - 1 / 4, 1 / 4).
PRECISION, MEAN, CENTRE, SIZE = np.array([[[4.0, 1.0], [1.0, 2.0]]]), 3.0, 2.75, 0.5


def terms(cuts, codes, centres, roots):
    slopes, curvature = np.zeros(len(cuts)), np.zeros((len(cuts), len(cuts)))
    return cut_terms(codes, centres, roots, np.array(cuts), slopes, curvature), slopes, curvature


def log_mass(interval):
    inside = stats.truncnorm.median(*interval)
    return stats.norm.logpdf(inside) - stats.truncnorm.logpdf(inside, *interval)


@pytest.mark.parametrize("interval", INTERVALS)
def test_responses_are_truncated_normal(interval):
    n = 20_000
    column = OrdinalColumn(0, np.arange(n), np.zeros(n, int), np.zeros(n, int))
    residuals, means = np.ones((n, 2)), np.full((n, 2), MEAN)
    given_others = conditionals(column, PRECISION, means, residuals)
    cuts = CENTRE + SIZE * np.array(interval)
    redraw(column, *given_others, cuts, means, residuals, np.random.default_rng(0))
    assert (residuals[:, 1] == 1).all()
    responses = (MEAN + residuals[:, 0] - CENTRE) / SIZE
    assert stats.kstest(responses, stats.truncnorm(*interval).cdf).pvalue > 1e-4


@pytest.mark.parametrize("interval", INTERVALS)
def test_the_likelihood_of_the_cuts_is_the_normals_mass(interval):
    n = 500
    value = terms(interval, np.zeros(n, int), np.zeros(n), np.ones(n))[0]
    assert value / n == pytest.approx(log_mass(interval), rel=1e-9)


def test_the_derivatives_in_the_cuts():
    rng, inner = np.random.default_rng(0), np.array([-1.0, 0.2, 0.5])
    cells = rng.integers(4, size=50), rng.normal(0, 3, 50), rng.uniform(0.5, 2, 50)

    def at(cuts):
        return terms([-INF, *cuts, INF], *cells)

    _, slopes, curvature = at(inner)
    assert_gradient(lambda cuts: at(cuts)[0], inner, slopes[1:-1])
    assert_gradient(lambda cuts: at(cuts)[1][1:-1], inner, -curvature[1:-1, 1:-1])
