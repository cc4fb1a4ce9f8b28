"""`summarize`, `predict`, `impute` and `simulate`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import pgmlatent as pgl
from tests.causes import oracles
from tests.checks import largest_z

CAUSES = pgl.HiddenCauses()
VALUES = (1.0, 0.85, 0.02, 0.15)


def posterior_of(draws, values=VALUES):
    """One chain of these links, each (causes, signs)."""
    links = np.array(draws)[None]
    numbers = np.broadcast_to(values, (1, len(draws), 4))
    names = enumerate(("alpha", "strength", "leak", "activity"))
    return xr.Dataset(
        {name: (("chain", "draw"), numbers[..., i]) for i, name in names}
        | {"links": (("chain", "draw", "cause", "sign"), links)},
        {"sign": [f"s{i}" for i in range(links.shape[-1])]},
    )


def test_planted_causes_are_found(planted, trace):
    links, activations, data = planted
    summary = CAUSES.summarize(trace, data, random_seed=0)
    assert summary.n_shared_causes.idxmax() == summary.n_causes.idxmax() == 3
    assert summary.graph == pgl.Graph(
        "cause_1 [latent]; cause_2 [latent]; cause_3 [latent]; s6; s7;"
        "cause_1 -> {s0 s1 s2 s3 s4}; cause_2 -> {s1 s2 s3}; cause_3 -> {s4 s5}"
    )
    assert abs(summary.support - links.T).max(axis=None) < 0.1
    assert ((summary.activations > 0.5) == activations.T).mean().min() > 0.95
    assert summary.missing.notna().equals(data.isna().rename_axis(columns="sign"))
    assert "cause_3 (1.00): s4 (1.00), s5 (1.00)" in repr(summary)


def test_support_counts_draws_whatever_their_labels():
    big, small, none = [1, 1, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1], [0] * 6
    draws = [[big, small], [small, big]] * 3 + [[[1, 1, 1, 0, 0, 0], small]]
    draws += [[none, big], [[1, 1, 1, 1, 1, 0], [0, 0, 0, 0, 0, 1]], [big, small]]
    summary = CAUSES.summarize(posterior_of(draws))
    assert summary.cause_support.tolist() == [1.0, 0.8]
    assert summary.support.T.to_numpy().tolist() == [[1, 1, 1, 0.9, 0.1, 0], [0] * 4 + [0.8] * 2]
    assert summary.n_causes.tolist() == [0, 0.1, 0.9]
    assert summary.n_shared_causes.tolist() == [0, 0.2, 0.8]
    np.testing.assert_allclose(summary.shared, np.mean(np.array(draws).mT @ draws, axis=0))
    assert summary.activations is None


def test_copies_of_a_cause_are_pointed_out():
    (note,) = CAUSES.summarize(posterior_of([[[1, 1, 0], [0, 1, 1], [1, 1, 0]]] * 10)).notes
    assert "the graph has 3, of which 2 differ" in note
    assert "pooled=False" in note


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "density", "values"),
    [((11, 12), 0.35, VALUES), ((3, 150), 0.6, (1.0, 0.99, 1e-4, 0.3))],
    ids=["tangled", "wide and sharp"],
)
def test_new_cases_match_enumeration(shape, density, values):
    rng = np.random.default_rng(1)
    links = np.array(sorted((rng.random(shape) < density).tolist(), key=lambda c: (sum(c), c)), int)
    _, signs = oracles.cases(links, values, 12, rng, blank=0.3)
    active, present, _ = oracles.case_posterior(links[::-1], values, signs)
    posterior, is_blank = posterior_of([links], values), np.isnan(signs)
    errors = []
    for seed in range(10):
        summary = CAUSES.summarize(posterior, oracles.table(signs), random_seed=seed)
        missing = (summary.missing.to_numpy().T - present)[is_blank]
        errors.append([*(summary.activations.to_numpy().T - active).ravel(), *missing])
    # The floor stands for events too rare to be drawn at all.
    std_errors = np.hypot(np.std(errors, axis=0) / np.sqrt(10), 2e-4)
    assert (abs(np.mean(errors, axis=0)) / std_errors).max() < 5
    assert np.sqrt(np.mean(np.square(errors))) < 0.01


def test_predict_ignores_the_signs_own_column(trace, data):
    new = data[:30].set_axis(list("abc") * 10).iloc[:, ::-1]
    predicted = CAUSES.predict(new, "s2", posterior=trace, random_seed=0)
    again = CAUSES.predict(new.drop(columns="s2"), "s2", posterior=trace, random_seed=0)
    pd.testing.assert_frame_equal(predicted, again)
    assert predicted.index.equals(new.index)
    assert predicted["1"][new.s2 == 1].mean() > 0.6 > 0.2 > predicted["1"][new.s2 == 0].mean()
    with pytest.raises(pgl.SpecError, match="Did you mean 's2'"):
        CAUSES.predict(new, "S2", posterior=trace)
    with pytest.raises(pgl.DataError, match="no column 's1'"):
        CAUSES.summarize(trace, new.drop(columns="s1"))


def test_impute_keeps_each_columns_spelling_and_the_other_columns():
    data = pd.DataFrame(
        {
            "id": ["p", "q", "r", "s"],
            "s0": [1, 0, 1, np.nan],
            "s1": ["Yes", "No", None, "No"],
            "s2": pd.array([True, None, True, False], "boolean"),
            "s3": ["yes", None, None, None],
        }
    )
    filled = CAUSES.impute(data, posterior=posterior_of([[[1, 1, 1, 1]]]))
    assert filled.iloc[1:].to_numpy().tolist() == [
        ["q", 0, "No", False, "no"],
        ["r", 1, "Yes", True, "yes"],
        ["s", 0, "No", False, "no"],
    ]
    assert filled.dtypes.equals(data.dtypes)


@pytest.mark.parametrize(
    ("column", "expected"),
    [([None, False], [True, False]), ([None, None], [1, 0]), ([None, "No"], ["Yes", "No"])],
)
def test_impute_spells_a_value_that_the_column_lacks(column, expected):
    data = pd.DataFrame({"s0": pd.Series(column, dtype=object), "s1": [1, 0], "s2": [1, 0]})
    assert CAUSES.impute(data, posterior=posterior_of([[[1, 1, 1]]])).s0.tolist() == expected


def test_imputed_draws_are_joint():
    links, signs = np.array([[1, 1, 1], [1, 0, 0]]), np.array([[1], [np.nan], [np.nan]])
    _, present, both = oracles.case_posterior(links, VALUES, signs)
    data = oracles.table(np.tile(signs, 100))
    drawn = CAUSES.impute(data, 50, posterior=posterior_of([links]), random_seed=0)
    assert drawn.index.names == ["draw", None]
    assert (drawn.s0 == 1).all()
    assert largest_z(np.c_[drawn.s1, drawn.s1 * drawn.s2], [present[1, 0], both[1, 2]]) < 4


@pytest.mark.parametrize("kind", ["all", "traces", "shared", "graph"])
def test_plots(trace, kind):
    for posterior in (trace, posterior_of([[[0, 0]]])):
        figure = CAUSES.summarize(posterior).plot(kind)
        figure.canvas.draw()
        assert any(ax.images for ax in figure.axes) == (kind in ("all", "shared"))
        assert any(ax.lines for ax in figure.axes) == (kind in ("all", "traces"))


def test_simulated_links_follow_the_buffet():
    model, seeds = pgl.HiddenCauses(alpha=1.5), range(600)
    found = [model.simulate(0, signs=4, random_seed=seed).attrs["links"].values() for seed in seeds]
    counts = np.array(
        [[len(causes), sum("sign_1" in signs for signs in causes)] for causes in found]
    )
    rates = np.array([1.5 * (1 + 1 / 2 + 1 / 3 + 1 / 4), 1.5])
    assert largest_z(np.c_[counts, counts <= 1], [*rates, *stats.poisson.cdf(1, rates)]) < 4


def test_simulated_cases_follow_the_links():
    links = np.array([[1, 1, 0], [0, 1, 1]])
    _, present, both = oracles.case_posterior(links, VALUES, np.full((3, 1), np.nan))
    simulated = pgl.HiddenCauses(*VALUES).simulate(
        20_000, links=links.T, latent=True, random_seed=0
    )
    assert list(simulated) == ["sign_1", "sign_2", "sign_3", "cause_1", "cause_2"]
    assert largest_z(simulated.sign_1[simulated.cause_1 == 0], VALUES[2]) < 4
    predictive = CAUSES.simulate(20_000, posterior=posterior_of([links] * 3), random_seed=0)
    for signs in (simulated.to_numpy()[:, :3], predictive.to_numpy()):
        moments = np.c_[signs, signs[:, 0] * signs[:, 1]]
        assert largest_z(moments, [*present[:, 0], both[0, 1]]) < 4


def test_links_may_be_a_graph_a_dict_or_a_table():
    named = {"flu": ["a", "b"], "cold": ["b"]}
    forms = (
        "flu [latent]; cold [latent]; flu -> {a b}; cold -> b",
        named,
        pd.DataFrame({"flu": [1, 1], "cold": [True, False]}, ["b", "a"]),
        pd.DataFrame({"flu": [1, 1, 0], "cold": [0, 1, 0]}),
    )
    tables = [
        CAUSES.simulate(50, signs=[*"abc"], links=spelling, random_seed=0) for spelling in forms
    ]
    for table in tables:
        pd.testing.assert_frame_equal(table, tables[0])
        assert table.attrs["links"] == named
    drawn = posterior_of([[[1, 1, 0], [0, 1, 0]]]).links[0, 0].assign_coords(sign=[0, 1, 2])
    assert CAUSES.simulate(1, links=drawn).attrs["links"] == {
        "cause_1": ["0", "1"],
        "cause_2": ["1"],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "signs=, links= or posterior="),
        ({"links": "a -> b"}, "from a .latent. cause"),
        ({"links": [[0.5]]}, "table of 0 and 1"),
        ({"links": [1, 0]}, "table of 0 and 1"),
        ({"links": [[1], [0]], "signs": 3}, "2 rows, but there are 3 signs"),
        ({"links": {"c": ["x"]}, "signs": ["a"]}, "'x', which the signs do not include"),
        ({"links": {"a": ["a"]}}, "needs a name"),
        ({"signs": 2.5}, "whole number"),
        ({"posterior": posterior_of([[[1]]]), "latent": True}, "its own causes"),
    ],
)
def test_simulate_refuses(options, message):
    with pytest.raises(pgl.SpecError, match=message):
        CAUSES.simulate(5, **options)
