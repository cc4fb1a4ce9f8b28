"""The evidence of a discrete network, by each method."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.chains import Chains
from pgmlatent.core.errors import LimitError, SpecError
from pgmlatent.core.restarts import Optimum
from pgmlatent.discrete import aliases, counting, diagnostics, identifiability, traces
from pgmlatent.discrete.dirichlet import log_marginal
from pgmlatent.discrete.learning import Learner, PointEstimate
from pgmlatent.discrete.roots import root_density
from pgmlatent.discrete.sampling import draw_posterior
from pgmlatent.discrete.sticks import Sticks
from pgmlatent.evidence import annealing, laplace
from pgmlatent.evidence.bridge import Bridge
from pgmlatent.evidence.density import CompiledDensity
from pgmlatent.evidence.normal import Normal, require_covariance_fits
from pgmlatent.evidence.scoring import Cells, Score, Settings, above_bound

_CHEAP = counting.MOST_WORK / 20
_RESTARTS_OF_A_CHECK = 6


class DiscreteScorer:
    """A network and its data. The methods share their optimisations."""

    def __init__(self, learner: Learner, settings: Settings) -> None:
        self.learner, self.settings = learner, settings
        self.n_parameters = learner.n_parameters
        self._search = settings.search(learner.cases.n_rows)
        self._sticks = Sticks(learner.layout.row_bounds)
        self._exact_value: float | None = None

    @property
    def methods(self) -> Mapping[str, Callable[[], Score]]:
        return {
            "exact": self._exact,
            "ais": self._ais,
            "smc": self._smc,
            "bridge": self._bridge,
            "laplace": self._laplace,
            "advi": self._advi,
            "vb": self._vb,
            "cs": self._cs,
            "bic": self._bic,
        }

    @property
    def automatic(self) -> str:
        with suppress(LimitError):
            self._exact(_CHEAP)
            return "exact"
        return "ais"

    @property
    def usual(self) -> tuple[str, ...]:
        can_anneal = annealing.is_affordable(self.learner.engine.likelihood, self.settings)
        return ("bic", "cs", "vb", *["ais"] * can_anneal, *["exact"] * (not self.learner.uncertain))

    @property
    def cells(self) -> Cells:
        states, observed = self.learner.layout.states, self.learner.cases.observed
        return {node: ("discrete", frozenset(states[node])) for node in observed}

    @property
    def log_aliases(self) -> float:
        return self._aliases.log_count

    @cached_property
    def _aliases(self) -> aliases.Aliases:
        return aliases.Aliases(self.learner)

    @cached_property
    def _maximum(self) -> PointEstimate:
        return self.learner.point_estimate(self._search, self.settings.seed("em"))

    @cached_property
    def _variational(self) -> Optimum:
        return self.learner.variational(
            self._search, self.settings.seed("vb"), self._maximum.tables
        )

    @cached_property
    def _density(self) -> CompiledDensity:
        if not self._sticks.size:
            raise SpecError('Every node has one state, so nothing is unknown. Use method="exact".')
        return self._sticks.density(self.learner.engine.likelihood, self.learner.prior)

    def _exact(self, most_work: float = counting.MOST_WORK) -> Score:
        if self._exact_value is None:
            self._exact_value = counting.exact_log_evidence(self.learner, most_work)
        return Score(self._exact_value, "exact")

    def _bic(self) -> Score:
        """log p(y | t) - (d/2) log n, at the maximum likelihood tables t."""
        fit, learner = self._maximum, self.learner
        doubts, dimension = fit.optimum.doubts, self.n_parameters
        if not self.settings.effective_dimension:
            doubts += tuple(diagnostics.unidentified(learner))
        elif (rank := identifiability.effective_dimension(learner)) is not None:
            dimension = rank
        else:
            raise LimitError(
                "The effective dimension is found only where the hidden nodes involve at most "
                f"{identifiability.MAX_PARAMETERS:,} parameters. Leave the option out."
            )
        penalty = dimension * math.log(learner.cases.n_rows) / 2
        return Score(fit.log_likelihood - penalty, "approximation", doubts=doubts)

    def _cs(self) -> Score:
        """Cheeseman-Stutz: log p(N) + log p(y | t) - sum N log t, for counts N expected at t."""
        fit = self._maximum
        used = fit.counts > 0
        entropy = fit.log_likelihood - float(fit.counts[used] @ np.log(fit.tables[used]))
        value = log_marginal(self.learner.prior, fit.counts) + entropy
        return Score(value, "lower_bound", doubts=fit.optimum.doubts)

    def _vb(self) -> Score:
        optimum = self._variational
        return Score(optimum.best.objective, "lower_bound", doubts=optimum.doubts)

    def _ais(self) -> Score:
        return self._checked(annealing.anneal(*root_density(self.learner), self.settings))

    def _smc(self) -> Score:
        from pgmlatent.backend import discrete, model_density, smc

        if self.settings.kernel == "hmc":
            return self._checked(smc.hamiltonian_smc(root_density(self.learner)[0], self.settings))
        model = discrete.network_model(self.learner, views=False)
        return self._checked(smc.stock_smc(model_density.ModelDensity(model), self.settings))

    def _laplace(self) -> Score:
        """In logits the Jacobian raises each concentration by one, so the mode is inside."""
        learner, settings = self.learner, self.settings
        require_covariance_fits(self._density.size, "Laplace's approximation")
        peak = learner.maximise(self._search, settings.seed("mode"), learner.prior.concentrations)
        mode = laplace.find_mode(self._density, [self._sticks.logits(np.log(peak.tables))])
        score = laplace.laplace(
            self._density, mode, np.random.default_rng(settings.seed("laplace"))
        )
        return score.doubted(*peak.optimum.doubts)

    def _advi(self) -> Score:
        from pgmlatent.backend.advi import advi

        posterior = self.learner.prior.concentrations + self._variational.best.point**2
        return advi(self._density, [Normal(*self._sticks.moments(posterior))], self.settings)

    def _bridge(self) -> Score:
        learner, settings, sticks = self.learner, self.settings, self._sticks
        if (orders := self._aliases.all) is None:
            raise LimitError(
                f"Bridge sampling sums over the relabellings of the hidden nodes, and its limit is "
                f'{aliases.MOST_LISTED} of them. Use method="ais".'
            )

        def copies(points: Floats) -> Iterable[Floats]:
            logs = sticks.log_tables(points)
            return (sticks.logits(logs[:, order]) for order in orders)

        def logits(tables: Floats) -> Floats:
            with np.errstate(divide="ignore", invalid="ignore"):
                return sticks.logits(np.log(tables))

        seed, bridge = settings.seed("gibbs"), Bridge(self._density, copies)
        method = "nuts" if (learner.cases.weights % 1).any() else "gibbs"
        if settings.posterior is None:
            chains = Chains(seed, settings.workers, method)
            score = bridge.until_precise(
                lambda n: logits(draw_posterior(learner, replace(chains, draws=n)).aligned),
                settings,
            )
        else:
            tables = traces.read_draws(learner.layout.graph, settings.posterior)[1]
            score = bridge.from_draws(
                logits(self._aliases.aligned(tables, tables[0, -1])), settings
            )
        note = "This covers every relabelling of the hidden states, so do not add log_aliases."
        return self._checked(score.noted(note) if len(orders) > 1 else score)

    def _checked(self, score: Score) -> Score:
        """An estimate that falls below a lower bound has missed a mode."""
        learner, seed = self.learner, self.settings.seed("check")
        search = replace(self._search, restarts=_RESTARTS_OF_A_CHECK, max_iter=300, tol=0.01)
        start = learner.layout.normalised(learner.prior.concentrations)
        return above_bound(score, learner.variational(search, seed, start).best.objective)
