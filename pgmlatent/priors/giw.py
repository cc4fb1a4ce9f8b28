"""The G-inverse Wishart distribution (Silva and Ghahramani 2009), over plain arrays."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pgmlatent.core.arrays import Flags, Floats, Integers
from pgmlatent.core.errors import warn
from pgmlatent.core.parallel import checkpoint
from pgmlatent.priors import giw_transform
from pgmlatent.priors.giw_rows import draw_rows

_VALUES_AT_ONCE = 1_000_000
_TRIAL_DRAWS = 2000
_LEAST_ACCEPTANCE = 0.002
_SWEEPS_APART = 30


def districts_of(spouses: Flags) -> list[Integers]:
    """Return the connected components, each with its best-connected nodes last."""
    labels = np.arange(len(spouses))
    for i, j in np.argwhere(np.tril(spouses)):
        labels[labels == labels[i]] = labels[j]
    by_degree = np.argsort(spouses.sum(axis=1), kind="stable")
    return [by_degree[labels[by_degree] == label] for label in dict.fromkeys(labels)]


@dataclass(frozen=True, eq=False)
class GIWDistribution:
    """The distribution with density |V|^-power exp(-tr(inverse(V) U) / 2), up to a constant.

    V is zero off the diagonal and `spouses`, and U is `scale`. Each district has a power, (delta +
    2 p) / 2, which `powers` gives for each of its nodes.
    """

    spouses: Flags
    powers: Floats
    scale: Floats

    def __len__(self) -> int:
        return len(self.powers)

    @cached_property
    def degrees(self) -> Integers:
        """The number of spouses of each node."""
        return self.spouses.sum(axis=1)

    @property
    def is_complete(self) -> bool:
        return bool((self.degrees == len(self) - 1).all())

    @cached_property
    def districts(self) -> list[Integers]:
        return districts_of(self.spouses)

    def among(self, nodes: Integers) -> "GIWDistribution":
        """Return the distribution with the graph, powers and scale restricted to these nodes."""
        block = np.ix_(nodes, nodes)
        return GIWDistribution(self.spouses[block], self.powers[nodes], self.scale[block])

    def updated(self, n: float | Floats, scatter: Floats) -> "GIWDistribution":
        """Return the posterior after n residuals with this scatter matrix."""
        return replace(self, powers=self.powers + n / 2, scale=self.scale + scatter)

    def log_density(self, covariances: Floats) -> Floats:
        """Return the log density of matrices (..., p, p), without the normalising constant."""
        roots = np.linalg.cholesky(covariances).diagonal(axis1=-2, axis2=-1)
        traces = (np.linalg.inv(covariances) * self.scale).sum(axis=(-2, -1))
        return -2 * np.log(roots) @ self.powers - traces / 2

    def typical(self) -> Floats:
        """Return a diagonal matrix of about the size of a draw."""
        return np.diag(np.diag(self.scale) / (2 * self.powers))

    def sweep(self, covariance: Floats, rng: np.random.Generator, sweeps: int = 1) -> Floats:
        """Return the matrix after Gibbs sweeps over its rows, starting from `covariance`."""
        covariance = covariance.copy()
        self._gibbs(covariance, *self._noise(rng, sweeps, self.shapes, self.spouses), 1)
        return covariance

    def chain(self, rng: np.random.Generator, n: int, sweeps: int) -> Floats:
        """Return Gibbs draws (n, p, p) that are `sweeps` apart, after a warm-up."""
        draws = np.empty((n, len(self), len(self)))
        covariance = self.typical()
        for i in range(-max(2, 4 * _SWEEPS_APART // sweeps), n):
            checkpoint()
            draws[max(i, 0)] = covariance = self.sweep(covariance, rng, sweeps)
        return draws

    def averages(self, rng: np.random.Generator, sweeps: int) -> Floats:
        """Return the means of V and of its inverse over Gibbs sweeps, with shape (2, p, p)."""
        covariance = self.sweep(self.typical(), rng, _SWEEPS_APART)
        noise = self._noise(rng, sweeps, self.shapes, self.spouses)
        return self._gibbs(covariance, *noise, 1)[0] / sweeps

    def weighted_draws(self, rng: np.random.Generator, n: int) -> tuple[Floats, Floats]:
        """Return up to n matrices, built node by node, and their log importance weights.

        The mean of the weights estimates the normalising constant.

        The weights are all equal for a complete graph, and for some others.
        """
        from scipy.special import gammaln

        p = len(self)
        n = min(n, _VALUES_AT_ONCE // p**2 + 1)
        earlier = np.tril(self.spouses)
        later = earlier.sum(axis=0)
        gammas, normals = self._noise(rng, n, self._sequential_shapes, earlier)
        totals, terms = np.zeros((n, 2, p, p)), np.empty((n, p, 2))
        state = np.empty((p, p)), np.empty((p, p))
        draw_rows(*state, self.scale, earlier, True, gammas, normals, totals, terms)
        shapes, log_halves = self._sequential_shapes, np.log(terms[..., 1] / 2)
        logs = gammaln(shapes) - terms[..., 0] / 2 - (shapes + later) * log_halves
        log_weights = (logs + later * np.log(gammas)).sum(axis=1)
        return totals[:, 0], log_weights + earlier.sum() * math.log(2 * math.pi) / 2

    def draw(self, rng: np.random.Generator, n: int, *, quietly: bool = False) -> Floats:
        """Return draws (n, p, p) by rejection, or from a thinned chain if that is too slow."""
        draws = np.zeros((n, len(self), len(self)))
        for nodes, distribution in zip(self.districts, self._parts, strict=True):
            draws[:, nodes[:, None], nodes] = distribution._draw_district(rng, n, quietly)
        return draws

    @cached_property
    def transform(self) -> giw_transform.GIWTransform:
        """The unconstrained coordinates of V alone, whose density lacks its constant."""
        p = len(self)
        roots = np.sqrt(np.diag(self.scale))
        first = np.arange(p)
        for nodes in self.districts:
            first[nodes] = nodes.min()
        slopes = 2 + self.degrees - 2 * self.powers
        return giw_transform.GIWTransform(
            fixed=np.zeros(p * p),
            entries=np.zeros((0, 2), dtype=np.int64),
            means=np.zeros(0),
            deviations=np.zeros(0),
            anchors=np.zeros(0, dtype=np.int64),
            ties=np.zeros((0, 2), dtype=np.int64),
            cells=np.arange(p * p).reshape(p, p),
            spouses=self.spouses,
            first=first,
            variance_nodes=np.arange(p),
            scale_places=np.arange(p),
            roots=roots,
            correlation=self.scale / np.outer(roots, roots),
            slopes=slopes,
            constant=float(p * math.log(2) + slopes @ np.log(roots)),
        )

    def points(self, covariances: Floats) -> Floats:
        """Return the coordinates (..., size) of matrices (..., p, p)."""
        factors = np.linalg.cholesky(covariances)
        diagonal = factors.diagonal(axis1=-2, axis2=-1)
        rows, columns = self._edges
        scales = np.log(diagonal / self.transform.roots)
        return np.concatenate([scales, factors[..., rows, columns] / diagonal[..., rows]], axis=-1)

    @cached_property
    def _edges(self) -> tuple[Integers, ...]:
        return np.nonzero(np.tril(self.spouses))

    @cached_property
    def _parts(self) -> list["GIWDistribution"]:
        return [self.among(nodes) for nodes in self.districts]

    @cached_property
    def shapes(self) -> Floats:
        """The shape of the gamma variable in the Gibbs update of each row."""
        return self.powers - 1 - self.degrees / 2

    @cached_property
    def _sequential_shapes(self) -> Floats:
        return self.shapes - np.triu(self.spouses).sum(axis=1) / 2

    def _noise(
        self, rng: np.random.Generator, n: int, shapes: Floats, partners: Flags
    ) -> tuple[Floats, Floats]:
        """Draw the gamma and normal variables for n sweeps."""
        gammas = np.maximum(rng.standard_gamma(shapes, (n, len(self))), 1e-100)
        return gammas, rng.standard_normal((n, np.count_nonzero(partners)))

    def _gibbs(self, covariance: Floats, gammas: Floats, normals: Floats, kept: int) -> Floats:
        """Sweep `covariance` in place, and return the sums (kept, 2, p, p) of V and its inverse."""
        totals = np.zeros((kept, 2, *covariance.shape))
        terms = np.empty((*gammas.shape, 2))
        state = covariance, np.linalg.inv(covariance)
        draw_rows(*state, self.scale, self.spouses, False, gammas, normals, totals, terms)
        return totals

    def _draw_district(self, rng: np.random.Generator, n: int, quietly: bool) -> Floats:
        """Draw n matrices of a distribution that has one district."""
        if self.is_complete:
            bound, acceptance = -np.inf, 1.0
        else:
            bound, acceptance = self._envelope
        if acceptance < _LEAST_ACCEPTANCE:
            if not quietly:
                warn(
                    f"Exact draws of a G-inverse Wishart district of {len(self)} nodes would take "
                    f"too long, so these come from a Gibbs chain, {_SWEEPS_APART} sweeps apart."
                )
            return self.chain(rng, n, _SWEEPS_APART)
        kept = [np.zeros((0, len(self), len(self)))]
        while (lacking := n - sum(map(len, kept))) > 0:
            checkpoint()
            draws, log_weights = self.weighted_draws(rng, math.ceil(lacking / acceptance))
            kept.append(draws[log_weights - bound > -rng.standard_exponential(len(draws))])
        return np.concatenate(kept)[:n]

    @cached_property
    def _envelope(self) -> tuple[float, float]:
        """A bound on the log weights, and the share of draws that rejection keeps."""
        from scipy.special import gammaln

        shapes, root = self._sequential_shapes, np.linalg.cholesky(self.scale)
        inverse_root = np.linalg.inv(root)
        bound = float(gammaln(shapes).sum())
        for i, partners in enumerate(np.tril(self.spouses)):
            columns = inverse_root[:i, partners]
            least = root[i, i] ** 2 if partners.any() else self.scale[i, i]
            bound += np.linalg.slogdet(2 * math.pi * columns.T @ columns)[1] / 2
            bound -= shapes[i] * math.log(least / 2)
        log_weights = self.weighted_draws(np.random.default_rng(0), _TRIAL_DRAWS)[1]
        return bound, float(np.exp(log_weights - bound).mean())
