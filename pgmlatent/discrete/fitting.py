"""From an optimum to the labelled result that users get, with its doubts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.restarts import Optimum, Search
from pgmlatent.core.results import ApproximatedModel, Fit, FittedModel, VariationalFit
from pgmlatent.discrete import diagnostics
from pgmlatent.discrete.aliases import Aliases
from pgmlatent.discrete.layout import Layout
from pgmlatent.discrete.learning import Learner


def fit[M: FittedModel](
    model_with: Callable[[Layout, Floats], M],
    learner: Learner,
    search: Search,
    seed: np.random.SeedSequence,
    estimate: str,
    init: Floats | None,
) -> tuple[Fit[M], list[str]]:
    layout, found = learner.layout, learner.point_estimate(search, seed, estimate, init)
    order = Aliases(learner).largest_first(found.counts) if init is None else slice(None)
    tables, counts = found.tables[order], found.counts[order]
    doubts = _doubts(learner, found.optimum, tables, counts)
    result = Fit(
        model=model_with(layout, tables),
        parameters=layout.frame(estimate=tables, count=counts),
        log_likelihood=found.log_likelihood,
        notes=(*doubts, *diagnostics.remarks(learner, counts)),
        estimate=estimate,
        **_common(learner, found.optimum),
    )
    return result, doubts


def fit_variational[M: ApproximatedModel](
    model_with: Callable[[Layout, Floats], M],
    learner: Learner,
    search: Search,
    seed: np.random.SeedSequence,
    init: Floats | None,
) -> tuple[VariationalFit[M], list[str]]:
    layout = learner.layout
    if init is None:
        optimum = learner.variational(search, seed, learner.point_estimate(search, seed).tables)
    else:
        learner.engine.require_possible(init)
        optimum = learner.variational(search, seed, init, alone=True)
    counts = optimum.best.point**2
    if init is None:
        counts = counts[Aliases(learner).largest_first(counts)]
    concentrations = learner.prior.concentrations + counts
    mean = layout.normalised(concentrations)
    deviation = np.sqrt(mean * (1 - mean) / (layout.row_sums(concentrations) + 1))
    doubts = _doubts(learner, optimum, mean, counts)
    result = VariationalFit(
        model=model_with(layout, mean),
        parameters=layout.frame(estimate=mean, std_error=deviation, concentration=concentrations),
        log_likelihood=learner.engine.expected_counts(mean)[0],
        notes=(*doubts, *diagnostics.remarks(learner, counts)),
        bound=optimum.best.objective,
        **_common(learner, optimum),
    )
    return result, doubts


def _doubts(learner: Learner, optimum: Optimum, tables: Floats, counts: Floats) -> list[str]:
    return [
        *diagnostics.unlearnable_nodes(learner),
        *diagnostics.unidentified(learner),
        *diagnostics.redundant_classes(learner, tables, counts),
        *optimum.doubts,
    ]


def _common(learner: Learner, optimum: Optimum) -> dict[str, Any]:
    sizes = {"n_parameters": learner.n_parameters, "n_rows": learner.cases.n_rows}
    return sizes | optimum.as_fields()
