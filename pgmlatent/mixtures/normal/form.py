"""A mixture's parameters as one flat vector: its weights or sticks, and then its normals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.names import escaped
from pgmlatent.discrete.layout import numbered
from pgmlatent.sequences.markov import form as markov
from pgmlatent.sequences.markov.forward_backward import count_components
from pgmlatent.verbs.family import Variables
from pgmlatent.verbs.series import Series

DIMS = {
    "weights": ("component",),
    "means": ("component", "column"),
    "covariances": ("component", "column", "other_column"),
}


@dataclass(frozen=True)
class Form(markov.Form):
    noun: ClassVar[str] = "component"
    for_text: ClassVar[str] = "Leave it out with columns=, or for categories use latent_class."

    @classmethod
    def of(cls, k: int, columns: tuple[str, ...], is_diagonal: bool) -> Self:
        return cls(numbered(k), {}, columns, is_diagonal, None)

    @cached_property
    def row_bounds(self) -> Integers:
        return np.array([0, self.k])

    @cached_property
    def column_names(self) -> dict[str, str]:
        return escaped(self.measured, (*DIMS, *DIMS["covariances"], "n_components"))

    @cached_property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return dict(DIMS)

    @property
    def coords(self) -> dict[str, Any]:
        columns = list(self.measured)
        return {"component": list(self.states), "column": columns, "other_column": columns}

    def tables(self, flat: Any) -> list[Any]:
        return [flat[..., : self.cut]]

    def weights(self, flat: Floats) -> Floats:
        return flat[..., : self.cut]

    def sizes(self, statistics: Floats) -> Floats:
        return statistics[: self.cut]

    def variables(self, flat: Floats) -> Variables:
        values = (self.weights(flat), *self.moments(flat))
        return {name: (DIMS[name], own) for name, own in zip(DIMS, values, strict=True)}

    def simulated(self, flat: Floats, series: Series, rng: np.random.Generator) -> dict[Any, Any]:
        return self.drawn(flat, series.n_steps, rng)

    def drawn(self, flat: Floats, n: int, rng: np.random.Generator) -> dict[Any, Any]:
        """The components are under the key None."""
        components = rng.choice(self.k, n, p=self.weights(flat))
        return {None: components, **self.emitted(flat, components, rng)}

    def _table_keys(self) -> list[tuple[str, str, str]]:
        return [("weight", component, "") for component in self.states]


@dataclass(frozen=True)
class StickForm(Form):
    """Each component but the last breaks a share v off what is left, and has a row (v, 1 - v)."""

    @cached_property
    def row_bounds(self) -> Integers:
        return 2 * np.arange(self.k)

    def weights(self, flat: Floats) -> Floats:
        sticks, one = flat[..., : self.cut], np.ones((*flat.shape[:-1], 1))
        left = np.concatenate([one, sticks[..., 1::2]], axis=-1).cumprod(axis=-1)
        return left * np.concatenate([sticks[..., ::2], one], axis=-1)

    def sticks(self, weights: Floats) -> Floats:
        """Leading axes are kept."""
        weights = np.maximum(weights, np.finfo(float).tiny)
        tails = weights[..., ::-1].cumsum(axis=-1)[..., ::-1]
        rows = np.stack([weights[..., :-1], tails[..., 1:]], axis=-1) / tails[..., :-1, None]
        return rows.reshape(*weights.shape[:-1], self.cut)

    def sizes(self, statistics: Floats) -> Floats:
        return np.append(statistics[: self.cut : 2], statistics[self.cut - 1])

    def evened(self, statistics: Floats) -> Floats:
        counts = self.normals(even := statistics.copy())[0]
        counts[...] = counts.mean(axis=-1, keepdims=True)
        return even

    def flattened(self, values: list[Floats]) -> Floats:
        return super().flattened([self.sticks(values[0]), *values[1:]])

    def arranged(self, form: Form, statistics: Floats, order: Integers) -> Floats:
        """Statistics with these components of another form's first, and the rest empty."""
        result, sizes = np.zeros(self.size), np.zeros(self.k)
        sizes[: len(order)] = form.sizes(statistics)[order]
        count_components(sizes, result[: self.cut])
        for target, source in zip(self.normals(result), form.normals(statistics), strict=True):
            target[:, : len(order)] = source[:, order]
        return result
