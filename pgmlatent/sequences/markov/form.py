"""A hidden Markov model's parameters as one flat vector: where each lies, and its labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.names import escaped
from pgmlatent.core.states import States
from pgmlatent.discrete.dirichlet import draw_log_tables
from pgmlatent.sequences.markov import normals, paths
from pgmlatent.verbs.family import Variables
from pgmlatent.verbs.series import Series

NORMAL_DIMS = {"means": ("state", "column"), "covariances": ("state", "column", "other_column")}
CHAIN_DIMS = {"initial": ("state",), "transition": ("state", "next_state")}
_TAKEN = (*CHAIN_DIMS, *NORMAL_DIMS, "state", "next_state", "column", "other_column", "time")


def dimension_names(columns: Any) -> dict[str, str]:
    return escaped(columns, (*_TAKEN, "sequence", "state_probability", "lower", "upper"))


@dataclass(frozen=True)
class Form:
    """`symbols` has the categorical columns, and `measured` the others.

    Those are one normal block, or with `is_diagonal` a block each. `known` is the states' column.
    """

    noun: ClassVar[str] = "state"
    for_text: ClassVar[str] = 'For categories, use emission="categorical".'

    states: States
    symbols: Mapping[str, States]
    measured: tuple[str, ...]
    is_diagonal: bool
    known: str | None

    @property
    def k(self) -> int:
        return len(self.states)

    @property
    def d(self) -> int:
        return 1 if self.is_diagonal else max(len(self.measured), 1)

    @property
    def n_blocks(self) -> int:
        return len(self.measured) // self.d

    @cached_property
    def row_bounds(self) -> Integers:
        widths = [self.k, *np.repeat([self.k, *map(len, self.symbols.values())], self.k)]
        return np.cumsum([0, *widths])

    @property
    def cut(self) -> int:
        """Where the probabilities end and the normals begin."""
        return int(self.row_bounds[-1])

    @property
    def size(self) -> int:
        return self.cut + self.n_blocks * self.k * (1 + self.d + self.d**2)

    @cached_property
    def column_names(self) -> dict[str, str]:
        return dimension_names([*self.symbols, *self.measured, *filter(None, [self.known])])

    @cached_property
    def dims(self) -> dict[str, tuple[str, ...]]:
        names = [self.column_names[column] for column in self.symbols]
        tables = escaped([f"p_{name}" for name in names], self.column_names.values())
        own = {tables[f"p_{name}"]: ("state", name) for name in names}
        return CHAIN_DIMS | own | (NORMAL_DIMS if self.measured else {})

    @property
    def coords(self) -> dict[str, Any]:
        coords = {self.column_names[column]: list(own) for column, own in self.symbols.items()}
        coords |= {dim: list(self.states) for dim in ("state", "next_state")}
        return coords | {dim: list(self.measured) for dim in ("column", "other_column")}

    def carried(self, flat: Floats, other: "Form") -> Floats | None:
        ours, theirs = ((own.k, own.symbols, own.measured, own.d) for own in (self, other))
        return flat if ours == theirs else None

    def tables(self, flat: Any) -> list[Any]:
        """Views of the initial probabilities, the transitions and each column's table."""
        ends = self.row_bounds[1 :: self.k]
        parts = np.split(flat, ends, axis=-1)[:-1]
        return [
            parts[0],
            *(own.reshape(*flat.shape[:-1], self.k, own.shape[-1] // self.k) for own in parts[1:]),
        ]

    def sizes(self, statistics: Floats) -> Floats:
        """The expected cases of each state."""
        initial, transition, *_ = self.tables(statistics)
        return initial + transition.sum(axis=0)

    def evened(self, statistics: Floats) -> Floats:
        """Averaged over the states."""
        orders = (np.roll(np.arange(self.k), shift) for shift in range(self.k))
        return np.mean([statistics[self.relabelling(order)] for order in orders], axis=0)

    def row_sums(self, entries: Floats) -> Floats:
        """For each entry of the tables, the sum of its row."""
        return np.repeat(np.add.reduceat(entries, self.row_bounds[:-1]), np.diff(self.row_bounds))

    def normals(self, flat: Any) -> tuple[Any, Any, Any]:
        """Views of each normal's three parts: (..., blocks, K), then with d and with (d, d)."""
        d = self.d
        own = flat[..., self.cut :].reshape(*flat.shape[:-1], self.n_blocks, self.k, 1 + d + d * d)
        return own[..., 0], own[..., 1 : 1 + d], own[..., 1 + d :].reshape(*own.shape[:-1], d, d)

    def moments(self, flat: Floats) -> tuple[Floats, Floats]:
        """The means (..., K, columns) and the covariances (..., K, columns, columns)."""
        _, means, roots = self.normals(flat)
        inverse, n = np.linalg.inv(roots), len(self.measured)
        covariances = np.einsum("...gkab,gh->...kgahb", inverse @ inverse.mT, np.eye(self.n_blocks))
        shape = (*flat.shape[:-1], self.k, n)
        return np.moveaxis(means, -3, -2).reshape(shape), covariances.reshape(*shape, n)

    def flattened(self, values: list[Floats]) -> Floats:
        """From the values of `dims`, in order, each with one leading axis."""
        flat = np.zeros((len(values[0]), self.size))
        for view, table in zip(self.tables(flat), values, strict=False):
            view[...] = table
        if self.measured:
            _, means, roots = self.normals(flat)
            shape = (len(flat), self.k, self.n_blocks, self.d)
            means[...] = np.moveaxis(values[-2].reshape(shape), 2, 1)
            blocks = np.einsum("nkgagb->ngkab", values[-1].reshape(*shape, *shape[2:]))
            roots[...] = np.tril(np.linalg.inv(np.linalg.cholesky(blocks)))
        return flat

    def variables(self, flat: Floats) -> Variables:
        values = [*self.tables(flat), *(self.moments(flat) if self.measured else ())]
        return {
            name: (dims, own) for (name, dims), own in zip(self.dims.items(), values, strict=True)
        }

    def frame(self, **columns: Floats) -> pd.DataFrame:
        """From the values of `entries`, a row for each, indexed by parameter, state and level."""
        states, (first, second), keys = self.states, self._pairs, self._table_keys()
        keys += [("mean", state, column) for state in states for column in self.measured]
        names = [(self.measured[a], self.measured[b]) for a, b in zip(first, second, strict=True)]
        for state in states:
            keys += [
                ("variance", state, a) if a == b else ("covariance", state, f"{b}, {a}")
                for a, b in names
            ]
        return pd.DataFrame(
            columns, pd.MultiIndex.from_tuples(keys, names=["parameter", self.noun, "of"])
        )

    def entries(self, flat: Floats) -> Floats:
        """The probabilities, the means and the distinct covariances, along the last axis."""
        if not self.measured:
            return flat
        *tables, means, covariances = (own for _, own in self.variables(flat).values())
        parts = (*tables, means, covariances[(..., *self._pairs)])
        return np.concatenate([own.reshape(*flat.shape[:-1], -1) for own in parts], axis=-1)

    def relabelling(self, order: Integers) -> Integers:
        """The positions to take from a flat vector, so that state i is the old order[i]."""
        places = np.arange(self.size)
        of_normals = places[self.cut :].reshape(self.n_blocks, self.k, 1 + self.d + self.d**2)
        parts = [own[order] for own in self.tables(places)]
        parts[1:2] = [transition[:, order] for transition in parts[1:2]]
        return np.concatenate([own.ravel() for own in (*parts, of_normals[:, order])])

    def simulated(self, flat: Floats, series: Series, rng: np.random.Generator) -> dict[Any, Any]:
        """The states are under the key `known`."""
        rows = flat[: self.k * (1 + self.k)].reshape(-1, self.k)
        path = paths.draw(series.bounds, rows, rng.random(series.n_steps))
        return {self.known: path, **self.emitted(flat, path, rng)}

    def emitted(self, flat: Floats, path: Integers, rng: np.random.Generator) -> dict[str, Any]:
        columns = {
            name: paths.draw_symbols(np.ascontiguousarray(table), path, rng.random(len(path)))
            for name, table in zip(self.symbols, self.tables(flat)[2:], strict=True)
        }
        _, means, roots = self.normals(flat)
        values = rng.standard_normal((self.n_blocks, len(path), self.d))
        for state in range(self.k if self.measured else 0):
            scaled = values[:, path == state] @ np.linalg.inv(roots[:, state]).mT
            values[:, path == state] = means[:, state, None] + scaled
        return columns | dict(zip(self.measured, values.mT.reshape(-1, len(path)), strict=True))

    def draw_approximation(
        self, flat: Floats, saved: Mapping[str, Floats], rng: np.random.Generator, n: int
    ) -> Floats:
        """From Dirichlets and normal-Wisharts, as `approximation` records them."""
        draws = np.empty((n, self.size))
        logs = draw_log_tables(self.row_bounds, saved["concentrations"], rng, n)
        draws[:, : self.cut] = np.exp(logs)
        if self.measured:
            prior = normals.Prior(saved["centres"], saved["units"], *saved["strengths"].tolist())
            for own in draws:
                normals.draw_normals(prior, saved["normals"], rng, own[self.cut :])
        return draws

    def _table_keys(self) -> list[tuple[str, str, str]]:
        keys = [("initial", state, "") for state in self.states]
        for name, levels in (("transition", self.states), *self.symbols.items()):
            keys += [(name, state, level) for state in self.states for level in levels]
        return keys

    @cached_property
    def _pairs(self) -> tuple[Integers, Integers]:
        n = len(self.measured)
        first, second = np.nonzero(np.eye(n) if self.is_diagonal else np.tri(n))
        return first, second


def approximation(concentrations: Floats, prior: normals.Prior, point: Floats) -> dict[str, Floats]:
    of_normals = {"centres": prior.centres, "units": prior.units, "strengths": np.array(prior[2:])}
    return {
        "concentrations": concentrations,
        **({"normals": point, **of_normals} if len(point) else {}),
    }
