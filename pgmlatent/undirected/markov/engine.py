"""A Markov network on the discrete family's junction tree."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.errors import SpecError
from pgmlatent.core.parallel import each
from pgmlatent.core.states import MISSING
from pgmlatent.discrete.cases import Cases
from pgmlatent.discrete.completion import Completer
from pgmlatent.discrete.engine import Engine, pattern_logs
from pgmlatent.discrete.junction_tree import Factor
from pgmlatent.discrete.prediction import Predictor
from pgmlatent.undirected.markov.form import Form


class FieldEngine(Engine):
    """Its tables are those of `Form.scaled`. Only `row_log_likelihoods` divides by their sum."""

    def __init__(self, form: Form, cases: Cases, max_tree_size: int, **options: Any) -> None:
        self.form, self.max_tree_size = form, max_tree_size
        super().__init__(cases, max_tree_size, **options)

    @classmethod
    def blank(
        cls, form: Form, weights: Floats, max_tree_size: int, **options: Any
    ) -> "FieldEngine":
        """On rows that have no values."""
        codes = np.full((len(form.layout.nodes), len(weights)), MISSING, np.int16)
        cases = Cases(form.layout, codes, weights, pd.RangeIndex(len(weights)))
        return cls(form, cases, max_tree_size, **options)

    @cached_property
    def free(self) -> "FieldEngine":
        """On as many cases as this has, all blank."""
        return self.blank(self.form, self.cases.weights.sum(keepdims=True), self.max_tree_size)

    def log_sum(self, tables: Floats) -> float:
        """Over every state of every node."""
        total = pattern_logs(self.free.circuit, tables[: self.form.size]).item()
        if total == -np.inf:
            raise SpecError("The factors give every combination of states a potential of zero.")
        return total

    def row_log_likelihoods(self, tables: Floats) -> Floats:
        return super().row_log_likelihoods(tables) - self.log_sum(tables)

    def _factors(
        self, joint: Sequence[str], completing: Collection[str] | None
    ) -> tuple[list[Factor], int]:
        form, index = self.form, self.form.layout.index
        scopes = (tuple(index[node] for node in scope) for scope in form.scopes)
        return list(map(Factor, scopes, form.bounds.tolist())), form.size


@dataclass(frozen=True, kw_only=True)
class FieldPredictor(Predictor):
    form: Form

    def _engine(self, cases: Cases, **options: Any) -> Engine:
        return FieldEngine(self.form, cases, self.max_tree_size, **options)

    def _simulate_into(
        self, codes: Integers, draw_of_row: Integers, rng: np.random.Generator
    ) -> None:
        completers: dict[int, Completer] = {}
        for draw in each(np.unique(draw_of_row)):
            if (n := int((rows := draw_of_row == draw).sum())) not in completers:
                completers[n] = simulator(self.form, n, self.max_tree_size)
            codes[:, rows] = completers[n].complete(self.draws[draw], rng)


def simulator(form: Form, n: int, max_tree_size: int) -> Completer:
    nodes = form.layout.nodes
    return Completer(FieldEngine.blank(form, np.ones(n), max_tree_size, completing=nodes))
