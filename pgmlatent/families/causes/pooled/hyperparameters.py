"""The likelihood of a cell, and the updates of the four numbers that govern the model.

With c active causes linked to it, a sign is absent with probability (1 - leak) (1 - strength)^c.
"""

import math

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.compiled import inner_kernel, kernel
from pgmlatent.families.causes.pooled.state import (
    ACTIVITY,
    ALPHA,
    LEAK,
    LOG_LIKELIHOOD,
    POWER,
    PROBABILITY_MARGIN,
    STEP,
    STRENGTH,
    CausesState,
    SweepSettings,
)
from pgmlatent.families.causes.signs import ABSENT, BLANK, PRESENT


@kernel
def tabulate_ratios(state: CausesState, settings: SweepSettings, rng: np.random.Generator) -> bool:
    """Fill `ratios` (codes,) with f(c + 1) / f(c), and `log_ratios` with its log.

    The likelihood f is tempered by `values[POWER]`.
    """
    power = state.values[POWER]
    ratios = state.ratios
    log_ratios = state.log_ratios
    log_miss, log_absent = _log_failure(state.values[STRENGTH]), _log_failure(state.values[LEAK])
    ratios[ABSENT::STEP] = math.exp(power * log_miss)
    log_ratios[ABSENT::STEP] = power * log_miss
    ratios[BLANK::STEP] = 1.0
    log_ratios[BLANK::STEP] = 0.0
    ratios[PRESENT::STEP] = 1.0
    log_ratios[PRESENT::STEP] = 0.0
    before = _log_present(log_absent)
    for code in range(PRESENT, len(log_ratios), STEP):
        if before == 0.0:
            break
        log_absent += log_miss
        after = _log_present(log_absent)
        log_ratios[code] = power * (after - before)
        ratios[code] = math.exp(log_ratios[code])
        before = after
    return True


@kernel
def update_hyperparameters(
    state: CausesState, settings: SweepSettings, rng: np.random.Generator
) -> bool:
    """Draw the learned hyperparameters, and record the log-likelihood at the new values.

    The log-likelihood is log p(signs | links, activations, hyperparameters).

    For K causes, N signs and T cases, with S activations in all:
    activity ~ Beta(a + S, b + K T - S), and alpha ~ Gamma(shape + K, rate + 1 + 1/2 + ... + 1/N).
    The finite model's alpha moves with its columns, in `jumps`.
    """
    values = state.values
    n_signs, n_cases = state.cells.shape
    causes = np.flatnonzero(state.in_use)
    if settings.is_learned[ALPHA] and not settings.mean_columns:
        rate = settings.priors[ALPHA, 1]
        for sign in range(n_signs):
            rate += 1 / (sign + 1)
        shape = settings.priors[ALPHA, 0] + len(causes)
        values[ALPHA] = max(rng.standard_gamma(shape) / rate, 1e-300)
    if settings.is_learned[ACTIVITY]:
        active = 0
        for cause in causes:
            active += state.activations[cause].sum()
        a, b = settings.priors[ACTIVITY]
        drawn = rng.beta(a + active, b + len(causes) * n_cases - active)
        values[ACTIVITY] = min(max(drawn, PROBABILITY_MARGIN), 1 - PROBABILITY_MARGIN)
    tally = _tally(state.cells)
    for which in (STRENGTH, LEAK):
        if settings.is_learned[which]:
            _slice_sample(values, which, settings.priors[which], tally, rng)
    values[LOG_LIKELIHOOD] = _log_likelihood(values, tally)
    return True


@inner_kernel
def _log_failure(probability: float) -> float:
    """Return log(1 - probability), with the probability kept away from 0 and 1."""
    return math.log1p(-min(max(probability, PROBABILITY_MARGIN), 1 - PROBABILITY_MARGIN))


@inner_kernel
def _log_present(log_absent: float) -> float:
    return math.log(-math.expm1(log_absent))


@inner_kernel
def _tally(cells: Integers) -> Integers:
    """Count the cells that have each code, in an array of shape (active causes, kinds)."""
    flat = cells.ravel()
    highest = 0
    for position in range(len(flat)):
        highest = max(highest, flat[position])
    # There are four tallies, so that neighbouring cells of one code do not wait for each other.
    tallies = np.zeros((4, STEP * (highest // STEP + 1)), np.int64)
    for position in range(len(flat)):
        tallies[position & 3, flat[position]] += 1
    return (tallies[0] + tallies[1] + tallies[2] + tallies[3]).reshape(-1, STEP)


@inner_kernel
def _log_likelihood(values: Floats, tally: Integers) -> float:
    log_miss = _log_failure(values[STRENGTH])
    log_absent = _log_failure(values[LEAK])
    total = 0.0
    for count in range(len(tally)):
        total += tally[count, ABSENT] * log_absent
        if tally[count, PRESENT]:
            total += tally[count, PRESENT] * _log_present(log_absent)
        log_absent += log_miss
    return total


@inner_kernel
def _log_density(values: Floats, which: int, prior: Floats, tally: Integers) -> float:
    """Return the log of one probability's Beta prior times the tempered likelihood."""
    value = values[which]
    log_prior = (prior[0] - 1) * math.log(value) + (prior[1] - 1) * math.log1p(-value)
    return log_prior + values[POWER] * _log_likelihood(values, tally)


@inner_kernel
def _slice_sample(
    values: Floats, which: int, prior: Floats, tally: Integers, rng: np.random.Generator
) -> None:
    """Slice sample `values[which]`, shrinking (0, 1) towards the current value (Neal 2003)."""
    current = values[which]
    low = 0.0
    high = 1.0
    level = _log_density(values, which, prior, tally) - rng.standard_exponential()
    while True:
        tried = values[which] = low + (high - low) * rng.random()
        if tried == current or (
            0 < tried < 1 and _log_density(values, which, prior, tally) > level
        ):
            return
        if tried < current:
            low = tried
        else:
            high = tried
