"""What the traces of all families share."""

from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import LimitError, warn
from pgmlatent.data.observations import Observations, with_nan_for_blanks
from pgmlatent.inference.mixing import unmixed

if TYPE_CHECKING:
    import xarray as xr

MOST_VALUES = 100_000_000
"""The limit on the number of values in any one group of a trace."""

STEPS = ("chain", "draw")


def require_room(n_values: int, most: int = MOST_VALUES) -> None:
    if n_values > most:
        raise LimitError(
            f"The posterior would hold {n_values:,} values, and its limit is {most:,}. Ask "
            "for fewer draws or chains."
        )


def wanted_groups(
    log_likelihood: bool | None, prior_predictive: bool, posterior_predictive: bool
) -> dict[str, bool | None]:
    """Return whether each optional group of a trace is wanted.

    None stands for a group that is wanted if it is not too large.
    """
    return {
        "log_likelihood": log_likelihood,
        "prior_predictive": bool(prior_predictive),
        "posterior_predictive": bool(posterior_predictive),
    }


def sampling_warnings(draws: Floats, statistics: Mapping[str, Any], method: str) -> list[str]:
    """Warn of chains (chains, draws, quantities) that have not mixed, and of divergences."""
    is_hamiltonian = "diverging" in statistics
    other = "" if is_hamiltonian else ', or use method="nuts"'
    remedy = f"Raise draws or thin{other}. If that does not help, the posterior has several modes."
    warnings = list(unmixed(draws, remedy))
    n_diverged = int(np.sum(statistics.get("diverging", 0)))
    if n_diverged:
        warnings.append(
            f"{'NUTS' if method == 'nuts' else 'HMC'} diverged {n_diverged:,} times, so the draws "
            "may miss a narrow part of the posterior. Raise target_accept."
        )
    return warnings


class TraceCases:
    """The cases of a trace. A unit of weight w stands for w of them, if there is room for that.

    `units` and `rows` give the unit of each case, and the table's row at each of the trace's.
    """

    def __init__(self, observations: Observations) -> None:
        self.observations, weights = observations, observations.weights
        lengths = 1 if observations.bounds is None else np.diff(observations.bounds)
        n_cells = np.sum(weights * lengths) * len(observations.columns)
        self.is_expanded = not (weights % 1).any() and n_cells < MOST_VALUES
        repeats = weights.astype(int) if self.is_expanded else np.ones(len(weights), dtype=int)
        if observations.unit == "row":
            repeats = repeats * observations.has_value
        self.units = np.repeat(np.arange(len(weights)), repeats)
        self.rows = observations.rows_of(self.units)

    def feasible_groups(self, wanted: Mapping[str, bool | None], n_draws: int) -> list[str]:
        """Return the wanted groups that fit within the limit on size.

        A group that does not fit raises if it was asked for, and is otherwise left out.
        """
        groups, n_cells = [], len(self.rows) * len(self.observations.columns)
        for group, choice in wanted.items():
            if choice is not None and not choice:
                continue
            if not self.observations.has_rows:
                if choice:
                    self.observations.require_rows(group)
                continue
            size = len(self.units) if group == "log_likelihood" else n_cells
            if self.is_expanded and n_draws * size <= MOST_VALUES:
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

    def data_groups(self, names: Mapping[str, str]) -> dict[str, "xr.Dataset"]:
        """Return the groups that hold the table, whose columns get these names."""
        observations, index = self.observations, self.observations.index
        if not observations.has_rows:
            return {}
        observed, constant = (
            {names[name]: with_nan_for_blanks(cells) for name, cells in columns.items()}
            for columns in (observations.columns, observations.covariates)
        )
        is_numeric = index.dtype.kind in "iuf"
        constant["rows"] = np.asarray(index) if is_numeric else np.array(index.map(str), str)
        if not self.is_expanded:
            lengths = 1 if observations.bounds is None else np.diff(observations.bounds)
            constant["row_weights"] = np.repeat(observations.weights, lengths)
        return {
            group: dataset({name: cells[self.rows] for name, cells in columns.items()}, ("row",))
            for group, columns in (("observed_data", observed), ("constant_data", constant))
        }

    def log_likelihood_group(self, pointwise: Floats) -> "xr.Dataset":
        """Return the group for the log-likelihood of each unit, (chains, draws, units)."""
        # A sequence without values has a constant, on which LOO fails.
        units = self.units[self.observations.rows_with_value[self.units] > 0]
        unit = self.observations.unit
        return dataset({f"{unit}s": pointwise[..., units]}, (*STEPS, unit))


def dataset(variables: Mapping[str, Any], dims: tuple[str, ...]) -> "xr.Dataset":
    import xarray as xr

    result = xr.Dataset({name: (dims, values) for name, values in variables.items()})
    return result.assign_coords({dim: np.arange(result.sizes[dim]) for dim in dims})


def as_tree(groups: Mapping[str, "xr.Dataset"], method: str) -> "xr.DataTree":
    import xarray as xr

    groups["posterior"].attrs = {
        "inference_library": "pgmlatent",
        "inference_library_version": version("pgmlatent"),
        "method": method,
    }
    return xr.DataTree.from_dict(groups)


def with_notes(trace: "xr.DataTree", notes: Iterable[str]) -> "xr.DataTree":
    """Keep the warnings of a run in the posterior's attribute "notes", one on each line."""
    trace["posterior"].attrs["notes"] = "\n".join(dict.fromkeys(notes))
    return trace


def read_notes(trace: Any) -> tuple[str, ...]:
    return tuple(posterior_of(trace).attrs.get("notes", "").splitlines())


def posterior_of(trace: Any) -> Any:
    """Return the posterior group, given either a whole trace or that group."""
    return trace["posterior"] if "posterior" in getattr(trace, "children", ()) else trace
