"""The derivatives of the normal log-likelihood of incomplete rows, in the moments."""

from functools import cached_property

import numpy as np

from pgmlatent.core.arrays import Flags, Floats, Integers
from pgmlatent.data.measurements import by_pattern
from pgmlatent.families.gaussian.report.moments import MomentFit, as_moments
from pgmlatent.families.gaussian.scaled import ScaledNetwork


class NormalDerivatives:
    """The derivatives for one group, at these `slopes` and `covariance`.

    In a row with inputs x and residuals r, let W be the precision of its observed cells, with zeros
    for the blanks, and u = W r. Its score is u x' in the slopes and (u u' - W) / 2 in the
    covariance.
    """

    def __init__(
        self, network: ScaledNetwork, group: int, slopes: Floats, covariance: Floats
    ) -> None:
        self.network, self.group = network, group
        self.slopes, self.covariance, self.k = slopes, covariance, len(covariance)
        self.lower = np.tril_indices(self.k)
        self.halves = np.where(self.lower[0] == self.lower[1], 0.5, 1)

    @cached_property
    def gradient(self) -> Floats:
        counts, precisions, products, _ = self._sums
        total = products.sum(axis=0)
        in_covariance = total[:, : self.k] - np.tensordot(counts, precisions, 1)
        return as_moments(total[:, self.k :], in_covariance * (1 - np.eye(self.k) / 2))

    def scores(self, rows: Integers) -> Floats:
        network, (i, j) = self.network, self.lower
        hidden = network.structure.n_latent
        values = network.cases.by_group[self.group].values[rows]
        values = ((values - network.centring.centres) / network.sizes)[:, hidden:]
        cells, inputs = np.split(values, [self.k], axis=1)
        residuals = np.nan_to_num(cells - inputs @ self.slopes.T)
        scores = np.empty((len(rows), self.slopes.size + len(i)))
        for is_blank, part in by_pattern(np.isnan(cells)):
            precision = self._precisions(is_blank)
            u = residuals[part] @ precision
            of_slopes = (u[..., None] * inputs[part, None]).reshape(len(part), -1)
            scores[part] = np.hstack(
                [of_slopes, (u[:, i] * u[:, j] - precision[i, j]) * self.halves]
            )
        return scores

    def information(self, *, is_observed: bool) -> Floats:
        """Return minus the Hessian, or its expectation given the patterns of blanks."""
        counts, precisions, products, input_scatters = self._sums
        (i, j), k, size = self.lower, self.k, self.slopes.size
        of_slopes = np.einsum("pij,pab->iajb", precisions, input_scatters, optimize=True)
        halved = counts[:, None, None] * precisions / 2
        crossed = np.zeros((size, len(i)))
        if is_observed:
            halved = products[..., :k] - halved
            mixed = np.einsum("pia,pbc->icab", precisions, products[..., k:], optimize=True)
            crossed = ((mixed[..., i, j] + mixed[..., j, i]) * self.halves).reshape(size, -1)
        # tr(dS A dS B) is a sum of four products of an entry of A and one of B.
        place = np.zeros((k, k), dtype=np.int64)
        place[i, j] = place[j, i] = np.arange(len(i))
        pairs = precisions[:, i, j].T @ halved[:, i, j]
        pairs += pairs.T
        of_covariance = (
            pairs[place[i][:, i], place[j][:, j]] + pairs[place[i][:, j], place[j][:, i]]
        )
        of_covariance *= np.outer(self.halves, self.halves)
        return np.block([[of_slopes.reshape(size, size), crossed], [crossed.T, of_covariance]])

    @cached_property
    def _sums(self) -> tuple[Floats, Floats, Floats, Floats]:
        """For each pattern: its count, W, the sum of u [u', x'], and the sum of x x'."""
        network, k = self.network, self.k
        patterns = network.patterns[self.group]
        rows = patterns.rows / network.sizes[network.structure.n_latent :]
        precisions = self._precisions(patterns.is_blank)
        products, input_scatters = [], []
        for part, precision in zip(np.split(rows, patterns.bounds[1:-1]), precisions, strict=True):
            inputs = part[:, k:]
            u = (part[:, :k] - inputs @ self.slopes.T) @ precision
            products.append(u.T @ np.hstack([u, inputs]))
            input_scatters.append(inputs.T @ inputs)
        return patterns.counts, precisions, np.array(products), np.array(input_scatters)

    def _precisions(self, is_blank: Flags) -> Floats:
        are_seen = ~(is_blank[..., None] | is_blank[..., None, :])
        return np.linalg.inv(np.where(are_seen, self.covariance, np.eye(self.k))) * are_seen


class NormalMomentFit(MomentFit):
    """One group of a fit by maximum likelihood."""

    @cached_property
    def derivatives(self) -> NormalDerivatives:
        implied = self.implied
        return NormalDerivatives(self.network, self.group, implied.slopes, implied.covariance)

    @cached_property
    def information(self) -> Floats:
        return self.derivatives.information(is_observed=False)

    @property
    def gradient(self) -> Floats:
        return self.derivatives.gradient

    def scores(self, rows: Integers) -> Floats:
        return self.derivatives.scores(rows)
