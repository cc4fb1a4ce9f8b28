"""The samplers against exact posteriors, and against the joint distribution."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pgmlatent as pgl
from pgmlatent.families.causes import sampling
from pgmlatent.families.causes.pooled import blocks, links
from pgmlatent.families.causes.pooled.chain import GIBBS, REVERSIBLE_JUMP, CausesChain
from pgmlatent.families.causes.pooled.copies import move_copies
from pgmlatent.families.causes.pooled.hyperparameters import tabulate_ratios
from pgmlatent.families.causes.pooled.state import SweepSettings, new_state
from pgmlatent.families.causes.signs import BLANK
from tests.causes import oracles
from tests.checks import largest_z, with_a_bug

pytestmark = pytest.mark.slow

PRIORS = np.array([[3.0, 2.0], [4.0, 2.0], [1.5, 8.0], [2.0, 4.0]])
MOST_VARIATION, MOST_SHARED_ERROR = 0.005, 0.008


@pytest.fixture(scope="module")
def exact(reference):
    problems = json.loads((reference / "values" / "hidden_causes_exact.json").read_text())
    return {problem["name"]: problem for problem in problems["problems"]}


def errors(problem, **options):
    """After 400,000 sweeps: total variation, the error in E[ZZ'], and that in standard errors."""
    model = pgl.HiddenCauses(*(problem[name] for name in ("alpha", "lam", "eps", "p")))
    data = oracles.table(problem["X"])
    trace = model.sample(data, draws=200_000, chains=2, random_seed=1, **options)
    summary, links = model.summarize(trace), trace.posterior.links.values
    variation = summary.n_causes.sub(pd.Series(problem["P_K"]), fill_value=0)
    z = largest_z(oracles.batches(links @ links.mT), np.ravel(problem["E_ZZt"]))
    return variation.abs().sum() / 2, abs(summary.shared.to_numpy() - problem["E_ZZt"]).max(), z


def gibbs_with_a_bug(module, *arguments):
    planted = with_a_bug(module, *arguments)
    in_module = [update.__module__ == module.__name__ for update in GIBBS]
    return tuple(
        getattr(planted, u.__name__) if is_planted else u
        for u, is_planted in zip(GIBBS, in_module, strict=True)
    )


@pytest.mark.parametrize("name", ["two_signs", "three_signs_one_missing"])
@pytest.mark.parametrize("options", [{"moves": 0}, {}, {"temperatures": 3, "moves": 1}], ids=str)
def test_the_posterior_is_the_exact_one(exact, name, options):
    variation, shared, z = errors(exact[name], **options)
    assert variation < MOST_VARIATION
    assert shared < MOST_SHARED_ERROR
    assert z < 4


def test_the_exact_posterior_reveals_a_planted_bug(exact, tmp_path, monkeypatch):
    right = "rng.random() * summed[left + 1, code] > (1 - activity) * summed[left, code]"
    updates = gibbs_with_a_bug(links, right, "rng.random() < activity", tmp_path, monkeypatch)
    monkeypatch.setattr(sampling, "GIBBS", updates)
    variation, shared, z = errors(exact["two_signs"])
    assert variation > MOST_VARIATION
    assert shared > MOST_SHARED_ERROR
    assert z > 4


def test_reversible_jump_has_the_finite_models_posterior():
    signs, values = [[1, 0, 1], [1, 0, 0]], (1.0, 0.9, 0.05, 0.3)
    joint = oracles.finite_posterior(signs, values, mean_columns=3)
    model = pgl.HiddenCauses(*values, prior=pgl.CausesPrior(mean_columns=3))
    drawn = model.sample(oracles.table(signs), method="rjmcmc", draws=100_000, random_seed=0)
    for name, truth in (("n_columns", joint.sum(1)[1:8]), ("n_causes", joint.sum(0)[1:6])):
        shares = drawn.posterior[name].values[..., None] == np.arange(1, len(truth) + 1)
        assert largest_z(oracles.batches(shares), truth) < 4


def test_with_every_cell_blank_the_count_is_poisson():
    with pytest.warns(pgl.ModelWarning, match="the posterior is the prior"):
        trace = pgl.HiddenCauses(alpha=10).sample(
            oracles.table(np.full((3, 5), np.nan)), draws=10_000, random_seed=0
        )
    counts, law = trace.posterior.n_causes.values, stats.poisson(10 * (1 + 1 / 2 + 1 / 3))
    levels = np.arange(10, 30, 3)
    assert largest_z(oracles.batches(counts[..., None] <= levels), law.cdf(levels)) < 4
    assert counts.max() > 32  # More than a chain's first slots.


def joint_z(updates, settings, shape, replicates, priors=PRIORS):
    """Sweeps from a draw of the joint distribution must leave its means unchanged."""
    rng, changes, (n_signs, n_cases) = np.random.default_rng(0), [], shape
    for _ in range(replicates):
        values = np.array([rng.gamma(priors[0, 0], 1 / priors[0, 1]), *rng.beta(*priors[1:].T)])
        if settings.mean_columns:
            links = oracles.finite_links(values[0], n_signs, settings.mean_columns, rng)
        else:
            links = oracles.buffet(values[0], n_signs, rng)
        activations, signs = oracles.cases(links, values, n_cases, rng, blank=0.2)
        state = new_state(np.nan_to_num(signs, nan=BLANK), links, activations, values)
        *_, last = CausesChain(state, updates, settings, rng).run(0, 1, 8, activations=True)
        after = last.links[0, : last.n_columns[0]], last.activations[0, : last.n_columns[0]]
        changes.append(oracles.features(*after, last.values[0, :4], signs))
        changes[-1] -= oracles.features(links, activations, values, signs)
    assert (np.array(changes)[:, 0] != 0).mean() > 0.2
    return largest_z(changes)


def only_moves(updates):
    return (tabulate_ratios, *[updates[2]] * 5)


@pytest.mark.parametrize(("updates", "columns"), [(GIBBS, 0.0), (REVERSIBLE_JUMP, 4.0)])
def test_sweeps_with_learned_hyperparameters_keep_the_joint_distribution(updates, columns):
    assert (
        joint_z(
            updates,
            SweepSettings(PRIORS, np.ones(4, bool), 0 if columns else 4, columns),
            (4, 7),
            8000,
        )
        < 4
    )


def test_block_moves_alone_keep_the_joint_distribution():
    assert joint_z(only_moves(GIBBS), SweepSettings.with_fixed_hyperparameters(4), (5, 8), 5000) < 4


def test_block_moves_over_several_tiles_keep_the_joint_distribution():
    faint = np.array([[3.0, 2.0], [30.0, 30.0], [2.0, 200.0], [8.0, 2000.0]])
    assert (
        joint_z(
            only_moves(GIBBS), SweepSettings.with_fixed_hyperparameters(1), (4, 2051), 1500, faint
        )
        < 4
    )


def test_the_move_on_copies_alone_keeps_the_joint_distribution():
    updates, settings = (
        (tabulate_ratios, *[move_copies] * 5),
        SweepSettings(PRIORS, np.ones(4, bool), 1, 0.0),
    )
    assert joint_z(updates, settings, (2, 6), 10_000) < 4


def test_the_joint_distribution_reveals_a_planted_bug(tmp_path, monkeypatch):
    updates = gibbs_with_a_bug(
        blocks, "old, _REPLAYED, rng", "old, _GIVEN, rng", tmp_path, monkeypatch
    )
    assert (
        joint_z(only_moves(updates), SweepSettings.with_fixed_hyperparameters(4), (5, 8), 1000) > 4
    )


def test_tempering_leaves_the_posterior_of_the_hyperparameters_alone():
    rng = np.random.default_rng(3)
    _, signs = oracles.cases(np.array([[1, 1, 0], [0, 1, 1]]), (1, 0.9, 0.05, 0.3), 25, rng)
    means = []
    for temperatures in (1, 4):
        trace = pgl.HiddenCauses().sample(
            oracles.table(signs), draws=10_000, temperatures=temperatures, random_seed=temperatures
        )
        numbers = trace.posterior.to_dataset().drop_vars("links").to_dataarray()
        means.append(oracles.batches(numbers.transpose(..., "variable")))
    assert largest_z(means[0] - means[1]) < 4
