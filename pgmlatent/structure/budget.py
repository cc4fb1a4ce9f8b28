"""The time that a search may take."""

import math
import time
from dataclasses import dataclass

from pgmlatent.core.parallel import checkpoint


@dataclass(frozen=True)
class Budget:
    """`deadline` is by the wall clock, which workers on other machines share."""

    deadline: float = math.inf

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.time()

    def is_spent(self) -> bool:
        """Every loop of the search asks, so this is also where Ctrl-C reaches a worker."""
        checkpoint()
        return self.seconds_left <= 0
