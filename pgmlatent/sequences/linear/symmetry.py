"""Changes of the states' basis that leave the posterior as it is."""

import math

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.sequences.linear.form import Form
from pgmlatent.sequences.linear.specs import blocks
from pgmlatent.sequences.linear.unknowns import Unknowns


def rotated(form: Form, flat: Floats, basis: Floats) -> Floats:
    """For the states basis' x, where `basis` is orthogonal."""
    own, n = form.parts(result := flat.copy()), form.n
    for matrix in (own.dynamics[:, :n], own.sensors[:, :n], own.state_noise, own.start_root):
        matrix[...] = matrix @ basis
    for matrix in (own.dynamics, own.state_noise, own.start, own.start_root):
        matrix[...] = basis.T @ matrix
    return result


def canonical(form: Form, flat: Floats) -> Floats:
    """The first column loads on the first state alone, and each state is driven by no later one
    than the next, all with positive weights."""
    from scipy.linalg import hessenberg

    own, n = form.parts(flat), form.n
    bordered = np.zeros((n + 1, n + 1))
    bordered[1:, 0], bordered[1:, 1:] = own.sensors[0, :n], own.dynamics[:, :n].T
    reduced, basis = hessenberg(bordered, calc_q=True)
    return rotated(
        form, flat, basis[1:, 1:] * np.cumprod(np.where(np.diag(reduced, -1) < 0, -1, 1))
    )


def effects(form: Form, flat: Floats) -> Floats:
    """Of each state on the columns over n steps, in deviations of their noise: (n p, n)."""
    own, n = form.parts(flat), form.n
    noises = np.linalg.norm(own.sensor_noise, axis=1, keepdims=True)
    rows = [own.sensors[:, :n] / np.where(noises > 0, noises, 1)]
    for _ in range(n - 1):
        rows.append(rows[-1] @ own.dynamics[:, :n])
    return np.vstack(rows)


def principal(form: Form, flat: Floats) -> Floats:
    """With states whose effects are orthogonal, the largest first."""
    return rotated(form, flat, np.linalg.svd(effects(form, flat), full_matrices=False)[2].T)


def reflections(unknowns: Unknowns) -> list[Integers]:
    """The sets of states whose sign no fixed cell sets."""
    if unknowns.can_rotate:
        return []
    fixed = {name: abs(np.nan_to_num(own)) for name, own in unknowns.held.items()}
    ties = fixed["transition"] + fixed["transition_cov"] + fixed["initial_cov"]
    anchors = (
        fixed["observation"].sum(axis=0) + fixed["control"].sum(axis=1) + fixed["initial_mean"]
    )
    return [rows for rows in blocks(ties) if not anchors[rows].any()]


def log_aliases(unknowns: Unknowns) -> float:
    return len(reflections(unknowns)) * math.log(2)


def aligned(unknowns: Unknowns, draws: Floats, pivot: Floats) -> Floats:
    form, flats = unknowns.form, draws.reshape(-1, draws.shape[-1]).copy()
    target, sets = effects(form, pivot), reflections(unknowns)
    for flat in flats if sets else ():
        agreement, signs = (effects(form, flat) * target).sum(axis=0), np.ones(form.n)
        for rows in sets:
            signs[rows] = -1 if agreement[rows].sum() < 0 else 1
        flat[:] = rotated(form, flat, np.diag(signs))
    return flats.reshape(draws.shape)
