"""Wald intervals, on a scale that keeps each estimate within its range."""

from enum import IntEnum

import numpy as np

from pgmlatent.core.arrays import Flags, Floats, Integers

LEVEL = 0.95
NORMAL_QUANTILE = 1.959963984540054


class Support(IntEnum):
    """The range of an estimate. Log odds are real numbers that are also shown as odds ratios."""

    REAL = 0
    POSITIVE = 1
    PROBABILITY = 2
    LOG_ODDS = 3


def quantile(n_clusters: int | None = None) -> float:
    """Return the half-width of an interval in standard errors. With clusters it is Student's."""
    if n_clusters is None:
        return NORMAL_QUANTILE
    from scipy.special import stdtrit

    return float(stdtrit(n_clusters - 1, (1 + LEVEL) / 2))


def p_values(z: Floats, n_clusters: int | None = None) -> Floats:
    """Return the two-sided p-values that agree with the intervals of `quantile`."""
    from scipy.special import ndtr, stdtr

    return 2 * (ndtr(-abs(z)) if n_clusters is None else stdtr(n_clusters - 1, -abs(z)))


def wald_intervals(
    estimates: Floats, margins: Floats, supports: Integers | int
) -> tuple[Floats, Floats]:
    """Return the two ends, which are symmetric in a probability's logit and a variance's log.

    `margins` are the standard errors times the `quantile`.
    """
    steps = np.multiply.outer([-1.0, 1.0], margins)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        positive = estimates * np.exp(steps / estimates)
        odds_against = (1 / estimates - 1) * np.exp(-steps / (estimates * (1 - estimates)))
        ends = np.where(supports == Support.POSITIVE, positive, estimates + steps)
        ends = np.where(supports == Support.PROBABILITY, 1 / (1 + odds_against), ends)
    lower, upper = np.where(margins == 0, estimates, ends)
    return lower, upper


def is_zero_rate(rates: Floats, n_rows: float) -> Flags:
    """Mark the Poisson rates that would give no event even in the whole table."""
    return rates * n_rows < 0.01
