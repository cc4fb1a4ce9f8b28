"""The likelihood kernels of the models that have a `Learner`, as PyTensor Ops."""

import uuid
from typing import Any

import numba
import numpy as np
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from pgmlatent.backend.kernel_op import KernelLikelihood
from pgmlatent.core.compiled import VECTOR
from pgmlatent.core.likelihood import Likelihood
from pgmlatent.mixtures.factors import likelihood as factors
from pgmlatent.mixtures.factors.likelihood import Cells
from pgmlatent.mixtures.factors.likelihood import log_likelihood as of_factors
from pgmlatent.sequences.linear import kalman
from pgmlatent.sequences.linear.kalman import Readings, log_likelihood
from pgmlatent.sequences.markov import forward_backward
from pgmlatent.sequences.markov.forward_backward import Steps, with_gradient

_SCALAR = numba.types.Array(numba.float64, 0, "C")


def _of_chain(flat: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> Any:
    whole, gradient = np.ascontiguousarray, np.zeros(len(flat))
    steps = Steps(whole(a), whole(b), whole(c), whole(d), whole(e), whole(f), whole(g), whole(h))
    return np.array(with_gradient(steps, flat.copy(), gradient)), gradient


def _of_readings(
    flat: Any, values: Any, inputs: Any, bounds: Any, weights: Any, is_flat: Any
) -> Any:
    whole, gradient = np.ascontiguousarray, np.zeros(len(flat))
    readings = Readings(whole(values), whole(inputs), whole(bounds), whole(weights), whole(is_flat))
    return np.array(log_likelihood(readings, flat.copy(), gradient)), gradient


def _of_cells(flat: Any, rows: Any, bounds: Any, counts: Any, is_blank: Any, centres: Any) -> Any:
    whole, gradient = np.ascontiguousarray, np.zeros(len(flat))
    cells = Cells(whole(rows), whole(bounds), whole(counts), whole(is_blank), whole(centres))
    return np.array(of_factors(cells, flat.copy(), gradient)), gradient


class ChainLikelihood(KernelLikelihood):
    kernel_module = forward_backward
    evaluate = staticmethod(_of_chain)


class KalmanLikelihood(KernelLikelihood):
    kernel_module = kalman
    evaluate = staticmethod(_of_readings)


class FactorLikelihood(KernelLikelihood):
    kernel_module = factors
    evaluate = staticmethod(_of_cells)


class BoundLikelihood(KernelLikelihood):
    """For a kernel whose data hold a pointer, and so cannot be inputs. It is called from Python."""

    __props__ = ("identity",)

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.identity = likelihood, uuid.uuid4().hex

    def evaluate(self, flat: Any) -> Any:  # type: ignore[override]
        gradient = np.empty(len(flat))
        return np.array(self.likelihood(np.array(flat), gradient)), gradient


@register_funcify_and_cache_key(BoundLikelihood)
def _for_numba(op: BoundLikelihood, **_: Any) -> tuple[Any, None]:
    def call(flat: Any) -> Any:
        return op.evaluate(flat)

    @numba_njit
    def evaluate(flat: Any) -> Any:
        with numba.objmode(value=_SCALAR, gradient=VECTOR):
            value, gradient = call(flat)
        return value, gradient

    return evaluate, None
