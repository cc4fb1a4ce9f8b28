"""Checks that several test modules share."""

import numpy as np


def assert_gradient(function, point, gradient):
    """Against central differences."""
    shifts = 1e-6 * np.eye(len(point))
    expected = [(function(point + shift) - function(point - shift)) / 2e-6 for shift in shifts]
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-4)


def assert_within(evidence, truth, errors=4, truth_error=0.0):
    assert evidence.reliable
    assert abs(evidence.log_evidence - truth) <= errors * np.hypot(evidence.std_error, truth_error)


def largest_z(samples, expected=0.0):
    """Over the columns of independent samples, the mean's distance in standard errors."""
    samples = np.asarray(samples) - expected
    errors = samples.std(axis=0) / np.sqrt(len(samples))
    return (abs(samples.mean(axis=0)) / np.maximum(errors, 1e-12)).max()
