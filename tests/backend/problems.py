"""Each family that has a likelihood Op, and the variations that have other kinds of parameter."""

from functools import cache

import numpy as np
import pandas as pd

import pgmlatent as pgl
from tests.families import FAMILIES, TABLE

_RNG = np.random.default_rng(0)
_TABLE = TABLE[:60].assign(n=_RNG.poisson(2, 60), k=np.arange(60) % 3, g=np.arange(60) % 2)


def _problem(model, columns):
    return model, _TABLE[list(columns)]


FAMILY_PROBLEMS = {
    name: _problem(family.model, family.columns)
    for name, family in FAMILIES.items()
    if name != "causes"
}
PROBLEMS = FAMILY_PROBLEMS | {
    "series": _problem(
        pgl.HiddenMarkovModel(
            2, emission={"a": "categorical", "n": "count", "x": "gaussian", "y": "gaussian"}
        ),
        "anxy",
    ),
    "diagonal": _problem(
        pgl.HiddenMarkovModel(2, emission="gaussian", covariance="diagonal"), "xy"
    ),
    "tied": _problem(pgl.GaussianMixture(3, equal_variances=True), "xy"),
    "tied diagonal": _problem(
        pgl.GaussianMixture(3, covariance="diagonal", equal_variances=True), "xy"
    ),
    "everything": _problem(pgl.StateSpaceModel(2, intercept=None), "xyz"),
    "variances": _problem(pgl.StateSpaceModel(transition=1, observation=1, initial_cov=9), "x"),
    "no factors": _problem(pgl.FactorAnalysis(0), "xy"),
    "two factors": _problem(pgl.FactorAnalysis(2), "xyz"),
    "hidden spin": _problem(pgl.MarkovNetwork("H [latent]; a -- H -- b -- a"), "ab"),
    "mediation": _problem(
        pgl.GaussianNetwork(
            pgl.Graph.from_lavaan("x ~ p*u\ny ~ q*x\nz ~ u\ny ~~ z\nindirect := p*q"),
            group="g",
            group_equal=["regressions"],
        ),
        "uxyzg",
    ),
    "regressions": _problem(
        pgl.BayesianNetwork(
            "H [latent, logit]; u [covariate]; x [continuous]; y [continuous, equal_variance];"
            "n [count]; u -> H -> {k x y n}; x -> y",
            fixed={"k": {0: {0: 0.1}}},
        ),
        "uxynk",
    ),
    "chain": _problem(pgl.ConditionalRandomField("a", inputs="u"), "au"),
    "field": _problem(pgl.ConditionalRandomField("a -- b", inputs="u"), "abu"),
}


@cache
def trace_of(name, **options):
    model, data = PROBLEMS[name]
    brief = {"draws": 100, "tune": 50, "chains": 2, "thin": 1, "random_seed": 0}
    return model.sample(data, **brief, **options)


def one_draw(trace, draw):
    """Return the posterior group with one of its draws."""
    return trace.posterior.to_dataset().isel(chain=[0], draw=[draw])


def decoded(name, cells, columns):
    """Return the problem's table with these cells, which are for the rows that have a value."""
    model, data = PROBLEMS[name]
    observations = model._bind(data, None).observations
    is_rows = observations.unit == "row"
    table = data.loc[observations.index[observations.has_value]] if is_rows else data
    new = {
        column: pd.Categorical.from_codes(values.astype(int), observations.states[column])
        if column in observations.states
        else values
        for column, values in zip(columns, cells.T, strict=True)
    }
    return table.assign(**new)
