"""The evidence of a model with a `Learner`, by each method."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

from pgmlatent.core.arrays import Floats
from pgmlatent.evidence import annealing
from pgmlatent.evidence.density import CompiledDensity
from pgmlatent.evidence.scoring import Score, Settings, above_bound
from pgmlatent.verbs.family import Learner

_RESTARTS_OF_A_CHECK = 3


class LearnerScorer:
    def __init__(self, learner: Learner, settings: Settings) -> None:
        self.learner, self.settings = learner, settings
        self.n_parameters, self.cells = learner.n_parameters, learner.cells
        self.log_aliases = learner.log_aliases
        self._search = settings.search(learner.n_rows)
        self._own = learner.own_methods(settings)

    @property
    def methods(self) -> Mapping[str, Callable[[], Score]]:
        optional = {"vb": self._vb, "bic": self._bic}
        shared = {name: optional[name] for name in self.learner.shared_methods}
        checked = {"bridge": self._bridge} if "bridge" in self._own else {}
        return {"ais": self._ais, "smc": self._smc, **shared, **self._own, **checked}

    @property
    def automatic(self) -> str:
        if "exact" in self._own:
            return "exact"
        return "bridge" if "bridge" in self._own and not self.learner.anneals_well else "ais"

    @property
    def usual(self) -> tuple[str, ...]:
        can_anneal = annealing.is_affordable(self.learner.likelihood, self.settings)
        usual = {"bic": "bic" in self.methods, "vb": self.learner.has_bound}
        usual["bridge" if self.automatic == "bridge" else "ais"] = can_anneal
        return tuple(name for name, applies in usual.items() if applies)

    @cached_property
    def _density(self) -> tuple[CompiledDensity, Floats]:
        return self.learner.density(self.settings.seed("curvature"))

    def _bic(self) -> Score:
        """log p(y | t) - (d/2) log n, at the maximum likelihood t, for n steps with a value."""
        found = self.learner.maximum(self._search, self.settings.seed("em"), "ml", None)
        penalty = self.n_parameters * math.log(self.learner.n_rows) / 2
        return Score(found.log_likelihood - penalty, "approximation", doubts=found.optimum.doubts)

    def _vb(self) -> Score:
        optimum = self.learner.bound(self._search, self.settings.seed("vb"))
        return Score(optimum.best.objective, "lower_bound", doubts=optimum.doubts)

    def _ais(self) -> Score:
        return self._checked(annealing.anneal(*self._density, self.settings))

    def _bridge(self) -> Score:
        return self._checked(self._own["bridge"]())

    def _smc(self) -> Score:
        from pgmlatent.backend import learners, model_density, smc

        if self.settings.kernel == "hmc":
            return self._checked(smc.hamiltonian_smc(self._density[0], self.settings))
        model = learners.model_of(self.learner, views=False)
        return self._checked(smc.stock_smc(model_density.ModelDensity(model), self.settings))

    def _checked(self, score: Score) -> Score:
        """An estimate that falls below a lower bound has missed a mode."""
        if not self.learner.has_bound:
            return score
        search = replace(self._search, restarts=_RESTARTS_OF_A_CHECK, max_iter=150, tol=0.01)
        optimum = self.learner.bound(search, self.settings.seed("check"))
        return above_bound(score, optimum.best.objective)
