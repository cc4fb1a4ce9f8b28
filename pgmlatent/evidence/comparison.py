"""What `compare` returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from textwrap import shorten
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from pgmlatent.core.errors import SpecError, suggestion
from pgmlatent.core.report import Report, Reported
from pgmlatent.evidence.result import KINDS, Evidence

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_TRUSTED_FIRST = ("exact", "auto", "ais", "smc", "bridge", "laplace", "advi", "vb", "cs", "bic")

_MOST_NOTES_SHOWN = 8
_REASON_WIDTH = 40


class LogBayesFactor(NamedTuple):
    value: float
    std_error: float

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Comparison(Reported):
    """Models ranked by their evidence. `evidence[name][method]` has each score in full.

    `failures` has the reason for each model that could not be scored.

    >>> import pgmlatent as pgl
    >>> data = pd.DataFrame({"a": [0, 1] * 10, "b": [0, 1] * 10})
    >>> models = {"apart": pgl.DiscreteNetwork("a; b"), "joined": pgl.DiscreteNetwork("a -> b")}
    >>> round(pgl.compare(models, data).log_bayes_factor("joined", "apart").value, 2)
    10.38
    """

    evidence: Mapping[str, Mapping[str, Evidence]]
    methods: tuple[str, ...]
    n_parameters: Mapping[str, int]
    model_prior: Mapping[str, float]
    doubts: tuple[str, ...]
    failures: Mapping[str, str] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"failures": {}, **state})  # Earlier releases pickled none.

    @property
    def probability_method(self) -> str:
        """The most trustworthy of `methods`, which the ranking and the probabilities rest on."""
        return most_trusted(self.methods)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per model, the most probable first. All scores are on the log-evidence scale."""
        counts = pd.Series(self.n_parameters, dtype="Int64" if self.failures else int)
        table = counts.reindex(list(self.evidence)).to_frame("n_parameters").rename_axis("model")
        for method in self.methods:
            scores = {name: own[method] for name, own in self.evidence.items() if method in own}
            table[method] = pd.Series({name: s.log_evidence for name, s in scores.items()})
            table[f"{method}_se"] = pd.Series({name: s.std_error for name, s in scores.items()})
        with np.errstate(divide="ignore"):
            joint = table[self.probability_method] + np.log(pd.Series(self.model_prior))
        odds = np.exp(joint - joint.max())
        table["probability"] = odds / odds.sum()
        if self.failures:
            table["failure"] = pd.Series(self.failures)
        keys = pd.DataFrame({"joint": joint, "bound": table.get("vb", 0.0)})
        return table.loc[keys.sort_values(["joint", "bound"], ascending=False).index]

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What the probabilities do not say, and then any doubts about single scores."""
        method = self.probability_method
        scored = [name for name in self.table.index if method in self.evidence[name]]
        kinds = {self._decisive(name).kind for name in scored} - {"exact", "estimate"}
        notes = [
            f"The probabilities rest on {method}, which is {KINDS[kind]}. Its gap to the evidence "
            "differs between models, so they are a rough guide and not posterior probabilities."
            for kind in sorted(kinds)
        ]
        if left_out := len(self.evidence) - len(scored) - len(self.failures):
            notes.append(
                f"Only the best {len(scored)} models by vb were scored by {method}, and they share "
                f"the probability. A bound cannot rule a model out, so the other {left_out} have "
                "no probability and may be better. Raise shortlist to score them."
            )
        if len(scored) > 1:
            first, second = self.table.probability.iloc[:2]
            if second > first * math.exp(-2 * self.log_bayes_factor(*scored[:2]).std_error):
                notes.append(
                    f"{scored[0]!r} and {scored[1]!r} are within two standard errors of each "
                    "other, so another seed may swap them. Lower target_error to tell them apart."
                )
        return (*self._failure_notes(), *notes, *self.doubts)

    @property
    def best(self) -> str:
        return self.table.index[0]

    def log_bayes_factor(self, a: str, b: str) -> LogBayesFactor:
        """log p(data | a) - log p(data | b) by `probability_method`, and its standard error."""
        first, second = self._decisive(a), self._decisive(b)
        error = math.hypot(first.std_error, second.std_error) if a != b else 0.0
        return LogBayesFactor(first.log_evidence - second.log_evidence, error)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each model's scores side by side, with bars of two standard errors."""
        from pgmlatent.evidence.plots import plot_scores

        return plot_scores(self.table, self.methods, ax)

    def _failure_notes(self) -> list[str]:
        return [
            f"Model {name!r} failed, so the probabilities are among the rest. {reason}"
            for name, reason in self.failures.items()
        ]

    def _decisive(self, name: str) -> Evidence:
        if name not in self.evidence:
            raise SpecError(f"There is no model {name!r}. {suggestion(name, self.evidence)}")
        if name in self.failures:
            raise SpecError(f"Model {name!r} failed, so it has no score. {self.failures[name]}")
        if self.probability_method not in self.evidence[name]:
            raise SpecError(
                f"Model {name!r} was not on the shortlist, so it has no score by "
                f"{self.probability_method}. Raise shortlist."
            )
        return self.evidence[name][self.probability_method]

    def _report(self) -> Report:
        table = self.table
        if self.failures:  # The notes have the reasons in full.
            short = {name: shorten(why, _REASON_WIDTH) for name, why in self.failures.items()}
            counts = table.n_parameters.astype("string").fillna("")
            table = table.assign(n_parameters=counts, failure=pd.Series(short))
        zeros = [f"{m}_se" for m in self.methods if not table[f"{m}_se"].any()]
        lines = [
            f"Best model: {self.best}",
            f"Log evidence, higher is better; probabilities by {self.probability_method}",
        ]
        notes = list(self.notes[:_MOST_NOTES_SHOWN])
        if unshown := len(self.notes) - len(notes):
            notes.append(f"There are {unshown} more in .notes.")
        return Report.of(lines, table.drop(columns=zeros).rename_axis(None), notes)


def most_trusted(methods: tuple[str, ...]) -> str:
    return min(methods, key=MOST_TRUSTED_FIRST.index)
