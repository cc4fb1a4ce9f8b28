"""Reversible jump in the finite model, whose K columns may be empty.

K is geometric on 1, 2, ... With a = alpha / K, a column with m of the N signs has probability
a Gamma(m + a) Gamma(N - m + 1) / Gamma(N + 1 + a).
"""

import math

import numpy as np

from pgmlatent.core.arrays import Integers
from pgmlatent.core.compiled import inner_kernel, kernel
from pgmlatent.families.causes.pooled.state import ACTIVITY, ALPHA, CausesState, SweepSettings

_ALPHA_STEP = 0.7


@kernel
def jump(state: CausesState, settings: SweepSettings, rng: np.random.Generator) -> bool:
    """Add or remove an empty column, and then move alpha, each by Metropolis-Hastings.

    It returns False if more slots are needed.
    """
    columns = np.flatnonzero(state.in_use)
    n_signs = len(state.cells)
    all_sizes = np.array([state.links[column].sum() for column in columns])
    sizes = all_sizes[all_sizes > 0]
    empty = columns[all_sizes == 0]
    alpha = state.values[ALPHA]
    count = len(columns)

    is_birth = rng.random() < 0.5
    if is_birth or (len(empty) and count > 1):
        fewer = count if is_birth else count - 1
        birth = math.log((1 - 1 / settings.mean_columns) * (fewer + 1) / (fewer + 1 - len(sizes)))
        birth += _log_links(sizes, fewer + 1, n_signs, alpha)
        birth -= _log_links(sizes, fewer, n_signs, alpha)
        if -rng.standard_exponential() < (birth if is_birth else -birth):
            if is_birth and count == len(state.in_use):
                return False
            column = np.argmin(state.in_use) if is_birth else empty[int(rng.random() * len(empty))]
            state.in_use[column] = is_birth
            count = fewer + is_birth
            if is_birth:
                for case in range(state.cells.shape[1]):
                    state.activations[column, case] = rng.random() < state.values[ACTIVITY]

    if settings.is_learned[ALPHA]:
        shape, rate = settings.priors[ALPHA]
        step = _ALPHA_STEP * rng.standard_normal()
        tried = alpha * math.exp(step)
        log_ratio = _log_links(sizes, count, n_signs, tried)
        log_ratio -= _log_links(sizes, count, n_signs, alpha)
        if -rng.standard_exponential() < log_ratio + shape * step - rate * (tried - alpha):
            state.values[ALPHA] = tried
    return True


@inner_kernel
def _log_links(sizes: Integers, n_columns: int, n_signs: int, alpha: float) -> float:
    """Return log p(links | K, alpha) up to a constant. `sizes` leaves out the empty columns."""
    a = alpha / n_columns
    total = (n_columns - len(sizes)) * (math.lgamma(1 + a) + math.lgamma(n_signs + 1))
    for size in sizes:
        total += math.log(a) + math.lgamma(size + a)
    return total - n_columns * math.lgamma(n_signs + 1 + a)
