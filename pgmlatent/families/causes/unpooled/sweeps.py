"""A round of the unpooled sampler, which makes each kind of move a set number of times."""

import math
from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Integers
from pgmlatent.core.compiled import kernel
from pgmlatent.families.causes.unpooled.jumps import jump
from pgmlatent.families.causes.unpooled.rates import RatePriors, with_shape
from pgmlatent.families.causes.unpooled.state import UnpooledState, log_likelihood
from pgmlatent.families.causes.unpooled.updates import (
    update_alpha,
    update_block,
    update_leaks,
    update_strength_shape,
)

# The larger refits cost several times as much as the smaller, so they are listed less often.
_REFIT_SIZES = np.array([(0, 1)] * 10 + [(1, 2)] * 8 + [(2, 2), (2, 3)])
_ROUNDS_PER_MOVE = 16


class Schedule(NamedTuple):
    """How often a round makes each move."""

    births: int = 6
    """Births or deaths of one cause."""
    refits: float = 0.25
    """The mean number of refits."""
    singles: int = 1
    """Updates of one cause, for each cause that there is."""
    pairs: int = 1
    """Updates of two causes together."""
    leaks: int = 1
    refit_sizes: Integers = _REFIT_SIZES
    """A refit moves between the two numbers of causes in a random row of this."""

    @classmethod
    def with_moves(cls, moves: int) -> "Schedule":
        """Return the schedule for the option `moves`, whose default of 4 gives the default here."""
        return cls(refits=moves / _ROUNDS_PER_MOVE)

    @property
    def most_births(self) -> int:
        return self.births + math.ceil(self.refits)


@kernel
def run_rounds(
    state: UnpooledState,
    priors: RatePriors,
    schedule: Schedule,
    n_rounds: int,
    rng: np.random.Generator,
) -> float:
    """Make the moves, and return the log-likelihood. The state needs a slot for every birth."""
    for _ in range(n_rounds):
        priors = RatePriors(
            with_shape(priors.strength, state.strength_shape[0]),
            priors.leak,
            priors.activity,
            priors.strength_shape,
            priors.alpha_shape,
            priors.alpha_rate,
        )
        for move in range(schedule.births + int(schedule.refits + rng.random())):
            sizes, is_refit = (0, 1), move >= schedule.births
            if is_refit:
                row = schedule.refit_sizes[int(rng.random() * len(schedule.refit_sizes))]
                sizes = row[0], row[1]
            jump(state, priors, sizes, is_refit, rng)
        # These updates keep the number of causes, so their own number may depend on it.
        n_singles = schedule.singles * state.n_causes[0]
        for move in range(n_singles + schedule.pairs):
            update_block(state, priors, 1 + (move >= n_singles), rng)
        for _ in range(schedule.leaks):
            update_leaks(state, priors, rng)
        update_strength_shape(state, priors, rng)
        update_alpha(state, priors, rng)
    return log_likelihood(state)
