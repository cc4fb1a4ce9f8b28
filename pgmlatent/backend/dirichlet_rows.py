"""Independent Dirichlets of different lengths as one variable, which compiles once for all."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pgmlatent.backend.stick_breaking import StickBreakingTransform, gather, spread
from pgmlatent.priors.dirichlet_rows import DirichletRows
from pgmlatent.priors.stick_breaking import StickBreaking

_SPREAD_OF_START = 0.3


def dirichlet_rows(name: str, prior: DirichletRows) -> TensorVariable:
    """Add one flat variable to the current model that holds all the Dirichlet rows."""
    sticks = StickBreaking(prior.row_bounds)
    is_entry = sticks.is_entry
    alpha = prior.concentrations
    row_of_entry = np.nonzero(is_entry)[0]
    # At the prior's mean the hidden states are alike, and an optimiser would stay at that saddle.
    uneven = alpha * np.exp(np.random.default_rng(0).normal(0, _SPREAD_OF_START, len(alpha)))
    start = uneven / np.bincount(row_of_entry, uneven)[row_of_entry]

    def draw(alpha: TensorVariable, size: TensorVariable) -> TensorVariable:
        shape = None if pm.distributions.shape_utils.rv_size_is_none(size) else (*size, len(start))
        logs = pt.log(pm.Gamma.dist(alpha + 1, 1, size=shape))
        logs -= pm.Exponential.dist(alpha, size=shape)
        return gather(pt.special.softmax(spread(logs, is_entry, -np.inf), axis=-1), is_entry)

    def logp(value: TensorVariable, alpha: TensorVariable) -> TensorVariable:
        sums = spread(value, is_entry).sum(axis=-1)
        is_valid = (abs(sums - 1) < 1e-6).all(axis=-1) & (value >= 0).all(axis=-1)
        terms = pt.switch(pt.eq(alpha, 1), 0, (alpha - 1) * pt.log(value))
        return pt.switch(is_valid, terms.sum(axis=-1) - prior.log_constant, -np.inf)

    return pm.CustomDist(
        name,
        alpha,
        dist=draw,
        logp=logp,
        support_point=lambda variable, size, alpha: pt.broadcast_to(start, variable.shape),
        signature="(n)->(n)",
        default_transform=StickBreakingTransform(sticks),
    )
