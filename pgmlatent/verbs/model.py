"""The shared verbs, as base classes. A model takes those that make sense for it."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.chains import Chains
from pgmlatent.core.columns import Columns, stacked
from pgmlatent.core.errors import SpecError, warn
from pgmlatent.core.interrupts import SafelyInterrupted
from pgmlatent.core.options import (
    RandomSeed,
    generator,
    one_of,
    seed_sequence,
    whole_number,
)
from pgmlatent.core.parallel import Workers
from pgmlatent.core.restarts import DEFAULT_MAX_ITER, DEFAULT_TOL, Search
from pgmlatent.core.results import Fit, VariationalFit
from pgmlatent.core.traces import as_tree, wanted_groups
from pgmlatent.evidence.result import Evidence
from pgmlatent.evidence.scoring import Settings, estimate
from pgmlatent.verbs.family import Found, Learner, labelled
from pgmlatent.verbs.posterior import sample
from pgmlatent.verbs.scorer import LearnerScorer
from pgmlatent.verbs.series import Roles, Series

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class HamiltonianChains(Chains):
    methods: ClassVar[tuple[str, ...]] = ("hmc", "nuts")


class Learnable(SafelyInterrupted, ABC):
    """`_parameters` is the form and the flat parameters, once the model has them."""

    _chains: ClassVar[type[Chains]]
    _roles: Roles
    _parameters: tuple[Any, Floats] | None
    _approximation: dict[str, Floats]

    def sample(
        self,
        data: pd.DataFrame,
        *,
        weights: str | None = None,
        draws: int = 1000,
        tune: int = 1000,
        chains: int = 4,
        method: str | None = None,
        thin: int | None = None,
        target_accept: float = 0.9,
        relabel: bool = True,
        log_likelihood: bool | None = None,
        prior_predictive: bool = False,
        posterior_predictive: bool = False,
        random_seed: RandomSeed = None,
        cores: int | None = None,
        progressbar: bool = True,
    ) -> "xr.DataTree":
        """Draw the parameters from their posterior, as a trace for ArviZ.

        The method is the model's own, "gibbs" or "hmc", unless it is "nuts". `relabel` undoes
        swaps, reflections and rotations of what is hidden. `log_likelihood` has a value for each
        row or sequence, and by default is there if they are several.
        """
        seed, workers = seed_sequence(random_seed), Workers(cores, progressbar)
        method = self._chains.methods[0] if method is None else method
        options = self._chains(seed, workers, method, draws, tune, chains, thin, target_accept)
        wanted = wanted_groups(log_likelihood, prior_predictive, posterior_predictive)
        learner = self._learner(self._read(data, weights, whole=True).expanded())
        if learner.series.is_rows and not learner.has_value.all():
            learner = self._learner(learner.series.taken(np.flatnonzero(learner.has_value)))
        return sample(learner, options, relabel=relabel, wanted=wanted)

    def to_pymc(self, data: pd.DataFrame, *, weights: str | None = None) -> "pm.Model":
        """An ordinary PyMC model, with all that is hidden or blank summed out by one Op."""
        from pgmlatent.backend.learners import model_of

        return model_of(self._learner(self._read(data, weights)))

    def evidence(
        self,
        data: pd.DataFrame,
        *,
        method: str = "auto",
        weights: str | None = None,
        **options: Any,
    ) -> Evidence:
        """The log marginal likelihood, by "ais" or "smc".

        Where they apply there are also "exact", "bridge", "laplace", "vb" and "bic". "auto" is
        "ais", or "bridge" for normals of three columns or more. The options are those of
        `DiscreteNetwork.evidence`.
        """
        return estimate(self._scorer(data, weights, Settings.of(options)), method)

    @abstractmethod
    def _learner(self, series: Series, like: Any = None) -> Any:
        """`like` is the form of a starting point."""

    @abstractmethod
    def _plot_parameters(self) -> "Figure": ...

    @classmethod
    @abstractmethod
    def _from_record(cls, settings: dict[str, Any], arrays: dict[str, Floats]) -> Self: ...

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The constructor's arguments, in the types of JSON."""

    def _read(self, data: pd.DataFrame, weights: str | None, *, whole: bool = False) -> Series:
        return self._roles.read(data, weights, whole=whole)

    def _require_parameters(self) -> tuple[Any, Floats]:
        if self._parameters is None:
            raise SpecError(
                f"This model has no values yet for {self._unknowns()}. Give them, use the model of "
                "a fit, as in model.fit(data).model, or pass posterior=."
            )
        return self._parameters

    @property
    def _form(self) -> Any:
        return self._parameters[0] if self._parameters else None

    def _labelled(self, name: str) -> Any:
        """A copy of one of the form's variables, as a DataArray."""
        import xarray as xr

        form, flat = self._require_parameters()
        dims, values = form.variables(flat)[name]
        return xr.DataArray(values.copy(), {dim: form.coords[dim] for dim in dims}, dims, name)

    def _unknowns(self) -> str:
        return "its parameters"

    def _learner_and_start(
        self, data: pd.DataFrame, weights: str | None, init: Any
    ) -> tuple[Any, Floats | None]:
        if init is None:
            return self._learner(self._read(data, weights)), None
        if not isinstance(source := getattr(init, "model", init), type(self)):
            raise SpecError(f"init must be a {type(self).__name__} with parameters, or its fit.")
        form, flat = source._require_parameters()
        series = self._read(data, weights)
        if source._roles.columns and set(source._roles.columns) == set(series.columns):
            series = series.reordered(source._roles.columns)
        learner = self._learner(series, form)
        if (start := form.carried(flat, learner.form)) is None:
            raise SpecError("init must have the same states, columns and shapes as this model.")
        return learner, start

    def _result(self, learner: Learner, found: Found) -> dict[str, Any]:
        model = copy.copy(self)
        model._roles, model._parameters = learner.series.roles, (learner.form, found.flat)
        model._approximation = found.approximation
        table, of_table = found.table()
        warn(*(doubts := (*found.optimum.doubts, *found.doubts, *of_table)))
        return {
            "model": model,
            "parameters": table,
            "log_likelihood": found.log_likelihood,
            "n_parameters": learner.n_parameters,
            "n_rows": learner.n_rows,
            "notes": (*doubts, *found.remarks),
            **found.optimum.as_fields(),
        }

    def _scorer(self, data: pd.DataFrame, weights: str | None, settings: Settings) -> LearnerScorer:
        return LearnerScorer(self._learner(self._read(data, weights)), settings)

    def _to_record(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        return self._settings(), {
            "parameters": self._require_parameters()[1],
            **self._approximation,
        }


class Maximised(Learnable):
    """A model whose likelihood can have a maximum."""

    def fit(
        self,
        data: pd.DataFrame,
        *,
        weights: str | None = None,
        estimate: str = "ml",
        init: Any = None,
        restarts: int | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
        tol: float = DEFAULT_TOL,
        random_seed: RandomSeed = None,
        cores: int | None = None,
        progressbar: bool = True,
    ) -> Fit[Self]:
        """Find the parameters of maximum likelihood ("ml") or the posterior mode ("map").

        With `init`, a fit or a model with parameters, the first run starts there, and there are
        no others unless `restarts` asks for them.
        """
        one_of("estimate", estimate, ("ml", "map"))
        search = Search(restarts, max_iter, tol, Workers(cores, progressbar))
        learner, start = self._learner_and_start(data, weights, init)
        found = learner.maximum(search, seed_sequence(random_seed), estimate, start)
        return Fit(estimate=estimate, **self._result(learner, found))


class Approximated(Learnable):
    """A model that has variational EM."""

    def fit_variational(
        self,
        data: pd.DataFrame,
        *,
        weights: str | None = None,
        init: Any = None,
        restarts: int | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
        tol: float = DEFAULT_TOL,
        random_seed: RandomSeed = None,
        cores: int | None = None,
        progressbar: bool = True,
    ) -> VariationalFit[Self]:
        """A posterior with parameters independent of cases, and a bound on the evidence."""
        search = Search(restarts, max_iter, tol, Workers(cores, progressbar))
        model = self._for_variational(data, weights, init)
        learner, start = model._learner_and_start(data, weights, init)
        found = learner.variational(search, seed_sequence(random_seed), start)
        return VariationalFit(bound=found.optimum.best.objective, **self._result(learner, found))

    def _for_variational(self, data: pd.DataFrame, weights: str | None, init: Any) -> Self:
        """With whatever the fit is to choose, chosen."""
        return self

    def _draw_variational(
        self, parameters: pd.DataFrame, draws: int, rng: np.random.Generator
    ) -> "xr.DataTree":
        form, flat = self._require_parameters()
        flats = form.draw_approximation(flat, self._approximation, rng, draws)
        return as_tree({"posterior": labelled(form, flats[None])}, "variational")


class Predictive(Learnable):
    """A model of some columns, whose `_inference` says what it makes of a table."""

    @property
    def columns(self) -> tuple[str, ...] | None:
        """Those that are modelled, in order, or None until they are known."""
        return self._roles.columns

    def log_likelihood(self, data: pd.DataFrame, *, posterior: Any = None) -> pd.Series:
        """One value for each row, or for each sequence. One with no values has 0."""
        inference = self._inference(data, posterior)
        values = np.array([inference.by_sequence(flat) for flat in inference.draws])
        total = np.logaddexp.reduce(values) - np.log(len(values))
        if np.isneginf(total).any():
            unit = "row(s)" if inference.series.is_rows else "sequence(s)"
            warn(f"The model gives {np.isneginf(total).sum():,} {unit} a probability of zero.")
        return pd.Series(total, inference.series.names, name="log_likelihood")

    def predict(self, data: pd.DataFrame, node: str, *, posterior: Any = None) -> pd.DataFrame:
        """A column's distribution at each row, given the rest of the table."""
        return self._inference(data, posterior, ignore=str(node)).predict(str(node))

    def impute(
        self,
        data: pd.DataFrame,
        draws: int | None = None,
        *,
        posterior: Any = None,
        random_seed: RandomSeed = None,
    ) -> pd.DataFrame:
        """A copy of `data` with each blank's expectation, or its most probable category.

        With `draws`, that many joint random completions are stacked under an index level "draw".
        """
        count = None if draws is None else whole_number("draws", draws)
        inference, rng = self._inference(data, posterior), generator(random_seed)
        if count is None:
            completions = [inference.expected_cells()]
        else:
            chosen = inference.draws[rng.integers(len(inference.draws), size=count)]
            completions = [inference.drawn_cells(flat, rng) for flat in chosen]
        result, series = stacked(data, count), inference.series
        for name in series.columns:
            cells = np.concatenate([series.restored(own[name]) for own in completions])
            place = Columns(data).position(name)
            result.isetitem(place, inference.filled(name, result.iloc[:, place], cells))
        return result

    @abstractmethod
    def _inference(self, data: pd.DataFrame, posterior: Any, ignore: str | None = None) -> Any: ...
