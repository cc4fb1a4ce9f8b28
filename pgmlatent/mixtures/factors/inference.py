"""What factor analysis with parameters, or draws of them, says about some rows."""

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.measurements import grouped
from pgmlatent.core.options import one_of
from pgmlatent.core.parallel import each
from pgmlatent.mixtures.factors.form import FOR_TEXT, Form
from pgmlatent.mixtures.factors.likelihood import Cells, expect
from pgmlatent.verbs import moments
from pgmlatent.verbs.series import Series, filled_numbers, require_room


class Inference:
    """Results are those of the mixture over `draws` (n, size)."""

    def __init__(
        self, form: Form, series: Series, draws: Floats, ignore: str | None = None
    ) -> None:
        require_room(series.n_steps, (form.k + 1) ** 2)
        self.form, self.series, self.draws, self.filled = form, series, draws, filled_numbers
        values = series.numbers(form.columns, FOR_TEXT, ignore)
        order, bounds = grouped(is_blank := np.isnan(values))
        centres = np.nansum(values, axis=0) / np.maximum((~is_blank).sum(axis=0), 1)
        rows = np.column_stack([np.nan_to_num(values - centres), np.ones(len(values))])[order]
        counts, patterns = np.diff(bounds).astype(float), is_blank[order[bounds[:-1]]]
        self._cells, self._back = Cells(rows, bounds, counts, patterns, centres), np.argsort(order)

    def by_sequence(self, flat: Floats) -> Floats:
        return self._given(flat)[self._back, -1, -1]

    def factors(self) -> moments.Average:
        average = moments.Average()
        for flat in each(self.draws):
            means, covariances = self._factors(flat)
            average.add(means, covariances.diagonal(axis1=1, axis2=2))
        return average

    def predict(self, node: str) -> pd.DataFrame:
        columns, factors = self.form.columns, self.form.factors
        if one_of("node", node, [*columns, *factors]) in columns:
            average, place = self._blanks(), columns.index(node)
        else:
            average, place = self.factors(), factors.index(node)
        values = np.column_stack([average.mean[:, place], np.sqrt(average.variance[:, place])])
        return self.series.frame(values, ["mean", "sd"])

    def expected_cells(self) -> dict[str, Floats]:
        return dict(zip(self.form.columns, self._blanks().mean.T, strict=True))

    def drawn_cells(self, flat: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        (loadings, means, deviations), (z, covariances) = self.form.parts(flat), self._factors(flat)
        z = z + (np.linalg.cholesky(covariances) @ rng.standard_normal((*z.shape, 1)))[..., 0]
        cells = means + z @ loadings.T + deviations * rng.standard_normal((len(z), len(means)))
        return dict(zip(self.form.columns, cells.T, strict=True))

    def _blanks(self) -> moments.Average:
        """For each cell, its distribution if it is blank."""
        average = moments.Average()
        for flat in each(self.draws):
            (loadings, means, deviations), (z, covariances) = (
                self.form.parts(flat),
                self._factors(flat),
            )
            variances = np.einsum("ia,rab,ib->ri", loadings, covariances, loadings, optimize=True)
            average.add(means + z @ loadings.T, variances + deviations**2)
        return average

    def _factors(self, flat: Floats) -> tuple[Floats, Floats]:
        kept = self._given(flat)[self._back]
        return kept[:, -1, :-1], kept[:, :-1, :-1]

    def _given(self, flat: Floats) -> Floats:
        k, own = self.form.k, np.ascontiguousarray(self.form.rows(flat))
        kept = np.empty((self.series.n_steps, k + 1, k + 1))
        expect(self._cells, own, kept[:0], np.empty((len(own) + 1, k + 2, k + 2)), kept)
        return kept
