"""The sets of parents worth offering a node: those that beat all of their subsets."""

import math
from collections.abc import Iterable
from itertools import groupby

import numpy as np

from pgmlatent.structure.knowledge import Knowledge
from pgmlatent.structure.screen import Screen
from pgmlatent.structure.shape import Nodes

type Scored = dict[Nodes, float]

_SETS_PER_SIZE = 1000
_LEAST_WIDTH = 8
_EXHAUSTIVE = 8
"""With no more possible parents than this, every set is scored."""

_ROUNDING = 1e-7


class ParentSets:
    """One node's sets. They are kept from one screen to the next, and scored again on each."""

    def __init__(self, node: int, knowledge: Knowledge) -> None:
        self._node, self._limit = node, knowledge.max_parents
        self._required = knowledge.required.parents[node]
        self._optional = frozenset(np.flatnonzero(knowledge.arrows[:, node]).tolist())
        self._optional -= self._required
        self._kept = {self._required}

    def explore(self, screen: Screen) -> None:
        """A beam search, a parent at a time. Pairs are tried even if neither helps alone."""
        width = max(_LEAST_WIDTH, _SETS_PER_SIZE // max(len(self._optional), 1))
        is_exhaustive = len(self._optional) <= _EXHAUSTIVE
        best_within = self._scored(screen, [self._required], rough=True)
        beam = [self._required]
        while beam:
            level = self._scored(screen, {new for own in beam for new in self._grown(own)}, True)
            ranks = {}
            for parents, score in level.items():
                bar = max(best_within.get(parents - {own}, -math.inf) for own in parents)
                best_within[parents] = max(score, bar)
                ranks[parents] = (score <= bar + _ROUNDING, -score)
            beam = sorted(ranks, key=ranks.__getitem__)
            useful = [parents for parents in beam if not ranks[parents][0]]
            self._kept.update(beam if is_exhaustive else useful[: 4 * width])
            if not is_exhaustive:
                is_first = beam and len(beam[0] - self._required) == 1
                beam = (beam if is_first else useful)[:width]

    def offer(self, screen: Screen, current: Nodes) -> Scored:
        """The best first, among those kept and those within one change of `current`."""
        near = [current, *(current - {own} for own in current - self._required)]
        nearby = {*near, *(new for own in near for new in self._grown(own))}
        scored = self._scored(screen, self._kept | nearby)
        offered: Scored = {}
        # A set that only ties with a subset comes after it, and so is dropped.
        for parents in sorted(scored, key=lambda own: _ROUNDING * len(own) - scored[own]):
            if not any(map(parents.issuperset, offered)):
                offered[parents] = scored[parents]
        self._kept.update(offered)
        return offered

    def _grown(self, parents: Nodes) -> list[Nodes]:
        others = self._optional - parents if len(parents) < self._limit else ()
        return [parents | {other} for other in others]

    def _scored(self, screen: Screen, sets: Iterable[Nodes], rough: bool = False) -> Scored:
        scored: Scored = {}
        for _, group in groupby(sorted(sets, key=len), len):
            same_size = list(group)
            members = np.sort(np.array([list(own) for own in same_size], np.int64))
            scores = screen.scores(self._node, members, rough=rough).tolist()
            scored.update(zip(same_size, scores, strict=True))
        return {parents: score for parents, score in scored.items() if score > -math.inf}
