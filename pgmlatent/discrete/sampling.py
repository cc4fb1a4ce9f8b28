"""Draws from the posterior of the tables."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.chains import Chains
from pgmlatent.core.errors import DataError, LimitError
from pgmlatent.core.mixing import unmixed
from pgmlatent.core.parallel import Workers
from pgmlatent.core.restarts import Search
from pgmlatent.discrete import gibbs
from pgmlatent.discrete.aliases import Aliases
from pgmlatent.discrete.learning import Learner

MOST_VALUES = 100_000_000
"""In any one group of a trace."""

_RESTARTS_PER_CHAIN = 10
_MOST_THINNING = 20
_SECONDS_PER_DRAW = 2e-3


@dataclass(frozen=True, eq=False)
class Draws:
    """`raw` and `aligned` are (chains, draws, entries); each of `stats` is (chains, draws)."""

    raw: Floats
    aligned: Floats
    stats: dict[str, Any]

    def doubts(self) -> tuple[str, ...]:
        other = "" if "diverging" in self.stats else ', or use method="nuts"'
        doubts = unmixed(
            self.aligned,
            f"Raise draws or thin{other}. If that does not help, the posterior has several modes.",
        )
        if diverged := np.sum(self.stats.get("diverging", 0)):
            doubts += (f'NUTS diverged {diverged} times. Raise target_accept, or use "gibbs".',)
        return doubts


def draw_posterior(learner: Learner, options: Chains) -> Draws:
    """Each chain starts at the best of its own few runs of EM, so that rival modes can show."""
    if (size := options.chains * options.draws * learner.layout.n_entries) > MOST_VALUES:
        raise LimitError(
            f"The posterior would hold {size:,} values, and its limit is {MOST_VALUES:,}. Ask for "
            "fewer draws or chains."
        )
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

    thin = options.thin or 1
    trace = running.nuts(
        discrete.network_model(learner, views=False),
        draws=options.draws * thin,
        tune=options.tune,
        chains=options.chains,
        seed=options.seed.spawn(1)[0],
        workers=options.workers,
        target_accept=options.target_accept,
        start=discrete.nuts_start(starts),
    ).isel(draw=slice(thin - 1, None, thin), missing_dims="ignore")
    stats = {
        str(name): v.values
        for name, v in trace["sample_stats"].data_vars.items()
        if v.ndim == 2 and v.dtype.kind in "biuf"
    }
    return np.asarray(trace["posterior/tables"]), stats
