"""The evidence by `pm.sample_smc`: with a Hamiltonian kernel that is frozen, or with PyMC's own."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
from pymc.smc.kernels import IMH, MH, SMC_KERNEL
from scipy.special import logsumexp

from pgmlatent.backend.model_density import ModelDensity
from pgmlatent.backend.running import quietly
from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import LimitError, SpecError
from pgmlatent.core.parallel import Workers, checkpoint
from pgmlatent.evidence import population, replicates
from pgmlatent.evidence.density import Density
from pgmlatent.evidence.population import Stage
from pgmlatent.evidence.scoring import Score, Settings

_PILOT_PARTICLES = 200
_PARTICLES = 64
_STUCK = 0.9
_LEAST_PILOT_SECONDS = 10.0

_STOCK_CHAINS, _STOCK_PARTICLES = 4, 2000
_LEAST_STOCK_ACCEPTANCE = 0.5


def hamiltonian_smc(density: Density, settings: Settings) -> Score:
    """Tuning on the particles that are scored would bias them, so a pilot tunes and is dropped."""
    seed = settings.seed("smc")
    # Compile before the clock starts.
    density.evaluate(density.draw_prior(np.random.default_rng(0), _PARTICLES))
    clock = replicates.Clock(settings.time_budget)
    stages: list[Stage] = []
    deadline = clock.start + max(settings.time_budget, _LEAST_PILOT_SECONDS)
    _run(density, _PILOT_PARTICLES, seed.spawn(1)[0], _Pilot, stages=stages, deadline=deadline)
    clock.record(_PILOT_PARTICLES, clock.start)
    particles = max(2, clock.allowed(_PARTICLES, replicates.planned_chains(settings.target_error)))
    score = replicates.until_precise(_Replay(density, stages, particles), settings, seed, clock)
    if max(stage.correlation for stage in stages) > _STUCK:
        stuck = (
            "At some temperatures the particles barely move, so chains may agree and yet be wrong. "
            "Reparameterise the model, for example without centring, or narrow its priors."
        )
        return score.doubted(stuck)
    return score


@dataclass(frozen=True, eq=False)
class _Replay:
    """`effort` is the number of particles."""

    density: Density
    stages: Sequence[Stage]
    effort: int

    def with_effort(self, effort: int) -> Self:
        return replace(self, effort=effort)

    def log_weights(
        self, seeds: Sequence[np.random.SeedSequence], workers: Workers, seconds: float
    ) -> Floats:
        chain = partial(_run, self.density, self.effort, kernel=_Frozen, stages=self.stages)
        return np.array(workers.map(chain, seeds, title="SMC", seconds=seconds, compiled=False))


def _run(
    density: Density, particles: int, seed: np.random.SeedSequence, kernel: type, **options: Any
) -> float:
    with pm.Model(model=None), quietly(interpreted=True):
        pm.Flat("position", shape=density.size)
        report = _sample(particles, kernel, seed, density=density, **options)
    return float(report.log_marginal_likelihood[-1])


def _sample(particles: int, kernel: type, seed: np.random.SeedSequence, **options: Any) -> Any:
    return pm.sample_smc(
        particles,
        kernel,
        chains=1,
        cores=1,
        random_seed=np.random.default_rng(seed),
        progressbar=False,
        compute_convergence_checks=False,
        return_inferencedata=False,
        **options,
    ).report


class _Frozen(SMC_KERNEL):
    """Follows `stages`. The density does the work, so nothing of PyMC's kernel is compiled."""

    beta: float
    weights: Floats
    stats_dtypes_shapes: ClassVar[Any] = {
        "log_marginal_likelihood": (float, []),
        "beta": (float, []),
    }

    def __init__(
        self, draws: int, model: pm.Model, density: Density, stages: list[Stage], **_: Any
    ) -> None:
        self.draws, self.density, self.stages = draws, density, stages
        self.variables = model.value_vars
        self.var_info = {"position": ((density.size,), density.size)}

    def set_rng(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def _initialize_kernel(self) -> None:
        self.tempered_posterior = self.density.draw_prior(self.rng, self.draws)
        self.log_likelihoods = self.density.evaluate(self.tempered_posterior).log_likelihood
        self.log_likelihoods[np.isnan(self.log_likelihoods)] = -np.inf

    def update_beta_and_weights(self) -> None:
        checkpoint()
        before, self.beta = self.beta, self._next_beta()
        log_weights = (self.beta - before) * self.log_likelihoods
        total = logsumexp(log_weights)
        self.log_marginal_likelihood += total - np.log(self.draws)
        self.weights = np.exp(log_weights - total) if total > -np.inf else self.weights
        self.iteration += 1

    def resample(self) -> None:
        marks = (self.rng.random() + np.arange(self.draws)) / self.draws
        limits = self.weights.cumsum()
        self.tempered_posterior = self.tempered_posterior[limits.searchsorted(marks * limits[-1])]

    def mutate(self) -> None:
        moved = self.stages[self.iteration - 1].move(
            self.density, self.tempered_posterior, self.rng
        )
        self.tempered_posterior, self.log_likelihoods, _ = moved

    def sample_stats(self) -> Any:
        return {"log_marginal_likelihood": self.log_marginal_likelihood, "beta": self.beta}

    def sample_settings(self) -> Any:
        return {}

    def _next_beta(self) -> float:
        return self.stages[self.iteration].beta


class _Pilot(_Frozen):
    """Chooses each stage from its own particles, and appends it to `stages`."""

    def __init__(self, deadline: float, **options: Any) -> None:
        super().__init__(**options)
        self.deadline = deadline

    def mutate(self) -> None:
        step = self.stages[-1].step if self.stages else self.density.size**-0.25
        stage, self.tempered_posterior, self.log_likelihoods = population.tuned_stage(
            self.density, self.tempered_posterior, self.beta, step, self.rng
        )
        self.stages.append(stage)

    def _next_beta(self) -> float:
        if np.isfinite(self.log_likelihoods).mean() < 0.05:
            raise SpecError(
                "The likelihood is zero or undefined at nearly every draw from the prior, so SMC "
                'cannot start. Narrow the priors, or use method="bridge".'
            )
        if time.perf_counter() > self.deadline:
            raise LimitError(
                f"SMC's pilot run had reached only beta = {self.beta:.2g} when time_budget ran "
                'out. Raise it severalfold, or use method="bridge".'
            )
        return population.next_beta(self.beta, self.log_likelihoods)


def stock_smc(density: ModelDensity, settings: Settings) -> Score:
    """PyMC's kernel with its defaults. Its chains can agree closely and be far too low."""
    chain = partial(_stock_chain, density, {"imh": IMH, "mh": MH}[settings.kernel])
    seeds = settings.seed("smc").spawn(_STOCK_CHAINS)
    outcomes = settings.workers.map(chain, seeds, title="SMC", seconds=0, compiled=False)
    log_weights, acceptances = np.transpose(outcomes)
    value, error = replicates.pooled(log_weights)
    doubts: tuple[str, ...] = ()
    if acceptances.min() < _LEAST_STOCK_ACCEPTANCE or error > settings.target_error:
        doubts = (
            f"PyMC's kernel accepted as few as {acceptances.min():.0%} of its moves, with a "
            f'standard error of {error:.2g}; the true error may be far larger. Use kernel="hmc".',
        )
    return Score(value, "estimate", error, doubts)


def _stock_chain(
    density: ModelDensity, kernel: type, seed: np.random.SeedSequence
) -> tuple[float, float]:
    # Left to PyMC, particles would start at any initial value, which biases the evidence.
    start = density.as_values(
        density.draw_prior(np.random.default_rng(seed.spawn(1)[0]), _STOCK_PARTICLES)
    )
    with quietly():
        report = _sample(_STOCK_PARTICLES, kernel, seed, model=density.model, start=start)
    rates = report.accept_rate if kernel is IMH else report.mean_accept_rate
    return report.log_marginal_likelihood[-1], min(rates)
