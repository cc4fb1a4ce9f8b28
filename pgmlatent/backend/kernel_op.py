"""A family's likelihood kernel as a PyTensor Op."""

import inspect
import sys
import zlib
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor import TensorVariable

from pgmlatent.core import compiled


class KernelLikelihood(Op):
    """From flat parameters and the data's arrays to the log-likelihood and its statistics."""

    __props__: tuple[str, ...] = ()
    kernel_module: ModuleType

    @staticmethod
    def evaluate(*inputs: Any) -> Any:
        """Both outputs as arrays, in code that numba can compile."""
        raise NotImplementedError

    def slope(self, parameters: TensorVariable, statistics: TensorVariable) -> TensorVariable:
        return statistics

    def of(self, parameters: TensorVariable, data: Iterable[Any]) -> TensorVariable:
        """The arrays are shared variables, so that one compilation serves all data."""
        return self(parameters, *map(pytensor.shared, data))[0]

    def make_node(self, *inputs: Any) -> Apply:
        flat, *arrays = map(pt.as_tensor, inputs)
        return Apply(self, [flat, *arrays], [pt.dscalar(), pt.dvector(shape=flat.type.shape)])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = self.evaluate(*inputs)

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(), shapes[0]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, True], *([False, False] for _ in node.inputs[1:])]

    def pullback(
        self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Any]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise NotImplementedError("The likelihood of a network has no second derivative.")
        slope = self.slope(inputs[0], outputs[1])
        return [cotangents[0] * slope, *(disconnected_type() for _ in inputs[1:])]


@register_funcify_default_op_cache_key(KernelLikelihood)
def _for_numba(op: KernelLikelihood, **_: Any) -> tuple[Any, int]:
    """PyTensor's cache does not see the kernel's source, so its checksum goes into the key."""
    modules = (op.kernel_module, compiled, sys.modules[type(op).__module__])
    return numba_njit(op.evaluate), zlib.crc32("".join(map(inspect.getsource, modules)).encode())
