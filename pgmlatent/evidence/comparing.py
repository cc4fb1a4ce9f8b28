"""`compare`: scoring several models of the same data."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from pgmlatent.core.errors import DataError, LimitError, SpecError, listed, warn
from pgmlatent.core.options import as_names, one_of, positive_number, whole_number
from pgmlatent.evidence.comparison import Comparison, most_trusted
from pgmlatent.evidence.estimation import is_pymc_model, pymc_scorer
from pgmlatent.evidence.result import Evidence
from pgmlatent.evidence.scoring import UNNAMED, Cells, Scorer, Settings, run_method

type Scores = dict[str, tuple[Evidence, tuple[str, ...]]]

DEFAULT_SHORTLIST = 20

# With fewer models than this, the cores are better spent on each one's restarts and chains.
_MANY_MODELS = 12
_MOST_WARNINGS = 8
_MOST_CELLS_KEPT = 10_000_000
_MONTE_CARLO = {"auto", "ais", "smc", "bridge", "advi"}
_THROUGH_PYMC = {"smc", "bridge", "advi"}


def compare(
    models: Mapping[str, Any],
    data: pd.DataFrame | None = None,
    *,
    methods: str | Iterable[str] | None = None,
    model_prior: Mapping[str, float] | Sequence[float] | None = None,
    weights: str | None = None,
    shortlist: int | None = DEFAULT_SHORTLIST,
    **options: Any,
) -> Comparison:
    """Rank named models, which must all score the same cells, by their evidence.

    A PyMC model brings its own data. `model_prior` gives each model a prior probability, up to a
    common factor. Monte Carlo methods are run on the best `shortlist` models by the variational
    bound, or on all if that is None. The options are those of `evidence`.
    """
    if not isinstance(models, Mapping) or not models:
        raise SpecError('Give compare a dict of named models, such as {"two": a, "three": b}.')
    settings = Settings.of(options)
    if settings.posterior is not None:
        raise SpecError("One posterior cannot serve several models. Pass it to evidence.")
    prior = _checked_prior(model_prior, list(models))
    most = len(models) if shortlist is None else whole_number("shortlist", shortlist)
    wanted = None if methods is None else tuple(dict.fromkeys(as_names(methods)))
    if wanted == ():
        raise SpecError("methods must name at least one method.")
    is_small = len(models) * getattr(data, "size", 0) <= _MOST_CELLS_KEPT
    candidates = [
        _Candidate(name, model, data, weights, settings, [] if is_small else None)
        for name, model in models.items()
    ]
    outlines = {candidate.name: candidate.outline(wanted or ()) for candidate in candidates}
    unchecked = _require_same_cells({name: outline.cells for name, outline in outlines.items()})
    chosen = wanted or _usual_methods(list(outlines.values()))

    costly = tuple(method for method in chosen if method in _MONTE_CARLO)
    if costly and most < len(models) and all(own.has_bound for own in outlines.values()):
        chosen = chosen if "vb" in chosen else ("vb", *chosen)
        scores = _score(candidates, tuple(m for m in chosen if m not in costly), settings)
        ranked = sorted(candidates, key=lambda own: -_promise(scores[own.name], prior[own.name]))
        for name, own in _score(ranked[:most], costly, settings).items():
            scores[name] |= own
    else:
        scores = _score(candidates, chosen, settings)

    doubts = [*unchecked, *_doubts(scores, most_trusted(chosen))]
    warn(*doubts[:_MOST_WARNINGS])
    if len(doubts) > _MOST_WARNINGS:
        warn(f"There are {len(doubts) - _MOST_WARNINGS} more doubts in the comparison's notes.")
    return Comparison(
        evidence={name: {m: own[m][0] for m in chosen if m in own} for name, own in scores.items()},
        methods=chosen,
        n_parameters={name: outline.n_parameters for name, outline in outlines.items()},
        model_prior=prior,
        doubts=tuple(doubts),
    )


@dataclass(frozen=True)
class _Outline:
    cells: Cells | None
    n_parameters: int
    usual: tuple[str, ...]
    has_bound: bool


@dataclass(frozen=True)
class _Candidate:
    """Its scorer holds a copy of the data, so it is kept between uses only if `kept` is a list."""

    name: str
    model: Any
    data: pd.DataFrame | None
    weights: str | None
    settings: Settings
    kept: list[Scorer] | None

    def outline(self, methods: tuple[str, ...]) -> _Outline:
        with self._scorer() as scorer:
            for method in methods:
                one_of("method", method, ["auto", *scorer.methods])
            return _Outline(
                scorer.cells, scorer.n_parameters, methods or scorer.usual, "vb" in scorer.methods
            )

    def score(self, methods: tuple[str, ...]) -> Scores:
        with self._scorer() as scorer:
            return {method: run_method(scorer, method) for method in methods}

    @contextmanager
    def _scorer(self) -> Iterator[Scorer]:
        try:
            scorer = self.kept[0] if self.kept else self._new_scorer()
            if self.kept is not None:
                self.kept[:] = [scorer]
            yield scorer
        except (SpecError, DataError, LimitError) as error:
            raise type(error)(f"Model {self.name!r}: {error}") from None

    def _new_scorer(self) -> Scorer:
        settings = self.settings.for_one_of_many(str(self.name))
        if is_pymc_model(self.model):
            return pymc_scorer(self.model, settings)
        if not hasattr(self.model, "_scorer"):
            raise SpecError(
                f"A {type(self.model).__name__} is not a model that has an evidence. Pass, for "
                "example, a DiscreteNetwork, the .model of a fit, or a PyMC model."
            )
        return self.model._scorer(self.data, self.weights, settings)


def _score(
    candidates: list[_Candidate], methods: tuple[str, ...], settings: Settings
) -> dict[str, Scores]:
    # A PyMC model cannot be sent to a worker, and PyTensor does not compile safely on threads.
    stays_here = any(is_pymc_model(candidate.model) for candidate in candidates)
    scores = replace(settings.workers, cores=1 if stays_here else settings.cores).map(
        partial(_Candidate.score, methods=methods),
        candidates,
        title="Models",
        seconds=len(candidates) // _MANY_MODELS,
        compiled=not _THROUGH_PYMC.intersection(methods),
    )
    return {candidate.name: own for candidate, own in zip(candidates, scores, strict=True)}


def _usual_methods(outlines: list[_Outline]) -> tuple[str, ...]:
    shared = [m for m in outlines[0].usual if all(m in outline.usual for outline in outlines)]
    return tuple(m for m in shared if "exact" not in shared or m not in _MONTE_CARLO) or ("auto",)


def _promise(scores: Scores, prior: float) -> float:
    return scores["vb"][0].log_evidence + (math.log(prior) if prior else -math.inf)


def _doubts(scores: Mapping[str, Scores], decisive: str) -> list[str]:
    """Those about the method that the probabilities rest on come first."""
    found = [
        (method != decisive, f"Model {name!r}: {doubt}")
        for name, own in scores.items()
        for method, (_, doubts) in own.items()
        for doubt in doubts
    ]
    return list(dict.fromkeys(text for _, text in sorted(found, key=lambda pair: pair[0])))


def _checked_prior(prior: Any, names: list[str]) -> dict[str, float]:
    if prior is None:
        prior = [1.0] * len(names)
    if not hasattr(prior, "keys") and isinstance(prior, Collection) and len(prior) == len(names):
        prior = dict(zip(names, prior, strict=True))
    given = dict(prior) if hasattr(prior, "keys") else {}
    if set(given) != set(names):
        raise SpecError(f"model_prior needs one number for each of {listed(names)}, and no more.")
    shares = {n: positive_number(f"The prior of {n!r}", given[n], or_zero=True) for n in names}
    total = positive_number("The sum of model_prior", sum(shares.values()))
    return {name: share / total for name, share in shares.items()}


def _require_same_cells(cells: Mapping[str, Cells | None]) -> list[str]:
    """Raise if they differ, and return a doubt if there is no telling."""
    known = {name: own for name, own in cells.items() if own is not None}
    firsts: dict[bool, str] = {}
    for name, own in known.items():
        expected = known[first := firsts.setdefault(UNNAMED in own, name)]
        if UNNAMED in own and own != expected:
            raise SpecError(
                f"Models {first!r} and {name!r} cannot be compared: their observed values, or the "
                "types of those, differ. Give both the same data, on the same scale."
            )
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
    if len(cells) == 1 or (len(known) == len(cells) and len(firsts) == 1):
        return []
    return [
        "There is no telling whether the PyMC models score the same cells as the rest. The "
        "comparison holds only if they do, with every constant in their likelihoods."
    ]
