"""The state of a chain of the unpooled model."""

from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Bits, Floats, Integers
from pgmlatent.core.compiled import kernel, leaf_kernel
from pgmlatent.core.elementary import log
from pgmlatent.families.causes.signs import ABSENT, PRESENT


class UnpooledState(NamedTuple):
    """The state of a chain. Its causes fill the first `n_causes[0]` slots, in any order."""

    kinds: Bits
    """The kind of each cell, of shape (signs, cases)."""
    odds: Floats
    """For each cell, the O by which one more active link of strength s multiplies its likelihood
    by 1 + s O. It is the odds of absence for a present sign, -1 for an absent one, and 0 for a
    blank."""
    strengths: Floats
    """The strengths, of shape (slots, signs), with 0 where there is no link."""
    activities: Floats
    activations: Bits
    """The activations, of shape (slots, cases)."""
    leaks: Floats
    alpha: Floats
    strength_shape: Floats
    n_causes: Integers


def new_state(
    kinds: Integers,
    strengths: Floats,
    activities: Floats,
    activations: Integers,
    leaks: Floats,
    alpha: float,
    strength_shape: float,
) -> UnpooledState:
    """Build a state that has no free slots."""
    state = UnpooledState(
        np.array(kinds, np.uint8, order="C"),
        np.empty(kinds.shape),
        np.array(strengths, float, order="C"),
        np.array(activities, float),
        np.array(activations, np.uint8, order="C"),
        np.array(leaks, float),
        np.array([alpha], float),
        np.array([strength_shape], float),
        np.array([len(activities)]),
    )
    _refresh_all_odds(state)
    return state


def with_free_slots(state: UnpooledState, least: int) -> UnpooledState:
    """Return the state, or a larger copy of it, with at least this many free slots."""
    if state.n_causes[0] + least <= len(state.activities):
        return state
    added = (0, least + len(state.activities))
    return state._replace(
        strengths=np.pad(state.strengths, [added, (0, 0)]),
        activities=np.pad(state.activities, added),
        activations=np.pad(state.activations, [added, (0, 0)]),
    )


@leaf_kernel
def refresh_odds(state: UnpooledState, sign: int) -> None:
    """Compute one row of `odds` from P(present) = 1 - (1 - leak) prod(1 - strength * active)."""
    row = state.odds[sign]
    kinds = state.kinds[sign]
    leak = state.leaks[sign]
    for case in range(len(row)):
        row[case] = leak
    for cause in range(state.n_causes[0]):
        strength = state.strengths[cause, sign]
        if strength:
            active = state.activations[cause]
            for case in range(len(row)):
                row[case] += (strength if active[case] else 0.0) * (1 - row[case])
    for case in range(len(row)):
        odds = (1 - row[case]) / row[case]
        row[case] = odds if kinds[case] == PRESENT else -1.0 if kinds[case] == ABSENT else 0.0


@kernel
def _refresh_all_odds(state: UnpooledState) -> None:
    for sign in range(len(state.leaks)):
        refresh_odds(state, sign)


@leaf_kernel
def log_likelihood(state: UnpooledState) -> float:
    """Return log p(signs | causes, activations, leaks). A present sign has 1 / (1 + odds)."""
    total = 0.0
    for sign in range(len(state.leaks)):
        odds = state.odds[sign]
        kinds = state.kinds[sign]
        n_absent = 0
        for case in range(len(odds)):
            total -= log(1 + max(odds[case], 0.0))
            n_absent += kinds[case] == ABSENT
        total += n_absent * np.log1p(-state.leaks[sign])
        for cause in range(state.n_causes[0]):
            if state.strengths[cause, sign]:
                active = state.activations[cause]
                n_missed = 0
                for case in range(len(odds)):
                    n_missed += active[case] & (kinds[case] == ABSENT)
                total += n_missed * np.log1p(-state.strengths[cause, sign])
    return total
