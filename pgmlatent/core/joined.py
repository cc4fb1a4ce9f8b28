"""Two independent priors as one, for a family whose parameters are of two kinds.

The kernels of each part travel as pointers inside the joint prior, so these serve any parts.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.compiled import VECTOR, callback, kernel, pointer

type Part = tuple[Callable[..., float], Callable[..., None], Any]
"""A `prepare` kernel, its `maximise` or `differentiate`, and their first argument."""


class Joined(NamedTuple):
    """`cuts` has the sizes of the first part's point and of its parameters."""

    cuts: Integers
    first: Any
    prepare_first: Any
    finish_first: Any
    second: Any
    prepare_second: Any
    finish_second: Any


def for_em(first: Part, second: Part, cut: int) -> Part:
    return _prepare, _maximise, _join(first, second, (cut, cut), (VECTOR, VECTOR))


def for_gradients(first: Part, second: Part, point_cut: int, parameter_cut: int) -> Part:
    arguments = (VECTOR, VECTOR, VECTOR, types.float64, VECTOR)
    return _prepare, _differentiate, _join(first, second, (point_cut, parameter_cut), arguments)


def _join(first: Part, second: Part, cuts: tuple[int, int], arguments: tuple[Any, ...]) -> Joined:
    fields = []
    for prepare, finish, prior in (first, second):
        kind = numba.typeof(prior)
        fields += [
            prior,
            pointer(prepare, callback(types.float64, kind, VECTOR, VECTOR)),
            pointer(finish, callback(types.void, kind, *arguments)),
        ]
    return Joined(np.array(cuts), *fields)


@kernel
def _prepare(both: Joined, point: Floats, parameters: Floats) -> float:
    a, b = both.cuts[0], both.cuts[1]
    first = both.prepare_first(both.first, point[:a], parameters[:b])
    return first + both.prepare_second(both.second, point[a:], parameters[b:])


@kernel
def _maximise(both: Joined, statistics: Floats, point: Floats) -> None:
    a, b = both.cuts[0], both.cuts[1]
    both.finish_first(both.first, statistics[:b], point[:a])
    both.finish_second(both.second, statistics[b:], point[a:])


@kernel
def _differentiate(
    both: Joined, point: Floats, parameters: Floats, statistics: Floats, beta: float, slope: Floats
) -> None:
    a, b = both.cuts[0], both.cuts[1]
    both.finish_first(both.first, point[:a], parameters[:b], statistics[:b], beta, slope[:a])
    both.finish_second(both.second, point[a:], parameters[b:], statistics[b:], beta, slope[a:])
