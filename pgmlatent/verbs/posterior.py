"""Posterior draws as the DataTree that ArviZ reads."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.chains import Chains
from pgmlatent.core.errors import warn
from pgmlatent.core.parallel import each
from pgmlatent.core.traces import STEPS, CaseRows, as_tree, dataset, require_room, sampling_doubts
from pgmlatent.verbs.family import Learner, labelled

if TYPE_CHECKING:
    import xarray as xr


def sample(
    learner: Learner, options: Chains, *, relabel: bool, wanted: Mapping[str, bool | None]
) -> "xr.DataTree":
    """The learner's sequences have weight one. `wanted` says which groups to add."""
    series, form, n_draws = learner.series, learner.form, options.chains * options.draws
    require_room(n_draws * learner.likelihood.n_statistics)
    sequences = CaseRows(series.weights, series.names, 1)
    steps = CaseRows(np.ones(series.n_steps), series.times[series.order], len(series.columns))
    by_sequence = (
        wanted["log_likelihood"] if len(series.names) > 1 else bool(wanted["log_likelihood"])
    )
    added = sequences.feasible({"log_likelihood": by_sequence}, n_draws)
    added += steps.feasible({**wanted, "log_likelihood": False}, n_draws)

    starts, stats = learner.starts(options), dict[str, Any]()
    if options.method == "nuts":
        from pgmlatent.backend.learners import nuts

        raw, stats = nuts(learner, starts, options)
    else:
        raw = learner.chains(options, starts)
    aligned = learner.aligned(raw, raw[0, -1])
    draws, rng = aligned if relabel else raw, np.random.default_rng(options.seed.spawn(1)[0])

    totals = np.empty(draws.shape[:2])
    values = np.empty((*totals.shape, len(series.names) * ("log_likelihood" in added)))
    for step in each(np.ndindex(totals.shape)):
        own = learner.by_sequence(draws[step])
        totals[step], values[step] = own.sum(), own[: values.shape[-1]]
    names, observed = form.column_names, learner.observed()
    beside, doubts = learner.beside(raw, rng)
    tree = {
        "posterior": labelled(form, draws).assign(
            {name: ((*STEPS, *dims), own) for name, (dims, own) in beside.items()}
        ),
        "sample_stats": dataset({"total_log_likelihood": totals, **stats}, STEPS),
        **steps.data({names[column]: own for column, own in observed.items()}, {}),
    }

    def simulated(source: Floats) -> "xr.Dataset":
        tables = [learner.simulated(flat, rng) for flat in np.concatenate(source)]
        shape = (*source.shape[:2], -1)
        columns = {names[c]: np.reshape([own[c] for own in tables], shape) for c in observed}
        return dataset(columns, (*STEPS, "row"))

    if "log_likelihood" in added:
        # A sequence without values has a constant, on which LOO fails.
        has_value = np.bincount(series.owners, learner.has_value) > 0
        unit = "row" if series.is_rows else "sequence"
        tree["log_likelihood"] = dataset({f"{unit}s": values[..., has_value]}, (*STEPS, unit))
    if "posterior_predictive" in added:
        tree["posterior_predictive"] = simulated(draws)
    if "prior_predictive" in added:
        from_prior = learner.draw_prior(rng, options.draws)[None]
        tree["prior"], tree["prior_predictive"] = labelled(form, from_prior), simulated(from_prior)
    checked = [
        own.reshape(*totals.shape, own[0, 0].size) for _, own in form.variables(aligned).values()
    ]
    unmixed = sampling_doubts(np.concatenate(checked, axis=-1), stats)
    warn(*doubts, *learner.prior_doubts(aligned), *unmixed)
    return as_tree(tree, options.method)
