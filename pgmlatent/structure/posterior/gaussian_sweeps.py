"""A sweep of the sampler of Gaussian graphs: the regressions, the blanks, and then the edges.

The prior is the normal-Wishart behind the BGe score (Geiger and Heckerman, 2002), as corrected by
Kuipers, Moffa and Heckerman (2014). With an equivalent sample size of m and n nodes it has a mean
of zero, m + n + 1 degrees of freedom and a scale of t I, where t = m^2 / (m + 1). A node with l
parents then has an error variance v ~ InverseGamma((m + l + 2) / 2, t / 2), an intercept
~ Normal(0, v / m), and slopes ~ Normal(0, v / t).
"""

from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Flags, Floats, Integers
from pgmlatent.core.compiled import inner_kernel, kernel, leaf_kernel
from pgmlatent.core.triangular import solve_transposed
from pgmlatent.structure.posterior import blocks
from pgmlatent.structure.posterior.blocks import GraphState

_STEP_OF_A_HIDDEN_NODE = 0.5
_ROUNDING = 1e-15


class CompletedValues(NamedTuple):
    """A numeric table whose blanks are filled in, and its prior.

    `values` (rows, nodes + 1) has the cases with a blank, and a last column of ones. `fixed` is
    diag(t, ..., t, m) plus the scatter matrix of the other cases, and `scatter` adds that of
    `values`. With l parents, `degrees[l]` is m + l + 2 plus the number of cases, and
    `constants[l]` the part of the score that depends on nothing else. `hidden` lists the nodes that
    are blank in every case.
    """

    values: Floats
    is_blank: Flags
    fixed: Floats
    scatter: Floats
    degrees: Floats
    constants: Floats
    hidden: Integers


@kernel
def sweep(
    table: CompletedValues, graph: GraphState, n_sweeps: int, rng: np.random.Generator
) -> float:
    """Run some sweeps, and return the log marginal likelihood of the completed table."""
    for _ in range(n_sweeps):
        if len(table.values):
            _update_blanks(table, draw_regressions(table, graph, rng), rng)
            for node in table.hidden:
                _update_units(table, graph, node, rng)
        blocks.reverse_covered_edges(graph, rng)
        for _ in range(blocks.BLOCKS_PER_NODE * len(graph.n_parents)):
            _update_edges(table, graph, blocks.choose_block(graph, rng), rng)
    return _score(table, graph)


@kernel
def draw_regressions(table: CompletedValues, graph: GraphState, rng: np.random.Generator) -> Floats:
    """Draw each node's regression given the completed table, with shape (nodes, nodes + 2).

    A row has the node's slopes on all the nodes, its intercept and its error variance.
    """
    n = len(graph.n_parents)
    regressions, root = np.zeros((n, n + 2)), np.empty((n + 1, n + 1))
    for node in range(n):
        family = blocks.current_family(graph, node)
        last = len(family)
        _factor(table.scatter, family, root)
        variance = root[last, last] ** 2 / (2 * rng.standard_gamma(table.degrees[last - 1] / 2))
        coefficients = np.empty(last)
        for i in range(last):
            coefficients[i] = root[last, i] + np.sqrt(variance) * rng.standard_normal()
        solve_transposed(root, coefficients)
        for i in range(last):
            regressions[node, family[i - 1] if i else n] = coefficients[i]
        regressions[node, n + 1] = variance
    return regressions


@inner_kernel
def _update_blanks(table: CompletedValues, regressions: Floats, rng: np.random.Generator) -> None:
    """Draw each row's blanks jointly given its other cells, and recompute the scatter matrix.

    A row x, with its 1, has a log density of -x' K x / 2 up to a constant. So its blanks b have
    the precision K_bb, and the mean -K_bb^-1 K_bo x_o.
    """
    values, is_blank, scatter, fixed = table.values, table.is_blank, table.scatter, table.fixed
    n = len(regressions)
    precision = np.zeros((n + 1, n + 1))
    for node in range(n):
        regressions[node, node] = -1.0  # The row now maps a case to minus its error.
        for i in range(n + 1):
            if regressions[node, i]:
                weight = regressions[node, i] / regressions[node, n + 1]
                for j in range(n + 1):
                    precision[i, j] += weight * regressions[node, j]
    for i in range(n + 1):
        for j in range(n + 1):
            scatter[i, j] = fixed[i, j]
    blanks, root, drawn = np.empty(n, np.int64), np.empty((n, n)), np.empty(n)
    for row in range(len(values)):
        count = 0
        for node in range(n):
            blanks[count] = node
            if is_blank[row, node]:
                values[row, node] = 0.0
                count += 1
        for i in range(count):
            total = 0.0
            for j in range(n + 1):
                total -= precision[blanks[i], j] * values[row, j]
            for j in range(i + 1):
                root[i, j] = precision[blanks[i], blanks[j]]
            _factor_row(root, i, _ROUNDING * root[i, i])
            for j in range(i):
                total -= root[i, j] * drawn[j]
            drawn[i] = total / root[i, i]
        for i in range(count):
            drawn[i] += rng.standard_normal()
        solve_transposed(root, drawn[:count])
        for i in range(count):
            values[row, blanks[i]] = drawn[i]
        for i in range(n + 1):
            value = values[row, i]
            for j in range(n + 1):
                scatter[i, j] += value * values[row, j]


@inner_kernel
def _update_units(
    table: CompletedValues, graph: GraphState, node: int, rng: np.random.Generator
) -> None:
    """Take a Metropolis step that rescales or shifts a hidden node's whole column.

    Only the prior fixes those units, and updates of single cells would barely move them.
    """
    values, scatter, fixed = table.values, table.scatter, table.fixed
    n = len(graph.n_parents)
    step = _STEP_OF_A_HIDDEN_NODE * rng.standard_normal()
    factor, shift = (np.exp(step), 0.0) if rng.random() < 0.5 else (1.0, step)
    before, old = _score(table, graph), scatter[node].copy()
    for j in range(n + 1):
        total = 0.0
        for row in range(len(values)):
            moved = factor * values[row, node] + shift
            total += moved * (moved if j == node else values[row, j])
        scatter[node, j] = scatter[j, node] = fixed[node, j] + total
    log_ratio = _score(table, graph) - before + len(values) * np.log(factor)
    if np.log(rng.random()) < log_ratio:
        for row in range(len(values)):
            values[row, node] = factor * values[row, node] + shift
    else:
        for j in range(n + 1):
            scatter[node, j] = scatter[j, node] = old[j]


@inner_kernel
def _update_edges(
    table: CompletedValues, graph: GraphState, block: Integers, rng: np.random.Generator
) -> None:
    """Draw the edges inside a block, given the completed table."""
    scores = blocks.log_priors(graph, block)
    for i in range(len(block)):
        _add_local_scores(table, blocks.family_with(graph, block, i, 0)[:-1], block, i, scores[i])
    old = blocks.current_masks(graph, block)
    new = blocks.draw_masks(graph, block, scores, 1.0, rng)
    for i in range(len(block)):
        if new[i] != old[i]:
            blocks.set_family(graph, blocks.family_with(graph, block, i, new[i]))


@inner_kernel
def _score(table: CompletedValues, graph: GraphState) -> float:
    """Return the log marginal likelihood of the completed table, given any covariates."""
    score = np.zeros(1)
    for node in range(len(graph.n_parents)):
        if graph.is_scored[node]:
            family = blocks.current_family(graph, node)
            _add_local_scores(table, family[:-1], family[-1:], 0, score)
    return float(score[0])


@inner_kernel
def _add_local_scores(
    table: CompletedValues, parents: Integers, block: Integers, child: int, scores: Floats
) -> None:
    """Add to each finite `scores[mask]` the score of the block's node `child`.

    It has these `parents` outside the block, and those inside that the mask picks. With R for the
    scatter matrix about the posterior mean, v for the node and p for its l parents, the score is
    constants[l] - log |R_pp| / 2 - degrees[l] log(R_vv - R_vp R_pp^-1 R_pv) / 2.
    """
    scatter, constants, degrees = table.scatter, table.constants, table.degrees
    k, m = len(block), len(parents) + 1
    root = np.empty((m + k, m + k))
    _factor(scatter, parents, root)
    shared = 0.0
    for i in range(1, m):
        shared += np.log(root[i, i])
    # The outside parents are regressed out of the block once, which leaves small matrices.
    for i in range(k):
        for j in range(m):
            total = scatter[block[i], parents[j - 1] if j else len(scatter) - 1]
            for column in range(j):
                total -= root[m + i, column] * root[j, column]
            root[m + i, j] = total / root[j, j]
        for j in range(i + 1):
            total = scatter[block[i], block[j]]
            for column in range(m):
                total -= root[m + i, column] * root[m + j, column]
            root[m + i, m + j] = root[m + j, m + i] = total
    members, small = np.empty(k, np.int64), np.empty((k, k))
    for mask in range(len(scores)):
        if scores[mask] == -np.inf:
            continue
        count, product = 0, 1.0
        for j in range(k + 1):
            if j == k or mask >> j & 1:
                member = members[count] = child if j == k else j
                for i in range(count + 1):
                    small[count, i] = root[m + member, m + members[i]]
                _factor_row(small, count, _ROUNDING * scatter[block[member], block[member]])
                product *= small[count, count] if j < k else 1.0
                count += 1
        n_parents = m + count - 2
        scores[mask] += constants[n_parents] - shared - np.log(product)
        scores[mask] -= degrees[n_parents] * np.log(small[count - 1, count - 1])


@leaf_kernel
def _factor(scatter: Floats, members: Integers, root: Floats) -> None:
    """Set `root` to the Cholesky factor of the scatter matrix of the ones, and then the members."""
    ones = len(scatter) - 1
    root[0, 0] = np.sqrt(scatter[ones, ones])
    for i in range(len(members)):
        root[i + 1, 0] = scatter[members[i], ones]
        for j in range(i + 1):
            root[i + 1, j + 1] = scatter[members[i], members[j]]
        _factor_row(root, i + 1, _ROUNDING * scatter[members[i], members[i]])


@leaf_kernel
def _factor_row(root: Floats, i: int, least: float) -> None:
    """Replace row i of a matrix by that of its Cholesky factor, whose earlier rows are in place.

    The pivot is kept above `least`, since rounding could make it negative.
    """
    for j in range(i + 1):
        total = root[i, j]
        for k in range(j):
            total -= root[i, k] * root[j, k]
        root[i, j] = total / root[j, j] if j < i else np.sqrt(max(total, least))
