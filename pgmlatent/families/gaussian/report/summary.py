"""The printed form of a Gaussian fit: its tests, and its parameters under their headings."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from pgmlatent.core.report import Report
from pgmlatent.families.gaussian.entries import Entry
from pgmlatent.families.gaussian.lines import threshold_stems
from pgmlatent.families.gaussian.thresholds import Thresholds
from pgmlatent.model.results import BOUNDARY

_HEADINGS = {
    "loading": "Loadings",
    "regression": "Regressions",
    "covariance": "Covariances",
    "intercept": "Intercepts",
    "threshold": "Thresholds",
    "variance": "Variances",
}
_COLUMNS = ("estimate", "std_error", "z", "p_value", "lower", "upper", "standardized")
_UNDER_FIXED = ["std_error", "lower", "upper"]


def described_lines(thresholds: Thresholds) -> pd.DataFrame:
    """Return each line's name without its group, and its `kind`, `group` and `label`."""
    structure = thresholds.structure
    groups = structure.grouping.groups or (None,)
    lines = [(e.stem, _kind(e, structure.m), groups[e.group], e.label) for e in structure.entries]
    for group in groups:
        lines += [(stem, "threshold", group, None) for stem in threshold_stems(thresholds)]
    lines += [
        (name, "defined", None, value.text()) for name, value in structure.definitions.items()
    ]
    return pd.DataFrame(lines, columns=["stem", "kind", "group", "label"], dtype=object)


def sections(
    thresholds: Thresholds, parameters: pd.DataFrame, r_squared: pd.Series
) -> Iterator[Report]:
    """Yield a table for each heading in each group, and then one of the defined parameters."""
    described, grouping = described_lines(thresholds), thresholds.structure.grouping
    table = parameters.filter(_COLUMNS).set_axis(described["stem"].to_list())
    table.loc[(table["std_error"] == 0).to_numpy(), table.columns.intersection(_UNDER_FIXED)] = (
        np.nan
    )
    table.insert(0, "label", described["label"].fillna("").to_numpy())
    if "at_boundary" in parameters:
        table[""] = np.where(parameters["at_boundary"], "boundary", "")
    # An ordinal node's intercept is minus its first threshold.
    repeated = [f"intercept({node})" for node in thresholds.states]
    shares = r_squared.to_numpy().reshape(len(grouping.suffixes), -1)
    nodes = [name.removesuffix(grouping.suffixes[0]) for name in r_squared.index[: shares.shape[1]]]
    for group, explained in zip(grouping.groups or (None,), shares, strict=True):
        ending = "" if group is None else f" in {group}"
        is_member = described["group"].isin([group]) & ~described["stem"].isin(repeated)
        for kind, heading in _HEADINGS.items():
            yield from _section(
                heading + ending, table[(is_member & (described["kind"] == kind)).to_numpy()]
            )
        yield from _section("R-squared" + ending, pd.DataFrame({"estimate": explained}, nodes))
    defined = table[(described["kind"] == "defined").to_numpy()]
    yield from _section("Defined parameters", defined.rename(columns={"label": "definition"}))


def legend(parameters: pd.DataFrame) -> str:
    return BOUNDARY if np.any(parameters.get("at_boundary", False)) else ""


def test_lines(measures: Mapping[str, float], *, has_plain_test: bool) -> list[str]:
    """Describe the tests and the indices of fit."""
    degrees = measures["degrees_of_freedom"]
    line = f"chi-square {measures['chi_square']:.3f} on {degrees} degrees of freedom"
    if not degrees:
        return [line]
    lines = [line + (f", p = {measures['p_value']:.3g}" if has_plain_test else ", unscaled")]
    if math.isfinite(measures.get("chi_square_scaled", math.nan)):
        shift = f" and shift {measures['shift']:.3f}" if "shift" in measures else ""
        lines.append(
            f"scaled chi-square {measures['chi_square_scaled']:.3f}, p = "
            f"{measures['p_value_scaled']:.3g}, with factor {measures['scaling_factor']:.3f}{shift}"
        )
    for suffix in ("", "_scaled", "_robust"):
        if not math.isfinite(measures.get(f"rmsea{suffix}", math.nan)):
            continue
        cfi, tli, rmsea, lower, upper = (
            f"{measures[name + suffix]:.3f}"
            for name in ("cfi", "tli", "rmsea", "rmsea_lower", "rmsea_upper")
        )
        line = f"CFI {cfi}, TLI {tli}, RMSEA {rmsea} (90% interval {lower} to {upper})"
        lines.append(f"{suffix[1:]} {line}" if suffix else f"{line}, SRMR {measures['srmr']:.3f}")
    return lines


def _section(heading: str, table: pd.DataFrame) -> Iterator[Report]:
    if len(table):
        is_empty = (table.isna() | (table == "")).all()
        yield Report.of([heading], table.loc[:, ~is_empty.to_numpy()])


def _kind(entry: Entry, n_columns: int) -> str:
    if not entry.is_coefficient:
        return "variance" if entry.row == entry.column else "covariance"
    if entry.column == n_columns - 1:
        return "intercept"
    return "loading" if entry.kind == "loadings" else "regression"
