"""Draws of the flat parameters as the labelled variables of a trace, and back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import SpecError, listed
from pgmlatent.data.states import States, find_states, label
from pgmlatent.inference.traces import STEPS, posterior_of
from pgmlatent.model.protocols import BoundModel, ParameterLayout
from pgmlatent.priors.free_variables import free_values, naming

if TYPE_CHECKING:
    import xarray as xr

_REMEDY = "Pass this model's trace."


class PosteriorDraws(NamedTuple):
    """Flat parameters (n, entries), and the labels of the chains and draws that they fill."""

    flat: Floats
    steps: Mapping[str, Any]

    def by_chain(self, values: Floats) -> Floats:
        """Split the first axis of values for each draw into chains and draws."""
        return values.reshape(*map(len, self.steps.values()), *values.shape[1:])


def labelled_draws(layout: ParameterLayout, draws: Floats) -> "xr.Dataset":
    """Return the layout's variables, from flat parameters (chains, draws, entries).

    A coordinate that is a tuple of a dimension and labels is a further label of that dimension.
    """
    import xarray as xr

    variables = {
        name: ((*STEPS, *layout.dims[name]), values)
        for name, values in layout.variables(draws).items()
    }
    used = {dim for dims in layout.dims.values() for dim in dims}
    # A node's states are kept even if no variable has that dimension, as with a logit's parent.
    columns = set(layout.column_names.values())
    coords = {
        name: labels
        for name, labels in layout.coords.items()
        if name in used or isinstance(labels, tuple) or name in columns
    }
    steps = {"chain": np.arange(draws.shape[0]), "draw": np.arange(draws.shape[1])}
    return xr.Dataset(variables, steps | coords)


def names_in(layout: ParameterLayout) -> set[str]:
    """Return every name that the layout gives a variable, a dimension or a column."""
    return {*layout.dims, *layout.coords, *layout.column_names.values()}


def free_draws(model: BoundModel, draws: Floats) -> "xr.Dataset":
    """Return the free variables of the PyMC model, with the dimensions that PyMC gives them."""
    import xarray as xr

    variables, coords = {}, dict[str, Any]()
    for name, values in free_values(model.prior, draws, naming(names_in(model.layout))).items():
        axes = {f"{name}_dim_{i}": np.arange(n) for i, n in enumerate(values.shape[2:])}
        variables[name], coords = ((*STEPS, *axes), values), coords | axes
    return xr.Dataset(variables, coords)


def compact_draws(layout: ParameterLayout, group: "xr.Dataset") -> "xr.Dataset":
    """Drop the variables that repeat others. The labels stay, since they describe the model.

    ArviZ cannot summarise a variable that has further labels, so those get their own dimension.
    """
    further = {
        name: (f"{labels[0]}_label", labels[1])
        for name, labels in layout.coords.items()
        if isinstance(labels, tuple)
    }
    return group.drop_vars(layout.dims.keys() - layout.compact_variables).assign_coords(further)


def read_labels(trace: Any, dim: str) -> States:
    """Return the labels along one dimension of a trace."""
    group = posterior_of(trace)
    if dim not in getattr(group, "coords", ()):
        raise SpecError(f"posterior has no dimension {dim!r} of this model. {_REMEDY}")
    return tuple(map(label, group[dim].values.tolist()))


def read_draws(layout: ParameterLayout, trace: Any) -> PosteriorDraws:
    """Return the flat parameters of a trace, whose axes and labels may be in any order."""
    group = posterior_of(trace)
    variables = _TraceVariables(layout, group)
    layout.check_draws(variables)
    flat = np.ascontiguousarray(layout.flatten(variables))
    if not set(STEPS) <= set(getattr(group, "dims", ())):
        raise SpecError(f"posterior has no draws. {_REMEDY}")
    return PosteriorDraws(flat, {axis: group[axis].values for axis in STEPS})


@dataclass(frozen=True, eq=False)
class _TraceVariables(Mapping[str, Floats]):
    """The variables of a posterior group. Only those that the layout asks for must be there."""

    layout: ParameterLayout
    group: Any

    def __iter__(self) -> Iterator[str]:
        return iter(self.layout.dims)

    def __contains__(self, name: object) -> bool:
        return name in getattr(self.group, "data_vars", ())

    def __len__(self) -> int:
        return len(self.layout.dims)

    def __getitem__(self, name: str) -> Floats:
        dims = self.layout.dims[name]
        if name not in self:
            raise SpecError(f"posterior has no variable {name!r} of this model. {_REMEDY}")
        variable = self.group[name]
        if set(variable.dims) != {*STEPS, *dims}:
            raise SpecError(
                f"In the posterior, {name!r} has the dimensions {listed(variable.dims)}, but needs "
                f"{listed((*STEPS, *dims))}. {_REMEDY}"
            )
        ordered = variable.isel({dim: self._order(dim) for dim in dims}).transpose(*STEPS, *dims)
        n_chains, n_draws, *shape = ordered.shape
        return np.asarray(ordered, dtype=float).reshape(n_chains * n_draws, *shape)

    def _order(self, dim: str) -> Any:
        """Return the trace's position of each of the layout's labels."""
        wanted = tuple(map(label, self.layout.coords[dim]))
        found = read_labels(self.group, dim) if dim in self.group.coords else wanted
        order = find_states(wanted, found)
        if None in order or len(set(order)) != self.group.sizes[dim] or len(found) != len(wanted):
            raise SpecError(
                f"The posterior's states or labels of {dim!r} are not this model's. {_REMEDY}"
            )
        return np.array(order, dtype=np.int64)
