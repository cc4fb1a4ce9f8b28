"""A family that the package has never seen gets every verb, with answers known by quadrature."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import logsumexp

import pgmlatent as pgl
from tests.checks import assert_density_gradient, assert_within, density_of
from tests.toy_family import ZeroInflatedPoisson

MODEL = ZeroInflatedPoisson("visits")
DATA = pd.DataFrame({"visits": [0, 1, 2, 3, 4, 6, None], "n": [25, 9, 12, 8, 5, 1, 3]})
OPTIONS = {"weights": "n", "random_seed": 0}


def log_likelihood(on, log_rate):
    counts, weights = DATA.dropna().to_numpy().T
    on, rate = np.asarray(on)[..., None], np.exp(log_rate)[..., None]
    return np.log((1 - on) * (counts == 0) + on * stats.poisson.pmf(counts, rate)) @ weights


ON, LOG_RATE = np.meshgrid((np.arange(400) + 0.5) / 400, np.linspace(-1.5, 2.5, 401))
LOG_JOINT = log_likelihood(ON, LOG_RATE) + stats.norm.logpdf(LOG_RATE, 0, 2)
LOG_EVIDENCE = logsumexp(LOG_JOINT) + np.log(0.01 / 400)
POSTERIOR = np.exp(LOG_JOINT - logsumexp(LOG_JOINT))


def test_the_density_has_the_right_gradient():
    assert_density_gradient(density_of(MODEL._bind(DATA, "n")), np.array([0.3, -0.2]))


@pytest.mark.parametrize("estimate", ["ml", "map"])
def test_a_fit_is_the_maximum(estimate):
    def objective(x):
        return -log_likelihood(x[0], x[1]) + (estimate == "map") * x[1] ** 2 / 8

    best = minimize(objective, [0.6, 0.7], method="Nelder-Mead", options={"xatol": 1e-7}).x
    fit = MODEL.fit(DATA, estimate=estimate, tol=1e-10, **OPTIONS)
    found = fit.parameters.loc[["p_switch[on]", "log_rate[visits]"], "estimate"]
    np.testing.assert_allclose(found, best, atol=1e-4)
    assert (fit.n_rows, fit.n_parameters) == (60, 2)


def test_a_fit_is_saved_drawn_and_continued(tmp_path):
    fit = MODEL.fit(DATA, estimate="map", **OPTIONS)
    fit.save(tmp_path / "fit.nc")
    loaded = pgl.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.parameters, fit.parameters)
    assert len(loaded.plot().axes) == 2
    again = loaded.model.fit(DATA, estimate="map", init=loaded, **OPTIONS)
    assert again.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-3)


@pytest.mark.parametrize("method", ["hmc", pytest.param("nuts", marks=pytest.mark.slow)])
def test_draws_have_the_posterior_mean(method):
    options = {"draws": 300, "tune": 300, "prior_predictive": True, "posterior_predictive": True}
    trace = MODEL.sample(DATA, method=method, **options, **OPTIONS)
    summary = az.summary(trace, round_to="none").loc[["p_switch[on]", "log_rate[visits]"]]
    expected = [(POSTERIOR * values).sum() for values in (ON, LOG_RATE)]
    assert (abs(summary["mean"] - expected) < 4 * summary["mcse_mean"]).all()
    assert trace.posterior_predictive["visits"].shape == (4, 300, 60)
    draw = trace.posterior.isel(chain=1, draw=7)
    on, log_rate = draw["p_switch"].values[1], draw["log_rate"].values[0]
    log_joint = log_likelihood(on, log_rate) + stats.norm.logpdf(log_rate, 0, 2)
    assert trace.sample_stats["lp"][1, 7] == pytest.approx(log_joint)
    assert_within(MODEL.evidence(DATA, method="bridge", posterior=trace, **OPTIONS), LOG_EVIDENCE)


@pytest.mark.parametrize("start", ["fitted", "prior"])
@pytest.mark.parametrize("method", ["ais", "smc", "bridge"])
def test_estimates_match_quadrature(method, start):
    assert_within(MODEL.evidence(DATA, method=method, start=start, **OPTIONS), LOG_EVIDENCE)


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [("laplace", 0.1), ("bic", 2), pytest.param("advi", 0.3, marks=pytest.mark.slow)],
)
def test_approximations_are_near_quadrature(method, tolerance):
    found = MODEL.evidence(DATA, method=method, **OPTIONS)
    assert found.log_evidence == pytest.approx(LOG_EVIDENCE, abs=tolerance)


def test_it_can_be_compared():
    models = {"usual": MODEL, "narrow": ZeroInflatedPoisson("visits", prior_sd=0.05)}
    assert pgl.compare(models, DATA, **OPTIONS).best == "usual"


@pytest.mark.usefixtures("interpreted")
def test_the_pymc_model_has_the_likelihood():
    model = MODEL.to_pymc(DATA, weights="n")
    outputs = model.replace_rvs_by_values([model["p_switch"], model["log_rate"]])
    switch, log_rate, total = model.compile_fn([*outputs, model.datalogp])(model.initial_point())
    assert total == pytest.approx(log_likelihood(switch[1], log_rate[0]))
    assert pm.draw(model["rows"], random_seed=0).shape == (60, 1)
