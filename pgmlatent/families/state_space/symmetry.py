"""Changes of the states' basis that leave the posterior as it is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.families.state_space.free_parameters import FreeParameters
from pgmlatent.families.state_space.layout import StateSpaceLayout, blocks
from pgmlatent.inference.symmetries import Align, SignChanges


def rotated(layout: StateSpaceLayout, flat: Floats, basis: Floats) -> Floats:
    """Return the equivalent parameters for the states basis' x, where `basis` is orthogonal."""
    result = flat.copy()
    parts, n = layout.parts(result), layout.n
    for matrix in (
        parts.dynamics[:, :n],
        parts.sensors[:, :n],
        parts.state_noise,
        parts.start_root,
    ):
        matrix[...] = matrix @ basis
    for matrix in (parts.dynamics, parts.state_noise, parts.start, parts.start_root):
        matrix[...] = basis.T @ matrix
    return result


def canonical(layout: StateSpaceLayout, flat: Floats) -> Floats:
    """Return the equivalent parameters in which the transition matrix is lower Hessenberg.

    The first column loads on the first state alone, and state i depends on no state after i + 1.
    That loading and the weights of the states i + 1 are positive.
    """
    from scipy.linalg import hessenberg

    parts, n = layout.parts(flat), layout.n
    bordered = np.zeros((n + 1, n + 1))
    bordered[1:, 0], bordered[1:, 1:] = parts.sensors[0, :n], parts.dynamics[:, :n].T
    reduced, basis = hessenberg(bordered, calc_q=True)
    return rotated(
        layout, flat, basis[1:, 1:] * np.cumprod(np.where(np.diag(reduced, -1) < 0, -1, 1))
    )


def effects(layout: StateSpaceLayout, flat: Floats) -> Floats:
    """Return the observability matrix (n p, n), in units of each column's noise deviation."""
    parts, n = layout.parts(flat), layout.n
    noises = np.linalg.norm(parts.sensor_noise, axis=1, keepdims=True)
    rows = [parts.sensors[:, :n] / np.where(noises > 0, noises, 1)]
    for _ in range(n - 1):
        rows.append(rows[-1] @ parts.dynamics[:, :n])
    return np.vstack(rows)


def principal(layout: StateSpaceLayout, flat: Floats) -> Floats:
    """Return the equivalent parameters whose states have orthogonal effects, the largest first."""
    return rotated(layout, flat, np.linalg.svd(effects(layout, flat), full_matrices=False)[2].T)


def reflections(free_parameters: FreeParameters) -> list[Integers]:
    """Return the sets of states whose sign is not determined by any fixed cell."""
    if free_parameters.can_rotate:
        return []
    fixed = {name: abs(np.nan_to_num(cells)) for name, cells in free_parameters.held.items()}
    ties = fixed["transition"] + fixed["transition_cov"] + fixed["initial_cov"]
    anchors = (
        fixed["observation"].sum(axis=0) + fixed["control"].sum(axis=1) + fixed["initial_mean"]
    )
    return [rows for rows in blocks(ties) if not anchors[rows].any()]


@dataclass(frozen=True, eq=False)
class Reflections:
    """The `Symmetries` of a state-space model: changes of sign of sets of its states."""

    free_parameters: FreeParameters

    @cached_property
    def log_count(self) -> float:
        return self._changes(self.free_parameters.places).log_count

    def towards(self, pivot: Floats) -> Align:
        return self._on_points.towards(pivot) if self.log_count else np.asarray

    def aligned(self, draws: Floats, pivot: Floats, reference: Floats | None = None) -> Floats:
        """Give each set of states the sign with which its effects agree with the pivot's."""
        layout, sets = self.free_parameters.layout, reflections(self.free_parameters)
        draws, target = draws.copy(), effects(layout, pivot if reference is None else reference)
        for flat in draws if sets else ():
            agreement, signs = (effects(layout, flat) * target).sum(axis=0), np.ones(layout.n)
            for states in sets:
                signs[states] = -1 if agreement[states].sum() < 0 else 1
            flat[:] = rotated(layout, flat, np.diag(signs))
        return draws

    @cached_property
    def _on_points(self) -> SignChanges:
        """The sign changes of a point, which holds the free coefficients and then the roots."""
        free = self.free_parameters
        roots = [block.places[np.tril_indices(len(block.rows))] for block in free.blocks]
        return self._changes(np.concatenate([free.places, *roots]))

    def _changes(self, places: Integers) -> SignChanges:
        """Return the sign changes of the values at these places, identified by coefficients."""
        layout, sets = self.free_parameters.layout, reflections(self.free_parameters)
        signs = np.ones((len(sets), len(places)))
        for of_set, states in zip(signs, sets, strict=True):
            basis = np.diag(np.where(np.isin(np.arange(layout.n), states), -1.0, 1.0))
            of_set[:] = rotated(layout, np.ones(layout.size), basis)[places]
        return SignChanges(signs, np.isin(places, self.free_parameters.places))
