import os
import subprocess
import sys

import pytest

CHAIN = """
from tests.families import FAMILIES
family = FAMILIES["gaussian"]
trace = family.model.sample(family.data, draws=20, tune=20, chains=1, random_seed=0)
print(trace["posterior"]["coefficients"].values.tolist())
"""


@pytest.mark.slow
def test_a_chain_is_the_same_newly_compiled_and_read_from_the_cache(tmp_path, pytestconfig):
    own = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", CHAIN], env=own, cwd=pytestconfig.rootpath)
        for _ in range(2)
    )
    assert any(tmp_path.rglob("*.nbc"))
    assert first == second
