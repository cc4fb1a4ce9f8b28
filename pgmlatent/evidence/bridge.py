"""Bridge sampling (Meng and Wong 1996) between posterior draws and a normal fitted to them."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import SpecError
from pgmlatent.core.mixing import effective_draws, unmixed
from pgmlatent.evidence import replicates
from pgmlatent.evidence.density import Target
from pgmlatent.evidence.normal import Normal, require_covariance_fits
from pgmlatent.evidence.scoring import Score, Settings

type Copies = Callable[[Floats], Iterable[Floats]]

_FIRST_DRAWS, _MOST_DRAWS, _GROWTH = 1000, 16_000, 4
_LEAST_DRAWS = 100
_MOST_ERROR = 0.2


def _alone(points: Floats) -> Iterable[Floats]:
    return [points]


@dataclass(frozen=True)
class Bridge:
    """`copies` gives each relabelling of some points, all of equal density and volume.

    The normal is averaged over them, so the result covers every copy of a mode, whether or not
    the copies overlap and whichever of them the chains visit.
    """

    density: Target
    copies: Copies = _alone

    def __post_init__(self) -> None:
        require_covariance_fits(self.density.size, "Bridge sampling")

    def until_precise(self, sample: Callable[[int], Floats], settings: Settings) -> Score:
        """`sample(n)` gives new posterior draws, shape (chains, n, size)."""
        clock, n = replicates.Clock(settings.time_budget), _FIRST_DRAWS
        while True:
            start = time.perf_counter()
            score = self.from_draws(sample(n), settings)
            clock.record(n, start)
            n *= _GROWTH
            if not score.doubts or n > _MOST_DRAWS or not clock.allowed(1, n):
                return score.noted(*replicates.cut_short(clock))

    def from_draws(self, draws: Floats, settings: Settings) -> Score:
        if draws.shape[1] < _LEAST_DRAWS or not np.isfinite(draws).all():
            raise SpecError(
                f"Bridge sampling needs {_LEAST_DRAWS} or more draws in each chain, none of them "
                'on the edge of its range. Draw more, or use method="auto".'
            )
        remedy = 'Pass a longer trace as posterior=, or use method="auto".'
        score = self.estimate(draws, np.random.default_rng(settings.seed("bridge")))
        doubts = score.doubts + unmixed(draws, remedy)
        if score.std_error > (most := min(settings.target_error, _MOST_ERROR)):
            doubts += (
                f"The standard error is {score.std_error:.2g}, above {most:g}: too few draws fall "
                f"where the posterior and a normal overlap. {remedy}",
            )
        return replace(score, doubts=doubts)

    def estimate(self, draws: Floats, rng: np.random.Generator) -> Score:
        """The first half of each chain fits the normal, and the second half meets it."""
        from scipy.optimize import brentq

        chains, n, size = draws.shape
        normal = Normal.fitted(draws[:, : n // 2].reshape(chains * (n // 2), size))
        held_out = draws[:, n // 2 :].reshape(chains * (n - n // 2), size)
        ratios = _Ratios(
            self._log_ratios(normal, held_out).reshape(chains, -1),
            self._log_ratios(normal, normal.draw(rng, 2 * len(held_out))),
        )
        middle, reach = np.median(ratios.posterior), np.ptp(ratios.posterior) + 1e3
        best = brentq(lambda c: ratios.value(c) - c, middle - reach, middle + reach, disp=False)
        # Any centre gives the same value, if the draws are from this posterior.
        gap = abs(ratios.value(best + 2) - ratios.value(best - 2))
        foreign = (
            "The draws do not follow this model's posterior. Pass the trace of this model on "
            "these data, or leave posterior= out."
        )
        is_foreign = gap > 0.02 + 4 * (ratios.error(best + 2) + ratios.error(best - 2))
        return Score(best, "estimate", ratios.error(best), (foreign,) * bool(is_foreign))

    def _log_ratios(self, normal: Normal, points: Floats) -> Floats:
        total, count = np.full(len(points), -np.inf), 0
        for copy in self.copies(points):
            total, count = np.logaddexp(total, normal.log_density(copy)), count + 1
        return self.density.evaluate(points).log_joint - total + math.log(count)


@dataclass(frozen=True)
class _Ratios:
    """l = log p(x, y) - log q(x), at posterior draws (chains, draws) and at draws from q."""

    posterior: Floats
    proposal: Floats

    def value(self, centre: float) -> float:
        """c + log E_q expit(l - c) - log E_p expit(c - l), which is least noisy at c = log p(y)."""
        (from_q, scale_q), (from_p, scale_p) = self._terms(centre)
        return centre + scale_q - scale_p + math.log(from_q.mean() / from_p.mean())

    def error(self, centre: float) -> float:
        """After Fruhwirth-Schnatter (2004), or from the spread between chains if that is more."""
        (from_q, _), (from_p, _) = self._terms(centre)
        within = from_p.var() / float(effective_draws(from_p)) if np.ptp(from_p) > 1e-9 else 0.0
        between = from_p.mean(axis=1).var() / max(1, len(from_p) - 1)
        relative = from_q.var() / len(from_q) / from_q.mean() ** 2
        return math.sqrt(relative + max(within, between) / from_p.mean() ** 2)

    def _terms(self, centre: float) -> list[tuple[Floats, float]]:
        logs = (-np.logaddexp(0, x) for x in (centre - self.proposal, self.posterior - centre))
        return [(np.exp(own - own.max()), own.max()) for own in logs]
