"""Posterior draws as the DataTree that ArviZ reads."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.chains import Chains
from pgmlatent.core.errors import LimitError, warn
from pgmlatent.core.states import MISSING
from pgmlatent.discrete import diagnostics
from pgmlatent.discrete.dirichlet import draw_log_tables
from pgmlatent.discrete.learning import Learner
from pgmlatent.discrete.prediction import draw_codes
from pgmlatent.discrete.sampling import MOST_VALUES, draw_posterior
from pgmlatent.discrete.traces import TraceNames, labelled_draws

if TYPE_CHECKING:
    import xarray as xr

_ROWS_AT_ONCE = 500_000


def sample(
    learner: Learner, options: Chains, *, relabel: bool, wanted: Mapping[str, bool | None]
) -> "xr.DataTree":
    """`wanted` says which of `log_likelihood` and the two predictive groups to add."""
    import xarray as xr

    layout, groups = learner.layout, _CaseGroups(learner)
    added = groups.feasible(wanted, options.chains * options.draws)
    draws = draw_posterior(learner, options)
    tables = draws.aligned if relabel else draws.raw
    rng = np.random.default_rng(options.seed.spawn(1)[0])

    totals, rows = groups.log_likelihoods(tables, by_row="log_likelihood" in added)
    stats = {"lp": totals + _log_prior(learner, tables), **draws.stats}
    tree = {
        "posterior": labelled_draws(layout, tables),
        "sample_stats": _dataset(stats, ("chain", "draw")),
        **groups.data(),
    }
    if "log_likelihood" in added:
        tree["log_likelihood"] = _dataset({"rows": rows}, ("chain", "draw", "row"))
    if "posterior_predictive" in added:
        tree["posterior_predictive"] = groups.simulated(tables, rng)
    if "prior_predictive" in added:
        logs = draw_log_tables(layout, learner.prior.concentrations, rng, options.draws)
        tree["prior"] = labelled_draws(layout, np.exp(logs)[None])
        tree["prior_predictive"] = groups.simulated(np.exp(logs)[None], rng)
    tree["posterior"].attrs = {
        "inference_library": "pgmlatent",
        "inference_library_version": version("pgmlatent"),
        "method": options.method,
    }
    warn(*diagnostics.unlearnable_nodes(learner), *draws.doubts())
    return xr.DataTree.from_dict(tree)


class _CaseGroups:
    """The groups with a value for each case. A row of weight w stands for w of them."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.cases, self.layout = learner, learner.cases, learner.layout
        self.names = TraceNames(self.layout.structure).dimension
        self.observed = [node for node in self.layout.scored if node in self.cases.observed]
        weights = self.cases.weights
        self.is_expanded = (
            not (weights % 1).any() and weights.sum() * len(self.observed) < MOST_VALUES
        )
        self.rows = np.repeat(
            np.arange(len(weights)), weights.astype(int) if self.is_expanded else 1
        )

    def feasible(self, wanted: Mapping[str, bool | None], n_draws: int) -> list[str]:
        """A group that was asked for is refused now; one wanted by default is left out."""
        groups = []
        for group, choice in wanted.items():
            width = 1 if group == "log_likelihood" else len(self.observed)
            if choice is not None and not choice:
                continue
            if self.is_expanded and n_draws * len(self.rows) * width <= MOST_VALUES:
                groups.append(group)
                continue
            cause = (
                f"{group} has a value for each case and draw, so it needs whole weights and at "
                f"most {MOST_VALUES:,} values. Ask for fewer draws, or pass {group}=False."
            )
            if choice:
                raise LimitError(cause)
            warn(f"The trace has no {group}. {cause}")
        return groups

    def data(self) -> dict[str, "xr.Dataset"]:
        """States are given by their position, and "rows" has each case's label in the table."""
        codes, index = self.cases.codes, self.cases.index
        labels = np.asarray(index) if index.dtype.kind in "iuf" else np.array(index.map(str), str)
        observed = {
            self.names[node]: np.where(own == MISSING, np.nan, own)
            if (own == MISSING).any()
            else own
            for node in self.observed
            for own in [codes[self.layout.index[node], self.rows]]
        }
        constant = {
            self.names[node]: codes[self.layout.index[node], self.rows]
            for node in self.layout.structure.covariates
        }
        constant["rows"] = labels[self.rows]
        if not self.is_expanded:
            constant["row_weights"] = self.cases.weights
        return {
            "observed_data": _dataset(observed, ("row",)),
            "constant_data": _dataset(constant, ("row",)),
        }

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
        return _dataset(dict(zip(names, columns, strict=True)), ("chain", "draw", "row"))


def _log_prior(learner: Learner, tables: Floats) -> Floats:
    logs = np.log(np.maximum(tables, np.finfo(float).tiny))
    return logs @ (learner.prior.concentrations - 1) - learner.prior.log_constant


def _dataset(variables: Mapping[str, Any], dims: tuple[str, ...]) -> "xr.Dataset":
    import xarray as xr

    dataset = xr.Dataset({name: (dims, values) for name, values in variables.items()})
    return dataset.assign_coords({dim: np.arange(dataset.sizes[dim]) for dim in dims})
