"""`compare`: scoring several models of the same data."""

import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd

from pgmlatent.core.errors import LimitError, SpecError, listed, warn
from pgmlatent.core.interrupts import safely_interrupted
from pgmlatent.core.options import as_names, positive_number, whole_number
from pgmlatent.core.parallel import WORKER_DIED
from pgmlatent.evidence import fingerprints
from pgmlatent.evidence.candidates import Candidate, Failure, Judge, Outline, Scores
from pgmlatent.evidence.checkpoints import Checkpoint
from pgmlatent.evidence.comparison import Comparison, most_trusted
from pgmlatent.evidence.estimation import is_pymc_model
from pgmlatent.evidence.scoring import UNNAMED, Cells, Settings

DEFAULT_SHORTLIST = 20

# With fewer models than this, the cores are better spent on each one's restarts and chains.
_MANY_MODELS = 12
_MOST_WARNINGS = 8
_MOST_CELLS_KEPT = 10_000_000
_MONTE_CARLO = {"auto", "ais", "smc", "bridge", "advi"}
_THROUGH_PYMC = {"smc", "bridge", "advi"}
_LOST: Scores | Failure = Failure(WORKER_DIED, LimitError)


@safely_interrupted
def compare(
    models: Mapping[str, Any],
    data: pd.DataFrame | None = None,
    *,
    methods: str | Iterable[str] | None = None,
    model_prior: Mapping[str, float] | Sequence[float] | None = None,
    weights: str | None = None,
    shortlist: int | None = DEFAULT_SHORTLIST,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Comparison:
    """Rank named models, which must all score the same cells, by their evidence.

    A PyMC model brings its own data. `model_prior` gives each model a prior probability, up to a
    common factor. Monte Carlo methods are run on the best `shortlist` models by the variational
    bound, or on all if that is None. The options are those of `evidence`.

    A model that fails gets a row that says why. Scores are written to the file `checkpoint` as
    they finish, and the same call takes up from there.

    >>> import pandas as pd, pgmlatent as pgl
    >>> data = pd.DataFrame({"a": [0, 1] * 10, "b": [0, 1] * 10})
    >>> models = {"apart": pgl.DiscreteNetwork("a; b"), "joined": pgl.DiscreteNetwork("a -> b")}
    >>> compare(models, data).best
    'joined'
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
    saved = None if checkpoint is None else Checkpoint(checkpoint)
    if saved and saved.seed and options.get("random_seed") is None:
        settings = replace(settings, random_seed=saved.seed)

    is_small = len(models) * getattr(data, "size", 0) <= _MOST_CELLS_KEPT
    run = _Run(models, Judge(data, weights, settings, {} if is_small else None), saved)
    outlines = run.outline(wanted or ())
    unchecked = _require_same_cells({name: outline.cells for name, outline in outlines.items()})
    run.require_survivor(prior)
    chosen = wanted or _usual_methods(list(outlines.values()))
    if saved:
        saved.begin(fingerprints.of(models, data, weights, wanted, settings), settings.random_seed)

    costly = tuple(method for method in chosen if method in _MONTE_CARLO)
    if costly and most < len(models) and all(own.has_bound for own in outlines.values()):
        chosen = chosen if "vb" in chosen else ("vb", *chosen)
        run.score(list(run.scores), tuple(m for m in chosen if m not in costly))
        ranked = sorted(run.scores, key=lambda name: -_promise(run.scores[name], prior[name]))
        # The place of a model that fails goes to the next.
        while due := [n for n in run.survivors(ranked)[:most] if costly[0] not in run.scores[n]]:
            run.score(due, costly)
    else:
        run.score(list(run.scores), chosen)
    run.require_survivor(prior)

    scores = {name: run.scores.get(name, {}) for name in models}
    failures = {name: run.failures[name].reason for name in models if name in run.failures}
    doubts = [*unchecked, *_doubts(scores, most_trusted(chosen))]
    result = Comparison(
        evidence={name: {m: own[m][0] for m in chosen if m in own} for name, own in scores.items()},
        methods=chosen,
        n_parameters={name: outline.n_parameters for name, outline in outlines.items()},
        model_prior=prior,
        doubts=tuple(doubts),
        failures=failures,
    )
    warnings = [*result._failure_notes(), *doubts]
    warn(*warnings[:_MOST_WARNINGS])
    if len(warnings) > _MOST_WARNINGS:
        warn(f"There are {len(warnings) - _MOST_WARNINGS} more doubts in the comparison's notes.")
    return result


@dataclass
class _Run:
    """A comparison under way. Each model is in `scores` until it moves to `failures`."""

    models: Mapping[str, Any]
    judge: Judge
    saved: Checkpoint | None
    outlines: dict[str, Outline] = field(default_factory=dict)
    scores: dict[str, Scores] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)

    def outline(self, methods: tuple[str, ...]) -> dict[str, Outline]:
        for name, model in self.models.items():
            if isinstance(found := self.judge.outline(Candidate(name, model), methods), Failure):
                self.failures[name] = found
            else:
                self.outlines[name], self.scores[name] = found, {}
        return self.outlines

    def score(self, names: list[str], methods: tuple[str, ...]) -> None:
        due = []
        for name in names:
            if self.saved and (found := self.saved.scores(name, methods)):
                self.scores[name] |= found
            else:
                due.append(Candidate(name, self.models[name]))
        # The slowest go first, so that no worker is left alone with one at the end.
        due.sort(key=lambda candidate: -self.outlines[candidate.name].n_parameters)
        # A PyMC model cannot be sent to a worker, and PyTensor does not compile safely on threads.
        stays_here = any(is_pymc_model(candidate.model) for candidate in due)
        workers = self.judge.settings.workers
        replace(workers, cores=1 if stays_here else workers.cores).map(
            partial(self.judge.score, methods=methods),
            due,
            title="Models",
            seconds=len(due) // _MANY_MODELS,
            compiled=not _THROUGH_PYMC.intersection(methods),
            on_result=self._record,
            if_lost=_LOST,
        )

    def survivors(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.scores]

    def require_survivor(self, prior: Mapping[str, float]) -> None:
        possible = [name for name, share in prior.items() if share]
        if not self.survivors(possible):
            raise self.failures[possible[0]].error(possible[0])

    def _record(self, candidate: Candidate, outcome: Scores | Failure) -> None:
        if isinstance(outcome, Failure):
            self.failures[candidate.name] = outcome
            del self.scores[candidate.name]
            return
        self.scores[candidate.name] |= outcome
        if self.saved:
            self.saved.add(candidate.name, outcome)


def _usual_methods(outlines: list[Outline]) -> tuple[str, ...]:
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
    if len(cells) <= 1 or (len(known) == len(cells) and len(firsts) == 1):
        return []
    return [
        "There is no telling whether the PyMC models score the same cells as the rest. The "
        "comparison holds only if they do, with every constant in their likelihoods."
    ]
