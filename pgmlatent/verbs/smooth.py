"""What a learner gets from a smooth density and its mode: annealing, Laplace's method and HMC."""

from abc import ABC, abstractmethod
from functools import cached_property, partial

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.chains import Chains
from pgmlatent.core.likelihood import Likelihood
from pgmlatent.core.parallel import checkpoint
from pgmlatent.evidence import laplace
from pgmlatent.evidence.density import CompiledDensity
from pgmlatent.evidence.hamiltonian import Hamiltonian
from pgmlatent.evidence.scoring import Score, Settings
from pgmlatent.verbs import chart
from pgmlatent.verbs.family import Variables

_LEAPFROGS = 6


class SmoothLearner(ABC):
    """Its points have a prior of about unit scale."""

    anneals_well = True

    def density(self, seed: np.random.SeedSequence) -> tuple[CompiledDensity, Floats]:
        of_prior, of_both = (
            self._prior_curvatures,
            self._peak(seed).normal.mean_field().factor ** -2.0,
        )
        return self._density, np.array([of_prior, np.maximum(of_both - of_prior, 0)])

    def starts(self, options: Chains) -> Floats:
        self._sampled_mode = self._peak(options.seed.spawn(1)[0], options.workers.cores)
        mode, rng = self._sampled_mode, np.random.default_rng(options.seed.spawn(1)[0])
        nudges = rng.uniform(-0.5, 0.5, (options.chains, self._density.size))
        return self.flats(mode.normal.at(mode.is_peak * nudges))

    def chains(self, options: Chains, starts: Floats) -> Floats:
        # No direction is taken to be wider than the prior.
        vectors, deviations, _ = np.linalg.svd(self._sampled_mode.normal.factor)
        scale, thin = vectors * np.minimum(deviations, 1), options.thin or 1
        seconds = _LEAPFROGS * self._density.likelihood.seconds
        draws = options.workers.map(
            partial(_chain, self._density, scale, options, thin),
            list(zip(map(self.point_of, starts), options.seed.spawn(options.chains), strict=True)),
            title="HMC",
            seconds=options.chains * (options.tune + options.draws * thin) * seconds,
        )
        return self.flats(np.array(draws))

    def draw_prior(self, rng: np.random.Generator, n: int) -> Floats:
        return self.flats(self._density.draw_prior(rng, n))

    def beside(self, draws: Floats, rng: np.random.Generator) -> tuple[Variables, tuple[str, ...]]:
        return {}, ()

    def flats(self, points: Floats) -> Floats:
        """Leading axes are kept."""
        prepare, _, prior = self._density.coordinates
        result = np.empty((*points.shape[:-1], self._density.likelihood.n_statistics))
        for own in np.ndindex(points.shape[:-1]):
            prepare(prior, np.ascontiguousarray(points[own]), result[own])
        return result

    @abstractmethod
    def point_of(self, flat: Floats) -> Floats: ...

    @property
    @abstractmethod
    def _density(self) -> CompiledDensity: ...

    @property
    @abstractmethod
    def _prior_curvatures(self) -> Floats: ...

    @abstractmethod
    def _peak(self, seed: np.random.SeedSequence, cores: int | None = 1) -> laplace.Mode: ...

    def _laplace(self, settings: Settings) -> Score:
        mode = self._peak(settings.seed("mode"), settings.cores)
        return laplace.laplace(self._density, mode, np.random.default_rng(settings.seed("laplace")))


class ChartedLearner(SmoothLearner):
    """One whose prior is a `Chart`."""

    likelihood: Likelihood

    @property
    @abstractmethod
    def chart(self) -> chart.Chart: ...

    @cached_property
    def _density(self) -> CompiledDensity:
        return chart.density(self.chart, self.likelihood)

    @property
    def _prior_curvatures(self) -> Floats:
        return chart.curvatures(self.chart)


def _chain(
    density: CompiledDensity,
    scale: Floats,
    options: Chains,
    thin: int,
    task: tuple[Floats, np.random.SeedSequence],
) -> Floats:
    point = task[0]
    rng = np.random.default_rng(task[1])
    kept = np.empty((options.draws, density.size))
    sampler = Hamiltonian(density, scale, options.tune, options.target_accept, is_alone=True)
    for step in range(-options.tune, options.draws * thin):
        checkpoint()
        kept[max(step, 0) // thin] = point = sampler.move(point, rng)
    return kept
