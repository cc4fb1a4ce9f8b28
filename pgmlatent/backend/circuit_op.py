"""The junction-tree kernel as a PyTensor Op."""

import inspect
import sys
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor import TensorVariable

from pgmlatent.core import compiled
from pgmlatent.discrete import propagation
from pgmlatent.discrete.propagation import Circuit, expected_counts


def log_likelihood(circuit: Circuit, tables: TensorVariable) -> TensorVariable:
    """The circuit's arrays are shared variables, so that one compilation serves all data."""
    return CircuitLikelihood()(tables, *map(pytensor.shared, circuit))[0]


class CircuitLikelihood(Op):
    """From the flat tables and a circuit's arrays to the log-likelihood and the expected counts."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        tables, *arrays = map(pt.as_tensor, inputs)
        return Apply(self, [tables, *arrays], [pt.dscalar(), pt.dvector(shape=tables.type.shape)])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = _evaluate(*inputs)

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(), shapes[0]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, True], *[[False, False]] * len(Circuit._fields)]

    def pullback(
        self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Any]:
        """The counts are the slope in log t. An entry that has underflowed to zero has none."""
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise NotImplementedError("The likelihood of a network has no second derivative.")
        tables, counts = inputs[0], outputs[1]
        slope = counts / pt.switch(tables > 0, tables, 1.0)
        return [cotangents[0] * slope, *(disconnected_type() for _ in Circuit._fields)]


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


@register_funcify_default_op_cache_key(CircuitLikelihood)
def _for_numba(op: CircuitLikelihood, **_: Any) -> tuple[Any, int]:
    """PyTensor's cache does not see the kernel's source, so its checksum goes into the key."""
    modules = (propagation, compiled, sys.modules[__name__])
    return numba_njit(_evaluate), zlib.crc32("".join(map(inspect.getsource, modules)).encode())
