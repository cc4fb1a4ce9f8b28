"""`StateSpaceModel`: its public verbs."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import DataError, SpecError, listed
from pgmlatent.core.options import RandomSeed, generator, whole_number
from pgmlatent.core.traces import posterior_of
from pgmlatent.sequences.linear import diagnostics, streaming
from pgmlatent.sequences.linear.cases import Cases
from pgmlatent.sequences.linear.controls import with_controls
from pgmlatent.sequences.linear.form import DIMS, Form
from pgmlatent.sequences.linear.inference import Inference
from pgmlatent.sequences.linear.learner import Learner
from pgmlatent.sequences.linear.specs import Spec
from pgmlatent.sequences.model import SequenceModel, checked_level
from pgmlatent.sequences.priors import StateSpacePrior
from pgmlatent.verbs.family import read_draws
from pgmlatent.verbs.model import HamiltonianChains
from pgmlatent.verbs.priors import checked_prior
from pgmlatent.verbs.series import Roles, Series

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


def _matrix(name: str) -> Any:
    def get(model: "StateSpaceModel") -> Floats | str:
        form, flat = model._require_parameters()
        return "diffuse" if name == "initial_cov" and form.is_diffuse else form.matrix(flat, name)

    return property(get, doc=f"As given or as learned: an array over ({', '.join(DIMS[name])}).")


class StateSpaceModel(SequenceModel):
    """A linear Gaussian model of a series, in which any cell may be missing.

        x[0]   ~ N(initial_mean, initial_cov)
        x[t+1] = transition x[t] + control u[t] + N(0, transition_cov)
        y[t]   = observation x[t] + feedthrough u[t] + intercept + N(0, observation_cov)

    y is the `columns`, and u the `controls`. None frees a matrix or a cell, for `fit` to learn. A
    number or a list stands for a diagonal matrix, and "diagonal" for a free one. `initial_cov` may
    be "diffuse". `states` names the states.

    >>> level = StateSpaceModel(transition=1, observation=[1, 1], transition_cov=1,
    ...     observation_cov=1, initial_mean=0, initial_cov=1)
    >>> level.filter(pd.DataFrame({"a": [5.0], "b": [None]})).state_mean.values.round(3)
    array([[2.5]])
    """

    _chains = HamiltonianChains

    transition, control = _matrix("transition"), _matrix("control")
    observation, feedthrough = _matrix("observation"), _matrix("feedthrough")
    intercept, initial_mean = _matrix("intercept"), _matrix("initial_mean")
    transition_cov, observation_cov = _matrix("transition_cov"), _matrix("observation_cov")
    initial_cov = _matrix("initial_cov")

    def __init__(
        self,
        state_dim: int | None = None,
        *,
        transition: Any = None,
        observation: Any = None,
        transition_cov: Any = None,
        observation_cov: Any = None,
        initial_mean: Any = None,
        initial_cov: Any = None,
        control: Any = None,
        feedthrough: Any = 0,
        intercept: Any = 0,
        columns: str | Iterable[str] | None = None,
        controls: str | Iterable[str] = (),
        time: str | None = None,
        sequence: str | None = None,
        states: Iterable[str] | None = None,
        prior: StateSpacePrior | None = None,
    ) -> None:
        coefficients = (transition, control, observation, feedthrough, intercept, initial_mean)
        given = zip(
            DIMS, (*coefficients, transition_cov, observation_cov, initial_cov), strict=True
        )
        self._spec = spec = Spec.of(dict(given), state_dim, states, controls)
        columns = spec.labelled_columns if columns is None else columns
        self._roles = Roles.of(columns, time, sequence, spec.controls)
        self._prior, self._approximation = checked_prior(prior, StateSpacePrior), {}
        try:
            form = spec.form(self.columns or tuple(f"y{i}" for i in range(spec.n_columns or 1)))
        except DataError as error:
            raise SpecError(str(error)) from None
        self._free = form.free
        self._parameters = None if form.free else (form, form.flattened({}))

    @property
    def state_dim(self) -> int:
        return len(self._spec.states)

    @property
    def relevance(self) -> pd.Series:
        """How far a typical shock to each state moves the columns, in deviations of their noise.

        It is zero for a state that `fit_variational` has switched off.
        """
        form, flat = self._require_parameters()
        return pd.Series(diagnostics.impacts(form, flat), pd.Index(form.states, name="state"))

    def smooth(
        self, data: pd.DataFrame, *, lag_cov: bool = False, posterior: Any = None
    ) -> "xr.Dataset":
        """The state at each row, given its whole sequence. `lag_cov` adds Cov(x[t], x[t-1])."""
        return self._inference(data, posterior).states(smoothed=True, lagged=bool(lag_cov))

    def forecast(
        self,
        data: pd.DataFrame,
        steps: int = 1,
        *,
        level: float = 0.95,
        controls: pd.DataFrame | None = None,
        posterior: Any = None,
    ) -> "xr.Dataset":
        """The state and the columns at the `steps` times after each sequence's last row.

        Columns have `observation_mean`, `observation_sd`, and the central interval of this
        `level`, from `lower` to `upper`. `controls` has a row for each of those times.
        """
        count, level = whole_number("steps", steps), checked_level(level)
        inference = self._inference(data, posterior)
        table = pd.DataFrame(index=range(count * len(inference.series.names)))
        table = with_controls(table, self._roles, controls, count, inference.series)
        return inference.forecast(
            count, level, inference.form.inputs(Roles(("",), None, None).read(table))
        )

    def update(self, state: Any, row: Any) -> "xr.Dataset":
        """The filtered state after one more row, with that row's `log_likelihood`.

        `state` is None before the first row, and then the last result of `update` or `filter`.
        `row` is a dict or a Series, or the values of the columns and then of the controls.
        """
        form, flat = self._require_parameters()
        if self.columns is None and hasattr(row, "keys"):
            names = getattr(state, "attrs", {}).get("columns") or map(str, row.keys())
            form = self._spec.form(tuple(own for own in names if own not in self._roles.others))
            return streaming.update(form, flat, state, row).assign_attrs(columns=list(form.columns))
        return streaming.update(form, flat, state, row)

    def simulate(
        self,
        n: int,
        *,
        sequences: int = 1,
        controls: pd.DataFrame | None = None,
        latent: bool = False,
        posterior: Any = None,
        random_seed: RandomSeed = None,
    ) -> pd.DataFrame:
        """`n` rows of each sequence. `latent` adds the states. Unnamed columns are y0, y1, ..."""
        (form, draws), rng = self._draws(posterior, None), generator(random_seed)
        table = self._layout(n, sequences, form.n + len(form.columns))
        table = with_controls(table, self._roles, controls, n)
        series = replace(self._roles, columns=form.columns).read(table)
        values = form.simulated(draws[rng.integers(len(draws))], series, rng)
        states = values.pop(None)
        for state, own in zip(form.states if latent else (), states.T, strict=False):
            name = (
                state
                if isinstance(state, str) and state not in {*values, *table}
                else f"state_{state}"
            )
            values[name] = own
        return pd.concat([table, pd.DataFrame(values)], axis=1)

    def __repr__(self) -> str:
        state = "with parameters" if self._parameters else f"to learn {', '.join(self._free)}"
        columns = ", ".join(self.columns or ["every column"])
        return f"StateSpaceModel, {state}: {self.state_dim} state(s) behind {columns}"

    def _unknowns(self) -> str:
        return listed(self._free)

    def _draws(self, posterior: Any, columns: tuple[str, ...] | None) -> tuple[Form, Floats]:
        if posterior is None:
            form, flat = self._require_parameters()
            if columns and columns != form.columns:
                form = self._spec.form(columns)
            return form, flat[None]
        traced = getattr(posterior_of(posterior), "coords", {}).get("column")
        columns = self.columns or (columns if traced is None else tuple(map(str, traced.values)))
        form = self._spec.form(columns or tuple(f"y{i}" for i in range(self._spec.n_columns or 1)))
        matrices = {
            name: read_draws(posterior, name, DIMS[name], form.coords) for name in form.free
        }
        return form, np.atleast_2d(form.flattened(matrices))

    def _learner(self, series: Series, like: Form | None = None) -> Learner:
        return Learner(Cases.of(self._spec.form(series.columns), series), self._prior)

    def _inference(
        self, data: pd.DataFrame, posterior: Any, ignore: str | None = None
    ) -> Inference:
        series = self._roles.read(data)
        form, draws = self._draws(posterior, series.columns)
        return Inference(Cases.of(form, series.reordered(form.columns), ignore), draws)

    def _plot_parameters(self) -> "Figure":
        from pgmlatent.verbs.plots import plot_matrices

        (form, flat), frames = self._require_parameters(), {}
        for name in form.free or ("transition", "observation"):
            axes = [
                pd.Index(form.coords[dim], name=dim.removeprefix("other_")) for dim in DIMS[name]
            ]
            frames[name] = pd.DataFrame(
                form.matrix(flat, name), axes[0], axes[1] if axes[1:] else [""]
            )
        return plot_matrices(frames)

    def _settings(self) -> dict[str, Any]:
        roles, spec = self._roles, self._spec
        if self.columns:  # With every label resolved.
            given = spec.form(self.columns).given
            spec = replace(
                spec, matrices={**given, **({"initial_cov": "diffuse"} if spec.is_diffuse else {})}
            )
        own = {"columns": roles.columns, "time": roles.time, "sequence": roles.sequence}
        return spec.settings() | own | {"prior": asdict(self._prior)}

    @classmethod
    def _from_record(cls, settings: dict[str, Any], arrays: dict[str, Floats]) -> Self:
        model = cls(prior=StateSpacePrior(**settings.pop("prior")), **settings)
        model._parameters = model._spec.form(model.columns or ()), arrays.pop("parameters")
        model._approximation = arrays
        return model
