"""A PyMC model as a `Density`. It is compiled once, and kept for as long as the model is."""

import threading
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.replace import clone_replace, vectorize_graph

from pgmlatent.backend.model_checks import discrete_combinations, discrete_variables
from pgmlatent.backend.model_prior import ModelPrior
from pgmlatent.backend.running import INTERPRETED, using_pytensor
from pgmlatent.core.arrays import Floats
from pgmlatent.core.compiled import compile_timer
from pgmlatent.core.parallel import checkpoint
from pgmlatent.inference.density import Evaluation

_DIFFERENCE_STEP = 1e-6


class _Compiled(NamedTuple):
    """A model's compiled log density.

    `function(point, beta)` gives the log prior, the log-likelihood and any gradient.

    `key` is what it was compiled from. The function is not thread-safe, so calls hold `lock`.
    """

    key: tuple[Any, ...]
    function: Any
    has_gradient: bool
    lock: threading.Lock


_compiled_models: WeakKeyDictionary[pm.Model, _Compiled] = WeakKeyDictionary()


class ModelDensity:
    """The density of a model's transformed continuous variables, with discrete ones summed out.

    Potentials count as likelihood. If an Op has no gradient, finite differences take its place.
    """

    seconds, is_compiled = 3e-5, False

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        with using_pytensor(), compile_timer:
            self._mode = pytensor.config.mode
            self.prior = ModelPrior(model)
        self.size = self.prior.size
        self._combinations = discrete_combinations(model)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model by cloudpickle, since joblib's pickler cannot."""
        return _rebuilt, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return cloudpickle.dumps(self.model)

    @property
    def has_discrete_variables(self) -> bool:
        return bool(self._combinations.size)

    def draw_prior(self, rng: np.random.Generator, n: int) -> Floats:
        return self.prior.draw(rng, n)

    def evaluate(self, points: Floats, beta: float = 1.0) -> Evaluation:
        found = self._evaluate(points, beta)
        if not self._compiled.has_gradient:
            for gradient, point in zip(found.gradient, points, strict=True):
                steps = _DIFFERENCE_STEP * np.maximum(abs(point), 1)
                ends = point + np.concatenate([np.diag(steps), -np.diag(steps)])
                above, below = np.split(self._evaluate(ends, beta).tempered(beta), 2)
                with np.errstate(invalid="ignore"):
                    gradient[:] = (above - below) / (2 * steps)
        return found

    def _evaluate(self, points: Floats, beta: float) -> Evaluation:
        checkpoint()
        points, weight = np.array(points, dtype=float, order="C"), np.array(beta, dtype=float)
        found = Evaluation(np.empty(len(points)), np.empty(len(points)), np.empty_like(points))
        at = self._summed if self.has_discrete_variables else self._compiled.function
        with self._compiled.lock, np.errstate(all="ignore"):
            for i, point in enumerate(points):
                found.log_prior[i], found.log_likelihood[i], found.gradient[i] = at(point, weight)
        found.log_prior[:] += self.prior.log_orderings
        return found

    def _summed(self, point: Floats, beta: Floats) -> tuple[float, float, Floats]:
        """Sum over the discrete variables: in the prior, and in the prior times the likelihood."""
        log_priors, log_likelihoods, gradients = self._compiled.function(point, np.array(1.0))
        log_joint, gradient = _log_sum(log_priors + log_likelihoods, gradients)
        if beta != 1:
            gradients = self._compiled.function(point, np.array(0.0))[2]
        log_prior, of_prior = _log_sum(log_priors, gradients)
        return log_prior, log_joint - log_prior, beta * gradient + (1 - beta) * of_prior

    @cached_property
    def _compiled(self) -> _Compiled:
        model = self.model
        key = (
            *(model.basic_RVs, [*model.potentials], [*model.rvs_to_transforms.values()]),
            *([*model.rvs_to_values.values()], self.prior.shapes, self._mode),
            self._combinations.tolist(),
        )
        known = _compiled_models.get(model)
        if known is None or known.key != key:
            with using_pytensor(), compile_timer:
                known = _compiled_models[model] = _Compiled(key, *self._compile(), threading.Lock())
        return known

    def _compile(self) -> tuple[Any, bool]:
        model, prior = self.model, self.prior
        point, beta = pt.dvector("point"), pt.dscalar("beta")
        values = [model.rvs_to_values[variable] for variable in prior.variables]
        parts = {
            value: value.type.filter_variable(point[start:end].reshape(shape).astype(value.dtype))
            for value, shape, (start, end) in zip(
                values, prior.shapes, pairwise(prior.bounds), strict=True
            )
        }
        terms = [pt.as_tensor(model.varlogp), pt.as_tensor(model.datalogp)]
        terms = pm.pytensorf.rewrite_pregrad(clone_replace(terms, parts, rebuild_strict=False))
        try:
            slope = pt.grad(terms[0] + beta * terms[1], point, disconnected_inputs="ignore")
            has_gradient = True
        except (NotImplementedError, NullTypeGradError):
            slope, has_gradient = pt.zeros_like(point), False
        outputs, count = [*terms, slope], len(self._combinations)
        if self.has_discrete_variables:
            choices = {
                model.rvs_to_values[variable]: pt.constant(column.astype(variable.dtype))
                for variable, column in zip(
                    discrete_variables(model), self._combinations.T, strict=True
                )
            }
            shapes = [(count,), (count,), (count, self.size)]
            outputs = list(map(pt.broadcast_to, vectorize_graph(outputs, choices), shapes))
        # With nothing continuous the model is evaluated once, which does not repay compiling.
        mode = self._mode if self.size else INTERPRETED
        options = {"mode": mode, "trust_input": True, "on_unused_input": "ignore"}
        return pm.compile([point, beta], outputs, **options), has_gradient


def _log_sum(logs: Floats, gradients: Floats) -> tuple[float, Floats]:
    """Return the log of a sum, and its gradient. An impossible term's gradient may be NaN."""
    is_possible = logs > -np.inf
    largest = logs[is_possible].max(initial=-np.inf)
    weights = np.exp(logs[is_possible] - largest)
    return largest + np.log(weights.sum()), weights @ gradients[is_possible] / weights.sum()


@lru_cache(maxsize=1)
def _rebuilt(model: bytes) -> ModelDensity:
    """Unpickle a density. It is cached, so a worker process compiles once for all its chains."""
    return ModelDensity(cloudpickle.loads(model))
