"""Checking what users give a hidden Markov model, and finding its layout."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import DataError, LimitError, SpecError, listed
from pgmlatent.core.options import one_of, true_or_false, whole_number
from pgmlatent.data.labelled import LabelledArray, distinct_names, is_labelled
from pgmlatent.data.sequences import SequenceTable
from pgmlatent.data.states import DiscreteColumn, States, numbered
from pgmlatent.families.hidden_markov.layout import (
    CHAIN_DIMS,
    NORMAL_DIMS,
    RATE_DIMS,
    HiddenMarkovLayout,
    dimension_names,
)
from pgmlatent.families.hidden_states.arguments import (
    MOST_STATES,
    checked_normals,
    checked_probabilities,
    checked_rates,
)
from pgmlatent.inference.traces import posterior_of
from pgmlatent.model.traces import read_draws

_KINDS = ("categorical", "gaussian", "count")


@dataclass(frozen=True)
class HiddenMarkovSpec:
    """The options of a hidden Markov model that determine its layout.

    `states` is their names or their number. `emission` is one kind, or one for each column.
    """

    states: States | int
    emission: str | dict[str, str]
    is_diagonal: bool
    known: str | None
    equal_variances: bool

    @classmethod
    def of(
        cls,
        n_states: Any,
        states: Any,
        emission: Any,
        covariance: str,
        known: Any,
        equal_variances: Any,
    ) -> Self:
        """Check the user's options, and build the spec."""
        named = None if states is None else distinct_names("states", states)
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
        is_tied = true_or_false("equal_variances", equal_variances)
        kinds = emission.values() if isinstance(emission, dict) else [emission]
        if is_tied and "gaussian" not in kinds:
            raise SpecError(
                'equal_variances is for Gaussian columns. Leave it out, or use emission="gaussian".'
            )
        known = None if known is None else str(known)
        return cls(named or count, emission, is_diagonal, known, is_tied)

    @property
    def k(self) -> int:
        return self.states if isinstance(self.states, int) else len(self.states)

    def split(self, columns: tuple[str, ...]) -> list[tuple[str, ...]]:
        """Return the categorical columns, the Gaussian ones and the counts."""
        kinds = (
            self.emission
            if isinstance(self.emission, dict)
            else dict.fromkeys(columns, self.emission)
        )
        if mismatched := sorted(set(kinds) ^ set(columns)):
            raise SpecError(
                f"emission and columns must name the same columns; check {listed(mismatched)}."
            )
        return [tuple(c for c in columns if kinds[c] == kind) for kind in _KINDS]

    def layout(
        self,
        states: States | None,
        symbols: Mapping[str, States],
        measured: Any = (),
        counted: Any = (),
    ) -> HiddenMarkovLayout:
        """Return the layout. The states that the user named take precedence over `states`."""
        names = self.states if isinstance(self.states, tuple) else states or numbered(self.k)
        return HiddenMarkovLayout(
            names,
            tuple(measured),
            self.is_diagonal,
            symbols,
            self.known,
            equal_variances=self.equal_variances,
            counted=tuple(counted),
        )

    def for_data(
        self, series: SequenceTable, like: HiddenMarkovLayout | None
    ) -> HiddenMarkovLayout:
        """Return the layout for a table. Symbols and states come from `like`, or else the data."""
        categorical, measured, counted = self.split(series.columns)
        given = like.symbols if like else {}
        symbols = {name: given.get(name) or _symbols(series, name) for name in categorical}
        states = like.states if like and like.k == self.k else None
        if self.known is not None:
            column = DiscreteColumn(self.known, series.table.get(self.known))
            if states is None and isinstance(self.states, int):
                states = _named(column, self.k)
        return self.layout(states, symbols, measured, counted)

    def for_trace(
        self, trace: Any, like: HiddenMarkovLayout | None, columns: Any
    ) -> tuple[HiddenMarkovLayout, Floats]:
        """Return a trace's layout and draws. `columns` are those that its names may stand for."""
        group = posterior_of(trace)
        if "transition" not in getattr(group, "data_vars", ()) or "next_state" not in group.coords:
            raise SpecError("posterior is not the trace of a hidden Markov model.")
        if like is None:
            has_counts = "rates" in group.data_vars
            original = {name: c for c, name in dimension_names(columns, has_counts).items()}
            fixed = {*CHAIN_DIMS, *RATE_DIMS, *NORMAL_DIMS}
            dims = [
                variable.dims[-1]
                for name, variable in group.data_vars.items()
                if name not in fixed and variable.dims[2:3] == ("state",)
            ]
            symbols = {original.get(dim, dim): tuple(map(str, group[dim].values)) for dim in dims}
            measured = map(str, group["column"].values) if "means" in group.data_vars else ()
            counted = map(str, group["count_column"].values) if has_counts else ()
            states = tuple(map(str, group["state"].values))
            like = self.layout(
                states if len(states) == self.k else None, symbols, measured, counted
            )
        return like, read_draws(like, trace).flat

    def with_parameters(
        self, columns: tuple[str, ...] | None, given: dict[str, Any]
    ) -> tuple[Self, HiddenMarkovLayout, Floats]:
        """Check the user's parameters, and return the new spec, the layout and the flat vector.

        `given` has initial, transition, emissions, rates, means and covariances, or None for each.
        """
        tables = given["emissions"]
        if tables is not None and not isinstance(tables, Mapping):
            names = self.split(columns)[0] if columns else ()
            if len(names) != 1:
                raise SpecError(
                    'Give emissions as a table for each column, as in {"symbol": table}.'
                )
            tables = {names[0]: tables}
        tables = {str(name): table for name, table in (tables or {}).items()}
        if columns is None:
            columns = (*tables, *_columns("rates", given), *_columns("means", given))
        categorical, measured, counted = self.split(columns)
        needed = ["initial", "transition"]
        if categorical:
            needed.append("emissions")
        if counted:
            needed.append("rates")
        if measured:
            needed += ["means", "covariances"]
        if mismatched := [
            name for name, value in given.items() if (value is None) == (name in needed)
        ]:
            raise SpecError(
                f"This model's parameters are {listed(needed)}, all or none; "
                f"check {listed(mismatched)}."
            )
        if mismatched := sorted(set(tables) ^ set(categorical)):
            raise SpecError(
                f"Give emissions for each categorical column; check {listed(mismatched)}."
            )
        symbols = {name: _levels(name, tables[name]) for name in categorical}
        transition = given["transition"]
        states = (
            distinct_names("states", transition.index)
            if isinstance(transition, pd.DataFrame)
            else None
        )
        layout = self.layout(
            states if len(states or ()) == self.k else None, symbols, measured, counted
        )
        state_names = layout.states
        values = [
            checked_probabilities("initial", given["initial"], (state_names,)),
            checked_probabilities(
                "transition", transition, (state_names, state_names), ("state", "next_state")
            ),
            *(
                checked_probabilities(
                    f"emissions of {c!r}", tables[c], (state_names, symbols[c]), ("state", c)
                )
                for c in symbols
            ),
            *([checked_rates(layout, given["rates"])] if counted else ()),
            *(checked_normals(layout, given["means"], given["covariances"]) if measured else ()),
        ]
        spec = replace(self, states=layout.states)
        if layout.equal_variances:
            layout.require_tied(values[-1])
        return spec, layout, layout.flatten_in_order([value[None] for value in values])[0]


def _columns(name: str, given: dict[str, Any]) -> tuple[str, ...]:
    """Return the columns that the user's table of means or of rates names."""
    if given[name] is None:
        return ()
    if not isinstance(given[name], pd.DataFrame):
        raise SpecError(f"Name the columns of the {name} with columns=, or give a DataFrame.")
    return tuple(map(str, given[name].columns))


def _symbols(series: SequenceTable, name: str) -> States:
    """Return a categorical column's symbols, or raise `DataError` with advice."""
    column = DiscreteColumn(name, series.table.get(name))
    try:
        return column.states()
    except DataError:
        problem = f"{len(column.labels):,} distinct values" if any(column.labels) else "no values"
        raise DataError(
            f"Column {name!r} has {problem}, so it is not taken for categories. Use "
            'emission="gaussian" for a measurement, emission="count" for a count, time= or '
            "sequence= for those, or columns= to leave it out. If it does hold categories, make it "
            "a pandas Categorical."
        ) from None


def _named(column: DiscreteColumn, count: int) -> States:
    """Return `count` states: those that the column shows, with numbers for the others."""
    seen = column.states() if any(column.labels) else ()
    if len(seen) > count:
        raise DataError(f"Column {column.name!r} has {len(seen)} states, but n_states is {count}.")
    for first in (0, 1):
        numbers = tuple(str(first + i) for i in range(count))
        if set(seen) <= set(numbers) and len(seen) < count:
            return numbers
    return (*seen, *(name for name in numbered(2 * count) if name not in seen))[:count]


def _levels(name: str, table: Any) -> States:
    """Return the symbols of an emission table, from its labels or else its shape."""
    while isinstance(table, list | tuple) and is_labelled(table):
        table = table[0]
    found = LabelledArray.of(f"emissions of {name!r}", table)
    if found.values.ndim == 2:
        found = found.transposed(("state", name))
    if found.labels and found.labels[-1]:
        return distinct_names(f"The symbols of {name!r}", found.labels[-1])
    return numbered(np.atleast_1d(found.values).shape[-1])
