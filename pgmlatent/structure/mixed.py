"""Local search over bow-free mixed graphs, which have at most one edge between two nodes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pgmlatent.structure.budget import Budget
from pgmlatent.structure.knowledge import Knowledge
from pgmlatent.structure.screen import Screen
from pgmlatent.structure.shape import NO_EDGE, Move, Shape

# Of graphs that are equivalent, the one with fewer bidirected edges is preferred.
_COST_OF_AN_ARC = 1e-3
_TIE = _COST_OF_AN_ARC / 10


def best_shape(
    screen: Screen, knowledge: Knowledge, directed: Shape, current: Shape, budget: Budget
) -> Shape:
    """The better of two climbs: from the best directed graph, and from the current one."""
    search = _Search(screen, knowledge, budget)
    starts = dict.fromkeys([directed.after(*knowledge.required.moves()), current])
    return max(map(search.from_, starts), key=search.value)


@dataclass(frozen=True)
class _Search:
    screen: Screen
    knowledge: Knowledge
    budget: Budget

    def value(self, shape: Shape, nodes: Iterable[int] | None = None) -> float:
        return self.screen.total(shape, nodes) - _COST_OF_AN_ARC * sum(map(len, shape.spouses)) / 2

    def from_(self, shape: Shape) -> Shape:
        """Changing an edge's kind often pays only once edges nearby have changed too."""
        before = None
        while shape != before:
            before = shape = self._climb(shape, range(len(shape.parents)))
            for a, _, b in before.moves():
                for move in (Move(a, "<->", b), Move(a, "->", b), Move(b, "->", a)):
                    if self.knowledge.allows(shape, move):
                        near = [n for n in range(len(shape.parents)) if _is_near(shape, n, move)]
                        for start in self._openings(shape.after(move), move):
                            trial = self._climb(start, near, held={a, b})
                            shape = trial if self.value(trial) > self.value(shape) + _TIE else shape
        return shape

    def _openings(self, shape: Shape, move: Move) -> Iterator[Shape]:
        """An arc may pay only once an arrow out of one of its ends has been turned round."""
        yield shape
        for a, mark, b in shape.moves() if move.mark == "<->" else ():
            if mark == "->" and a in move[::2] and self.knowledge.allows(shape, Move(b, mark, a)):
                yield shape.after(Move(b, mark, a))

    def _climb(self, shape: Shape, nodes: Iterable[int], held: object = None) -> Shape:
        while not self.budget.is_spent():
            moves = (own for own in self.knowledge.moves(shape, nodes) if {own.a, own.b} != held)
            gains = {
                move: self.value(shape.after(move), move[::2]) - self.value(shape, move[::2])
                for move in moves
            }
            best = max(gains, key=gains.__getitem__, default=Move(0, NO_EDGE, 0))
            if not gains.get(best, 0) > _TIE:
                break
            shape = shape.after(best)
        return shape


def _is_near(shape: Shape, node: int, move: Move) -> bool:
    return node in move[::2] or shape.are_joined(node, move.a) or shape.are_joined(node, move.b)
