"""What a family provides, so that the verbs are written once.

A family must have a `ParameterLayout` and a `BoundModel`. From those it gets maximum likelihood and
the posterior mode, HMC and NUTS, every estimator of the evidence, a PyMC model, traces, and saving.
`abilities` has the optional protocols, with which it can do some of that faster.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.errors import SpecError
from pgmlatent.core.parallel import Workers, each
from pgmlatent.data.observations import Observations
from pgmlatent.inference.likelihood import Likelihood
from pgmlatent.inference.symmetries import Symmetries
from pgmlatent.priors.block import PriorBlock

UNLIKE_START = "init must have the same states, columns and shapes as this model."


class ParameterLayout(Protocol):
    """Where each named variable lies in the flat vector of parameters.

    It `has_constraints` if `flatten` passes over some values, such as fixed or repeated ones.
    """

    has_constraints: ClassVar[bool] = False

    @property
    @abstractmethod
    def dims(self) -> Mapping[str, tuple[str, ...]]:
        """The dimensions of each variable."""

    @property
    @abstractmethod
    def coords(self) -> Mapping[str, Any]:
        """The labels along each dimension."""

    @property
    @abstractmethod
    def column_names(self) -> Mapping[str, str]:
        """The name that each column of the data has in a trace."""

    @abstractmethod
    def variables(self, flat: Any, xp: Any = np) -> Mapping[str, Any]:
        """Return the value of each variable. Leading axes of `flat` are kept.

        `xp` is NumPy or, if `flat` is a symbolic vector, `pytensor.tensor`.
        """

    def flatten(self, variables: Mapping[str, Any], xp: Any = np) -> Any:
        """Return the flat parameters (n, entries), from variables that have one leading axis.

        They may be any of the `sufficient_sets`, and symbolic if `xp` is `pytensor.tensor`.
        """
        return concatenated([variables[name] for name in self.dims], xp)

    def restated(self, variables: Mapping[str, Any], xp: Any = np) -> Mapping[str, Any]:
        """Return every variable, from a sufficient set that has no leading axis."""
        stacked = {name: value[None] for name, value in variables.items()}
        return self.variables(self.flatten(stacked, xp)[0], xp)

    @property
    def sufficient_sets(self) -> tuple[tuple[str, ...], ...]:
        """Sets of variables that each determine the parameters.

        A PyMC model computes each set from the one before, and the likelihood from the last.
        """
        return (tuple(self.dims),)

    @property
    def compact_variables(self) -> tuple[str, ...]:
        """The variables of a compact trace."""
        return tuple(self.dims)

    def given_labels(self, dim: str) -> Sequence[Any]:
        """Return the labels along a dimension, without any whose values follow from the rest."""
        return self.coords[dim]

    def check_draws(self, variables: Mapping[str, Floats]) -> None:
        """Raise `SpecError` if a trace's values show that it is of another model."""
        return

    def converted(self, flat: Floats, target: Self) -> Floats:
        """Return the same parameters in another layout, for use as a starting point."""
        if (self.dims, self.coords) != (target.dims, target.coords):
            raise SpecError(UNLIKE_START)
        return flat


class BoundModel(Protocol):
    """A model and its prior, bound to the data. A family matches this without inheriting it."""

    @property
    def layout(self) -> ParameterLayout:
        """The names of the flat parameters."""

    @property
    def observations(self) -> Observations:
        """The cells that the model scores."""

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood kernel with its data."""

    @property
    def prior(self) -> PriorBlock:
        """One block, or a product of blocks, over all the flat parameters."""

    @property
    def symmetries(self) -> Symmetries:
        """The changes that leave the posterior as it is."""

    @property
    def n_parameters(self) -> int:
        """The number of free dimensions of the likelihood, for BIC and AIC."""

    def starts(self, n: int, seed: np.random.SeedSequence, workers: Workers) -> Floats:
        """Return `n` independent sets of flat parameters from which to search or to sample.

        A family that has a fast optimiser returns the ends of rough runs of it.
        """

    def pointwise_log_likelihood(self, draws: Floats, rng: np.random.Generator) -> Floats:
        """Return the log-likelihood of each unit (n, units) under `draws` (n, entries)."""

    def replicates(
        self, draws: Floats, units: Integers, rng: np.random.Generator
    ) -> Mapping[str, Any]:
        """Simulate the observed columns of these units anew: (n, rows) for each column."""


def shape_of(layout: ParameterLayout, name: str, *, given: bool = False) -> tuple[int, ...]:
    """Return a variable's shape in a trace or, if `given`, as a user gives it."""
    labels = layout.given_labels if given else layout.coords.__getitem__
    return tuple(len(labels(dim)) for dim in layout.dims[name])


def require_unknowns(model: BoundModel) -> None:
    if not model.prior.size:
        raise SpecError("Every parameter is fixed, so nothing is unknown. Use log_likelihood.")


def replicate_each(
    simulate: Callable[[Floats], Mapping[Any, Any]], draws: Floats, columns: Iterable[str]
) -> dict[str, Any]:
    """Return `replicates` for a family that simulates the columns from one draw at a time."""
    tables = [simulate(flat) for flat in each(draws)]
    return {name: np.array([table[name] for table in tables]) for name in columns}


def concatenated(arrays: Iterable[Any], xp: Any = np) -> Any:
    """Flatten each array after its leading axis, and join them into one matrix."""
    return xp.concatenate([array.reshape((array.shape[0], -1)) for array in arrays], axis=1)


def overwritten(flat: Floats, places: Sequence[Integers], values: Any, xp: Any = np) -> Any:
    """Return a copy of `flat` for each row of `values` (n, places), with the row at `places`."""
    sources, chosen = np.zeros(len(flat), dtype=np.int64), np.concatenate(places, axis=None)
    if not len(chosen):
        return values.sum(axis=-1, keepdims=True) + flat
    sources[chosen] = np.arange(len(chosen))
    return xp.where(np.isin(np.arange(len(flat)), chosen), values[..., sources], flat)
