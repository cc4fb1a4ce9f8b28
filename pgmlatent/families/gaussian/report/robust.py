"""The scatter of the scores in the moments, and the traces that scale a chi-square by it.

With information M, scatter B and the model's Jacobian D, the statistic is a weighted sum of
chi-squares. The weights are the eigenvalues of (inverse(M) - D inverse(D' M D) D') B.
"""

from collections.abc import Callable, Sequence

import numpy as np

from pgmlatent.core.arrays import Flags, Floats, Integers
from pgmlatent.data.design import SampledUnits
from pgmlatent.families.gaussian.report.moments import MomentFit
from pgmlatent.inference.information import inverted

_LEAST_EIGENVALUE = 1e-10

type Scores = Callable[[Integers], Floats]
"""The scores of some rows of one group."""


def inverse_root(information: Floats) -> Floats:
    return inverted(information, _LEAST_EIGENVALUE)[0]


def group_scatter(scores: Scores, units: SampledUnits, groups: Integers, group: int) -> Floats:
    """Return the covariance of one group's total score."""
    return units.select(groups == group).scatter(scores)


def model_scatter(
    fits: Sequence[MomentFit], units: SampledUnits, scores: Sequence[Scores]
) -> Floats:
    """Return the covariance of the total score in the point. A cluster may span several groups."""
    groups = fits[0].network.cases.groups
    within = np.empty(len(groups), dtype=np.int64)
    within[np.argsort(groups, kind="stable")] = np.concatenate(
        [np.arange(n) for n in np.bincount(groups)]
    )

    def in_point(rows: Integers) -> Floats:
        result = np.empty((len(rows), len(fits[0].point)))
        for group in np.unique(groups[rows]):
            is_member = groups[rows] == group
            result[is_member] = scores[group](within[rows[is_member]]) @ fits[group].jacobian
        return result

    return units.scatter(in_point)


def trace_in(root: Floats, scatter: Floats) -> float:
    """Return tr(R R' B)."""
    return float((root * (scatter @ root)).sum())


def trace_among(information: Floats, scatter: Floats, is_kept: Flags) -> float:
    """Return tr(inverse(M) B) for a model in which only some of the moments are free."""
    block = np.ix_(is_kept, is_kept)
    return trace_in(inverse_root(information[block]), scatter[block])


def traces_of_residuals(
    standard_scatters: Sequence[Floats], bases: Sequence[Floats]
) -> tuple[float, float]:
    """Return the sum of the weights, and of their squares, for moments whose information is 1.

    `bases` has each group's rows of an orthonormal basis of the directions that the model fits.
    """
    images = [scatter @ basis for scatter, basis in zip(standard_scatters, bases, strict=True)]
    fitted = np.sum([basis.T @ image for basis, image in zip(bases, images, strict=True)], axis=0)
    trace = sum(np.trace(scatter) for scatter in standard_scatters) - np.trace(fitted)
    squares = sum((scatter**2).sum() for scatter in standard_scatters) + (fitted**2).sum()
    return float(trace), float(squares - 2 * sum((image**2).sum() for image in images))
