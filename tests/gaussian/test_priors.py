"""Priors with fixed or shared variances, stated means, or groups, against SciPy's distributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import pgmlatent as pgl
from tests.checks import assert_gradient, assert_within, largest_z
from tests.gaussian.problems import one_factor

PRIOR = pgl.GaussianPrior(delta=3, scale=4.0, coefficient_sd=0.7)
DATA = (one_factor(8)[list("abc")] - [0, 1, 5]).assign(site=[0, 1] * 4)
N = 300_000


def variances(rng, p, count):
    return stats.invgamma(3 / 2 + p - 1, scale=2).rvs((N, count), rng)


def correlations(rng, p):
    pairs = stats.invwishart(3 + 2 * p - 3, 4 * np.eye(2)).rvs(N, rng)
    return pairs[:, 0, 1] / np.sqrt(pairs[:, 0, 0] * pairs[:, 1, 1])


def log_likelihoods(cells, means, covariances):
    residuals = cells.T - means[..., None]
    squares = (residuals * np.linalg.solve(covariances, residuals)).sum(axis=(1, 2))
    return -(squares + len(cells) * np.linalg.slogdet(2 * np.pi * covariances)[1]) / 2


def of_factors(loadings, between, errors):
    return loadings[:, None] * loadings[..., None] * between + errors[:, None] * np.eye(3)


def unit_variances(rng):
    between = np.ones((N, 3, 3))
    between[:, 2, :2] = between[:, :2, 2] = correlations(rng, 5)[:, None]
    covariance = of_factors(rng.normal(0, 0.7, (N, 3)), between, variances(rng, 5, 3))
    return log_likelihoods(DATA.to_numpy()[:, :3], np.zeros((N, 3)), covariance)


def shared_variances(rng):
    covariance = np.tile(np.eye(3), (N, 1, 1))
    covariance[:, 0, 1] = covariance[:, 1, 0] = correlations(rng, 3)
    covariance *= variances(rng, 3, 1)[..., None]
    return log_likelihoods(DATA.to_numpy()[:, :3], np.zeros((N, 3)), covariance)


def stated_priors(rng):
    """The mean of the first loading's prior makes the two signs of the factor unequal modes."""
    loadings = rng.normal([0.3, 0, 0], [0.8, 0.7, 0.7], (N, 3))
    means = rng.normal([0.5, 0, 0], [0.2, 0, 0], (N, 3))
    return log_likelihoods(
        DATA.to_numpy()[:, :3], means, of_factors(loadings, 1, variances(rng, 4, 3))
    )


def two_groups(rng):
    means = rng.normal(0, 0.7, (2, N, 1)).cumsum(axis=0)
    covariance = variances(rng, 1, 1)[..., None]
    cells = (DATA.query("site == @site")[["a"]].to_numpy() for site in (0, 1))
    return sum(map(log_likelihoods, cells, means, [covariance] * 2))


UNIT = "f [latent, variance=1]; g [latent, variance=1]; f -> {a b}; g -> c; f <-> g"
SHARED = "a [variance_label=v]; b [variance_label=v]; c [variance_label=v]; a <-> b"
STATED = (
    'f [latent, variance=1]; a [intercept_prior="normal(0.5, 0.2)"]; '
    'f -> a [prior="normal(0.3, 0.8)"]; f -> {b c}'
)
MODELS = {
    unit_variances: pgl.GaussianNetwork(UNIT, intercepts=False, prior=PRIOR),
    shared_variances: pgl.GaussianNetwork(SHARED, intercepts=False, prior=PRIOR),
    stated_priors: pgl.GaussianNetwork(STATED, intercepts=False, prior=PRIOR),
    two_groups: pgl.GaussianNetwork("a", group="site", group_equal="residuals", prior=PRIOR),
}


@pytest.mark.parametrize("from_prior", MODELS)
def test_the_evidence_is_the_mean_likelihood_under_the_prior(from_prior):
    logs = from_prior(np.random.default_rng(0))
    ratios = np.exp(logs - logs.max())
    truth, error = logsumexp(logs) - np.log(N), ratios.std() / ratios.mean() / np.sqrt(N)
    found = MODELS[from_prior].evidence(DATA, target_error=0.03, random_seed=0)
    assert np.hypot(found.std_error, error) < 0.05
    assert_within(found, truth, truth_error=error)


@pytest.mark.parametrize("model", MODELS.values(), ids=[f.__name__ for f in MODELS])
def test_the_jacobian_is_that_of_the_free_parameters(model):
    bound = model._bind(DATA, None)
    prior, places = bound.prior, bound.structure.free_places
    point = np.random.default_rng(0).normal(0, 0.5, prior.size)
    np.testing.assert_allclose(prior.points(prior.parameters(point)), point, atol=1e-10)
    above, below = (
        prior.parameters(point + s * np.eye(len(point)))[:, places] for s in (1e-6, -1e-6)
    )
    (value,), (gradient,) = prior.log_jacobian(point[None])
    assert value == pytest.approx(np.linalg.slogdet((above - below) / 2e-6)[1], abs=1e-6)
    assert_gradient(lambda x: prior.log_jacobian(x[None])[0][0], point, gradient)


def test_by_default_the_correlations_of_factors_are_uniform():
    graph = pgl.Graph.from_lavaan("f =~ a + b; g =~ c + d; h =~ a + c", std_lv=True)
    bound = pgl.GaussianNetwork(graph)._bind(one_factor(), None)
    draws = bound.prior.parameters(bound.prior.draw(np.random.default_rng(0), 4000))
    covariances = bound.structure.split(draws)[1]
    assert (covariances[:, 0, 0] == 1).all()
    assert stats.kstest(covariances[:, 0, 2], stats.uniform(-1, 2).cdf).pvalue > 1e-3


def test_a_stated_prior_is_in_the_units_of_the_data():
    """With a known variance, the posterior of a regression is a normal in closed form."""
    data = one_factor(20)[["a", "c"]] + [10, 0]
    graph = (
        'a [covariate]; c [variance=1, intercept_prior="normal(-3, 2)"];'
        ' a -> c [prior="normal(0.5, 0.1)"]'
    )
    design, precisions = np.column_stack([data.a, np.ones(20)]), np.array([100, 0.25])
    mean = np.linalg.solve(
        design.T @ design + np.diag(precisions), design.T @ data.c + precisions * [0.5, -3]
    )
    net, names = pgl.GaussianNetwork(graph), ["a -> c", "intercept(c)"]
    for fit in (net.fit(data, estimate="map"), net.fit_variational(data)):
        np.testing.assert_allclose(fit.parameters.estimate[names], mean, atol=1e-4)
    draws = net.sample(data, chains=1, random_seed=0).posterior["parameters"].sel(parameter=names)
    assert largest_z(draws[0], mean) < 4


@pytest.mark.slow
@pytest.mark.parametrize("from_prior", [shared_variances, two_groups])
def test_pymc_has_the_same_parameters(from_prior, interpreted):
    """PyMC's free variables keep the scales that the kernel integrates out."""
    import pymc as pm

    model, rng = MODELS[from_prior], np.random.default_rng(0)
    bound, pymc_model = model._bind(DATA, None), model.to_pymc(DATA)
    ours = bound.layout.variables(bound.prior.parameters(bound.prior.draw(rng, 5000)))["parameters"]
    theirs = pm.draw(pymc_model["parameters"], 500, random_seed=0)
    for weights in [*np.eye(ours.shape[1]), (-1.0) ** np.arange(ours.shape[1])]:
        assert stats.ks_2samp(ours @ weights, theirs @ weights).pvalue > 1e-3


def test_the_variational_bound_refuses_a_rescaled_variance_by_name():
    with pytest.raises(pgl.SpecError, match=r"'f', 'g' is fixed or shared.*bridge"):
        MODELS[unit_variances].fit_variational(DATA)


def test_a_scale_that_is_not_diagonal():
    scale = pd.DataFrame([[1, 0.3], [0.3, 1]], list("ab"), list("ab"))
    prior = pgl.GaussianPrior(scale=scale)
    with pytest.raises(pgl.SpecError, match="scale must be zero"):
        pgl.GaussianNetwork("a [variance=1]; a <-> b", prior=prior).sample(DATA)
    bound = pgl.GaussianNetwork("a [ordinal]; a <-> b", prior=prior)._bind(
        DATA.assign(a=DATA.a > 0), None
    )
    assert bound.network.prior.has_working_scales
