"""A family's one likelihood kernel, bound to its data, in the form that shared loops take."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numba
from numba import types

from pgmlatent.core.arrays import Floats
from pgmlatent.core.compiled import SECONDS_PER_CALL, VECTOR, callback

type LikelihoodKernel = Callable[[Any, Floats, Floats], float]


@dataclass(frozen=True)
class Likelihood:
    """`kernel(data, parameters, statistics)` returns log p(data) and fills `statistics`.

    `interruptible` is the same function for passes too long for one kernel call, and `seconds`
    is a rough cost of a pass. It sets the size of chunks, and never a result.
    """

    kernel: LikelihoodKernel
    interruptible: LikelihoodKernel
    data: Any
    n_statistics: int
    seconds: float

    @property
    def is_slow(self) -> bool:
        return self.seconds > SECONDS_PER_CALL

    @cached_property
    def types(self) -> tuple[Any, Any]:
        """The numba types of `kernel` and of `data`."""
        data = numba.typeof(self.data)
        return callback(types.float64, data, VECTOR, VECTOR), data

    def __call__(self, parameters: Floats, statistics: Floats) -> float:
        function = self.interruptible if self.is_slow else self.kernel
        return function(self.data, parameters, statistics)
