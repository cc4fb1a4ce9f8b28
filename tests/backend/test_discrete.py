import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.stats import dirichlet

import pgmlatent as pgl
from tests.checks import assert_gradient, largest_z

pytestmark = pytest.mark.slow

NETWORK = pgl.DiscreteNetwork("H [latent]; H -> {A B}; A -> B", concentration={"A": 2, "H": [1, 3]})
DATA = pd.DataFrame(
    {"A": ["x", "y", None, "y", "x"], "B": [0, 1, 2, None, 0], "n": [4, 3, 2, 1, 2]}
)
NODES = ["H", "A", "B"]


@pytest.fixture(scope="module")
def model():
    return NETWORK.to_pymc(DATA, weights="n")


@pytest.fixture(scope="module")
def by_gibbs():
    with pytest.warns(pgl.ModelWarning, match="does not settle which state"):
        trace = NETWORK.sample(DATA, weights="n", relabel=False, random_seed=0)
    return az.summary(trace, var_names="~tables", round_to="none")


@pytest.mark.usefixtures("interpreted")
def test_the_density_is_the_priors_times_the_likelihood(model):
    logp = model.compile_logp(jacobian=False)
    views = model.replace_rvs_by_values([model[f"p_{node}"] for node in NODES])
    point = {"tables_sticks__": np.random.default_rng(0).normal(size=11)}
    tables = dict(zip(NODES, model.compile_fn(views)(point), strict=True))
    fitted = pgl.DiscreteNetwork('H [latent]; A [states="x|y"]; H -> {A B}; A -> B', tables=tables)
    expected = fitted.log_likelihood(DATA) @ DATA.n + dirichlet.logpdf(tables["H"], [1, 3])
    expected += sum(dirichlet.logpdf(row, [2, 2]) for row in tables["A"]) + 4 * np.log(2)
    assert logp(point) == pytest.approx(expected)


def test_the_gradient_matches_finite_differences(model):
    logp, slope = model.compile_logp(), model.compile_dlogp()
    point = np.random.default_rng(0).normal(size=11)
    assert_gradient(
        lambda x: logp({"tables_sticks__": x}), point, slope({"tables_sticks__": point})
    )
    far = {"tables_sticks__": 900 * np.sign(point)}
    assert np.isfinite(model.compile_logp(vars=model.free_RVs)(far))


def test_the_jacobian_is_right(model):
    """The evidence of the PyMC model is the network's."""
    found = pgl.estimate_evidence(model, method="bridge", random_seed=0)
    exact = NETWORK.evidence(DATA, weights="n", method="exact").log_evidence
    assert abs(found.log_evidence - exact) < 4 * found.std_error


@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_nuts_agrees_with_gibbs(sampler, model, by_gibbs):
    trace = pm.sample(
        model=model, nuts_sampler=sampler, chains=2, cores=1, random_seed=0, progressbar=False
    )
    found = az.summary(trace, var_names=[f"p_{node}" for node in NODES], round_to="none")
    errors = np.hypot(found.mcse_mean, by_gibbs.mcse_mean)
    assert (abs(found["mean"] - by_gibbs["mean"]) < 4 * errors).all()
    assert NETWORK.predict(DATA, "H", posterior=trace).shape == (5, 2)


def test_advi_and_smc_run(model, by_gibbs):
    fitted = pm.fit(20_000, model=model, random_seed=0, progressbar=False).sample(
        1000, random_seed=0
    )
    particles = pm.sample_smc(model=model, chains=2, cores=1, random_seed=0, progressbar=False)
    for trace in (fitted, particles):
        assert trace.posterior["p_A"].sel(H="1", A="x").mean() == pytest.approx(
            by_gibbs["mean"]["p_A[1, x]"], abs=0.05
        )


@pytest.mark.usefixtures("interpreted")
def test_prior_draws_are_dirichlet(model):
    shares = pm.draw(model["p_H"], draws=4000, random_seed=0)[:, 0]
    assert largest_z(np.column_stack([shares, shares**2]), [1 / 4, 1 / 10]) < 4


def test_tables_may_be_tied_or_fixed():
    """With one sensitivity for both items and all else fixed, the evidence is one integral."""
    network = pgl.DiscreteNetwork("H [latent]; H -> {A B}")
    data = pd.DataFrame({"A": [0, 0, 1, 1, None], "B": [0, 1, 0, 1, 1], "n": [9, 2, 1, 4, 2]})
    with pm.Model() as pymc_model:
        hit = pm.Beta("hit", 1, 1)
        shared = pt.stack([[1.0, 0.0], [1 - hit, hit]])
        tables = {"H": [0.6, 0.4], "A": shared, "B": shared}
        network.pymc_likelihood("rows", tables=tables, data=data, weights="n")
    s = np.linspace(0, 1, 2001)
    likelihood = (0.6 + 0.4 * (1 - s) ** 2) ** 9 * (0.4 * s * (1 - s)) ** 3 * (0.4 * s**2) ** 4
    expected = np.log(np.trapezoid(likelihood * (0.4 * s) ** 2, s))
    found = pgl.estimate_evidence(pymc_model, target_error=0.05, random_seed=0)
    assert abs(found.log_evidence - expected) < 4 * found.std_error
    logp, slope = pymc_model.compile_logp(), pymc_model.compile_dlogp()
    name = "hit_logodds__"
    assert_gradient(lambda x: logp({name: x[0]}), np.array([0.3]), slope({name: 0.3}))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"A": None}, "check 'A'"),
        ({"Z": [1.0]}, "'Z'"),
        ({"A": np.full((2, 3), 1 / 3)}, r"'A' has shape \(2, 3\)"),
        ({"A": np.array([[0.9, 0.8], [0.1, 0.2]])}, "sum to 1"),
        ({"H": pm.Dirichlet.dist(np.ones(2))}, "not a variable of this model"),
    ],
)
@pytest.mark.usefixtures("interpreted")
def test_wrong_tables_are_refused(change, cause):
    with pm.Model():
        tables = {
            "H": pm.Dirichlet("h", np.ones(2)),
            "A": pm.Dirichlet("a", np.ones((2, 2))),
            "B": pm.Dirichlet("b", np.ones((2, 2, 3))),
        }
        tables = {node: table for node, table in (tables | change).items() if table is not None}
        with pytest.raises(pgl.SpecError, match=cause):
            NETWORK.pymc_likelihood("rows", tables=tables, data=DATA)
