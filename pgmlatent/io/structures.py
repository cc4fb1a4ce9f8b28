"""A posterior over graphs as a JSON record and arrays of floats, which a saved file holds."""

import dataclasses
import math
from typing import Any

import numpy as np

from pgmlatent.core.arrays import Flags, Floats
from pgmlatent.graph import Graph
from pgmlatent.structure.nodes import with_edges
from pgmlatent.structure.posterior.discrete_networks import DiscreteNetworks
from pgmlatent.structure.posterior.gaussian_networks import GaussianNetworks
from pgmlatent.structure.posterior.result import StructurePosterior


def to_record(posterior: StructurePosterior) -> tuple[dict[str, Any], dict[str, Floats]]:
    networks = posterior._networks
    public = [field.name for field in dataclasses.fields(posterior) if field.name[0] != "_"]
    record = {
        "result": StructurePosterior.__name__,
        "fields": {name: getattr(posterior, name) for name in public},
        "graph": str(posterior._empty_graph),
        "nodes": posterior.nodes,
        "network_steps": networks.steps,
        "network_seed": networks.seed,
    }
    arrays = {
        "allowed": posterior._allowed,
        "edges": np.flatnonzero(posterior._arrows),
        "network_edges": np.flatnonzero(networks.arrows),
        "network_parameters": np.concatenate(networks.parameters),
        "network_sizes": np.array([len(values) for values in networks.parameters]),
        **{f"value_{name}": values for name, values in posterior._values.items()},
    }
    return record, {name: values.astype(float) for name, values in arrays.items()}


def from_record(record: dict[str, Any], arrays: dict[str, Floats]) -> StructurePosterior:
    graph, nodes, fields = Graph(record["graph"]), record["nodes"], record["fields"]
    sizes, square = arrays["network_sizes"].astype(np.int64), arrays["allowed"].shape
    kind = GaussianNetworks if fields["score_name"] == "bge" else DiscreteNetworks
    networks = kind(
        with_edges(graph, sorted(nodes)),
        _flags_at(arrays["network_edges"], (len(sizes), *square)),
        np.split(arrays["network_parameters"], sizes.cumsum()[:-1]),
        record["network_steps"],
        record["network_seed"],
    )
    return StructurePosterior(
        **{**fields, "notes": tuple(fields["notes"])},
        _empty_graph=with_edges(graph, nodes),
        _allowed=arrays["allowed"].astype(bool),
        _arrows=_flags_at(arrays["edges"], (*arrays["value_lp"].shape, *square)),
        _values={
            name.removeprefix("value_"): values
            for name, values in arrays.items()
            if name.startswith("value_")
        },
        _networks=networks,
    )


def _flags_at(positions: Floats, shape: tuple[int, ...]) -> Flags:
    flags = np.zeros(math.prod(shape), bool)
    flags[positions.astype(np.int64)] = True
    return flags.reshape(shape)
