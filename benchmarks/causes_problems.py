"""Planted causes, for the benchmarks of `HiddenCauses`."""

import numpy as np

import pgmlatent as pgl

VALUES = {"strength": 0.9, "leak": 0.01, "activity": 0.1}


def separated_links(n_signs, n_causes, rng, density=0.25):
    """(signs, causes): each cause has three signs or more, and any two differ in three or more."""
    while True:
        links = rng.random((n_signs, n_causes)) < density
        differences = (links[:, :, None] != links[:, None]).sum(axis=0)
        if min(links.sum(axis=0).min(), differences[np.triu_indices(n_causes, 1)].min()) >= 3:
            return links.astype(int)


def buffet_links(n_signs, n_causes, rng):
    """The buffet, given its number of causes: a cause has m signs in proportion to 1 / m."""
    sizes = np.arange(1, n_signs + 1)
    drawn = rng.choice(sizes, n_causes, p=1 / sizes / (1 / sizes).sum())
    return np.array([rng.permutation(n_signs) < size for size in drawn], int).T


def cases(links, n_cases, rng):
    return pgl.HiddenCauses(**VALUES).simulate(n_cases, links=links, random_seed=rng)
