"""The junction-tree kernel as a PyTensor Op."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pgmlatent.backend.kernel_op import KernelLikelihood
from pgmlatent.discrete import propagation
from pgmlatent.discrete.propagation import Circuit, expected_counts


def _evaluate(
    tables: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any, i: Any
) -> Any:
    # numba cannot map over a tuple of arrays of different types.
    whole = np.ascontiguousarray
    circuit = Circuit(
        whole(a), whole(b), whole(c), whole(d), whole(e), whole(f), whole(g), whole(h), whole(i)
    )
    counts = np.zeros(len(tables))
    is_valid = tables.min() >= 0
    return np.array(
        expected_counts(circuit, tables.copy(), counts) if is_valid else -np.inf
    ), counts


class CircuitLikelihood(KernelLikelihood):
    """Of the flat tables, with the expected counts as its statistics."""

    kernel_module = propagation
    evaluate = staticmethod(_evaluate)

    def slope(self, parameters: TensorVariable, statistics: TensorVariable) -> TensorVariable:
        """The counts are the slope in log t. An entry that has underflowed to zero has none."""
        return statistics / pt.switch(parameters > 0, parameters, 1.0)
