"""The options of `sample`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pgmlatent.core.errors import SpecError
from pgmlatent.core.options import one_of, positive_number, whole_number
from pgmlatent.core.parallel import Workers


@dataclass(frozen=True)
class Chains:
    """With `thin=None` the family chooses."""

    methods: ClassVar[tuple[str, ...]] = ("gibbs", "nuts")

    seed: np.random.SeedSequence
    workers: Workers
    method: str = "gibbs"
    draws: int = 1000
    tune: int = 1000
    chains: int = 4
    thin: int | None = None
    target_accept: float = 0.9

    def __post_init__(self) -> None:
        one_of("method", self.method, self.methods)
        for name, least in (("draws", 1), ("tune", 0), ("chains", 1), ("thin", 1)):
            if name != "thin" or self.thin is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        if positive_number("target_accept", self.target_accept) >= 1:
            raise SpecError(f"target_accept must be below 1; got {self.target_accept!r}.")
