"""`sample`: its trace, its options, its warnings, and the tables that it reads."""

import tracemalloc

import arviz as az
import joblib
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pgmlatent as pgl
from pgmlatent.families.causes.pooled import chain, state
from tests.causes import oracles

CAUSES = pgl.HiddenCauses()


def brief(data, model=CAUSES, **options):
    with pytest.warns(pgl.ModelWarning, match="too few draws"):
        return model.sample(data, **{"draws": 5, "tune": 10, "random_seed": 0, **options})


def assert_same_draws(one, other):
    xr.testing.assert_equal(one.posterior.to_dataset(), other.posterior.to_dataset())


def test_arviz_reads_the_trace_and_netcdf_stores_it(trace, tmp_path):
    names = ["alpha", "strength", "leak", "activity", "log_likelihood"]
    assert (az.summary(trace, var_names=names, round_to="none").r_hat < 1.05).all()
    assert trace.posterior.links.dims == ("chain", "draw", "sign", "cause")
    trace.to_netcdf(tmp_path / "trace.nc")
    with xr.open_datatree(tmp_path / "trace.nc") as stored:
        xr.testing.assert_equal(stored.load(), trace)
    with pytest.raises(TypeError, match="log likelihood not found"):
        az.loo(trace)


@pytest.mark.parametrize("options", [{}, {"temperatures": 3}, {"method": "rjmcmc"}], ids=str)
def test_each_draw_is_one_consistent_state(data, options):
    posterior = brief(data, activations=True, **options).posterior
    for place in np.ndindex(4, 5):
        draw = posterior.isel(chain=place[0], draw=place[1])
        links, activations = draw.links.values.T, draw.activations.values.T
        expected = oracles.log_likelihood(
            links, activations, data.to_numpy().T, float(draw.strength), float(draw.leak)
        )
        assert draw.log_likelihood == pytest.approx(expected)
        sizes, count = links.sum(axis=1), int(draw.n_causes)
        assert list(sizes) == sorted(sizes, reverse=True)
        assert (count, draw.n_shared_causes) == ((sizes > 0).sum(), (sizes > 1).sum())
        assert not activations[count:].any()


def test_fixed_hyperparameters_stay_and_priors_are_heeded(data):
    model = pgl.HiddenCauses(strength=0.7, alpha=2, prior=pgl.CausesPrior(leak=(3e5, 7e5)))
    posterior = brief(data, model).posterior
    assert (posterior.strength == 0.7).all()
    assert (posterior.alpha == 2).all()
    assert abs(posterior.leak - 0.3).max() < 0.005
    assert len(np.unique(posterior.activity)) == 20
    assert model.fixed == {"alpha": 2, "strength": 0.7}


def test_draws_do_not_depend_on_cores_chunks_or_slots(data, monkeypatch):
    model, options = pgl.HiddenCauses(alpha=40), {"tune": 30, "thin": 3, "temperatures": 2}
    first = brief(data[:20], model, cores=1, **options)
    assert first.posterior.n_causes.min() > 64
    with joblib.parallel_config(backend="threading"):
        assert_same_draws(first, brief(data[:20], model, cores=2, **options))
    monkeypatch.setattr(chain, "SECONDS_PER_CALL", 0)
    monkeypatch.setattr(state, "_LEAST_SLOTS", 1000)
    assert_same_draws(first, brief(data[:20], model, **options))


def test_thinning_keeps_every_so_many_sweeps(data):
    thinned = brief(data, draws=2, tune=2, thin=3).posterior.leak.values
    assert (thinned == brief(data, draws=6, tune=6).posterior.leak.values[:, 2::3]).all()


def test_numpy_integers_are_options(data):
    options = {"draws": 5, "tune": 100, "thin": 3, "moves": 2, "temperatures": 2, "chains": 2}
    narrow = {name: np.int8(value) for name, value in options.items()}
    assert_same_draws(
        brief(data[:60], initial_causes=np.array(2), **narrow),
        brief(data[:60], initial_causes=2, **options),
    )


def test_chains_start_empty_and_overfull_in_turn(data):
    counts = brief(data, tune=0, method="rjmcmc").posterior.n_columns[:, 0]
    assert counts[::2].max() <= 2
    assert counts[1::2].min() >= 9
    assert brief(data, tune=0, method="rjmcmc", initial_causes=30).posterior.n_columns.min() >= 25


@pytest.mark.filterwarnings("ignore:The chains have not mixed")
def test_memory_does_not_grow_as_draws_times_cases():
    data = pgl.HiddenCauses(None, 0.9, 0.01, 0.2).simulate(5000, links=[[1]] * 4, random_seed=0)
    CAUSES.sample(data, chains=2, tune=300, random_seed=0)
    tracemalloc.start()
    CAUSES.sample(data, chains=2, tune=300, random_seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 1000 * 5000 / 3


@pytest.mark.slow
def test_stuck_chains_warn_and_the_moves_free_them():
    links = np.random.default_rng(5).random((20, 6)) < 0.25
    data = pgl.HiddenCauses(None, 0.9, 0.01, 0.1).simulate(500, links=links, random_seed=0)
    with pytest.warns(pgl.ModelWarning, match="not mixed.*numbers of causes run from"):
        CAUSES.sample(data, moves=0, draws=500, tune=500, random_seed=0)
    summary = CAUSES.summarize(CAUSES.sample(data, random_seed=0))
    assert abs(summary.shared - links @ links.T.astype(int)).sum(axis=None) < 1


@pytest.mark.parametrize("n_cases", [500, 3000])
def test_overfull_chains_do_not_keep_two_copies_of_every_cause(n_cases):
    links = {"flu": [*"abc"], "cold": [*"cde"]}
    data = pgl.HiddenCauses(None, 0.9, 0.01, 0.25).simulate(n_cases, links=links, random_seed=0)
    trace = CAUSES.sample(data, initial_causes=12, draws=500, tune=500, random_seed=0)
    assert (trace.posterior.n_shared_causes.mean("draw") < 2.2).all()


def test_chains_that_differ_only_in_their_links_are_doubted(trace):
    changed = trace.copy(deep=True)
    changed.posterior.links[0] = changed.posterior.links.values[0, :, ::-1]
    (note,) = CAUSES.summarize(changed).notes
    assert "They differ on the causes of 's" in note
    assert "pooled=False" in note
    assert not CAUSES.summarize(trace).notes


@pytest.mark.parametrize(
    "spelt",
    [
        lambda column: column.astype("Int8"),
        lambda column: column.astype("boolean"),
        lambda column: column.map({0: "no", 1: "yes"}),
        lambda column: column.map({0: "n", 1: "Y"}),
        lambda column: column.map({0: "NO ", 1: "Yes"}).astype("category"),
        lambda column: column.map({0: "FALSE", 1: True}),
        lambda column: column.map({0: "0.0", 1: "1"}).fillna(""),
    ],
)
def test_every_spelling_gives_the_same_draws(data, spelt):
    respelt = data.apply(spelt)
    before = respelt.copy()
    assert_same_draws(brief(respelt), brief(data))
    pd.testing.assert_frame_equal(respelt, before)


@pytest.mark.parametrize("value", [2, -1, 0.5, "maybe", "t"])
def test_any_other_value_is_refused_by_name(data, value):
    data["s3"] = data["s3"].astype(object).where(data.index != 17, value)
    with pytest.raises(pgl.DataError, match=f"Column 's3' has '{value}' in row 17, but a sign is"):
        CAUSES.sample(data)


def test_weights_columns_and_blank_rows(data):
    counts = np.arange(len(data)) % 3
    expanded = brief(data.loc[data.index.repeat(counts)])
    assert_same_draws(expanded, brief(data.assign(n=counts), weights="n"))
    assert_same_draws(expanded, brief(data.join(pd.Series(counts, name=5)), weights="5"))
    padded = data.reindex(range(-3, len(data))).assign(label="x")
    assert_same_draws(brief(data), brief(padded, pgl.HiddenCauses(columns=data.columns)))


@pytest.mark.parametrize("signs", [[[1]], [[0, 0], [0, 0]], [[1, 1], [1, 1]], [[1, 0, 1, 1]]])
def test_tiny_and_constant_tables(signs):
    summary = CAUSES.summarize(brief(oracles.table(signs)), oracles.table(signs))
    assert summary.n_causes.sum() == pytest.approx(1)
    assert summary.activations.notna().all(axis=None)


def test_extreme_priors_and_values_stay_finite(data):
    spiky = pgl.CausesPrior(
        **dict.fromkeys(("alpha", "strength", "leak", "activity"), (0.01, 0.01))
    )
    for model in (pgl.HiddenCauses(prior=spiky), pgl.HiddenCauses(1, 1 - 1e-16, 1e-300, 0.5)):
        posterior = brief(data[:30], model, tune=300).posterior.to_dataset()
        assert all(np.isfinite(variable).all() for variable in posterior.values())


def test_a_column_of_blanks_warns(data):
    with pytest.warns(pgl.ModelWarning) as caught:
        CAUSES.sample(data.assign(s7=np.nan), draws=5, tune=0)
    assert "no value for 's7'" in str(caught[0].message)


def test_awkward_names_survive(data, tmp_path):
    names = ["chain", "a/b", "cause_1", "row", "$x$", "sign", "é <b>", "rows"]
    trace = brief(data.set_axis(names, axis=1))
    trace.to_netcdf(tmp_path / "trace.nc")
    with xr.open_datatree(tmp_path / "trace.nc") as stored:
        summary = CAUSES.summarize(stored)
    assert list(summary.shared) == names
    assert set(summary.graph.nodes) - set(summary.graph.latent) == set(names)
    assert pgl.Graph.parse(str(summary.graph)) == summary.graph
    assert "<b>" not in summary._repr_html_()
    summary.plot().savefig(tmp_path / "summary.png")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: pgl.HiddenCauses(leak=0), pgl.SpecError, "strictly between 0 and 1"),
        (lambda d: pgl.HiddenCauses(alpha=-1), pgl.SpecError, "alpha must be a positive"),
        (lambda d: pgl.HiddenCauses(leak=(1, 20)), pgl.SpecError, "goes in CausesPrior"),
        (lambda d: pgl.HiddenCauses(prior={}), pgl.SpecError, "must be a CausesPrior"),
        (lambda d: pgl.HiddenCauses(columns=["a", "a"]), pgl.SpecError, "'a' more than once"),
        (lambda d: pgl.CausesPrior(leak=0.1), pgl.SpecError, r"HiddenCauses\(leak=...\)"),
        (lambda d: pgl.CausesPrior(alpha=(1, 0)), pgl.SpecError, "prior of alpha"),
        (lambda d: pgl.CausesPrior(leak=(1, (2, 3))), pgl.SpecError, "prior of leak"),
        (lambda d: pgl.CausesPrior(mean_columns=1), pgl.SpecError, "above 1"),
        (lambda d: CAUSES.sample(d, method="nuts"), pgl.SpecError, "'gibbs', 'rjmcmc'"),
        (lambda d: CAUSES.sample(d, method="rjmcmc", moves=2), pgl.SpecError, "moves is for"),
        (lambda d: CAUSES.sample(d, temperatures=0), pgl.SpecError, "temperatures"),
        (lambda d: CAUSES.sample(d, initial_causes=[]), pgl.SpecError, "initial_causes"),
        (lambda d: CAUSES.sample(d.to_numpy()), pgl.DataError, "pandas DataFrame"),
        (lambda d: CAUSES.sample(d[[]]), pgl.DataError, "no column left"),
        (lambda d: CAUSES.sample(d[["s0", "s0"]]), pgl.DataError, "2 columns named 's0'"),
        (lambda d: CAUSES.sample(d.fillna(np.inf)), pgl.DataError, "'s0' has an infinite"),
        (lambda d: CAUSES.sample(d.assign(n=0.5), weights="n"), pgl.DataError, "whole numbers"),
        (lambda d: CAUSES.sample(d.assign(n=1e9), weights="n"), pgl.LimitError, "Take a sample"),
        (lambda d: CAUSES.sample(d, draws=10**6, activations=True), pgl.LimitError, "fewer draws"),
        (lambda d: pgl.HiddenCauses(alpha=1e6).sample(d), pgl.LimitError, "Lower alpha"),
        (lambda d: CAUSES.summarize(d), pgl.SpecError, "no variable 'links'"),
    ],
)
def test_bad_input_names_its_cause(data, call, error, message):
    with pytest.raises(error, match=message):
        call(data)
