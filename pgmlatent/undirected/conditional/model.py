"""`ConditionalRandomField`: its public verbs."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.columns import Columns
from pgmlatent.core.errors import DataError, LimitError, SpecError
from pgmlatent.core.options import RandomSeed, generator, positive_number, whole_number
from pgmlatent.core.restarts import DEFAULT_TOL
from pgmlatent.core.results import Fit
from pgmlatent.core.states import States
from pgmlatent.discrete.junction_tree import DEFAULT_MAX_TREE_SIZE
from pgmlatent.discrete.layout import declared_states
from pgmlatent.graph import Graph, as_graph
from pgmlatent.sequences.markov.specs import distinct
from pgmlatent.undirected.conditional.form import MOST_PARAMETERS, Form, levels_of
from pgmlatent.undirected.conditional.inference import Inference
from pgmlatent.undirected.conditional.learner import Learner
from pgmlatent.undirected.conditional.reading import LabelColumn, found_levels, joined_levels
from pgmlatent.undirected.specs import checked_graph
from pgmlatent.verbs.family import read_draws, read_labels
from pgmlatent.verbs.model import HamiltonianChains, Maximised, Predictive
from pgmlatent.verbs.series import Roles, Rows, Series

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_FEATURES_SHOWN = 15
_TOL_PER_ROW = 2e-8


class ConditionalRandomField(Maximised, Predictive):
    """The distribution of labels given inputs. A label may be known, blank, or one of a set.

    `labels` is one column, whose rows form a chain within each `sequence`; or an undirected graph
    of columns, for which each row is a case. `inputs` are by default all the other columns: a
    number is one feature, and a category one for each value. Every coefficient and log potential
    has a normal prior of this `prior_sd`.

    >>> data = pd.DataFrame({"word": list("abbaab"), "tag": ["A", "B", None, "A", {"A", "C"}, "B"]})
    >>> ConditionalRandomField("tag").fit(data).model.decode(data).tolist()
    ['A', 'B', 'B', 'A', 'A', 'B']
    """

    _chains = HamiltonianChains

    def __init__(
        self,
        labels: str | Graph,
        *,
        inputs: str | Iterable[str] | None = None,
        sequence: str | None = None,
        time: str | None = None,
        states: Iterable[str] | None = None,
        intercept: bool = True,
        prior_sd: float = 1.0,
        max_tree_size: int = DEFAULT_MAX_TREE_SIZE,
    ) -> None:
        self._states = None if states is None else distinct("states", states)
        self._graph, self._takes_the_rest = None, inputs is None
        if isinstance(labels, Graph) or "--" in str(labels):
            model = "conditional random field"
            self._graph = checked_graph(as_graph(labels), model, "Name it in inputs=.")
            if self._graph.latent:
                raise SpecError(f"A {model} has no latent labels. Use a MarkovNetwork.")
            if sequence is not None or time is not None:
                raise SpecError(
                    "With a graph of labels each row is a case: omit sequence and time."
                )
        elif not isinstance(labels, str | int):
            raise SpecError('labels is one column, or a graph of them such as "A -- B -- C".')
        kind, columns = (Rows, self._graph.nodes) if self._graph else (Roles, [labels])
        self._roles = kind.of(columns, time, sequence, () if inputs is None else inputs)
        self._intercept, self._prior_sd = bool(intercept), positive_number("prior_sd", prior_sd)
        self._max_tree_size = whole_number("max_tree_size", max_tree_size)
        self._parameters, self._approximation = None, {}

    @property
    def graph(self) -> Graph | None:
        """Of the labels, or None for a chain."""
        return self._graph

    @property
    def inputs(self) -> tuple[str, ...] | None:
        """None until they are known."""
        return None if self._takes_the_rest and not self._form else self._roles.inputs

    @property
    def states(self) -> dict[str, States]:
        """Of each label."""
        return dict(self._require_parameters()[0].states)

    @property
    def coefficients(self) -> pd.DataFrame:
        """With a row for each feature, and a column for each state: for a graph, of each label."""
        form = self._require_parameters()[0]
        tables = (self._labelled(name).to_pandas() for name in form.dims)
        return self._side_by_side(dict(zip(form.labels, tables, strict=False)))

    @property
    def interactions(self) -> dict[tuple[str, str], "xr.DataArray"]:
        """The log potentials of each edge. A chain's one table has dims (state, next_state)."""
        form = self._require_parameters()[0]
        names = list(form.dims)[len(form.labels) :]
        return dict(zip(form.pairs, map(self._labelled, names), strict=True))

    def fit(self, data: pd.DataFrame, *, estimate: str = "map", **options: Any) -> Fit[Self]:
        """Climb by L-BFGS. The options are those of `DiscreteNetwork.fit`.

        The default is the posterior mode, since features that tell the labels apart leave the
        likelihood without a maximum. `tol` defaults to 2e-8 a row, and at least 1e-6.
        """
        options.setdefault("tol", max(DEFAULT_TOL, _TOL_PER_ROW * len(Columns(data).data)))
        return super().fit(data, estimate=estimate, **options)

    def marginals(self, data: pd.DataFrame, *, posterior: Any = None) -> pd.DataFrame:
        """The probability of each state, given the inputs and whatever is known of the labels."""
        return self._side_by_side(self._given_what_is_known(data, posterior).marginals())

    def decode(self, data: pd.DataFrame, *, posterior: Any = None) -> pd.Series | pd.DataFrame:
        """The most probable labels that agree with what is known: a column for each label."""
        inference = self._given_what_is_known(data, posterior)
        table = inference.labelled(inference.expected_cells())
        return table if self._graph else table.iloc[:, 0]

    def simulate(
        self, data: pd.DataFrame, *, posterior: Any = None, random_seed: RandomSeed = None
    ) -> pd.DataFrame:
        """A copy of `data` with all its labels drawn anew, given its inputs."""
        inference, rng = self._cases(data, posterior, self.columns or ()), generator(random_seed)
        flat = inference.draws[rng.integers(len(inference.draws))]
        drawn, result = inference.labelled(inference.drawn_cells(flat, rng)), data.copy()
        for name in drawn:
            result[next((own for own in data if str(own) == name), name)] = drawn[name].array
        return result

    def plot(self) -> "Figure":
        """Draw the strongest coefficients, and the interactions."""
        from pgmlatent.verbs.plots import plot_matrices

        form, matrices = self._require_parameters()[0], {}
        for position, name in enumerate(form.dims):
            table = self._labelled(name).to_pandas()
            if position < len(form.labels):
                table = table.iloc[
                    np.sort(np.argsort(-np.ptp(table.values, axis=1))[:_FEATURES_SHOWN])
                ]
            matrices[name] = table
        return plot_matrices({name: own for name, own in matrices.items() if own.size})

    def __repr__(self) -> str:
        state = "with" if self._parameters else "without"
        labels = self._graph or f"a chain of {(self.columns or ('',))[0]}"
        inputs = "the other columns" if self.inputs is None else ", ".join(self.inputs) or "nothing"
        return f"ConditionalRandomField, {state} parameters: {labels}, given {inputs}"

    def _side_by_side(self, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        if self._graph:
            return pd.concat(tables, axis=1, names=["label", "state"])
        return next(iter(tables.values()))

    def _declared(self, name: str) -> States | int | None:
        return (self._graph and declared_states(self._graph, name)) or self._states

    def _read(self, data: pd.DataFrame, weights: str | None, *, whole: bool = False) -> Series:
        """Without the cases that have no label, which say nothing about the parameters."""
        roles, labels = self._roles, self.columns or ()
        if self.inputs is None:
            taken = {*labels, *roles.others, None if weights is None else str(weights)}
            names = map(str, Columns(data).data.columns)
            roles = replace(roles, inputs=tuple(name for name in names if name not in taken))
        series = roles.read(data, weights, whole=whole)
        known = np.any(
            [LabelColumn(n, series.table.get(n), None).has_value for n in labels], axis=0
        )
        if not (has_label := np.bincount(series.owners, known[series.order]) > 0).any():
            raise DataError("The table has no label, so there is nothing to learn from.")
        return series if has_label.all() else series.taken(np.flatnonzero(has_label))

    def _learner(self, series: Series, like: Form | None = None) -> Learner:
        known = like or self._form
        states = {
            name: (known and known.states.get(name))
            or LabelColumn(name, series.table.get(name), self._declared(name)).states()
            for name in self.columns or ()
        }
        levels = found_levels(series)
        if like and set(like.levels) == set(levels):
            levels = joined_levels(like.levels, levels)
        form = self._form_of(states, levels)
        return Learner(
            Inference(form, series, self._max_tree_size, np.empty((0, 0))), self._prior_sd
        )

    def _form_of(self, states: Any, levels: Any) -> Form:
        edges = self._graph.undirected if self._graph else None
        form = Form(states, edges, levels, self._intercept)
        if form.size > MOST_PARAMETERS:
            raise LimitError(
                f"The field would have {form.size:,} parameters, and the limit is "
                f"{MOST_PARAMETERS:,}. Merge rare categories, or use fewer inputs."
            )
        return form

    def _inference(
        self, data: pd.DataFrame, posterior: Any, ignore: str | None = None
    ) -> Inference:
        if ignore is None:
            return self._cases(data, posterior, ())
        return self._given_what_is_known(data, posterior, ignore)

    def _given_what_is_known(self, data: pd.DataFrame, posterior: Any, *ignore: str) -> Inference:
        """A label's column may be absent."""
        absent = [name for name in self.columns or () if name not in Columns(data)]
        return self._cases(data, posterior, [*absent, *ignore])

    def _cases(self, data: pd.DataFrame, posterior: Any, ignore: Collection[str]) -> Inference:
        if posterior is None:
            form, flat = self._require_parameters()
            draws = flat[None]
        else:
            form = self._form or self._traced_form(posterior, data)
            tables = (
                read_draws(posterior, name, own, form.coords) for name, own in form.dims.items()
            )
            draws = np.hstack([own.reshape(len(own), own[0].size) for own in tables])
        series = replace(self._roles, inputs=tuple(form.levels)).read(data)
        return Inference(form, series, self._max_tree_size, draws, ignore)

    def _traced_form(self, posterior: Any, data: pd.DataFrame) -> Form:
        dims = self._form_of(dict.fromkeys(self.columns or (), ()), {}).column_names
        states = {
            n: read_labels(posterior, dims[n] if self._graph else "state")
            for n in self.columns or ()
        }
        columns = self.inputs or map(str, Columns(data).data.columns)
        return self._form_of(states, levels_of(read_labels(posterior, "feature"), columns))

    def _plot_parameters(self) -> "Figure":
        return self.plot()

    def _settings(self) -> dict[str, Any]:
        form = self._form
        return {
            "labels": str(self._graph) if self._graph else self.columns,
            "inputs": self.inputs,
            "sequence": self._roles.sequence,
            "time": self._roles.time,
            "states": self._states,
            "intercept": self._intercept,
            "prior_sd": self._prior_sd,
            "max_tree_size": self._max_tree_size,
            "form": form and [dict(form.states), form.edges, dict(form.levels)],
        }

    @classmethod
    def _from_record(cls, settings: dict[str, Any], arrays: dict[str, Floats]) -> Self:
        (states, edges, levels), labels = settings.pop("form"), settings.pop("labels")
        model = cls(Graph(labels) if isinstance(labels, str) else labels[0], **settings)
        form = Form(
            {name: tuple(own) for name, own in states.items()},
            None if edges is None else tuple(map(tuple, edges)),
            {name: own and tuple(own) for name, own in levels.items()},
            model._intercept,
        )
        model._parameters = form, arrays["parameters"]
        return model
