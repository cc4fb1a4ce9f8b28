"""A Gaussian network as a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from pgmlatent.backend import running
from pgmlatent.backend.giw import WithLaw
from pgmlatent.backend.kernel_op import KernelLikelihood
from pgmlatent.core.arrays import Floats
from pgmlatent.core.chains import Chains
from pgmlatent.gaussian import likelihood, traces
from pgmlatent.gaussian.learner import Learner
from pgmlatent.gaussian.likelihood import Summary, log_likelihood
from pgmlatent.gaussian.starts import Starts

_COEFFICIENTS, _ERRORS = "free_coefficients", "free_errors"
_JITTER = 0.1


def _evaluate(flat: Any, rows: Any, bounds: Any, counts: Any, is_blank: Any, order: Any) -> Any:
    whole, gradient = np.ascontiguousarray, np.zeros(len(flat))
    summary = Summary(whole(rows), whole(bounds), whole(counts), whole(is_blank), whole(order))
    return np.array(log_likelihood(summary, flat.copy(), gradient)), gradient


class GaussianLikelihood(KernelLikelihood):
    kernel_module = likelihood
    evaluate = staticmethod(_evaluate)


class _Near(Transform):
    """Samplers jitter their starts by 1, which in these units leaves each loading its sign."""

    name = "near"
    ndim_supp = 0

    def __init__(self, start: Floats, units: Floats) -> None:
        self.start, self.units = start, _JITTER * units

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return (value - self.start) / self.units

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return self.start + value * self.units

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.zeros_like(value) + np.log(self.units)


def network_model(learner: Learner, *, views: bool = True) -> pm.Model:
    structure, prior = learner.structure, learner.prior
    learner.require_unknowns()
    with pm.Model(coords=traces.coordinates(structure), model=None) as model:
        free, n = [], structure.n_coefficients
        sources = np.arange(len(structure.fixed)) + n + prior.law.scale.size
        sources[prior.chart.entries[:, 0]] = prior.chart.entries[:, 1]
        sources[prior.chart.cells.ravel()] = n + np.arange(prior.law.scale.size)
        if n:
            free.append(_coefficients(learner))
        if len(prior.nodes):
            free.append(WithLaw(_ERRORS, prior.law).ravel())
        flat = pt.concatenate([*free, structure.fixed])[sources]
        if views:
            _add_views(learner, flat)
        pm.Potential("rows", GaussianLikelihood().of(flat, learner.likelihood.data))
    return model


def nuts(learner: Learner, starts: Floats, options: Chains) -> tuple[Floats, dict[str, Any]]:
    """From and to points of the prior's coordinates."""
    structure, prior = learner.structure, learner.prior
    model, flat = network_model(learner, views=False), prior.parameters(starts)
    values = {
        _COEFFICIENTS: flat[:, structure.free_places[: structure.n_coefficients]],
        _ERRORS: structure.split(flat)[1][(..., *prior.block)],
    }
    draws, stats = running.nuts_from(
        model, {v.name: values[v.name] for v in model.free_RVs}, options
    )
    parts = [draws[_COEFFICIENTS] / prior.deviations] if _COEFFICIENTS in draws else []
    parts += [prior.law.points(draws[_ERRORS])] if _ERRORS in draws else []
    return np.concatenate(parts, axis=-1), stats


def _coefficients(learner: Learner) -> TensorVariable:
    structure = learner.structure
    places = structure.free_places[: structure.n_coefficients]
    start = Starts(learner).usual[places]
    return pm.CustomDist(
        _COEFFICIENTS,
        learner.prior.deviations,
        dist=lambda deviations, size: pm.Normal.dist(0, deviations, size=size),
        support_point=lambda variable, size, deviations: pt.broadcast_to(start, variable.shape),
        default_transform=_Near(start, learner.units[places]),
    )


def _add_views(learner: Learner, flat: TensorVariable) -> None:
    structure = learner.structure
    places = structure.split(np.arange(len(structure.fixed)))[0]
    restored = flat[places[:, -1]].inc(learner.origin.shifts(flat[places]))
    for name, own in traces.places(structure).items():
        pm.Deterministic(name, restored[own], dims=traces.DIMS[name])
