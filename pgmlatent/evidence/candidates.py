"""Scoring one model of a comparison, in such a way that its failure spares the others."""

import traceback
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pandas as pd

from pgmlatent.core.errors import DataError, LimitError, SpecError
from pgmlatent.core.options import one_of
from pgmlatent.evidence.estimation import is_pymc_model, pymc_scorer
from pgmlatent.evidence.result import Evidence
from pgmlatent.evidence.scoring import Cells, Scorer, Settings, run_method

type Scores = dict[str, tuple[Evidence, tuple[str, ...]]]
"""For each method, the evidence and the doubts among its notes."""

# An interruption, a cluster that is gone, and a warning that the user made an error.
_NOT_THE_MODELS_FAULT = (CancelledError, ConnectionError, Warning)


class Candidate(NamedTuple):
    name: str
    model: Any


@dataclass(frozen=True)
class Outline:
    cells: Cells | None
    n_parameters: int
    usual: tuple[str, ...]
    has_bound: bool


@dataclass(frozen=True)
class Failure:
    """Why a model has no score. `unexpected` is an exception that is not one of the library's."""

    reason: str
    kind: type[Exception]
    unexpected: Exception | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Not every exception can be sent back from a worker."""
        return Failure, (self.reason, self.kind)

    @classmethod
    def of(cls, error: Exception) -> Self:
        if isinstance(error, SpecError | DataError | LimitError):
            return cls(str(error), type(error))
        traceback.clear_frames(error.__traceback__)  # Frees its arrays for the other models.
        return cls(f"{type(error).__name__}: {error}".removesuffix(": "), RuntimeError, error)

    def error(self, name: str) -> Exception:
        if self.unexpected is None:
            return self.kind(f"Model {name!r}: {self.reason}")
        self.unexpected.add_note(f"Model {name!r} failed with this.")
        return self.unexpected


@dataclass(frozen=True)
class Judge:
    """What the models share. A scorer copies the data, so none is kept if `kept` is None."""

    data: pd.DataFrame | None
    weights: str | None
    settings: Settings
    kept: dict[str, Scorer] | None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process gets the data alone, and makes the scorers that it needs."""
        return Judge, (self.data, self.weights, self.settings, None)

    def outline(self, candidate: Candidate, methods: tuple[str, ...]) -> Outline | Failure:
        """Bad input raises here, before any model is scored."""
        try:
            scorer = self._scorer(candidate)
            for method in methods:
                one_of("method", method, ["auto", *scorer.methods])
            return Outline(
                scorer.cells, scorer.n_parameters, methods or scorer.usual, "vb" in scorer.methods
            )
        except (SpecError, DataError) as error:
            raise Failure.of(error).error(candidate.name) from None
        except _NOT_THE_MODELS_FAULT:
            raise
        except Exception as error:
            return Failure.of(error)

    def score(self, candidate: Candidate, methods: tuple[str, ...]) -> Scores | Failure:
        try:
            scorer = self._scorer(candidate)
            return {method: run_method(scorer, method) for method in methods}
        except _NOT_THE_MODELS_FAULT:
            raise
        except Exception as error:
            return Failure.of(error)

    def _scorer(self, candidate: Candidate) -> Scorer:
        name, model = candidate
        kept = {} if self.kept is None else self.kept
        if name not in kept:
            kept[name] = self._new_scorer(model, self.settings.for_one_of_many(str(name)))
        return kept[name]

    def _new_scorer(self, model: Any, settings: Settings) -> Scorer:
        if is_pymc_model(model):
            return pymc_scorer(model, settings)
        if not hasattr(model, "_scorer"):
            raise SpecError(
                f"A {type(model).__name__} is not a model that has an evidence. Pass, for "
                "example, a DiscreteNetwork, the .model of a fit, or a PyMC model."
            )
        return model._scorer(self.data, self.weights, settings)
