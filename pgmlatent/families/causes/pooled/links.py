"""Gibbs updates of each sign's links, and of the causes that are linked to it alone."""

import math

import numpy as np

from pgmlatent.core.arrays import Bits, Floats, Integers
from pgmlatent.core.compiled import inner_kernel, kernel
from pgmlatent.families.causes.pooled.state import (
    ACTIVITY,
    ALPHA,
    NEGLIGIBLE,
    STEP,
    CausesState,
    SweepSettings,
)
from pgmlatent.families.causes.signs import ABSENT, PRESENT


@kernel
def update_links(state: CausesState, settings: SweepSettings, rng: np.random.Generator) -> bool:
    """Redraw the links of every sign, and return False if more slots are needed.

    A cause with m other signs, of N, is linked with prior odds (m + a) / (N - m). In the buffet
    a = 0, and the causes with m = 0 are drawn afresh. With K finite columns, a = alpha / K.
    """
    cells, links, log_ratios = state.cells, state.links, state.log_ratios
    n_signs, n_cases = cells.shape
    slots = len(links)
    order = np.empty(slots, np.int64)
    n_causes = 0
    sizes, lengths = np.zeros(slots, np.int64), np.zeros(slots, np.int64)
    active = np.empty((slots, n_cases), np.uint32)
    for cause in np.flatnonzero(state.in_use):
        order[n_causes] = cause
        sizes[cause] = links[cause].sum()
        lengths[cause] = _list_cases(state.activations[cause], active[cause])
        n_causes += 1
    is_finite = settings.mean_columns > 0
    share = state.values[ALPHA] / n_causes if is_finite else 0.0
    summed = _sum_out(state.ratios, state.values[ACTIVITY], 8)

    for sign in range(n_signs):
        row = cells[sign]
        for place in range(n_causes):
            # A fixed order would bias the chain, since new causes always come last.
            other = place + int(rng.random() * (n_causes - place))
            cause = order[other]
            order[other] = order[place]
            order[place] = cause
            was = np.int64(links[cause, sign])
            others = sizes[cause] - was
            if not others and not is_finite:
                continue
            log_ratio = 0.0
            for position in range(lengths[cause]):
                log_ratio += log_ratios[np.uint32(row[active[cause, position]] - STEP * was)]
            u = rng.random()
            now = np.int64(
                u * (n_signs - others) * math.exp(-log_ratio) < (1 - u) * (others + share)
            )
            if now != was:
                links[cause, sign] = now
                sizes[cause] = others + now
                for position in range(lengths[cause]):
                    row[active[cause, position]] += STEP * (now - was)
        if is_finite:
            continue

        for place in range(n_causes - 1, -1, -1):
            cause = order[place]
            if sizes[cause] == 1 and links[cause, sign]:
                for position in range(lengths[cause]):
                    row[active[cause, position]] -= STEP
                links[cause, sign] = 0
                state.in_use[cause] = False
                n_causes -= 1
                order[place] = order[n_causes]
        rate = state.values[ALPHA] / n_signs
        u = rng.random()
        count = _count_lone_causes(row, summed, rate, u)
        while count < 0 and len(summed) <= slots:
            summed = _sum_out(state.ratios, state.values[ACTIVITY], 2 * len(summed))
            count = _count_lone_causes(row, summed, rate, u)
        if count < 0 or n_causes + count > slots:
            return False
        for left in range(count - 1, -1, -1):
            cause = np.argmin(state.in_use)
            links[cause, sign] = 1
            state.in_use[cause] = True
            sizes[cause] = 1
            _activate(row, state.activations[cause], summed, left, state.values[ACTIVITY], rng)
            lengths[cause] = _list_cases(state.activations[cause], active[cause])
            order[n_causes] = cause
            n_causes += 1
    return True


@inner_kernel
def _list_cases(activations: Bits, cases: Integers) -> int:
    """Write the positions of the active cases at the start of `cases`, and return how many."""
    length = 0
    for case in range(len(activations)):
        cases[length] = case
        length += activations[case]
    return length


@inner_kernel
def _sum_out(ratios: Floats, activity: float, rows: int) -> Floats:
    """Return G[J, code] = E f(c + S) / f(c), where S ~ Binomial(J, activity).

    G has shape (rows, codes). It is NaN where it would need entries beyond the end of `ratios`.
    """
    summed = np.full((rows, len(ratios)), np.nan)
    summed[0] = 1.0
    for count in range(1, rows):
        last, row = summed[count - 1], summed[count]
        for code in range(len(ratios) - STEP):
            row[code] = (1 - activity) * last[code] + activity * ratios[code] * last[code + STEP]
    return summed


@inner_kernel
def _count_lone_causes(row: Integers, summed: Floats, rate: float, u: float) -> int:
    """Draw the number J of causes that are linked to this sign alone, as its u-quantile.

    The weight of J is rate^J / J! times G[J] of each cell in `row` (cases,), where G is `summed`.
    The weights are log-concave in J, which bounds their tail. The result is -1 if G needs more
    rows.
    """
    absent, present = 0, 0
    for case in range(len(row)):
        kind = row[case] % np.uint16(STEP)
        absent += kind == ABSENT
        present += kind == PRESENT
    tally = np.empty(summed.shape[1] // STEP, np.int64)
    levels = 0
    while present:
        code = np.uint16(PRESENT + STEP * levels)
        found = 0
        for case in range(len(row)):
            found += row[case] == code
        tally[levels] = found
        present -= found
        levels += 1

    logs = np.zeros(len(summed))
    prior = 0.0
    largest = 0.0
    for count in range(1, len(summed)):
        prior += math.log(rate / count)
        log_weight = prior + absent * count * math.log(summed[1, ABSENT])
        for level in range(levels):
            log_weight += tally[level] * math.log(summed[count, PRESENT + STEP * level])
        if math.isnan(log_weight):
            break
        if count == 1 and u < -math.expm1(log_weight):
            return 0
        logs[count] = log_weight
        largest = max(largest, log_weight)
        if log_weight < largest + NEGLIGIBLE:
            totals = np.cumsum(np.exp(logs[:count] - largest))
            return np.searchsorted(totals, u * totals[-1])
    return -1


@inner_kernel
def _activate(
    row: Integers,
    activations: Bits,
    summed: Floats,
    left: int,
    activity: float,
    rng: np.random.Generator,
) -> None:
    """Draw a new cause's activations, with those of the `left` new causes after it summed out."""
    for case in range(len(row)):
        code = row[case]
        is_on = rng.random() * summed[left + 1, code] > (1 - activity) * summed[left, code]
        activations[case] = is_on
        row[case] += STEP * is_on
