import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, ndtr, ndtri
from scipy.stats import multivariate_normal

import pgmlatent as pgl
from pgmlatent.evidence.scoring import EvidenceOptions
from tests.checks import assert_within, largest_z
from tests.gaussian.problems import blanked, one_factor, table, values

pytestmark = pytest.mark.slow

LEVELS = ["low", "mid", "high"]
MIXED = pgl.GaussianNetwork(
    'f [latent]; b [ordinal, states="low|mid|high"]; c [ordinal]; f -> {a b c d}'
)


def mixed_table(n_rows=200):
    data = one_factor(n_rows)
    levels = pd.cut(data.b, [-9, 0.5, 1.6, 9], labels=LEVELS).astype(object)
    return blanked(data.assign(b=levels, c=(data.c > 5).astype(object)), 0.2)


@pytest.fixture(scope="module")
def trace():
    return MIXED.sample(
        mixed_table(), draws=500, tune=300, chains=2, posterior_predictive=True, random_seed=0
    )


@pytest.mark.parametrize("name", ["lsat6_probit", "ohio_probit"])
def test_posterior_means_are_near_lavaans_least_squares(name, reference):
    case = values(reference, "lavaan")[name]
    data, theirs = table(reference, case["data"]), pd.DataFrame(case["parameters"]).query("se > 0")
    graph = pgl.Graph.from_lavaan(
        case["model"], ordered=data.columns.drop("smoke", errors="ignore")
    )
    trace = pgl.GaussianNetwork(graph).sample(
        data, draws=500, tune=300, chains=2, log_likelihood=False, random_seed=0
    )
    means = trace.posterior.dataset.mean(["chain", "draw"])
    for left, operator, right, estimate, error in theirs.itertuples(index=False):
        if operator == "|":
            found = -means.intercepts.loc[left]
        elif operator == "~~":
            found = means.error_covariance.loc[left, right]
        else:
            found = means.coefficients.loc[(left, right) if operator == "~" else (right, left)]
        assert abs(found - estimate) < error


def test_probabilities_are_the_normals_rectangles(trace):
    one = trace.posterior.dataset.isel(chain=[0], draw=[7])
    draw = one.squeeze()
    reach = np.linalg.inv(np.eye(5) - draw.coefficients.values)
    mean, covariance = (
        reach @ draw.intercepts.values,
        reach @ draw.error_covariance.values @ reach.T,
    )
    a, b, c = (list(draw.node.values).index(node) for node in "abc")
    gain = covariance[:, a] / covariance[a, a]
    mean, covariance = mean + gain * (0.7 - mean[a]), covariance - np.outer(gain, covariance[a])
    normal = multivariate_normal(mean[[b, c]], covariance[np.ix_([b, c], [b, c])])
    cuts = [-30, 0, draw.thresholds.sel(threshold="b: mid|high").item(), 30]
    below = [[normal.cdf([x, y]) for y in (-30, 0, 30)] for x in cuts]
    expected = np.diff(np.diff(below, axis=0), axis=1)
    found = MIXED.query(["b", "c"], {"a": 0.7}, posterior=one).squeeze()
    assert list(found.b.values) == LEVELS
    np.testing.assert_allclose(found, expected, atol=1e-3)
    row = pd.DataFrame({"a": [0.7], "b": "low", "c": True, "d": None})
    predicted = MIXED.predict(row, "b", posterior=one)
    np.testing.assert_allclose(predicted.iloc[0], expected[:, 1] / expected[:, 1].sum(), atol=1e-3)
    drawn = MIXED.impute(row.assign(b=None), 4000, posterior=one, random_seed=0)
    assert largest_z(pd.get_dummies(drawn.b)[LEVELS].astype(float), predicted.values) < 4


def test_the_verbs_keep_the_tables_labels(trace):
    data = mixed_table()
    filled = MIXED.impute(data, posterior=trace)
    assert set(filled.b) == set(LEVELS)
    assert set(filled.c) == {False, True}
    assert filled.where(data.notna()).equals(data)
    rows = MIXED.simulate(3000, posterior=trace, random_seed=0)
    shares = MIXED.query("b", posterior=trace).mean(["chain", "draw"])
    assert largest_z(pd.get_dummies(rows.b).astype(float), shares.values) < 4
    assert set(np.unique(trace.posterior_predictive["b"])) == {0, 1, 2}
    scores = MIXED.predict(data, "f", posterior=trace)["mean"]
    assert scores.corr(one_factor().a) > 0.8


def test_blanks_an_unused_level_and_columns_never_seen_together():
    data = mixed_table()
    data = data.assign(b=data.b[:100], c=data.c[100:])
    net = pgl.GaussianNetwork(
        'b [ordinal, states="low|rare|mid|high"]; c [ordinal]; a -> {b c}; b <-> c'
    )
    trace = net.sample(data, random_seed=0)
    shares = net.query("b", posterior=trace).mean(["chain", "draw"])
    assert 0 < shares.sel(b="rare") < 0.04
    assert trace.posterior["error_covariance"].sel(node="b", other_node="c").std() > 0.3


@pytest.mark.parametrize("is_correlated", [False, True])
def test_the_evidence_is_the_mean_likelihood_under_the_prior(is_correlated):
    """By draws of the prior, with the common part of the responses by quadrature."""
    data = pd.DataFrame({"a": [0, 0, 1, 1, 2, 2, 1], "b": [0, 1, 0, 1, 0, 1, None]})
    data["n"] = [5, 1, 3, 3, 1, 6, 2]
    rng, n = np.random.default_rng(0), 200_000
    (of_a, of_b, slope), gap = rng.normal(size=(3, n, 1)), rng.exponential(size=(n, 1))
    # The correlation of an inverse Wishart with 3 degrees of freedom is uniform.
    link = rng.uniform(-1, 1, (n, 1)) if is_correlated else slope
    spread = np.sqrt(1 - link**2) if is_correlated else 1
    centre = of_b + (0 if is_correlated else slope * of_a)
    edges = ndtr(np.hstack([gap - np.inf, 0 * gap, gap, gap + np.inf]) - of_a)
    logs, (knots, weights) = 0, np.polynomial.legendre.leggauss(24)
    for a, b, count in data.itertuples(index=False):
        low, high = edges[:, [a]], edges[:, [a + 1]]
        errors = ndtri(low + (high - low) * (knots + 1) / 2).clip(-9, 9)
        above = ndtr((centre + link * errors) / spread)
        chance = {0: 1 - above, 1: above}.get(b, np.ones(24))
        logs += count * np.log((chance * (high - low)) @ weights / 2 + 1e-300)
    ratios = np.exp(logs - logs.max())
    truth, error = logsumexp(logs) - np.log(n), ratios.std() / ratios.mean() / np.sqrt(n)
    graph = "a [ordinal]; b [ordinal]; a " + ("<-> b" if is_correlated else "-> b")
    net = pgl.GaussianNetwork(graph, prior=pgl.GaussianPrior(delta=2))
    found = net.evidence(data, weights="n", random_seed=0)
    assert np.hypot(found.std_error, error) < 0.05
    assert_within(found, truth, truth_error=error)


def test_what_cannot_be_done_is_refused_by_name():
    data = mixed_table()
    with pytest.raises(pgl.SpecError, match="bridge"):
        MIXED.evidence(data, method="laplace")
    with pytest.raises(pgl.SpecError, match="ordinal"):
        MIXED.sample(data, method="nuts")
    with pytest.raises(pgl.DataError, match="no order"):
        pgl.GaussianNetwork("b [ordinal]; a -> b").sample(data)
    signed = 'f [latent, variance=1]; c [ordinal]; f -> c [prior="normal(1, 1)"]; f -> {a d}'
    scorer = pgl.GaussianNetwork(signed)._scorer(data, None, EvidenceOptions.of({}))
    assert "two signs" in scorer.plan.search_warnings[0]
    with pytest.raises(pgl.LimitError, match="difference_test"):
        MIXED.evidence(mixed_table(6000))
