"""A graph as the search holds it: nodes are numbers, and a change of one edge is cheap."""

import graphlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pgmlatent.graph import Graph
from pgmlatent.graph.spec import Edge

type Nodes = frozenset[int]

NO_EDGE = ""


class Move(NamedTuple):
    """Join `a` and `b` by "->" or "<->", or by `NO_EDGE`, in place of whatever joins them."""

    a: int
    mark: str
    b: int


class Shape(NamedTuple):
    """Each node's parents, and the nodes that share a bidirected edge with it."""

    parents: tuple[Nodes, ...]
    spouses: tuple[Nodes, ...]

    @classmethod
    def of(cls, graph: Graph, nodes: Sequence[str]) -> "Shape":
        index = {node: position for position, node in enumerate(nodes)}
        moves = (Move(index[a], mark, index[b]) for a, mark, b in graph.edges)
        return cls.directed([frozenset()] * len(nodes)).after(*moves)

    @classmethod
    def directed(cls, parents: Iterable[Nodes]) -> "Shape":
        parents = tuple(parents)
        return cls(parents, (frozenset(),) * len(parents))

    def edges(self, nodes: Sequence[str]) -> list[Edge]:
        return [(nodes[a], mark, nodes[b]) for a, mark, b in self.moves()]

    def moves(self) -> list[Move]:
        """Those that build it from no edges."""
        arrows = [Move(a, "->", b) for b, own in enumerate(self.parents) for a in sorted(own)]
        arcs = [Move(a, "<->", b) for b, own in enumerate(self.spouses) for a in sorted(own)]
        return arrows + [arc for arc in arcs if arc.a < arc.b]

    def after(self, *moves: Move) -> "Shape":
        parents, spouses = list(self.parents), list(self.spouses)
        for a, mark, b in moves:
            for one, other in ((a, b), (b, a)):
                parents[one] -= {other}
                spouses[one] = spouses[one] | {other} if mark == "<->" else spouses[one] - {other}
            if mark == "->":
                parents[b] |= {a}
        return Shape(tuple(parents), tuple(spouses))

    def with_node(self) -> "Shape":
        return Shape((*self.parents, frozenset()), (*self.spouses, frozenset()))

    def children(self, node: int) -> Nodes:
        return frozenset(child for child, own in enumerate(self.parents) if node in own)

    def are_joined(self, a: int, b: int) -> bool:
        return a in self.parents[b] or b in self.parents[a] or a in self.spouses[b]

    def ancestors(self, node: int) -> Nodes:
        """The node is among them."""
        return _reached(self.parents, node)

    def district(self, node: int) -> Nodes:
        """The node, and those that bidirected edges lead to from it."""
        return _reached(self.spouses, node)

    def order(self) -> list[int]:
        """Parents before their children."""
        parents = {node: sorted(own) for node, own in enumerate(self.parents)}
        return list(graphlib.TopologicalSorter(parents).static_order())


def _reached(steps: Sequence[Nodes], start: int) -> Nodes:
    found, waiting = {start}, [start]
    while waiting:
        new = steps[waiting.pop()] - found
        found |= new
        waiting += new
    return frozenset(found)
