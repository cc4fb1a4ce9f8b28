"""The search's form of a graph, whose nodes are numbers and whose edges are cheap to change."""

import graphlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Flags
from pgmlatent.graph import Graph
from pgmlatent.graph.spec import Edge

type Nodes = frozenset[int]

NO_EDGE = ""


class EdgeMove(NamedTuple):
    """A change that joins `a` and `b` by "->", "<->" or `NO_EDGE`, in place of any old edge."""

    a: int
    mark: str
    b: int


class IndexedGraph(NamedTuple):
    """A graph held as each node's parents and its spouses, with which it shares a "<->" edge."""

    parents: tuple[Nodes, ...]
    spouses: tuple[Nodes, ...]

    @classmethod
    def of(cls, graph: Graph, nodes: Sequence[str]) -> "IndexedGraph":
        index = {node: position for position, node in enumerate(nodes)}
        moves = (EdgeMove(index[a], mark, index[b]) for a, mark, b in graph.edges)
        return cls.directed([frozenset()] * len(nodes)).after(*moves)

    @classmethod
    def directed(cls, parents: Iterable[Nodes]) -> "IndexedGraph":
        parents = tuple(parents)
        return cls(parents, (frozenset(),) * len(parents))

    @classmethod
    def of_matrix(cls, arrows: Flags) -> "IndexedGraph":
        """Return the directed graph whose adjacency matrix is indexed by [parent, child]."""
        parents: list[set[int]] = [set() for _ in arrows]
        for parent, child in np.argwhere(arrows).tolist():
            parents[child].add(parent)
        return cls.directed(map(frozenset, parents))

    def matrix(self) -> Flags:
        """Return the adjacency matrix of the directed edges, indexed by [parent, child]."""
        arrows = np.zeros((len(self.parents),) * 2, bool)
        for child, parents in enumerate(self.parents):
            arrows[list(parents), child] = True
        return arrows

    def edges(self, nodes: Sequence[str]) -> list[Edge]:
        return [(nodes[a], mark, nodes[b]) for a, mark, b in self.moves()]

    def moves(self) -> list[EdgeMove]:
        """Return the moves that build this graph from one without edges."""
        arrows = [
            EdgeMove(a, "->", b) for b, nodes in enumerate(self.parents) for a in sorted(nodes)
        ]
        arcs = [
            EdgeMove(a, "<->", b) for b, nodes in enumerate(self.spouses) for a in sorted(nodes)
        ]
        return arrows + [arc for arc in arcs if arc.a < arc.b]

    def after(self, *moves: EdgeMove) -> "IndexedGraph":
        """Return the graph that results from these moves."""
        parents, spouses = list(self.parents), list(self.spouses)
        for a, mark, b in moves:
            for one, other in ((a, b), (b, a)):
                parents[one] -= {other}
                spouses[one] = spouses[one] | {other} if mark == "<->" else spouses[one] - {other}
            if mark == "->":
                parents[b] |= {a}
        return IndexedGraph(tuple(parents), tuple(spouses))

    def with_node(self) -> "IndexedGraph":
        """Return the graph with one more node, the last, which has no edges."""
        return IndexedGraph((*self.parents, frozenset()), (*self.spouses, frozenset()))

    def children(self, node: int) -> Nodes:
        return frozenset(child for child, parents in enumerate(self.parents) if node in parents)

    def are_joined(self, a: int, b: int) -> bool:
        return a in self.parents[b] or b in self.parents[a] or a in self.spouses[b]

    def ancestors(self, node: int) -> Nodes:
        """Return the node and its ancestors."""
        return _reached(self.parents, node)

    def district(self, node: int) -> Nodes:
        """Return the node, and those that paths of bidirected edges reach from it."""
        return _reached(self.spouses, node)

    def order(self) -> list[int]:
        """Return a topological order, with parents before their children."""
        parents = {node: sorted(nodes) for node, nodes in enumerate(self.parents)}
        return list(graphlib.TopologicalSorter(parents).static_order())


def _reached(steps: Sequence[Nodes], start: int) -> Nodes:
    """Return the nodes reachable from `start`, where `steps` gives each node's successors."""
    found = {start}
    waiting = [start]
    while waiting:
        new = steps[waiting.pop()] - found
        found |= new
        waiting += new
    return frozenset(found)
