"""The sum over a case's activations, by the discrete particle filter (Fearnhead and Clifford 2003).

Absent signs leave the causes independent, so they are absorbed exactly. The causes are then decided
one at a time. A particle's weight is the probability of its decisions, times that of the present
signs if the undecided causes acted on each sign independently. Each particle has two children, and
the light ones are dropped at random in a way that keeps the sum unbiased.
"""

import math
from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Bits, Floats, Integers
from pgmlatent.core.compiled import kernel, leaf_kernel
from pgmlatent.families.causes.signs import ABSENT, PRESENT

_TINY = 1e-300
_SAFE = 1e30


class _Filter(NamedTuple):
    """The rates, and the work arrays that one case after another uses."""

    strengths: Floats
    activities: Floats
    leaks: Floats
    chances: Floats
    """The probability that each cause is active, given the absent signs."""
    present: Integers
    """The present signs, and then unused entries."""
    order: Integers
    """The cause that each step decides."""
    gains: Floats
    """The log of how much each of those would explain by itself."""
    undecided: Floats
    """For each step and sign, the probability that the leak or an undecided cause produces it."""
    hits: Floats
    """For each sign and particle, the probability that a decided cause produces it. Even steps read
    the first of two such arrays and write the second, and odd steps do the reverse."""
    weights: Floats
    children: Floats
    """The weights of each particle's inactive and active child, of shape (2, particles)."""
    ancestry: Integers
    """For each step and particle, twice the number of its parent, plus 1 if the cause is active."""


@kernel
def sum_activations(
    kinds: Bits,
    strengths: Floats,
    activities: Floats,
    leaks: Floats,
    n_particles: int,
    drawn: Bits,
    rng: np.random.Generator,
) -> Floats:
    """Return each case's log of the sum over y of P(y) P(signs | y), and fill `drawn` with such y.

    kinds: (cases, signs); strengths: (causes, signs); drawn: (any, causes, cases). The sum is exact
    if there are 2^causes particles or more.
    """
    n_causes, n_signs = strengths.shape
    room = n_particles + 1  # `_prune` writes each child before it decides whether to keep it.
    work = _Filter(
        strengths,
        activities,
        leaks,
        np.empty(n_causes),
        np.empty(n_signs, np.int64),
        np.empty(n_causes, np.int64),
        np.empty(n_causes),
        np.empty((n_causes + 1, n_signs)),
        np.empty((2, n_signs, room)),
        np.empty(room),
        np.empty((2, room)),
        np.empty((n_causes, room), np.int64),
    )
    totals = np.empty(len(kinds))
    _filter_cases(work, kinds, n_particles, totals, drawn, rng)
    return totals


@leaf_kernel
def _filter_cases(
    work: _Filter,
    kinds: Bits,
    n_particles: int,
    totals: Floats,
    drawn: Bits,
    rng: np.random.Generator,
) -> None:
    for case in range(len(kinds)):
        total, n_present = _absorb(work, kinds[case])
        signs = work.present[:n_present]
        n_steps = _rank(work, signs)
        total += _look_ahead(work, signs, n_steps)
        for sign in signs:
            work.hits[0, sign, 0] = 0.0
        count, work.weights[0] = 1, 1.0
        for step in range(n_steps):
            total += _branch(work, signs, step, count)
            least = _threshold(work.children, count, n_particles)
            count = _prune(work, step, count, least, rng)
            _inherit(work, signs, step, count)
        # Each step left weights that sum to 1, but for the rounding that pruning does.
        mass = 0.0
        for particle in range(count):
            mass += work.weights[particle]
        totals[case] = total + math.log(mass)
        for sample in range(len(drawn)):
            particle, left = 0, mass * rng.random() - work.weights[0]
            while left >= 0 and particle < count - 1:
                particle += 1
                left -= work.weights[particle]
            for cause, chance in enumerate(work.chances):
                drawn[sample, cause, case] = rng.random() < chance
            for step in range(n_steps - 1, -1, -1):
                child = work.ancestry[step, particle]
                particle, drawn[sample, work.order[step], case] = child >> 1, child & 1


@leaf_kernel
def _absorb(work: _Filter, kinds: Bits) -> tuple[float, int]:
    """Set `chances` and `present`. Return log P(absent signs), and the number of present ones."""
    chances, total, n_present = work.chances, 0.0, 0
    for cause in range(len(chances)):
        chances[cause] = work.activities[cause]
    for sign, kind in enumerate(kinds):
        if kind == PRESENT:
            work.present[n_present] = sign
            n_present += 1
        elif kind == ABSENT:
            total += math.log(1 - work.leaks[sign])
            for cause in range(len(chances)):
                chances[cause] *= 1 - work.strengths[cause, sign]
    for cause in range(len(chances)):
        either = 1 - work.activities[cause] + chances[cause]
        chances[cause] = max(chances[cause] / either, _TINY)
        total += math.log(either)
    return total, n_present


@leaf_kernel
def _rank(work: _Filter, signs: Integers) -> int:
    """List in `order` the causes that have a present sign, and return their number.

    Those that would explain most by themselves come first, since the weights misjudge a particle by
    about as much as the undecided causes can explain.
    """
    count = 0
    for cause, chance in enumerate(work.chances):
        gain, factor, is_linked = 0.0, 1.0, False
        for sign in signs:
            strength = work.strengths[cause, sign]
            is_linked |= strength > 0
            factor *= 1 - strength + strength / work.leaks[sign]
            if factor > _SAFE:
                gain, factor = gain + math.log(factor), 1.0
        if is_linked:
            gain, place = gain + math.log(chance * factor), count
            while place and work.gains[place - 1] < gain:
                work.gains[place], work.order[place] = work.gains[place - 1], work.order[place - 1]
                place -= 1
            work.gains[place], work.order[place] = gain, cause
            count += 1
    return count


@leaf_kernel
def _look_ahead(work: _Filter, signs: Integers, n_steps: int) -> float:
    """Set `undecided`, and return the log of the first particle's weight."""
    total = 0.0
    for sign in signs:
        hit = work.undecided[n_steps, sign] = work.leaks[sign]
        for step in range(n_steps - 1, -1, -1):
            cause = work.order[step]
            hit += (1 - hit) * work.chances[cause] * work.strengths[cause, sign]
            work.undecided[step, sign] = hit
        total += math.log(hit)
    return total


@leaf_kernel
def _branch(work: _Filter, signs: Integers, step: int, count: int) -> float:
    """Weigh each particle's two children, scaled to a sum of 1, and return the log scale."""
    cause, inactive, active = work.order[step], work.children[0], work.children[1]
    for particle in range(count):
        inactive[particle] = work.weights[particle] * (1 - work.chances[cause])
        active[particle] = work.weights[particle] * work.chances[cause]
    mass, log_scale = 1.0, 0.0
    for sign in signs:
        strength = work.strengths[cause, sign]
        if not strength:
            continue
        before, if_inactive = work.undecided[step, sign], work.undecided[step + 1, sign]
        if_active = if_inactive + (1 - if_inactive) * strength
        scale = 1.0
        if not 1 / _SAFE < mass < _SAFE:
            scale, log_scale = 1 / mass, log_scale + math.log(mass)
        mass, hits = 0.0, work.hits[step & 1, sign]
        for particle in range(count):
            hit = hits[particle]
            factor = scale / (hit + (1 - hit) * before)
            inactive[particle] *= (hit + (1 - hit) * if_inactive) * factor
            active[particle] *= (hit + (1 - hit) * if_active) * factor
            mass += inactive[particle] + active[particle]
    scale = 1 / mass
    for particle in range(count):
        inactive[particle] *= scale
        active[particle] *= scale
    return log_scale + math.log(mass)


@leaf_kernel
def _threshold(children: Floats, n_parents: int, n_particles: int) -> float:
    """Return the weight with which `_prune` keeps `n_particles`, or 0 if there is room for all."""
    if 2 * n_parents <= n_particles:
        return 0.0
    least, n_heavy = 1 / n_particles, -1
    while True:
        light, count = 0.0, 0
        for is_active in range(2):
            weights = children[is_active]
            for parent in range(n_parents):
                light += weights[parent] if weights[parent] < least else 0.0
                count += weights[parent] >= least
        if count <= n_heavy or count >= n_particles or not light > _TINY:
            return least
        least, n_heavy = light / (n_particles - count), count


@leaf_kernel
def _prune(work: _Filter, step: int, n_parents: int, least: float, rng: np.random.Generator) -> int:
    """Keep the children that weigh `least` or more, and a systematic sample of the others.

    One of weight w is kept with probability w / least, and then weighs `least`. Return the number
    that are kept.
    """
    count, left = 0, least * rng.random()
    for is_active in range(2):
        for parent in range(n_parents):
            weight = work.children[is_active, parent]
            # This has no branch, since the processor could not predict one.
            work.weights[count] = max(weight, least)
            work.ancestry[step, count] = 2 * parent + is_active
            left -= min(weight, least)
            is_kept = (left < 0) | (weight >= least)
            left += least * is_kept
            count = min(count + is_kept, len(work.weights) - 1)
    return count


@leaf_kernel
def _inherit(work: _Filter, signs: Integers, step: int, count: int) -> None:
    """Give each new particle the hits of its parent, and those of the cause if that is active."""
    ancestry = work.ancestry[step]
    for sign in signs:
        strength = work.strengths[work.order[step], sign]
        before, after = work.hits[step & 1, sign], work.hits[1 - (step & 1), sign]
        for particle in range(count):
            hit = before[ancestry[particle] >> 1]
            after[particle] = hit + (ancestry[particle] & 1) * strength * (1 - hit)
