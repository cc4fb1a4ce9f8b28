"""A Markov network and its prior, bound to the data."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.ascent import Ascent, climb_by
from pgmlatent.core.errors import DataError
from pgmlatent.core.restarts import Climbable
from pgmlatent.core.states import MISSING
from pgmlatent.discrete import propagation
from pgmlatent.discrete.cases import Cases
from pgmlatent.discrete.completion import Completer
from pgmlatent.evidence.scoring import Cells
from pgmlatent.undirected import likelihood
from pgmlatent.undirected.learner import FieldLearner
from pgmlatent.undirected.markov import symmetry
from pgmlatent.undirected.markov.engine import FieldEngine, simulator
from pgmlatent.undirected.markov.form import Form, Scope
from pgmlatent.verbs.series import Series

_RESTARTS_IF_HIDDEN = 20
_PASSES_OF_AN_M_STEP = 40
_DEEPEST_START = 30.0


class Learner(FieldLearner):
    form: Form

    def __init__(
        self,
        series: Series,
        cases: Cases,
        factors: Iterable[Scope],
        prior_sd: float,
        max_tree_size: int,
        by_em: bool,
    ) -> None:
        self.series, self.cases, self._by_em = series, cases, by_em
        self.form = form = Form.of(cases.layout, factors)
        self.has_value = (cases.codes != MISSING).any(axis=0)
        self.n_rows = series.count(self.has_value)
        self._engine = engine = FieldEngine(
            form, replace(cases, weights=series.weights).informative(), max_tree_size
        )
        contrast = likelihood.Contrast(
            likelihood.NO_INPUTS,
            form.blocks(self.n_rows),
            likelihood.NOTHING_BARRED,
            None,
            engine.circuit,
            engine.free.circuit,
        )
        seconds = engine.likelihood.seconds + 4 * engine.free.likelihood.seconds + 1e-8 * form.size
        self.likelihood = likelihood.contrasted(
            contrast, propagation.expected_counts, form.size, seconds
        )
        self.basis = form.basis(prior_sd)
        if not len(self.basis.values):
            raise DataError("Every node has only one state, so there is nothing to learn.")
        widths = np.diff(form.bounds)
        self.curvatures = self.n_rows * self.basis.squares(
            np.repeat(1 / widths, widths)[self.basis.rows]
        )
        self.n_parameters = len(self.curvatures)
        self._hidden = tuple(node for node in form.layout.nodes if node not in cases.observed)
        self._labels = symmetry.Labels(form, self._hidden)
        self.log_aliases = self._labels.log_count
        self.usual_restarts = _RESTARTS_IF_HIDDEN if self._hidden else 1

    @property
    def cells(self) -> Cells:
        states = self.form.layout.states
        return {node: ("discrete", frozenset(states[node])) for node in self.observed()}

    def observed(self) -> dict[str, Floats]:
        codes = zip(self.form.layout.nodes, self.cases.codes, strict=True)
        return {
            n: np.where(own == MISSING, np.nan, own) for n, own in codes if n not in self._hidden
        }

    def simulated(self, flat: Floats, rng: np.random.Generator) -> dict[str, Any]:
        codes = self._simulator.complete(self.form.scaled(flat)[0], rng)
        return dict(zip(self.form.layout.nodes, codes, strict=True))

    def by_sequence(self, flat: Floats) -> Floats:
        values = np.zeros(len(self.has_value))
        values[self.has_value] = self._engine.row_log_likelihoods(self.form.scaled(flat)[0])
        return values

    def aligned(self, draws: Floats, pivot: Floats) -> Floats:
        return self._labels.aligned(draws, pivot)

    @cached_property
    def _simulator(self) -> Completer:
        return simulator(self.form, len(self.has_value), self._engine.max_tree_size)

    def _start_at(self, flat: Floats) -> Floats:
        """Given potentials may hold any effect in any factor, and may be zero."""
        form, whole = self.form, np.zeros(len(self.curvatures))
        flat = np.maximum(np.log(np.maximum(form.scaled(flat)[0], 1e-300)), -_DEEPEST_START)
        for scope in form.scopes[len(form.layout.nodes) :]:
            table = form.table(flat, scope)
            for axis, node in enumerate(scope):
                form.table(flat, (node,))[...] += (
                    np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1).mean(axis=1)
                )
        # An effect that several factors share is the sum of what each of them holds.
        block = np.searchsorted(form.bounds, self.basis.rows, "right") - 1
        _, pair = np.unique(block * len(whole) + self.basis.columns, return_inverse=True)
        norms = np.bincount(pair, self.basis.values**2)[pair]
        owners = np.bincount(self.basis.columns, self.basis.values**2 / norms)
        return (
            np.bincount(self.basis.columns, self.basis.values * flat[self.basis.rows] / norms)
            / owners
        )

    def _objective(self, strength: float) -> Climbable:
        return _Em(self, strength) if self._by_em else super()._objective(strength)

    def _doubts(self, estimate: str, flat: Floats) -> tuple[str, ...]:
        if estimate == "map" or not self._hidden:
            return ()
        rank = symmetry.effective_dimension(self._engine, self._hidden, self.basis)
        doubt = (
            f"The model is not identifiable: the observed nodes determine only {rank} of its "
            f"{self.n_parameters} parameters. Use fewer hidden states, or more observed nodes."
        )
        return (doubt,) * (rank is not None and rank < self.n_parameters)


@dataclass(frozen=True)
class _Em:
    """The E-step takes the clamped counts, and the M-step climbs until the free ones match them."""

    learner: Learner
    strength: float

    @property
    def seconds(self) -> float:
        return self.learner.likelihood.seconds

    def climb(self, start: Floats, *, max_iter: int, tol: float) -> Ascent:
        return climb_by(partial(self._step, tol / 100), start, max_iter=max_iter, tol=tol)

    def _step(self, tol: float, scaled: Floats) -> tuple[float, Floats]:
        learner, engine = self.learner, self.learner._engine
        point = learner._axes(self.strength).point(scaled)
        tables = learner.form.scaled(learner.flats(point))[0]
        value, counts = engine.expected_counts(tables)
        value -= learner.n_rows * engine.log_sum(tables) + self.strength * float(point @ point) / 2
        complete = learner._smooth(partial(self._complete, counts), self.strength)
        return value, complete.climb(scaled, max_iter=_PASSES_OF_AN_M_STEP, tol=tol).point

    def _complete(self, counts: Floats, flat: Floats, slopes: Floats) -> float:
        """The log-likelihood of complete rows with these counts."""
        tables, shift = self.learner.form.scaled(flat)
        value, expected = self.learner._engine.free.expected_counts(tables)
        slopes[:] = counts - expected
        return float(counts @ flat) - value - self.learner.n_rows * shift
