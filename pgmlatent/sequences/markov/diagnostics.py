"""What is doubtful about a fitted hidden Markov model, and cannot be seen in its numbers."""

from itertools import combinations

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import listed
from pgmlatent.sequences.markov import normals
from pgmlatent.sequences.markov.form import Form

_FEW_STEPS = 0.5
_SAME = 2e-3
_STEPS_PER_COLUMN = 4
_MOST_PRIOR_SHARE, _WELL_SEEN = 0.5, 10


def of_states(form: Form, flat: Floats, statistics: Floats) -> tuple[str, ...]:
    steps, states, doubts = form.sizes(statistics), np.array(form.states, object), []
    noun, title = form.noun, form.noun.title()
    if (is_empty := steps < _FEW_STEPS).any():
        doubts.append(f"{title} {listed(states[is_empty])} is never visited. Use fewer {noun}s.")
    if form.measured and (is_thin := ~is_empty & (steps < _STEPS_PER_COLUMN * (form.d + 1))).any():
        doubts.append(
            f"{title} {listed(states[is_thin])} covers very few rows, so its variances may be far "
            f"too small. Use fewer {noun}s, or look for outliers."
        )
    profiles = form.tables(flat)[2:]
    if form.measured:
        means, covariances = form.moments(flat)
        deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        scales = deviations.mean(axis=0)
        profiles += [means / scales, (covariances / np.outer(scales, scales)).reshape(form.k, -1)]
    emissions = np.hstack(profiles)
    for a, b in combinations(np.flatnonzero(~is_empty), 2):
        if abs(emissions[a] - emissions[b]).max() < _SAME and form.known is None:
            doubts.append(
                f"{title}s {states[a]!r} and {states[b]!r} emit alike. Use fewer {noun}s, or "
                "more restarts."
            )
            break
    return tuple(doubts)


def of_prior(form: Form, prior: normals.Prior, statistics: Floats) -> tuple[str, ...]:
    """A doubt, if the prior gives much of the variance of a state that has many rows."""
    counts, means, scatters = form.normals(statistics)
    centres, units = (own.reshape(means.shape) for own in prior[:2])
    added = units**2 + prior.weight * (means - centres) ** 2
    shares = added / (added + np.diagonal(scatters, axis1=-2, axis2=-1))
    is_led = ((shares > _MOST_PRIOR_SHARE) & (counts[..., None] > _WELL_SEEN)).any(axis=1).ravel()
    doubt = (
        f"The prior gives over half of a {form.noun}'s variance in "
        f"{listed(np.array(form.measured, object)[is_led])}. Pass a NormalWishartPrior with a "
        "smaller scale and mean_weight."
    )
    return (doubt,) * bool(is_led.any())
