"""Checks of a PyMC model's graph, which need no compiling, before its evidence is estimated."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from pgmlatent.backend.running import value_of
from pgmlatent.core.arrays import Integers
from pgmlatent.core.errors import LimitError, SpecError, listed

MOST_COMBINATIONS = 2000

_IMPROPER = "has an improper prior, so the model has no evidence. Give it a proper one"
_MINIBATCH = "uses a minibatch, so its likelihood is only a guess. Use all the rows"
_REFUSED_ANYWHERE = {
    "ICARRV": _IMPROPER,
    "MinibatchRandomVariable": "has a total_size, so its likelihood is only a guess. Use all rows",
    "MinibatchOp": _MINIBATCH,
    "MinibatchIndexRV": _MINIBATCH,
    "PartialObservedRV": "is a multivariate variable with missing values. Sum them out yourself",
    "SimulatorRV": "is a simulator, which has no likelihood. Give it a density",
}
_REFUSED_IN_PRIORS = {
    **_REFUSED_ANYWHERE,
    "FlatRV": _IMPROPER,
    "HalfFlatRV": _IMPROPER,
    "CensoredRV": "has a censored prior, whose draws and density disagree: it puts mass on single "
    "points. Use pm.Truncated, or clip a variable that has an ordinary prior",
}


def require_evidence(model: Any) -> None:
    """Refuse a model whose graph shows that it has no evidence, or none that can be estimated."""
    if not isinstance(model, pm.Model):
        raise SpecError(f"A {type(model).__name__} is not a PyMC model.")
    for term in (*model.basic_RVs, *model.potentials):
        refused = _REFUSED_IN_PRIORS if term in model.free_RVs else _REFUSED_ANYWHERE
        for kind in _operations(model, term):
            if kind in refused:
                raise SpecError(f"{term.name!r} {refused[kind]}.")
    discrete_combinations(model)


def _operations(model: pm.Model, term: Any) -> Iterator[str]:
    """Yield the names of the classes behind a term and its data, short of the other variables."""
    others = [variable for variable in model.basic_RVs if variable is not term]
    data = [model.rvs_to_values[term]] if term in model.observed_RVs else []
    for part in ancestors([term, *data], blockers=others):
        if part.owner and part not in others:
            yield from (kind.__name__ for kind in type(part.owner.op).__mro__)


def continuous_variables(model: pm.Model) -> list[Any]:
    return [variable for variable in model.free_RVs if variable.dtype.startswith("float")]


def discrete_variables(model: pm.Model) -> list[Any]:
    return [variable for variable in model.free_RVs if not variable.dtype.startswith("float")]


def discrete_combinations(model: pm.Model) -> Integers:
    """Return every joint value of the discrete free variables: (combinations, variables)."""
    variables = discrete_variables(model)
    ranges = [_finite_range(model, variable) for variable in variables]
    if (count := math.prod(map(len, ranges))) > MOST_COMBINATIONS:
        raise LimitError(
            f"The discrete variables {listed(v.name for v in variables)} have {count:,} joint "
            f"values, and at most {MOST_COMBINATIONS:,} are summed. Sum some out with pm.Mixture."
        )
    return np.array(list(product(*ranges)), dtype=np.int64).reshape(count, len(variables))


def _finite_range(model: pm.Model, variable: Any) -> range:
    op = variable.owner.op
    if variable.ndim == 0 and isinstance(op, RandomVariable):
        first, *others = op.dist_params(variable.owner) or [None]
        if op.name == "bernoulli":
            return range(2)
        if op.name == "categorical":
            return range(int(value_of(first.shape[-1])))
        limits = {
            "discrete_uniform": [first, *others],
            "binomial": [first],
            "beta_binomial": [first],
            "hypergeometric": others[-1:],
        }.get(op.name)
        if limits and not set(ancestors(limits)).intersection(model.basic_RVs):
            values = [0, *(int(value_of(limit)) for limit in limits)]
            return range(values[-2], values[-1] + 1)
    raise SpecError(
        f"The discrete variable {variable.name!r} is not a scalar with a fixed, finite range, so "
        "it cannot be summed over here. Sum it out, with pm.Mixture or "
        "pymc_likelihood."
    )


def has_custom_prior(model: pm.Model) -> bool:
    custom = {CustomDistRV.__name__, CustomSymbolicDistRV.__name__}
    return any(custom.intersection(_operations(model, variable)) for variable in model.free_RVs)


def has_only_standard_priors(model: pm.Model) -> bool:
    """Return whether all priors are PyMC's univariate ones, whose constants need no check."""
    ops = [variable.owner.op for variable in model.free_RVs]
    is_plain = all(isinstance(op, RandomVariable) and op.ndim_supp == 0 for op in ops)
    return is_plain and not has_custom_prior(model)
