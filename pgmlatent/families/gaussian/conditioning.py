"""The joint normal distribution of the nodes, conditioned on each row's cells.

An ordinal cell confines a response to an interval. Such responses are drawn in turn inside their
intervals, and each particle is weighted by the intervals' masses (Geweke, Hajivassiliou and
Keane). Particles follow a randomly shifted Kronecker sequence, as in Genz (1992).
"""

import math
from collections.abc import Iterator, Sequence
from itertools import count, islice, pairwise
from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.errors import DataError, listed
from pgmlatent.core.parallel import checkpoint
from pgmlatent.data.measurements import grouped
from pgmlatent.families.gaussian.cases import GaussianCases
from pgmlatent.families.gaussian.intervals import TruncatedNormals, with_ends
from pgmlatent.families.gaussian.parameters import GaussianParameters

PARTICLES = 128
"""The particles that integrate out the ordinal cells in a prediction."""

_VALUES_AT_ONCE = 500_000
_NO_NODES = np.zeros(0, dtype=np.int64)


class ConditionalMixture(NamedTuple):
    """The distribution of the wanted nodes in some `rows`: a normal for each particle.

    log_weights: (draws, rows, particles); means: the same and (wanted,); covariance: (draws,
    wanted, wanted).
    """

    rows: Integers
    log_weights: Floats
    means: Floats
    covariance: Floats

    @property
    def log_likelihood(self) -> Floats:
        if self.log_weights.shape[-1] == 1:
            return self.log_weights[..., 0]
        largest = self.log_weights.max(axis=-1, keepdims=True)
        return largest[..., 0] + np.log(np.exp(self.log_weights - largest).mean(axis=-1))

    @property
    def shares(self) -> Floats:
        """The normalised weights of the particles."""
        weights = np.exp(self.log_weights - self.log_weights.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    @property
    def expectation(self) -> Floats:
        """The mean of the mixture, with shape (draws, rows, wanted)."""
        return np.einsum("drp,drpw->drw", self.shares, self.means)


def fixed_generator() -> np.random.Generator:
    """Return a seeded generator, so that a method without a seed always gives the same answer."""
    return np.random.default_rng(0)


def log_likelihoods(
    parameters: GaussianParameters,
    values: Floats,
    particles: int,
    rng: np.random.Generator | None = None,
) -> Floats:
    """Return the log-likelihood of each row under each draw, with shape (draws, rows)."""
    distinct, copies = distinct_rows(values)
    result = np.empty((len(parameters), len(distinct)))
    for part in condition(parameters, distinct, _NO_NODES, particles, rng):
        result[:, part.rows] = part.log_likelihood
    return result[:, copies]


def grouped_log_likelihoods(
    by_group: Sequence[GaussianParameters],
    cases: GaussianCases,
    particles: int,
    rng: np.random.Generator | None = None,
) -> Floats:
    """Return `log_likelihoods` of the cases, each under the parameters of its group."""
    if len(by_group) == 1:
        return log_likelihoods(by_group[0], cases.values, particles, rng)
    result = np.empty((len(by_group[0]), len(cases.values)))
    for group, parameters in enumerate(by_group):
        rows = cases.groups == group
        result[:, rows] = log_likelihoods(parameters, cases.values[rows], particles, rng)
    return result


def distinct_rows(values: Floats) -> tuple[Floats, Integers]:
    """Return the distinct rows, and the position of each original row among them."""
    keys = np.ascontiguousarray(values).view(f"V{8 * values.shape[1]}").ravel()
    _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
    return values[firsts], copies


def condition(
    parameters: GaussianParameters,
    values: Floats,
    wanted: Integers,
    particles: int,
    rng: np.random.Generator | None = None,
) -> Iterator[ConditionalMixture]:
    """Yield the distribution of the `wanted` nodes for each batch of rows with one pattern.

    `values` is as in `GaussianCases`. With no `rng`, all draws share one fixed set of particles.
    """
    structure = parameters.structure
    is_known = ~np.isnan(values[:, : structure.p])
    order, bounds = grouped(is_known)
    for start, end in pairwise(bounds if len(values) else ()):
        pattern = _Pattern(parameters, np.flatnonzero(is_known[order[start]]), wanted)
        # The last ordinal response is drawn only if some node is wanted given it.
        n_drawn = len(pattern.ordinal) if len(wanted) else len(pattern.ordinal) - 1
        n_particles = particles if n_drawn > 0 else 1
        batch_size = max(1, _VALUES_AT_ONCE // (len(parameters) * n_particles * structure.p))
        for first in range(start, end, batch_size):
            checkpoint()
            rows = order[first : min(first + batch_size, end)]
            shape = (len(pattern.ordinal), len(parameters), len(rows), 1)
            shifts = np.full((shape[0], 1, 1, 1), 0.3) if rng is None else rng.random(shape)
            uniforms = _kronecker_sequence(n_particles, shifts)
            yield ConditionalMixture(
                rows, *pattern.given(values[rows], uniforms), pattern.covariance
            )


class _Pattern:
    """The Cholesky factor and gain that are shared by rows with the same known nodes.

    The continuous nodes come before the ordinal ones.
    """

    def __init__(self, parameters: GaussianParameters, known: Integers, wanted: Integers) -> None:
        self.parameters, self.wanted = parameters, wanted
        structure = parameters.structure
        is_ordinal = np.isin(known, structure.positions(structure.ordinal))
        self.exact, self.ordinal = known[~is_ordinal], known[is_ordinal]
        known = np.append(self.exact, self.ordinal)
        covariance = parameters.joint[1]
        block = covariance[:, known[:, None], known]
        try:
            self.root = np.linalg.cholesky(block)
        except np.linalg.LinAlgError:
            self.root = np.zeros_like(block)
        self.pivots = self.root.diagonal(axis1=1, axis2=2)
        if not (self.pivots**2 > 1e-14 * block.diagonal(axis1=1, axis2=2)).all():
            raise DataError(
                f"One of {listed(structure.nodes[i] for i in known)} has no variance given the "
                "others, as after an intervention, so its value cannot be given. Leave it blank."
            )
        self.gain = covariance[:, known[:, None], wanted]
        if len(wanted):
            self.gain = np.linalg.solve(self.root, self.gain)
        self.covariance = covariance[:, wanted[:, None], wanted] - self.gain.mT @ self.gain

    def given(self, values: Floats, uniforms: Floats) -> tuple[Floats, Floats]:
        """Return the particles' log weights and their means of the wanted nodes."""
        structure, root, k = self.parameters.structure, self.root, len(self.exact)
        means = values[:, structure.p :] @ self.parameters.joint[0].mT
        residuals = values[:, self.exact] - means[..., self.exact]
        standard = np.linalg.solve(root[:, :k, :k], residuals.mT).mT
        constant = np.log(self.pivots[:, :k] * math.sqrt(2 * math.pi)).sum(axis=1)
        log_weights = (-(standard**2).sum(axis=-1) / 2 - constant[:, None])[..., None]
        centres = means[..., self.ordinal] + standard @ root[:, k:, :k].mT
        drawn = np.zeros((*standard.shape[:2], uniforms.shape[-1], len(self.ordinal)))
        for a, node in enumerate(self.ordinal):
            cut_points = with_ends(self.parameters.thresholds[structure.nodes[node]])
            centre, codes = centres[..., a, None], values[:, node].astype(int)
            deviation, loadings = self.pivots[:, k + a, None, None], root[:, k + a, k : k + a]
            if a:
                centre = centre + np.einsum("drpb,db->drp", drawn[..., :a], loadings)
            lower, upper = (
                (cut_points[:, codes + end, None] - centre) / deviation for end in (0, 1)
            )
            intervals = TruncatedNormals(lower, upper)
            log_weights = log_weights + intervals.log_mass
            if len(self.wanted) or a + 1 < len(self.ordinal):
                drawn[..., a] = intervals.quantile(uniforms[a])
        shared = means[..., self.wanted] + standard @ self.gain[:, :k]
        log_weights = np.broadcast_to(log_weights, drawn.shape[:3])
        return log_weights, shared[:, :, None] + drawn @ self.gain[:, None, k:]


def _kronecker_sequence(n: int, shifts: Floats) -> Floats:
    """Return evenly spread points (dimensions, ..., n), each of which is uniform if `shifts` is."""
    primes = (i for i in count(2) if all(i % j for j in range(2, math.isqrt(i) + 1)))
    steps = np.array([1 / n, *np.sqrt(list(islice(primes, len(shifts))))])[: len(shifts)]
    return abs(2 * ((np.outer(steps, np.arange(n))[:, None, None] + shifts) % 1) - 1)
