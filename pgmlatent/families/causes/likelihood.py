"""The log-likelihood of each row with its activations summed out, and the error of that sum."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Bits, Floats, Integers
from pgmlatent.core.parallel import Workers, each
from pgmlatent.families.causes.draws import CauseDraws, Causes
from pgmlatent.families.causes.particles import sum_activations

_MOST_EXACT_CAUSES = 8
_PARTICLES = (16, 32, 64, 128, 256)
_TARGET_ERROR = 0.05
_PILOT_DRAWS = 20
_PILOT_ROWS = 250
_CHECKING_FACTOR = 16
_DRAWS_PER_TASK = 50


class RowLikelihoods(NamedTuple):
    """The log-likelihoods, of shape (draws, rows), and the standard error of a typical one."""

    values: Floats
    standard_error: float

    def warnings(self, n_cases: int) -> tuple[str, ...]:
        if self.standard_error <= 2 * _TARGET_ERROR:
            return ()
        bias = self.standard_error**2 * n_cases
        return (
            "There are so many causes that a row's log-likelihood has a standard error of "
            f"{self.standard_error:.2f}, which lowers the elpd of az.loo by about {bias:,.0f}.",
        )


def summed(
    kinds: Integers, causes: Causes, n_particles: int, n_samples: int, rng: np.random.Generator
) -> tuple[Floats, Bits]:
    """Return each case's log-likelihood, and draws of its activations (samples, causes, cases)."""
    if len(causes.links) <= _MOST_EXACT_CAUSES:
        n_particles = 2**_MOST_EXACT_CAUSES
    drawn = np.empty((n_samples, len(causes.links), kinds.shape[1]), np.uint8)
    rates = causes.strengths, causes.activities, causes.leaks
    values = sum_activations(
        np.array(kinds.T, np.uint8, order="C"), *rates, n_particles, drawn, rng
    )
    return values, drawn


def row_likelihoods(
    draws: CauseDraws,
    positions: Integers,
    kinds: Integers,
    seed: np.random.SeedSequence,
    workers: Workers,
) -> RowLikelihoods:
    """Sum out the activations of `kinds` (signs, rows) under the draws at these positions.

    It uses the fewest particles that reach the target error on some of the draws and rows. The
    error is measured against a much larger filter, since two of one size can miss the same term.
    """
    distinct, which = np.unique(kinds, axis=1, return_inverse=True)
    pilot = draws.at(draws.spaced(_PILOT_DRAWS))
    some_rows = kinds[:, :: kinds.shape[1] // _PILOT_ROWS + 1]
    for n_particles in _PARTICLES:
        rough, close = (
            _values(some_rows, count, (pilot, seed.spawn(1)[0]))
            for count in (n_particles, n_particles * _CHECKING_FACTOR)
        )
        squares = (rough - close) ** 2
        error = float(np.sqrt(squares.sum() / max(squares.size, 1)))
        if error <= _TARGET_ERROR:
            break
    parts = np.array_split(positions, -(-len(positions) // _DRAWS_PER_TASK))
    values = workers.map(
        partial(_values, distinct, n_particles),
        list(zip(map(draws.at, parts), seed.spawn(len(parts)), strict=True)),
        title="Log-likelihood",
        seconds=len(positions) * distinct.shape[1] * n_particles * 2e-7,
    )
    return RowLikelihoods(np.concatenate(values)[:, which], error)


def _values(
    kinds: Integers, n_particles: int, part: tuple[Sequence[Causes], np.random.SeedSequence]
) -> Floats:
    rng = np.random.default_rng(part[1])
    return np.array(
        [summed(kinds, draw.without_padding(), n_particles, 0, rng)[0] for draw in each(part[0])]
    )
