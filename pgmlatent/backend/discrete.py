"""A discrete network's likelihood in the user's own PyMC model, from its tables by node."""

from collections.abc import Mapping
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pgmlatent.backend.running import using_pytensor
from pgmlatent.backend.user_models import (
    add_likelihood,
    in_order,
    initial_values,
    require_model,
    stacked,
)
from pgmlatent.core.errors import SpecError, listed
from pgmlatent.data.labelled import is_labelled
from pgmlatent.families.discrete.layout import DiscreteLayout
from pgmlatent.graph.graph import known_nodes
from pgmlatent.model.observed import ObservedTable


def add_likelihood_of_tables(
    name: str, table: ObservedTable, tables: Mapping[str, Any]
) -> TensorVariable:
    """Add the table to the current model, and return its total log-likelihood."""
    layout = table.model.layout
    assert isinstance(layout, DiscreteLayout)
    require_model()
    if not isinstance(tables, Mapping):
        raise SpecError("tables must be a dict that gives each node's table.")
    known_nodes(layout.structure, tables)
    if wrong := sorted(set(tables) ^ set(layout.scored)):
        raise SpecError(f"Give a table for every node but the covariates; check {listed(wrong)}.")
    with using_pytensor():
        tensors = {node: _tensor(layout, node, tables[node]) for node in layout.scored}
        layout.checked_tables(next(initial_values(tensors)), rounding=1e-6)
        named = {layout.variable_names[node]: tensor for node, tensor in tensors.items()}
        variable = add_likelihood(name, table, named)
        return pm.logp(variable, pt.constant(table.cells), warn_rvs=False).sum()


def _tensor(layout: DiscreteLayout, node: str, table: Any) -> TensorVariable:
    is_tensor = hasattr(table, "owner")
    if not is_tensor and (is_labelled(table) or not isinstance(table, list | tuple)):
        table = layout.aligned(node, table)
    dims = layout.dims[layout.variable_names[node]]
    axes = [layout.coords[dim] for dim in dims]
    return in_order(stacked(table), dims, axes).astype("float64")
