"""Finding the children of a hidden node, and its number of states."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from pgmlatent.structure.clusters import LEAST_CHILDREN, clusters
from pgmlatent.structure.family import Candidate, Family
from pgmlatent.structure.screen import Screen
from pgmlatent.structure.search import Run
from pgmlatent.structure.shape import NO_EDGE, Move, Nodes, Shape

by_score = attrgetter("score")

_MOST_CLIMBED = 3


def placed(run: Run, base: Candidate, hidden: int) -> Candidate:
    """The best of `base` and of graphs that put this declared node over some cluster."""
    family, screen = base.family, base.family.screen(base, run.rng)
    shapes = (_explaining(family, base.shape, hidden, own) for own in clusters(base, screen))
    starts = [run.fit(family, shape, screen, [hidden]) for shape in dict.fromkeys(shapes)]
    return max([base, *map(run.climb, _best(starts))], key=by_score)


def discovered(run: Run, base: Candidate, name: str) -> list[Candidate]:
    """Graphs with one more hidden node that score above `base`, the best first."""
    family, screen = base.family, base.family.screen(base, run.rng)
    hidden, options = len(family.blank.nodes), {}
    for cluster in clusters(base, screen):
        families = family.with_hidden(name, family.knowledge.with_hidden(cluster))
        shape = _explaining(families[0], base.shape.with_node(), hidden, cluster)
        if len(shape.children(hidden)) >= LEAST_CHILDREN:
            for start in _best(_sized(run, families, shape, screen))[:1]:
                options[start] = families
    found = []
    for start in _best(options):
        best = run.climb(start)
        if best.score > base.score or best.shape != start.shape:
            sized = _sized(run, options[start], best.shape, best.family.screen(best, run.rng))
            others = _best(own for own in sized if own.family is not best.family)
            found += [best, *(run.climb(own) if own.score > best.score else own for own in others)]
    return sorted(
        (
            candidate
            for candidate in found
            if candidate.score > base.score + candidate.family.least_rise
            and len(candidate.shape.children(hidden)) >= LEAST_CHILDREN
        ),
        key=by_score,
        reverse=True,
    )


def _explaining(family: Family, shape: Shape, hidden: int, cluster: Nodes) -> Shape:
    """The hidden node takes the place of the edges within the cluster."""
    inner = [Move(a, NO_EDGE, b) for a, _, b in shape.moves() if a in cluster and b in cluster]
    return family.knowledge.applied(shape, inner + [Move(hidden, "->", b) for b in sorted(cluster)])


def _sized(run: Run, families: Sequence[Family], shape: Shape, screen: Screen) -> list[Candidate]:
    """With more and more states for the last node, until the score falls."""
    fits: list[Candidate] = []
    for family in families:
        if (fit := run.fit(family, shape, screen, [len(shape.parents) - 1])) is None:
            break
        fits.append(fit)
        if len(fits) > 1 and fit.score < fits[-2].score:
            break
    return fits


def _best(candidates: Iterable[Candidate | None]) -> list[Candidate]:
    return sorted(filter(None, candidates), key=by_score, reverse=True)[:_MOST_CLIMBED]
