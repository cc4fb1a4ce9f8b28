import json
import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, multigammaln
from sklearn import mixture as sklearn

import pgmlatent as pgl
from pgmlatent.priors.tied_normal_wishart import TiedNormalWishartBlock
from tests.checks import (
    annealing_density,
    assert_density_gradient,
    assert_gradient,
    assert_labels_are_symmetric,
    assert_within,
    density_of,
    largest_z,
    prior_draws,
    replicate,
)
from tests.conjugate import log_dirichlet
from tests.sequences.oracles import with_blanks

SHARED = np.array([[1, 0.5], [0.5, 2]])
PLANTED = {"columns": ["x", "y"], "weights": [0.5, 0.3, 0.2], "means": [[0, 0], [5, 2], [1, 7]]}
TRUTH = pgl.GaussianMixture(**PLANTED, covariances=[SHARED] * 3, equal_variances=True)
PRIOR = pgl.NormalWishartPrior(mean=0.5, scale=[1, 2], delta=3, mean_weight=0.4)
EIGHT = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 2)) + np.repeat([[0], [3]], 4, 0))
BLOCKS = {"full": [[0, 1]], "diagonal": [[0], [1]]}
each_form = pytest.mark.parametrize("covariance", BLOCKS)
quiet = pytest.mark.filterwarnings("ignore::pgmlatent.ModelWarning")


def tied(k, covariance="full", **options):
    return pgl.GaussianMixture(k, covariance=covariance, equal_variances=True, **options)


def planted(n=300, share=0.2):
    data = TRUTH.simulate(n, random_seed=0).drop(columns="component")
    return with_blanks(data, share, np.random.default_rng(0))


def log_matrix_t(rows, labels, covariance, prior=PRIOR):
    """The evidence given the labels. Two rows of one component share the noise of its mean."""
    among = np.eye(len(rows)) + (labels[:, None] == labels) / prior.mean_weight
    total = 0.0
    for block in BLOCKS[covariance]:
        gaps, scale = rows[:, block] - prior.mean, np.diag(np.array(prior.scale)[block])
        (n, d), degrees = gaps.shape, prior.delta + len(block) - 1
        scatter = scale + gaps.T @ np.linalg.solve(among, gaps)
        total += multigammaln((degrees + n) / 2, d) - multigammaln(degrees / 2, d)
        total -= d * (n * np.log(np.pi) + np.linalg.slogdet(among)[1]) / 2
        total += degrees * np.linalg.slogdet(scale)[1] / 2
        total -= (degrees + n) * np.linalg.slogdet(scatter)[1] / 2
    return total


def enumerated(covariance):
    return logsumexp(
        [
            log_dirichlet(np.bincount(labels, minlength=2))
            + log_matrix_t(EIGHT.values, labels, covariance)
            for labels in map(np.array, product(range(2), repeat=8))
        ]
    )


@pytest.mark.parametrize("name", ["EEI", "VVI", "EEE", "VVV"])
def test_mclusts_four_models_are_reached(reference, name):
    peer = json.loads((reference / "values/mixed_networks.json").read_text())["latent_profiles"]
    data = pd.read_csv(reference / "tables/penguins.csv")[peer["meta"]["columns"]]
    form = {"covariance": "diagonal" if name[2] == "I" else "full"}
    form |= {"equal_variances": name[0] == "E"}
    fit, found = pgl.GaussianMixture(3, **form).fit(data, random_seed=0), peer["models"][name]
    assert fit.log_likelihood > found["log_likelihood"] - 1e-3
    assert fit.n_parameters == found["n_parameters"]
    given = {key: found[key] for key in ("weights", "means", "covariances")}
    theirs = pgl.GaussianMixture(columns=data.columns, **form, **given)
    assert theirs.log_likelihood(data).sum() == pytest.approx(found["log_likelihood"], abs=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("passes", [1, 300])
def test_em_equals_scikit_learns(passes):
    data = planted(share=0)
    start = {"weights_init": PLANTED["weights"], "means_init": PLANTED["means"]}
    start |= {"precisions_init": np.linalg.inv(SHARED), "max_iter": passes}
    peer = sklearn.GaussianMixture(3, covariance_type="tied", reg_covar=0, tol=0, **start)
    peer.fit(data.values)
    fit = TRUTH.fit(data, init=TRUTH, max_iter=passes, tol=0)
    assert_allclose(fit.model.means, peer.means_, rtol=1e-6)
    assert_allclose(fit.model.covariances, [peer.covariances_] * 3, rtol=1e-6)
    assert fit.bic == pytest.approx(peer.bic(data.values))


@quiet
@each_form
@pytest.mark.parametrize("estimate", ["ml", "map"])
def test_with_blanks_em_ends_where_there_is_no_slope(covariance, estimate):
    model, data = tied(3, covariance, prior=PRIOR), planted(60)
    fit = model.fit(data, estimate=estimate, restarts=3, tol=1e-12, random_seed=0)
    assert (np.diff(fit.history) > -1e-9).all()
    bound = model._bind(data, None)
    point = bound.prior.points(fit.model._parameters[1])[None]
    of_prior, of_both = (density_of(bound).evaluate(point, beta).gradient for beta in (0.0, 1.0))
    left_out = of_prior if estimate == "ml" else bound.prior.log_jacobian(point)[1]
    assert_allclose(of_both - left_out, 0, atol=1e-3)


@each_form
def test_the_prior_is_the_stated_one(covariance):
    bound = tied(3, covariance, prior=PRIOR)._bind(EIGHT, None)
    points = bound.prior.draw(np.random.default_rng(0), 3)
    found = density_of(bound).evaluate(points).tempered(0.0) - bound.prior.log_jacobian(points)[0]
    for value, flat in zip(found, bound.prior.parameters(points), strict=True):
        (means, covariances), expected = bound.layout.moments(flat), math.log(2)
        for block in BLOCKS[covariance]:
            shared, scale = covariances[0][np.ix_(block, block)], np.array(PRIOR.scale)[block]
            expected += stats.invwishart(2 + len(block), np.diag(scale)).logpdf(shared)
            of_means = stats.multivariate_normal([0.5] * len(block), shared / 0.4)
            expected += of_means.logpdf(means[:, block]).sum()
        assert value == pytest.approx(expected)
    assert_allclose(bound.prior.points(bound.prior.parameters(points)), points)


@each_form
def test_gradients_and_labels(covariance):
    bound, rng = tied(3, covariance)._bind(planted(20), None), np.random.default_rng(0)
    for density in (density_of(bound), annealing_density(bound)[0]):
        assert_density_gradient(density, rng.uniform(0.2, 0.7, density.size))
    point = rng.uniform(0.2, 0.7, bound.prior.size)
    slopes = bound.prior.log_jacobian(point[None])[1][0]
    assert_gradient(lambda x: bound.prior.log_jacobian(x[None])[0][0], point, slopes)
    assert_labels_are_symmetric(bound, point, 6)


@quiet
@each_form
@pytest.mark.parametrize("is_chain", [False, True])
def test_the_bound_is_exact_where_no_row_is_in_doubt(covariance, is_chain):
    labels = np.repeat([0, 1, 2], [12, 8, 5])
    rows = np.random.default_rng(0).normal(size=(25, 2)) + 40 * np.eye(3, 2)[labels]
    prior = pgl.NormalWishartPrior(mean=0.5, scale=[1, 2], delta=3, mean_weight=1e-3)
    model, of_labels = tied(3, covariance, prior=prior), log_dirichlet(np.bincount(labels))
    if is_chain:
        model = pgl.HiddenMarkovModel(
            3, emission="gaussian", covariance=covariance, equal_variances=True, prior=prior
        )
        of_labels = log_dirichlet(pd.crosstab(labels[:-1], labels[1:]).values) - math.log(3)
    fit = model.fit_variational(pd.DataFrame(rows), random_seed=0)
    truth = of_labels + log_matrix_t(rows, labels, covariance, prior)
    assert fit.bound == pytest.approx(truth, abs=1e-6)


@pytest.mark.slow
@quiet
@pytest.mark.parametrize(
    ("covariance", "method", "options"),
    [("full", "ais", {"start": "prior", "target_error": 0.1}), ("diagonal", "bridge", {})],
)
def test_the_estimators_agree_with_a_sum_over_assignments(covariance, method, options):
    model, truth = tied(2, covariance, prior=PRIOR), enumerated(covariance)
    fit = model.fit_variational(EIGHT, random_seed=0)
    assert truth - 4 < fit.bound < truth
    assert (np.diff(fit.history) > -1e-9).all()
    assert_within(model.evidence(EIGHT, method=method, random_seed=0, **options), truth)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("covariance", "has_bug"), [("full", False), ("diagonal", False), ("full", True)]
)
def test_gibbs_leaves_the_joint_distribution_unchanged(covariance, has_bug, monkeypatch):
    """The planted bug draws the shared covariance from the first component's rows alone."""
    if has_bug:
        correct = TiedNormalWishartBlock.draw_posterior

        def wrong(block, statistics, rng):
            statistics = statistics.copy()
            block.split(statistics)[2][1:] = 0
            return correct(block, statistics, rng)

        monkeypatch.setattr(TiedNormalWishartBlock, "draw_posterior", wrong)
    rng, bound = np.random.default_rng(0), tied(2, covariance, prior=PRIOR)._bind(EIGHT[:6], None)
    cases, layout, changes = bound.cases, bound.layout, []
    is_blank = np.array([[0, 0], [1, 0], [0, 1], [0, 0], [1, 0], [0, 0]], bool)
    for flat in prior_draws(bound, rng, 1000):
        cells = replicate(bound, flat, rng)
        values = np.where(is_blank, np.nan, np.column_stack([cells["0"], cells["1"]]))
        bound.cases = drawn = type(cases)(layout, cases.series, values)
        sweep = bound.gibbs_sampler(None).sweep
        before, after = (
            np.arctan([*(e := layout.entries(f)), *e**2, drawn.likelihood.evaluate(f)[0] / 10])
            for f in (flat, sweep(sweep(flat, rng), rng))
        )
        changes.append(after - before)
    assert (largest_z(changes) > 4) == has_bug


@quiet
@pytest.mark.parametrize("method", ["gibbs", "hmc"])
def test_a_trace_recovers_the_truth_and_serves_the_other_verbs(method):
    data, model = planted(), tied(3)
    trace = model.sample(data, method=method, draws=150, tune=150, chains=2, random_seed=0)
    for name in ("means", "covariances"):
        draws = trace.posterior[name].stack(sample=("chain", "draw"))
        errors = abs(draws.mean("sample") - getattr(TRUTH, name).values) / draws.std("sample")
        assert (errors < 4).all()
    assert trace.posterior["covariances"].std("component").max() < 1e-12
    assert model.impute(data, draws=2, posterior=trace).notna().all(axis=None)


def test_a_saved_fit_keeps_its_ties(tmp_path):
    fit = tied(3, "diagonal").fit_variational(planted(), restarts=3, random_seed=0)
    fit.save(tmp_path / "fit.nc")
    loaded = pgl.load(tmp_path / "fit.nc")
    assert loaded.model.fit(planted(), init=loaded).n_parameters == 2 + 6 + 2
    draws = loaded.sample(50, random_seed=0).posterior["covariances"]
    assert draws.std("component").max() < 1e-12 < draws.std("draw").max()


@quiet
def test_unequal_covariances_are_refused_and_equal_ones_start_them():
    data, free = planted(), pgl.GaussianMixture(3)
    with pytest.raises(pgl.SpecError, match="but these differ"):
        tied(3, **PLANTED, covariances=[[1, 1], [1, 1], [1, 1.01]])
    with pytest.raises(pgl.SpecError, match="but these differ"):
        TRUTH.impute(data, posterior=free.sample(data, draws=5, tune=5, chains=1, random_seed=0))
    with pytest.raises(pgl.SpecError, match="True or False"):
        pgl.GaussianMixture(3, equal_variances="no")
    with pytest.raises(pgl.SpecError, match="for Gaussian columns"):
        pgl.HiddenMarkovModel(3, equal_variances=True)
    fit = free.fit(data, init=TRUTH)
    assert fit.log_likelihood > TRUTH.fit(data, init=TRUTH).log_likelihood
    with pytest.raises(pgl.SpecError, match="init must"):
        TRUTH.fit(data, init=fit)


def test_a_comparison_prefers_equal_variances_where_they_are_true():
    models = {"tied": tied(3), "fewer": tied(2), "free": pgl.GaussianMixture(3)}
    assert pgl.compare(models, planted(), methods="vb", random_seed=0).best == "tied"
