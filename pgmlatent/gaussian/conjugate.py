"""The closed-form updates, which Gibbs sampling draws from and variational Bayes averages over."""

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.gaussian.likelihood import Patterns, complete
from pgmlatent.gaussian.prior import Prior


class Regression:
    """The posterior of the free coefficients, given the errors' precision W and the scatter C."""

    def __init__(self, prior: Prior) -> None:
        structure = self.structure = prior.structure
        self.places, self.sources = prior.chart.entries.T
        self.rows, self.columns = np.divmod(self.places, structure.m)
        self._prior_precision = np.diag(prior.deviations**-2.0)
        self._fixed = self.residuals(structure.fixed)
        size = len(prior.deviations)
        self._pairs = (self.sources[:, None] * size + self.sources).ravel()

    def residuals(self, flat: Floats) -> Floats:
        """A = [I, 0] - G, which maps a case to its errors."""
        return np.eye(self.structure.p, self.structure.m) - self.structure.split(flat)[0]

    def posterior(self, precision: Floats, scatter: Floats) -> tuple[Floats, Floats]:
        """The precision P and the vector b of N(inverse(P) b, inverse(P))."""
        rows, columns, size = self.rows, self.columns, len(self._prior_precision)
        products = (precision[rows][:, rows] * scatter[columns][:, columns]).ravel()
        total = np.bincount(self._pairs, products, size**2).reshape(size, size)
        pull = np.bincount(self.sources, (precision @ self._fixed @ scatter)[rows, columns], size)
        return total + self._prior_precision, pull


class ConjugateSweep:
    """Draw the scatter of the completed cases, then V row by row, then all the coefficients.

    A pattern's cases can be rotated so that all but its kept rows are zero where they are known.
    Elsewhere those are pure noise, whose scatter a few rows of a Bartlett factor have. So the cost
    does not grow with the number of cases.
    """

    def __init__(self, prior: Prior, patterns: Patterns) -> None:
        self.prior, self.regression, self.patterns = prior, Regression(prior), patterns
        unknown = prior.structure.n_latent + patterns.is_blank.sum(axis=1)
        kept = np.diff(patterns.bounds)
        spare = patterns.counts - kept
        added = np.clip(spare, 0, unknown).astype(np.int64)
        bounds = np.append(0, (kept + added).cumsum())
        self._kept = np.arange(kept.sum()) + np.repeat(bounds[:-1] - patterns.bounds[:-1], kept)
        rows = np.zeros((bounds[-1], patterns.rows.shape[1]))
        self._padded = patterns._replace(rows=rows, bounds=bounds)

        ends = ((kept + added) * unknown).cumsum()
        self._is_normal = np.ones(ends[-1], dtype=bool)
        diagonal, freedom = [], []
        for i in np.flatnonzero(added):
            for row in range(added[i]):
                start = ends[i] - (added[i] - row) * unknown[i]
                self._is_normal[start : start + row] = False
                diagonal.append(start + row)
                freedom.append(spare[i] - row)
        self._diagonal, self._freedom = np.array(diagonal, dtype=np.int64), np.array(freedom)

    def __call__(self, flat: Floats, rng: np.random.Generator) -> Floats:
        prior, regression, flat = self.prior, self.regression, flat.copy()
        residuals, covariance = regression.residuals(flat), prior.structure.split(flat)[1]
        noise = rng.standard_normal(len(self._is_normal)) * self._is_normal
        noise[self._diagonal] = np.sqrt(rng.chisquare(self._freedom))
        self._padded.rows[self._kept] = self.patterns.rows
        form = residuals.T @ np.linalg.solve(covariance, residuals)
        scatter = np.zeros_like(form)
        complete(self._padded, form, noise, scatter)

        own = residuals[prior.nodes]
        law = prior.law.updated(self.patterns.counts.sum(), own @ scatter @ own.T)
        covariance[prior.block] = law.sweep(covariance[prior.block], rng)
        precision, pull = regression.posterior(np.linalg.inv(covariance), scatter)
        pull = pull + np.linalg.cholesky(precision) @ rng.standard_normal(len(pull))
        flat[regression.places] = np.linalg.solve(precision, pull)[regression.sources]
        return flat
