"""Any continuous PyMC model as a `Density`, or the reason why it has no evidence."""

from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import join_nonshared_inputs, reseed_rngs
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomGeneratorType

from pgmlatent.backend.running import INTERPRETED
from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import SpecError, listed
from pgmlatent.core.parallel import checkpoint
from pgmlatent.core.traces import posterior_of
from pgmlatent.evidence.density import Evaluation

_TRIAL_DRAWS = 300
_MOST_UNUSABLE = 0.02

_IMPROPER = "has an improper prior, so the model has no evidence. Give it a proper one"
_REFUSED = {
    "FlatRV": _IMPROPER,
    "HalfFlatRV": _IMPROPER,
    "ICARRV": _IMPROPER,
    "MinibatchRandomVariable": "has a total_size, so its likelihood is only a guess. Use all rows",
    "PartialObservedRV": "is a multivariate variable with missing values. Sum them out yourself",
}


def require_evidence(model: Any) -> None:
    """Refuse what can be seen without compiling."""
    if not isinstance(model, pm.Model):
        raise SpecError(f"A {type(model).__name__} is not a PyMC model.")
    if not model.free_RVs:
        raise SpecError("The model has no free variable, so its evidence is its likelihood.")
    if discrete := [variable.name for variable in model.discrete_value_vars]:
        raise SpecError(
            f"The model has the discrete variable {listed(discrete)}, and these estimators follow "
            "gradients. Sum it out, with pm.Mixture or DiscreteNetwork.pymc_likelihood."
        )
    for variable in model.basic_RVs:
        others = [other for other in model.basic_RVs if other is not variable]
        for part in ancestors([variable], blockers=others):
            kind = type(part.owner.op).__name__ if part.owner and part not in others else ""
            if kind in _REFUSED and not (
                kind.endswith("FlatRV") and variable in model.observed_RVs
            ):
                raise SpecError(f"{variable.name!r} {_REFUSED[kind]}.")


class ModelDensity:
    """The free variables, transformed and joined. Potentials count as likelihood."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self._mode = pytensor.config.mode  # The user's, not that of a sampler's own small graphs.
        self.shapes = [value.shape for value in self._trial_draws[0]]
        self._bounds = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in self.shapes)])
        self.size = int(self._bounds[-1])
        for variable, values in zip(
            model.free_RVs, zip(*self._trial_draws, strict=True), strict=True
        ):
            if np.mean([not np.isfinite(value).all() for value in values]) > _MOST_UNUSABLE:
                raise SpecError(
                    f"Draws from the prior of {variable.name!r} fall outside the range of its "
                    "transform. Either the transform (such as `ordered`) cuts the prior without "
                    "renormalising it, or the prior is so wide that it underflows. Remove the "
                    "transform, or narrow the prior."
                )

    def __reduce__(self) -> tuple[Any, ...]:
        """joblib's own pickler cannot take a model."""
        return _rebuilt, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return cloudpickle.dumps(self.model)

    def draw_prior(self, rng: np.random.Generator, n: int) -> Floats:
        """Initial values play no part. The rare draw that underflows is drawn again."""
        reseed_rngs(self._generators, int(rng.integers(2**63)))
        points: list[Floats] = []
        while len(points) < n:
            point = np.concatenate([value.ravel() for value in self._draw_once()])
            points += [point] if np.isfinite(point).all() else []
        return np.array(points)

    def evaluate(self, points: Floats, beta: float = 1.0) -> Evaluation:
        checkpoint()
        points, weight = np.array(points, dtype=float, order="C"), np.array(beta, dtype=float)
        found = Evaluation(np.empty(len(points)), np.empty(len(points)), np.empty_like(points))
        for i, point in enumerate(points):
            found.log_prior[i], found.log_likelihood[i], found.gradient[i] = self._at(point, weight)
        return found

    def as_values(self, points: Floats) -> dict[str, Floats]:
        """Points (n, size) as PyMC names and shapes them."""
        return {
            value.name: points[:, start:end].reshape(-1, *shape)
            for value, shape, (start, end) in zip(
                self.model.value_vars, self.shapes, pairwise(self._bounds), strict=True
            )
        }

    def points_of(self, trace: Any) -> Floats:
        """The draws of a trace, shape (chains, draws, size)."""
        group = posterior_of(trace)
        variables = self.model.free_RVs
        if absent := [v.name for v in variables if v.name not in getattr(group, "data_vars", ())]:
            raise SpecError(f"posterior has no variable {listed(absent)}. Pass this model's trace.")
        draws = [group[v.name].transpose("chain", "draw", ...).values for v in variables]
        inputs = [variable.type() for variable in variables]
        outputs = self._transformed(dict(zip(variables, inputs, strict=True)))
        transform = pm.compile(inputs, outputs, mode=INTERPRETED)
        points = np.empty((*draws[0].shape[:2], self.size))
        try:
            with np.errstate(all="ignore"):
                for draw in np.ndindex(points.shape[:2]):
                    values = transform(*(own[draw] for own in draws))
                    points[draw] = np.concatenate([value.ravel() for value in values])
        except (TypeError, ValueError, AssertionError):
            raise SpecError("The posterior's shapes are not this model's.") from None
        return points

    def _transformed(self, given: dict[Any, Any]) -> list[Any]:
        """A variable that depends on an observed one sees its data, not a simulation."""
        model, outputs = self.model, []
        for variable in model.free_RVs:
            transform = model.rvs_to_transforms[variable]
            outputs.append(
                transform.forward(variable, *variable.owner.inputs) if transform else variable
            )
        data = {v: model.rvs_to_values[v].astype(v.dtype) for v in model.observed_RVs}
        return clone_replace(outputs, {**data, **given}, rebuild_strict=False)

    def _draw_once(self) -> list[Floats]:
        with np.errstate(all="ignore"):
            return self._draw()

    @cached_property
    def _trial_draws(self) -> list[list[Floats]]:
        try:
            return [self._draw_once() for _ in range(_TRIAL_DRAWS)]
        except NotImplementedError as error:
            raise SpecError(
                "A prior cannot be drawn from, so it cannot be known to be proper. Give each "
                f"CustomDist a dist= or a random=. ({str(error).splitlines()[0]})"
            ) from None

    @cached_property
    def _draw(self) -> Any:
        outputs = self._transformed({})
        # Copies, so that seeding them leaves the user's model as it was.
        shared = [
            v for v in ancestors(outputs) if not v.owner and isinstance(v.type, RandomGeneratorType)
        ]
        copies = {old: pytensor.shared(np.random.default_rng()) for old in shared}
        self._generators = list(copies.values())
        return pm.compile([], clone_replace(outputs, copies), mode=INTERPRETED, random_seed=0)

    @cached_property
    def _at(self) -> Any:
        model, beta = self.model, pt.dscalar("beta")
        names = (value.name for value in model.value_vars)
        shapes = dict(zip(names, self._trial_draws[0], strict=True))
        terms, point = join_nonshared_inputs(
            shapes, [model.varlogp, model.datalogp], model.value_vars
        )
        prior, likelihood = (pt.as_tensor(term) for term in pm.pytensorf.rewrite_pregrad(terms))
        slope = pt.grad(prior + beta * likelihood, point)
        options = {"mode": self._mode, "trust_input": True, "on_unused_input": "ignore"}
        return pm.compile([point, beta], [prior, likelihood, slope], **options)


@lru_cache(maxsize=1)
def _rebuilt(model: bytes) -> ModelDensity:
    """A worker process compiles once for all its chains."""
    return ModelDensity(cloudpickle.loads(model))
