"""The evidence of a PyMC model, by each method."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.transforms import CircularTransform

from pgmlatent.backend import advi, running, smc
from pgmlatent.backend.giw import constants_in
from pgmlatent.backend.model_density import ModelDensity, require_evidence
from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import SpecError, listed
from pgmlatent.evidence import laplace, normal
from pgmlatent.evidence.bridge import Bridge
from pgmlatent.evidence.density import Density, Evaluation
from pgmlatent.evidence.normal import Normal
from pgmlatent.evidence.scoring import UNNAMED, Cells, Score, Settings

_STARTS = 8
_PRIOR_DRAWS = 4000
_CHAINS, _TUNE = 4, 1000


class ModelScorer:
    """A PyMC model, whose data are inside it."""

    automatic, usual, log_aliases = "smc", ("smc",), 0.0

    def __init__(self, model: pm.Model, settings: Settings) -> None:
        require_evidence(model)
        self.model, self.settings = model, settings

    @property
    def methods(self) -> Mapping[str, Callable[[], Score]]:
        return {
            "smc": self._smc,
            "bridge": self._bridge,
            "laplace": self._laplace,
            "advi": self._advi,
        }

    @property
    def n_parameters(self) -> int:
        return self._density.size

    @property
    def cells(self) -> Cells | None:
        """The observed values in any order. What a Potential scores cannot be seen."""
        if self.model.potentials:
            return None
        values: dict[str, list[Floats]] = {}
        for variable in self.model.observed_RVs:
            kind = "continuous" if variable.dtype.startswith("float") else "discrete"
            observed = self.model.rvs_to_values[variable].eval(mode=running.INTERPRETED)
            values.setdefault(kind, []).append(np.ravel(observed) + 0.0)
        digests = {
            k: hashlib.sha256(np.sort(np.concatenate(v))).digest() for k, v in values.items()
        }
        return {UNNAMED: frozenset(digests.items())}

    @cached_property
    def _density(self) -> ModelDensity:
        return ModelDensity(self.model)

    def _rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(self.settings.seed(purpose))

    @cached_property
    def _prior_draws(self) -> Floats:
        return self._density.draw_prior(self._rng("prior"), _PRIOR_DRAWS)

    @cached_property
    def _mode(self) -> laplace.Mode:
        count = self.settings.restarts or _STARTS
        starts = [np.median(self._prior_draws, axis=0), *self._prior_draws[: count - 1]]
        return laplace.find_mode(self._density, starts)

    def _smc(self) -> Score:
        if self.settings.kernel == "hmc":
            return self._noted(smc.hamiltonian_smc(self._density, self.settings))
        return self._noted(smc.stock_smc(self._density, self.settings))

    def _laplace(self) -> Score:
        self._refuse_circles()
        return self._local(laplace.laplace(self._density, self._mode, self._rng("laplace")))

    def _advi(self) -> Score:
        self._refuse_circles()
        low, middle, high = np.quantile(self._prior_draws, [0.16, 0.5, 0.84], axis=0)
        starts = [Normal(middle, (high - low) / scale) for scale in (2, 20)]
        if self._density.size <= normal.MAX_SIZE:
            at_mode = self._mode.normal
            starts.append(at_mode if self.settings.full_rank else at_mode.mean_field())
        return self._local(advi.advi(self._density, starts, self.settings))

    def _bridge(self) -> Score:
        self._refuse_circles()
        density, settings, seed = self._density, self.settings, self.settings.seed("nuts")
        bridge = Bridge(density)

        def sample(n: int) -> Floats:
            options: dict[str, Any] = {"seed": seed.spawn(1)[0], "workers": settings.workers}
            trace = running.nuts(self.model, draws=n, tune=_TUNE, chains=_CHAINS, **options)
            return density.points_of(trace)

        if settings.posterior is None:
            score = bridge.until_precise(sample, settings)
        else:
            score = bridge.from_draws(density.points_of(settings.posterior), settings)
        return self._local(score.doubted(*self._mode.doubts))

    def _refuse_circles(self) -> None:
        transforms = self.model.rvs_to_transforms.items()
        if angles := [v.name for v, t in transforms if isinstance(t, CircularTransform)]:
            raise SpecError(
                f'{listed(angles)} is an angle, which no normal fits. Use method="smc".'
            )

    def _local(self, score: Score) -> Score:
        """These methods take the prior's density at its word, so its integral is checked."""
        if self._density.size <= _PRIOR_DRAWS // 10:
            total = Bridge(_PriorAlone(self._density)).estimate(
                self._prior_draws[None], self._rng("total")
            )
            if abs(total.value) > 0.05 + 6 * total.std_error and total.std_error < 0.1:
                doubt = (
                    f"The prior's density integrates to about exp({total.value:.2f}), not 1, and "
                    'that constant is in the result. Correct its logp, or use method="smc".'
                )
                score = score.doubted(doubt)
        return self._noted(score)

    def _noted(self, score: Score) -> Score:
        for constant in constants_in(self.model):
            score = constant.carried_into(score)
        if not self.model.potentials:
            return score
        note = (
            f"The Potential {listed(p.name for p in self.model.potentials)} counts as likelihood. "
            "A constant left out of it is left out of the evidence, and a prior written as one is "
            "not renormalised."
        )
        return score.noted(note)


@dataclass(frozen=True)
class _PriorAlone:
    whole: Density

    @property
    def size(self) -> int:
        return self.whole.size

    def evaluate(self, points: Floats, beta: float = 1.0) -> Evaluation:
        return self.whole.evaluate(points, 0.0)._replace(log_likelihood=np.zeros(len(points)))
