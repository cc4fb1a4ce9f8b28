import math
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm as hmmlearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import gammaln, logsumexp

import pgmlatent as pgl
from pgmlatent.priors.gamma import GammaBlock
from tests.checks import (
    annealing_density,
    assert_density_gradient,
    assert_labels_are_symmetric,
    assert_within,
    density_of,
    largest_z,
    prior_draws,
    replicate,
)
from tests.conjugate import log_dirichlet
from tests.sequences.oracles import with_blanks

CHAIN = {"initial": [0.6, 0.4], "transition": np.array([[0.9, 0.1], [0.3, 0.7]])}
RATES, SYMBOLS = np.array([[1.0, 12], [6, 4]]), np.array([[0.8, 0.2], [0.3, 0.7]])
KINDS = {"u": "count", "x": "gaussian", "a": "categorical", "v": "count"}
COUNTS = pgl.HiddenMarkovModel(
    emission="count", columns=["u", "v"], sequence="id", **CHAIN, rates=RATES
)
MIXED = pgl.HiddenMarkovModel(
    emission=KINDS, **CHAIN, emissions=SYMBOLS, rates=RATES, means=[0, 1], covariances=[1, 4]
)
NAN = np.nan
SIX = pd.DataFrame(
    {
        "u": [0, 3, NAN, 7, NAN, 2],
        "x": [0.1, NAN, NAN, 2.0, -1.0, 0.5],
        "a": [0, 1, NAN, NAN, 0, 1],
        "v": [9, NAN, NAN, 5, 8, NAN],
    }
)
NINE = pd.DataFrame({"u": [0, 1, 0, 7, NAN, 5, 9, 1, 0]})
quiet = pytest.mark.filterwarnings("ignore::pgmlatent.ModelWarning")


def paths_of(data):
    """Every path of `MIXED`, and its joint probability with the table."""
    paths = np.array(list(product(range(2), repeat=len(data))))
    symbols = np.where(data.a.isna(), 1, SYMBOLS[paths, data.a.fillna(0).astype(int)])
    factors = [
        stats.poisson.pmf(data.u, RATES[paths, 0]),
        stats.poisson.pmf(data.v, RATES[paths, 1]),
        stats.norm.pdf(data.x, paths, 1 + paths),
    ]
    moves = CHAIN["transition"][paths[:, :-1], paths[:, 1:]].prod(axis=1)
    emitted = np.nanprod([*factors, symbols], axis=(0, 2))
    return paths, np.take(CHAIN["initial"], paths[:, 0]) * moves * emitted


def second_state(data):
    paths, joint = paths_of(data)
    return joint @ paths / joint.sum()


def log_gamma_poisson(cells, shape, rate):
    cells = cells[~np.isnan(cells)]
    total = shape + cells.sum()
    constant = shape * np.log(rate) - gammaln(shape) - gammaln(cells + 1).sum()
    return constant + gammaln(total) - total * np.log(rate + len(cells))


def planted(truth=MIXED, n=300):
    data = truth.simulate(n, random_seed=0).drop(columns="state")
    return with_blanks(data, 0.2, np.random.default_rng(0))


def test_inference_equals_enumeration():
    paths, joint = paths_of(SIX)
    assert MIXED.log_likelihood(SIX).item() == pytest.approx(np.log(joint.sum()))
    assert_allclose(MIXED.smooth(SIX).state_probability[:, 1], second_state(SIX))
    filtered = [second_state(SIX[: t + 1])[-1] for t in range(6)]
    assert_allclose(MIXED.filter(SIX).state_probability[:, 1], filtered)
    assert_array_equal(MIXED.decode(SIX).cat.codes, paths[joint.argmax()])
    share = second_state(SIX.assign(v=NAN))
    mean = 12 - 8 * share
    expected = np.column_stack([mean, np.sqrt(mean + 64 * share * (1 - share))])
    assert_allclose(MIXED.predict(SIX, "v"), expected)


def test_imputations_are_whole_numbers():
    share, filled = second_state(SIX), MIXED.impute(SIX)
    assert filled.v.dtype == np.int64
    assert_array_equal(filled.v, SIX.v.fillna(pd.Series((12 - 8 * share).round())))
    drawn = MIXED.impute(SIX, draws=1500, random_seed=0).u.unstack()
    assert (drawn.dtypes == np.int64).all()
    assert (drawn[3] == 7).all()
    chances = stats.poisson.pmf(np.arange(6)[:, None], RATES[:, 0]) @ [1 - share[2], share[2]]
    assert largest_z(drawn[[2]].to_numpy() == np.arange(6), chances) < 4


def test_a_forecast_has_the_quantiles_of_the_mixture():
    found, share, values = MIXED.forecast(SIX, 2, level=0.9), second_state(SIX)[-1], np.arange(80)
    assert list(found.column) == ["x", "u", "v"]
    shares = [1 - share, share] @ CHAIN["transition"] @ CHAIN["transition"]
    assert found.observation_mean.sel(column="x")[1] == pytest.approx(shares[1])
    for name, rates in zip("uv", RATES.T, strict=True):
        chances = stats.poisson.pmf(values[:, None], rates) @ shares
        mixture = stats.rv_discrete(values=(values, chances))
        last = found.sel(column=name).isel(time=1)
        assert_allclose(
            [last.observation_mean, last.observation_sd, last.lower, last.upper],
            [mixture.mean(), mixture.std(), *mixture.interval(0.9)],
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning:hmmlearn")
@pytest.mark.parametrize("passes", [1, 200])
def test_em_equals_hmmlearns(passes):
    data = COUNTS.simulate(80, sequences=3, random_seed=0).drop(columns="state")
    peer = hmmlearn.PoissonHMM(2, n_iter=passes, tol=-1, init_params="")
    peer.startprob_, peer.transmat_, peer.lambdas_ = *map(np.array, CHAIN.values()), RATES.copy()
    cells = data[["u", "v"]].to_numpy(), [80] * 3
    peer.fit(*cells)
    fit = COUNTS.fit(data, init=COUNTS, max_iter=passes, tol=0)
    assert_allclose(fit.model.rates, peer.lambdas_, rtol=1e-6)
    assert_allclose(fit.model.transition, peer.transmat_, rtol=1e-6)
    assert fit.bic == pytest.approx(peer.bic(*cells))
    assert_array_equal(fit.model.decode(data).cat.codes, peer.predict(*cells))
    assert_allclose(fit.parameters.estimate["rate"].unstack(), peer.lambdas_, rtol=1e-6)


@quiet
@pytest.mark.parametrize("estimate", ["ml", "map"])
def test_with_blanks_and_weights_em_ends_where_there_is_no_slope(estimate):
    data = planted().assign(id=np.arange(300) // 10, w=np.arange(300) // 100 + 1)
    hmm = pgl.HiddenMarkovModel(2, emission=KINDS, sequence="id", rate_prior={"u": (3, 2)})
    fit = hmm.fit(data, weights="w", estimate=estimate, restarts=3, tol=1e-12, random_seed=0)
    assert (np.diff(fit.history) > -1e-9).all()
    bound = hmm._bind(data, "w")
    point, density = bound.prior.points(fit.model._parameters[1])[None], density_of(bound)
    of_prior, of_both = (density.evaluate(point, beta).gradient for beta in (0.0, 1.0))
    left_out = of_prior if estimate == "ml" else bound.prior.log_jacobian(point)[1]
    assert_allclose(of_both - left_out, 0, atol=1e-3)
    assert_density_gradient(density, point[0] + 0.1)


@pytest.mark.parametrize("equal_variances", [False, True])
def test_gradients_and_labels(equal_variances):
    hmm = pgl.HiddenMarkovModel(3, emission=KINDS, equal_variances=equal_variances)
    bound, rng = hmm._bind(planted(n=20), None), np.random.default_rng(0)
    for density in (density_of(bound), annealing_density(bound)[0]):
        assert_density_gradient(density, rng.uniform(0.2, 0.7, density.size))
    assert_labels_are_symmetric(bound, rng.uniform(0.2, 0.7, bound.prior.size), 6)


@pytest.mark.parametrize("prior", [None, (2.5, 0.3), (0.001, 0.001)])
def test_with_one_state_the_variational_posterior_is_exact(prior):
    fit = pgl.HiddenMarkovModel(1, emission="count", rate_prior=prior).fit_variational(NINE)
    shape, rate = prior or (1, NINE.u.sum() / (NINE.u**2).sum())
    assert fit.bound == pytest.approx(log_gamma_poisson(NINE.u.values, shape, rate), abs=1e-7)
    posterior = stats.gamma(shape + 23, scale=1 / (rate + 8))
    assert fit.model.rates.u.item() == pytest.approx(posterior.mean())
    draws = fit.sample(2000, random_seed=0).posterior["rates"].values.ravel()
    assert stats.kstest(draws, posterior.cdf).pvalue > 1e-3


@pytest.mark.slow
@quiet
def test_the_estimators_agree_with_a_sum_over_paths():
    terms = []
    for path in map(np.array, product(range(2), repeat=9)):
        moves = np.bincount(path[:-1] * 2 + path[1:], minlength=4).reshape(2, 2)
        emitted = sum(log_gamma_poisson(NINE.u.values[path == z], 1.5, 0.4) for z in range(2))
        terms.append(emitted + log_dirichlet(moves) - math.log(2))
    hmm, truth = pgl.HiddenMarkovModel(2, emission="count", rate_prior=(1.5, 0.4)), logsumexp(terms)
    assert_within(hmm.evidence(NINE, start="prior", target_error=0.1, random_seed=0), truth)
    assert_within(hmm.evidence(NINE, method="bridge", random_seed=0), truth)
    fit = hmm.fit_variational(NINE, random_seed=0)
    assert truth - 4 < fit.bound < truth
    assert (np.diff(fit.history) > -1e-9).all()


@pytest.mark.slow
@pytest.mark.parametrize("has_bug", [False, True])
def test_gibbs_leaves_the_joint_distribution_unchanged(has_bug, monkeypatch):
    """The planted bug takes a blank count in each state for a zero."""
    prior = pgl.NormalWishartPrior(mean=0, scale=1, delta=3, mean_weight=1)
    hmm = pgl.HiddenMarkovModel(2, emission=KINDS, prior=prior, rate_prior=(2, 1))
    rng, bound, changes = np.random.default_rng(0), hmm._bind(SIX, None), []
    cases, layout = bound.cases, bound.layout
    if has_bug:
        correct = GammaBlock.draw_posterior
        blanks = np.tile([1.0, 0], 4)
        monkeypatch.setattr(
            GammaBlock, "draw_posterior", lambda block, s, rng: correct(block, s + blanks, rng)
        )
    for flat in prior_draws(bound, rng, 600):
        cells = replicate(bound, flat, rng)
        bound.cases = drawn = replace(
            cases,
            values=np.where(SIX[["x"]].isna(), NAN, cells["x"][:, None]),
            codes={"a": cells["a"]},
            counts=np.where(SIX[["u", "v"]].isna(), NAN, np.column_stack([cells["u"], cells["v"]])),
        )
        sweep = bound.gibbs_sampler(None).sweep
        before, after = (
            np.arctan([*(e := layout.entries(f)), *e**2, drawn.likelihood.evaluate(f)[0] / 30])
            for f in (flat, sweep(sweep(flat, rng), rng))
        )
        changes.append(after - before)
    assert (largest_z(changes) > 4) == has_bug


@quiet
@pytest.mark.parametrize("method", ["gibbs", "hmc"])
def test_a_trace_recovers_the_truth_and_serves_the_other_verbs(method):
    data, hmm = planted(), pgl.HiddenMarkovModel(2, emission=KINDS)
    brief = {"draws": 150, "tune": 150, "chains": 2, "thin": 1, "random_seed": 0}
    trace = hmm.sample(data, method=method, posterior_predictive=True, **brief)
    rates = trace.posterior["rates"].stack(sample=("chain", "draw"))
    assert (abs(rates.mean("sample") - RATES) < 4 * rates.std("sample")).all()
    assert trace.posterior_predictive["u"].shape == (2, 150, 300)
    assert hmm.impute(data, draws=2, posterior=trace).notna().all(axis=None)
    assert hmm.simulate(5, posterior=trace).u.dtype == np.int64
    assert (hmm.forecast(data, 2, posterior=trace).upper.sel(column=["u", "v"]) % 1 == 0).all()


def test_a_rate_of_zero_allows_only_zeros():
    hmm = pgl.HiddenMarkovModel(emission="count", columns="u", **CHAIN, rates=[0, 2])
    data = pd.DataFrame({"u": [0, 3]})
    joint = [0.6, 0.4 * math.exp(-2)] @ CHAIN["transition"][:, 1] * stats.poisson.pmf(3, 2)
    assert hmm.log_likelihood(data).item() == pytest.approx(math.log(joint))
    never = pgl.HiddenMarkovModel(emission="count", columns="u", **CHAIN, rates=[0, 0])
    with pytest.raises(pgl.DataError, match="probability of zero"):
        never.smooth(data)


@pytest.mark.parametrize("rates", [[0.02, 30], [0.01, 0.6], [1e6, 1.01e6]])
def test_the_default_prior_and_starts_suit_any_scale(rates):
    path = (np.arange(2000) % 500 >= (497 if rates[1] == 30 else 450)).astype(int)
    data = pd.DataFrame({"u": np.random.default_rng(0).poisson(np.take(rates, path))})
    hmm, errors = pgl.HiddenMarkovModel(2, emission="count"), np.sqrt(rates / np.bincount(path))
    for verb in (hmm.fit, hmm.fit_variational):
        assert (abs(verb(data, random_seed=0).model.rates.u - rates) < 4 * errors).all()


def test_a_saved_fit_keeps_its_counts_and_their_prior(tmp_path):
    hmm = pgl.HiddenMarkovModel(2, emission=KINDS, rate_prior={"u": (9, 1)}, equal_variances=True)
    fit = hmm.fit_variational(planted(), restarts=2, random_seed=0)
    fit.save(tmp_path / "fit.nc")
    loaded = pgl.load(tmp_path / "fit.nc")
    assert loaded.model.rates.equals(fit.model.rates)
    assert loaded.model.fit_variational(planted(), init=loaded).bound == pytest.approx(fit.bound)
    assert loaded.sample(3, random_seed=0).posterior.equals(fit.sample(3, random_seed=0).posterior)


def test_counts_are_ranked_against_counts_and_not_densities():
    data = planted()[["u"]]
    models = {k: pgl.HiddenMarkovModel(k, emission="count") for k in (1, 2, 3)}
    models["network"] = pgl.BayesianNetwork("u [count]")
    assert pgl.compare(models, data, methods="bic", random_seed=0).best == 2
    models["normal"] = pgl.HiddenMarkovModel(1, emission="gaussian")
    with pytest.raises(pgl.SpecError, match="'u'"):
        pgl.compare(models, data, methods="bic")


@pytest.mark.parametrize("cell", [-1, 2.5, "many"])
def test_a_cell_that_is_no_count_is_named(cell):
    with pytest.raises(pgl.DataError, match=r"'u' has .* in row 1"):
        pgl.HiddenMarkovModel(2, emission="count").fit(pd.DataFrame({"u": [1, cell, 3]}))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rate_prior": 2}, "shape, rate"),
        ({"rate_prior": (0, 1)}, "rate_prior"),
        ({"rate_prior": {"w": (1, 1)}}, "names 'w'"),
        ({"rate_prior": (1, 1), "emission": "gaussian"}, "for count columns"),
        ({"rate_prior": (0.5, 1)}, "no mode"),
        ({**CHAIN, "columns": "u", "rates": [1, -1]}, "rates must be from 0"),
        ({**CHAIN, "columns": "u"}, "check 'rates'"),
        ({**CHAIN, "rates": [1, 2]}, "columns of the rates"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises(pgl.SpecError, match=cause):
        pgl.HiddenMarkovModel(2, **{"emission": "count"} | options).fit(NINE, estimate="map")
