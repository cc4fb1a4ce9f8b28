"""What the user knows about the graph, as a limit on the search."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from pgmlatent.core.arrays import Flags, Floats
from pgmlatent.core.errors import SpecError
from pgmlatent.core.options import as_names
from pgmlatent.graph import Graph
from pgmlatent.graph.graph import known_nodes
from pgmlatent.graph.spec import Edge
from pgmlatent.structure.shape import NO_EDGE, Move, Nodes, Shape


@dataclass(frozen=True, eq=False)
class Knowledge:
    """`arrows[a, b]` and `arcs[a, b]` allow a -> b and a <-> b. A node in no tier has NaN."""

    required: Shape
    arrows: Flags
    arcs: Flags
    tiers: Floats
    max_parents: int

    @classmethod
    def of(
        cls,
        required: Graph,
        forbidden: Iterable[Edge],
        tiers: Iterable[str | Iterable[str]] | None,
        max_parents: int,
        *,
        bidirected: bool,
    ) -> "Knowledge":
        """`required` has every node, in the order of the search."""
        nodes = required.nodes
        is_scored = np.array([node not in required.covariates for node in nodes])
        distinct, ranks = ~np.eye(len(nodes), dtype=bool), _ranks(required, tiers)
        arrows = distinct & is_scored & ~np.greater.outer(ranks, ranks)
        arcs = distinct & np.outer(is_scored, is_scored) & bidirected
        for left, mark, right in forbidden:
            a, b = map(nodes.index, known_nodes(required, (left, right)))
            if mark != "<->":
                arrows[a, b] = False
            if mark != "->":
                arcs[a, b] = arcs[b, a] = False
            if mark == "--":
                arrows[b, a] = False
        shape = Shape.of(required, nodes)
        knowledge = cls(shape, arrows, arcs, ranks, max_parents)
        knowledge.check(required, "required")
        for a, mark, b in shape.moves():
            arrows[a, b], arrows[b, a] = mark == "->", False
            arcs[a, b] = arcs[b, a] = mark == "<->"
        return knowledge

    def check(self, graph: Graph, name: str) -> None:
        """Refuse a graph on the same nodes that the search could not return."""
        index = {node: position for position, node in enumerate(graph.nodes)}
        if len({frozenset(edge[::2]) for edge in graph.edges}) < len(graph.edges):
            raise SpecError(f"{name} joins two nodes twice. The search allows one edge per pair.")
        for left, mark, right in graph.edges:
            if mark == "--":
                raise SpecError(f"{name} has {left} -- {right}. Give that edge a direction.")
            if not (self.arrows if mark == "->" else self.arcs)[index[left], index[right]]:
                causes = "the tiers" if mark == "->" else "leaving out the option bidirected"
                raise SpecError(
                    f"{name} has {left} {mark} {right}, which is ruled out: by forbidden, by a "
                    f"covariate or by {causes}."
                )
        for node in graph.nodes:
            if (count := len(graph.parents(node))) > self.max_parents:
                raise SpecError(
                    f"{name} gives {node!r} {count} parents, and max_parents is {self.max_parents}."
                )

    def with_hidden(self, children: Nodes) -> "Knowledge":
        """A new last node, in the tier of its earliest child, so no path through it goes back."""
        tiers = np.append(self.tiers, np.fmin.reduce(self.tiers[list(children)]))
        arrows = np.pad(self.arrows, (0, 1), constant_values=True)
        arrows[-1, :-1], arrows[-1, -1] = self.arrows.any(axis=0), False
        return replace(
            self,
            required=self.required.with_node(),
            arrows=arrows & ~np.greater.outer(tiers, tiers),
            arcs=np.pad(self.arcs, (0, 1)),
            tiers=tiers,
        )

    def fits(self, shape: Shape) -> bool:
        """Whether a directed graph keeps to the arrows allowed, and to the limit on parents."""
        return all(
            len(own) <= self.max_parents and self.arrows[list(own), node].all()
            for node, own in enumerate(shape.parents)
        )

    def allows(self, shape: Shape, move: Move) -> bool:
        """Whether the move changes the shape, into one that the search may return."""
        a, mark, b = move
        if self.required.are_joined(a, b):
            return False
        if mark == NO_EDGE:
            return shape.are_joined(a, b)
        if mark == "<->":
            return bool(self.arcs[a, b]) and a not in shape.spouses[b]
        return (
            bool(self.arrows[a, b])
            and a not in shape.parents[b]
            and len(shape.parents[b]) < self.max_parents
            and not any(b in shape.ancestors(parent) for parent in shape.parents[a] - {b})
        )

    def applied(self, shape: Shape, moves: Iterable[Move]) -> Shape:
        """After those of the moves that are allowed when their turn comes."""
        for move in moves:
            shape = shape.after(move) if self.allows(shape, move) else shape
        return shape

    def moves(self, shape: Shape, among: Iterable[int] | None = None) -> Iterator[Move]:
        for a, b in permutations(range(len(self.tiers)) if among is None else among, 2):
            for mark in ("->", "<->", NO_EDGE) if a < b else ("->",):
                if self.allows(shape, move := Move(a, mark, b)):
                    yield move


def _ranks(graph: Graph, tiers: Iterable[str | Iterable[str]] | None) -> Floats:
    if isinstance(tiers, str | Mapping | Set):
        raise SpecError('tiers is a list of lists of nodes, as in [["age"], ["smokes", "diet"]].')
    ranks = np.full(len(graph.nodes), np.nan)
    for rank, tier in enumerate(() if tiers is None else tiers):
        for node in known_nodes(graph, as_names(tier)):
            if ranks[position := graph.nodes.index(node)] < rank:
                raise SpecError(f"{node!r} is in two tiers.")
            ranks[position] = rank
    return ranks
