"""Draws from the posterior of the tables."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.chains import Chains
from pgmlatent.core.errors import DataError
from pgmlatent.core.parallel import Workers
from pgmlatent.core.restarts import Search
from pgmlatent.core.traces import require_room
from pgmlatent.discrete import gibbs
from pgmlatent.discrete.aliases import Aliases
from pgmlatent.discrete.learning import Learner

_RESTARTS_PER_CHAIN = 10
_MOST_THINNING = 20
_SECONDS_PER_DRAW = 2e-3


@dataclass(frozen=True, eq=False)
class Draws:
    """`raw` and `aligned` are (chains, draws, entries); each of `stats` is (chains, draws)."""

    raw: Floats
    aligned: Floats
    stats: dict[str, Any]


def draw_posterior(learner: Learner, options: Chains) -> Draws:
    """Each chain starts at the best of its own few runs of EM, so that rival modes can show."""
    require_room(options.chains * options.draws * learner.layout.n_entries)
    if options.method == "gibbs" and learner.uncertain and (learner.cases.weights % 1).any():
        raise DataError('Gibbs sampling needs whole weights. Use method="nuts".')
    restarts = _RESTARTS_PER_CHAIN if learner.hidden else 1
    search = Search(restarts, 500, 0.01, Workers(options.workers.cores))
    modes = [
        learner.maximise(search, seed, learner.prior.concentrations)
        for seed in options.seed.spawn(options.chains)
    ]
    starts = np.array([mode.tables for mode in modes])
    raw, stats = (_by_gibbs if options.method == "gibbs" else _by_nuts)(learner, options, starts)
    pivot = max(modes, key=lambda mode: mode.optimum.best.objective).tables
    return Draws(raw, Aliases(learner).aligned(raw, pivot), stats)


def _by_gibbs(learner: Learner, options: Chains, starts: Floats) -> tuple[Floats, dict[str, Any]]:
    seconds = gibbs.PASSES_PER_SWEEP * learner.engine.likelihood.seconds
    affordable = int(np.clip(_SECONDS_PER_DRAW / seconds, 1, _MOST_THINNING))
    thin = options.thin or (affordable if learner.uncertain else 1)
    chains = options.workers.map(
        partial(_gibbs_chain, learner, options.tune, options.draws, thin),
        list(zip(starts, options.seed.spawn(options.chains), strict=True)),
        title="Gibbs",
        seconds=options.chains * (options.tune + options.draws) * thin * (seconds + 5e-6),
    )
    return np.array(chains), {}


def _gibbs_chain(
    learner: Learner, tune: int, draws: int, thin: int, task: tuple[Floats, np.random.SeedSequence]
) -> Floats:
    start, rng = task[0], np.random.default_rng(task[1])
    if tune:
        (start,) = gibbs.chain(learner, start, rng, 1, tune * thin)
    return gibbs.chain(learner, start, rng, draws, thin)


def _by_nuts(learner: Learner, options: Chains, starts: Floats) -> tuple[Floats, dict[str, Any]]:
    from pgmlatent.backend import discrete, running

    model = discrete.network_model(learner, views=False)
    draws, stats = running.nuts_from(model, {"tables": starts}, options)
    return draws["tables"], stats
