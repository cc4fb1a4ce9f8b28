"""Checks that several test modules share."""

import importlib.util
import sys
from pathlib import Path

import numpy as np

from pgmlatent.inference.density import CompiledDensity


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


def with_a_bug(module, right, wrong, folder, monkeypatch):
    """A copy of a module in which one piece of source is replaced."""
    source, path = Path(module.__file__).read_text(), folder / "planted.py"
    assert source.count(right) == 1
    path.write_text(source.replace(right, wrong))
    spec = importlib.util.spec_from_file_location("planted", path)
    monkeypatch.setitem(sys.modules, "planted", planted := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(planted)
    return planted


def density_of(bound):
    """The density over the points of a bound model's prior."""
    return CompiledDensity.of(bound.likelihood, bound.prior)


def annealing_density(bound):
    """A conjugate model's density for runs from the prior, and its curvatures."""
    transform = bound.annealing_transform(np.random.SeedSequence(0))
    return CompiledDensity.for_annealing(bound.likelihood, transform), transform.curvatures


def assert_density_gradient(density, point, beta=0.6):
    gradient = density.evaluate(point[None], beta).gradient[0]
    assert_gradient(lambda x: density.evaluate(x[None]).tempered(beta)[0], point, gradient)


def prior_draws(bound, rng, n):
    """Flat parameters from a bound model's prior."""
    return bound.prior.parameters(bound.prior.draw(rng, n))


def replicate(bound, flat, rng):
    """One new table of a bound model's columns."""
    units = np.arange(len(bound.observations.weights))
    return {name: cells[0] for name, cells in bound.replicates(flat[None], units, rng).items()}


def pointwise(bound, flat):
    return bound.pointwise_log_likelihood(flat[None], np.random.default_rng(0))[0]


def assert_labels_are_symmetric(bound, point, n_copies):
    """Every relabelling of a point has its density, and is aligned back to one place."""
    orders = bound.symmetries.relabellings.listed
    copies = bound.prior.permuted(np.tile(point, (len(orders), 1)), orders)
    assert len(np.unique(copies.round(6), axis=0)) == n_copies
    np.testing.assert_allclose(
        bound.prior.parameters(copies), bound.prior.parameters(point)[orders]
    )
    assert np.ptp(density_of(bound).evaluate(copies).tempered(1.0)) < 1e-6
    assert np.ptp(bound.symmetries.towards(point)(copies), axis=0).max() < 1e-8


def assert_pymc_gradient(model, seed=0):
    """At a point near the start of a PyMC model."""
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    start = np.concatenate([value.ravel() for value in model.initial_point().values()])
    point = start + np.random.default_rng(seed).normal(0, 0.2, len(start))
    value, gradient = function(point)
    assert np.isfinite(value)
    assert_gradient(lambda x: function(x)[0], point, gradient)
