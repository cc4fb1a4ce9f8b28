"""Hidden causes inside PyMC."""

import dataclasses
import json
import math

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

import pgmlatent as pgl
from tests.causes import oracles
from tests.causes import unpooled_oracles as plain
from tests.checks import assert_gradient, largest_z

pytestmark = pytest.mark.slow

SIGNS = np.array([[1, 1, 0, 1], [1, 1, 0, np.nan], [0, 1, 1, 0]])
DATA = oracles.table(SIGNS)
QUIET = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
NAMES = ("alpha_log__", "strength_logodds__", "leak_logodds__", "activity_logodds__")


def point_of(links, activations, values, width):
    pad = [(0, 0), (0, width - len(links))]
    free = [np.log(values[0]), *np.log(np.divide(values[1:], np.subtract(1, values[1:])))]
    return {
        **{name: np.array(value) for name, value in zip(NAMES, free, strict=True)},
        "links": np.pad(links.T, pad).astype("int8"),
        "activations": np.pad(activations.T, pad).astype("int8"),
    }


@pytest.mark.usefixtures("interpreted")
def test_the_density_and_its_gradient():
    model = pgl.HiddenCauses(prior=pgl.CausesPrior(alpha=(2, 3), leak=(1, 9))).to_pymc(
        DATA, max_causes=5
    )
    links, activations = np.array([[1, 1, 0], [0, 0, 1]]), np.array([[1, 1, 0, 1], [0, 1, 0, 0]])
    alpha, strength, leak, activity = values = (0.7, 0.8, 0.1, 0.3)
    point, logp = point_of(links, activations, values, 5), model.compile_logp(jacobian=False)
    expected = stats.gamma.logpdf(alpha, 2, scale=1 / 3) + stats.beta.logpdf(leak, 1, 9)
    expected += math.log(math.exp(-alpha * 11 / 6) * (alpha / 6) * (alpha / 3) / 2)
    expected += stats.bernoulli.logpmf(activations, activity).sum()
    expected += oracles.log_likelihood(links, activations, SIGNS, strength, leak)
    assert logp(point) == pytest.approx(expected)
    assert logp({**point, "activations": np.ones((4, 5), "int8")}) == -np.inf
    assert_gradient(
        lambda free: logp({**point, **dict(zip(NAMES, free, strict=True))}),
        np.array([point[name] for name in NAMES]),
        model.compile_dlogp(jacobian=False)(point),
    )


@pytest.mark.usefixtures("interpreted")
def test_prior_draws_follow_the_buffet():
    values = (1.5, 0.8, 0.1, 0.3)
    model = pgl.HiddenCauses(*values).to_pymc(DATA, max_causes=20)
    drawn = pm.draw([model[n] for n in ("links", "activations", "signs")], 4000, random_seed=0)
    links, activations, signs = (array.astype(float) for array in drawn)
    count = links.any(axis=1).sum(axis=1)
    found = np.c_[count, links.sum(axis=2), activations.sum(axis=2), signs == 0]
    absent = 0.9 * math.exp(-1.5 * 0.8 * 0.3)
    assert largest_z(found, [2.75, *[1.5] * 3, *[2.75 * 0.3] * 4, *[absent] * 11]) < 4


@pytest.mark.usefixtures("interpreted")
def test_the_step_keeps_the_joint_distribution():
    rng, changes = np.random.default_rng(0), []
    model = pgl.HiddenCauses().to_pymc(DATA, max_causes=30)
    seen, is_seen = pytensor.shared(np.zeros(11, int), shape=(11,)), ~np.isnan(SIGNS)
    model = pm.observe(model, {"signs": seen})
    step = pgl.IndianBuffetStep(model=model, sweeps=3, rng=1)
    for _ in range(4000):
        values = np.array([rng.gamma(3, 0.4), *rng.beta([4, 1.5, 2], [2, 8, 4])])
        links = oracles.buffet(values[0], 3, rng)
        activations, signs = oracles.cases(links, values, 4, rng)
        seen.set_value(signs[is_seen].astype(int))
        signs[~is_seen], point = np.nan, point_of(links, activations, values, 30)
        moved, (stat,) = step.step(point)
        assert list(moved) == list(point)
        assert (point["links"].T[: len(links)] == links).all()
        after = [moved[name].T[: stat["n_causes"]] for name in ("links", "activations")]
        changes.append(oracles.features(*after, values, signs))
        changes[-1] -= oracles.features(links, activations, values, signs)
    assert np.std(changes, axis=0)[0] > 0.5
    assert largest_z(changes) < 4


def test_pm_sample_finds_the_exact_posterior_by_itself(reference):
    _, problem = json.loads((reference / "values/hidden_causes_exact.json").read_text())["problems"]
    causes = pgl.HiddenCauses(*(problem[name] for name in ("alpha", "lam", "eps", "p")))
    model = causes.to_pymc(oracles.table(problem["X"]), max_causes=15)
    trace = pm.sample(5000, tune=100, chains=2, cores=1, model=model, **QUIET)
    links = trace.posterior.links.values
    assert largest_z(oracles.batches(links @ links.mT), np.ravel(problem["E_ZZt"])) < 4
    assert causes.summarize(trace).n_causes.idxmax() == 2


def test_nuts_on_the_users_own_hyperprior_agrees_with_sample():
    prior = pgl.CausesPrior(alpha=(4, 4), strength=(5, 2), activity=(3, 5))
    causes = pgl.HiddenCauses(leak=0.1, prior=prior)
    with pm.Model() as pymc_model:
        miss = pm.Beta("miss", 2, 5)
        assert causes.to_pymc(DATA, max_causes=25, strength=1 - miss) is pymc_model
        trace = pm.sample(3000, tune=500, chains=2, cores=2, **QUIET)
    names = ["n_causes", "alpha", "strength", "activity"]
    ours, theirs = (
        oracles.batches(np.stack([t.posterior[name] for name in names], axis=-1))
        for t in (causes.sample(DATA, draws=10_000, random_seed=0), trace)
    )
    assert largest_z(ours - theirs) < 4


@pytest.mark.usefixtures("interpreted")
def test_a_named_model_is_extended_and_its_trace_is_read():
    causes = pgl.HiddenCauses(1, 0.8, activity=0.3)
    with pm.Model(name="ward"):
        causes.to_pymc(DATA, leak=0.1)
        trace = pm.sample(20, tune=0, chains=1, **QUIET)
    summary = causes.summarize(trace)
    assert summary.parameters["mean"].tolist() == [1, 0.8, 0.1, 0.3]
    assert summary.n_causes @ summary.n_causes.index == pytest.approx(
        float(trace.posterior["ward::n_causes"].mean())
    )


@pytest.mark.usefixtures("interpreted")
def test_reaching_the_padding_is_an_error():
    model = pgl.HiddenCauses(5, 0.8, 0.1, 0.3).to_pymc(DATA, max_causes=4)
    with pytest.raises(pgl.LimitError, match="Raise max_causes"):
        pm.sample(100, tune=0, chains=1, model=model, **QUIET)
    with pytest.raises(pgl.LimitError, match="Raise max_causes"):
        pm.draw(model["links"], 20, random_seed=0)


@pytest.mark.usefixtures("interpreted")
def test_models_that_the_step_would_get_wrong_are_refused():
    causes = pgl.HiddenCauses()
    with causes.to_pymc(DATA) as model:
        pm.Potential("few", -model["n_causes"].astype(float))
        with pytest.raises(pgl.SpecError, match="'few' depends on the links"):
            pgl.IndianBuffetStep([model["links"], model["activations"]])
        with pytest.raises(pgl.SpecError, match="takes the links and activations"):
            pgl.IndianBuffetStep(model["leak"])
    with pm.Model():
        leak = pm.Beta("leak", 1, 9)
        with pytest.raises(pgl.SpecError, match="has a variable 'leak'"):
            causes.to_pymc(DATA, activity=leak)
    with pytest.raises(pgl.SpecError, match="inside their model"):
        causes.to_pymc(DATA, leak=leak)
    with pm.Model(), pytest.raises(pgl.SpecError, match="has no shape"):
        causes.to_pymc(DATA, leak=pm.Beta("each", 1, 9, shape=3))


PRIOR = pgl.CausesPrior(strength=(2, 1.5), leak=(2, 6), activity=(2, 4), least_strength=0.2)


@pytest.mark.usefixtures("interpreted")
def test_the_unpooled_density_and_its_gradient():
    prior = dataclasses.replace(PRIOR, strength=(2, 9), strength_shape=(0.5, 2.5))
    model = pgl.HiddenCauses(0.7, pooled=False, prior=prior).to_pymc(DATA, max_causes=3)
    strengths, activations = np.array([[0.5, 0.9, 0], [0.3, 0.6, 0.7]]), np.eye(2, 4, dtype="int8")
    rates = plain.Rates(strengths, np.array([0.3, 0.1]), np.array([0.1, 0.2, 0.05]))
    pad = [(0, 0), (0, 1)]
    point = {
        "strength_shape_interval__": np.array(0.0),
        "leak_logodds__": np.log(rates.leaks / (1 - rates.leaks)),
        "links": np.pad(strengths.T > 0, pad).astype("int8"),
        "strength": np.pad(strengths.T, pad),
        "activity": np.append(rates.activities, 0),
        "activations": np.pad(activations.T, pad),
    }
    expected = math.log(math.exp(-0.7 * 5 / 6) * (0.7 / 6) * (0.7 / 3) / 2) - math.log(2.5 - 0.5)
    expected += stats.beta.logpdf(rates.leaks, 2, 6).sum()
    expected += stats.beta.logpdf(strengths[strengths > 0], 2, 1.5, 0.2, 0.8).sum()
    expected += stats.beta.logpdf(rates.activities, 2, 4).sum()
    expected += stats.bernoulli.logpmf(activations.T, rates.activities).sum()
    expected += plain.log_likelihood(rates, activations, SIGNS)
    logp = model.compile_logp(jacobian=False)
    assert logp(point) == pytest.approx(expected)
    assert logp({**point, "strength": point["strength"] + 0.01}) == -np.inf
    assert_gradient(
        lambda free: logp(
            {**point, "leak_logodds__": free[:3], "strength_shape_interval__": free[3]}
        ),
        np.append(point["leak_logodds__"], 0),
        model.compile_dlogp([model["leak"], model["strength_shape"]], jacobian=False)(point),
    )


@pytest.mark.usefixtures("interpreted")
def test_unpooled_prior_draws_follow_the_buffet():
    model = pgl.HiddenCauses(1.5, pooled=False, prior=PRIOR).to_pymc(DATA, max_causes=12)
    names = ("n_causes", "strength", "activity", "signs")
    count, strength, activity, signs = pm.draw([model[n] for n in names], 2000, random_seed=0)
    mean_strength = 0.2 + 0.8 * 2 / 3.5
    absent = 0.75 * math.exp(-1.5 * 2 / 3 * mean_strength / 3)
    found = np.c_[count, strength.sum(axis=2), activity.sum(axis=1), signs == 0]
    assert largest_z(found, [1.25, *[mean_strength] * 3, 1.25 / 3, *[absent] * 11]) < 4


def test_pm_sample_finds_the_exact_unpooled_posterior():
    causes = pgl.HiddenCauses(1.5, pooled=False, prior=PRIOR)
    trace = pm.sample(
        2000, tune=300, chains=2, cores=1, model=causes.to_pymc(DATA, max_causes=15), **QUIET
    )
    posterior, links = trace.posterior, trace.posterior.links.values
    found = [
        posterior.n_causes.values[..., None] == np.arange(4),
        (links @ links.mT).reshape(2, 2000, -1),
        posterior.activity.values.sum(axis=-1, keepdims=True),
        posterior.leak.values,
    ]
    batches = oracles.batches(np.concatenate(found, axis=-1))
    assert largest_z(batches, plain.exact_posterior(SIGNS, 1.5, PRIOR, 3)) < 4
    assert causes.summarize(trace).leaks["mean"].tolist() == pytest.approx(
        batches.mean(axis=0)[-3:]
    )


@pytest.mark.usefixtures("interpreted")
def test_the_unpooled_model_takes_the_users_leaks_but_not_strengths():
    causes = pgl.HiddenCauses(1, 0.8, pooled=False)
    with pm.Model():
        causes.to_pymc(DATA, leak=pytensor.tensor.as_tensor([0.1, 0.2, 0.3]), activity=0.4)
        posterior = pm.sample(20, tune=0, chains=1, **QUIET).posterior
    assert posterior.links.any()
    assert (posterior.strength == 0.8 * posterior.links).all()
    assert (posterior.activity == 0.4 * posterior.links.any("sign")).all()
    assert causes.summarize(posterior).leaks["mean"].tolist() == [0.1, 0.2, 0.3]
    with pm.Model(), pytest.raises(pgl.SpecError, match="strength is a number or has the prior"):
        causes.to_pymc(DATA, strength=pm.Beta("each", 1, 1))
    with pm.Model(), pytest.raises(pgl.SpecError, match='needs dims="sign"'):
        causes.to_pymc(DATA, leak=pm.Beta("leak", 1, 1))
