"""The continuous responses behind ordinal cells, and their thresholds, as steps of a chain."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.errors import DataError, LimitError
from pgmlatent.gaussian.intervals import Intervals, with_ends
from pgmlatent.gaussian.learner import Learner

MOST_CELLS = 5_000_000
_ACCEPTANCE = 0.35


@dataclass
class _Item:
    """The cells of an ordinal column. `intercept` is its place in a point, if that can move too."""

    rows: Integers
    codes: Integers
    thresholds: Floats
    proposal: Floats
    intercept: int | None
    step: float = 1.0

    def intervals(self, thresholds: Floats, means: Any, sizes: Any) -> Intervals:
        edges = with_ends(thresholds)
        return Intervals(
            (edges[self.codes] - means) / sizes, (edges[1:][self.codes] - means) / sizes
        )


class Responses:
    """`cases` has a row for each case, with responses for states. `patterns` follows it in place.

    Blanks stay integrated out: drawn, they would tie down what the data leave open.
    """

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
        cases = cases.select(np.repeat(np.arange(len(cases.weights)), cases.weights.astype(int)))
        self.cases = replace(cases, weights=np.ones(len(cases.weights)))
        self._is_seen = ~cases.is_blank
        self._masks, self._mask_of_row = np.unique(self._is_seen, axis=0, return_inverse=True)
        self.items = {node: self._item(node) for node in cases.states}
        for node, item in self.items.items():
            centre, rng = item.thresholds.mean(), np.random.default_rng(structure.index[node])
            standard = item.intervals(item.thresholds, centre, 1.0).quantile(
                rng.random(len(item.rows))
            )
            self.cases.values[item.rows, structure.index[node]] = centre + standard
        self.patterns = self.cases.patterns(learner.origin.centres)

    @property
    def log_gaps(self) -> Floats:
        return np.concatenate([np.log(np.diff(item.thresholds)) for item in self.items.values()])

    def update(self, point: Floats, rng: np.random.Generator) -> Floats:
        """Redraw each ordinal column given the others. The point returned has new intercepts."""
        learner, structure, point = self.learner, self.learner.structure, point.copy()
        effects, covariance = structure.reduced(learner.prior.parameters(point))
        hidden, p, values = structure.n_latent, structure.p, self.cases.values
        centred = values - learner.origin.centres
        residuals = centred[:, hidden:p] - centred[:, p:] @ effects[hidden:, p:].T
        residuals[~self._is_seen] = 0
        are_seen = self._masks[:, None] & self._masks[..., None]
        precisions = np.linalg.inv(
            np.where(are_seen, covariance[hidden:, hidden:], np.eye(p - hidden))
        )
        self._updates += 1
        for node, item in self.items.items():
            rows, i = item.rows, structure.index[node]
            own = precisions[:, i - hidden].take(self._mask_of_row[rows], axis=0)
            sizes, before = own[:, i - hidden] ** -0.5, values[rows, i]
            means = before - np.einsum("rk,rk->r", own, residuals.take(rows, axis=0)) * sizes**2
            intervals, shift = self._move_cuts(item, means, sizes, point, rng)
            drawn = means + sizes * intervals.quantile(rng.random(len(rows)))
            values[rows, i] = drawn + shift
            residuals[rows, i - hidden] += drawn - before
        self.refresh()
        return point

    def refresh(self) -> None:
        self.patterns.rows[:] = self.cases.patterns(self.learner.origin.centres).rows

    def _move_cuts(
        self, item: _Item, means: Floats, sizes: Floats, point: Floats, rng: np.random.Generator
    ) -> tuple[Intervals, float]:
        """Metropolis with the responses integrated out. Gaps between thresholds are Exp(1)."""
        here = item.intervals(item.thresholds, means, sizes)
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
            there = item.intervals(thresholds - shift, means, sizes)
            is_accepted = gain + (there.log_mass - here.log_mass).sum() > -rng.exponential()
        if self._updates <= self._tune:
            item.step *= math.exp((is_accepted - _ACCEPTANCE) * 2 / (self._updates + 10) ** 0.6)
        if not is_accepted:
            return here, 0.0
        item.thresholds = thresholds
        if item.intercept is not None:
            point[item.intercept] = standard
        return there, shift

    def _item(self, node: str) -> _Item:
        """Cuts start at the normal quantiles of the shares, and move as those would by chance."""
        from scipy.special import ndtri

        structure, i = self.learner.structure, self.learner.structure.index[node]
        rows = np.flatnonzero(self._is_seen[:, i - structure.n_latent])
        codes = self.cases.values[rows, i].astype(int)
        counts = np.bincount(codes, minlength=len(self.cases.states[node])) + 0.5
        shares = counts.cumsum()[:-1] / counts.sum()
        cuts = ndtri(shares)
        bridge = np.minimum.outer(shares, shares) - np.outer(shares, shares)
        heights = np.exp(-(cuts**2) / 2) / math.sqrt(2 * math.pi)
        proposal = np.linalg.cholesky(bridge / counts.sum()) / heights[:, None]
        can_move = structure.has_own_intercept[i] and not structure.has_edge[:, i].any()
        intercept = int(structure.split(structure.source)[0][i, -1]) if can_move else None
        return _Item(rows, codes, cuts - cuts[0], proposal, intercept)
