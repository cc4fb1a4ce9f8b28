"""`FactorAnalysis`: its public verbs."""

import copy
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import LimitError, SpecError
from pgmlatent.core.options import RandomSeed, generator, one_of, whole_number
from pgmlatent.mixtures.factors import rotation
from pgmlatent.mixtures.factors.form import DIMS, FactorPrior, Form
from pgmlatent.mixtures.factors.inference import Inference
from pgmlatent.mixtures.factors.learner import MOST_FACTORS, Learner, most_identified
from pgmlatent.verbs.arrays import as_array, by_labels
from pgmlatent.verbs.family import read_draws, read_labels
from pgmlatent.verbs.model import Approximated, HamiltonianChains, Maximised, Predictive
from pgmlatent.verbs.priors import checked_prior
from pgmlatent.verbs.series import Rows, Series, require_room

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class FactorAnalysis(Maximised, Approximated, Predictive):
    """Each column is a mean, plus loadings on independent standard factors, plus its own noise.

    Any cell may be missing. Without `n_factors`, `fit_variational` chooses their number. To use a
    model without fitting it, give `loadings` and `noise_variances`, and `means` unless they are 0.

    >>> truth = FactorAnalysis(columns=list("abcdef"), noise_variances=0.3,
    ...     loadings=[[1, 0], [1, 0], [1, 0], [0, 1], [0, 1], [0, 1]])
    >>> data = truth.simulate(300, random_seed=0)[list("abcdef")]
    >>> FactorAnalysis().fit_variational(data, random_seed=0).model.n_factors
    2
    """

    _chains = HamiltonianChains

    def __init__(
        self,
        n_factors: int | None = None,
        *,
        columns: str | Iterable[str] | None = None,
        prior: FactorPrior | None = None,
        loadings: Any = None,
        means: Any = None,
        noise_variances: Any = None,
    ) -> None:
        if columns is None and isinstance(loadings, pd.DataFrame):
            columns = loadings.index
        if n_factors is None and loadings is not None:
            n_factors = np.atleast_2d(as_array("loadings", loadings)).shape[1]
        self._k = None if n_factors is None else whole_number("n_factors", n_factors, 0)
        if (self._k or 0) > MOST_FACTORS:
            raise LimitError(f"There may be up to {MOST_FACTORS} factors; got {n_factors:,}.")
        self._roles, self._prior = (
            Rows.of(columns, None, None, ()),
            checked_prior(prior, FactorPrior),
        )
        self._parameters, self._approximation = None, {}
        if any(own is not None for own in (loadings, means, noise_variances)):
            self._parameters = self._given(loadings, 0 if means is None else means, noise_variances)

    @property
    def n_factors(self) -> int | None:
        """None until a fit has chosen it."""
        return self._form.k if self._form else self._k

    @property
    def loadings(self) -> pd.DataFrame:
        """In the table's units, with a row for each column."""
        return self._labelled("loadings").to_pandas()

    @property
    def standardized_loadings(self) -> pd.DataFrame:
        """The correlation of each column with each factor."""
        form, flat = self._require_parameters()
        return self._labelled("loadings").copy(data=form.standardized(flat)).to_pandas()

    @property
    def means(self) -> pd.Series:
        return self._labelled("means").to_pandas()

    @property
    def noise_variances(self) -> pd.Series:
        return self._labelled("noise_variances").to_pandas()

    @property
    def relevance(self) -> pd.Series:
        """The mean share of a column's variance that each factor explains: 0 if it is off."""
        return (self.standardized_loadings**2).mean().rename("relevance")

    def rotated(self, criterion: str = "varimax") -> Self:
        """The same distribution, with factors turned by "varimax" or "quartimax" to be simple."""
        (form, flat), result = self._require_parameters(), copy.copy(self)
        one_of("criterion", criterion, rotation.CRITERIA)
        standardized, loadings = form.standardized(flat), form.parts(flat := flat.copy())[0]
        is_on = standardized.any(axis=0)
        loadings[:, is_on] = loadings[:, is_on] @ rotation.simplest(
            standardized[:, is_on], criterion
        )
        result._parameters, result._approximation = (form, flat), {}
        return result

    def scores(self, data: pd.DataFrame, *, posterior: Any = None) -> pd.DataFrame:
        """Each row's expected factors. `predict(data, "factor_0")` also has their deviation."""
        inference = self._inference(data, posterior)
        return inference.series.frame(inference.factors().mean, inference.form.factors)

    def simulate(
        self, n: int, *, posterior: Any = None, random_seed: RandomSeed = None
    ) -> pd.DataFrame:
        """`n` rows, with their factors."""
        (form, draws), rng = self._draws(posterior), generator(random_seed)
        require_room(n := whole_number("n", n), len(form.columns) if len(draws) == 1 else form.size)
        flats = draws[0] if len(draws) == 1 else draws[rng.integers(len(draws), size=n)]
        return pd.DataFrame(form.drawn(flats, n, rng))

    def plot(self) -> "Figure":
        """Draw the standardized loadings."""
        from pgmlatent.verbs.plots import plot_matrices

        if not self.loadings.size:
            return plot_matrices({"noise variances": self.noise_variances.to_frame("")})
        return plot_matrices({"standardized loadings": self.standardized_loadings})

    def __repr__(self) -> str:
        state = "with" if self._parameters else "without"
        count = "any" if self.n_factors is None else self.n_factors
        columns = ", ".join(self.columns or ["every column"])
        return f"FactorAnalysis, {state} parameters: {count} factors behind {columns}"

    def _given(self, loadings: Any, means: Any, variances: Any) -> tuple[Form, Floats]:
        if loadings is None or variances is None or not self.columns:
            raise SpecError(
                "Give loadings and noise_variances together, and name the columns, with columns= "
                "or a DataFrame of loadings."
            )
        form, columns = Form(self.columns, self._k or 0), (self.columns,)
        factors = tuple(map(str, getattr(loadings, "columns", form.factors)))[: form.k]
        means, variances = (
            by_labels(name, own if np.ndim(own) else [own] * len(form.columns), columns)
            for name, own in (("means", means), ("noise_variances", variances))
        )
        if (variances <= 0).any():
            raise SpecError("noise_variances must be positive.")
        return form, form.flattened(
            by_labels("loadings", loadings, (*columns, factors)), means, variances
        )

    def _draws(self, posterior: Any) -> tuple[Form, Floats]:
        if posterior is None:
            form, flat = self._require_parameters()
            return form, flat[None]
        k = len(read_labels(posterior, "factor")) if self.n_factors is None else self.n_factors
        form = Form(self.columns or read_labels(posterior, "column"), k)
        values = (read_draws(posterior, name, dims, form.coords) for name, dims in DIMS.items())
        return form, form.flattened(*values)

    def _learner(self, series: Series, like: Form | None = None) -> Learner:
        if (k := like.k if like and self.n_factors is None else self.n_factors) is None:
            raise SpecError(
                "This needs n_factors. Give it, or let fit_variational(data) choose it and use "
                "that fit's model."
            )
        return Learner(series, k, self._prior)

    def _for_variational(self, data: pd.DataFrame, weights: str | None, init: Any) -> Self:
        if self.n_factors is not None or init is not None:
            return self
        series, chosen = self._read(data, weights), copy.copy(self)
        # Pairs of columns show their factors, even where that leaves the loadings unidentified.
        most = min(max(most_identified(d := len(series.columns)), d // 2, 1), MOST_FACTORS)
        chosen._k = Learner(series, most, self._prior).needed_factors()
        return chosen

    def _inference(
        self, data: pd.DataFrame, posterior: Any, ignore: str | None = None
    ) -> Inference:
        form, draws = self._draws(posterior)
        return Inference(form, replace(self._roles, columns=form.columns).read(data), draws, ignore)

    def _plot_parameters(self) -> "Figure":
        return self.plot()

    def _settings(self) -> dict[str, Any]:
        return {"n_factors": self.n_factors, "columns": self.columns, "prior": asdict(self._prior)}

    @classmethod
    def _from_record(cls, settings: dict[str, Any], arrays: dict[str, Floats]) -> Self:
        model = cls(prior=FactorPrior(**settings.pop("prior")), **settings)
        model._parameters = Form(model.columns or (), model._k or 0), arrays.pop("parameters")
        model._approximation = arrays
        return model
