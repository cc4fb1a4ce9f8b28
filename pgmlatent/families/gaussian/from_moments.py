"""Sample moments as the cases of a Gaussian network."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pgmlatent.core.errors import DataError, SpecError, listed
from pgmlatent.data.moments import GroupMoments, SampleMoments, groups_of
from pgmlatent.families.gaussian.cases import GaussianCases
from pgmlatent.families.gaussian.structure import PathModel


def cases_of_moments(
    structure: PathModel, moments: SampleMoments
) -> tuple[GaussianCases, GaussianCases]:
    """Return cases that have these moments: those for the likelihood, and those for a posterior.

    Without means, the maximum likelihood counts all n rows, as it would with free intercepts. A
    posterior has the means integrated out, which leaves n - 1 independent rows in each group.
    """
    if categorical := [*structure.ordinal, *structure.levels]:
        raise DataError(
            f"{listed(categorical)} has states, which SampleMoments cannot describe. Pass the rows."
        )
    structure, by_group = _with_groups(structure, moments)
    has_means = by_group[0].means is not None
    if not has_means:
        structure = _without_means(structure)
    cases = cases_with_moments(structure, by_group)
    if has_means:
        return cases, cases
    is_mean = np.diff(cases.groups, append=structure.n_groups) > 0
    return cases, replace(cases, weights=cases.weights - is_mean)


def cases_with_moments(structure: PathModel, by_group: Sequence[GroupMoments]) -> GaussianCases:
    """Return a few rows for each group, of which the last is its mean."""
    names = structure.columns[structure.n_latent :]
    rows, weights = zip(*(group.as_rows(names) for group in by_group), strict=True)
    groups = np.repeat(np.arange(len(rows)), len(rows[0]))
    values = np.full((len(groups), structure.m), np.nan)
    values[:, structure.n_latent : -1], values[:, -1] = np.concatenate(rows), 1
    index = pd.RangeIndex(len(groups))
    return GaussianCases(
        structure, values, np.concatenate(weights), index, {}, groups, has_rows=False
    )


def _with_groups(
    structure: PathModel, moments: SampleMoments
) -> tuple[PathModel, list[GroupMoments]]:
    by_group, grouping = groups_of(moments), structure.grouping
    if (None in by_group) != (grouping.column is None):
        raise DataError(
            "Either the model or the moments have groups, but not both. Give the model group=, and "
            "give SampleMoments a dict with a covariance matrix for each group."
        )
    if grouping.column is None:
        return structure, [by_group[None]]
    grouping = grouping.with_groups(tuple(map(str, by_group)))
    if set(grouping.groups) != set(by_group):
        raise DataError(
            f"The model's groups are {listed(grouping.groups)}, but those of the moments are "
            f"{listed(by_group)}."
        )
    return structure.with_categories(grouping, {}), [by_group[name] for name in grouping.groups]


def _without_means(structure: PathModel) -> PathModel:
    intercepts = [e for e in structure.entries if e.is_coefficient and e.column == structure.m - 1]
    named = [
        entry.stem
        for entry in intercepts
        if entry.tie or entry.prior or entry.value is not None or entry.kind == "means"
    ]
    if named:
        raise SpecError(
            f"The model constrains or estimates {listed(dict.fromkeys(named))}, which needs the "
            "variables' means. Use the rows, or pass the means to SampleMoments as means=."
        )
    return PathModel(structure.written, False, structure.grouping, fixed_x=structure.fixed_x)
