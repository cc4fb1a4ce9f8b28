"""The unpooled model, written plainly and with no code of the package's."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from tests.causes import oracles


class Rates(NamedTuple):
    """Strengths (causes, signs), activities (causes,) and leaks (signs,)."""

    strengths: np.ndarray
    activities: np.ndarray
    leaks: np.ndarray


def draw_rates(alpha, strength_shape, n_signs, prior, fixed, rng):
    """Take the causes of the whole buffet that have two signs or more."""

    def draw(name, least, shape):
        a, b = getattr(prior, name)
        values = least + (1 - least) * rng.beta(
            a, strength_shape if name == "strength" else b, shape
        )
        return np.full(shape, fixed[name]) if name in fixed else values

    links = oracles.buffet(alpha, n_signs, rng)
    links = links[links.sum(axis=1) > 1]
    return Rates(
        links * draw("strength", prior.least_strength, links.shape),
        draw("activity", prior.least_activity, len(links)),
        draw("leak", 0, n_signs),
    )


def presence(rates, activations):
    """(signs, cases), from activations (causes, cases)."""
    misses = 1 - rates.strengths[:, :, None] * activations[:, None]
    return 1 - (1 - rates.leaks[:, None]) * misses.prod(axis=0)


def cases(rates, n_cases, rng, blank=0.0):
    activations = rng.random((len(rates.activities), n_cases)) < rates.activities[:, None]
    chances = presence(rates, activations)
    signs = rng.random(chances.shape) < chances
    return activations, np.where(rng.random(chances.shape) < blank, np.nan, signs)


def log_likelihood(rates, activations, signs):
    chances = presence(rates, activations)
    return np.log(np.where(signs == 1, chances, np.where(signs == 0, 1 - chances, 1))).sum()


def features(rates, activations, alpha, strength_shape, signs):
    strengths, activities, leaks = rates
    sizes, active, count = (strengths > 0).sum(axis=1), activations.sum(axis=1), len(activities)
    sums = [
        sizes,
        sizes**2,
        strengths,
        strengths**2,
        activities,
        activities**2,
        leaks,
        np.log(leaks),
    ]
    sums += [active, active * sizes, active * activities, activities @ strengths * leaks]
    sums += [strength_shape, strength_shape**2, strength_shape * strengths, strengths > 0.997]
    fit = log_likelihood(rates, activations, signs)
    return np.array([count, count**2, alpha, alpha * count, fit, *map(np.sum, sums)], float)


def summed(rates, signs):
    """By summing over 2^K states: each case's log-likelihood, P(active) and P(present)."""
    states = np.array(list(itertools.product((0, 1), repeat=len(rates.activities))))
    chances = presence(rates, states.T)
    log_absent = states @ np.log1p(-rates.strengths) + np.log1p(-rates.leaks)
    logs = np.log(chances.T) @ (signs == 1) + log_absent @ (signs == 0)
    logs += stats.bernoulli.logpmf(states, rates.activities).sum(axis=1)[:, None]
    weights = np.exp(logs - logsumexp(logs, axis=0))
    return logsumexp(logs, axis=0), states.T @ weights, chances @ weights


def exact_posterior(signs, alpha, prior, most_causes):
    """P(each count), E(the causes of each two signs), E(the sum of activities) and E(the leaks).

    A present sign is "anything, less absent". In each term of that expansion some cells are absent
    and the rest are free, so the causes are independent, and their Poisson sum has a closed form.
    """
    n_signs, n_cases = signs.shape
    powers = range(n_cases + 2)

    def mean(name, least, function):
        return stats.beta(*getattr(prior, name), least, 1 - least).expect(function)

    misses = [mean("strength", prior.least_strength, lambda s, n=n: (1 - s) ** n) for n in powers]
    dry = np.array([mean("leak", 0, lambda e, n=n: (1 - e) ** n) for n in powers])
    patterns = np.array(list(itertools.product((0, 1), repeat=n_cases)))
    chances, with_activity = (
        np.array(
            [
                mean(
                    "activity",
                    prior.least_activity,
                    lambda p, n=n, k=k: p ** (n + k) * (1 - p) ** (n_cases - n),
                )
                for n in patterns.sum(axis=1)
            ]
        )
        for k in (0, 1)
    )
    sets = np.array([s for s in itertools.product((0, 1), repeat=n_signs) if sum(s) > 1])
    intensities = np.array([alpha / m / math.comb(n_signs, m) for m in sets.sum(axis=1)])
    totals, norm = 0, 0
    for chosen in itertools.product((False, True), repeat=int((signs == 1).sum())):
        is_absent = signs == 0
        is_absent[signs == 1] = chosen
        by_sign = np.array(misses)[patterns @ is_absent.T.astype(int)]
        terms = intensities[:, None] * (by_sign ** sets[:, None]).prod(axis=2)
        by_set, n_absent = terms @ chances, is_absent.sum(axis=1)
        weight = (-1) ** sum(chosen) * dry[n_absent].prod() * np.exp(by_set.sum())
        found = [
            stats.poisson.pmf(range(most_causes + 1), by_set.sum()),
            (sets.T * by_set @ sets).ravel(),
            [(terms @ with_activity).sum()],
            1 - dry[n_absent + 1] / dry[n_absent],
        ]
        totals, norm = totals + weight * np.concatenate(found), norm + weight
    return totals / norm
