"""One column of responses, against SciPy's truncated normal."""

import numpy as np
import pytest
from pgmlatent.families.gaussian.response_draws import OrdinalColumn, redraw
from scipy import stats

INF = np.inf
INTERVALS = [
    (-INF, 2.0),
    (-INF, -3.0),
    (-0.8, 0.9),
    (-0.6, 0.65),
    (-0.3, INF),
    (0.1, 0.2),
    (-2.5, -1.0),
    (8.0, INF),
    (40.0, 40.01),
    (-INF, -300.0),
]
# Given the second node at its mean plus one, the first is N(3 - 1 / 4, 1 / 4).
PRECISION, MEAN, CENTRE, SIZE = np.array([[[4.0, 1.0], [1.0, 2.0]]]), 3.0, 2.75, 0.5


def redrawn(first, second, hurdle, n=1):
    """Whether the second interval was taken, and the standardised responses."""
    column = OrdinalColumn(0, np.arange(n), np.zeros(n, int), np.zeros(n, int))
    residuals, edges = np.ones((n, 2)), CENTRE + SIZE * np.array([first, second])
    means, rng = np.full((n, 2), MEAN), np.random.default_rng(0)
    is_taken = redraw(column, PRECISION, edges, hurdle, means, residuals, rng)
    assert (residuals[:, 1] == 1).all()
    return is_taken, (MEAN + residuals[:, 0] - CENTRE) / SIZE


def log_mass(interval):
    inside = stats.truncnorm.median(*interval)
    return stats.norm.logpdf(inside) - stats.truncnorm.logpdf(inside, *interval)


@pytest.mark.parametrize("interval", INTERVALS)
def test_responses_are_truncated_normal(interval):
    _, responses = redrawn(interval, interval, INF, n=20_000)
    assert stats.kstest(responses, stats.truncnorm(*interval).cdf).pvalue > 1e-4


@pytest.mark.parametrize("interval", INTERVALS)
def test_new_cuts_are_taken_if_they_clear_the_hurdle(interval):
    before = (5.0, 6.0)
    gain = log_mass(interval) - log_mass(before)
    for margin, expected in [(-1e-7, interval), (1e-7, before)]:
        is_taken, (response,) = redrawn(before, interval, gain + margin)
        assert is_taken == (margin < 0)
        assert expected[0] < response < expected[1]
