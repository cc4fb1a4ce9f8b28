"""What a hidden Markov model with parameters, or draws of them, says about some sequences."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import SpecError, suggestion
from pgmlatent.core.parallel import each
from pgmlatent.core.states import DiscreteColumn
from pgmlatent.sequences.markov import forward_backward, paths
from pgmlatent.sequences.markov.cases import Cases
from pgmlatent.verbs import moments
from pgmlatent.verbs.family import Variables
from pgmlatent.verbs.series import filled_numbers, require_room

if TYPE_CHECKING:
    import xarray as xr


class Inference:
    """Results are averaged over `draws` (n, size)."""

    def __init__(self, cases: Cases, draws: Floats) -> None:
        self.cases, self.form, self.series, self.draws = cases, cases.form, cases.series, draws

    def by_sequence(self, flat: Floats) -> Floats:
        has_value = np.bincount(self.series.owners, self.cases.has_value) > 0
        return np.where(has_value, self.cases.by_sequence(flat), 0)

    def states(self, *, smoothed: bool) -> "xr.Dataset":
        variables: Variables = {"state_probability": (("state",), self._shares(smoothed=smoothed))}
        return self.series.dataset(variables, self.form.coords)

    def decode(self) -> pd.Series:
        (flat,), steps = self.draws, self.cases.steps
        self.cases.require_possible(flat)
        initial, transition, *_ = self.form.tables(flat)
        logs = forward_backward.log_evidence(steps, flat)
        path = self.series.restored(paths.most_probable(steps.bounds, initial, transition, logs))
        states = pd.Categorical.from_codes(path, self.form.states)
        return pd.Series(states, self.series.table.data.index, name=self.form.known or "state")

    def forecast(self, steps: int, level: float) -> "xr.Dataset":
        form, n = self.form, len(self.series.names) * steps
        require_room(len(self.draws) * n, form.k * max(len(form.measured), 1))
        shares = np.empty((len(self.draws), len(self.series.names), steps, form.k))
        for own, flat in zip(shares, each(self.draws), strict=True):
            now = np.exp(self.cases.log_filtered(flat)[self.series.bounds[1:] - 1])
            for step in range(steps):
                own[:, step] = now = now @ form.tables(flat)[1]
        shares = shares.reshape(len(self.draws), n, form.k) / len(self.draws)
        variables: Variables = {"state_probability": (("state",), shares.sum(axis=0))}
        tables = list(form.variables(self.draws).items())[2:]
        for name, (dims, table) in tables[: len(form.symbols)]:
            variables[name] = (dims[1:], (shares @ table).sum(axis=0))
        if form.measured:
            means, covariances = form.moments(self.draws)
            parts = (means, np.diagonal(covariances, axis1=-2, axis2=-1))
            weights = shares.mT.reshape(-1, n, 1)
            means, variances = (own.reshape(len(weights), 1, -1) for own in parts)
            found = moments.bands(weights, means, variances, level)
            variables |= {name: (("column",), own) for name, own in found.items()}
        return self.series.future(steps, variables, form.coords)

    def predict(self, node: str) -> pd.DataFrame:
        form, state = self.form, self.form.known or self.form.noun
        if node in form.symbols:
            return self.series.frame(self._symbols()[node], form.symbols[node])
        if node in form.measured:
            average, column = self._measurements(), form.measured.index(node)
            values = np.column_stack(
                [average.mean[:, column], np.sqrt(average.variance[:, column])]
            )
            return self.series.frame(values, ["mean", "sd"])
        if node != state:
            raise SpecError(
                f"The model has no node {node!r}. {suggestion(node, [*self.series.columns, state])}"
            )
        return self.series.frame(self._shares(smoothed=True), form.states)

    def expected_cells(self) -> dict[str, Any]:
        cells = {name: own.argmax(axis=1) for name, own in self._symbols().items()}
        if self.form.measured:
            cells |= dict(zip(self.form.measured, self._measurements().mean.T, strict=True))
        return cells

    def drawn_cells(self, flat: Floats, rng: np.random.Generator) -> dict[str, Any]:
        """A free draw of the measurements is moved by the regression on its misfit."""
        form, path = self.form, self.cases.drawn_states(flat, rng)
        cells = form.emitted(flat, path, rng)
        if form.measured:
            drawn = np.column_stack([cells[name] for name in form.measured])
            values = self.cases.values
            for state, covariance in enumerate(form.moments(flat)[1]):
                is_blank = np.isnan(values) & (path == state)[:, None]
                for blank, rows, slopes, _ in moments.regressions(covariance, is_blank):
                    drawn[rows[:, None], blank] += (values[rows] - drawn[rows])[
                        :, ~blank
                    ] @ slopes.T
            cells |= dict(zip(form.measured, drawn.T, strict=True))
        return cells

    def filled(self, name: str, column: pd.Series, cells: Any) -> Any:
        if name in self.form.symbols:
            return DiscreteColumn(name, column).filled(cells, self.form.symbols[name])
        return filled_numbers(name, column, cells)

    def _shares(self, *, smoothed: bool) -> Floats:
        total = np.zeros((self.series.n_steps, self.form.k))
        for flat in each(self.draws):
            total += (
                self.cases.smoothed(flat) if smoothed else np.exp(self.cases.log_filtered(flat))
            )
        return total / len(self.draws)

    def _symbols(self) -> dict[str, Floats]:
        """The probabilities of a blank cell of each column, at every step."""
        totals: dict[str, Any] = dict.fromkeys(self.form.symbols, 0.0)
        for flat in each(self.draws) if totals else ():
            shares = self.cases.smoothed(flat) / len(self.draws)
            for name, table in zip(totals, self.form.tables(flat)[2:], strict=True):
                totals[name] += shares @ table
        return totals

    def _measurements(self) -> moments.Average:
        values, average = self.cases.values, moments.Average()
        require_room(len(values), self.form.k * values.shape[1])
        for flat in each(self.draws):
            means = np.tile(values, (self.form.k, 1, 1))
            variances = np.zeros((self.form.k, *values.shape))
            for state, (mean, covariance) in enumerate(zip(*self.form.moments(flat), strict=True)):
                for blank, rows, slopes, left in moments.regressions(covariance, np.isnan(values)):
                    own = np.ix_(rows, blank)
                    means[state][own] = mean[blank] + (values[rows] - mean)[:, ~blank] @ slopes.T
                    variances[state][own] = np.diag(left)
            shares = self.cases.smoothed(flat).T[..., None]
            mean = (shares * means).sum(axis=0)
            average.add(mean, (shares * (variances + (means - mean) ** 2)).sum(axis=0))
        return average
