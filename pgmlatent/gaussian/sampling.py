"""Draws from the posterior, as points of the prior's coordinates followed by the log gaps."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.chains import Chains
from pgmlatent.core.parallel import checkpoint
from pgmlatent.evidence.density import CompiledDensity
from pgmlatent.evidence.hamiltonian import Hamiltonian
from pgmlatent.evidence.laplace import Mode, find_mode
from pgmlatent.gaussian.aliases import Aliases
from pgmlatent.gaussian.conjugate import ConjugateSweep
from pgmlatent.gaussian.learner import Learner
from pgmlatent.gaussian.responses import Responses
from pgmlatent.gaussian.starts import Starts

_STARTS = 3
_ORDINAL_THINNING, _MOST_THINNING = 3, 10
_SECONDS_PER_DRAW = 3e-4
_WORTH_THREADS = 2e-4


@dataclass(frozen=True, eq=False)
class Draws:
    """`raw` and `aligned` are (chains, draws, size); each of `stats` is (chains, draws)."""

    raw: Floats
    aligned: Floats
    stats: dict[str, Any]
    doubts: tuple[str, ...]


def posterior_mode(
    learner: Learner, density: CompiledDensity, seed: np.random.SeedSequence, count: int
) -> Mode:
    starts = learner.prior.points(np.array(Starts(learner).several(count, seed)))
    return find_mode(density, starts)


def draw_posterior(learner: Learner, options: Chains) -> Draws:
    structure, prior = learner.structure, learner.prior
    if options.method == "nuts":
        learner.require_continuous("NUTS")
    patterns = Responses(learner, 0).patterns if structure.ordinal else learner.patterns
    density = learner.density(learner.likelihood_of(patterns))
    start_seed, *seeds = options.seed.spawn(options.chains + 1)
    if options.method == "nuts" or not _is_conjugate(learner):
        mode = posterior_mode(learner, density, start_seed, 1 if structure.ordinal else _STARTS)
        starts = mode.normal.draw(np.random.default_rng(start_seed), options.chains)
        starts = starts if mode.is_peak else np.tile(mode.normal.mean, (options.chains, 1))
    else:
        mode = None
        starts = prior.points(np.array(Starts(learner).several(options.chains, start_seed)))
    if options.method == "nuts":
        from pgmlatent.backend.gaussian import nuts

        raw, stats = nuts(learner, starts, options)
    else:
        seconds = density.likelihood.seconds * (2 if mode is None else 12)
        seconds += 2e-7 * learner.cases.n_rows * len(structure.ordinal)
        thin = options.thin or _thinning(learner, seconds)
        chains = options.workers.map(
            partial(_chain, learner, options, thin, mode),
            list(zip(starts, seeds, strict=True)),
            title="Gibbs",
            seconds=options.chains * (options.tune + options.draws * thin) * seconds,
            compiled=seconds * thin > _WORTH_THREADS and not structure.ordinal,
        )
        raw, stats = np.array(chains)[..., :-1], {"lp": np.array(chains)[..., -1]}
    pivot = raw[0, -1] if mode is None else mode.normal.mean
    rival = "The posterior has several modes of like height, and the chains may have missed some."
    aligned = Aliases(structure, prior).aligned(raw, pivot)
    return Draws(raw, aligned, stats, (rival,) * (mode is not None and mode.has_rival))


class Sampler:
    """One chain's sweep: any responses, and then the parameters in closed form or all at once."""

    def __init__(
        self, learner: Learner, scale: Floats | None, tune: int, target_accept: float
    ) -> None:
        self.prior = learner.prior
        self.responses = Responses(learner, tune) if learner.structure.ordinal else None
        patterns = self.responses.patterns if self.responses else learner.patterns
        self.density = learner.density(learner.likelihood_of(patterns))
        self.mover = (
            ConjugateSweep(self.prior, patterns)
            if scale is None
            else Hamiltonian(self.density, scale, tune, target_accept, is_alone=not self.responses)
        )

    def sweep(self, point: Floats, rng: np.random.Generator, count: int) -> Floats:
        is_compiled = isinstance(self.mover, ConjugateSweep) and not self.responses
        at_once = self.density.likelihood.passes_per_call(count) if is_compiled else 1
        for done in range(0, count, max(at_once, 1)):
            checkpoint()
            if self.responses:
                point = self.responses.update(point, rng)
            if isinstance(self.mover, Hamiltonian):
                point = self.mover.move(point, rng)
            else:
                flat = self.mover(self.prior.parameters(point), rng, min(at_once, count - done))
                point = self.prior.points(flat)
        return point

    def record(self, point: Floats) -> Floats:
        """The point, the log gaps and the log density."""
        prepare, _, chart = self.density.coordinates
        flat, slopes = np.empty((2, len(chart.fixed)))
        value = prepare(chart, point, flat) + self.density.likelihood(flat, slopes)
        return np.concatenate([point, self.responses.log_gaps if self.responses else [], [value]])


def _is_conjugate(learner: Learner) -> bool:
    """Drawn latent nodes would tie the parameters down, so those are integrated out instead."""
    structure, cases = learner.structure, learner.cases
    can_complete = not ((cases.weights % 1).any() and learner.has_blanks)
    is_plain = structure.has_error.all() and not (structure.n_latent or learner.prior.is_unit.any())
    return bool(can_complete and is_plain)


def _thinning(learner: Learner, seconds: float) -> int:
    if learner.structure.ordinal:
        return _ORDINAL_THINNING
    is_slow = learner.has_blanks or learner.structure.spouses.any()
    if not (is_slow and _is_conjugate(learner)):
        return 1
    return int(np.clip(_SECONDS_PER_DRAW / seconds, 1, _MOST_THINNING))


def _chain(
    learner: Learner,
    options: Chains,
    thin: int,
    mode: Mode | None,
    task: tuple[Floats, np.random.SeedSequence],
) -> Floats:
    point, rng = np.ascontiguousarray(task[0]), np.random.default_rng(task[1])
    scale = None if mode is None else mode.normal.factor
    sampler, draws = Sampler(learner, scale, options.tune, options.target_accept), []
    point = sampler.sweep(point, rng, options.tune)
    for _ in range(options.draws):
        point = sampler.sweep(point, rng, thin)
        draws.append(sampler.record(point))
    return np.array(draws)
