"""The ALARM network (Beinlich et al. 1989), from the copy inside pgmpy, and data from it."""

import gzip
import importlib.util
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import pgmlatent as pgl


def alarm() -> pgl.DiscreteNetwork:
    package = Path(importlib.util.find_spec("pgmpy").origin).parent
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "alarm.bif")
        path.write_bytes(gzip.decompress(next(package.rglob("alarm.bif.gz")).read_bytes()))
        return pgl.read_network(path)


def with_blanks(network: pgl.DiscreteNetwork, n_rows: int, share: float = 0.2) -> pd.DataFrame:
    data, rng = network.simulate(n_rows, random_seed=0), np.random.default_rng(0)
    return data.apply(lambda column: column.mask(rng.random(n_rows) < share))
