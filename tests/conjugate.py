"""Evidences in closed form."""

import numpy as np
from scipy.special import gammaln, multigammaln


def log_dirichlet(counts, alpha=1.0):
    alpha = np.broadcast_to(alpha, counts.shape)
    rows = gammaln(alpha.sum(-1)) - gammaln((alpha + counts).sum(-1))
    return rows.sum() + (gammaln(alpha + counts) - gammaln(alpha)).sum()


def log_normal_wishart(rows, prior, columns):
    """The evidence of complete rows under one normal."""
    (n, d), first = rows.shape, prior.delta + rows.shape[1] - 1
    if not n:
        return 0.0
    scale, gap = np.diag(np.array(prior.scale)[columns]), rows.mean(0) - prior.mean
    weight, centred = prior.mean_weight + n, rows - rows.mean(0)
    total = scale + centred.T @ centred + prior.mean_weight * n / weight * np.outer(gap, gap)
    gammas = multigammaln((first + n) / 2, d) - multigammaln(first / 2, d)
    dets = first * np.linalg.slogdet(scale)[1] - (first + n) * np.linalg.slogdet(total)[1]
    return gammas + (dets + d * np.log(prior.mean_weight / weight) - n * d * np.log(np.pi)) / 2
