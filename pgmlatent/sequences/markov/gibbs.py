"""Gibbs sampling in two blocks: the states and the blank cells, and then the parameters."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.chains import Chains
from pgmlatent.core.parallel import checkpoint
from pgmlatent.discrete import dirichlet
from pgmlatent.discrete.gibbs import draw_tables
from pgmlatent.sequences.markov import forward_backward, normals
from pgmlatent.sequences.markov.cases import Cases

_PASSES_PER_SWEEP, _OVERHEAD = 3, 5e-5
_SECONDS_PER_DRAW, _MOST_THINNING = 1e-3, 10


@dataclass(frozen=True)
class Sweep:
    """Each sequence has weight one."""

    cases: Cases
    dirichlets: dirichlet.Prior
    wisharts: normals.Prior

    def __call__(self, flat: Floats, rng: np.random.Generator) -> Floats:
        form, cut = self.cases.form, self.cases.form.cut
        statistics, drawn = self._completed(flat, rng), np.empty(len(flat))
        draw_tables(self.dirichlets, statistics[:cut], rng, drawn[:cut])
        if form.measured:
            normals.maximise_variational(
                self.wisharts, statistics[cut:], point := np.empty(len(flat) - cut)
            )
            normals.draw_normals(self.wisharts, point, rng, drawn[cut:])
        return drawn

    def _completed(self, flat: Floats, rng: np.random.Generator) -> Floats:
        """The statistics of the table, with its states and its blank cells drawn."""
        steps, path = self.cases.steps, self.cases.drawn_states(flat, rng)
        noise = rng.standard_normal(steps.cells.shape if steps.is_blank.any() else (0, 0))
        forward_backward.count_path(steps, flat, path, noise, statistics := np.empty(len(flat)))
        return statistics


def chains(sweep: Sweep, options: Chains, starts: Floats) -> Floats:
    seconds = _PASSES_PER_SWEEP * sweep.cases.likelihood.seconds + _OVERHEAD
    thin = options.thin or int(np.clip(_SECONDS_PER_DRAW / seconds, 1, _MOST_THINNING))
    draws = options.workers.map(
        partial(_chain, sweep, options.tune, options.draws, thin),
        list(zip(starts, options.seed.spawn(options.chains), strict=True)),
        title="Gibbs",
        seconds=options.chains * (options.tune + options.draws * thin) * seconds,
        compiled=seconds > 4 * _OVERHEAD,
    )
    return np.array(draws)


def _chain(
    sweep: Sweep, tune: int, draws: int, thin: int, task: tuple[Floats, np.random.SeedSequence]
) -> Floats:
    flat, rng, kept = task[0], np.random.default_rng(task[1]), np.empty((draws, len(task[0])))
    for step in range(-tune, draws * thin):
        checkpoint()
        kept[max(step, 0) // thin] = flat = sweep(flat, rng)
    return kept
