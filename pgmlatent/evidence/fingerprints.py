"""Fingerprints of the data, models and options on which a checkpoint's scores depend.

Any change to them makes the checkpoints of earlier releases unusable.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from pgmlatent.core.errors import SpecError
from pgmlatent.data.moments import SampleMoments, groups_of
from pgmlatent.evidence.estimation import is_pymc_model
from pgmlatent.evidence.scoring import EvidenceOptions

_OPTIONS = (
    *("target_error", "time_budget", "effective_dimension", "full_rank", "start", "kernel"),
    *("restarts", "max_iter", "tol"),
)


def of(
    models: Mapping[str, Any],
    data: pd.DataFrame | SampleMoments | None,
    weights: str | None,
    methods: tuple[str, ...] | None,
    settings: EvidenceOptions,
) -> dict[str, Any]:
    """Return the fingerprint of a comparison, in types that JSON can hold."""
    digests = {str(name): _digest(_definition(model)) for name, model in models.items()}
    if len(digests) < len(models):
        raise SpecError("With a checkpoint, the names of the models must differ as text.")
    return _plain(
        {
            "data": None if data is None else _digest(_cells(data)),
            "models": digests,
            "weights": weights,
            "methods": methods and sorted(methods),
            **{name: getattr(settings, name) for name in _OPTIONS},
        }
    )


def _cells(data: pd.DataFrame | SampleMoments) -> list[Any]:
    """Return the table as text, with the categories of each Categorical, even unused ones."""
    if isinstance(data, SampleMoments):
        return list(groups_of(data).items())
    orders = [getattr(kind, "categories", None) for kind in data.dtypes]
    return [data.to_csv(index=False, lineterminator="\n"), orders]


def _definition(model: Any) -> Any:
    return _probed(model) if is_pymc_model(model) else model._definition()


def _probed(model: Any) -> list[Any]:
    """Identify a PyMC model, which has no stable text, by its log density at a fixed point."""
    point = model.initial_point(0)
    for position, (name, start) in enumerate(point.items()):
        if start.dtype.kind == "f":
            arbitrary = np.cos(position + np.arange(start.size, dtype=start.dtype))
            point[name] = arbitrary.reshape(start.shape)
    terms = model.compile_logp(sum=False, mode="FAST_COMPILE")(point)
    return [list(point), [f"{np.sum(term):.9g}" for term in terms]]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(_plain(value), sort_keys=True).encode()).hexdigest()


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "to_dict"):  # Labels matter in pandas and xarray.
        value = value.to_dict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)
