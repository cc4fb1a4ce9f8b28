"""`GaussianMixture` and `DirichletProcessMixture`: their public verbs."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.chains import Chains
from pgmlatent.core.errors import LimitError, SpecError
from pgmlatent.core.options import RandomSeed, generator, one_of, positive_number, whole_number
from pgmlatent.mixtures.normal.form import DIMS, Form, StickForm
from pgmlatent.mixtures.normal.learner import Cases, Learner
from pgmlatent.mixtures.normal.process import OCCUPIED, ProcessLearner
from pgmlatent.sequences.markov.inference import Inference
from pgmlatent.sequences.markov.specs import MOST_STATES, checked_normals, checked_probabilities
from pgmlatent.sequences.priors import NormalWishartPrior
from pgmlatent.verbs.family import read_draws, read_labels
from pgmlatent.verbs.model import Approximated, Maximised, Predictive
from pgmlatent.verbs.priors import checked_prior
from pgmlatent.verbs.series import Rows, Series, require_room

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

MOST_ENTRIES = 2_000_000
"""In all the covariance matrices."""


class _Mixture(Approximated, Predictive):
    _chains = Chains
    _kind: ClassVar[type[Form]]
    _size: ClassVar[str]

    def __init__(
        self, k: int, covariance: str, columns: Any, concentration: float, prior: Any
    ) -> None:
        if k > MOST_STATES:
            raise LimitError(f"A mixture has up to {MOST_STATES} components; got {k:,}.")
        self._k, self._covariance = k, one_of("covariance", covariance, ("full", "diagonal"))
        self._roles = Rows.of(columns, None, None, ())
        self._concentration = positive_number("concentration", concentration)
        self._prior = checked_prior(prior, NormalWishartPrior)
        self._parameters, self._approximation = None, {}

    @property
    @abstractmethod
    def n_components(self) -> int: ...

    @property
    def weights(self) -> pd.Series:
        """The probability of each component."""
        return self._labelled("weights").to_pandas()

    @property
    def means(self) -> pd.DataFrame:
        """With a row for each component."""
        return self._labelled("means").to_pandas()

    @property
    def covariances(self) -> "xr.DataArray":
        """With dims (component, column, other_column)."""
        return self._labelled("covariances")

    def simulate(
        self, n: int, *, posterior: Any = None, random_seed: RandomSeed = None
    ) -> pd.DataFrame:
        """`n` rows, each with its component in the column "component"."""
        (form, draws), rng = self._draws(posterior), generator(random_seed)
        require_room(n := whole_number("n", n), len(form.measured))
        chosen, counts = np.unique(rng.integers(len(draws), size=n), return_counts=True)
        parts = [form.drawn(draws[i], count, rng) for i, count in zip(chosen, counts, strict=True)]
        order = rng.permutation(n)
        columns = {name: np.concatenate([own[name] for own in parts])[order] for name in parts[0]}
        components = pd.Categorical.from_codes(columns.pop(None), form.states)
        return pd.DataFrame({**columns, "component" + "_" * ("component" in columns): components})

    def plot(
        self, data: pd.DataFrame | None = None, *, columns: Iterable[str] | None = None
    ) -> "Figure":
        """Draw the components over any data, for one column or two: by default the first."""
        from pgmlatent.mixtures.normal.plots import plot_components

        form, flat = self._require_parameters()
        cases = None if data is None else self._inference(data, None).cases
        return plot_components(form, flat, self.n_components, cases, columns)

    def __repr__(self) -> str:
        state = "with" if self._parameters else "without"
        size = self.n_components if self._parameters or self._kind is Form else f"up to {self._k}"
        columns = ", ".join(self.columns or ["every column"])
        return f"{type(self).__name__}, {state} parameters: {size} components over {columns}"

    def _form_for(self, columns: tuple[str, ...]) -> Form:
        form = self._kind.of(self._k, columns, self._covariance == "diagonal")
        if (entries := form.k * len(columns) ** 2) > MOST_ENTRIES:
            raise LimitError(
                f"The covariances would have {entries:,} entries, and the limit is "
                f"{MOST_ENTRIES:,}. Use fewer columns or components."
            )
        return form

    def _cases(self, series: Series) -> Cases:
        """A blank row would loosen a bound, by the doubt about its component."""
        cases = Cases.of(self._form_for(series.columns), series)
        if cases.has_value.all() or not cases.has_value.any():
            return cases
        return Cases.of(cases.form, series.taken(np.flatnonzero(cases.has_value)))

    def _draws(self, posterior: Any) -> tuple[Form, Floats]:
        if posterior is None:
            form, flat = self._require_parameters()
            return form, flat[None]
        form = self._form_for(self.columns or read_labels(posterior, "column"))
        values = [read_draws(posterior, name, dims, form.coords) for name, dims in DIMS.items()]
        return form, form.flattened(values)

    def _inference(
        self, data: pd.DataFrame, posterior: Any, ignore: str | None = None
    ) -> Inference:
        form, draws = self._draws(posterior)
        series = replace(self._roles, columns=form.measured).read(data)
        return Inference(Cases.of(form, series, ignore), draws)

    def _plot_parameters(self) -> "Figure":
        return self.plot()

    def _settings(self) -> dict[str, Any]:
        return {
            self._size: self._k,
            "covariance": self._covariance,
            "columns": self.columns,
            "concentration": self._concentration,
            "prior": asdict(self._prior),
        }

    @classmethod
    def _from_record(cls, settings: dict[str, Any], arrays: dict[str, Floats]) -> Self:
        model = cls(prior=NormalWishartPrior(**settings.pop("prior")), **settings)
        model._parameters = model._form_for(model.columns or ()), arrays.pop("parameters")
        model._approximation = arrays
        return model


class GaussianMixture(_Mixture, Maximised):
    """Each row comes from one of several normal distributions. Any cell may be missing.

    `covariance` is "full" or "diagonal". The weights have a Dirichlet prior of this
    `concentration`, and each normal has `prior`. To use a model without fitting it, or as `init=`,
    give `weights`, `means` and `covariances`.

    >>> mixture = GaussianMixture(columns="x", weights=[0.5, 0.5], means=[0, 4], covariances=[1, 1])
    >>> mixture.predict(pd.DataFrame({"x": [0.0, 2.0]}), "component").round(2).values.tolist()
    [[1.0, 0.0], [0.5, 0.5]]
    """

    _kind, _size = Form, "n_components"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        covariance: str = "full",
        columns: str | Iterable[str] | None = None,
        concentration: float = 1.0,
        prior: NormalWishartPrior | None = None,
        weights: Any = None,
        means: Any = None,
        covariances: Any = None,
    ) -> None:
        if n_components is None and np.iterable(weights):
            n_components = len(list(weights))
        if columns is None and isinstance(means, pd.DataFrame):
            columns = means.columns
        k = whole_number("n_components", n_components)
        super().__init__(k, covariance, columns, concentration, prior)
        given = [own is not None for own in (weights, means, covariances)]
        if any(given):
            if not (all(given) and self.columns):
                raise SpecError(
                    "Give weights, means and covariances together, and name the columns, with "
                    "columns= or a DataFrame of means."
                )
            form = self._form_for(self.columns)
            shares = checked_probabilities("weights", weights, (form.states,))
            values = (shares, *checked_normals(form, means, covariances))
            self._parameters = form, form.flattened([own[None] for own in values])[0]

    @property
    def n_components(self) -> int:
        return self._k

    def _learner(self, series: Series, like: Any = None) -> Learner:
        return Learner(self._cases(series), np.full(self._k, self._concentration), self._prior)


class DirichletProcessMixture(_Mixture):
    """A mixture of normals that has as many components as the data need, up to `truncation`.

    The weights come from breaking a stick into shares that are Beta(1, `concentration`). The
    other options are those of `GaussianMixture`.

    >>> x = np.random.default_rng(0).normal(size=300) + np.repeat([0, 8, 16], 100)
    >>> fit = DirichletProcessMixture().fit_variational(pd.DataFrame({"x": x}), random_seed=0)
    >>> fit.model.n_components
    3
    """

    _kind, _size = StickForm, "truncation"

    def __init__(
        self,
        *,
        truncation: int = 20,
        covariance: str = "full",
        columns: str | Iterable[str] | None = None,
        concentration: float = 1.0,
        prior: NormalWishartPrior | None = None,
    ) -> None:
        k = whole_number("truncation", truncation, 2)
        super().__init__(k, covariance, columns, concentration, prior)

    @property
    def truncation(self) -> int:
        return self._k

    @property
    def n_components(self) -> int:
        """How many the fit found. They come first, and the rest have under half a row each."""
        form = self._require_parameters()[0]
        counts = self._approximation["concentrations"] - [1, self._concentration] * (self._k - 1)
        return int((form.sizes(counts) > OCCUPIED).sum())

    def _learner(self, series: Series, like: Any = None) -> Learner:
        return ProcessLearner(self._cases(series), self._concentration, self._prior)
