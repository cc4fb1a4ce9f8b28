"""A conditional random field's features and its parameters as one flat vector."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.errors import SpecError
from pgmlatent.core.names import escaped
from pgmlatent.data.states import States
from pgmlatent.families.markov_network.layout import potential_names
from pgmlatent.model.protocols import UNLIKE_START, ParameterLayout

INTERCEPT = "(intercept)"
MOST_PARAMETERS = 20_000_000

type Levels = Mapping[str, States | None]
"""For each input, its categories, or None if it is a number."""


@dataclass(frozen=True)
class ConditionalFieldLayout(ParameterLayout):
    """The flat parameters: coefficients (features, states) per label, then a table per edge.

    A chain has one label, and `edges` None.
    """

    states: Mapping[str, States]
    edges: tuple[tuple[str, str], ...] | None
    levels: Levels
    has_intercept: bool

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.states)

    @property
    def pairs(self) -> tuple[tuple[str, str], ...]:
        """The pairs of labels that interact. A chain's one label is paired with itself."""
        if self.edges is None:
            return ((self.labels[0], self.labels[0]),)
        return self.edges

    @cached_property
    def widths(self) -> Integers:
        """The number of states of each label."""
        return np.array([len(states) for states in self.states.values()])

    @cached_property
    def features(self) -> list[str]:
        """The names of the features: any intercept, and then each number or category."""
        names = [INTERCEPT] if self.has_intercept else []
        for name, levels in self.levels.items():
            names += [name] if levels is None else [f"{name}={level}" for level in levels]
        return names

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """The shape of each label's coefficients, and then of each pair's table."""
        pair_shapes = [(len(self.states[a]), len(self.states[b])) for a, b in self.pairs]
        return [(len(self.features), int(width)) for width in self.widths] + pair_shapes

    @property
    def size(self) -> int:
        return sum(a * b for a, b in self.shapes)

    @property
    def n_parameters(self) -> int:
        """The number of parameters, less those that only shift a table or repeat an effect."""
        categorical = [levels for levels in self.levels.values() if levels is not None]
        has_constant = self.has_intercept or bool(categorical)
        rank = len(self.features) - self.has_intercept - len(categorical) + has_constant
        count = rank * int((self.widths - 1).sum())
        pair_shapes = self.shapes[len(self.widths) :]
        if self.edges is None:
            return count + pair_shapes[0][0] ** 2 - 1
        linked = {label for edge in self.edges for label in edge}
        if not has_constant:
            count += sum(len(self.states[label]) - 1 for label in linked)
        return count + sum((a - 1) * (b - 1) for a, b in pair_shapes)

    @cached_property
    def column_names(self) -> dict[str, str]:
        return escaped(
            self.labels, ("feature", "coefficients", "transition", "state", "next_state")
        )

    @cached_property
    def dims(self) -> dict[str, tuple[str, ...]]:
        if self.edges is None:
            return {"coefficients": ("feature", "state"), "transition": ("state", "next_state")}
        columns = self.column_names
        names = escaped(
            [f"coefficients_{columns[label]}" for label in self.labels], columns.values()
        )
        dims: dict[str, tuple[str, ...]] = {
            names[f"coefficients_{columns[label]}"]: ("feature", columns[label])
            for label in self.labels
        }
        tables = zip(potential_names(self.edges, columns.values()), self.edges, strict=True)
        return dims | {name: (columns[a], columns[b]) for name, (a, b) in tables}

    @cached_property
    def coords(self) -> dict[str, Any]:
        if self.edges is None:
            states = {dim: list(self.states[self.labels[0]]) for dim in self.dims["transition"]}
        else:
            states = {
                self.column_names[label]: list(values) for label, values in self.states.items()
            }
        return {"feature": self.features, **states}

    def converted(self, flat: Floats, target: "ConditionalFieldLayout") -> Floats:
        """Return the parameters for `target`, in which any further features start at zero."""
        places = pd.Index(target.features).get_indexer(self.features)
        if (list(self.states.items()), self.edges) != (list(target.states.items()), target.edges):
            raise SpecError(UNLIKE_START)
        if (places < 0).any():
            raise SpecError(UNLIKE_START)
        result = np.zeros(target.size)
        for i, (old, new) in enumerate(zip(self.tables(flat), target.tables(result), strict=True)):
            new[places if i < len(self.labels) else slice(None)] = old
        return result

    def tables(self, flat: Any) -> list[Any]:
        """Return a view of each table in `shapes`. Leading axes are kept."""
        result = []
        start = 0
        for a, b in self.shapes:
            end = start + a * b
            result.append(flat[..., start:end].reshape((*flat.shape[:-1], a, b)))
            start = end
        return result

    def variables(self, flat: Any, xp: Any = np) -> dict[str, Any]:
        return dict(zip(self.dims, self.tables(flat), strict=True))

    def frame(self, flat: Floats) -> pd.DataFrame:
        coords, names = self.coords, ["parameter", "given", "state"]
        parts = [
            pd.MultiIndex.from_product([[name], coords[rows], coords[columns]], names=names)
            for name, (rows, columns) in self.dims.items()
        ]
        return pd.DataFrame({"estimate": flat}, parts[0].append(parts[1:]))


def levels_of(features: Iterable[str], columns: Iterable[str]) -> Levels:
    """Recover the levels from the names of the features, and the columns they may come from."""
    levels: dict[str, Any] = {}
    names = sorted(columns, key=len, reverse=True)
    for feature in features:
        if feature == INTERCEPT:
            continue
        owner = next(
            (n for n in names if f"{feature}=".startswith(f"{n}=")), feature.partition("=")[0]
        )
        if owner == feature:
            levels[owner] = None
        else:
            levels.setdefault(owner, []).append(feature[len(owner) + 1 :])
    return {name: None if values is None else tuple(values) for name, values in levels.items()}
