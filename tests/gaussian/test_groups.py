"""Groups, dummies, modelled covariates and sample moments, against models without them."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import pgmlatent as pgl
from tests.checks import assert_within, largest_z
from tests.gaussian.problems import blanked, one_factor

FACTOR = "f =~ a + l*b + c + d; twice := 2*l"
DATA = pd.concat(
    [one_factor(150), 1.5 * one_factor(100, 1) + [1, 1, -1.5, 0]], ignore_index=True
).assign(site=["west"] * 150 + ["east"] * 100)
GAPPY = blanked(DATA[list("abcd")], 0.1).assign(site=DATA.site).sample(frac=1, random_state=3)


@pytest.fixture(scope="module")
def fits():
    grouped = pgl.GaussianNetwork("f =~ a + b + c + d", group="site").fit(GAPPY, random_seed=0)
    plain = pgl.GaussianNetwork("f =~ a + b + c + d")
    return grouped, {site: plain.fit(rows, random_seed=0) for site, rows in GAPPY.groupby("site")}


def test_groups_without_constraints_are_separate_fits(fits):
    grouped, separate = fits
    assert grouped.model.groups == tuple(GAPPY.site.unique())
    assert grouped.chi_square == pytest.approx(sum(fit.chi_square for fit in separate.values()))
    for site, fit in separate.items():
        rows, model = GAPPY[GAPPY.site == site], grouped.model
        lines = grouped.parameters.loc[fit.parameters.index + f" [{site}]"]
        np.testing.assert_allclose(lines.astype(float), fit.parameters.astype(float), atol=1e-4)
        np.testing.assert_allclose(model.coefficients.loc[site], fit.model.coefficients, atol=1e-5)
        np.testing.assert_allclose(
            grouped.residual_correlations.loc[site], fit.residual_correlations, atol=1e-5
        )
        for verb in (
            lambda m, t: m.predict(t, "f"),
            lambda m, t: m.log_likelihood(t),
            lambda m, t: m.impute(t)[list("abcd")],
        ):
            np.testing.assert_allclose(
                verb(model, GAPPY).loc[rows.index], verb(fit.model, rows), atol=1e-4
            )
        found = model.do({"f": 1}).query("b", {"site": site}).expectation
        np.testing.assert_allclose(found, fit.model.do({"f": 1}).query("b").expectation, atol=1e-4)
        simulated = model.simulate(
            2000, covariates=pd.DataFrame({"site": [site] * 2000}), random_seed=0
        )
        assert largest_z(simulated[list("abcd")], fit.model.intercepts[list("abcd")].values) < 4


def test_equal_groups_are_one_group():
    everything = ["loadings", "intercepts", "means", "residuals", "lv.variances"]
    tied, plain = (
        pgl.GaussianNetwork(FACTOR, group="site", group_equal=everything),
        pgl.GaussianNetwork(FACTOR),
    )
    for verb, options in (("fit", {"estimate": "map"}), ("fit_variational", {"restarts": 1})):
        first, second = (
            getattr(net, verb)(GAPPY, random_seed=0, **options) for net in (tied, plain)
        )
        assert first.history[-1] == pytest.approx(second.history[-1], abs=1e-2)
        assert first.parameters.estimate["twice"] == pytest.approx(
            second.parameters.estimate["twice"], abs=0.01
        )
    first, second = (net.evidence(GAPPY, random_seed=0) for net in (tied, plain))
    assert_within(first, second.log_evidence, truth_error=second.std_error)


def test_a_trace_has_the_groups_and_the_defined_parameters():
    net = pgl.GaussianNetwork(FACTOR, group="site", groups=["east", "west"])
    trace = net.sample(
        GAPPY, draws=300, tune=300, chains=2, posterior_predictive=True, random_seed=0
    )
    posterior = trace.posterior
    loading = posterior["coefficients"].sel(group="west", child="b", parent="f")
    np.testing.assert_allclose(posterior["twice"], 2 * loading)
    np.testing.assert_allclose(posterior["parameters"].sel(parameter="twice"), 2 * loading)
    is_east = trace.constant_data["site"].values == 0
    assert trace.posterior_predictive["c"][..., is_east].mean() == pytest.approx(6, abs=0.5)
    unordered = pgl.GaussianNetwork(FACTOR, group="site")
    assert unordered.predict(GAPPY, "f", posterior=trace).equals(
        net.predict(GAPPY, "f", posterior=trace)
    )


@pytest.mark.parametrize(("shift", "best"), [(0, "scalar"), (1, "metric")])
def test_bayes_factors_judge_invariance(shift, best):
    data = one_factor(600).assign(site=np.arange(600) % 2)
    data += np.outer(data.site, [0.5, 0.4 + shift, 0.6, -0.35, 0])
    levels = {"metric": ["loadings"], "scalar": ["loadings", "intercepts"]}
    models = {
        n: pgl.GaussianNetwork("f =~ a + b + c + d", group="site", group_equal=e)
        for n, e in levels.items()
    }
    assert pgl.compare(models, data, methods="bridge", random_seed=0).best == best


@pytest.mark.parametrize("fixed_x", [True, False])
def test_text_covariates_are_dummies(fixed_x):
    data = DATA.assign(arm=np.array(["none", "drug", "diet"])[np.arange(250) % 3])
    dummies = pd.get_dummies(data, columns=["arm"], dtype=float)
    net = pgl.GaussianNetwork("b ~ a + arm", fixed_x=fixed_x)
    fit = net.fit(data)
    by_hand = pgl.GaussianNetwork("b ~ a + arm_drug + arm_none", fixed_x=fixed_x).fit(dummies)
    assert "arm=none -> b" in fit.parameters.index
    np.testing.assert_allclose(fit.parameters.estimate, by_hand.parameters.estimate, atol=1e-6)
    few = data.query("arm == 'none'")
    expected = by_hand.model.predict(dummies.loc[few.index], "b")
    np.testing.assert_allclose(fit.model.predict(few, "b"), expected, atol=1e-6)
    answer = fit.model.query("b", {"a": few.a.iloc[0], "arm": "none"})
    assert answer.expectation.item() == pytest.approx(expected["mean"].iloc[0], abs=1e-6)
    trace = net.sample(data, draws=300, chains=2, random_seed=0)
    np.testing.assert_allclose(net.predict(few, "b", posterior=trace), expected, atol=0.1)


def test_modelled_covariates_may_be_blank():
    data = DATA.assign(a=DATA.a.mask(DATA.b > 2), site=DATA.site.mask(DATA.index % 10 == 0))
    with pytest.raises(pgl.DataError, match="fixed_x=False"):
        pgl.GaussianNetwork("b ~ a + site").fit(data)
    fit = pgl.GaussianNetwork("b ~ a + site", fixed_x=False).fit(data, random_seed=0)
    filled = fit.model.impute(data)
    assert filled.where(data.notna()).equals(data)
    assert set(filled.site) == {"west", "east"}


def test_rows_simulated_with_modelled_categories_follow_the_regression():
    net = pgl.GaussianNetwork("b ~ site", fixed_x=False)
    fit = net.fit(DATA.assign(b=DATA.b + 5 * (DATA.site == "west")), random_seed=0)
    again = net.fit(fit.model.simulate(5000, random_seed=0), random_seed=0).parameters
    gaps = (again.estimate - fit.parameters.estimate) / again.std_error
    assert abs(gaps[["site=west -> b", "variance(b)"]]).max() < 4


def test_a_column_that_one_group_lacks_adds_no_degree_of_freedom():
    data = DATA.assign(b=DATA.b.where(DATA.site == "west"))
    with pytest.warns(pgl.ModelWarning, match=r"'f -> b \[east.*intercept\(b.*variance\(b"):
        fit = pgl.GaussianNetwork("f =~ a + b + c + d", group="site").fit(data, restarts=1)
    assert fit.degrees_of_freedom == 2


def moments_of(rows, *, means=True):
    cells = rows[list("abcd")]
    return pgl.SampleMoments(cells.cov(), len(cells), cells.mean() if means else None)


def test_sample_moments_stand_for_the_rows():
    net, moments = pgl.GaussianNetwork("f =~ a + b + c; f ~ d"), moments_of(DATA)
    first, second = (net.fit(data, random_seed=0) for data in (DATA, moments))
    pd.testing.assert_series_equal(first.measures, second.measures)
    pd.testing.assert_frame_equal(first.parameters, second.parameters, atol=1e-5)
    pd.testing.assert_frame_equal(
        *(first.modification_indices(d).sort_index() for d in (DATA, moments)), atol=1e-4
    )
    of_rows = net.evidence(DATA, random_seed=0)
    found = pgl.compare({"net": net}, moments, methods="bridge", random_seed=0).evidence["net"][
        "bridge"
    ]
    assert_within(found, of_rows.log_evidence, truth_error=of_rows.std_error)

    by_site = dict(list(DATA.groupby("site", sort=False)[list("abcd")]))
    parts = (
        {site: of(rows) for site, rows in by_site.items()}
        for of in (pd.DataFrame.cov, len, pd.DataFrame.mean)
    )
    net = pgl.GaussianNetwork(FACTOR, group="site", group_equal="intercepts")
    pd.testing.assert_series_equal(
        *(net.fit(d, random_seed=0).measures for d in (DATA, pgl.SampleMoments(*parts)))
    )


def test_without_means_a_posterior_has_one_case_fewer():
    """The variance is then inverse gamma, with the shape (delta + n - 1) / 2."""
    rows, prior = DATA.head(8), pgl.GaussianPrior(delta=4, scale=2.0)
    trace = pgl.GaussianNetwork("a", prior=prior).sample(
        moments_of(rows, means=False), random_seed=0
    )
    assert set(trace.children) == {"posterior", "sample_stats", "log_prior"}
    precisions = 1 / trace.posterior["parameters"].values.reshape(-1, 1)
    assert largest_z(precisions, (4 + 7) / (2 + 7 * rows.a.var())) < 4
    with pytest.raises(pgl.SpecError, match="intercepts=False"):
        pgl.GaussianNetwork("a").query("a", posterior=trace)
    assert (
        not pgl.GaussianNetwork("a", intercepts=False).query("a", posterior=trace).expectation.any()
    )


def test_a_matrix_is_read_by_label_and_from_either_triangle():
    matrix, net = DATA[list("abcd")].cov(), pgl.GaussianNetwork(FACTOR)
    forms = [
        matrix.iloc[::-1],
        matrix.where(np.tri(4, dtype=bool)),
        matrix.reset_index(),
        matrix.reset_index(drop=True),
    ]
    expected = net.fit(DATA, random_seed=0).chi_square
    for form in forms:
        assert net.fit(pgl.SampleMoments(form, n=250), random_seed=0).chi_square == pytest.approx(
            expected
        )


@pytest.mark.parametrize(
    ("graph", "options", "data"),
    [
        (FACTOR, {"group": "site", "group_equal": "intercepts", "group_partial": "b ~ 1"}, GAPPY),
        ("b ~ a + site", {"fixed_x": False}, GAPPY),
        (FACTOR, {}, moments_of(DATA, means=False)),
        (
            pgl.Graph.from_lavaan(FACTOR, ordered="a"),
            {"group": "site"},
            DATA.assign(a=DATA.a.clip(-1, 1).round()),
        ),
    ],
)
def test_a_saved_fit_has_the_whole_report(graph, options, data, tmp_path):
    fit = pgl.GaussianNetwork(graph, **options).fit(data, random_seed=0)
    fit.save(tmp_path / "fit.nc")
    loaded = pgl.load(tmp_path / "fit.nc")
    assert loaded.summary() == fit.summary()
    assert loaded.residual_correlations.equals(fit.residual_correlations)
    assert loaded.modification_indices(data).equals(fit.modification_indices(data))
    rows = DATA.assign(a=0)
    is_centred = isinstance(data, pgl.SampleMoments)
    with pytest.warns(pgl.ModelWarning, match="every mean") if is_centred else nullcontext():
        assert loaded.model.predict(rows, "b").equals(fit.model.predict(rows, "b"))


MATRIX = DATA[list("abcd")].cov()


@pytest.mark.parametrize(
    ("act", "error", "cause"),
    [
        (lambda: pgl.GaussianNetwork("f =~ a + c(u, v)*b"), pgl.SpecError, "group="),
        (lambda: pgl.GaussianNetwork(FACTOR, group_equal="loadings"), pgl.SpecError, "group="),
        (
            lambda: pgl.GaussianNetwork(FACTOR, group="a"),
            pgl.SpecError,
            "both the group and a node",
        ),
        (
            lambda: pgl.GaussianNetwork(FACTOR, group="s", group_equal="loading"),
            pgl.SpecError,
            "'loadings'",
        ),
        (
            lambda: pgl.GaussianNetwork(FACTOR, group="s", group_partial="f =~ z"),
            pgl.SpecError,
            "f -> z",
        ),
        (
            lambda: pgl.GaussianNetwork("a ~ c(1, 2, 3)*b", group="site").fit(DATA),
            pgl.SpecError,
            "2 groups",
        ),
        (
            lambda: pgl.GaussianNetwork(FACTOR, group="site").fit(DATA[:150]),
            pgl.DataError,
            "only the group",
        ),
        (
            lambda: pgl.GaussianNetwork(FACTOR, group="site").fit(blanked(DATA, 0.1)),
            pgl.DataError,
            "no group",
        ),
        (lambda: pgl.GaussianNetwork("b ~ c", group="a").fit(DATA), pgl.LimitError, "cluster='a'"),
        (
            lambda: pgl.GaussianNetwork("b ~ s*x").fit(DATA.assign(x=list("uvwxy") * 50)),
            pgl.SpecError,
            "4 dummies",
        ),
        (
            lambda: pgl.GaussianNetwork("b ~ x").fit(DATA.assign(x=["1", "n/a"] * 125)),
            pgl.DataError,
            "'n/a'",
        ),
        (
            lambda: pgl.GaussianNetwork("a ~ 0*1").fit(pgl.SampleMoments(MATRIX, 9)),
            pgl.SpecError,
            "means=",
        ),
        (
            lambda: pgl.GaussianNetwork("a").fit(pgl.SampleMoments(MATRIX, 9), robust=True),
            pgl.DataError,
            "rows",
        ),
        (
            lambda: pgl.GaussianNetwork("a; z").fit(pgl.SampleMoments(MATRIX, 9)),
            pgl.DataError,
            "'z'",
        ),
        (
            lambda: pgl.GaussianMixture(2).fit(pgl.SampleMoments(MATRIX, 9)),
            pgl.DataError,
            "table of rows",
        ),
        (lambda: pgl.SampleMoments(MATRIX + np.tri(4), 9), pgl.DataError, "not symmetric"),
        (lambda: pgl.GaussianNetwork("b ~ site").do({"site": "west"}), pgl.SpecError, "in given"),
        (
            lambda: pgl.GaussianNetwork("b ~ a", group="site").fit(DATA[:151]),
            pgl.DataError,
            "'east' of 1",
        ),
        (lambda: pgl.SampleMoments(DATA, 250), pgl.DataError, "square"),
        (
            lambda: pgl.GaussianNetwork("a; b").fit(
                pgl.SampleMoments(MATRIX + 9 - 9 * np.eye(4), 9)
            ),
            pgl.DataError,
            "positive definite",
        ),
    ],
)
def test_bad_input_is_refused_by_name(act, error, cause):
    with pytest.raises(error, match=cause):
        act()
