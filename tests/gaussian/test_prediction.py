import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pgmlatent as pgl
from tests.checks import largest_z
from tests.gaussian.problems import blanked, one_factor, random_example

NODES = [f"v{i}" for i in range(5)]
examples = st.integers(0, 10_000).map(random_example)


def assert_moments(draws, mean, covariance):
    misses = np.asarray(draws, dtype=float) - mean
    assert largest_z(misses.round(6)) < 4.5
    products = misses[:, :, None] * misses[:, None] - covariance
    assert largest_z(products.reshape(len(misses), -1).round(6)) < 4.5


@given(examples)
def test_rows_are_scored_by_the_joint_normal(example):
    expected = [example.log_likelihood(row) for row in range(len(example.data))]
    np.testing.assert_allclose(example.network.log_likelihood(example.data), expected, atol=1e-9)


@given(examples)
def test_a_query_conditions_the_joint_normal(example):
    found = example.network.query(NODES, given=example.data.iloc[0].dropna().to_dict())
    mean, covariance = example.given(0)
    np.testing.assert_allclose(found.expectation, mean, atol=1e-8)
    np.testing.assert_allclose(found.covariance, covariance, atol=1e-8)


@given(examples, st.integers(0, 4))
def test_a_prediction_ignores_the_nodes_own_column(example, node):
    found = example.network.predict(example.data, NODES[node])
    for row in range(len(found)):
        mean, covariance = example.given(row, ignoring=node)
        assert list(found.iloc[row]) == pytest.approx([mean[node], covariance[node, node] ** 0.5])


@given(examples)
def test_blanks_are_filled_with_their_expectations(example):
    data = example.data.assign(note="kept").set_axis(list("abcdefghijkl"))
    before, filled = data.copy(), example.network.impute(data, latent=True)
    np.testing.assert_allclose(filled[NODES], [example.given(row)[0] for row in range(12)], 1e-7)
    pd.testing.assert_frame_equal(filled[data.columns].where(data.notna()), data, check_exact=True)
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize("seed", range(4))
def test_random_completions_and_simulations_have_the_right_moments(seed):
    example = random_example(seed)
    drawn = example.network.impute(example.data, 3000, latent=True, random_seed=seed)
    assert_moments(drawn.xs(1, level=1)[NODES], *example.given(1))
    covariates = pd.DataFrame({"x": [example.data.x[0]] * 3000})
    rows = example.network.simulate(3000, covariates=covariates, random_seed=seed)
    assert_moments(rows[NODES], example.means[0], example.covariance)


def test_an_intervention_cuts_parents_and_correlated_errors():
    net = pgl.GaussianNetwork(
        "x [variance=1]; y [variance=1]; z [variance=1]; z -> x [beta=1]; x -> y [beta=2];"
        "x <-> y [covariance=0.5]",
        intercepts=False,
    )
    assert net.query("y", given={"x": 1}).expectation.item() == pytest.approx(2.25)
    done = net.do({"x": 1}).query(["x", "y", "z"])
    np.testing.assert_allclose(done.expectation, [1, 2, 0])
    np.testing.assert_allclose(done.covariance, np.diag([0, 1, 1]), atol=1e-12)
    np.testing.assert_allclose(net.do({"x": 1}).simulate(5).x, 1)


class TestWithAPosterior:
    net = pgl.GaussianNetwork("a -> b -> c")
    data = blanked(one_factor(15), 0.1)

    @pytest.fixture(scope="class")
    @classmethod
    def draws(cls):
        trace = cls.net.sample(cls.data, random_seed=0)
        values = trace.posterior["parameters"]
        return trace, {name: values.sel(parameter=name).values for name in values.parameter.values}

    def test_a_query_keeps_the_draws(self, draws):
        trace, values = draws
        expected = values["intercept(c)"] + 2 * values["b -> c"]
        seen = self.net.query("c", {"b": 2}, posterior=trace)
        forced = self.net.do({"b": 2}).query("c", posterior=trace)
        assert seen.expectation.dims == ("chain", "draw", "node")
        np.testing.assert_allclose(seen.expectation[..., 0], expected)
        xr.testing.assert_allclose(seen, forced)

    def test_the_other_verbs_average_over_them(self, draws):
        trace, values = draws
        means, variances = values["intercept(c)"] + 2 * values["b -> c"], values["variance(c)"]
        variance, row = (
            means.var() + variances.mean(),
            pd.DataFrame({"a": [None], "b": 2, "c": None}),
        )
        found = self.net.predict(row, "c", posterior=trace)
        assert list(found.iloc[0]) == pytest.approx([means.mean(), variance**0.5])
        assert self.net.impute(row, posterior=trace).c[0] == pytest.approx(means.mean())
        drawn = self.net.impute(row, 3000, posterior=trace, random_seed=0)
        assert_moments(drawn[["c"]], means.mean(), variance)
        rows = self.net.do({"b": 2}).simulate(3000, posterior=trace, random_seed=0)
        assert_moments(rows[["c"]], means.mean(), variance)
        expected = np.log(np.exp(trace.log_likelihood["rows"]).mean(["chain", "draw"]))
        np.testing.assert_allclose(self.net.log_likelihood(self.data, posterior=trace), expected)

    @pytest.mark.parametrize("graph", ["a -> b", "a -> b; c", "a -> b -> c; a <-> c"])
    def test_another_models_trace_is_refused(self, graph, draws):
        with pytest.raises(pgl.SpecError, match="not this model's"):
            pgl.GaussianNetwork(graph).query("b", posterior=draws[0])


def test_bad_questions_are_refused_by_name():
    example = random_example(0)
    net = example.network
    with pytest.raises(pgl.SpecError, match="no parameters yet"):
        example.free.query("v1")
    with pytest.raises(pgl.SpecError, match="'x'"):
        net.query("v1")
    with pytest.raises(pgl.DataError, match="'high'"):
        net.query("v1", {"x": "high"})
    with pytest.raises(pgl.DataError, match="intervention"):
        net.do({"v1": 0}).query("v2", {"x": 0, "v1": 3})
