"""Running the EM loop from many starts, and saying when its answer is in doubt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.ascent import Ascent
from pgmlatent.core.options import positive_number, whole_number
from pgmlatent.core.parallel import Workers

DEFAULT_MAX_ITER = 5000
DEFAULT_TOL = 1e-6

_TYPICAL_PASSES = 150
_SAME_OPTIMUM = 0.01


class Climbable(Protocol):
    @property
    def seconds(self) -> float:
        """The rough cost of a pass, in compiled code."""

    def climb(self, start: Floats, *, max_iter: int, tol: float) -> Ascent: ...


@dataclass(frozen=True)
class Optimum:
    """The best run, the objective that each run reached, and any doubts."""

    best: Ascent
    values: Floats
    doubts: tuple[str, ...]

    def as_fields(self) -> dict[str, Any]:
        """What a fit reports of it."""
        best = self.best
        return {"history": best.history, "converged": best.converged, "restart_values": self.values}


@dataclass(frozen=True)
class Search:
    """The options of an optimisation. With `restarts=None` the family chooses."""

    restarts: int | None
    max_iter: int
    tol: float
    workers: Workers

    def __post_init__(self) -> None:
        if self.restarts is not None:
            whole_number("restarts", self.restarts)
        whole_number("max_iter", self.max_iter)
        positive_number("tol", self.tol, or_zero=True)

    def run(
        self,
        objective: Climbable,
        starts: Sequence[Floats],
        title: str,
        is_spurious: Callable[[Floats], bool] = lambda point: False,
    ) -> Optimum:
        """A run that ends at a spurious point counts as -inf."""
        passes = len(starts) * min(self.max_iter, _TYPICAL_PASSES)
        runs = self.workers.map(
            partial(objective.climb, max_iter=self.max_iter, tol=self.tol),
            starts,
            title=title,
            seconds=passes * objective.seconds,
        )
        values = np.array([run.objective for run in runs])
        for position in np.flatnonzero(np.isfinite(values)):
            if is_spurious(runs[position].point):
                values[position] = -np.inf
        best, doubts = runs[int(values.argmax())], []
        if not best.converged and self.tol > 0:
            doubts.append(
                f"{title} did not converge in {self.max_iter:,} passes. Raise max_iter, or go on "
                "from this fit with init=."
            )
        elif best.converged and len(runs) > 1 and sum(values > values.max() - _SAME_OPTIMUM) == 1:
            doubts.append(
                f"{title} found its best optimum only once in {len(runs)} restarts, so there may "
                "be a better one. Raise restarts."
            )
        return Optimum(best, values, tuple(doubts))


def random_starts(
    draw: Callable[[np.random.Generator], Floats], count: int, seed: np.random.SeedSequence
) -> list[Floats]:
    """Each start has its own seed, so more restarts only add to the same first ones."""
    return [draw(np.random.default_rng(own)) for own in seed.spawn(count)]
