import arviz as az
import numpy as np
import pytest

import pgmlatent as pgl
from tests.backend.problems import PROBLEMS
from tests.sequences.oracles import with_blanks
from tests.sequences.test_linear_learning import planted

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("family", ["markov", "linear", "factors", "field"])
def test_nuts_agrees_with_the_familys_own_sampler(family):
    if family == "markov":
        chain = {
            "initial": [0.5, 0.5],
            "transition": [[0.9, 0.1], [0.3, 0.7]],
            "emission": "gaussian",
        }
        model = pgl.HiddenMarkovModel(**chain, columns="y", means=[0, 3], covariances=[1, 0.5])
        data = with_blanks(model.simulate(150, random_seed=0), 0.2, np.random.default_rng(0))
    elif family == "field":
        model, data = PROBLEMS["chain"]
    else:
        linear = pgl.StateSpaceModel(1, observation_cov="diagonal")
        model = linear if family == "linear" else pgl.FactorAnalysis(1)
        data = planted(1, 3, steps=80, seed=3)[1]
    a, b = (
        model.sample(data, draws=500, tune=400, method=m, random_seed=0) for m in (None, "nuts")
    )
    for name in set(model._bind(data, None).layout.dims) - {"transition_cov", "initial_cov"}:
        gap = (a.posterior[name] - b.posterior[name]).mean(("chain", "draw"))
        errors = (az.mcse(trace, var_names=name)[name] for trace in (a, b))
        assert (abs(gap) <= 4 * np.hypot(*errors)).all()
