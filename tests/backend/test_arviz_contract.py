"""What ArviZ can do with every family's trace."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import pgmlatent as pgl
from tests.backend.problems import FAMILY_PROBLEMS, PROBLEMS, one_draw, trace_of
from tests.families import TABLE

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::pgmlatent.ModelWarning"),
    # ArviZ's own remarks on short chains, constants and discrete columns, and its use of xarray.
    pytest.mark.filterwarnings(
        "ignore:::arviz_stats", "ignore:::arviz_plots", "ignore:::arviz_base"
    ),
    pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated"),
    pytest.mark.filterwarnings("ignore:Variables .* look (discrete|binary)"),
]
every_family = pytest.mark.parametrize("name", [*FAMILY_PROBLEMS, "series"])


def scored(trace):
    (terms,) = trace.log_likelihood.data_vars.values()
    return terms


@every_family
def test_power_scaling_and_diagnostics(name):
    trace = trace_of(name, posterior_predictive=True)
    statistics = trace.sample_stats
    joint = trace.log_prior["parameters"] + scored(trace).sum(scored(trace).dims[2])
    assert_allclose(joint, statistics["lp"], atol=1e-6)
    first = next(iter(trace.posterior.data_vars))
    to_prior, to_likelihood = (
        az.psense(trace, var_names=first, group=group)[first] for group in ("prior", "likelihood")
    )
    assert to_likelihood.max() > 0.01
    assert (to_prior.max() < 1e-4) == (name in ("discrete", "hidden_markov"))  # Flat priors.

    _, found = az.diagnose(trace, show_diagnostics=False, return_diagnostics=True)
    energy = statistics["energy"].values
    expected = (np.diff(energy) ** 2).mean(axis=1) / energy.var(axis=1, ddof=1)
    assert_allclose(found["bfmi"]["bfmi_values"], expected, rtol=0.02)
    assert az.plot_energy(trace).viz["figure"].item().axes


@every_family
def test_loo_pit_weighs_each_cell_by_its_unit_and_skips_blanks(name):
    trace, data = trace_of(name, posterior_predictive=True), PROBLEMS[name][1]
    pit, terms, column = az.loo_pit(trace), scored(trace), data.columns[0]
    assert np.isfinite(az.loo(trace).elpd)
    observed, replicated = trace.observed_data[column], trace.posterior_predictive[column]
    np.testing.assert_array_equal(pit[column].isnull(), observed.isnull())

    rows = np.flatnonzero(observed.notnull())
    owners = {"rows": rows, "steps": np.searchsorted(terms[terms.dims[2]], rows)}.get(terms.name)
    owners = pd.factorize(data["id"])[0][rows] if owners is None else owners
    assert_allclose(trace.log_likelihood[column][..., rows], terms[..., owners])
    weights = np.exp(-terms.values[..., owners] + terms.values[..., owners].min(axis=(0, 1)))
    below, up_to = (
        np.average(compare(replicated.values[..., rows], observed.values[rows]), (0, 1), weights)
        for compare in (np.less, np.less_equal)
    )
    # ArviZ smooths the largest weights, which moves a few of the values.
    gaps = abs(pit[column].values[rows] - np.clip(pit[column].values[rows], below, up_to))
    assert np.median(gaps) < 0.03


@every_family
def test_a_compact_trace_has_no_blanks_and_serves_the_verbs(name, tmp_path):
    model, data = PROBLEMS[name]
    whole = trace_of(name, posterior_predictive=True)
    trace_of(name, posterior_predictive=True, compact=True).to_netcdf(tmp_path / "trace.nc")
    trace, column = xr.load_datatree(tmp_path / "trace.nc"), data.columns[0]
    rows = trace.observed_data[f"{column}_row"].values
    assert len(rows) == data[column].count()
    for group in ("observed_data", "posterior_predictive"):
        assert_allclose(trace[group][column], whole[group][column][..., rows])
    assert az.loo_pit(trace)[column].notnull().all()
    assert_allclose(*(model.log_likelihood(data, posterior=one_draw(t, 9)) for t in (trace, whole)))
    is_discrete = trace.observed_data[column].dtype.kind == "i"
    for plot, source in [
        (az.plot_ppc_dist, whole),
        (az.plot_ppc_rootogram if is_discrete else az.plot_ppc_pit, trace),
    ]:
        assert plot(source, var_names=column).viz["figure"].item().axes


@pytest.mark.parametrize("plot", ["dist", "dist_pit", "interval", "pava", "pit", "tstat"])
@pytest.mark.parametrize("compact", [False, True])
def test_every_predictive_plot(plot, compact):
    options = {"compact": True} if compact else {}
    trace = trace_of("mixed", posterior_predictive=True, **options)
    drawn = getattr(az, f"plot_ppc_{plot}")(trace, var_names="a" if plot == "pava" else "x")
    assert drawn.viz["figure"].item().axes


@pytest.mark.parametrize("kind", ["", "[ordinal]"])
def test_a_compact_sem_has_a_line_for_each_parameter(kind):
    sem = pgl.GaussianNetwork(f"f [latent]; f -> {{x y z w}}; w {kind}")
    data = TABLE.assign(w=(TABLE["a"] + TABLE["b"] + TABLE["c"]).astype("Int64"))
    trace = sem.sample(data, draws=100, tune=100, chains=2, compact=True, random_seed=0)
    summary = az.summary(trace, round_to="none")
    assert len(summary) == (14 if kind else 12)
    assert summary["r_hat"].notna().sum() == (13 if kind else 12)  # A first threshold is zero.
    assert len(az.plot_trace(trace).viz["plot"].to_dataset().to_stacked_array("k", [])) == len(
        summary
    )
    assert sem.predict(data, "f", posterior=trace).notna().all(axis=None)


@pytest.mark.parametrize("name", ["series", "everything"])
def test_a_single_series_has_the_likelihood_of_each_step_given_the_past(name):
    (model, data), trace = PROBLEMS[name], trace_of(name)
    draw, steps = one_draw(trace, 3), trace.log_likelihood["steps"][0, 3]
    for last in (0, 1, 17, 59):
        expected = model.log_likelihood(data[: last + 1], posterior=draw).item()
        assert steps.sel(step=slice(last)).sum() == pytest.approx(expected)
    assert trace.log_likelihood["sequences"][0, 3, 0] == pytest.approx(expected)
    assert az.loo(trace).n_data_points == data.notna().any(axis=1).sum()


def test_loo_takes_a_step_that_no_parameter_moves():
    level = pgl.StateSpaceModel(
        transition=1, observation=1, initial_mean=0, initial_cov=9, observation_cov=1
    )
    data = TABLE[["x"]].dropna().reset_index(drop=True).rename(columns={"x": "steps"})
    trace = level.sample(data, draws=200, tune=100, posterior_predictive=True, random_seed=0)
    expected = stats.norm.logpdf(data["steps"][0], 0, np.sqrt(10))
    assert az.loo(trace, pointwise=True).elpd_i[0].item() == pytest.approx(expected)
    assert az.loo_pit(trace)["steps"].notnull().all()
