"""What PyMC can do with every family's model. The graphs are interpreted, so none is compiled."""

from functools import cache

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import pgmlatent as pgl
from pgmlatent.backend.giw import constants_in
from pgmlatent.backend.likelihood_op import Likelihood, Pointwise, key_of
from pgmlatent.model.protocols import shape_of
from tests.backend.problems import FAMILY_PROBLEMS, PROBLEMS, decoded, one_draw, trace_of
from tests.checks import assert_pymc_gradient, prior_draws

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("interpreted"),
    pytest.mark.filterwarnings("ignore::pgmlatent.ModelWarning"),
]
every_problem = pytest.mark.parametrize("name", PROBLEMS)
every_family = pytest.mark.parametrize("name", FAMILY_PROBLEMS)
APART = {"extend_inferencedata": False, "progressbar": False}


@cache
def built(name):
    model, data = PROBLEMS[name]
    return model.to_pymc(data)


def bound_of(name):
    model, data = PROBLEMS[name]
    return model._bind(data, None)


def log_likelihood(name, posterior, data=None):
    """By the family's own verb, which shares no code with PyMC's graph."""
    model, table = PROBLEMS[name]
    return model.log_likelihood(table if data is None else data, posterior=posterior)


def values(draw, names):
    return {name: draw[name].values[0, 0] for name in names}


def data_logp(model, draw):
    """The log-likelihood as a sampler computes it, at a draw of the free variables."""
    model = pm.model.transform.remove_value_transforms(model)
    logp = model.compile_fn(model.datalogp, inputs=model.value_vars, on_unused_input="ignore")
    return logp(values(draw, [variable.name for variable in model.free_RVs]))


@every_problem
def test_pointwise_likelihoods_of_our_trace(name):
    model, trace = built(name), trace_of(name).isel(draw=slice(3), missing_dims="ignore")
    (found,) = pm.compute_log_likelihood(trace, model=model, **APART).data_vars.values()
    expected = log_likelihood(name, one_draw(trace, 2))
    if len(expected) > 1:
        assert_allclose(found[0, 2], expected[abs(expected) > 1e-12], rtol=1e-6)
    assert found[0, 2].sum() == pytest.approx(expected.sum())
    assert data_logp(model, one_draw(trace, 2)) == pytest.approx(expected.sum())
    if name != "chain":  # One chain of labels has no use for LOO.
        assert_allclose(found, *trace.log_likelihood.data_vars.values(), rtol=1e-6)


@every_problem
def test_the_free_variables_of_our_trace_give_its_parameters_and_their_prior(name):
    model, trace, layout = built(name), trace_of(name), bound_of(name).layout
    draw = one_draw(trace, 7)
    free = values(draw, [variable.name for variable in model.free_RVs])
    compute = pytensor.function(model.free_RVs, [model[variable] for variable in layout.dims])
    for variable, found in zip(layout.dims, compute(*free.values()), strict=True):
        assert tuple(model.named_vars_to_dims[variable]) == draw[variable].dims[2:]
        expected = draw[variable].values[0, 0]
        if variable == "loadings":  # The free variables leave out the factors' rotation.
            assert_allclose(found @ found.T, expected @ expected.T)
        else:
            assert_allclose(found, expected, rtol=1e-6, atol=1e-9)

    found = pm.stats.compute_log_prior(
        xr.DataTree.from_dict({"posterior": draw}), model=model, **APART
    )
    assert set(found.data_vars) == set(free)
    if "standard_normals" in free:
        assert_allclose(
            found["standard_normals"][0, 0], stats.norm.logpdf(free["standard_normals"])
        )
    if name in ("discrete", "hidden_markov", "gaussian"):  # These are the parameters themselves.
        total = sum(terms.values.sum() for terms in found.data_vars.values())
        total += sum(constant.value for constant in constants_in(model))  # A trace lacks these.
        assert total == pytest.approx(trace.log_prior["parameters"].values[0, 7], abs=1e-6)


@every_problem
def test_the_gradient_takes_one_pass_and_matches_finite_differences(name):
    model = built(name)
    assert_pymc_gradient(model)
    compiled = model.logp_dlogp_function(ravel_inputs=True)._pytensor_function
    kinds = [type(node.op) for node in compiled.maker.fgraph.apply_nodes]
    assert (kinds.count(Likelihood), kinds.count(Pointwise)) == (1, 0)


@every_problem
def test_the_compiled_op_calls_the_kernel_after_pickling(name):
    entry = cloudpickle.loads(cloudpickle.dumps(built(name))).observed_RVs[0].owner.op.entry
    bound, flat = bound_of(name), pt.dvector()
    compiled = pytensor.function([flat], Likelihood(entry)(key_of(entry), flat), mode="NUMBA")
    (point,) = prior_draws(bound, np.random.default_rng(0), 1)
    for found, expected in zip(compiled(point), bound.likelihood.evaluate(point), strict=True):
        assert_allclose(found, expected)


@every_problem
def test_an_intervention_gives_the_likelihood_of_those_parameters(name):
    model, sets = built(name), bound_of(name).layout.sufficient_sets
    old, new = (one_draw(trace_of(name), draw) for draw in (0, 50))
    for names in sets:
        changed = pm.do(model, values(new, names))
        assert data_logp(changed, old) == pytest.approx(log_likelihood(name, new).sum())

    # One variable is set, and the others still follow the free variables.
    first = next(v for v in sets[min(1, len(sets) - 1)] if (old[v].values != new[v].values).any())
    changed = pm.do(model, values(new, [first]))
    mixed = old.assign({first: new[first].assign_coords(draw=old.draw)})
    assert data_logp(changed, old) == pytest.approx(log_likelihood(name, mixed).sum())
    assert data_logp(changed, old) != pytest.approx(data_logp(model, old))
    assert_pymc_gradient(changed)


@every_problem
def test_predictive_draws_have_the_moments_of_simulate_and_can_be_observed(name):
    model, family, draw = built(name), PROBLEMS[name][0], one_draw(trace_of(name), 50)
    (variable,), bound, n = model.observed_RVs, bound_of(name), 150
    copies = draw.isel(draw=[0] * n).assign_coords(draw=range(n))
    predictive = pm.sample_posterior_predictive(copies, model, random_seed=0, progressbar=False)
    cells = predictive.posterior_predictive[variable.name][0]
    columns = list(cells["observed_column"].values)

    inputs, options, new = len(cells[0]), {}, decoded(name, cells.values[0], columns)
    if isinstance(family, pgl.ConditionalRandomField):
        inputs = new
    elif bound.observations.covariates:
        options["covariates"] = new
    elif bound.observations.unit == "sequence":
        options["sequences"] = len(bound.observations.weights)
        inputs //= options["sequences"]
    simulated = []
    for seed in range(n // 3):
        table = family.simulate(inputs, posterior=draw, random_seed=seed, **options)
        simulated.append(table[columns].astype(str).astype(float))
    ours, theirs = (
        np.einsum("nra,nrb->nab", padded, padded).reshape(len(padded), -1)
        for padded in (
            np.pad(x, [(0, 0), (0, 0), (0, 1)], constant_values=1) for x in (simulated, cells)
        )
    )
    errors = np.hypot(*(x.std(axis=0) / np.sqrt(len(x)) for x in (ours, theirs)))
    assert (abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= 4.5 * errors).all()

    anew = pm.observe(model, {variable.name: cells.values[0]})
    expected = log_likelihood(name, draw, new).sum()
    assert data_logp(anew, draw) == pytest.approx(expected)


@every_problem
def test_prior_draws_are_the_familys_and_the_graph_shows_its_names(name):
    model, bound = built(name), bound_of(name)
    (variable,), layout = model.observed_RVs, bound.layout
    found = pm.sample_prior_predictive(100, model, random_seed=0)
    assert np.isfinite(found.prior_predictive[variable.name]).all()
    expected = layout.variables(prior_draws(bound, np.random.default_rng(0), 1000))
    for key, draws in expected.items():
        for ours, theirs in zip(
            draws.reshape(1000, -1).T, found.prior[key].values.reshape(100, -1).T, strict=True
        ):
            assert stats.ks_2samp(ours.round(9), theirs.round(9), method="asymp").pvalue > 1e-5
    source = pm.model_to_graphviz(model).source
    assert all(f"{key} -> {variable.name}" in source for key in layout.sufficient_sets[-1])


@every_family
def test_find_map_passes_every_draw_and_a_trace_of_pymc_serves(name):
    model = built(name)
    mode = pm.find_MAP(model=model, jitter=False, return_inferencedata=True, progressbar=False)
    options = {"chains": 1, "random_seed": 0, "progressbar": False}
    with model:
        step = pm.HamiltonianMC(path_length=0.2, max_steps=3)
        theirs = pm.sample(5, tune=5, step=step, compute_convergence_checks=False, **options)

    def log_joint(trace):
        parts = pm.compute_log_likelihood(trace, model=model, **APART).merge(
            pm.stats.compute_log_prior(trace, model=model, **APART)
        )
        return sum(
            part.values.reshape(part.shape[0] * part.shape[1], -1).sum(axis=1)
            for part in parts.values()
        )

    assert (
        log_joint(mode)
        > log_joint(trace_of(name).isel(draw=slice(40, 60), missing_dims="ignore")).max()
    )
    (found,) = pm.compute_log_likelihood(theirs, model=model, **APART).data_vars.values()
    assert found[0, 4].sum() == pytest.approx(log_likelihood(name, one_draw(theirs, 4)).sum())
    predictive = pm.sample_posterior_predictive(theirs, model, progressbar=False)
    assert np.isfinite(predictive.posterior_predictive[found.name]).all()


@every_problem
def test_two_likelihoods_in_a_model_of_the_users(name):
    (family, data), layout = PROBLEMS[name], bound_of(name).layout
    draws = [one_draw(trace_of(name), draw) for draw in (0, 50)]
    tables = [data, data[10:]]
    with pm.Model() as model:
        share = pm.Beta("share", 1, 1)
        given = {}
        for key in layout.sufficient_sets[0]:
            first, second = (draw[key].values[0, 0] for draw in draws)
            kept = tuple(map(slice, shape_of(layout, key, given=True)))
            given[key] = first[kept] + share * (second - first)[kept]
        for i, table in enumerate(tables):
            family.pymc_likelihood(f"table_{i}", data=table, **given)
    for share, draw in zip((1e-12, 1 - 1e-12), draws, strict=True):
        expected = sum(log_likelihood(name, draw, table).sum() for table in tables)
        found = data_logp(model, xr.Dataset({"share": (("chain", "draw"), [[share]])}))
        assert found == pytest.approx(expected)
    assert_pymc_gradient(model)
    assert np.isfinite(pm.draw(model["table_1"], random_seed=0)).all()
