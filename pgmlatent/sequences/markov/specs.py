"""Checking what users give a hidden Markov model, and finding its form."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import DataError, LimitError, SpecError, listed
from pgmlatent.core.options import one_of, whole_number
from pgmlatent.core.states import DiscreteColumn, States, find_states, label
from pgmlatent.core.traces import posterior_of
from pgmlatent.discrete.layout import numbered
from pgmlatent.sequences.markov.form import CHAIN_DIMS, NORMAL_DIMS, Form, dimension_names
from pgmlatent.verbs.arrays import as_array, by_labels, checked_covariance
from pgmlatent.verbs.family import read_draws
from pgmlatent.verbs.series import Series

MOST_STATES = 500

_KINDS = ("categorical", "gaussian")
_ROUNDING = 0.0101


@dataclass(frozen=True)
class Spec:
    """`states` is their names or their number. `emission` is one kind, or one for each column."""

    states: States | int
    emission: str | dict[str, str]
    is_diagonal: bool
    known: str | None

    @classmethod
    def of(cls, n_states: Any, states: Any, emission: Any, covariance: str, known: Any) -> Self:
        named = None if states is None else distinct("states", states)
        count = whole_number("n_states", len(named) if named and n_states is None else n_states)
        if named and len(named) != count:
            raise SpecError(f"n_states is {count}, but states names {len(named)}.")
        if count > MOST_STATES:
            raise LimitError(
                f"A hidden Markov model has up to {MOST_STATES} states; got {count:,}."
            )
        if isinstance(emission, Mapping):
            emission = {str(c): one_of("emission", kind, _KINDS) for c, kind in emission.items()}
        else:
            one_of("emission", emission, _KINDS)
        is_diagonal = one_of("covariance", covariance, ("full", "diagonal")) == "diagonal"
        return cls(named or count, emission, is_diagonal, None if known is None else str(known))

    @property
    def k(self) -> int:
        return self.states if isinstance(self.states, int) else len(self.states)

    def split(self, columns: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The categorical columns, and the others."""
        kinds = (
            self.emission
            if isinstance(self.emission, dict)
            else dict.fromkeys(columns, self.emission)
        )
        if odd := sorted(set(kinds) ^ set(columns)):
            raise SpecError(
                f"emission and columns must name the same columns; check {listed(odd)}."
            )
        first, second = (tuple(c for c in columns if kinds[c] == kind) for kind in _KINDS)
        return first, second

    def form(self, states: States | None, symbols: Mapping[str, States], measured: Any) -> Form:
        own = self.states if isinstance(self.states, tuple) else states or numbered(self.k)
        return Form(own, symbols, tuple(measured), self.is_diagonal, self.known)

    def for_data(self, series: Series, like: Form | None) -> Form:
        """Symbols and states come from `like`, or else from the data."""
        categorical, measured = self.split(series.columns)
        given = like.symbols if like else {}
        symbols = {name: given.get(name) or _symbols(series, name) for name in categorical}
        states = like.states if like and like.k == self.k else None
        if self.known is not None:
            column = DiscreteColumn(self.known, series.table.get(self.known))
            if states is None and isinstance(self.states, int):
                states = _named(column, self.k)
        return self.form(states, symbols, measured)

    def for_trace(self, trace: Any, like: Form | None, columns: Any) -> tuple[Form, Floats]:
        """`columns` are those that may be meant by the trace's names."""
        group = posterior_of(trace)
        if "transition" not in getattr(group, "data_vars", ()) or "next_state" not in group.coords:
            raise SpecError("posterior is not the trace of a hidden Markov model.")
        if like is None:
            original = {name: column for column, name in dimension_names(columns).items()}
            fixed = {*CHAIN_DIMS, *NORMAL_DIMS}
            dims = [
                own.dims[-1]
                for name, own in group.data_vars.items()
                if name not in fixed and own.dims[2:3] == ("state",)
            ]
            symbols = {original.get(dim, dim): tuple(map(str, group[dim].values)) for dim in dims}
            measured = map(str, group["column"].values) if "means" in group.data_vars else ()
            states = tuple(map(str, group["state"].values))
            like = self.form(states if len(states) == self.k else None, symbols, measured)
        values = [read_draws(trace, name, dims, like.coords) for name, dims in like.dims.items()]
        return like, like.flattened(values)

    def with_parameters(
        self, columns: tuple[str, ...] | None, given: dict[str, Any]
    ) -> tuple[Self, Form, Floats]:
        """`given` has initial, transition, emissions, means and covariances, or None for each."""
        tables, means = given["emissions"], given["means"]
        if tables is not None and not isinstance(tables, Mapping):
            names = self.split(columns)[0] if columns else ()
            if len(names) != 1:
                raise SpecError(
                    'Give emissions as a table for each column, as in {"symbol": table}.'
                )
            tables = {names[0]: tables}
        tables = {str(name): table for name, table in (tables or {}).items()}
        if columns is None:
            if means is not None and not isinstance(means, pd.DataFrame):
                raise SpecError("Name the columns of the means with columns=, or give a DataFrame.")
            columns = (*tables, *(() if means is None else map(str, means.columns)))
        categorical, measured = self.split(columns)
        needed = [
            "initial",
            "transition",
            *["emissions"] * bool(categorical),
            *["means", "covariances"] * bool(measured),
        ]
        if odd := [name for name, value in given.items() if (value is None) == (name in needed)]:
            raise SpecError(
                f"This model's parameters are {listed(needed)}, all or none; check {listed(odd)}."
            )
        if odd := sorted(set(tables) ^ set(categorical)):
            raise SpecError(f"Give emissions for each categorical column; check {listed(odd)}.")
        symbols = {name: _levels(name, tables[name]) for name in categorical}
        moves = given["transition"]
        states = distinct("states", moves.index) if isinstance(moves, pd.DataFrame) else None
        form = self.form(states if len(states or ()) == self.k else None, symbols, measured)
        own = form.states
        values = [
            checked_probabilities("initial", given["initial"], (own,)),
            checked_probabilities("transition", moves, (own, own)),
            *(
                checked_probabilities(f"emissions of {c!r}", tables[c], (own, symbols[c]))
                for c in symbols
            ),
            *(checked_normals(form, means, given["covariances"]) if measured else ()),
        ]
        spec = replace(self, states=form.states)
        return spec, form, form.flattened([own[None] for own in values])[0]


def distinct(what: str, labels: Any) -> States:
    if isinstance(labels, str | Integral) or not np.iterable(labels):
        raise SpecError(f"{what} must be a list of names; got {labels!r}.")
    names = tuple(map(label, labels))
    if find_states(names, names) != list(range(len(names))) or "" in names or not names:
        raise SpecError(f"{what} must be distinct names; got {listed(names)}.")
    return names


def _symbols(series: Series, name: str) -> States:
    column = DiscreteColumn(name, series.table.get(name))
    try:
        return column.states()
    except DataError:
        problem = f"{len(column.labels):,} distinct values" if any(column.labels) else "no values"
        raise DataError(
            f"Column {name!r} has {problem}, so it is not taken for categories. Use "
            'emission="gaussian" for a measurement, time= or sequence= for those, or columns= to '
            "leave it out. If it does hold categories, make it a pandas Categorical."
        ) from None


def _named(column: DiscreteColumn, count: int) -> States:
    """States that no row is known to have are numbered."""
    seen = column.states() if any(column.labels) else ()
    if len(seen) > count:
        raise DataError(f"Column {column.name!r} has {len(seen)} states, but n_states is {count}.")
    for first in (0, 1):
        if (
            set(seen) <= set(own := tuple(str(first + i) for i in range(count)))
            and len(seen) < count
        ):
            return own
    return (*seen, *(name for name in numbered(2 * count) if name not in seen))[:count]


def _levels(name: str, table: Any) -> States:
    if isinstance(table, pd.DataFrame):
        return distinct(f"The symbols of {name!r}", table.columns)
    return numbered(np.atleast_1d(as_array(f"emissions of {name!r}", table)).shape[-1])


def checked_probabilities(name: str, given: Any, axes: tuple[States, ...]) -> Floats:
    """Rounding in a row's sum is divided out."""
    table = by_labels(name, given, axes)
    sums = table.sum(axis=-1, keepdims=True)
    if not ((abs(sums - 1) <= _ROUNDING).all() and (table >= 0).all()):
        raise SpecError(
            f"Each row of {name} must be non-negative and sum to 1, but their sums are "
            f"{listed(sums.ravel().round(6).tolist())}."
        )
    return table / np.where(abs(sums - 1) < 1e-12, 1, sums)


def checked_normals(form: Form, means: Any, covariances: Any) -> tuple[Floats, Floats]:
    axes, n = (form.states, form.measured), len(form.measured)
    means, covariances = (
        by_labels(name, own, axes[:1])[:, None] if n == 1 == as_array(name, own).ndim else own
        for name, own in (("means", means), ("covariances", covariances))
    )
    if as_array("covariances", covariances).ndim == 2:
        covariances = by_labels("covariances", covariances, axes)[..., None] * np.eye(n)
    covariances = by_labels("covariances", covariances, (*axes, form.measured))
    for state, own in zip(form.states, covariances, strict=True):
        checked_covariance(f"The covariance of {form.noun} {state!r}", own, definite=True)
    if form.is_diagonal and (covariances * (1 - np.eye(n))).any():
        raise SpecError('With covariance="diagonal", covariances must be zero off the diagonal.')
    return by_labels("means", means, axes), covariances
