"""The models that have a `Learner`, as PyMC models."""

from itertools import groupby
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pgmlatent.backend import running
from pgmlatent.backend.dirichlet_rows import dirichlet_rows
from pgmlatent.backend.learner_ops import (
    BoundLikelihood,
    ChainLikelihood,
    FactorLikelihood,
    KalmanLikelihood,
)
from pgmlatent.core.arrays import Floats
from pgmlatent.core.chains import Chains
from pgmlatent.mixtures.factors.learner import Learner as FactorLearner
from pgmlatent.mixtures.normal.form import StickForm
from pgmlatent.sequences.linear.form import COVARIANCES, DIMS
from pgmlatent.sequences.linear.learner import Learner as LinearLearner
from pgmlatent.sequences.markov.learner import Learner as MarkovLearner
from pgmlatent.undirected.learner import FieldLearner
from pgmlatent.verbs.family import Variables

_TABLES, _NORMALS, _SQUARES = "tables", "standard_normals", "chi_squares"


def model_of(learner: Any, *, views: bool = True) -> pm.Model:
    """The free variables are the independent parts of the prior, and the rest are views of them."""
    builder, used = _builder(learner), ("factor", "feature")
    coords = {dim: labels for dim, labels in learner.form.coords.items() if labels or dim in used}
    with pm.Model(coords=coords, model=None) as model:
        pm.Potential(
            "rows" if learner.series.is_rows else "sequences", builder.likelihood(views=views)
        )
    return model


def nuts(learner: Any, starts: Floats, options: Chains) -> tuple[Floats, dict[str, Any]]:
    """From and to flat parameters."""
    builder, model = _builder(learner), model_of(learner, views=False)
    values = builder.variables(starts)
    draws, stats = running.nuts_from(
        model, {v.name: values[v.name] for v in model.free_RVs}, options
    )
    return builder.flats(draws, (options.chains, options.draws)), stats


def _builder(learner: Any) -> "_Markov | _Charted | _Field":
    if isinstance(learner, MarkovLearner):
        return _Markov(learner)
    return _Field(learner) if isinstance(learner, FieldLearner) else _Charted(learner)


def _show(variables: Variables) -> None:
    for name, (dims, value) in variables.items():
        pm.Deterministic(name, value, dims=dims)


class _Values:
    """Independent values: chi-distributed where `degrees` is positive, or else normal."""

    def __init__(self, degrees: Floats) -> None:
        self.degrees, self.is_chi = degrees, degrees > 0
        self._order = np.argsort(np.argsort(self.is_chi, kind="stable"))

    def declared(self) -> TensorVariable:
        parts = []
        if not self.is_chi.all():
            parts.append(pm.Normal(_NORMALS, shape=int((~self.is_chi).sum())))
        if self.is_chi.any():
            parts.append(pt.sqrt(pm.ChiSquared(_SQUARES, self.degrees[self.is_chi])))
        return pt.concatenate(parts)[self._order]

    def variables(self, values: Floats) -> dict[str, Floats]:
        return {_NORMALS: values[..., ~self.is_chi], _SQUARES: values[..., self.is_chi] ** 2}

    def of(self, draws: dict[str, Floats], shape: tuple[int, ...]) -> Floats:
        none = np.empty((*shape, 0))
        parts = [draws.get(_NORMALS, none), np.sqrt(draws.get(_SQUARES, none))]
        return np.concatenate(parts, axis=-1)[..., self._order]


def _triangles(values: TensorVariable, d: int) -> TensorVariable:
    """Lower triangular matrices, from their rows along the last axis."""
    sources = np.zeros((d, d), int)
    sources[np.tril_indices(d)] = np.arange(d * (d + 1) // 2)
    return values[..., sources] * np.tri(d)


def _inverse(triangles: TensorVariable, d: int) -> TensorVariable:
    return (
        1 / triangles
        if d == 1
        else pt.linalg.solve_triangular(triangles, np.eye(d), lower=True, b_ndim=2)
    )


class _Markov:
    """Each normal has Bartlett's triangle W, and then root(weight) W m, in the prior's units."""

    def __init__(self, learner: MarkovLearner) -> None:
        self.learner, self.form, self.prior = learner, learner.form, learner.wisharts
        row, column = self._lower = np.tril_indices(self.form.d)
        degrees = np.append((self.prior.delta + row) * (row == column), np.zeros(self.form.d))
        self._shape = (self.form.n_blocks, self.form.k)
        self._centres, self._units = (
            own.reshape(*self._shape, self.form.d) for own in self.prior[:2]
        )
        self._values = _Values(np.tile(degrees, len(self.prior.units)))

    def likelihood(self, *, views: bool) -> TensorVariable:
        form, d = self.form, self.form.d
        flat = dirichlet_rows(_TABLES, self.learner.dirichlets)
        shown = [flat[places] for places in form.tables(np.arange(form.size))]
        if isinstance(form, StickForm):
            left = pt.concatenate([[1.0], flat[1::2].cumprod()])
            shown = [left * pt.concatenate([flat[::2], [1.0]])]
        if form.measured:
            values = self._values.declared().reshape((*self._shape, -1))
            roots = _triangles(values, d)
            inverse = self._units[..., None] * _inverse(roots, d)
            means = (
                self._centres
                + (inverse * values[..., None, -d:]).sum(axis=-1) / self.prior.weight**0.5
            )
            scaled = (roots / self._units[..., None, :]).reshape((*self._shape, d * d))
            normals = pt.concatenate([np.zeros((*self._shape, 1)), means, scaled], axis=-1)
            flat = pt.concatenate([flat, normals.ravel()])
            blocks = (inverse[..., None, :] * inverse[..., None, :, :]).sum(axis=-1)
            covariances = (
                blocks[:, :, 0, 0].T[..., None] * np.eye(form.n_blocks) if d == 1 else blocks[0]
            )
            shown += [means.transpose(1, 0, 2).reshape((form.k, len(form.measured))), covariances]
        for (name, dims), value in zip(form.dims.items() if views else (), shown, strict=False):
            pm.Deterministic(name, value, dims=dims)
        return ChainLikelihood().of(flat, self.learner.likelihood.data)

    def variables(self, flats: Floats) -> dict[str, Floats]:
        _, means, roots = self.form.normals(flats)
        images = (roots @ (means - self._centres)[..., None])[..., 0] * self.prior.weight**0.5
        values = np.concatenate(
            [(roots * self._units[..., None, :])[(..., *self._lower)], images], axis=-1
        )
        values = values.reshape(len(flats), len(self._values.degrees))
        return {_TABLES: flats[:, : self.form.cut], **self._values.variables(values)}

    def flats(self, draws: dict[str, Floats], shape: tuple[int, ...]) -> Floats:
        flats, d = np.zeros((*shape, self.form.size)), self.form.d
        flats[..., : self.form.cut] = draws[_TABLES]
        _, means, roots = self.form.normals(flats)
        values = self._values.of(draws, shape).reshape(*shape, *self._shape, d * (d + 3) // 2)
        roots[(..., *self._lower)] = values[..., :-d]
        roots /= self._units[..., None, :]
        means[...] = (
            self._centres
            + np.linalg.solve(roots, values[..., -d:, None])[..., 0] / self.prior.weight**0.5
        )
        return flats


class _Charted:
    """The values are those of a `Chart`."""

    def __init__(self, learner: LinearLearner | FactorLearner) -> None:
        self.learner, self.chart = learner, learner.chart
        self._values = _Values(self.chart.degrees)

    def likelihood(self, *, views: bool) -> TensorVariable:
        own, values = self.chart, self._values.declared()
        parts = [values[: (first := own.n_coefficients)]]
        for d, run in groupby(own.sizes.tolist()):
            count, size = len(list(run)), d * (d + 1) // 2
            triangles = _triangles(
                values[first : (first := first + count * size)].reshape((count, size)), d
            )
            parts.append(_inverse(triangles, d)[(slice(None), *np.tril_indices(d))].ravel())
        sources = len(own.places) + np.arange(len(own.fixed))
        sources[own.places] = np.arange(len(own.places))
        free = pt.concatenate(parts) * own.units + own.fixed[own.places]
        flat, learner = pt.concatenate([free, own.fixed])[sources], self.learner
        if isinstance(learner, FactorLearner):
            _show(learner.form.variables(flat) if views else {})
            return FactorLikelihood().of(flat, learner.likelihood.data)
        for name in learner.form.free if views else ():
            matrix = flat[learner.form.places[name]]
            _show({name: (DIMS[name], matrix @ matrix.T if name in COVARIANCES else matrix)})
        return KalmanLikelihood().of(flat, learner.likelihood.data)

    def variables(self, flats: Floats) -> dict[str, Floats]:
        points = np.array([self.learner.point_of(flat) for flat in flats])
        points[:, self._values.is_chi] = np.exp(points[:, self._values.is_chi])
        return self._values.variables(points)

    def flats(self, draws: dict[str, Floats], shape: tuple[int, ...]) -> Floats:
        points = self._values.of(draws, shape)
        points[..., self._values.is_chi] = np.log(points[..., self._values.is_chi])
        return self.learner.flats(points)


class _Field:
    """The values are the independent effects, in deviations of their prior."""

    def __init__(self, learner: FieldLearner) -> None:
        self.learner = learner

    def likelihood(self, *, views: bool) -> TensorVariable:
        learner, (rows, columns, values) = self.learner, self.learner.basis
        point = pm.Normal(_NORMALS, shape=len(learner.curvatures))
        flat = pt.zeros(learner.form.size)[rows].inc(values * point[columns])
        _show(learner.form.variables(flat) if views else {})
        return BoundLikelihood(learner.likelihood).of(flat, ())

    def variables(self, flats: Floats) -> dict[str, Floats]:
        return {_NORMALS: np.array([self.learner.point_of(flat) for flat in flats])}

    def flats(self, draws: dict[str, Floats], shape: tuple[int, ...]) -> Floats:
        return self.learner.flats(draws[_NORMALS])
