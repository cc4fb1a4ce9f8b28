"""Scores of families on completed data, which cost no inference."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.structure.shape import Move, Nodes, Shape


class Screen(ABC):
    """A graph's score is the sum over its districts, which in a directed graph are its nodes."""

    def __init__(self, n_rows: float) -> None:
        self.n_rows, self.penalty = n_rows, math.log(n_rows) / 2
        self._known: dict[object, float] = {}

    @abstractmethod
    def scores(self, node: int, parent_sets: Integers, *, rough: bool = False) -> Floats:
        """For each row of `parent_sets` (sets, parents). `rough` may be noisier, for speed."""

    @abstractmethod
    def n_parameters(self, node: int, parents: Nodes) -> int: ...

    def fewest_cases(self, node: int) -> float:
        """In any one of its states."""
        return self.n_rows

    def district_score(self, shape: Shape, district: Nodes) -> float:
        (node,) = district
        return float(self.scores(node, np.array([sorted(shape.parents[node])], np.int64))[0])

    def total(self, shape: Shape, nodes: Iterable[int] | None = None) -> float:
        """Of the whole graph, or of the districts of these nodes."""
        nodes = range(len(shape.parents)) if nodes is None else nodes
        total = 0.0
        for district in {shape.district(node) for node in nodes}:
            key = frozenset((node, shape.parents[node], shape.spouses[node]) for node in district)
            if key not in self._known:
                self._known[key] = self.district_score(shape, district)
            total += self._known[key]
        return total

    def gain(self, shape: Shape, move: Move) -> float:
        ends = (move.a, move.b)
        return self.total(shape.after(move), ends) - self.total(shape, ends)

    def cost(self, shape: Shape, move: Move) -> float:
        """The rise in BIC's penalty."""

        def size(own: Shape) -> int:
            families = sum(self.n_parameters(node, own.parents[node]) for node in move[::2])
            return families + (move.a in own.spouses[move.b])

        return self.penalty * (size(shape.after(move)) - size(shape))
