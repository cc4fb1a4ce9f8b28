"""`compare`: scoring several models of the same data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from pgmlatent.core.errors import DataError, LimitError, SpecError, listed, warn
from pgmlatent.core.options import as_names, one_of, positive_number
from pgmlatent.evidence.comparison import Comparison, most_trusted
from pgmlatent.evidence.result import KINDS, Evidence
from pgmlatent.evidence.scoring import Cells, Scorer, Settings, run_method

type Scores = dict[str, tuple[Evidence, tuple[str, ...]]]

# With fewer models than this, the cores are better spent on each one's restarts and chains.
_MANY_MODELS = 12


def compare(
    models: Mapping[str, Any],
    data: pd.DataFrame,
    *,
    methods: str | Iterable[str] | None = None,
    model_prior: Mapping[str, float] | Sequence[float] | None = None,
    weights: str | None = None,
    **options: Any,
) -> Comparison:
    """Rank named models, which must all score the same cells, by their evidence.

    `model_prior` gives each a prior probability, up to a common factor. The options are those
    of `evidence`.
    """
    if not isinstance(models, Mapping) or not models:
        raise SpecError('Give compare a dict of named models, such as {"two": a, "three": b}.')
    settings = Settings.of(options)
    prior = _checked_prior(model_prior, list(models))
    wanted = None if methods is None else tuple(dict.fromkeys(as_names(methods)))
    if wanted == ():
        raise SpecError("methods must name at least one method.")
    candidates = [
        _Candidate(name, model, data, weights, settings) for name, model in models.items()
    ]
    outlines = {candidate.name: candidate.outline(wanted or ()) for candidate in candidates}
    _require_same_cells({name: outline.cells for name, outline in outlines.items()})
    chosen = wanted or _usual_methods(list(outlines.values()))

    scores = _score(candidates, chosen, settings)
    doubts = [
        f"Model {name!r}: {doubt}"
        for name, own in scores.items()
        for doubt in dict.fromkeys(doubt for _, found in own.values() for doubt in found)
    ]
    warn(*doubts)
    evidence = {name: {method: own[method][0] for method in own} for name, own in scores.items()}
    return Comparison(
        evidence=evidence,
        methods=chosen,
        n_parameters={name: outline.n_parameters for name, outline in outlines.items()},
        model_prior=prior,
        notes=(*_caveats(evidence, most_trusted(chosen)), *doubts),
    )


@dataclass(frozen=True)
class _Outline:
    cells: Cells
    n_parameters: int
    usual: tuple[str, ...]


@dataclass(frozen=True)
class _Candidate:
    """Its scorer holds a copy of the data, so it is built for each use and not kept."""

    name: str
    model: Any
    data: pd.DataFrame
    weights: str | None
    settings: Settings

    def outline(self, methods: tuple[str, ...]) -> _Outline:
        with self._scorer() as scorer:
            for method in methods:
                one_of("method", method, ["auto", *scorer.methods])
            return _Outline(scorer.cells, scorer.n_parameters, scorer.usual)

    def score(self, methods: tuple[str, ...]) -> Scores:
        with self._scorer() as scorer:
            return {method: run_method(scorer, method) for method in methods}

    @contextmanager
    def _scorer(self) -> Iterator[Scorer]:
        settings = self.settings.for_one_of_many(str(self.name))
        try:
            if not hasattr(self.model, "_scorer"):
                raise SpecError(
                    f"A {type(self.model).__name__} is not a model. Pass, for example, a "
                    "DiscreteNetwork or the .model of a fit."
                )
            yield self.model._scorer(self.data, self.weights, settings)
        except (SpecError, DataError, LimitError) as error:
            raise type(error)(f"Model {self.name!r}: {error}") from None


def _score(
    candidates: list[_Candidate], methods: tuple[str, ...], settings: Settings
) -> dict[str, Scores]:
    scores = settings.workers.map(
        partial(_Candidate.score, methods=methods),
        candidates,
        title="Models",
        seconds=len(candidates) // _MANY_MODELS,
    )
    return {candidate.name: own for candidate, own in zip(candidates, scores, strict=True)}


def _usual_methods(outlines: list[_Outline]) -> tuple[str, ...]:
    return tuple(m for m in outlines[0].usual if all(m in outline.usual for outline in outlines))


def _checked_prior(prior: Any, names: list[str]) -> dict[str, float]:
    if prior is None:
        prior = [1.0] * len(names)
    if not hasattr(prior, "keys") and isinstance(prior, Iterable) and len(prior) == len(names):
        prior = dict(zip(names, prior, strict=True))
    given = dict(prior) if hasattr(prior, "keys") else {}
    if set(given) != set(names):
        raise SpecError(f"model_prior needs one number for each of {listed(names)}, and no more.")
    shares = {n: positive_number(f"The prior of {n!r}", given[n], or_zero=True) for n in names}
    total = positive_number("The sum of model_prior", sum(shares.values()))
    return {name: share / total for name, share in shares.items()}


def _require_same_cells(cells: Mapping[str, Cells]) -> None:
    (first, expected), *others = cells.items()
    for name, own in others:
        if unshared := sorted(own.keys() ^ expected.keys()):
            raise SpecError(
                f"Models {first!r} and {name!r} cannot be compared: only one of them scores "
                f"{listed(unshared)}. Put the same observed nodes in both, without edges if need "
                "be, and mark the same ones [covariate]."
            )
        if unlike := sorted(column for column in own if own[column] != expected[column]):
            raise SpecError(
                f"Models {first!r} and {name!r} cannot be compared: they give {listed(unlike)} "
                "different states or types. Declare the same in both."
            )


def _caveats(evidence: Mapping[str, Mapping[str, Evidence]], method: str) -> list[str]:
    kinds = {own[method].kind for own in evidence.values()} - {"exact", "estimate"}
    return [
        f"The probabilities rest on {method}, which is {KINDS[kind]}. Its gap to the evidence "
        "differs between models, so they are a rough guide and not posterior probabilities."
        for kind in sorted(kinds)
    ]
