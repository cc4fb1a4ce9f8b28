"""What is doubtful about a fit, and cannot be seen in its numbers."""

from itertools import combinations

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import listed
from pgmlatent.discrete.dirichlet import UNSEEN
from pgmlatent.discrete.identifiability import MAX_PARAMETERS, effective_dimension
from pgmlatent.discrete.learning import Learner

_SAME_PROBABILITY = 2e-3
_FEW_CASES = 1e-3


def unlearnable_nodes(learner: Learner) -> list[str]:
    learnable = set(learner.learnable)
    return [
        f"Hidden node {node!r} has no observed descendant, so it cannot be learned. The "
        "likelihood does not depend on it; its table is the prior mean, and is not counted among "
        "the parameters."
        for node in learner.layout.scored
        if node not in learnable
    ]


def unidentified(learner: Learner) -> list[str]:
    dimension = effective_dimension(learner)
    if dimension is None or dimension == learner.n_parameters:
        return []
    return [
        f"The model is not identifiable: the data can determine only {dimension} dimensions of "
        f"its {learner.n_parameters} parameters, so other tables fit equally well and BIC's "
        f"penalty is too large. Give {listed(learner.hidden)} fewer states or more children."
    ]


def redundant_classes(learner: Learner, tables: Floats, counts: Floats) -> list[str]:
    layout, doubts = learner.layout, []
    for node in learner.hidden:
        states = layout.states[node]
        cases = layout.table(counts, node).reshape(-1, len(states)).sum(axis=0)
        profiles = np.hstack(
            [
                np.moveaxis(layout.table(tables, child), axis, 0).reshape(len(states), -1)
                for child in layout.structure.children(node)
                for axis in [layout.family(child).index(node)]
            ]
        )
        used = np.flatnonzero(cases >= _FEW_CASES)
        if empty := [state for code, state in enumerate(states) if code not in used]:
            doubts.append(f"No case falls in class {listed(empty)} of {node!r}. Use fewer states.")
        for a, b in combinations(used, 2):
            if abs(profiles[a] - profiles[b]).max() < _SAME_PROBABILITY:
                doubts.append(
                    f"Classes {states[a]!r} and {states[b]!r} of {node!r} are duplicates: their "
                    "children have equal tables. Use fewer states, or more restarts."
                )
                break
    return doubts


def remarks(learner: Learner, counts: Floats) -> list[str]:
    """Things to know that are no reason for a warning."""
    layout, notes = learner.layout, []
    cases = layout.row_sums(counts)
    for node in learner.learnable:
        rows = np.flatnonzero(layout.table(cases, node)[..., 0] < UNSEEN)
        if len(rows):
            names = layout.row_names(node)
            notes.append(
                f"The parent combination {listed(names[row] for row in rows)} of {node!r} never "
                "occurs with a value of that node, so its row is the prior mean."
            )
    if effective_dimension(learner) is None:
        notes.append(
            f"Identifiability was not checked: the hidden nodes involve over {MAX_PARAMETERS:,} "
            "parameters."
        )
    return notes
