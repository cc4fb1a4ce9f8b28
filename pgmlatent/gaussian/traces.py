"""Draws of the parameters as the labelled variables of a trace, and back."""

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import SpecError
from pgmlatent.core.names import escaped
from pgmlatent.core.states import find_states
from pgmlatent.core.traces import STEPS, posterior_of
from pgmlatent.gaussian.parameters import Parameters
from pgmlatent.gaussian.structure import FIXED, Structure

if TYPE_CHECKING:
    import xarray as xr

DIMS = {
    "parameters": ("parameter",),
    "coefficients": ("child", "parent"),
    "intercepts": ("node",),
    "error_covariance": ("node", "other_node"),
}
_OF_THRESHOLDS = ("threshold_node", "state_below", "state_above")


def column_names(structure: Structure) -> dict[str, str]:
    taken = [*DIMS, *(dim for dims in DIMS.values() for dim in dims), "thresholds", "threshold"]
    return escaped(structure.graph.nodes, taken)


def coordinates(structure: Structure) -> dict[str, list[str]]:
    return {
        "parameter": [shared[0].name for shared in structure.free],
        "parent": list(structure.graph.nodes),
        **{dim: list(structure.as_written) for dim in ("child", "node", "other_node")},
    }


def places(structure: Structure) -> dict[str, Any]:
    """Where each variable's values lie in the flat parameters."""
    coefficients, covariance = structure.split(np.arange(len(structure.fixed)))
    rows = structure.positions(structure.as_written)
    return {
        "parameters": structure.free_places,
        "coefficients": coefficients[rows][:, structure.positions(structure.graph.nodes)],
        "intercepts": coefficients[rows, -1],
        "error_covariance": covariance[rows][:, rows],
    }


def labelled_draws(parameters: Parameters, chains: int) -> "xr.Dataset":
    import xarray as xr

    structure, flat = parameters.structure, parameters.flat
    flat = flat.reshape(chains, -1, flat.shape[-1])
    variables: dict[str, Any] = {
        name: ((*STEPS, *DIMS[name]), flat[..., own]) for name, own in places(structure).items()
    }
    coords: dict[str, Any] = dict(zip(STEPS, map(np.arange, flat.shape), strict=False))
    if parameters.states:
        cuts = [(node, *pair) for node, own in parameters.states.items() for pair in pairwise(own)]
        values = np.hstack([parameters.thresholds[node] for node in parameters.states])
        variables["thresholds"] = ((*STEPS, "threshold"), values.reshape(chains, -1, len(cuts)))
        coords["threshold"] = ["{}: {}|{}".format(*cut) for cut in cuts]
        for name, own in zip(_OF_THRESHOLDS, zip(*cuts, strict=True), strict=True):
            coords[name] = ("threshold", list(own))
    return xr.Dataset(variables, coords | coordinates(structure))


def read_draws(structure: Structure, trace: Any) -> tuple[Parameters, Mapping[str, Any]]:
    """With the labels of its chains and draws. A node that is set by `do` keeps its setting."""
    group, coords = posterior_of(trace), coordinates(structure)
    names = [name for name in DIMS if name != "parameters"]
    names += ["thresholds"] * bool(structure.ordinal)
    for name in names:
        if name not in getattr(group, "data_vars", ()) or {*STEPS} - {*group[name].dims}:
            raise SpecError(
                f"posterior has no variable {name!r} with draws. Pass this model's trace."
            )
    if {*map(str, group["parent"].values)} != {*structure.graph.nodes}:
        raise SpecError("The posterior's nodes are not this model's. Pass this model's trace.")
    steps = {axis: group[axis].values for axis in STEPS}
    flat = np.zeros((len(steps["chain"]) * len(steps["draw"]), len(structure.fixed)))
    for name, own in places(structure).items():
        if name in names:
            values = group[name].reindex({dim: coords[dim] for dim in DIMS[name]})
            flat[:, own] = values.transpose(*STEPS, *DIMS[name]).values.reshape(-1, *own.shape)
    is_fixed, is_set = structure.source == FIXED, ~structure.has_edge[:, :-1].any(axis=1)
    is_set &= ~structure.has_error
    is_kept = structure.joined(np.tile(~is_set[:, None], structure.m), np.outer(~is_set, ~is_set))
    is_checked = is_fixed & is_kept
    if not (
        np.allclose(flat[:, is_checked], structure.fixed[is_checked], atol=0)
        and np.isfinite(flat[:, ~is_fixed]).all()
        and flat[:, ~is_fixed].any(axis=0).all()
    ):
        raise SpecError(
            "The posterior's edges or fixed values are not this model's. Pass this model's trace."
        )
    flat[:, is_fixed] = structure.fixed[is_fixed]
    return Parameters(structure, flat, *_thresholds(structure, group)), steps


def _thresholds(structure: Structure, group: Any) -> tuple[dict[str, Floats], dict[str, Any]]:
    thresholds, states = {}, {}
    nodes = group["threshold_node"].values if "thresholds" in group.data_vars else ()
    if {*nodes} != {*structure.ordinal}:
        raise SpecError("The posterior's ordinal nodes are not this model's.")
    for node in structure.ordinal:
        own = group["thresholds"].isel(threshold=nodes == node)
        thresholds[node] = own.transpose(*STEPS, ...).values.reshape(-1, own.sizes["threshold"])
        states[node] = tuple(map(str, [own["state_below"].values[0], *own["state_above"].values]))
        declared = structure.graph.attributes[node].get("states")
        in_order = list(range(len(states[node])))
        if isinstance(declared, tuple) and find_states(declared, states[node]) != in_order:
            raise SpecError(f"The posterior's states of {node!r} are not this model's.")
    return thresholds, states
