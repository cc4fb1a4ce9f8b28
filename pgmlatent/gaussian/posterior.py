"""Posterior draws as the DataTree that ArviZ reads."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from pgmlatent.core.chains import Chains
from pgmlatent.core.errors import warn
from pgmlatent.core.traces import STEPS, CaseRows, as_tree, dataset, require_room, sampling_doubts
from pgmlatent.gaussian.conditioning import distinct_rows, log_likelihoods
from pgmlatent.gaussian.learner import Learner
from pgmlatent.gaussian.parameters import Parameters
from pgmlatent.gaussian.sampling import draw_posterior
from pgmlatent.gaussian.traces import column_names, labelled_draws

if TYPE_CHECKING:
    import xarray as xr

_PARTICLES = 32
_MOST_WORK = 300_000_000


def sample(
    learner: Learner, options: Chains, *, relabel: bool, wanted: Mapping[str, bool | None]
) -> "xr.DataTree":
    """`wanted` says which of `log_likelihood` and the two predictive groups to add."""
    cases, structure, n_draws = learner.cases, learner.structure, options.chains * options.draws
    require_room(n_draws * len(structure.fixed))
    expansion = CaseRows(cases.weights, cases.index, len(structure.manifest))
    added = expansion.feasible(_affordable(learner, wanted, n_draws), n_draws)
    draws = draw_posterior(learner, options)
    parameters = Parameters.at(learner, draws.aligned if relabel else draws.raw)
    rng, names = np.random.default_rng(options.seed.spawn(1)[0]), column_names(structure)

    def simulated(source: Parameters, chains: int) -> "xr.Dataset":
        """A complete new table for each draw, with the same covariates."""
        values = source.simulated(cases.values[expansion.rows, structure.p :], rng)
        values = values.reshape(chains, -1, *values.shape[1:])
        columns = {names[node]: values[..., structure.index[node]] for node in structure.manifest}
        return dataset(columns, (*STEPS, "row"))

    observed, covariates = (
        {names[node]: cases.values[:, structure.index[node]] for node in nodes}
        for nodes in (structure.manifest, structure.graph.covariates)
    )
    tree = {
        "posterior": labelled_draws(parameters, options.chains),
        "sample_stats": dataset(draws.stats, STEPS),
        **expansion.data(observed, covariates),
    }
    if "log_likelihood" in added:
        rows = log_likelihoods(parameters, cases.values, _PARTICLES, rng)[:, expansion.rows]
        rows = rows.reshape(options.chains, options.draws, -1)
        tree["log_likelihood"] = dataset({"rows": rows}, (*STEPS, "row"))
    if "posterior_predictive" in added:
        tree["posterior_predictive"] = simulated(parameters, options.chains)
    if "prior_predictive" in added:
        gaps = rng.standard_exponential((options.draws, draws.raw.shape[-1] - learner.prior.size))
        points = np.hstack([learner.prior.draw(rng, options.draws), np.log(gaps)])
        tree["prior"] = labelled_draws(from_prior := Parameters.at(learner, points), 1)
        tree["prior_predictive"] = simulated(from_prior, 1)
    warn(
        *draws.doubts,
        *learner.prior_doubts(parameters.flat.mean(axis=0)),
        *sampling_doubts(draws.aligned, draws.stats, can_use_nuts=not structure.ordinal),
    )
    return as_tree(tree, options.method)


def _affordable(
    learner: Learner, wanted: Mapping[str, bool | None], n_draws: int
) -> Mapping[str, bool | None]:
    n_ordinal = len(learner.structure.ordinal)
    if wanted["log_likelihood"] is not None or n_ordinal < 2:
        return wanted
    if n_draws * len(distinct_rows(learner.cases.values)[0]) * n_ordinal * _PARTICLES < _MOST_WORK:
        return wanted
    warn(
        "The trace has no log_likelihood, which takes long for this many ordinal cells. Pass "
        "log_likelihood=True to have it, or False to skip it."
    )
    return {**wanted, "log_likelihood": False}
