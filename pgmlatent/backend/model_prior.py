"""The prior of a PyMC model's continuous variables, as draws in their transformed space."""

import math
import threading
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered
from pymc.pytensorf import reseed_rngs
from pytensor.graph import FunctionGraph
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomGeneratorType

from pgmlatent.backend.model_checks import continuous_variables
from pgmlatent.backend.running import INTERPRETED, using_pytensor
from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import SpecError, listed
from pgmlatent.core.parallel import checkpoint
from pgmlatent.inference.traces import posterior_of

_TRIAL_DRAWS = 300
_MOST_FAULTY_SHARE = 0.02


class ModelPrior:
    """A sampler of the prior of a model's continuous variables, in their transformed space.

    Initial values play no part. A variable with the `ordered` transform is drawn sorted.

    `underflowing` names the variables whose priors are so wide that their draws round to an edge.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model, self.variables = model, continuous_variables(model)
        orders = {variable: _ordering(model, variable) for variable in self.variables}
        self._orders = {variable: order for variable, order in orders.items() if order}
        self._lock = threading.Lock()
        self.shapes: list[tuple[int, ...]] = []
        self.underflowing: list[str] = []
        if self.variables:
            self._check_trial_draws()
        self.bounds = np.cumsum([0, *map(math.prod, self.shapes)])
        self.size = int(self.bounds[-1])

    @property
    def ordered(self) -> list[str]:
        return [variable.name for variable in self._orders]

    @property
    def log_orderings(self) -> float:
        """The log of the factor that normalises the ordered priors: n! for n sorted values."""
        shapes = (self.shapes[self.variables.index(variable)] for variable in self._orders)
        return sum(math.prod(shape[:-1]) * math.lgamma(shape[-1] + 1) for shape in shapes)

    def draw(self, rng: np.random.Generator, n: int) -> Floats:
        """Draw points (n, size). Underflows are redrawn, so `underflowing` priors are not exact."""
        points: list[Floats] = []
        with self._lock, np.errstate(all="ignore"):
            function, generators = self._sampler
            reseed_rngs(generators, int(rng.integers(2**63)))
            for _ in range(100 * n + 1000):
                checkpoint()
                point = np.concatenate([value.ravel() for value in function()])
                if np.isfinite(point).all():
                    points.append(point)
                if len(points) == n:
                    return np.array(points)
        raise SpecError(
            f"Nearly every draw from the priors of {listed(self.underflowing)} underflows. Narrow "
            "them."
        )

    def as_values(self, points: Floats) -> dict[str, Floats]:
        """Return points (n, size) as PyMC names and shapes them."""
        pieces = zip(self.variables, self.shapes, pairwise(self.bounds), strict=True)
        return {
            self.model.rvs_to_values[variable].name: points[:, start:end].reshape(-1, *shape)
            for variable, shape, (start, end) in pieces
        }

    def points_of(self, trace: Any) -> Floats:
        """Return the draws of a trace, shape (chains, draws, size)."""
        group, variables = posterior_of(trace), self.model.free_RVs
        inputs = {variable: variable.type() for variable in variables}
        outputs = self._given_data([self._forward(v) for v in self.variables], inputs)
        used = set(ancestors(outputs))
        needed = [variable for variable in variables if inputs[variable] in used]
        if absent := [v.name for v in needed if v.name not in getattr(group, "data_vars", ())]:
            raise SpecError(f"posterior has no variable {listed(absent)}. Pass this model's trace.")
        draws = [group[v.name].transpose("chain", "draw", ...).values for v in needed]
        with using_pytensor():
            transform = pm.compile([inputs[v] for v in needed], outputs, mode=INTERPRETED)
        points = np.empty((*draws[0].shape[:2], self.size))
        try:
            with np.errstate(all="ignore"):
                for draw in np.ndindex(points.shape[:2]):
                    values = transform(*(variable[draw] for variable in draws))
                    points[draw] = np.concatenate([value.ravel() for value in values])
        except (TypeError, ValueError, AssertionError):
            raise SpecError("The posterior's shapes are not this model's.") from None
        return points

    def _check_trial_draws(self) -> None:
        """Refuse a transform that cuts its prior, since PyMC's density then lacks a constant."""
        outputs = []
        for variable in self.variables:
            transformed, restored = self._forward(variable), variable
            if transform := self.model.rvs_to_transforms[variable]:
                restored = transform.backward(transformed, *variable.owner.inputs)
            outputs += [variable, transformed, restored, self._asymmetry(variable)]
        try:
            function = self._compiled(outputs)[0]
            with np.errstate(all="ignore"):
                trials = list(zip(*(function() for _ in range(_TRIAL_DRAWS)), strict=True))
        except NotImplementedError as error:
            raise SpecError(
                "A prior cannot be drawn from, so it cannot be known to be proper. Give each "
                f"CustomDist a dist= or a random=. ({str(error).splitlines()[0]})"
            ) from None
        # A variable's draws say nothing of its transform once an earlier one has underflowed.
        is_usable = np.ones(_TRIAL_DRAWS, dtype=bool)
        for position, variable in enumerate(self.variables):
            drawn, transformed, restored, asymmetry = map(np.array, trials[4 * position :][:4])
            self.shapes.append(transformed.shape[1:])
            drawn, transformed, restored = (
                x.reshape(_TRIAL_DRAWS, -1) for x in (drawn, transformed, restored)
            )
            if (asymmetry[is_usable] > 1e-6).any():
                raise SpecError(
                    f"{variable.name!r} is ordered, but its elements have different priors, so the "
                    "ordered prior has an unknown constant. Give them one prior, or build them "
                    "from positive gaps."
                )
            is_finite = np.isfinite(transformed).all(axis=1)
            is_cut = ~is_finite & ~_is_on_edge(drawn, transformed)
            is_cut[is_finite] = ~_is_close(drawn[is_finite], restored[is_finite])
            if is_cut[is_usable].sum() > _MOST_FAULTY_SHARE * is_usable.sum():
                raise SpecError(
                    f"The draws and the density of {variable.name!r} disagree: its transform does "
                    "not reach all the values that its prior gives. Remove the transform, or use "
                    "a prior with that range, such as pm.Truncated or pm.ZeroSumNormal."
                )
            if (~is_finite[is_usable]).mean() > _MOST_FAULTY_SHARE:
                self.underflowing.append(variable.name)
            is_usable &= is_finite
            if not is_usable.any():
                is_usable[:] = is_finite

    def _asymmetry(self, variable: Any) -> Any:
        """Return the relative change in an ordered variable's density when it is permuted.

        A rotation and a swap are enough to test, since they generate every permutation.
        """
        if variable not in self._orders:
            return pt.constant(0.0)
        swapped = pt.concatenate([variable[..., :2][..., ::-1], variable[..., 2:]], axis=-1)
        values = [variable, pt.roll(variable, 1, axis=-1), swapped]
        first, *others = (pm.logp(variable, value, warn_rvs=False).sum() for value in values)
        return sum(abs(other - first) for other in others) / (1 + abs(pt.clip(first, -1e9, 1e9)))

    def _forward(self, variable: Any) -> Any:
        transform = self.model.rvs_to_transforms[variable]
        return transform.forward(variable, *variable.owner.inputs) if transform else variable

    def _given_data(self, outputs: list[Any], given: dict[Any, Any]) -> list[Any]:
        """Replace each observed variable in the outputs by its data, so that none is simulated."""
        model = self.model
        data = {v: model.rvs_to_values[v].astype(v.dtype) for v in model.observed_RVs}
        return clone_replace(outputs, {**data, **given}, rebuild_strict=False)

    @cached_property
    def _sampler(self) -> tuple[Any, list[Any]]:
        return self._compiled([self._forward(variable) for variable in self.variables])

    def _compiled(self, outputs: list[Any]) -> tuple[Any, list[Any]]:
        """Return a function that draws the outputs, and the generators that it uses."""
        graph = FunctionGraph(outputs=self._given_data([*outputs, *self._orders], {}), clone=False)
        for drawn, order in zip(graph.outputs[len(outputs) :], self._orders.values(), strict=True):
            ordered = pt.sort(drawn, axis=-1)
            graph.replace(drawn, ordered if order.ascending else ordered[..., ::-1])
        outputs = graph.outputs[: len(outputs)]
        # Copies, so that seeding them leaves the user's model as it was.
        shared = [
            v for v in ancestors(outputs) if not v.owner and isinstance(v.type, RandomGeneratorType)
        ]
        copies = {old: pytensor.shared(np.random.default_rng()) for old in shared}
        with using_pytensor():
            outputs = clone_replace(outputs, copies)
            function = pm.compile([], outputs, mode=INTERPRETED, random_seed=0)
        return function, list(copies.values())


def _ordering(model: pm.Model, variable: Any) -> Any:
    transform = model.rvs_to_transforms[variable]
    steps = getattr(transform, "transform_list", [transform])
    return next((step for step in steps if isinstance(step, Ordered)), None)


def _is_on_edge(drawn: Floats, transformed: Floats) -> Any:
    """Return whether each draw is on the edge of its range, and not beyond it.

    The transform takes a value on the edge to infinity, and one beyond the edge to NaN.
    """
    is_extreme = ((drawn == 0) | ~np.isfinite(drawn)).any(axis=1)
    return is_extreme | ~np.isnan(transformed).any(axis=1)


def _is_close(drawn: Floats, restored: Floats) -> Any:
    if drawn.shape != restored.shape:
        return np.zeros(len(drawn), dtype=bool)
    with np.errstate(invalid="ignore"):
        return abs(drawn - restored).max(axis=1, initial=0) <= 1e-4 * abs(drawn).max(
            axis=1, initial=0
        )
