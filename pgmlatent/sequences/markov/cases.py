"""Sequences, checked and encoded for one hidden Markov model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pgmlatent.core.arrays import Flags, Floats, Integers
from pgmlatent.core.errors import DataError, listed
from pgmlatent.core.likelihood import Likelihood
from pgmlatent.core.measurements import by_pattern
from pgmlatent.core.states import MISSING, DiscreteColumn
from pgmlatent.sequences.markov import forward_backward, paths
from pgmlatent.sequences.markov.form import Form
from pgmlatent.sequences.markov.forward_backward import RUN, Steps
from pgmlatent.verbs.series import Series, require_room


@dataclass(frozen=True, eq=False)
class Cases:
    """`codes` has each categorical column and any known states; `values` is (steps, measured)."""

    form: Form
    series: Series
    codes: dict[str, Integers]
    values: Floats

    @classmethod
    def of(cls, form: Form, series: Series, ignore: str | None = None) -> Self:
        """The column of known states may be absent."""
        require_room(series.n_steps, form.k)
        codes, levels = {}, dict(form.symbols)
        if form.known is not None and form.known in series.table:
            levels[form.known] = form.states
        for name, own in levels.items():
            if name == ignore:
                codes[name] = np.full(series.n_steps, MISSING)
                continue
            rule = (
                f"the model knows only {listed(own)}. Correct or blank the cell, or before fitting "
                "make the column a pandas Categorical with every value."
            )
            codes[name] = DiscreteColumn(name, series.table.get(name)).codes(own, rule)[
                series.order
            ]
        return cls(form, series, codes, series.numbers(form.measured, form.for_text, ignore))

    @cached_property
    def known(self) -> Integers:
        """Each step's state, where it is given."""
        name = self.form.known
        return self.codes[name] if name in self.codes else np.full(self.series.n_steps, MISSING)

    @cached_property
    def has_value(self) -> Flags:
        seen = [own != MISSING for own in self.codes.values()]
        return np.any([*seen, ~np.isnan(self.values).all(axis=1)], axis=0)

    @cached_property
    def steps(self) -> Steps:
        form, n, d = self.form, self.series.n_steps, self.form.d
        widths = [len(own) for own in form.symbols.values()]
        firsts, symbols = np.cumsum([0, *widths]), np.empty((n, len(self.codes)), np.int32)
        for column, codes in enumerate(self.codes.values()):
            symbols[:, column] = np.where(
                codes == MISSING, firsts[-1] + form.k, firsts[column] + codes
            )
        owners: list[Integers] = [np.arange(0)]
        cells, runs, patterns, place = [np.empty((0, d))], [], [], 0
        for block in range(form.n_blocks):
            values = self.values[:, block * d : (block + 1) * d]
            for is_blank, rows in by_pattern(np.isnan(values)):
                if not is_blank.all():
                    cells.append(np.nan_to_num(values[rows]))
                    owners.append(rows)
                    starts = range(place, place := place + len(rows), RUN)
                    runs += [(block, start, min(start + RUN, place)) for start in starts]
                    patterns += [is_blank] * len(starts)
        # In order of their first step, so that the blocks of a step meet in the cache.
        order = np.argsort((steps := np.concatenate(owners))[[run[1] for run in runs]])
        return Steps(
            np.array([form.k, form.n_blocks, *widths]),
            self._bounds,
            self.series.weights,
            symbols,
            np.ascontiguousarray(np.concatenate(cells).T),
            steps,
            np.array(runs, np.int64).reshape(-1, 3)[order],
            np.array(patterns, bool).reshape(-1, d)[order],
        )

    @cached_property
    def likelihood(self) -> Likelihood:
        form, steps = self.form, self.steps
        each = 10 + form.k * (form.k / 2 + len(self.codes) + 8 * bool(form.measured))
        nanoseconds = 2000 + len(steps.symbols) * each + 300 * len(steps.bounds[1:])
        nanoseconds += form.k * form.d**2 * (len(steps.owners) / 2 + 20 * len(steps.runs))
        kernel = forward_backward.expect
        return Likelihood(kernel, kernel, steps, form.size, 1e-9 * nanoseconds)

    def by_sequence(self, flat: Floats) -> Floats:
        return self._smooth(flat, np.empty((0, self.form.k)))

    def smoothed(self, flat: Floats) -> Floats:
        """p(z_t | y), shape (steps, K)."""
        shares = np.empty((self.series.n_steps, self.form.k))
        if not np.isfinite(self._smooth(flat, shares)).all():
            self.require_possible(flat)
        return shares

    def drawn_states(self, flat: Floats, rng: np.random.Generator) -> Integers:
        """From p(z | y)."""
        transition = flat[self.form.k :][: self.form.k**2].reshape(self.form.k, -1)
        luck = rng.random(self.series.n_steps)
        return paths.draw_given(self.series.bounds, transition, self.log_filtered(flat), luck)

    def require_possible(self, flat: Floats) -> None:
        self.log_filtered(flat)

    def log_filtered(self, flat: Floats) -> Floats:
        """log p(z_t | y_1..t). Raises if the data are impossible."""
        logs = forward_backward.log_evidence(self.steps, flat)
        logs = forward_backward.forward(self.series.bounds, flat, logs)
        if (is_impossible := np.isnan(logs[:, 0])).any():
            raise DataError(
                f"The model gives the row at {self.series.place(int(is_impossible.argmax()))} a "
                "probability of zero, after the rows before it. Correct the row, or use parameters "
                "without zeros, such as those of fit_variational."
            )
        return logs

    @property
    def _bounds(self) -> Integers:
        return self.series.bounds

    def _smooth(self, flat: Floats, kept: Floats) -> Floats:
        totals = np.empty(len(self.series.weights))
        forward_backward.smooth(self.steps, flat, np.empty_like(flat), totals, kept)
        return totals
