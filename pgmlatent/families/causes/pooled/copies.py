"""A move that changes the activity together with the number of copies of every cause.

Two copies of each cause at half the activity fit about as well as one. No move on a few causes
leaves that mode, since all the others hold the activity down.

The move keeps, for each set of equal causes, the cases in which any of them is active. It works on
the rate -log(1 - activity), which n copies multiply by n.
"""

import math

import numpy as np

from pgmlatent.core.arrays import Bits, Floats, Integers
from pgmlatent.core.compiled import inner_kernel, kernel
from pgmlatent.families.causes.pooled.state import (
    ACTIVITY,
    ALPHA,
    NEGLIGIBLE,
    PROBABILITY_MARGIN,
    STEP,
    CausesState,
    SweepSettings,
)

_MOST_COPIES = 16
"""The move proposes no more, and so leaves alone a state that has more."""
_LOG_FACTORIALS = np.log(np.arange(1, _MOST_COPIES + 1)).cumsum()
_MOST_IN_RATIO = 4


@kernel
def move_copies(state: CausesState, settings: SweepSettings, rng: np.random.Generator) -> bool:
    """Scale the rate by a ratio of small numbers, then draw the copies and their activations.

    It must pass two Metropolis tests: of the prior, which is cheap, and then of the likelihood.
    A cause with m of the N signs has the prior mu = alpha (m - 1)! (N - m)! / N!.
    """
    if not (settings.moves and settings.is_learned[ACTIVITY]):
        return True
    rate = -math.log1p(-state.values[ACTIVITY])
    up = int(rng.random() * _MOST_IN_RATIO) + 1
    down = int(rng.random() * _MOST_IN_RATIO) + 1
    new_rate = rate * up / down
    a, b = settings.priors[ACTIVITY]
    activity = -math.expm1(-new_rate)
    if up == down or not PROBABILITY_MARGIN < activity < 1 - PROBABILITY_MARGIN:
        return True
    links, copies, active = _equal_causes(state)
    if not len(copies) or copies.max() > _MOST_COPIES:
        return True

    log_ratio = (a - 1) * math.log(activity / state.values[ACTIVITY]) - b * (new_rate - rate)
    log_ratio += math.log(up / down)
    new_copies = copies.copy()
    n_signs, n_cases = state.cells.shape
    before = _log_any_active(rate)
    after = _log_any_active(new_rate)
    logs = np.empty(_MOST_COPIES)
    for group in range(len(copies)):
        # A set of n has weight mu^n / n! (1 - exp(-n rate))^used exp(-n rate (cases - used)).
        size = np.int64(links[group].sum())
        used = np.count_nonzero(active[group])
        log_mu = math.lgamma(size) + math.lgamma(n_signs - size + 1) - math.lgamma(n_signs + 1)
        log_mu += math.log(state.values[ALPHA])
        for n in range(len(logs)):
            logs[n] = (
                (n + 1) * (log_mu - rate * (n_cases - used)) - _LOG_FACTORIALS[n] + used * before[n]
            )
        log_ratio -= _choose(logs, 0.0)[1]
        for n in range(len(logs)):
            of_unused = (n + 1) * (rate - new_rate) * (n_cases - used)
            logs[n] += of_unused + used * (after[n] - before[n])
        new_copies[group], total = _choose(logs, rng.random())
        log_ratio += total
    if log_ratio < -rng.standard_exponential():
        return True
    if new_copies.sum() > len(state.in_use):
        return False

    cells = state.cells.copy()
    for group in range(len(copies)):
        for sign in np.flatnonzero(links[group]):
            for case in range(cells.shape[1]):
                cells[sign, case] -= STEP * max(active[group, case] - 1, 0)
    log_ratio = -_add_copies(
        cells.copy(), state.log_ratios, links, copies, active, rate, False, rng
    )
    log_ratio += _add_copies(
        cells, state.log_ratios, links, new_copies, active, new_rate, True, rng
    )
    if log_ratio > -rng.standard_exponential():
        state.values[ACTIVITY] = activity
        _install(state, cells, links, new_copies, active, rng)
    return True


@inner_kernel
def _equal_causes(state: CausesState) -> tuple[Bits, Integers, Integers]:
    """Group the causes that have the same links.

    It returns each set's links (sets, signs), its size (sets,), and the number of its causes that
    are active in each case (sets, cases).

    The sets are sorted by their links, so that a move and its reverse visit them in one order.
    """
    causes = np.flatnonzero(state.in_use)
    n_signs, n_cases = state.cells.shape
    count = 0
    for place in range(1, len(causes)):
        while place and _precedes(state.links[causes[place]], state.links[causes[place - 1]]):
            causes[place], causes[place - 1] = causes[place - 1], causes[place]
            place -= 1
    links = np.empty((len(causes), n_signs), np.uint8)
    copies = np.zeros(len(causes), np.int64)
    active = np.zeros((len(causes), n_cases), np.int16)
    for cause in causes:
        if not count or _precedes(links[count - 1], state.links[cause]):
            count += 1
        copies[count - 1] += 1
        for sign in range(n_signs):
            links[count - 1, sign] = state.links[cause, sign]
        total = active[count - 1]
        activations = state.activations[cause]
        for case in range(n_cases):
            total[case] += activations[case]
    return links[:count], copies[:count], active[:count]


@inner_kernel
def _precedes(one: Bits, other: Bits) -> bool:
    """Return whether `one` comes before `other` in descending lexicographic order."""
    for sign in range(len(one)):
        if one[sign] != other[sign]:
            return one[sign] > other[sign]
    return False


@inner_kernel
def _log_any_active(rate: float) -> Floats:
    """Return log(1 - exp(-n rate)), that any of n copies is active, for n = 1, 2, ..."""
    return np.array([math.log(-math.expm1(-n * rate)) for n in range(1, _MOST_COPIES + 1)])


@inner_kernel
def _choose(logs: Floats, u: float) -> tuple[int, float]:
    """Return the u-quantile of these log weights, counted from 1, and the log of their sum."""
    largest = logs.max()
    total = 0.0
    chosen = 1
    for log_weight in logs:
        total += math.exp(log_weight - largest) if log_weight > largest + NEGLIGIBLE else 0.0
    left = u * total - math.exp(logs[0] - largest)
    while left > 0 and chosen < len(logs):
        left -= math.exp(logs[chosen] - largest)
        chosen += 1
    return chosen, largest + math.log(total)


@inner_kernel
def _add_copies(
    cells: Integers,
    log_ratios: Floats,
    links: Bits,
    copies: Integers,
    active: Integers,
    rate: float,
    is_drawn: bool,
    rng: np.random.Generator,
) -> float:
    """Add the other active copies of each set, given or drawn, to `cells` (signs, cases).

    On entry `cells` has one copy active wherever any is. The result is the log of the product, over
    sets and their cases, of the mean of f(c + S - 1) / f(c) over the set's signs, where S ~
    Binomial(copies, activity), given that it is 1 or more.
    """
    total = 0.0
    log_odds = math.log(math.expm1(rate))
    for group in np.flatnonzero(copies > 1):
        n = copies[group]
        signs = np.flatnonzero(links[group])
        logs = np.empty(n)
        first = math.log(n / math.expm1(n * rate)) + log_odds
        steps = np.array([math.log((n - s) / (s + 1)) + log_odds for s in range(1, n)])
        for case in np.flatnonzero(active[group]):
            logs[0] = first
            for more in range(n - 1):
                logs[more + 1] = logs[more] + steps[more]
                for sign in signs:
                    logs[more + 1] += log_ratios[cells[sign, case] + STEP * more]
            chosen, mean = _choose(logs, rng.random() if is_drawn else 0.0)
            total += mean
            if is_drawn:
                active[group, case] = chosen
            for sign in signs:
                cells[sign, case] += STEP * (active[group, case] - 1)
    return total


@inner_kernel
def _install(
    state: CausesState,
    cells: Integers,
    links: Bits,
    copies: Integers,
    active: Integers,
    rng: np.random.Generator,
) -> None:
    """Write the new copies into the state, choosing at random which are active in each case."""
    n_signs, n_cases = cells.shape
    cause = 0
    state.links[:] = 0
    state.in_use[:] = False
    for sign in range(n_signs):
        for case in range(n_cases):
            state.cells[sign, case] = cells[sign, case]
    for group in range(len(copies)):
        for left in range(copies[group], 0, -1):
            state.in_use[cause] = True
            for sign in range(n_signs):
                state.links[cause, sign] = links[group, sign]
            for case in range(n_cases):
                is_on = rng.random() * left < active[group, case]
                state.activations[cause, case] = is_on
                active[group, case] -= is_on
            cause += 1
