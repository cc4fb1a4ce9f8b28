"""A Markov chain over causes, run in short compiled calls and given more slots as needed."""

import copy
import time
from collections.abc import Iterator, Sequence

import numpy as np

from pgmlatent.core.compiled import SECONDS_PER_CALL
from pgmlatent.core.parallel import checkpoint, count_steps
from pgmlatent.families.causes.pooled.activations import update_activations
from pgmlatent.families.causes.pooled.blocks import move_blocks
from pgmlatent.families.causes.pooled.copies import move_copies
from pgmlatent.families.causes.pooled.hyperparameters import tabulate_ratios, update_hyperparameters
from pgmlatent.families.causes.pooled.jumps import jump
from pgmlatent.families.causes.pooled.links import update_links
from pgmlatent.families.causes.pooled.state import CausesState, SweepSettings, with_more_slots
from pgmlatent.families.causes.pooled.sweeps import (
    SweepRecord,
    Update,
    compiled_sweep,
    new_ladder,
    new_record,
)

_COMMON_UPDATES = (move_copies, update_links, update_hyperparameters)
GIBBS = (tabulate_ratios, update_activations, move_blocks, *_COMMON_UPDATES)
REVERSIBLE_JUMP = (tabulate_ratios, update_activations, jump, *_COMMON_UPDATES)
DEFAULT_MOVES = 4

_BYTES_PER_CALL = 2**25
_FIRST_CELLS_PER_CALL = 100_000


class CausesChain:
    """One chain, with parallel tempering if it has more than one temperature."""

    def __init__(
        self,
        state: CausesState,
        updates: Sequence[Update],
        settings: SweepSettings,
        rng: np.random.Generator,
        temperatures: int = 1,
    ) -> None:
        self.ladder = new_ladder(state, temperatures)
        self.settings = settings
        self.rng = rng
        self._sweep = compiled_sweep(*updates)

    def run(self, tune: int, draws: int, thin: int, *, activations: bool) -> Iterator[SweepRecord]:
        """Yield the draws, a batch at a time. `tune` is a number of sweeps."""
        done = 0
        total = tune + draws * thin
        length = _FIRST_CELLS_PER_CALL // (self.ladder.states.cells.size + 1000) + 1
        while done < total:
            checkpoint()
            states = self.ladder.states
            started = time.perf_counter()
            size = states.links[0].size
            if activations:
                size += states.activations[0].size
            last = min(done + length, max(done, tune) + thin * (_BYTES_PER_CALL // size + 1), total)
            count = max(last - tune, 0) // thin - max(done - tune, 0) // thin
            record = new_record(self.ladder, count, activations)
            before = copy.deepcopy(self.ladder)
            rng_state = self.rng.bit_generator.state
            if not self._sweep(
                self.settings, self.ladder, record, done, last, tune, thin, self.rng
            ):
                # The same sweeps are repeated, so that the draws do not depend on the slots.
                self.ladder = before._replace(states=with_more_slots(before.states))
                self.rng.bit_generator.state = rng_state
                continue
            speed_up = SECONDS_PER_CALL / (time.perf_counter() - started)
            length = int((last - done) * min(speed_up, 4)) + 1
            count_steps(last - done)
            done = last
            if count:
                yield record
