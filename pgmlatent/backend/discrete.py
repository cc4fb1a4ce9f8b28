"""A discrete network as a PyMC model, or as one term of the user's own."""

from collections.abc import Mapping
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RNGConsumerOp

from pgmlatent.backend.circuit_op import CircuitLikelihood
from pgmlatent.backend.dirichlet_rows import dirichlet_rows
from pgmlatent.backend.running import quietly
from pgmlatent.core.errors import SpecError, listed
from pgmlatent.discrete.layout import Layout
from pgmlatent.discrete.learning import Learner
from pgmlatent.discrete.traces import TraceNames
from pgmlatent.graph.graph import known_nodes


def network_model(learner: Learner, *, views: bool = True) -> pm.Model:
    layout, names = learner.layout, TraceNames(learner.layout.structure)
    with pm.Model(coords=names.coords(layout, layout.nodes), model=None) as model:
        flat = dirichlet_rows("tables", learner.prior)
        for node in layout.scored if views else ():
            table = flat[layout.spans[node]].reshape(layout.shape(node))
            pm.Deterministic(names.variable[node], table, dims=names.dims(layout.family(node)))
        pm.Potential("rows", CircuitLikelihood().of(flat, learner.engine.circuit))
    return model


def add_likelihood(name: str, learner: Learner, tables: Mapping[str, Any]) -> TensorVariable:
    layout = learner.layout
    if pm.Model.get_context(error_if_none=False) is None:
        raise SpecError("Call pymc_likelihood inside a model, as in `with pm.Model():`.")
    if not isinstance(tables, Mapping):
        raise SpecError("tables must be a dict that gives each node's table.")
    known_nodes(layout.structure, tables)
    if wrong := sorted(set(tables) ^ set(layout.scored)):
        raise SpecError(f"Give a table for every node but the covariates; check {listed(wrong)}.")
    tensors = {node: _tensor(layout, node, tables[node]) for node in layout.scored}
    _check_at_the_start(layout, tensors)
    flat = pt.concatenate([table.ravel() for table in tensors.values()])
    return pm.Potential(name, CircuitLikelihood().of(flat, learner.engine.circuit))


def _tensor(layout: Layout, node: str, table: Any) -> TensorVariable:
    if not hasattr(table, "owner") and not isinstance(table, list | tuple):
        table = layout.aligned(node, table)
    return pt.as_tensor(table).astype("float64")


def _check_at_the_start(layout: Layout, tensors: Mapping[str, TensorVariable]) -> None:
    """The kernel trusts its tables, and rows that do not sum to one would give a wrong answer."""
    model = pm.modelcontext(None)
    outputs = model.replace_rvs_by_values(list(tensors.values()))
    if any(isinstance(v.owner and v.owner.op, RNGConsumerOp) for v in ancestors(outputs)):
        raise SpecError("A table is random, but not a variable of this model. Give it a name.")
    with quietly(interpreted=True):
        start = model.initial_point(random_seed=0)
        evaluate = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
    values = dict(zip(tensors, evaluate(start), strict=True))
    layout.flatten(values, rounding=1e-6)
