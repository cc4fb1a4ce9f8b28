"""Turning a column's values into states, which are strings, and its cells into codes."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Flags, Integers
from pgmlatent.core.errors import DataError, listed
from pgmlatent.data.columns import plain

type States = tuple[str, ...]

MISSING = -1
_UNKNOWN = -2

OTHER_FAMILIES = "use a GaussianNetwork, or mark it [continuous] in a BayesianNetwork"
"""The end of the remedy for a column of measurements."""

# Past these, a column is taken for a measurement or an identifier unless its states are declared.
_MOST_FRACTIONS = 12
_MOST_INTEGERS = 40
_MOST_LABELS = 200
_MOST_UNREPEATED = 9

# A leading zero marks a code, such as a postcode, and not a number.
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")


def label(value: Any) -> str:
    """Return the name of a value as a state. A whole float is written as an integer."""
    if isinstance(value, float | np.floating) and math.isfinite(value) and value == int(value):
        return str(int(value))
    return str(value)


def require_no_infinity(name: str, values: Any) -> None:
    """Refuse the distinct values of a discrete column if they are numbers and one is infinite."""
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise DataError(f"Column {name!r} has an infinite value, which is not a state.")


def numbered(count: int) -> States:
    return tuple(map(str, range(count)))


def _meaning(text: str) -> Decimal | str:
    """Return a key that is equal for all spellings of a state, such as "1" and "1.0"."""
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    return text.lower() if text.lower() in ("true", "false") else text


def find_states(labels: Sequence[str], states: States) -> list[int | None]:
    """Return the position of each label in `states`, matched by spelling or else by value."""
    spelt = {state: code for code, state in enumerate(states)}
    meant = {_meaning(state): code for code, state in enumerate(states)}
    return [spelt.get(text, meant.get(_meaning(text))) for text in labels]


def state_code(node: str, states: States, value: Any) -> int:
    (code,) = find_states([label(value)], states)
    if code is None:
        raise DataError(f"Node {node!r} has no state {value!r}; its states are {listed(states)}.")
    return code


class DiscreteColumn:
    """A column reduced to its distinct values. Rows outside `counted` are ignored."""

    def __init__(self, name: str, column: pd.Series, counted: Flags | None = None) -> None:
        self.name = name
        self.column = column = column if counted is None else column[counted]
        self.is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        self.is_ordered = self.is_categorical and column.array.ordered
        if self.is_categorical:
            self._cells, values = column.array.codes, column.array.categories
        else:
            if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
                column = column.map(label, na_action="ignore")  # Otherwise True would merge with 1.
            self._cells, values = pd.factorize(column.array)
        self.labels = [label(value) for value in values.tolist()]
        require_no_infinity(name, values)

    def states(self, count: int | None = None) -> States:
        """Return the states in the data. If `count` is given, there must be that many."""
        spellings: dict[Decimal | str, list[str]] = {}
        for text in filter(None, self.labels):
            spellings.setdefault(_meaning(text), []).append(text)
        meanings = list(spellings)
        numbers = [meaning for meaning in meanings if isinstance(meaning, Decimal)]
        if not self.is_categorical:
            meanings = [*sorted(numbers), *sorted(m for m in meanings if isinstance(m, str))]
        states = tuple(
            str(int(m)) if isinstance(m, Decimal) and m == int(m) else min(spellings[m])
            for m in meanings
        )
        if count is not None:
            return self._padded(states, count)
        if not states:
            raise DataError(
                f"Column {self.name!r} has no values. Leave it out, mark its node [latent], or "
                'name its states, as in [states="no|yes"].'
            )
        if not self.is_categorical:
            self._refuse_if_not_discrete(len(states), numbers)
        return states

    def codes(self, states: States, rule: str = "") -> Integers:
        """Return each cell's position in `states`, or `MISSING` for a blank.

        Any other value raises `DataError`, with a message that ends in `rule`.
        """
        found = find_states(self.labels, states)
        table = []
        for text, code in zip(self.labels, found, strict=True):
            if not text:
                table.append(MISSING)
            else:
                table.append(_UNKNOWN if code is None else code)
        codes = np.array([*table, MISSING], dtype=np.int16)[self._cells]
        if _UNKNOWN in table and len(rows := np.flatnonzero(codes == _UNKNOWN)):
            rule = rule or (
                f"its states are {listed(states)}. Correct or blank the cell, or name every state "
                "in the graph before fitting."
            )
            raise DataError(
                f"Column {self.name!r} has {self.labels[self._cells[rows[0]]]!r} in row "
                f"{plain(self.column.index[rows[0]])!r}, but {rule}"
            )
        return codes

    def _padded(self, states: States, count: int) -> States:
        if len(states) == count:
            return states
        for first in (1, 0) if states else (0,):
            numbered = tuple(str(first + i) for i in range(count))
            if set(states) <= set(numbered):
                return numbered
        raise DataError(
            f"Node {self.name!r} is declared with {count} states, but its column has "
            f'{len(states)}: {listed(states)}. Name them all, as in [states="low|mid|high"].'
        )

    def _refuse_if_not_discrete(self, n_states: int, numbers: list[Decimal]) -> None:
        is_numeric = len(numbers) == n_states
        is_fractional = is_numeric and any(number != int(number) for number in numbers)
        if is_fractional:
            most = _MOST_FRACTIONS
        elif is_numeric:
            most = _MOST_INTEGERS
        else:
            most = _MOST_LABELS
        unrepeated = n_states > _MOST_UNREPEATED and n_states == (self._cells >= 0).sum()
        if unrepeated or n_states > most:
            is_identifier = not is_fractional and (unrepeated or not is_numeric)
            kind, remedy = (
                ("an ID", "Leave it out")
                if is_identifier
                else ("a continuous measurement", f"Bin it with pandas.cut, {OTHER_FAMILIES}")
            )
            raise DataError(
                f"Column {self.name!r} has {n_states:,} distinct values, so it looks like {kind} "
                f"and not a discrete variable. {remedy}. If those are its states, declare "
                f"[states={n_states}] or make it a pandas Categorical."
            )

    def filled(self, codes: Integers, states: States) -> pd.Series:
        """Return the column with its blanks set to these states, spelt like its other cells."""
        column, blank = self.column, self.codes(states) == MISSING
        if not blank.any():
            return column
        values = np.array([self._native(state) for state in states], dtype=object)
        if self.is_categorical:
            originals = column.array.categories
        else:
            originals = column.iloc[
                np.unique(self._cells, return_index=True)[1][-len(self.labels) :]
            ]
        for text, value, code in zip(
            self.labels, originals, find_states(self.labels, states), strict=False
        ):
            if text and code is not None:
                values[code] = value
        cells = np.where(blank, values[codes], column.to_numpy(dtype=object))
        result = pd.Series(cells, index=column.index, name=column.name, dtype=object)
        if self.is_categorical:
            categories = list(dict.fromkeys([*originals, *cells[blank]]))
            return result.astype(pd.CategoricalDtype(categories, column.array.ordered))
        if column.dtype.kind in "biuf" and any(isinstance(value, str) for value in values):
            return result.infer_objects()
        return result.astype(column.dtype) if self.labels else result.infer_objects()

    def _native(self, state: str) -> Any:
        """Convert a state to a number or a boolean, if the column holds those."""
        dtype = self.column.array.categories.dtype if self.is_categorical else self.column.dtype
        if pd.api.types.is_object_dtype(dtype) and not self.is_categorical:
            dtype = self.column.dropna().infer_objects().dtype
        meaning = _meaning(state)
        if dtype.kind in "iuf" and isinstance(meaning, Decimal):
            return int(meaning) if meaning == int(meaning) else float(meaning)
        if dtype.kind == "b" and meaning in ("true", "false"):
            return meaning == "true"
        return state
