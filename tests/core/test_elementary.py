"""The series for log and exp, against NumPy."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln

from pgmlatent.core.elementary import exp, log, log_gamma


def test_the_series_are_accurate_over_the_whole_range():
    powers = np.concatenate([np.linspace(-708, 709, 2001), np.linspace(-1, 1, 2001)])
    errors = np.array([exp(x) for x in powers]) / np.exp(powers) - 1
    assert (abs(errors) < 2.3e-16 * (2 + abs(powers))).all()
    points = np.concatenate([np.geomspace(1e-300, 1e300, 500), np.linspace(0.5, 1.5, 101)])
    assert_allclose([log(x) for x in points], np.log(points), rtol=1e-15)


def test_log_gamma_is_accurate_over_the_whole_range():
    points = np.concatenate([np.geomspace(1e-300, 1e30, 500), np.linspace(0.01, 20, 500)])
    assert_allclose(log_gamma(points), gammaln(points), rtol=1e-14, atol=1e-11)


def test_the_exponential_of_extreme_values():
    found = [exp(x) for x in (-np.inf, -1e300, 0.0, 1e300, np.inf, np.nan)]
    assert_array_equal(found, [0, 0, 1, np.inf, np.inf, np.nan])
