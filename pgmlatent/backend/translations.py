"""Each prior block as PyMC variables."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import singledispatch
from itertools import groupby
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from pgmlatent.backend.dirichlet_rows import dirichlet_rows
from pgmlatent.backend.giw import FixedGInverseWishart
from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import SpecError
from pgmlatent.priors.block import PriorBlock
from pgmlatent.priors.dirichlet import DirichletBlock
from pgmlatent.priors.exponential import ExponentialBlock
from pgmlatent.priors.gamma import GammaBlock
from pgmlatent.priors.giw_transform import NONE
from pgmlatent.priors.normal import NormalBlock
from pgmlatent.priors.normal_giw import NormalGIWBlock
from pgmlatent.priors.normal_inverse_wishart import NormalInverseWishartBlock
from pgmlatent.priors.normal_wishart import NormalWishartBlock
from pgmlatent.priors.product import ProductBlock
from pgmlatent.priors.tied_normal_wishart import TiedNormalWishartBlock

_JITTER = 0.1


class Translation(ABC):
    """A block's free variables in the current PyMC model. `flat` is its symbolic parameters."""

    flat: TensorVariable

    @abstractmethod
    def values(self, points: Floats) -> dict[str, Floats]:
        """Return the value of each free variable at these points (..., size)."""

    @abstractmethod
    def parameters(self, values: Mapping[str, Floats]) -> Floats:
        """Return the flat parameters, from values of the free variables with two leading axes."""

    def gradient(self, flat: TensorVariable, statistics: TensorVariable) -> TensorVariable:
        """Return the gradient of the log-likelihood in the parameters, from its statistics."""
        return statistics


@singledispatch
def translate(block: PriorBlock) -> Translation:
    """Add the block's free variables to the current model."""
    raise SpecError(f"A {type(block).__name__} has no translation to PyMC.")


def _unused(name: str) -> str:
    """Return the name or, if another block has taken it, the name with underscores."""
    while name in pm.modelcontext(None).named_vars:
        name += "_"
    return name


@translate.register(ProductBlock)
class _ProductTranslation(Translation):
    def __init__(self, block: ProductBlock[Any]) -> None:
        self.block, self.first, self.second = block, translate(block.first), translate(block.second)
        self.flat = pt.concatenate([self.first.flat, self.second.flat])

    def values(self, points: Floats) -> dict[str, Floats]:
        first, second = self.block.split_points(points)
        return self.first.values(first) | self.second.values(second)

    def parameters(self, values: Mapping[str, Floats]) -> Floats:
        return np.concatenate([self.first.parameters(values), self.second.parameters(values)], -1)

    def gradient(self, flat: TensorVariable, statistics: TensorVariable) -> TensorVariable:
        first, second = zip(*map(self.block.split_entries, (flat, statistics)), strict=True)
        return pt.concatenate([self.first.gradient(*first), self.second.gradient(*second)])


class _SingleVariable(Translation):
    """The translation of a block whose parameters are one free variable."""

    def __init__(self, block: PriorBlock, variable: TensorVariable, name: str) -> None:
        self.block, self.flat, self.name = block, variable, name

    def values(self, points: Floats) -> dict[str, Floats]:
        return {self.name: self.block.parameters(points)}

    def parameters(self, values: Mapping[str, Floats]) -> Floats:
        return values[self.name]


@translate.register(DirichletBlock)
class _DirichletTranslation(_SingleVariable):
    def __init__(self, block: DirichletBlock) -> None:
        name = _unused("tables")
        super().__init__(block, dirichlet_rows(name, block.rows), name)

    def gradient(self, flat: TensorVariable, statistics: TensorVariable) -> TensorVariable:
        return gradient_of_counts(flat, statistics)


def gradient_of_counts(probabilities: TensorVariable, counts: TensorVariable) -> TensorVariable:
    """The counts are the gradient in the logs. An entry that has underflowed to zero has none."""
    return counts / pt.switch(probabilities > 0, probabilities, 1.0)


@translate.register(ExponentialBlock)
def _translate_exponential(block: ExponentialBlock) -> Translation:
    name = _unused("exponentials")
    return _SingleVariable(block, pm.Exponential(name, 1.0, shape=block.size), name)


@translate.register(GammaBlock)
class _GammaTranslation(Translation):
    def __init__(self, block: GammaBlock) -> None:
        self.block, self.name = block, _unused("free_rates")
        self.flat = self._joined(pm.Gamma(self.name, *block.gammas))

    def values(self, points: Floats) -> dict[str, Floats]:
        return {self.name: np.exp(points)}

    def parameters(self, values: Mapping[str, Floats]) -> Floats:
        return self.block.with_rates(values[self.name])

    def gradient(self, flat: TensorVariable, statistics: TensorVariable) -> TensorVariable:
        """With n cases whose counts sum to s, the gradient in the rate r is s / r - n."""
        cases, sums = self.block.split(statistics)
        return self._joined(gradient_of_counts(self.block.split(flat)[1], sums) - cases)

    def _joined(self, rates: TensorVariable) -> TensorVariable:
        return pt.stack([np.zeros(self.block.size), rates], axis=-1).ravel()


class _StandardValues(Translation):
    """The translation of a block whose points stand for independent normal and chi values.

    `standard` has those values, which are chi-distributed where `degrees` is positive.
    """

    def __init__(self, block: PriorBlock, degrees: Floats) -> None:
        self.block, self.is_chi = block, degrees > 0
        self.normals, self.squares = _unused("standard_normals"), _unused("chi_squares")
        parts = []
        if not self.is_chi.all():
            parts.append(pm.Normal(self.normals, shape=int((~self.is_chi).sum())))
        if self.is_chi.any():
            parts.append(pt.sqrt(pm.ChiSquared(self.squares, degrees[self.is_chi])))
        self.standard = pt.concatenate(parts)[np.argsort(np.argsort(self.is_chi, kind="stable"))]

    def values(self, points: Floats) -> dict[str, Floats]:
        values = {
            self.normals: points[..., ~self.is_chi],
            self.squares: np.exp(2 * points[..., self.is_chi]),
        }
        return {name: array for name, array in values.items() if array.shape[-1]}

    def parameters(self, values: Mapping[str, Floats]) -> Floats:
        points = np.empty((*next(iter(values.values())).shape[:2], len(self.is_chi)))
        if not self.is_chi.all():
            points[..., ~self.is_chi] = values[self.normals]
        if self.is_chi.any():
            points[..., self.is_chi] = np.log(values[self.squares]) / 2
        return self.block.parameters(points)


@translate.register(NormalBlock)
class _NormalTranslation(_StandardValues):
    def __init__(self, block: NormalBlock) -> None:
        super().__init__(block, np.zeros(block.size))
        rows, columns, values = block.basis
        self.flat = pt.zeros(block.n_entries)[rows].inc(values * self.standard[columns])


@translate.register(NormalInverseWishartBlock)
class _NormalInverseWishartTranslation(_StandardValues):
    def __init__(self, block: NormalInverseWishartBlock) -> None:
        super().__init__(block, block.degrees)
        parts = [self.standard[: block.n_coefficients]]
        # Triangles of one size are inverted together, which keeps the graph small.
        for d, run in groupby(block.triangles(), key=lambda triangle: triangle[0]):
            spans = [span for _, span in run]
            values = self.standard[spans[0].start : spans[-1].stop].reshape((len(spans), -1))
            inverses = _inverse(_triangles(values, d), d)
            parts.append(inverses[(slice(None), *np.tril_indices(d))].ravel())
        sources = block.size + np.arange(block.n_entries)
        sources[block.places] = np.arange(block.size)
        free = pt.concatenate(parts) * block.units + block.fixed[block.places]
        self.flat = pt.concatenate([free, block.fixed])[sources]


@translate.register(NormalWishartBlock)
class _NormalWishartTranslation(_StandardValues):
    block: NormalWishartBlock

    def __init__(self, block: NormalWishartBlock) -> None:
        super().__init__(block, block.degrees)
        prior, d, n = block.normals, block.d, block.n_normals
        values = self._by_normal().reshape((n, -1))
        roots = _triangles(values, d)
        offsets = (_inverse(roots, d) * values[:, None, -d:]).sum(axis=-1) / prior.weight**0.5
        means, roots = prior.centres + prior.units * offsets, roots / prior.units[:, None]
        self.flat = self._joined(means, roots)

    def gradient(self, flat: TensorVariable, statistics: TensorVariable) -> TensorVariable:
        """With r the cases' mean residual and S their scatter about their own mean, the gradient
        is n W'W r in m, and n / W_aa - W S - n W r r' in W."""
        d = self.block.d
        _, means, roots = self.block.split(flat)
        counts, centres, scatters = self.block.split(statistics)
        residuals = (centres - means)[:, None]
        pulls = counts[:, None, None] * (roots * residuals).sum(axis=-1, keepdims=True)
        spreads = (roots[..., None] * scatters[:, None]).sum(axis=-2)
        of_determinant = counts[:, None, None] * np.eye(d) / (roots * np.eye(d) + 1 - np.eye(d))
        in_roots = (of_determinant - spreads - pulls * residuals) * np.tri(d)
        return self._joined((pulls * roots).sum(axis=-2), in_roots)

    def _by_normal(self) -> TensorVariable:
        """Return the standard values of each normal in turn."""
        return self.standard

    def _joined(self, means: TensorVariable, roots: TensorVariable) -> TensorVariable:
        n, d = self.block.n_normals, self.block.d
        return pt.concatenate([np.zeros((n, 1)), means, roots.reshape((n, d * d))], axis=-1).ravel()


@translate.register(TiedNormalWishartBlock)
class _TiedNormalWishartTranslation(_NormalWishartTranslation):
    block: TiedNormalWishartBlock

    def _by_normal(self) -> TensorVariable:
        return self.standard[self.block.ties.sources]


@translate.register(NormalGIWBlock)
class _NormalGIWTranslation(Translation):
    def __init__(self, block: NormalGIWBlock) -> None:
        self.block = block
        self.coefficients, self.errors = _unused("free_coefficients"), _unused("free_errors")
        free = {}
        if len(block.deviations):
            free[self.coefficients] = _coefficients(self.coefficients, block)
        if len(block.distribution):
            free[self.errors] = FixedGInverseWishart(self.errors, block.distribution)
        self.flat = self._flat(free, block.transform.fixed, pt)

    def values(self, points: Floats) -> dict[str, Floats]:
        block, flat = self.block, self.block.parameters(points)
        values = {
            self.coefficients: flat[..., block.coefficient_places] @ block.differences.T,
            self.errors: block.errors(flat),
        }
        return {name: array for name, array in values.items() if array.shape[-1]}

    def parameters(self, values: Mapping[str, Floats]) -> Floats:
        shape = next(iter(values.values())).shape[:2]
        fixed = np.broadcast_to(self.block.transform.fixed, (*shape, self.block.n_entries))
        return self._flat(values, fixed, np)

    def _flat(self, free: Mapping[str, Any], fixed: Floats, xp: Any) -> Any:
        """A rescaled node keeps its variance in the free variable, where it has no effect."""
        block, transform = self.block, self.block.transform
        parts, sources = [fixed], np.arange(block.n_entries)
        if self.coefficients in free:
            coefficients = free[self.coefficients]
            if (has_anchor := transform.anchors != NONE).any():
                coefficients = coefficients + coefficients[..., transform.anchors] * has_anchor
            parts.append(coefficients)
            sources[transform.entries[:, 0]] = block.n_entries + transform.entries[:, 1]
        if self.errors in free:
            errors, nodes = free[self.errors], np.arange(len(block.distribution))
            rows, columns = np.nonzero(block.distribution.spouses | np.diag(~block.is_rescaled))
            entries = errors[..., rows, columns]
            if block.is_rescaled.any():
                variances = errors[..., nodes, nodes]
                borrowed = variances[..., transform.variance_nodes] * (
                    transform.variance_nodes != NONE
                )
                ratios = xp.sqrt((borrowed + transform.fixed[np.diag(transform.cells)]) / variances)
                entries = entries * ratios[..., rows] * ratios[..., columns]
            parts.append(entries)
            first = block.n_entries + len(block.deviations)
            sources[transform.cells[rows, columns]] = first + np.arange(len(rows))
            sources[transform.ties[:, 0]] = sources[transform.ties[:, 1]]
        return xp.concatenate(parts, axis=-1)[..., sources]


class _NearStart(Transform):
    """Samplers jitter their starts by 1, which in these units leaves each loading its sign."""

    name = "near"
    ndim_supp = 0

    def __init__(self, start: Floats, units: Floats) -> None:
        self.start, self.units = start, _JITTER * units

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return (value - self.start) / self.units

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return self.start + value * self.units

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.zeros_like(value) + np.log(self.units)


def _coefficients(name: str, block: NormalGIWBlock) -> TensorVariable:
    """An anchored coefficient is given by its difference from the anchor."""
    means, units = block.transform.means, block.units
    if block.start is None or units is None:
        return pm.Normal(name, means, block.deviations)
    start = block.differences @ block.start
    return pm.CustomDist(
        name,
        means,
        block.deviations,
        dist=lambda means, deviations, size: pm.Normal.dist(means, deviations, size=size),
        support_point=lambda variable, size, means, deviations: pt.broadcast_to(
            start, variable.shape
        ),
        default_transform=_NearStart(start, units),
    )


def _triangles(values: TensorVariable, d: int) -> TensorVariable:
    """Return lower triangular matrices, from their rows along the last axis."""
    sources = np.zeros((d, d), int)
    sources[np.tril_indices(d)] = np.arange(d * (d + 1) // 2)
    return values[..., sources] * np.tri(d)


def _inverse(triangles: TensorVariable, d: int) -> TensorVariable:
    if d == 1:
        return 1 / triangles
    return pt.linalg.solve_triangular(triangles, np.eye(d), lower=True, b_ndim=2)
