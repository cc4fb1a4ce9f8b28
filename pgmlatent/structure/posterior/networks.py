"""The networks, with their parameters, over which a posterior's predictions are averaged."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Flags, Floats
from pgmlatent.graph import Graph


@dataclass(frozen=True, eq=False)
class SampledNetworks(ABC):
    """Evenly spaced draws of all the chains, one chain after another.

    `arrows` has shape (networks, parent, child), and `parameters` a flat record for each network.
    `steps` labels their chains and draws. Anything that is drawn from the records follows from
    `seed`, so that a network is the same in every call.
    """

    empty_graph: Graph
    arrows: Flags
    parameters: Sequence[Floats]
    steps: Mapping[str, list[int]]
    seed: int

    @abstractmethod
    def query(
        self, nodes: tuple[str, ...], given: Mapping[str, Any], cut: Sequence[str], *, by_draw: bool
    ) -> Any:
        """Answer a query in each network or on average, with no edges into the `cut` nodes."""

    @abstractmethod
    def predict(self, data: pd.DataFrame, node: str) -> pd.DataFrame: ...

    @abstractmethod
    def log_likelihood(self, data: pd.DataFrame) -> pd.Series: ...

    @abstractmethod
    def impute(
        self, data: pd.DataFrame, draws: int | None, rng: np.random.Generator
    ) -> pd.DataFrame: ...
