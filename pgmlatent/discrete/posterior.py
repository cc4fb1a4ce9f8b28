"""Posterior draws as the DataTree that ArviZ reads."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.chains import Chains
from pgmlatent.core.errors import warn
from pgmlatent.core.states import MISSING
from pgmlatent.core.traces import CaseRows, as_tree, dataset, sampling_doubts
from pgmlatent.discrete import diagnostics
from pgmlatent.discrete.dirichlet import draw_log_tables
from pgmlatent.discrete.learning import Learner
from pgmlatent.discrete.prediction import draw_codes
from pgmlatent.discrete.sampling import draw_posterior
from pgmlatent.discrete.traces import TraceNames, labelled_draws

if TYPE_CHECKING:
    import xarray as xr

_ROWS_AT_ONCE = 500_000


def sample(
    learner: Learner, options: Chains, *, relabel: bool, wanted: Mapping[str, bool | None]
) -> "xr.DataTree":
    """`wanted` says which of `log_likelihood` and the two predictive groups to add."""
    layout, groups = learner.layout, _CaseGroups(learner)
    added = groups.expansion.feasible(wanted, options.chains * options.draws)
    draws = draw_posterior(learner, options)
    tables = draws.aligned if relabel else draws.raw
    rng = np.random.default_rng(options.seed.spawn(1)[0])

    totals, rows = groups.log_likelihoods(tables, by_row="log_likelihood" in added)
    stats = {"lp": totals + _log_prior(learner, tables), **draws.stats}
    tree = {
        "posterior": labelled_draws(layout, tables),
        "sample_stats": dataset(stats, ("chain", "draw")),
        **groups.data(),
    }
    if "log_likelihood" in added:
        tree["log_likelihood"] = dataset({"rows": rows}, ("chain", "draw", "row"))
    if "posterior_predictive" in added:
        tree["posterior_predictive"] = groups.simulated(tables, rng)
    if "prior_predictive" in added:
        logs = draw_log_tables(layout.row_bounds, learner.prior.concentrations, rng, options.draws)
        tree["prior"] = labelled_draws(layout, np.exp(logs)[None])
        tree["prior_predictive"] = groups.simulated(np.exp(logs)[None], rng)
    warn(*diagnostics.unlearnable_nodes(learner), *sampling_doubts(draws.aligned, draws.stats))
    return as_tree(tree, options.method)


class _CaseGroups:
    """The groups with a value for each case."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.cases, self.layout = learner, learner.cases, learner.layout
        self.names = TraceNames(self.layout.structure).dimension
        self.observed = [node for node in self.layout.scored if node in self.cases.observed]
        self.expansion = CaseRows(self.cases.weights, self.cases.index, len(self.observed))
        self.rows = self.expansion.rows

    def data(self) -> dict[str, "xr.Dataset"]:
        """States are given by their position."""

        def columns(nodes: Iterable[str]) -> dict[str, Any]:
            codes = {self.names[n]: self.cases.codes[self.layout.index[n]] for n in nodes}
            return {
                name: np.where(own == MISSING, np.nan, own) if (own == MISSING).any() else own
                for name, own in codes.items()
            }

        covariates = self.layout.structure.covariates
        return self.expansion.data(columns(self.observed), columns(covariates))

    def log_likelihoods(self, tables: Floats, *, by_row: bool) -> tuple[Floats, Floats]:
        totals = np.empty(tables.shape[:2])
        rows = np.empty((*totals.shape, len(self.rows) * by_row))
        for draw in np.ndindex(totals.shape):
            values = self.learner.engine.row_log_likelihoods(tables[draw])
            totals[draw] = values @ self.cases.weights
            if by_row:
                rows[draw] = values[self.rows]
        return totals, rows

    def simulated(self, tables: Floats, rng: np.random.Generator) -> "xr.Dataset":
        """A complete new table for each draw, with the same covariates."""
        flat, n = tables.reshape(-1, tables.shape[-1]), len(self.rows)
        positions = [self.layout.index[node] for node in self.observed]
        parts: list[Integers] = []
        for own in np.array_split(flat, min(len(flat), len(flat) * n // _ROWS_AT_ONCE + 1)):
            codes = np.tile(self.cases.codes[:, self.rows], len(own))
            draw_codes(self.layout, own, np.repeat(np.arange(len(own)), n), codes, rng)
            parts.append(codes[positions])
        columns = np.hstack(parts).reshape(-1, *tables.shape[:2], n)
        names = (self.names[node] for node in self.observed)
        return dataset(dict(zip(names, columns, strict=True)), ("chain", "draw", "row"))


def _log_prior(learner: Learner, tables: Floats) -> Floats:
    logs = np.log(np.maximum(tables, np.finfo(float).tiny))
    return logs @ (learner.prior.concentrations - 1) - learner.prior.log_constant
