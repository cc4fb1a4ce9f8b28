import numpy as np
import pytest

import pgmlatent as pgl
from tests.causes import oracles

# The second cause is nested in the first, and the third overlaps it.
LINKS = np.array([[1, 1, 1, 1, 1, 0, 0, 0], [0, 1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1, 0, 0]])


@pytest.fixture(scope="session")
def planted():
    """The links, the activations and the table."""
    activations, signs = oracles.cases(
        LINKS, (1, 0.9, 0.01, 0.15), 600, np.random.default_rng(0), blank=0.1
    )
    return LINKS, activations, oracles.table(signs)


@pytest.fixture
def data(planted):
    return planted[2].copy()


@pytest.fixture(scope="session")
def trace(planted):
    return pgl.HiddenCauses().sample(planted[2], random_seed=0)
