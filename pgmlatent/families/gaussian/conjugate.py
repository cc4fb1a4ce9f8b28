"""The closed-form updates, which Gibbs sampling draws from and variational Bayes averages over."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numba
import numpy as np
from numba import types

from pgmlatent.core.arrays import Flags, Floats, Integers
from pgmlatent.core.compiled import (
    GENERATOR,
    MATRIX,
    VECTOR,
    callback,
    kernel,
    pointer,
    specialised,
)
from pgmlatent.families.gaussian import likelihood
from pgmlatent.families.gaussian.likelihood import Patterns
from pgmlatent.families.gaussian.network_prior import NetworkPrior
from pgmlatent.families.gaussian.structure import FIXED
from pgmlatent.priors import giw_rows

_NORMAL = -1.0


class CoefficientRegression(NamedTuple):
    """The regression whose unknowns are the free coefficients.

    In one group, free coefficient `sources[e]` lies at G[rows[e], columns[e]]. `fixed` is
    A = [I, 0] - G without the free coefficients. The prior's precision matrix, and its product with
    the mean, are divided evenly among the groups.
    """

    rows: Integers
    columns: Integers
    sources: Integers
    prior_precision: Floats
    prior_term: Floats
    fixed: Floats

    @classmethod
    def of(cls, prior: NetworkPrior, group: int = 0) -> "CoefficientRegression":
        structure = prior.structure
        sources = structure.matrices(structure.source)[0][group]
        rows, columns = np.array(np.nonzero(sources != FIXED))
        precision, term = (part / structure.n_groups for part in prior.normal)
        fixed = structure.residuals(structure.by_group(structure.fixed)[group])
        return cls(rows.copy(), columns.copy(), sources[rows, columns], precision, term, fixed)


@kernel
def coefficient_conditional(
    regression: CoefficientRegression, precision: Floats, scatter: Floats
) -> tuple[Floats, Floats]:
    """Return P and b of the coefficients' distribution N(inverse(P) b, inverse(P)).

    `precision` is W (p, p) and `scatter` is C (m, m).

    P[a, a2] = W[i, i2] C[j, j2] plus the prior's, and b[a] = (W A0 C)[i, j] plus the prior's,
    for a at G[i, j].
    """
    products = precision @ regression.fixed @ scatter
    posterior_precision = regression.prior_precision.copy()
    linear_term = regression.prior_term.copy()
    for e in range(len(regression.sources)):
        i, j, a = regression.rows[e], regression.columns[e], regression.sources[e]
        linear_term[a] += products[i, j]
        for f in range(len(regression.sources)):
            posterior_precision[a, regression.sources[f]] += (
                precision[i, regression.rows[f]] * scatter[j, regression.columns[f]]
            )
    return posterior_precision, linear_term


class _Errors(NamedTuple):
    """The prior of the errors of `nodes`, and the shapes of their rows' gamma variables."""

    nodes: Integers
    spouses: Flags
    scale: Floats
    shapes: Floats


class ConjugateSweep:
    """A Gibbs sweep: the scatter of the completed cases, V row by row, then the coefficients.

    A pattern's cases can be rotated so that all but its kept rows are zero where they are known.
    The unknown entries of those other rows are pure noise, and a few rows of a Bartlett factor have
    the same scatter. So the cost does not grow with the number of cases.
    """

    def __init__(self, prior: NetworkPrior, patterns: Patterns) -> None:
        unknown = prior.structure.n_latent + patterns.is_blank.sum(axis=1)
        kept = np.diff(patterns.bounds)
        n_dropped = patterns.counts - kept
        added = np.clip(n_dropped, 0, unknown).astype(np.int64)
        bounds = np.append(0, (kept + added).cumsum())
        self._kept = np.arange(kept.sum()) + np.repeat(bounds[:-1] - patterns.bounds[:-1], kept)
        self._source = patterns.rows
        self._rows = np.zeros((bounds[-1], patterns.rows.shape[1]))
        padded = patterns._replace(rows=self._rows, bounds=bounds)

        ends = ((kept + added) * unknown).cumsum()
        degrees_of_freedom = np.full(ends[-1], _NORMAL)
        for i in np.flatnonzero(added):
            for row in range(added[i]):
                start = ends[i] - (added[i] - row) * unknown[i]
                degrees_of_freedom[start : start + row + 1] = [0] * row + [n_dropped[i] - row]
        distribution = prior.distribution.updated(
            patterns.counts.sum(), np.zeros_like(prior.distribution.scale)
        )
        errors = _Errors(prior.nodes, distribution.spouses, distribution.scale, distribution.shapes)
        self._sweeps = _compiled_sweeps(
            padded, degrees_of_freedom, errors, CoefficientRegression.of(prior)
        )

    def __call__(self, flat: Floats, rng: np.random.Generator, count: int) -> Floats:
        self._rows[self._kept] = self._source
        flat = flat.copy()
        self._sweeps(flat, rng, count)
        return flat


def _compiled_sweeps(*arguments: object) -> Callable[..., None]:
    """Return the compiled `_sweeps` with its helper kernels and these arguments bound."""
    argument_types = [numba.typeof(argument) for argument in arguments]
    real = types.float64
    draw_rows_types = (MATRIX, MATRIX, MATRIX, types.boolean[:, ::1], types.boolean, MATRIX, MATRIX)
    helpers = {
        likelihood.complete: callback(real, argument_types[0], MATRIX, VECTOR, MATRIX),
        likelihood.invert_root: callback(real, MATRIX, types.int64),
        giw_rows.draw_rows: callback(
            types.void, *draw_rows_types, real[:, :, :, ::1], real[:, :, ::1]
        ),
    }
    loop = specialised(_sweeps, *helpers.values(), *argument_types, VECTOR, GENERATOR, types.int64)
    return partial(loop, *(pointer(*helper) for helper in helpers.items()), *arguments)


def _sweeps(
    complete: Callable[..., float],
    invert_root: Callable[..., float],
    draw_rows: Callable[..., None],
    patterns: Patterns,
    degrees_of_freedom: Floats,
    errors: _Errors,
    regression: CoefficientRegression,
    flat: Floats,
    rng: np.random.Generator,
    count: int,
) -> None:
    """Run `count` Gibbs sweeps in place on `flat`, which holds G (p, m) and V (p, p).

    Each entry of the noise is standard normal if its `degrees_of_freedom` is `_NORMAL`, and is
    otherwise the square root of a chi-square variable.
    """
    (p, m), nodes, f = regression.fixed.shape, errors.nodes, len(errors.nodes)
    coefficients, covariance = flat[: p * m].reshape(p, m), flat[p * m :].reshape(p, p)
    residuals, noise, blocks = (
        regression.fixed.copy(),
        np.zeros(len(degrees_of_freedom)),
        np.zeros((3, f, f)),
    )
    gammas, normals = np.zeros((1, f)), np.zeros((1, errors.spouses.sum()))
    totals, terms = np.zeros((1, 2, f, f)), np.zeros((1, f, 2))
    for _ in range(count):
        for e in range(len(regression.sources)):
            residuals[regression.rows[e], regression.columns[e]] = -coefficients[
                regression.rows[e], regression.columns[e]
            ]
        root, scatter = covariance.copy(), np.zeros((m, m))
        invert_root(root, p)
        precision = root.T @ root
        for e in range(len(noise)):
            is_normal = degrees_of_freedom[e] == _NORMAL
            noise[e] = (
                rng.normal() if is_normal else np.sqrt(2 * rng.gamma(degrees_of_freedom[e] / 2))
            )
        complete(patterns, residuals.T @ precision @ residuals, noise, scatter)

        squares = residuals @ scatter @ residuals.T
        for a in range(f):
            gammas[0, a] = rng.gamma(errors.shapes[a])
            for b in range(f):
                i, j = nodes[a], nodes[b]
                blocks[0, a, b], blocks[1, a, b] = covariance[i, j], precision[i, j]
                blocks[2, a, b] = errors.scale[a, b] + squares[i, j]
        for e in range(normals.shape[1]):
            normals[0, e] = rng.normal()
        draw_rows(
            blocks[0], blocks[1], blocks[2], errors.spouses, False, gammas, normals, totals, terms
        )
        for a in range(f):
            for b in range(f):
                i, j = nodes[a], nodes[b]
                covariance[i, j], precision[i, j] = blocks[0, a, b], blocks[1, a, b]

        root, linear_term = coefficient_conditional(regression, precision, scatter)
        invert_root(root, len(linear_term))
        drawn = np.zeros(len(linear_term))
        for a in range(len(linear_term)):
            standard = rng.normal()
            for b in range(a + 1):
                standard += root[a, b] * linear_term[b]
            for b in range(a + 1):
                drawn[b] += root[a, b] * standard
        for e in range(len(regression.sources)):
            coefficients[regression.rows[e], regression.columns[e]] = drawn[regression.sources[e]]
