"""How well the chains agree about each edge, and the Monte Carlo error of its probability."""

from collections.abc import Sequence

import numpy as np

from pgmlatent.core.arrays import Flags, Floats
from pgmlatent.inference.mixing import effective_draws

MOST_SPREAD = 0.2
"""With four chains, a wider spread means that their mean has an error of about 0.05 or more."""

_LEAST_DRAWS = 8
_LEAST_DRAWS_IN_ALL = 100


def by_chain(indicators: Flags) -> Floats:
    """Return each chain's mean of `indicators` (chains, draws, ...). A lone chain is halved."""
    parts = indicators if len(indicators) > 1 else np.array_split(indicators[0], 2)
    return np.array([part.mean(axis=0) for part in parts if len(part)])


def spreads(arrows: Flags) -> Floats:
    """Return, for each pair of nodes, the widest range over the chains of an edge's probability.

    `arrows` has shape (chains, draws, parent, child). The edge may have either direction, or any.
    """
    directed = by_chain(arrows)
    return np.ptp([directed, directed.mT, directed + directed.mT], axis=1).max(axis=0)


def standard_errors(indicators: Flags) -> Floats:
    """Return the Monte Carlo error of the mean of each of `indicators` (chains, draws, any)."""
    shares = indicators.mean(axis=(0, 1))
    errors = np.sqrt(shares * (1 - shares))
    if indicators.shape[1] < _LEAST_DRAWS:
        return np.full(len(errors), np.nan)
    if (varies := errors > 0).any():
        errors[varies] /= np.sqrt(effective_draws(indicators[..., varies].astype(float)))
    return errors


def disagreement_warnings(arrows: Flags, nodes: Sequence[str]) -> list[str]:
    """Warn if the chains (chains, draws, parent, child) disagree about an edge or its direction."""
    if arrows.shape[0] * arrows.shape[1] < _LEAST_DRAWS_IN_ALL:
        return ["There are too few draws to tell whether the chains agree. Raise draws."]
    n_pairs = (spreads(arrows) > MOST_SPREAD).sum() // 2
    if not n_pairs:
        return []
    directed = by_chain(arrows)
    adjacent = directed + directed.mT
    is_adjacency = np.ptp(adjacent, axis=0).max() > MOST_SPREAD
    shares = adjacent if is_adjacency else directed
    a, b = divmod(int(np.ptp(shares, axis=0).argmax()), len(nodes))
    who = "chains" if len(arrows) > 1 else "halves of the chain"
    return [
        f"The {who} disagree about {n_pairs:,} {'pair' if n_pairs == 1 else 'pairs'} of nodes. The "
        f"probability of {nodes[a]} {'--' if is_adjacency else '->'} {nodes[b]} runs from "
        f"{shares[:, a, b].min():.2f} to {shares[:, a, b].max():.2f}. Raise tune and thin, or "
        "set temperatures=12 if few cells are blank. If that does not help, the posterior has "
        "modes that the chains do not cross, and the edges with a wide spread are undecided."
    ]
