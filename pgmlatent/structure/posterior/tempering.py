"""Parallel tempering of a chain's graph (Geyer, 1991), with alternating even and odd swaps.

The tempered replicas all see one frozen completion of the table. They only propose graphs: a swap
with the chain's own graph is weighed on its current completion too, so the chain stays exact. The
more blanks there are, the more the two completions differ, and the fewer such swaps succeed.
"""

import math

import numpy as np

from pgmlatent.structure.posterior.blocks import GraphState
from pgmlatent.structure.posterior.target import Completion

_HOTTEST = 6.0
_SPACING = 0.8


def temperature_ratio(n_nodes: int) -> float:
    """Return the ratio of neighbouring temperatures, at which about a third of swaps succeed."""
    return math.exp(_SPACING / math.sqrt(n_nodes))


def enough_temperatures(n_nodes: int) -> int:
    """Return the number of temperatures that reach one at which modes merge."""
    return 1 + round(math.log(_HOTTEST) / math.log(temperature_ratio(n_nodes)))


class TemperedChain:
    """A chain's completed table and graph, with a replica at each higher temperature."""

    def __init__(self, completion: Completion, graph: GraphState, temperatures: int) -> None:
        ratio = temperature_ratio(len(graph.parents))
        self._completion = completion
        self._frozen = completion.frozen() if temperatures > 1 else completion
        self._graphs = [graph] + [
            graph._replace(
                parents=graph.parents.copy(),
                n_parents=graph.n_parents.copy(),
                temperature=ratio**rung,
            )
            for rung in range(1, temperatures)
        ]
        self._first_swap = 0

    def sweep(self, n_sweeps: int, rng: np.random.Generator) -> float:
        """Run some sweeps, and return the log marginal likelihood of the completed table."""
        graph, *replicas = self._graphs
        if not replicas:
            return self._completion.sweep(graph, n_sweeps, rng)
        for _ in range(n_sweeps):
            scores = [self._completion.sweep(graph, 1, rng)]
            scores += [self._frozen.sweep(replica, 1, rng) for replica in replicas]
            for rung in range(self._first_swap, len(replicas), 2):
                self._propose_swap(rung, scores, rng)
            self._first_swap = 1 - self._first_swap
        return scores[0]

    def _propose_swap(self, rung: int, scores: list[float], rng: np.random.Generator) -> None:
        """Propose that this rung and the next exchange their graphs."""
        colder, hotter = self._graphs[rung : rung + 2]
        # These are the scores that each rung would have after the swap.
        new_colder, new_hotter = scores[rung + 1], scores[rung]
        if rung == 0:  # These two see different tables. A run of no sweeps only scores a graph.
            new_colder = self._completion.sweep(hotter, 0, rng)
            new_hotter = self._frozen.sweep(colder, 0, rng)
        log_ratio = (new_colder - scores[rung]) / colder.temperature
        log_ratio += (new_hotter - scores[rung + 1]) / hotter.temperature
        if -rng.standard_exponential() < log_ratio:
            colder.parents[:], hotter.parents[:] = hotter.parents, colder.parents.copy()
            colder.n_parents[:], hotter.n_parents[:] = hotter.n_parents, colder.n_parents.copy()
            scores[rung : rung + 2] = new_colder, new_hotter
