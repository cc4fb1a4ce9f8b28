"""Decomposable scores of discrete networks, from weighted rows that have no blanks."""

import math

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.compiled import inner_kernel, kernel, leaf_kernel
from pgmlatent.structure.decomposable import DecomposableScore
from pgmlatent.structure.indexed_graph import Nodes

MAX_TABLE = 2**16
BIC, BDEU, K2 = range(3)

_CELLS_PER_CALL = 100_000_000


class CountScore(DecomposableScore):
    """The BIC, BDeu or K2 score of completed discrete data.

    `rows` and `fewer_rows` are each codes (nodes, rows) and weights, with the same total.
    """

    def __init__(
        self,
        rows: tuple[Integers, Floats],
        fewer_rows: tuple[Integers, Floats],
        sizes: Integers,
        rule: int,
        strength: float,
    ) -> None:
        super().__init__(rows[1].sum())
        self._rows = rows
        self._fewer_rows = fewer_rows
        self._sizes = sizes
        self._rule = rule
        self._setting = self.penalty if rule == BIC else strength

    def scores(self, node: int, parent_sets: Integers, *, rough: bool = False) -> Floats:
        codes, weights = self._fewer_rows if rough else self._rows
        families = np.column_stack([parent_sets, np.full(len(parent_sets), node)])
        chunks = np.array_split(families, 1 + len(families) * len(weights) // _CELLS_PER_CALL)
        return np.concatenate(
            [
                _scores(codes, weights, self._sizes, chunk, self._rule, self._setting)
                for chunk in chunks
            ]
        )

    def n_parameters(self, node: int, parents: Nodes) -> int:
        n_configurations = math.prod(int(self._sizes[parent]) for parent in parents)
        return n_configurations * int(self._sizes[node] - 1)

    def fewest_cases(self, node: int) -> float:
        return float(self.counts(np.array([node])).min())

    def counts(self, family: Integers) -> Floats:
        """Return the contingency table of the members of `family`, flattened in C order."""
        codes, weights = self._rows
        shape = self._sizes[family]
        cells = np.ravel_multi_index(tuple(codes[family]), tuple(shape))
        return np.bincount(cells, weights, shape.prod()).astype(float)


@kernel
def _scores(
    codes: Integers, weights: Floats, sizes: Integers, families: Integers, rule: int, setting: float
) -> Floats:
    """Return the local score of each family, or -inf if its table is too large.

    Let N_jk count the cases with parent configuration j and state k, and N_j be their sum over k.
    BIC is sum N_jk log(N_jk / N_j) - `setting` * parameters. The other scores are the sum of log
    Gamma(a + N_jk) / Gamma(a) - log Gamma(r a + N_j) / Gamma(r a) for r states, where a is 1 for K2
    and `setting` / entries for BDeu.

    codes: (nodes, rows); weights: (rows,); sizes: (nodes,); families: (sets, members), the child
    last.
    """
    scores = np.full(len(families), -np.inf)
    cells = np.empty(len(weights), np.uint16)
    counts = np.empty(4 * MAX_TABLE)
    for f in range(len(families)):
        entries = 1.0
        for member in families[f]:
            entries *= sizes[member]
        if entries > MAX_TABLE:
            continue
        _count(codes, weights, sizes, families[f], cells, counts[: 4 * int(entries)])
        states = sizes[families[f, -1]]
        prior = setting / entries if rule == BDEU else 1.0
        score = -setting * (entries - entries / states) if rule == BIC else 0.0
        for first in range(0, int(entries), states):
            total = 0.0
            for cell in range(first, first + states):
                count = counts[4 * cell] + counts[4 * cell + 1]
                count += counts[4 * cell + 2] + counts[4 * cell + 3]
                total += count
                score += _term(count, prior, rule)
            score -= _term(total, prior * states, rule)
        scores[f] = score
    return scores


@inner_kernel
def _count(
    codes: Integers,
    weights: Floats,
    sizes: Integers,
    family: Integers,
    cells: Integers,
    counts: Floats,
) -> None:
    """Fill `counts` (4 * entries,) with the weighted contingency table of a family.

    Each cell has four counters, used in turn, so that a run of equal rows need not wait on one.
    `cells` (rows,) is work space.
    """
    for i in range(len(counts)):
        counts[i] = 0.0
    fill_cells(codes, sizes, family, cells)
    for row in range(len(cells)):
        counts[np.uint64(4 * cells[row] + (row & 3))] += weights[row]


@leaf_kernel
def fill_cells(codes: Integers, sizes: Integers, members: Integers, cells: Integers) -> None:
    """Set `cells` (rows,) to each row's entry in the table of the members, in C order."""
    for row in range(len(cells)):
        cells[row] = 0
    for member in members:
        size = np.uint16(sizes[member])
        column = codes[member]
        for row in range(len(cells)):
            cells[row] = cells[row] * size + column[row]


@inner_kernel
def _term(count: float, prior: float, rule: int) -> float:
    """Return N log N for BIC, and otherwise log Gamma(a + N) - log Gamma(a), with a = `prior`."""
    if count <= 0:
        return 0.0
    return count * np.log(count) if rule == BIC else math.lgamma(prior + count) - math.lgamma(prior)
