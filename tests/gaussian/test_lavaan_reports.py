"""The whole report against lavaan's, on the reference file's models and on `lavaan_reports.R`'s."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgmlatent as pgl
from tests.gaussian.problems import table, values

CASES = json.loads(Path(__file__).with_name("lavaan_reports.json").read_text())
MEASURES = {
    "logl": "log_likelihood",
    "npar": "n_parameters",
    "chisq": "chi_square",
    "df": "degrees_of_freedom",
    "baseline.chisq": "baseline_chi_square",
    "baseline.df": "baseline_degrees_of_freedom",
    "chisq.scaled": "chi_square_scaled",
    "rmsea.pvalue": "rmsea_p_value",
    "srmr": "srmr",
    **{
        theirs + ending: ours + ending.replace(".", "_")
        for theirs, ours in {
            "cfi": "cfi",
            "tli": "tli",
            "rmsea": "rmsea",
            "rmsea.ci.lower": "rmsea_lower",
            "rmsea.ci.upper": "rmsea_upper",
        }.items()
        for ending in ("", ".scaled", ".robust")
    },
}


def fitted(reference, data, model, call, arguments):
    """The call of ours that stands for lavaan's, and the data that it was given."""
    given = dict(arguments or {})
    graph = pgl.Graph.from_lavaan(
        model, defaults=call, ordered=given.get("ordered", ()), std_lv=given.get("std.lv", False)
    )
    network = pgl.GaussianNetwork(
        graph,
        group=given.get("group"),
        group_equal=given.get("group.equal", ()),
        group_partial=given.get("group.partial", ()),
        fixed_x=given.get("fixed.x", True),
    )
    data = table(reference, data)
    if centred := given.get("centred"):
        data = data.assign(**(data[centred] - data[centred].mean()))
    if "sample.nobs" in given:
        data = pgl.SampleMoments(data, n=given["sample.nobs"])
    fit = network.fit(
        data,
        robust="estimator" in given,
        standard_errors="expected" if given.get("estimator") == "MLM" else "auto",
        cluster=given.get("cluster"),
        sampling_weights=given.get("sampling.weights"),
        restarts=1,
        random_seed=0,
    )
    return fit, data


@cache
def fitted_case(reference, name):
    return fitted(reference, *(CASES[name][key] for key in ("data", "model", "call", "arguments")))


def name_of(fit, left, operator, right, group, index):
    suffix = f" [{fit.model.groups[group - 1]}]" if fit.model.groups and group else ""
    names = {
        ":=": [left],
        "|": [f"{left} | {right}"],
        "=~": [f"{left} -> {right}"],
        "~": [f"{right} -> {left}"],
        "~1": [f"intercept({left})"],
        "~~": [f"variance({left})"]
        if left == right
        else [f"{left} <-> {right}", f"{right} <-> {left}"],
    }[operator]
    return next((name + suffix for name in names if name + suffix in index), None)


def paired(fit, rows):
    """Our estimates, errors and standardised ones beside lavaan's, for each line that it frees."""
    graph, found = fit.model.graph, fit.parameters
    ours, theirs = [], []
    for left, operator, right, group, *figures in rows:
        is_ordinal_mean = operator == "~1" and "ordinal" in graph.attributes.get(left, ())
        name = name_of(fit, left, operator, right, group, found.index)
        if name is None:
            assert figures[1] == 0, (left, operator, right)
        elif not is_ordinal_mean:
            columns = ["estimate", "std_error", "standardized", "standardized_std_error"]
            ours.append(found.loc[name, columns].rename(name))
            theirs.append(figures)
    ours = pd.DataFrame(ours, dtype=float)
    return ours, pd.DataFrame(theirs, ours.index, ours.columns, dtype=float)


def assert_agrees(fit, rows, measures):
    ours, theirs = paired(fit, rows)
    is_ordinal = fit.estimate == "dwls"
    for column in ("estimate", "standardized"):
        pd.testing.assert_series_equal(ours[column], theirs[column], rtol=1e-4, atol=1e-3)
    for column in ("std_error", "standardized_std_error"):
        pd.testing.assert_series_equal(ours[column], theirs[column], rtol=0.01, atol=1e-5)
    wanted = pd.Series(
        {MEASURES[name]: value for name, value in measures.items() if name in MEASURES}
    )
    pd.testing.assert_series_equal(
        fit.measures[wanted.index],
        wanted.astype(float),
        rtol=1e-4 if is_ordinal else 0,
        atol=1e-3,
        check_names=False,
    )


def assert_indices_agree(fit, data, rows):
    ours = fit.modification_indices(data)
    assert ours["mi"].is_monotonic_decreasing
    for left, operator, right, group, index, change in rows:
        name = name_of(fit, left, operator, right, group, ours.index)
        if name is None:  # lavaan also tries the paths that would close a cycle.
            with pytest.raises(pgl.SpecError, match="cycle"):
                fit.model.graph.with_edges(add=[(right, left)])
        else:
            np.testing.assert_allclose(
                ours.loc[name, ["mi", "expected_change"]].astype(float),
                [index, change],
                rtol=0.01,
                atol=1e-3,
                err_msg=name,
            )


@pytest.mark.parametrize("name", CASES)
def test_the_report_is_lavaans(name, reference):
    case, (fit, data) = CASES[name], fitted_case(reference, name)
    assert_agrees(fit, case["parameters"], case["measures"])
    assert_indices_agree(fit, data, case["indices"])


@pytest.mark.parametrize("name", [name for name in CASES if "against" in CASES[name]])
def test_the_difference_test_is_lavaans(name, reference):
    (fit, data), (other, _) = (fitted_case(reference, n) for n in (name, CASES[name]["against"]))
    found = fit.difference_test(other, data)
    assert found.equals(other.difference_test(fit, data))
    np.testing.assert_allclose(found.iloc[:2], CASES[name]["difference"], rtol=0.01)


@pytest.mark.parametrize(
    "name",
    [
        *("fit_measures.ml", "defined.latent", "invariance.configural", "invariance.metric"),
        *("growth.linear", "robust.mlr", "robust.mlm", "covariance.wheaton"),
        *("ordinal.neuroticism_theta", "ordinal.big5_theta", "ordinal.big5_continuous_fiml"),
    ],
)
def test_the_reference_reports(name, reference):
    case = values(reference, "lavaan_reports")["models"][name]
    fit, data = fitted(reference, *(case[key] for key in ("data", "model", "call", "arguments")))
    lines = pd.DataFrame(case["parameters"]).query("op != '~*~'")
    lines["group"] = lines.get("group", 1)
    columns = ["lhs", "op", "rhs", "group", "est", "se", "std.all", "std.all.se"]
    has_robust = "estimator" in case["arguments"]
    measures = {n: v for n, v in case["fit_measures"].items() if has_robust or "robust" not in n}
    assert_agrees(fit, lines[columns].itertuples(index=False), measures)
    shares = case["r_squared"]
    expected = np.ravel(list(shares.values()))
    found = fit.r_squared if fit.model.groups else fit.r_squared[list(shares)]
    np.testing.assert_allclose(found, expected, atol=1e-3)
    indices = case.get("modification_indices", [])
    assert_indices_agree(
        fit, data, [(i["lhs"], i["op"], i["rhs"], 1, i["mi"], i["epc"]) for i in indices]
    )
