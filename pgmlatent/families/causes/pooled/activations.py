"""The Gibbs update of each cause's activations."""

import math

import numpy as np

from pgmlatent.core.compiled import kernel
from pgmlatent.families.causes.pooled.state import ACTIVITY, STEP, CausesState, SweepSettings

# Most cases have log odds below `_UNLIKELY`. A uniform draw above the matching probability then
# turns the cause off, without an exponential.
_UNLIKELY = -2.0
_UNLIKELY_PROBABILITY = 1 / (1 + math.exp(-_UNLIKELY))


@kernel
def update_activations(
    state: CausesState, settings: SweepSettings, rng: np.random.Generator
) -> bool:
    """Draw each cause's activations from their conditional, the causes in random order.

    The odds of an activation are p / (1 - p) times f(c + 1) / f(c) of each linked cell, where p is
    the activity. It updates `state.activations` (slots, cases) and `state.cells` (signs, cases).
    """
    cells = state.cells
    links = state.links
    log_ratios = state.log_ratios
    activity = state.values[ACTIVITY]
    n_signs, n_cases = cells.shape
    causes = np.flatnonzero(state.in_use)
    log_odds, changed = np.empty(n_cases), np.empty(n_cases, np.uint32)
    for place in range(len(causes)):
        other = place + int(rng.random() * (len(causes) - place))
        cause = causes[other]
        causes[other] = causes[place]
        active = state.activations[cause]
        log_odds[:] = math.log(activity / (1 - activity))
        for sign in range(n_signs):
            if links[cause, sign]:
                for case in range(n_cases):
                    log_odds[case] += log_ratios[np.uint16(cells[sign, case] - STEP * active[case])]
        n_changed = 0
        for case in range(n_cases):
            u = rng.random()
            is_off = (log_odds[case] < _UNLIKELY) & (u > _UNLIKELY_PROBABILITY)
            is_on = not is_off and u * (1 + math.exp(-log_odds[case])) < 1
            changed[n_changed] = case
            n_changed += is_on != active[case]
            active[case] = is_on
        for sign in range(n_signs):
            if links[cause, sign]:
                for position in range(n_changed):
                    cells[sign, changed[position]] += 2 * STEP * active[changed[position]] - STEP
    return True
