"""The priors that users give sequence models. None is a default that is scaled to the data."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import SpecError
from pgmlatent.core.options import positive_number

NOISE_SHARE = 0.05
"""A default Wishart scale, as a share of the data's variance."""


@dataclass(frozen=True)
class NormalWishartPrior:
    """For each normal: an inverse Wishart covariance V, and a centre N(mean, V / mean_weight).

    The inverse Wishart has `delta` + columns - 1 degrees of freedom and a diagonal `scale`. That
    and `mean` are one number or one for each column, in the table's units. By default they are a
    twentieth of the column's variance, and its mean.

    >>> NormalWishartPrior(mean=0, scale=[1, 4]).scale
    (1.0, 4.0)
    """

    mean: Any = None
    scale: Any = None
    delta: float = 2.0
    mean_weight: float = 0.02

    def __post_init__(self) -> None:
        _freeze(self, scalars=("delta", "mean_weight"), signed=("mean",))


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
        _freeze(self, scalars=("delta",))


def resolved(prior: Any, name: str, default: Floats) -> Floats:
    """The values that a prior gives this field, in the shape of its default."""
    if (given := getattr(prior, name)) is None:
        return default
    if np.shape(given) not in ((), default.shape):
        raise SpecError(
            f"The prior's {name} has shape {np.shape(given)}. Give one number, or {default.shape}."
        )
    return np.full(default.shape, given)


def _freeze(prior: Any, scalars: tuple[str, ...], signed: tuple[str, ...] = ()) -> None:
    def frozen(name: str, value: Any) -> Any:
        if hasattr(value, "keys"):
            raise SpecError(f"The prior's {name} is read by position. Give a number or a list.")
        if name not in scalars and np.iterable(value) and not isinstance(value, str):
            return tuple(frozen(name, own) for own in value)
        if name in signed and isinstance(value, int | float | np.number) and np.isfinite(value):
            return float(value)
        return positive_number(f"The prior's {name}", value)

    for name in (field.name for field in fields(prior)):
        if name in scalars or getattr(prior, name) is not None:
            object.__setattr__(prior, name, frozen(name, getattr(prior, name)))
