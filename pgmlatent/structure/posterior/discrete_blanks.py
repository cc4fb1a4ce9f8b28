"""Redrawing the blanks of a few discrete nodes, given everything else in each row.

A family whose parents stay as they are contributes its drawn table. A family whose parents may
change has its table integrated out, and contributes the predictive probability of a Polya urn that
gains each row in turn. This is sequential imputation (Kong, Liu and Wong, 1994).
"""

from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.compiled import inner_kernel, leaf_kernel
from pgmlatent.structure.counts import fill_cells
from pgmlatent.structure.posterior import blocks
from pgmlatent.structure.posterior.blocks import LARGEST_BLOCK, GraphState
from pgmlatent.structure.posterior.discrete_scores import (
    CompletedTable,
    concentration,
    n_entries,
)

N_URNS = 4 * LARGEST_BLOCK
"""Each node of a block may need counts and their totals, under two graphs."""

_PATTERNS = np.array(sorted(range(1, 2**LARGEST_BLOCK), key=int.bit_count))
_TINY = 1e-100
_FACTORS_PER_RESCALING = 16


class Factors(NamedTuple):
    """The terms of a row's probability that involve the redrawn nodes.

    Factor f reads `tables[slots[f]]`, at `cells[f, row]` for the row as it stands. One more state
    of redrawn node t adds `strides[f, t]` to that position. The first factors are the drawn tables.
    Then come the urns of the current graph and those of the proposed one, each as two factors: its
    counts, and their totals over the child's states.
    """

    tables: Floats
    slots: Integers
    cells: Integers
    strides: Integers


@inner_kernel
def blank_patterns(table: CompletedTable, nodes: Integers) -> Integers:
    """Return, for each row, a mask of those of the nodes that are blank in it."""
    patterns = np.zeros(len(table.weights), np.uint8)
    for t in range(len(nodes)):
        bit, is_blank = np.uint8(1 << t), table.is_blank[nodes[t]]
        for row in range(len(patterns)):
            patterns[row] |= bit if is_blank[row] else np.uint8(0)
    return patterns


@inner_kernel
def rows_with(patterns: Integers, pattern: int) -> Integers:
    rows = np.empty(len(patterns) + 1, np.uint32)
    count = np.uint64(0)
    for row in range(len(patterns)):
        rows[count] = row
        count += np.uint64(patterns[row] == pattern)
    return rows[:count]


@inner_kernel
def add_tables(
    table: CompletedTable,
    graph: GraphState,
    factors: Factors,
    nodes: Integers,
    changed: Integers,
) -> int:
    """Make factors of the drawn tables that involve the nodes, and return how many there are.

    The tables of the `changed` nodes are left out.
    """
    parents, n_parents, count = graph.parents, graph.n_parents, 0
    for child in range(len(n_parents)):
        is_involved = blocks.position(nodes, child) >= 0
        for place in range(n_parents[child]):
            is_involved |= blocks.position(nodes, parents[child, place]) >= 0
        if is_involved and blocks.position(changed, child) < 0:
            _set_factor(table, factors, count, child, blocks.current_family(graph, child), nodes)
            count += 1
    return count


@leaf_kernel
def add_urn(
    table: CompletedTable,
    factors: Factors,
    first: int,
    slot: int,
    family: Integers,
    nodes: Integers,
    rows: Integers,
) -> None:
    """Make two factors from `first` on, of a family's urn that holds the prior and these rows."""
    _set_factor(table, factors, first, slot, family, nodes)
    _set_factor(table, factors, first + 1, slot + 1, family[:-1], nodes)
    entries, size = n_entries(table, family), table.sizes[family[-1]]
    counts, totals, cells = factors.tables[slot], factors.tables[slot + 1], factors.cells[first]
    prior = concentration(table.strength, entries)
    for entry in range(entries):
        counts[entry] = prior
    for row in rows:
        counts[cells[row]] += table.weights[row]
    for configuration in range(entries // size):
        total = 0.0
        for state in range(size):
            total += counts[configuration * size + state]
        totals[configuration] = total


@leaf_kernel
def _set_factor(
    table: CompletedTable, factors: Factors, f: int, slot: int, members: Integers, nodes: Integers
) -> None:
    factors.slots[f] = slot
    fill_cells(table.codes, table.sizes, members, factors.cells[f])
    for t in range(len(nodes)):
        place = blocks.position(members, nodes[t])
        factors.strides[f, t] = n_entries(table, members[place + 1 :]) if place >= 0 else 0


@inner_kernel
def redraw(
    table: CompletedTable,
    factors: Factors,
    n_tables: int,
    n_urns: int,
    nodes: Integers,
    patterns: Integers,
    log_least_ratio: float,
    rng: np.random.Generator,
) -> bool:
    """Draw the nodes' blanks under the proposed graph, and return whether they were kept.

    Let W be the product, over the rows with such a blank, of the probability of the row's other
    cells given the earlier rows. The current graph's W follows the blanks as they stand. The new
    blanks are kept if log(W proposed / W current) exceeds `log_least_ratio`. Without urns the ratio
    is 1, and this is a Gibbs update.
    """
    drawn = np.empty((len(nodes), len(patterns)), np.int16)
    is_present = np.zeros(1 << LARGEST_BLOCK, np.bool_)
    for row in range(len(patterns)):
        is_present[patterns[row]] = True
    log_ratio = 0.0
    # Rows with fewer blanks go first, as they tell the urns more.
    for pattern in _PATTERNS:
        if is_present[pattern]:
            rows = rows_with(patterns, pattern)
            log_ratio += _redraw_rows(
                table, factors, n_tables, n_urns, nodes, pattern, rows, drawn, rng
            )
    if not log_ratio > log_least_ratio:
        return False
    for t in range(len(nodes)):
        is_blank, codes, new = table.is_blank[nodes[t]], table.codes[nodes[t]], drawn[t]
        for row in range(len(patterns)):
            codes[row] = new[row] if is_blank[row] else codes[row]
    return True


@inner_kernel
def _redraw_rows(
    table: CompletedTable,
    factors: Factors,
    n_tables: int,
    n_urns: int,
    nodes: Integers,
    pattern: int,
    rows: Integers,
    drawn: Integers,
    rng: np.random.Generator,
) -> float:
    """Fill `drawn` (nodes, rows) in rows of one pattern, and return their log ratio."""
    tables, slots, cells, codes = factors.tables, factors.slots, factors.cells, table.codes
    sizes, strides = table.sizes, factors.strides
    n_factors = n_tables + 4 * n_urns
    states = _joint_states(table, nodes, pattern)
    n_states = len(states)
    offsets = np.zeros((n_factors, n_states), np.uint64)
    for f in range(n_factors):
        for s in range(n_states):
            for t in range(len(nodes)):
                offsets[f, s] += np.uint64(strides[f, t] * states[s, t])
    shared, weights = np.empty(n_states), np.empty(n_states)
    ratio, log_ratio = 1.0, 0.0
    for row in rows:
        now = np.uint64(0)
        for t in range(len(nodes)):
            if pattern >> t & 1:
                now = now * np.uint64(sizes[nodes[t]]) + np.uint64(codes[nodes[t], row])
        for s in range(n_states):
            shared[s] = 1.0
        for f in range(n_tables):
            if offsets[f, n_states - 1]:
                slot, start = slots[f], cells[f, row] - offsets[f, now]
                for s in range(n_states):
                    shared[s] *= tables[slot, start + offsets[f, s]]
            if (f + 1) % _FACTORS_PER_RESCALING == 0:
                largest = shared.max()
                for s in range(n_states):
                    shared[s] /= largest
        chosen = now
        for is_proposed in range(0 if n_urns else 1, 2):
            first = n_tables + 2 * n_urns * is_proposed
            for s in range(n_states):
                weights[s] = shared[s]
            for f in range(first, first + 2 * n_urns, 2):
                slot, start = slots[f], cells[f, row] - offsets[f, now]
                of_totals, of_parents = slots[f + 1], cells[f + 1, row] - offsets[f + 1, now]
                for s in range(n_states):
                    count = tables[slot, start + offsets[f, s]]
                    weights[s] *= count / tables[of_totals, of_parents + offsets[f + 1, s]]
            total = 0.0
            for s in range(n_states):
                total += weights[s]
                weights[s] = total
            if is_proposed:
                limit = rng.random() * total
                chosen = np.uint64(0)
                for s in range(n_states - 1):
                    chosen += np.uint64(weights[s] <= limit)
            if n_urns:
                ratio = ratio * total if is_proposed else ratio / total
            for f in range(first, first + 2 * n_urns):
                tables[slots[f], cells[f, row] - offsets[f, now] + offsets[f, chosen]] += 1
        for t in range(len(nodes)):
            drawn[t, row] = states[chosen, t]
        if not _TINY < ratio < 1 / _TINY:
            log_ratio += np.log(ratio)
            ratio = 1.0
    return log_ratio + np.log(ratio)


@inner_kernel
def _joint_states(table: CompletedTable, nodes: Integers, pattern: int) -> Integers:
    """List the joint states (states, nodes) of the nodes in `pattern`. The others have state 0."""
    count = 1
    for t in range(len(nodes)):
        if pattern >> t & 1:
            count *= table.sizes[nodes[t]]
    states = np.zeros((count, len(nodes)), np.int64)
    for s in range(1, count):
        carry = 1
        for t in range(len(nodes) - 1, -1, -1):
            if pattern >> t & 1:
                state = states[s - 1, t] + carry
                carry = int(state == table.sizes[nodes[t]])
                states[s, t] = 0 if carry else state
    return states
