"""From the command line's words to models."""

import os
import re
from pathlib import Path

import pandas as pd

from pgmlatent.cli.options import Table, Words
from pgmlatent.core.errors import LimitError, SpecError, listed, warn
from pgmlatent.discrete.network import DiscreteNetwork, latent_class
from pgmlatent.graph import Graph
from pgmlatent.io.fits import load
from pgmlatent.io.networks import READERS, read_graph, read_network

_MOST_CLASSES = 200
_COUNT_NAMES = {"count", "counts", "freq", "frequency", "weight", "weights"}


def named_graphs(table: Table, models: Words, classes: str | None) -> dict[str, Graph]:
    _, data, weights = table
    graphs = {}
    if classes is not None:
        items = [name for name in data.columns if name != weights]
        if weights is None and (counts := [n for n in items if n.lower() in _COUNT_NAMES]):
            warn(f"Column {listed(counts)} is taken as an item. If it has counts, pass --weights.")
        for count in _class_counts(classes):
            name = f"{count} class" + "es" * (count > 1)
            graphs[name] = latent_class(items, count, name=_free_name(data)).graph
    graphs.update({" ".join(model.split()): _graph(model) for model in models or ()})
    if not graphs:
        raise SpecError("Name a model with --model or --classes.")
    return graphs


def fitted_network(path: Path) -> DiscreteNetwork:
    return load(path).model if path.suffix.lower() == ".nc" else read_network(path)


def assignments(words: Words, network: DiscreteNetwork) -> dict[str, str]:
    """Read NODE=STATE, where either side may itself contain an equals sign."""
    states: dict[str, str] = {}
    for word in words or ():
        splits = [
            (word[: m.start()].strip(), word[m.end() :].strip()) for m in re.finditer("=", word)
        ]
        if not splits:
            raise SpecError(f"Write {word!r} as NODE=STATE.")
        node, state = next((pair for pair in splits if pair[0] in network.states), splits[0])
        if states.setdefault(node, state) != state:
            raise SpecError(f"{node!r} is given two different states.")
    return states


def _class_counts(text: str) -> list[int]:
    counts: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[-\u2013]\s*([0-9]{1,9})\s*)?", part)
        if not found or not 1 <= (low := int(found[1])) <= (high := int(found[2] or low)):
            raise SpecError(f"--classes is a number such as 3, or 1-4, or 2,5; got {text!r}.")
        if high > _MOST_CLASSES:
            raise LimitError(f"--classes goes up to {_MOST_CLASSES}; got {high}.")
        counts += range(low, high + 1)
    return counts


def _free_name(data: pd.DataFrame) -> str:
    name = "latent_class"
    while name in data.columns:
        name += "_"
    return name


def _graph(model: str) -> Graph:
    path = Path(model)
    has_tables = path.suffix.lower() in (".nc", *READERS)
    looks_like_a_file = has_tables or path.suffix.lower() in (".txt", ".dag", ".dot", ".gv")
    # Path.exists would raise on a graph's text that is too long to be a path.
    if not os.path.exists(model) and (">" in model or not looks_like_a_file):  # noqa: PTH110
        return Graph.parse(model)
    return fitted_network(path).graph if has_tables else read_graph(path)
