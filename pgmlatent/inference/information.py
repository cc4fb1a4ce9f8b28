"""Standard errors from the curvature of a log-likelihood."""

from collections.abc import Callable

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.parallel import checkpoint

_STEP = 1e-4


def standard_deviations(draws: Floats) -> Floats:
    """Return the deviation of each column of `draws`, even where its square would overflow."""
    gaps = draws - draws.mean(axis=0)
    scales = np.maximum(abs(gaps).max(axis=0), np.finfo(float).tiny)
    return np.asarray(scales * (gaps / scales).std(axis=0))


def observed(gradient: Callable[[Floats], Floats], point: Floats, expected: Floats) -> Floats:
    """Return minus the Hessian, by central differences over a small part of each standard error."""
    hessian = np.empty_like(expected)
    for a, step in enumerate(_STEP / np.sqrt(np.maximum(np.diag(expected), 1))):
        checkpoint()
        shift = step * (np.arange(len(point)) == a)
        hessian[a] = (gradient(point - shift) - gradient(point + shift)) / (2 * step)
    return (hessian + hessian.T) / 2


def inverted(
    information: Floats, least: float, diagonal: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return a root of the generalised inverse, and the directions that it leaves out.

    Those have less than `least` of the information in `diagonal`, which by default is its own.
    """
    diagonal = np.diag(information) if diagonal is None else diagonal
    scales = np.where(diagonal > 1e-12, diagonal, 1)[:, None] ** -0.5
    values, vectors = np.linalg.eigh(information * scales * scales.T)
    is_known = values > least
    return scales * vectors[:, is_known] / np.sqrt(values[is_known]), vectors[:, ~is_known]
