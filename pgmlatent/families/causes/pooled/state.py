"""The state of a chain and the settings of a sweep, which all the sampler's kernels share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmlatent.core.arrays import Bits, Flags, Floats, Integers
from pgmlatent.core.errors import LimitError

STEP = 3
"""A cell's code is its kind, plus `STEP` for each active cause that is linked to its sign."""

ALPHA, STRENGTH, LEAK, ACTIVITY, POWER, LOG_LIKELIHOOD = range(6)

PROBABILITY_MARGIN = 1e-15
"""Kernels keep probabilities this far from 0 and 1, so that ratios are finite."""
NEGLIGIBLE = -36.0
"""A weight whose log is this far below the largest is lost in rounding."""

MOST_SLOTS = 16_384
"""With more, a cell's code might not fit in its 16 bits."""
_LEAST_SLOTS = 32
_SPARE_COUNTS = 4


class CausesState(NamedTuple):
    """The state of a chain. Each cause has a slot, and slots are added when they run out.

    The likelihood of a cell with c active causes is f(c), raised to `values[POWER]`.
    """

    cells: NDArray[np.uint16]
    """The code of each cell, of shape (signs, cases)."""
    links: Bits
    """The links, of shape (slots, signs). They are zero in a free slot."""
    activations: Bits
    """The activations, of shape (slots, cases). They have no meaning in a free slot."""
    in_use: Flags
    """Whether each slot holds a cause."""
    values: Floats
    """The four hyperparameters, the power of the likelihood, and the log-likelihood."""
    ratios: Floats
    """The ratio f(c + 1) / f(c) for each code."""
    log_ratios: Floats
    """The logs of `ratios`."""


class SweepSettings(NamedTuple):
    """The settings that stay the same in every sweep of a chain."""

    priors: Floats
    """The two parameters of each hyperparameter's prior, of shape (hyperparameters, 2)."""
    is_learned: Flags
    """Whether each hyperparameter is learned."""
    moves: int
    """The number of block moves in a sweep."""
    mean_columns: float
    """The prior mean of the finite model's number of columns, or 0 for the Indian buffet."""

    @classmethod
    def with_fixed_hyperparameters(cls, moves: int = 0) -> "SweepSettings":
        """Return settings under which no hyperparameter is learned."""
        return cls(np.ones((4, 2)), np.zeros(4, dtype=bool), moves, 0.0)


def new_state(
    kinds: Integers, links: Integers, activations: Integers, values: Floats
) -> CausesState:
    """Build a state that has some free slots.

    kinds: (signs, cases); links: (causes, signs); activations: (causes, cases).
    """
    counts = links.T.astype(np.float32) @ activations.astype(np.float32)
    state = CausesState(
        np.ascontiguousarray(kinds + STEP * counts, np.uint16),
        np.ascontiguousarray(links, np.uint8),
        np.ascontiguousarray(activations, np.uint8),
        np.ones(len(links), dtype=bool),
        np.array([*values[:POWER], 1.0, np.nan]),
        np.empty(0),
        np.empty(0),
    )
    return with_more_slots(state)


def with_more_slots(state: CausesState) -> CausesState:
    """Return a copy with more slots. `state` may be several, stacked along a first axis."""
    slots = state.in_use.shape[-1]
    if slots >= MOST_SLOTS:
        raise LimitError(
            f"The chain asks for more than {MOST_SLOTS:,} causes, which is as many as it can "
            "hold. Lower alpha, or raise a fixed strength or activity."
        )
    wanted = min(max(2 * slots, _LEAST_SLOTS), MOST_SLOTS)
    before = [(0, 0)] * (state.in_use.ndim - 1)
    added = (0, wanted - slots)
    tables = (*state.in_use.shape[:-1], STEP * (wanted + _SPARE_COUNTS))
    return CausesState(
        state.cells.copy(),
        np.pad(state.links, [*before, added, (0, 0)]),
        np.pad(state.activations, [*before, added, (0, 0)]),
        np.pad(state.in_use, [*before, added]),
        state.values.copy(),
        np.empty(tables),
        np.empty(tables),
    )
