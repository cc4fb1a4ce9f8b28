import os
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from hypothesis import settings

plt.switch_backend("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of outside networks, tables and expected values."""
    folder = os.environ.get("PGMLATENT_REFERENCE_DATA")
    if not folder:
        pytest.skip("PGMLATENT_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def carcinoma_file():
    return Path(__file__).parents[1] / "models" / "carcinoma.csv"


@pytest.fixture
def carcinoma(carcinoma_file):
    return pd.read_csv(carcinoma_file)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
