"""The evidence of a discrete network, by each method."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from pgmlatent.core.errors import LimitError, listed
from pgmlatent.discrete import aliases, diagnostics
from pgmlatent.discrete.dirichlet import log_marginal
from pgmlatent.discrete.learning import Learner, PointEstimate
from pgmlatent.evidence.scoring import Cells, Score, Settings


class DiscreteScorer:
    """A network and its data. The methods share one EM fit."""

    def __init__(self, learner: Learner, settings: Settings) -> None:
        self.learner, self.settings = learner, settings
        self.n_parameters = learner.n_parameters

    @property
    def methods(self) -> Mapping[str, Callable[[], Score]]:
        return {"exact": self._exact, "bic": self._bic, "cs": self._cs, "vb": self._vb}

    @property
    def automatic(self) -> str:
        return "vb" if self.learner.uncertain else "exact"

    @property
    def usual(self) -> tuple[str, ...]:
        return ("bic", "cs", "vb") if self.learner.uncertain else ("bic", "cs", "vb", "exact")

    @property
    def cells(self) -> Cells:
        states, observed = self.learner.layout.states, self.learner.cases.observed
        return {node: ("discrete", frozenset(states[node])) for node in observed}

    @cached_property
    def log_aliases(self) -> float:
        return aliases.log_aliases(self.learner)

    @cached_property
    def _maximum(self) -> PointEstimate:
        return self.learner.point_estimate(self.settings.search, self.settings.seed("em"))

    def _exact(self) -> Score:
        learner = self.learner
        if learner.uncertain:
            raise LimitError(
                f"The evidence has no closed form, since {listed(learner.uncertain)} is hidden "
                'or has blanks. Use method="vb".'
            )
        _, counts = learner.engine.expected_counts(
            learner.layout.normalised(learner.prior.concentrations)
        )
        return Score(log_marginal(learner.prior, counts), "exact")

    def _bic(self) -> Score:
        """log p(y | t) - (d/2) log n, at the maximum likelihood tables t."""
        fit, learner = self._maximum, self.learner
        penalty = self.n_parameters * math.log(learner.cases.n_rows) / 2
        doubts = (*fit.optimum.doubts, *diagnostics.unidentified(learner))
        return Score(fit.log_likelihood - penalty, "approximation", doubts=doubts)

    def _cs(self) -> Score:
        """Cheeseman-Stutz: log p(N) + log p(y | t) - sum N log t, for counts N expected at t."""
        fit = self._maximum
        used = fit.counts > 0
        entropy = fit.log_likelihood - float(fit.counts[used] @ np.log(fit.tables[used]))
        value = log_marginal(self.learner.prior, fit.counts) + entropy
        return Score(value, "lower_bound", doubts=fit.optimum.doubts)

    def _vb(self) -> Score:
        settings = self.settings
        optimum = self.learner.variational(
            settings.search, settings.seed("vb"), self._maximum.tables
        )
        return Score(optimum.best.objective, "lower_bound", doubts=optimum.doubts)
