"""Posterior draws of the causes, as arrays, for the pooled and the unpooled model alike."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgmlatent.core.arrays import Bits, Flags, Floats, Integers

HYPERPARAMETERS = ("alpha", "strength", "leak", "activity")
STRENGTH_SHAPE = "strength_shape"
"""The b of the Beta prior of unpooled strengths, which may be learned."""

_VALUES_AT_ONCE = 2**22


class Causes(NamedTuple):
    """Some causes with their rates. In the pooled model each rate is one number."""

    links: Bits
    """The links, of shape (causes, signs). A cause with no links is padding."""
    alpha: float
    strength: Any
    """The strengths, of shape (causes, signs) unless they are pooled."""
    leak: Any
    """The leaks, of shape (signs,) unless they are pooled."""
    activity: Any
    """The activities, of shape (causes,) unless they are pooled."""

    @property
    def is_pooled(self) -> bool:
        return np.ndim(self.leak) == 0

    @property
    def strengths(self) -> Floats:
        """The strength of each link, and 0 where there is none."""
        return np.ascontiguousarray(self.links * self.strength, float)

    @property
    def leaks(self) -> Floats:
        return np.full(self.links.shape[1], self.leak, float)

    @property
    def activities(self) -> Floats:
        return np.full(len(self.links), self.activity, float)

    def without_padding(self) -> "Causes":
        kept = self.links.any(axis=1)
        if self.is_pooled:
            return self._replace(links=self.links[kept])
        return self._replace(
            links=self.links[kept], strength=self.strength[kept], activity=self.activity[kept]
        )

    def presence(self, activations: Bits | Flags, signs: Flags | slice = np.s_[:]) -> Floats:
        """Return P(present) as (signs, cases), given activations of shape (causes, cases)."""
        log_absent = np.log1p(-self.strengths[:, signs].T) @ activations.astype(float)
        return -np.expm1(log_absent + np.log1p(-self.leaks[signs, None]))


@dataclass(frozen=True, eq=False)
class CauseDraws:
    """The draws of a posterior. Each array has the axes (chains, draws), then those in `Causes`."""

    signs: tuple[str, ...]
    links: Bits
    rates: Mapping[str, Floats]
    """An array for each of `HYPERPARAMETERS`, and for `STRENGTH_SHAPE` if that is learned."""
    log_likelihood: Floats | None
    chains: Any = None
    """The labels of the chains, or None to number them."""

    @property
    def is_pooled(self) -> bool:
        return self.rates["leak"].ndim == 2

    @cached_property
    def label_free(self) -> dict[str, Any]:
        """The numbers that do not depend on the causes' labels, each (chains, draws)."""
        found: dict[str, Any] = counts(self.links)
        if not self.is_pooled:
            del found["n_shared_causes"]  # Every cause has two signs or more.
            found["n_links"] = self.links.sum(axis=(2, 3), dtype=int)
        found |= {name: values for name, values in self.rates.items() if values.ndim == 2}
        if self.log_likelihood is not None:
            found["log_likelihood"] = self.log_likelihood
        return found

    @cached_property
    def shared_by_chain(self) -> Floats:
        """The mean number of causes that two signs share, of shape (chains, signs, signs)."""
        totals = np.zeros((len(self.links), len(self.signs), len(self.signs)))
        for total, chain in zip(totals, self.links, strict=True):
            for part in in_parts(chain.reshape(-1, len(self.signs))):
                total += part.T @ part
        return totals / self.links.shape[1]

    def places(self, positions: Integers) -> tuple[Any, ...]:
        """Return the chain and the draw at each position, which counts through the chains."""
        return np.unravel_index(positions, self.links.shape[:2])

    def at(self, positions: Integers) -> list[Causes]:
        return [
            Causes(self.links[place], *(self.rates[name][place] for name in HYPERPARAMETERS))
            for place in zip(*self.places(positions), strict=True)
        ]

    def spaced(self, most: int) -> Integers:
        """Return the positions of up to `most` evenly spaced draws."""
        count = min(most, len(self))
        return np.arange(count) * len(self) // count

    def __len__(self) -> int:
        return self.links.shape[0] * self.links.shape[1]


def in_parts(bits: Bits) -> Iterator[Floats]:
    """Yield a few rows at a time as floats, which multiply quickly."""
    parts = np.array_split(bits, bits.size // _VALUES_AT_ONCE + 1)
    return (part.astype(float) for part in parts)


def counts(links: Bits) -> dict[str, Integers]:
    """Count the causes of each draw, and separately those that have two signs or more.

    A cause of one sign is hard to tell from the leak.
    """
    sizes = links.sum(axis=-1, dtype=np.int32)
    return {"n_causes": (sizes > 0).sum(axis=-1), "n_shared_causes": (sizes > 1).sum(axis=-1)}
