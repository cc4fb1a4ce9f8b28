"""The log-likelihood of a row, with its activations summed out."""

import numpy as np
import pytest

import pgmlatent as pgl
from pgmlatent.families.causes import likelihood
from pgmlatent.families.causes.draws import Causes
from pgmlatent.families.causes.signs import BLANK
from tests.causes import oracles
from tests.causes import unpooled_oracles as plain
from tests.checks import largest_z


def problem(n_causes, n_signs, density, strengths=(0.3, 0.99), leak=0.05):
    rng = np.random.default_rng(0)
    links = rng.random((n_causes, n_signs)) < density
    rates = plain.Rates(
        links * rng.uniform(*strengths, links.shape),
        rng.uniform(0.02, 0.4, n_causes),
        rng.uniform(leak / 10, leak, n_signs),
    )
    return rates, plain.cases(rates, 15, rng, blank=0.2)[1]


def summed(rates, signs, n_particles, n_samples=0, seed=0):
    causes = Causes(rates.strengths > 0, 1.0, rates.strengths, rates.leaks, rates.activities)
    kinds = np.nan_to_num(signs, nan=BLANK)
    return likelihood.summed(kinds, causes, n_particles, n_samples, np.random.default_rng(seed))


@pytest.mark.parametrize(
    "shape", [(0, 3, 0.5), (1, 2, 1), (8, 12, 0.4), (4, 300, 0.7, (0.9, 0.99), 1e-12)], ids=str
)
def test_few_causes_are_summed_exactly(shape):
    rates, signs = problem(*shape)
    np.testing.assert_allclose(summed(rates, signs, 2)[0], plain.summed(rates, signs)[0], rtol=1e-7)


def test_many_causes_give_an_unbiased_estimate():
    rates, signs = problem(13, 10, 0.35)
    exact = plain.summed(rates, signs)[0]
    ratios = np.exp([summed(rates, signs, 6, seed=seed)[0] - exact for seed in range(3000)])
    assert ratios.std(axis=0).max() > 0.1
    assert largest_z(np.round(ratios - 1, 9)) < 4


def test_the_drawn_activations_follow_their_posterior():
    rates, signs = problem(7, 8, 0.35)
    active, drawn = plain.summed(rates, signs)[1], summed(rates, signs, 2, 5000)[1]
    errors = np.hypot(np.sqrt(active * (1 - active) / 5000), 2e-4)
    assert (abs(drawn.mean(axis=0) - active) / errors).max() < 4


def test_the_stated_error_is_the_true_one(monkeypatch):
    rates, signs = problem(13, 10, 0.35)
    draws = likelihood.CauseDraws(
        tuple("abcdefghij"),
        np.tile(rates.strengths > 0, (1, 400, 1, 1)),
        {
            name: np.broadcast_to(value, (1, 400, *np.shape(value)))
            for name, value in zip(
                ("alpha", "strength", "activity", "leak"), (1, *rates), strict=True
            )
        },
        None,
    )
    monkeypatch.setattr(likelihood, "_PILOT_DRAWS", 400)

    def rows():
        kinds, seed = np.nan_to_num(signs, nan=BLANK), np.random.SeedSequence(0)
        found = likelihood.row_likelihoods(draws, np.arange(400), kinds, seed, likelihood.Workers())
        squares = ((found.values - plain.summed(rates, signs)[0]) ** 2).mean(axis=1)
        # The stated error is itself an estimate, from as many values.
        assert largest_z(squares, found.standard_error**2) < 4 * np.sqrt(2)
        return found

    assert 0 < rows().standard_error <= 0.05
    monkeypatch.setattr(likelihood, "_CHECKING_FACTOR", 128)
    monkeypatch.setattr(likelihood, "_PARTICLES", (2,))
    assert "lowers the elpd" in rows().warnings(15)[0]


def test_the_pooled_model_has_it_on_request(data):
    model = pgl.HiddenCauses()
    weighted = data[:50].assign(n=np.arange(50) % 3)
    with pytest.warns(pgl.ModelWarning, match="too few draws"):
        trace = model.sample(weighted, weights="n", draws=3, log_likelihood=True, random_seed=0)
    cases = data.loc[weighted.index.repeat(weighted.n)]
    for chain, draw in np.ndindex(4, 3):
        one = trace.posterior.isel(chain=chain, draw=draw)
        links = one.links.values.T
        rates = [
            links * one.strength.item(),
            np.full(len(links), one.activity),
            np.full(8, one.leak),
        ]
        expected = plain.summed(plain.Rates(*rates), cases.to_numpy().T)[0]
        np.testing.assert_allclose(trace.log_likelihood.rows[chain, draw], expected)
    assert trace.log_likelihood.attrs["standard_error"] == 0
    means = np.log(np.exp(trace.log_likelihood.rows).mean(("chain", "draw")))
    np.testing.assert_allclose(model.log_likelihood(cases, posterior=trace), means)
    blank = oracles.table(np.full((8, 1), np.nan))
    assert model.log_likelihood(blank, posterior=trace).item() == pytest.approx(0)
