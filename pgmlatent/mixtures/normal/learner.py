"""Where a finite mixture's cases, starts and labels differ from a hidden Markov model's."""

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.errors import DataError
from pgmlatent.sequences.markov import cases, guesses, labels, learner, paths


class Cases(cases.Cases):
    def drawn_states(self, flat: Floats, rng: np.random.Generator) -> Integers:
        n = self.series.n_steps
        return paths.draw_symbols(self.smoothed(flat), np.arange(n), rng.random(n))

    def require_possible(self, flat: Floats) -> None:
        if (is_far := ~np.isfinite(self.by_sequence(flat))).any():
            raise DataError(
                f"The cells of {self.series.place(int(is_far.argmax()))} are so far from every "
                "component that their density overflows. Correct them."
            )

    @property
    def _bounds(self) -> Integers:
        return self.series.bounds[:0]


class _Guesses(guesses.Guesses):
    def _tables(self, rng: np.random.Generator) -> list[Floats]:
        return [np.full(self.cases.form.k, 1 / self.cases.form.k)]


class _Labels(labels.Labels):
    def _table_scores(self, flats: Floats, statistics: Floats) -> Floats:
        k = self.form.k
        return statistics[:k, None] * np.log(flats[:, None, :k] + labels.FLOOR)


class Learner(learner.Learner):
    labelling, guessing = _Labels, _Guesses
