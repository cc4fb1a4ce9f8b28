"""The BDeu and K2 scores of a completed discrete table."""

from typing import NamedTuple

import numpy as np

from pgmlatent.core import elementary
from pgmlatent.core.arrays import Flags, Floats, Integers
from pgmlatent.core.compiled import inner_kernel, leaf_kernel
from pgmlatent.structure.counts import MAX_TABLE, fill_cells


class CompletedTable(NamedTuple):
    """A discrete table whose blanks are filled in, and its Dirichlet prior.

    `codes` and `is_blank` have shape (nodes, rows), and `has_blanks` (nodes,). A row with a blank
    has a weight of 1. `strength` (1,) is BDeu's equivalent sample size, or 0 for K2. `tally`
    (MAX_TABLE,) is work space, which is all zeros between calls.
    """

    codes: Integers
    is_blank: Flags
    has_blanks: Flags
    weights: Floats
    sizes: Integers
    strength: Floats
    tally: Floats


@leaf_kernel
def n_entries(table: CompletedTable, members: Integers) -> int:
    """Return the number of joint states of the members, or any number above `MAX_TABLE`."""
    entries = 1
    for member in members:
        entries = min(entries * table.sizes[member], MAX_TABLE + 1)
    return entries


@leaf_kernel
def concentration(strength: Floats, entries: int) -> float:
    """Return the prior's count in each entry of a table of this size."""
    return strength[0] / entries if strength[0] else 1.0


@inner_kernel
def add_local_scores(
    table: CompletedTable, family: Integers, optional: Integers, rows: Integers, scores: Floats
) -> None:
    """Add to each finite `scores[mask]` the family's score on these rows, with more parents.

    The mask picks those parents from `optional`. A table that is too large scores -inf.

    Let N_jk count the cases with parent configuration j and state k, and N_j be their sum over the
    r states. With a concentration of a, the score is the sum of log Gamma(a + N_jk) / Gamma(a) less
    the sum of log Gamma(r a + N_j) / Gamma(r a).
    """
    sizes, tally = table.sizes, table.tally
    possible = n_masks = 0
    for mask in range(len(scores)):
        if scores[mask] > -np.inf:
            possible |= mask
            n_masks += 1
    members = np.empty(len(optional) + len(family), np.int64)
    n_members = 0
    for j in range(len(members)):
        if j >= len(optional) or possible >> j & 1:
            members[n_members] = optional[j] if j < len(optional) else family[j - len(optional)]
            n_members += 1
    kept, weights = _merged(table, members[:n_members], rows)

    # The last two lines are for the configuration of the fixed parents, and for the child.
    codes = np.zeros((len(optional) + 2, len(kept)), np.uint16)
    for j in range(len(optional)):
        if possible >> j & 1:
            _append(codes[j], 0, table.codes[optional[j]], kept)
    for parent in family[:-1]:
        _append(codes[-2], sizes[parent], table.codes[parent], kept)
    _append(codes[-1], 0, table.codes[family[-1]], kept)

    # The arguments of log Gamma are gathered for all the masks, as one long loop is much faster.
    arguments = np.empty(n_masks * 2 * (len(kept) + 1) + 1)
    bounds = np.zeros((len(scores), 3), np.int64)
    cells = np.empty(len(kept), np.uint16)
    size, fewest, end = sizes[family[-1]], n_entries(table, family), 0
    for mask in range(len(scores)):
        if scores[mask] == -np.inf:
            continue
        entries = fewest
        _extend(cells, 0, codes, len(optional))
        for j in range(len(optional)):
            if mask >> j & 1:
                entries *= sizes[optional[j]]
                _extend(cells, sizes[optional[j]], codes, j)
        if entries > MAX_TABLE:
            scores[mask] = -np.inf
            continue
        prior = concentration(table.strength, entries)
        middle = _list_counts(tally, cells, weights, prior * size, arguments, end)
        _extend(cells, size, codes, len(optional) + 1)
        bounds[mask, 0], bounds[mask, 1] = end, middle
        bounds[mask, 2] = end = _list_counts(tally, cells, weights, prior, arguments, middle)
    logs = elementary.log_gamma(arguments[:end])
    for mask in range(len(scores)):
        if scores[mask] > -np.inf:
            scores[mask] += _sum_of_ratios(logs, bounds[mask, 1], bounds[mask, 2])
            scores[mask] -= _sum_of_ratios(logs, bounds[mask, 0], bounds[mask, 1])


@inner_kernel
def _merged(table: CompletedTable, members: Integers, rows: Integers) -> tuple[Integers, Floats]:
    """Return one of the rows for each joint state of the members that occurs, and its count."""
    tally, of_rows = table.tally, table.weights
    weights = np.empty(len(rows))
    if n_entries(table, members) > MAX_TABLE:
        for i in range(len(rows)):
            weights[i] = of_rows[rows[i]]
        return rows, weights
    cells = np.empty(len(of_rows), np.uint16)
    fill_cells(table.codes, table.sizes, members, cells)
    kept = np.empty(len(rows), np.uint32)
    count = np.uint64(0)
    for row in rows:
        kept[count] = row
        count += np.uint64(tally[cells[row]] == 0)
        tally[cells[row]] += of_rows[row]
    for i in range(count):
        weights[i] = tally[cells[kept[i]]]
        tally[cells[kept[i]]] = 0
    return kept[:count], weights[:count]


@leaf_kernel
def _append(cells: Integers, size: int, column: Integers, rows: Integers) -> None:
    """Set each cell to `size` times itself, plus the column's code in its row."""
    for i in range(len(cells)):
        cells[i] = cells[i] * size + column[rows[i]]


@leaf_kernel
def _extend(cells: Integers, size: int, codes: Integers, line: int) -> None:
    """Set each cell to `size` times itself, plus its code in a line of `codes`."""
    factor, added = np.uint16(size), codes[line]
    for i in range(len(cells)):
        cells[i] = cells[i] * factor + added[i]


@leaf_kernel
def _list_counts(
    tally: Floats, cells: Integers, weights: Floats, prior: float, arguments: Floats, start: int
) -> int:
    """Write `prior` at `start`, then it plus each filled cell's count. Return where they end."""
    for i in range(len(cells)):
        tally[cells[i]] += weights[i]
    arguments[start] = prior
    end = np.uint64(start + 1)
    for cell in cells:
        arguments[end] = prior + tally[cell]
        end += np.uint64(tally[cell] > 0)
        tally[cell] = 0
    return int(np.int64(end))


@leaf_kernel
def _sum_of_ratios(logs: Floats, start: int, end: int) -> float:
    """Return the sum of logs[i] - logs[start] from `start` up to `end`."""
    total = 0.0
    for value in logs[start:end]:
        total += value - logs[start]
    return total
