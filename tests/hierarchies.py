"""Two hierarchical models that are built on `pymc_likelihood`, with tables from known values."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit

import pgmlatent as pgl

CHAIN = pgl.HiddenMarkovModel(2, emission="gaussian", columns="y")
SEM = pgl.GaussianNetwork("f [latent]; f -> {a b c d}", intercepts=False)


def subjects(n_subjects, n_steps, rng):
    """Each subject has its own log odds of keeping a state. All share the states' means."""
    odds, means = rng.normal(2, 0.5, n_subjects), np.array([0.0, 3.0])
    tables = []
    for stay in expit(odds):
        states = (rng.integers(2) + np.cumsum(rng.random(n_steps) > stay)) % 2
        values = rng.normal(means[states])
        tables.append(pd.DataFrame({"y": np.where(rng.random(n_steps) < 0.1, np.nan, values)}))

    with pm.Model() as model:
        usual, spread = pm.Normal("usual", 0, 2), pm.HalfNormal("spread", 1)
        offsets = pm.Normal("offsets", shape=n_subjects)
        stays = pm.math.sigmoid(pm.Deterministic("odds", usual + spread * offsets))
        shared = pm.Normal("means", [0, 3], 0.5)
        for i, data in enumerate(tables):
            CHAIN.pymc_likelihood(
                f"subject_{i}",
                data=data,
                initial=[0.5, 0.5],
                transition=stays[i] * np.eye(2) + (1 - stays[i]) * (1 - np.eye(2)),
                means=shared[:, None],
                covariances=np.ones((2, 1, 1)),
            )
    return model, {"usual": 2.0, "odds": odds, "means": means}


def schools(n_schools, n_rows, rng):
    """Each school's loadings vary about common ones. All share the variances."""
    common = np.array([0.6, 1.0, 1.4])
    loadings = rng.normal(common, 0.15, (n_schools, 3))
    tables = []
    for own in loadings:
        rows = rng.normal(size=(n_rows, 1)) * [1, *own] + rng.normal(0, 0.7, (n_rows, 4))
        tables.append(pd.DataFrame(rows, columns=list("abcd")).mask(rng.random(rows.shape) < 0.1))

    with pm.Model() as model:
        usual, spread = pm.Normal("usual", 1, 1, shape=3), pm.HalfNormal("spread", 0.3)
        offsets = pm.Normal("offsets", shape=(n_schools, 3))
        pooled = pm.Deterministic("loadings", usual + spread * offsets)
        variances = pm.LogNormal("variances", 0, 1, shape=5)
        for i, data in enumerate(tables):
            parameters = pt.concatenate([pooled[i], variances])
            SEM.pymc_likelihood(f"school_{i}", data=data, parameters=parameters)
    return model, {"usual": common, "loadings": loadings, "variances": [1, *[0.49] * 4]}


def errors_in_deviations(trace, truth):
    """Return how many posterior standard deviations each mean is from its planted value."""
    found = (trace.posterior[name] for name in truth)
    return np.concatenate(
        [
            np.ravel((draws.mean(("chain", "draw")) - value) / draws.std(("chain", "draw")))
            for draws, value in zip(found, truth.values(), strict=True)
        ]
    )
