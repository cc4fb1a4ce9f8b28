"""The forward-backward kernel and the Kalman filter as PyTensor Ops."""

from typing import Any

import numpy as np

from pgmlatent.backend.kernel_op import KernelLikelihood
from pgmlatent.sequences.linear import kalman
from pgmlatent.sequences.linear.kalman import Readings, log_likelihood
from pgmlatent.sequences.markov import forward_backward
from pgmlatent.sequences.markov.forward_backward import Steps, with_gradient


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


class ChainLikelihood(KernelLikelihood):
    kernel_module = forward_backward
    evaluate = staticmethod(_of_chain)


class KalmanLikelihood(KernelLikelihood):
    kernel_module = kalman
    evaluate = staticmethod(_of_readings)
