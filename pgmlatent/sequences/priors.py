"""The priors that users give sequence models. None is a default that is scaled to the data."""

from dataclasses import dataclass
from typing import Any

from pgmlatent.verbs.priors import freeze


@dataclass(frozen=True)
class NormalWishartPrior:
    """For each normal: an inverse Wishart covariance V, and a centre N(mean, V / mean_weight).

    The inverse Wishart has `delta` + columns - 1 degrees of freedom and a diagonal `scale`. That
    and `mean` are one number or one for each column, in the table's units. By default `mean` is
    the column's, and `scale` is the degrees of freedom times its mean squared gap between
    neighbouring rows, but at least a twentieth of its variance.

    >>> NormalWishartPrior(mean=0, scale=[1, 4]).scale
    (1.0, 4.0)
    """

    mean: Any = None
    scale: Any = None
    delta: float = 2.0
    mean_weight: float = 0.02

    def __post_init__(self) -> None:
        freeze(self, scalars=("delta", "mean_weight"), signed=("mean",))


@dataclass(frozen=True)
class StateSpacePrior:
    """For the free cells of each matrix, in the table's units.

    Coefficients are normal about zero, and the value given is their standard deviation: one
    number, or one for each cell. Each free block of a covariance is inverse Wishart with `delta` +
    size - 1 degrees of freedom, and the value given is its diagonal scale.

    >>> StateSpacePrior(transition=0.5, observation_cov=[1, 4]).observation_cov
    (1.0, 4.0)
    """

    transition: Any = None
    control: Any = None
    observation: Any = None
    feedthrough: Any = None
    intercept: Any = None
    initial_mean: Any = None
    transition_cov: Any = None
    observation_cov: Any = None
    initial_cov: Any = None
    delta: float = 2.0

    def __post_init__(self) -> None:
        freeze(self, scalars=("delta",))
