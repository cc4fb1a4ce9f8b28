import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgmlatent as pgl
from pgmlatent.families.gaussian.fisher_scoring import FisherScoring
from tests.checks import assert_gradient
from tests.gaussian.problems import (
    DEMOCRACY,
    THREE_FACTORS,
    blanked,
    graph_text,
    one_factor,
    random_example,
    table,
    values,
)

FACTOR = "f [latent]; f -> {a b c d}"
LAVAAN_FITS = pd.read_csv(Path(__file__).with_name("lavaan_fits.csv")).groupby("fit")


def fit(graph, data, **options):
    return pgl.GaussianNetwork(graph).fit(data, random_seed=0, **options)


def beside(found, expected):
    """Our rows in the order of lavaan's, without those that both leave at zero."""
    ours, theirs = found.parameters, pd.DataFrame(expected)
    names = []
    for left, operator, right in theirs[["lhs", "op", "rhs"]].itertuples(index=False):
        spellings = {
            "=~": [f"{left} -> {right}"],
            "~": [f"{right} -> {left}"],
            "~1": [f"intercept({left})"],
            "~~": [f"{left} <-> {right}", f"{right} <-> {left}"]
            if left != right
            else [f"variance({left})"],
        }
        names.append(
            next((spelling for spelling in spellings[operator] if spelling in ours.index), None)
        )
    theirs.index = names
    assert not theirs.est[theirs.index.isna()].any()
    return ours, theirs.loc[ours.index]


@pytest.mark.parametrize("name", ["democracy", "democracy_no_correlated_errors", "hs"])
def test_published_models_match_lavaan(name, reference):
    case = values(reference, "lavaan")[name]
    found = fit(pgl.Graph.from_lavaan(case["model"]), table(reference, case["data"]))
    figures = found.log_likelihood, found.chi_square, found.aic, found.bic
    assert figures == pytest.approx([case["fit"][k] for k in ("logl", "chisq", "aic", "bic")], 1e-7)
    assert (found.n_parameters, found.degrees_of_freedom) == (
        case["fit"]["npar"],
        case["fit"]["df"],
    )
    ours, theirs = beside(found, case["parameters"])
    np.testing.assert_allclose(ours.estimate, theirs.est, atol=1e-3)
    np.testing.assert_allclose(ours.std_error, theirs.se, rtol=0.002)


def test_the_ready_made_specs_are_the_published_models(reference):
    cases = values(reference, "lavaan")
    for name, graph in {"democracy": DEMOCRACY, "hs": THREE_FACTORS}.items():
        assert pgl.GaussianNetwork(graph).graph == pgl.Graph.from_lavaan(cases[name]["model"])


@pytest.mark.parametrize("number", LAVAAN_FITS.groups)
def test_blanks_covariates_and_constraints_match_lavaan(number, reference):
    rows = LAVAAN_FITS.get_group(number)
    data, graph = table(reference, rows.lhs.iloc[0]), pgl.Graph.from_lavaan(rows.lhs.iloc[1])
    if rows.est.iloc[0]:
        row, column = np.indices(data.shape) + 1
        is_scored = ~data.columns.isin(graph.covariates)
        data = data.mask(is_scored & ((row * (column + 2) + column) % 17 < 3))
    found = fit(graph, data)
    figures = found.log_likelihood, found.chi_square, found.degrees_of_freedom
    assert figures == pytest.approx(list(rows.est[2:5]), abs=1e-3)
    ours, theirs = beside(found, rows[5:])
    np.testing.assert_allclose(ours.estimate, theirs.est, atol=1e-3)
    np.testing.assert_allclose(ours.std_error, theirs.se, rtol=0.002)
    np.testing.assert_allclose(ours.standardized, theirs["std.all"], atol=1e-3)


@pytest.mark.parametrize(
    "name", ["marks_chain", "marks_ancestral", "stress_4cycle", "blood_pressure"]
)
def test_mixed_graphs_match_ggm(name, reference):
    case = values(reference, "ggm")["fits"][name]
    nodes, noise = case["nodes"], np.random.default_rng(0).normal(size=(case["n"], len(case["S"])))
    white = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(case["n"])
    data = pd.DataFrame(white @ np.linalg.cholesky(case["S"]).T, columns=nodes)
    found = fit(graph_text(nodes, case["directed"], case["bidirected"]), data)
    assert (found.chi_square, found.degrees_of_freedom) == pytest.approx(
        (case["deviance"], case["df"])
    )
    np.testing.assert_allclose(found.model.coefficients, case["B"], rtol=1e-4)
    np.testing.assert_allclose(found.model.error_covariance, case["V"], rtol=1e-4)
    np.testing.assert_allclose(found.model.query(nodes).covariance, case["Sigma"], 1e-4, 1e-12)


def truth_in(bound, example):
    layout, flat = example.network._parameters
    return layout.converted(flat, bound.layout)


@pytest.mark.parametrize("has_prior", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_the_objective_has_the_right_gradient(seed, has_prior):
    example = random_example(seed, n_rows=30)
    bound = example.free._bind(example.data, None)
    surface, flat = FisherScoring(bound.network, has_prior), truth_in(bound, example)
    point = bound.structure.averaged(flat) / surface.information.units
    assert_gradient(lambda x: surface.at(x).value, point, surface.at(point).gradient)


@pytest.mark.parametrize("seed", range(8))
def test_the_kernel_is_the_joint_normal(seed):
    example = random_example(seed, n_rows=60)
    bound = example.free._bind(example.data, None)
    flat = truth_in(bound, example)
    expected = sum(map(example.log_likelihood, range(60)))
    assert bound.likelihood(flat, np.empty_like(flat)) == pytest.approx(expected, rel=1e-10)


def test_a_regression_is_least_squares():
    data = one_factor()
    found = fit("a [covariate]; b [covariate]; {a b} -> c", data)
    inputs = data[["a", "b"]].assign(one=1.0).to_numpy()
    slopes, (squares,), *_ = np.linalg.lstsq(inputs, data.c)
    rows = found.parameters.loc[["a -> c", "b -> c", "intercept(c)"]]
    errors = np.sqrt(np.diag(np.linalg.inv(inputs.T @ inputs)) * squares / len(data))
    np.testing.assert_allclose(rows.estimate, slopes, rtol=1e-6)
    np.testing.assert_allclose(rows.std_error, errors, rtol=1e-6)


def test_a_posterior_mode_has_its_closed_form():
    data, prior = one_factor(20), pgl.GaussianPrior(delta=3, scale=2.0)
    net = pgl.GaussianNetwork("a <-> b", intercepts=False, prior=prior)
    cells = data[["a", "b"]].to_numpy()
    expected = (2 * np.eye(2) + cells.T @ cells) / (3 + 2 * 2 + 20)
    found = net.fit(data, estimate="map", random_seed=0)
    np.testing.assert_allclose(found.model.error_covariance, expected, rtol=1e-5)


@pytest.mark.parametrize("column", ["a", "c"])
@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-6, 0), (1, 1000), (1, 1e8)])
def test_units_and_origins_do_not_matter(column, factor, shift):
    data = blanked(one_factor(), 0.2)
    plain = fit(FACTOR, data)
    moved = fit(FACTOR, data.assign(**{column: data[column] * factor + shift}))
    expected = plain.log_likelihood - data[column].count() * np.log(factor)
    assert moved.log_likelihood == pytest.approx(expected, abs=1e-5)
    factors = np.where(data.columns == column, factor, 1)
    before, after = (result.model.query(list("abcd")) for result in (plain, moved))
    means = (after.expectation - shift * (data.columns == column)) / factors
    np.testing.assert_allclose(means, before.expectation, atol=1e-5)
    np.testing.assert_allclose(
        after.covariance / np.outer(factors, factors), before.covariance, 1e-5
    )


def test_weights_are_repeated_rows():
    data = blanked(one_factor(80), 0.1).assign(n=np.arange(80) % 4)
    weighted, repeated = (
        fit(FACTOR, data, weights="n"),
        fit(FACTOR, data.loc[data.index.repeat(data.n)]),
    )
    pd.testing.assert_frame_equal(weighted.parameters, repeated.parameters, rtol=1e-4)
    assert (weighted.bic, weighted.chi_square) == pytest.approx((repeated.bic, repeated.chi_square))


def test_a_search_never_falls_and_can_be_resumed():
    data = blanked(one_factor(), 0.2)
    with pytest.warns(pgl.ModelWarning, match="max_iter"):
        short = fit(FACTOR, data, max_iter=2, restarts=1)
    whole = fit(FACTOR, data, init=short)
    assert (short.n_iter, short.converged, whole.converged) == (2, False, True)
    assert (np.diff([*short.history, *whole.history]) >= 0).all()
    assert whole.log_likelihood == pytest.approx(fit(FACTOR, data).log_likelihood)
    assert whole.model.log_likelihood(data).sum() == pytest.approx(whole.log_likelihood)


def test_an_unidentified_model_is_named():
    with pytest.warns(pgl.ModelWarning, match=r"not identified.*f -> b"):
        found = fit("f [latent]; f -> {a b}; c -> d", one_factor())
    errors = found.parameters.std_error
    assert np.isnan(errors["f -> b"])
    assert errors["c -> d"] > 0


def test_a_variance_at_zero_is_named():
    correlations = [[1, 0.8, 0.8], [0.8, 1, 0.4], [0.8, 0.4, 1]]
    cells = np.random.default_rng(0).multivariate_normal([0, 0, 0], correlations, 300)
    data = pd.DataFrame(cells, columns=list("abc"))
    with pytest.warns(pgl.ModelWarning, match="variance of 'a' is at zero"):
        found = fit("f [latent]; f -> {a b c}", data)
    assert found.log_likelihood == pytest.approx(fit("a -> {b c}", data).log_likelihood, abs=1e-5)


def test_a_fixed_covariance_far_from_the_usual_start_is_honoured():
    found = fit("a <-> b [covariance=40]; b <-> c", one_factor())
    errors = found.model.error_covariance
    assert found.converged
    assert errors.loc["a", "b"] == 40
    assert np.linalg.eigvalsh(errors).min() > 0


def test_the_path_diagram_shows_the_estimates():
    found = fit(FACTOR + "; a <-> b", one_factor())
    shown = " ".join(text.get_text() for text in found.plot().axes[0].texts)
    for name in ("f -> c", "a <-> b", "variance(d)"):
        assert f"{found.parameters.estimate[name]:.2f}" in shown


@pytest.mark.parametrize(
    ("graph", "change", "error", "cause"),
    [
        ("a [variance=1]; b [variance=1]; c; a <-> b [covariance=2]", {}, pgl.SpecError, "a <-> b"),
        ("a -- b", {}, pgl.SpecError, "undirected"),
        ("a [states=3]; a -> b", {}, pgl.SpecError, "ordinal"),
        ("a [ordinal, states=3]; a -> b", {"a": [1, 2] * 100}, pgl.DataError, "state '3' of 'a'"),
        ("a [variance=0]; b -> a", {}, pgl.SpecError, "no density"),
        ("a -> b [beta=1, label=x]; a -> c [beta=2, label=x]", {}, pgl.SpecError, "different"),
        ("a -> nobody", {}, pgl.DataError, "nobody"),
        ("a -> b", {"a": "low"}, pgl.DataError, "'low' in row 0"),
        ("a -> b", {"a": np.inf}, pgl.DataError, "inf in row 0"),
        ("a -> b", {"a": 3.0}, pgl.DataError, "two distinct values"),
        ("a -> b", {"b": lambda data: 2 * data.a}, pgl.DataError, "no maximum"),
        ("a [covariate]; a -> b", {"a": lambda data: data.a[1:]}, pgl.DataError, "[Cc]ovariate"),
        (" ".join(f"v{i}" for i in range(501)), {}, pgl.LimitError, "500 nodes"),
    ],
)
def test_bad_input_is_refused_by_name(graph, change, error, cause):
    with pytest.raises(error, match=cause):
        fit(graph, one_factor().assign(**change))


@pytest.mark.parametrize("verb", ["fit", "fit_variational"])
@pytest.mark.parametrize("scale", [0.5, dict(zip("dcbaf", range(1, 6), strict=True))])
def test_a_saved_fit_comes_back_whole(verb, scale, tmp_path):
    net = pgl.GaussianNetwork(FACTOR + "; a <-> b", prior=pgl.GaussianPrior(scale=scale))
    data = one_factor()
    found = getattr(net, verb)(data, random_seed=0)
    found.save(tmp_path / "fit.nc")
    loaded = pgl.load(tmp_path / "fit.nc")
    for name in {field.name for field in dataclasses.fields(found)} - {"model", "parameters"}:
        np.testing.assert_equal(getattr(loaded, name), getattr(found, name))
    assert loaded.parameters.equals(found.parameters)
    assert loaded.model.error_covariance.equals(found.model.error_covariance)
    bounds = [result.model.fit_variational(data, random_seed=0).bound for result in (loaded, found)]
    assert bounds[0] == bounds[1]
    if verb == "fit_variational":
        first, second = (result.sample(5, random_seed=0).posterior for result in (loaded, found))
        assert first.parameters.equals(second.parameters)
