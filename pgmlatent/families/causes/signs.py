"""A table of binary signs, checked and encoded."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Flags, Integers
from pgmlatent.core.errors import DataError, LimitError, SpecError, listed
from pgmlatent.core.options import as_names
from pgmlatent.data.checks import check_cells, check_weights, remaining_columns
from pgmlatent.data.columns import Columns
from pgmlatent.data.observations import Observations
from pgmlatent.data.states import DiscreteColumn, find_states
from pgmlatent.inference.traces import MOST_VALUES, TraceCases

ABSENT, PRESENT, BLANK = range(3)
"""The kinds of a cell."""

_SPELLINGS = ("0", "1", "false", "true", "no", "yes", "n", "y")
_RULE = (
    "a sign is 0 or 1, true or false, yes or no, or y or n. Recode the column, leave it out or, if "
    "that marks a missing cell, read the file with missing=."
)


class SignColumn:
    """A column of one binary sign, however it is spelt. Rows outside `counted` are ignored."""

    def __init__(self, name: str, cells: pd.Series, counted: Flags | None = None) -> None:
        self._column = DiscreteColumn(
            name, cells.astype(float) if cells.isna().all() else cells, counted
        )
        labels = self._column.labels
        found = find_states([text.strip().lower() for text in labels], _SPELLINGS)
        places = {
            text: spelling
            for text, spelling in zip(labels, found, strict=True)
            if spelling is not None
        }
        # A value that the column does not show is spelt in the manner of one that it does.
        shown, first = next(iter(places.items()), ("0", 0))
        recase = str.lower
        if shown.isupper():
            recase = str.upper
        elif shown.istitle():
            recase = str.title
        for spelling in sorted({first, first ^ 1} - {*places.values()}):
            places[recase(_SPELLINGS[spelling])] = spelling
        self._states = tuple(places)
        self._kinds = [spelling % 2 for spelling in places.values()]

    def kinds(self) -> Integers:
        """Return `ABSENT`, `PRESENT` or `BLANK` for each row."""
        return np.array([*self._kinds, BLANK], np.uint8)[self._column.codes(self._states, _RULE)]

    def filled(self, is_present: Flags) -> pd.Series:
        """Return the column with its blanks filled in, in the spelling of its other cells."""
        codes = np.where(is_present, self._kinds.index(1), self._kinds.index(0))
        return self._column.filled(codes, self._states)


@dataclass(frozen=True, eq=False)
class SignCases:
    """The encoded signs of the rows that have any value.

    `by_row` (signs, rows) has the kind of each cell, in the rows that have a value.
    """

    signs: tuple[str, ...]
    by_row: Integers
    rows: TraceCases

    @cached_property
    def kinds(self) -> Integers:
        """The kind of each cell, of shape (signs, cases), where a row of weight w is w cases."""
        return self.by_row[:, self.rows.rows]


def sign_names(names: str | Iterable[str]) -> tuple[str, ...]:
    signs = as_names(names)
    if not signs or "" in signs:
        raise SpecError("There must be one sign or more, and each needs a name.")
    if len(set(signs)) < len(signs):
        repeated = pd.Index(signs)[pd.Index(signs).duplicated()].unique()
        raise SpecError(f"The signs name {listed(repeated)} more than once.")
    return signs


def read_kinds(
    data: pd.DataFrame,
    signs: tuple[str, ...],
    counted: Flags | None = None,
    ignore: Collection[str] = (),
) -> Integers:
    """Return the kind of each cell, of shape (signs, rows). The signs to `ignore` are blank."""
    columns = Columns(data)
    check_cells(columns, ())  # Any code for a missing cell is refused, as it is not a sign.
    n_rows = len(columns.data) if counted is None else counted.sum()
    kinds = np.full((len(signs), n_rows), BLANK, np.uint8)
    for position, sign in enumerate(signs):
        if sign not in ignore:
            kinds[position] = SignColumn(sign, columns.get(sign), counted).kinds()
    return kinds


def encode(data: pd.DataFrame, signs: tuple[str, ...] | None, weights: str | None) -> SignCases:
    """Check and encode a table. By default the signs are all the columns but the weights."""
    table = Columns(data)
    data, counts = table.data, table.weights(weights, signs or (), whole=True)
    if signs is None:
        signs = remaining_columns(table, (), weights)
        if "" in signs:
            raise DataError("Each column of signs needs a name.")
    check_weights(table, signs, weights)
    if (n_cells := counts.sum() * len(signs)) >= MOST_VALUES:
        raise LimitError(
            f"The cases have {n_cells:,.0f} cells, and must have fewer than {MOST_VALUES:,}. Take "
            "a sample of them."
        )
    kinds = read_kinds(data, signs, counts > 0)
    index = data.index[counts > 0]
    has_value = (kinds != BLANK).any(axis=0)
    kinds = kinds[:, has_value]
    columns = dict(zip(signs, np.where(kinds == BLANK, np.nan, kinds), strict=True))
    observations = Observations(columns, counts[counts > 0][has_value], index[has_value])
    return SignCases(signs, kinds, TraceCases(observations))
