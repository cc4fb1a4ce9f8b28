"""The compiled loop, which sweeps a ladder of tempered states, swaps them and records draws."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numba
import numpy as np
from numba import types

from pgmlatent.core.arrays import Bits, Floats, Integers
from pgmlatent.core.compiled import GENERATOR, callback, inner_kernel, pointer, specialised
from pgmlatent.families.causes.pooled.state import (
    LOG_LIKELIHOOD,
    POWER,
    CausesState,
    SweepSettings,
    new_state,
)

type Update = Callable[[CausesState, SweepSettings, np.random.Generator], bool]
"""A kernel that changes a state. It returns False, at any point, to ask for more slots."""

_FIRST_GAP = 0.05
_WIDEST_GAP = 2.0
_SWAP_RATE = 0.4


class TemperatureLadder(NamedTuple):
    """The states of parallel tempering.

    Rung r holds state `rungs[r]`, whose likelihood has the power exp(-sum(gaps[:r])).
    """

    states: CausesState
    """The states, stacked along a first axis."""
    rungs: Integers
    gaps: Floats


class SweepRecord(NamedTuple):
    """A batch of draws of the untempered state. `activations` has no cases unless wanted."""

    values: Floats
    links: Bits
    """The links, of shape (draws, causes, signs)."""
    activations: Bits
    """The activations, of shape (draws, causes, cases)."""
    n_columns: Integers


def new_ladder(state: CausesState, n_rungs: int) -> TemperatureLadder:
    stack = CausesState._make(np.repeat(array[None], n_rungs, axis=0) for array in state)
    return TemperatureLadder(stack, np.arange(n_rungs), np.full(n_rungs, _FIRST_GAP))


def new_record(ladder: TemperatureLadder, draws: int, with_activations: bool) -> SweepRecord:
    _, slots, n_signs = ladder.states.links.shape
    n_cases = ladder.states.cells.shape[-1]
    return SweepRecord(
        np.empty((draws, ladder.states.values.shape[1])),
        np.zeros((draws, slots, n_signs), np.uint8),
        np.zeros((draws, slots, n_cases if with_activations else 0), np.uint8),
        np.zeros(draws, np.int64),
    )


@cache
def compiled_sweep(*updates: Update) -> Callable[..., bool]:
    """Return `_sweep`, compiled, with these six updates bound as its first arguments."""
    placeholder = np.zeros((1, 1), int)
    state = new_state(placeholder, placeholder, placeholder, np.zeros(4))
    ladder = new_ladder(state, 1)
    settings = SweepSettings.with_fixed_hyperparameters()
    signature = callback(types.boolean, numba.typeof(state), numba.typeof(settings), GENERATOR)
    others = map(numba.typeof, (settings, ladder, new_record(ladder, 1, True), 0, 0, 0, 0))
    compiled = specialised(_sweep, *[signature] * len(updates), *others, GENERATOR)
    return partial(compiled, *(pointer(update, signature) for update in updates))


def _sweep(
    update_1: Update,
    update_2: Update,
    update_3: Update,
    update_4: Update,
    update_5: Update,
    update_6: Update,
    settings: SweepSettings,
    ladder: TemperatureLadder,
    record: SweepRecord,
    first: int,
    last: int,
    tune: int,
    thin: int,
    rng: np.random.Generator,
) -> bool:
    """Do sweeps `first` to `last` of a chain, and record every `thin`-th after `tune` of them.

    It returns False if more slots are needed, and the ladder is then no longer valid.
    """
    stack = ladder.states
    kept = 0
    for sweep in range(first, last):
        power = 1.0
        for rung, at in enumerate(ladder.rungs):
            state = CausesState(
                stack.cells[at],
                stack.links[at],
                stack.activations[at],
                stack.in_use[at],
                stack.values[at],
                stack.ratios[at],
                stack.log_ratios[at],
            )
            state.values[POWER] = power
            # The updates are separate arguments, because numba would warn of a tuple of them.
            if not (
                update_1(state, settings, rng)
                and update_2(state, settings, rng)
                and update_3(state, settings, rng)
                and update_4(state, settings, rng)
                and update_5(state, settings, rng)
                and update_6(state, settings, rng)
            ):
                return False
            power *= math.exp(-ladder.gaps[rung])
            if not rung and sweep >= tune and (sweep + 1 - tune) % thin == 0:
                _keep(state, record, kept)
                kept += 1
        _swap(ladder, sweep, sweep < tune, rng)
    return True


@inner_kernel
def _swap(ladder: TemperatureLadder, sweep: int, is_tuning: bool, rng: np.random.Generator) -> None:
    """Propose swaps between neighbouring rungs, and adapt the gaps while tuning.

    Even and odd pairs take turns, so that a state keeps its direction up or down the ladder.
    """
    values = ladder.states.values
    rungs = ladder.rungs
    gaps = ladder.gaps
    for rung in range(sweep % 2, len(rungs) - 1, 2):
        cold, hot = values[rungs[rung]], values[rungs[rung + 1]]
        log_ratio = (cold[POWER] - hot[POWER]) * (hot[LOG_LIKELIHOOD] - cold[LOG_LIKELIHOOD])
        acceptance = math.exp(min(log_ratio, 0.0))
        if rng.random() < acceptance:
            rungs[rung], rungs[rung + 1] = rungs[rung + 1], rungs[rung]
        if is_tuning:
            change = math.exp((acceptance - _SWAP_RATE) / math.sqrt(4 + sweep / 4))
            gaps[rung] = min(gaps[rung] * change, _WIDEST_GAP)


@inner_kernel
def _keep(state: CausesState, record: SweepRecord, draw: int) -> None:
    """Copy the state into one draw of the record, with its causes in the first places."""
    for which in range(len(state.values)):
        record.values[draw, which] = state.values[which]
    for place, cause in enumerate(np.flatnonzero(state.in_use)):
        for sign in range(record.links.shape[2]):
            record.links[draw, place, sign] = state.links[cause, sign]
        for case in range(record.activations.shape[2]):
            record.activations[draw, place, case] = state.activations[cause, case]
        record.n_columns[draw] += 1
