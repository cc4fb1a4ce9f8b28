"""What the traces of all families share."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import LimitError, warn
from pgmlatent.core.mixing import unmixed

if TYPE_CHECKING:
    import xarray as xr

MOST_VALUES = 100_000_000
"""In any one group of a trace."""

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
    """None stands for a group that is wanted if it is not too large."""
    return {
        "log_likelihood": log_likelihood,
        "prior_predictive": bool(prior_predictive),
        "posterior_predictive": bool(posterior_predictive),
    }


def sampling_doubts(
    draws: Floats, stats: Mapping[str, Any], can_use_nuts: bool = True
) -> list[str]:
    """draws: (chains, draws, quantities)"""
    other = ', or use method="nuts"' * (can_use_nuts and "diverging" not in stats)
    remedy = f"Raise draws or thin{other}. If that does not help, the posterior has several modes."
    doubts = list(unmixed(draws, remedy))
    if diverged := np.sum(stats.get("diverging", 0)):
        doubts.append(f'NUTS diverged {diverged} times. Raise target_accept, or use "gibbs".')
    return doubts


class CaseRows:
    """The cases along a trace's "row" dimension. A row of weight w stands for w of them."""

    def __init__(self, weights: Floats, index: pd.Index, n_columns: int) -> None:
        self.weights, self.index, self.n_columns = weights, index, n_columns
        self.is_expanded = not (weights % 1).any() and weights.sum() * n_columns < MOST_VALUES
        repeats = weights.astype(int) if self.is_expanded else 1
        self.rows = np.repeat(np.arange(len(weights)), repeats)

    def feasible(self, wanted: Mapping[str, bool | None], n_draws: int) -> list[str]:
        """A group that was asked for is refused now; one wanted by default is left out."""
        groups = []
        for group, choice in wanted.items():
            width = 1 if group == "log_likelihood" else self.n_columns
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

    def data(
        self, observed: Mapping[str, Any], covariates: Mapping[str, Any]
    ) -> dict[str, "xr.Dataset"]:
        """The groups that hold these columns of the table. "rows" has each case's label there."""
        index = self.index
        labels = np.asarray(index) if index.dtype.kind in "iuf" else np.array(index.map(str), str)
        constant = {**covariates, "rows": labels}
        if not self.is_expanded:
            constant["row_weights"] = self.weights
        return {
            group: dataset({name: own[self.rows] for name, own in columns.items()}, ("row",))
            for group, columns in (("observed_data", observed), ("constant_data", constant))
        }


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


def posterior_of(trace: Any) -> Any:
    """Users may pass a whole trace, or its posterior group."""
    return trace["posterior"] if "posterior" in getattr(trace, "children", ()) else trace
