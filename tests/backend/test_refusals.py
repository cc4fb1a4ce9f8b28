"""What cannot work under PyMC raises, and names its cause."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pgmlatent as pgl
from tests.backend.problems import PROBLEMS, trace_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("interpreted"),
    pytest.mark.filterwarnings("ignore::pgmlatent.ModelWarning"),
]
MIXTURE = {"weights": [0.5, 0.5], "means": np.zeros((2, 2)), "covariances": [np.eye(2)] * 2}


def built(name, **options):
    model, data = PROBLEMS[name]
    return model.to_pymc(data, **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"means": None}, "Give the parameters 'weights', 'means', 'covariances'"),
        ({"mean": 0}, "got .*'mean'"),
        ({"weights": "n"}, "row_weights='n'"),
        ({"weights": [0.5, 0.6]}, "sum to 1"),
        ({"weights": [1.5, -0.5]}, "not be negative"),
        ({"means": np.zeros(2)}, r"'means' has shape \(2,\), but needs \(2, 2\)"),
        ({"means": np.full((2, 2), np.nan)}, "finite"),
        ({"means": pd.DataFrame(0.0, ["0", "1"], ["x", "w"])}, "'w'|'y'"),
        ({"covariances": [[[1, 2], [2, 1]]] * 2}, "positive definite"),
        ({"covariances": [[[1, 0.5], [0, 1]]] * 2}, "'covariances' must"),
    ],
)
def test_wrong_parameters_are_refused_at_once(change, cause):
    model, data = PROBLEMS["mixture"]
    given = {name: value for name, value in (MIXTURE | change).items() if value is not None}
    with pm.Model() as enclosing, pytest.raises(pgl.SpecError, match=cause):
        model.pymc_likelihood("rows", data=data, **given)
    assert not enclosing.named_vars


def test_a_variable_in_a_fixed_cell_is_refused_although_it_starts_at_its_value():
    sem, data = pgl.GaussianNetwork("x -> y", intercepts=False), PROBLEMS["mixture"][1]
    with pm.Model():
        given = {"coefficients": pm.Normal("B", shape=(2, 2)), "error_covariance": np.eye(2)}
        with pytest.raises(pgl.SpecError, match="'coefficients' must keep"):
            sem.pymc_likelihood("rows", data=data, **given)


def test_parameters_may_be_given_by_label():
    sem, data = pgl.GaussianNetwork("x -> y"), PROBLEMS["mixture"][1]
    fit = sem.fit(data)
    estimates = fit.parameters["estimate"][::-1]
    with pm.Model() as model:
        slope = pm.Normal("slope")
        sem.pymc_likelihood("fixed", data=data, parameters=estimates)
        sem.pymc_likelihood("free", data=data, parameters={**estimates, "x -> y": slope})
        with pytest.raises(pgl.SpecError, match="check 'y -> x'"):
            sem.pymc_likelihood("rows", data=data, parameters={**estimates, "y -> x": slope})
    total = model.compile_fn(model.datalogp)({"slope": estimates["x -> y"]})
    assert total == pytest.approx(2 * fit.log_likelihood)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("discrete", {"p_a": np.full((2, 2), 0.6)}, "sum to 1"),
        ("gaussian", {"coefficients": np.ones((4, 4))}, "'coefficients' must keep"),
        ("gaussian", {"parameters": -np.ones(9)}, "variances must be positive"),
        ("mediation", {"indirect": 7.0}, "'indirect' must keep"),
        ("diagonal", {"covariances": np.full((2, 2, 2), 0.5) + np.eye(2)}, "'covariances' must"),
        ("tied", {"covariances": np.arange(1.0, 4)[:, None, None] * np.eye(2)}, "'covariances'"),
        ("process", {"weights": np.full(5, 0.5)}, "'weights' must"),
    ],
)
def test_an_impossible_intervention_has_no_density_and_no_draws(name, change, cause):
    model = pm.do(built(name), change)
    assert model.compile_logp()(model.initial_point()) == -np.inf
    with pytest.raises(pgl.SpecError, match=cause):
        pm.draw(model.observed_RVs[0])


def test_errors_that_are_not_positive_definite_have_no_density_and_no_draws():
    sem, data = pgl.GaussianNetwork("f [latent]; f -> {x y z}; x <-> y"), PROBLEMS["gaussian"][1]
    model = sem.to_pymc(data)
    errors = np.diag([9.0, 1, 1, 1])
    errors[1, 2] = errors[2, 1] = -1.1
    model = pm.do(model, {"error_covariance": errors})
    assert model.compile_logp()(model.initial_point()) == -np.inf
    with pytest.raises(pgl.SpecError, match="positive definite"):
        pm.draw(model["rows"])


def test_a_trace_without_the_free_variables_is_refused():
    model, data = PROBLEMS["gaussian"]
    approximate = model.fit_variational(data, random_seed=0).sample(5)
    for trace in (trace_of("gaussian", compact=True), approximate):
        with pytest.raises(TypeError, match="lacks the free variables"):
            pm.sample_posterior_predictive(trace, built("gaussian"), progressbar=False)


def test_the_named_parameters_of_any_trace_can_be_frozen():
    model, trace = built("discrete"), trace_of("discrete")
    named = trace.posterior.to_dataset().drop_vars("tables")
    options = {"random_seed": 0, "progressbar": False}
    frozen = pm.sample_posterior_predictive(named, model, freeze_vars=list(named), **options)
    whole = pm.sample_posterior_predictive(trace, model, **options)
    np.testing.assert_array_equal(*(t.posterior_predictive["rows"] for t in (frozen, whole)))


def test_fractional_weights_have_a_likelihood_and_a_picture_but_no_draws():
    family, data = PROBLEMS["mixture"]
    with pm.Model() as model:
        rows = family.pymc_likelihood("rows", data=data.assign(n=0.5), row_weights="n", **MIXTURE)
    expected = pgl.GaussianMixture(**MIXTURE, columns=["x", "y"]).log_likelihood(data).sum() / 2
    assert model.datalogp.eval() == pytest.approx(expected)
    assert model.logp(sum=False)[0].eval().sum() == pytest.approx(expected)
    assert "rows" in pm.model_to_graphviz(model).source
    with pytest.raises(pgl.LimitError, match="weights are whole"):
        pm.draw(rows)


def test_observations_must_be_constant_cells_of_the_same_kind():
    model = built("discrete")
    shape = model["rows"].type.shape
    with pytest.raises(pgl.DataError, match="position of its state, from 0 to 1"):
        pm.observe(model, {"rows": np.full(shape, 2.0)}).logp()
    with pytest.raises(pgl.SpecError, match="constant array"):
        pm.logp(model["rows"], pt.dmatrix(), warn_rvs=False)
    with pytest.raises(RuntimeError, match="could not be derived"):
        pm.observe(model, {"p_a": np.full((2, 2), 0.5)}).logp()


def test_only_the_sum_of_the_log_likelihoods_has_a_gradient():
    model = built("factors")
    (terms,) = model.logp([model["rows"]], sum=False)
    first, point = model.value_vars[0], model.initial_point()

    def slopes(cost):
        return model.compile_fn(pt.grad(cost, first), inputs=model.value_vars)(point)

    np.testing.assert_allclose(slopes(terms.mean()) * terms.type.shape[0], slopes(model.datalogp))
    with pytest.raises(NotImplementedError, match="only as a sum"):
        slopes(terms[0])


def test_to_pymc_says_that_it_leaves_an_enclosing_model_alone():
    with pm.Model() as enclosing, pytest.warns(pgl.ModelWarning, match="use pymc_likelihood"):
        assert built("discrete") is not enclosing
    assert not enclosing.named_vars


def test_sample_moments_are_a_potential_of_the_named_parameters():
    sem, data = pgl.GaussianNetwork("x -> y"), PROBLEMS["mixture"][1].dropna()
    moments = pgl.SampleMoments(data.cov(), n=len(data), means=data.mean())
    fit = sem.fit(moments)
    labels = list(sem.to_pymc(moments).coords["parameter"])
    model = pm.do(sem.to_pymc(moments), {"parameters": fit.parameters["estimate"][labels].values})
    assert model.potentiallogp.eval() == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize("name", ["discrete", "factors"])
def test_jax_is_told_which_samplers_work(name):
    pytest.importorskip("jax")
    with pytest.raises(NotImplementedError, match='nuts_sampler="nutpie" or "pymc"'):
        pm.sample(model=built(name), nuts_sampler="nutpie", backend="jax", progressbar=False)
