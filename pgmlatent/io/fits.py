"""Fits as netCDF files: arrays as variables, and everything else as JSON in one attribute."""

import dataclasses
import io
import json
import zlib
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Floats
from pgmlatent.core.errors import DataError
from pgmlatent.families.gaussian.report.result import GaussianFit
from pgmlatent.inference.covariance import COVARIANCE_FORMS
from pgmlatent.io import structures
from pgmlatent.io.text import FilePath, read_bytes, write_netcdf
from pgmlatent.model.latent_classes import LatentClassFit
from pgmlatent.model.results import Fit, FitBase, VariationalFit
from pgmlatent.model.verbs import SAVED_MODELS, saved_name
from pgmlatent.structure.posterior.result import StructurePosterior
from pgmlatent.structure.result import GaussianStructureFit, StructureFit

FORMAT_VERSION = 1

_RESULTS: dict[str, Any] = {
    "Fit": Fit,
    "VariationalFit": VariationalFit,
    "GaussianFit": GaussianFit,
    "LatentClassFit": LatentClassFit,
    "StructureFit": StructureFit,
    "GaussianStructureFit": GaussianStructureFit,
}


def save(fit: FitBase[Any], path: FilePath) -> None:
    """Write a fit, with a format version and a checksum."""
    fields = {field.name: getattr(fit, field.name) for field in dataclasses.fields(fit)}
    settings, model_arrays = fields.pop("model")._to_record()
    parameters, covariance = fields.pop("parameters"), fields.pop("_covariance", None)
    covariance_arrays = {} if covariance is None else covariance._asdict()
    arrays = {
        **{name: fields.pop(name) for name in ("history", "restart_values")},
        **{f"model_{name}": values for name, values in model_arrays.items()},
        **{f"covariance_{name}": values for name, values in covariance_arrays.items()},
        "parameters": parameters.to_numpy(float),
    }
    record = {
        "result": type(fit).__name__,
        "fields": fields,
        "model": saved_name(fit.model),
        "settings": settings,
        "columns": list(parameters.columns),
        "flags": list(parameters.select_dtypes(bool).columns),
        "index": parameters.index.to_frame().to_dict("list"),
    }
    _write(record, arrays, path)


def save_structures(posterior: StructurePosterior, path: FilePath) -> None:
    """Write a posterior over graphs in the same way."""
    _write(*structures.to_record(posterior), path)


def _write(contents: Mapping[str, Any], arrays: Mapping[str, Floats], path: FilePath) -> None:
    import xarray as xr

    record = json.dumps(contents)
    dataset = xr.Dataset(
        {name: ([f"{name}_{i}" for i in range(a.ndim)], a) for name, a in arrays.items()},
        attrs={
            "pgmlatent_format": FORMAT_VERSION,
            "pgmlatent_version": version("pgmlatent"),
            "record": record,
            "checksum": _checksum(record, arrays),
        },
    )
    write_netcdf(dataset, path)


def load(path: FilePath) -> Fit[Any] | VariationalFit[Any] | StructurePosterior:
    """Read a fit or a posterior over graphs, which its `save` method wrote.

    Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path-like
        The netCDF file.

    Returns
    -------
    Fit, VariationalFit or StructurePosterior
        The result, of the class that was saved.

    Raises
    ------
    DataError
        If the file is damaged, is not a saved fit, or needs a later release.

    Examples
    --------
    >>> import pgmlatent as pgl
    >>> pgl.DiscreteNetwork("coin").fit(pd.DataFrame({"coin": [0, 1, 1]})).save("fit.nc")
    >>> load("fit.nc").n_rows
    3
    """
    record, arrays = _read(path)
    if record["result"] == StructurePosterior.__name__:
        return structures.from_record(record, arrays)
    if record["result"] not in _RESULTS or record["model"] not in SAVED_MODELS:
        raise DataError(f"{path} holds a kind of fit that this release lacks. Upgrade pgmlatent.")
    model_arrays = {
        name.removeprefix("model_"): array
        for name, array in arrays.items()
        if name.startswith("model_")
    }
    index = pd.DataFrame(record["index"]).set_index(list(record["index"])).index
    parameters = pd.DataFrame(arrays["parameters"], index, record["columns"])
    fields = {**record["fields"], "notes": tuple(record["fields"]["notes"])}
    for form in COVARIANCE_FORMS:
        if f"covariance_{form._fields[0]}" in arrays:
            fields["_covariance"] = form(*(arrays[f"covariance_{name}"] for name in form._fields))
    return _RESULTS[record["result"]](
        **fields,
        model=SAVED_MODELS[record["model"]]._from_record(record["settings"], model_arrays),
        parameters=parameters.astype(dict.fromkeys(record.get("flags", ()), bool)),
        history=arrays["history"],
        restart_values=arrays["restart_values"],
    )


def _read(path: FilePath) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Return a file's JSON record and its arrays, after checking its format and checksum."""
    import xarray as xr

    file = io.BytesIO(read_bytes(path))
    try:
        with xr.open_dataset(
            file, engine="h5netcdf", decode_cf=False, phony_dims="sort"
        ) as dataset:
            attributes = dataset.attrs
            names = dataset.data_vars if "pgmlatent_format" in attributes else ()
            arrays = {str(name): np.asarray(dataset[name], dtype=float) for name in names}
    except (OSError, ValueError, KeyError, RuntimeError):
        raise DataError(
            f"{path} is not a whole netCDF file: it is truncated, damaged or of another kind. "
            "pgl.load reads what Fit.save wrote."
        ) from None
    if "pgmlatent_format" not in attributes:
        raise DataError(
            f"{path} is not a fit saved by pgmlatent. Open a trace with xarray.open_datatree."
        )
    if attributes["pgmlatent_format"] != FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {attributes['pgmlatent_format']}, and this release reads "
            f"version {FORMAT_VERSION}. Upgrade pgmlatent."
        )
    if attributes.get("checksum") != _checksum(str(attributes.get("record")), arrays):
        raise DataError(f"{path} is damaged: its contents have changed since it was saved.")
    return json.loads(attributes["record"]), arrays


def _checksum(record: str, arrays: Mapping[str, Floats]) -> int:
    checksum = zlib.crc32(record.encode(errors="replace"))
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].astype("<f8").tobytes(), checksum)
    return checksum
