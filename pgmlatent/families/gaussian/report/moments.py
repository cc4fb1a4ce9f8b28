"""A fit as a function of each group's moments, from which its tests and indices follow.

The moments of k manifest nodes are their slopes (k, inputs) on the covariates and the constant,
and then the lower triangle of their conditional covariance. All are for the network's centred
columns, divided by their sizes.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.errors import LimitError
from pgmlatent.families.gaussian.entries import Entry
from pgmlatent.families.gaussian.fisher_scoring import FisherScoring
from pgmlatent.families.gaussian.structure import PathModel

MOST_MOMENTS = 6000
"""The limit on the moments of one group, which about 105 observed nodes reach."""


def n_moments(structure: PathModel) -> int:
    k = len(structure.manifest)
    return k * (structure.m - structure.p) + k * (k + 1) // 2


def require_few_moments(structure: PathModel, what: str) -> None:
    if (count := n_moments(structure)) > MOST_MOMENTS:
        raise LimitError(
            f"{what} takes up to {MOST_MOMENTS:,} means, slopes and covariances in a group; this "
            f"model has {count:,}. Model fewer columns at once."
        )


def as_moments(slopes: Floats, covariance: Floats) -> Floats:
    return np.append(slopes, covariance[np.tril_indices(len(covariance))])


class ImpliedMoments:
    """The moments that one group's parameters imply, and their derivatives."""

    def __init__(self, structure: PathModel, standard: Floats) -> None:
        self.structure, hidden, p = structure, structure.n_latent, structure.p
        self._effects, self._covariance = structure.reduced(standard)
        self.slopes = self._effects[hidden:, p:]
        self.covariance = self._covariance[hidden:, hidden:]

    def jacobian(self, entries: Sequence[Entry]) -> Floats:
        """Return the derivatives (moments, entries) in these entries of G and V.

        With T the total effects, entry (r, c) moves the covariance by T[:, r] v' + v T[:, r]'. For
        a coefficient v is the covariance with node c, and for an entry of V it is T[:, c].
        """
        hidden, p, m = self.structure.n_latent, self.structure.p, self.structure.m
        cells = [(entry.row, entry.column, entry.is_coefficient) for entry in entries]
        rows, columns, is_coefficient = np.array(cells, dtype=np.int64).reshape(-1, 3).T
        vectors = np.hstack([self._effects[:, :p], self._covariance, np.zeros((p, m - p))])[hidden:]
        u, v = vectors[:, rows], vectors[:, columns + p * is_coefficient]
        v = v * np.where(rows == columns, 0.5, 1)
        means = np.vstack([self._effects[:, p:], np.eye(m - p)])[columns].T * is_coefficient
        i, j = np.tril_indices(p - hidden)
        of_slopes = (u[:, None] * means).reshape(self.slopes.size, len(entries))
        return np.vstack([of_slopes, u[i] * v[j] + v[i] * u[j]])


class MomentFit(ABC):
    """One group of a fit at a point of its optimiser.

    The objective is a function of the moments. Its `gradient` in them is a sum of the rows'
    `scores`, and its expected curvature is `information`.
    """

    def __init__(self, scoring: FisherScoring, point: Floats, group: int) -> None:
        self.scoring, self.point, self.group = scoring, point, group
        self.network, self.structure = scoring.network, scoring.network.structure
        standard = self.structure.by_group(scoring.flat(point) / self.network.units)[group]
        self.implied = ImpliedMoments(self.structure, standard)

    @property
    @abstractmethod
    def information(self) -> Floats: ...

    @property
    @abstractmethod
    def gradient(self) -> Floats: ...

    @abstractmethod
    def scores(self, rows: Integers) -> Floats:
        """Return the scores (rows, moments) of these rows of the group."""

    def jacobian_in(self, entries: Sequence[Entry]) -> Floats:
        """Return the moments' derivatives in the standardised values of some entries."""
        return self.implied.jacobian(entries)

    @cached_property
    def jacobian(self) -> Floats:
        """The moments' derivatives in the point."""
        structure = self.structure
        free = [
            (a, entry)
            for a, shared in enumerate(structure.free)
            for entry in shared
            if entry.group == self.group
        ]
        sources = np.array([a for a, _ in free], dtype=np.int64)
        places = [structure.places(entry)[0] for _, entry in free]
        parts = self.jacobian_in([entry for _, entry in free])
        parts = parts * self.scoring.units[sources] / self.network.units[places]
        jacobian = np.zeros((len(parts), len(self.point)))
        if len(free):
            parameters, firsts = np.unique(sources, return_index=True)
            jacobian[:, parameters] = np.add.reduceat(parts, firsts, axis=1)
        return jacobian
