"""The continuous responses behind ordinal cells, and their thresholds, as steps of a chain."""

import math
from dataclasses import dataclass

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.errors import DataError, LimitError
from pgmlatent.gaussian.intervals import Intervals, with_ends
from pgmlatent.gaussian.learner import Learner
from pgmlatent.gaussian.likelihood import Patterns

MOST_CELLS = 5_000_000
_ACCEPTANCE = 0.35


@dataclass
class _Item:
    """An ordinal column. `intercept` is its place in a point, if it can move with the cuts."""

    codes: Integers
    thresholds: Floats
    proposal: Floats
    intercept: int | None
    step: float = 1.0


class Responses:
    """Every case in full. `patterns` follows them, in place, as one pattern without blanks."""

    def __init__(self, learner: Learner, tune: int) -> None:
        cases, structure = learner.cases, learner.structure
        if (cases.weights % 1).any():
            raise DataError("Ordinal nodes need whole weights, as each case has its own response.")
        if (cells := cases.n_rows * structure.m) > MOST_CELLS:
            raise LimitError(
                f"With ordinal nodes every case is sampled, and the limit is {MOST_CELLS:,} cells; "
                f"there are {cells:,}. Use fewer rows."
            )
        self.learner, self._tune, self._updates = learner, tune, 0
        values = np.repeat(cases.values - learner.origin.centres, cases.weights.astype(int), axis=0)
        values = np.ascontiguousarray(values[:, structure.n_latent :].T)
        self._values, self._blanks = np.nan_to_num(values), np.isnan(values)
        self._items = {}
        for node, states in cases.states.items():
            j = structure.manifest.index(node)
            item = self._items[j] = self._item(node, values[j][~self._blanks[j]], len(states))
            edges = with_ends(item.thresholds) - item.thresholds.mean()
            middles = Intervals(edges[item.codes], edges[item.codes + 1])
            self._values[j, ~self._blanks[j]] = item.thresholds.mean() + middles.quantile(
                np.random.default_rng(j).random(len(item.codes))
            )
        root, k = self._root(), len(structure.manifest)
        bounds, counts = np.array([0, len(root)]), np.array([float(cases.n_rows)])
        self.patterns = Patterns(root, bounds, counts, np.zeros((1, k), dtype=bool))

    @property
    def log_gaps(self) -> Floats:
        return np.concatenate([np.log(np.diff(item.thresholds)) for item in self._items.values()])

    def update(self, point: Floats, rng: np.random.Generator) -> Floats:
        """Redraw each column given the others. The point that is returned has new intercepts."""
        structure, point = self.learner.structure, point.copy()
        effects, covariance = structure.reduced(self.learner.prior.parameters(point))
        hidden, k, values = structure.n_latent, len(structure.manifest), self._values
        precision = np.linalg.inv(covariance[hidden:, hidden:])
        residuals = values[:k] - effects[hidden:, structure.p :] @ values[k:]
        self._updates += 1
        for j, is_blank in enumerate(self._blanks[:k]):
            size, expected = precision[j, j] ** -0.5, values[j] - residuals[j]
            means = values[j] - precision[j] @ residuals / precision[j, j]
            if (item := self._items.get(j)) is not None:
                intervals, shift = self._move_cuts(item, means[~is_blank], size, point, rng)
                means, expected = means + shift, expected + shift
                standard = intervals.quantile(rng.random(len(item.codes)))
                values[j, ~is_blank] = means[~is_blank] + size * standard
            values[j, is_blank] = rng.normal(means[is_blank], size)
            residuals[j] = values[j] - expected
        self.patterns.rows[:] = self._root()
        return point

    def _move_cuts(
        self, item: _Item, means: Floats, size: float, point: Floats, rng: np.random.Generator
    ) -> tuple[Intervals, float]:
        """Metropolis with the responses integrated out. Gaps between thresholds are Exp(1)."""

        def intervals(cuts: Floats) -> Intervals:
            edges = with_ends(cuts)
            return Intervals(
                (edges[item.codes] - means) / size, (edges[1:][item.codes] - means) / size
            )

        here = intervals(item.thresholds)
        if item.intercept is None and len(item.thresholds) == 1:
            return here, 0.0
        move = item.step * item.proposal @ rng.standard_normal(len(item.thresholds))
        thresholds, shift = item.thresholds + move - move[0], 0.0
        gain, there, standard = item.thresholds[-1] - thresholds[-1], here, 0.0
        if item.intercept is not None:
            shift = -move[0]
            standard = point[item.intercept] + shift / self.learner.prior.deviations[item.intercept]
            gain += (point[item.intercept] ** 2 - standard**2) / 2
        if is_accepted := (np.diff(thresholds) > 0).all():
            there = intervals(thresholds - shift)
            is_accepted = gain + (there.log_mass - here.log_mass).sum() > -rng.exponential()
        if self._updates <= self._tune:
            item.step *= math.exp((is_accepted - _ACCEPTANCE) * 2 / (self._updates + 10) ** 0.6)
        if not is_accepted:
            return here, 0.0
        item.thresholds = thresholds
        if item.intercept is not None:
            point[item.intercept] = standard
        return there, shift

    def _item(self, node: str, codes: Floats, n_states: int) -> _Item:
        """Cuts start at the normal quantiles of the shares, and move as those would by chance."""
        from scipy.special import ndtri

        structure, i = self.learner.structure, self.learner.structure.index[node]
        counts = np.bincount(codes.astype(int), minlength=n_states) + 0.5
        shares = counts.cumsum()[:-1] / counts.sum()
        cuts = ndtri(shares)
        bridge = np.minimum.outer(shares, shares) - np.outer(shares, shares)
        heights = np.exp(-(cuts**2) / 2) / math.sqrt(2 * math.pi)
        proposal = np.linalg.cholesky(bridge / counts.sum()) / heights[:, None]
        can_move = structure.has_own_intercept[i] and not structure.has_edge[:, i].any()
        intercept = int(structure.split(structure.source)[0][i, -1]) if can_move else None
        return _Item(codes.astype(int), cuts - cuts[0], proposal, intercept)

    def _root(self) -> Floats:
        return np.ascontiguousarray(np.linalg.qr(self._values.T, mode="r"))
