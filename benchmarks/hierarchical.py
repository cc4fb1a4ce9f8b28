"""Recovery by models built on `pymc_likelihood`: uv run python benchmarks/hierarchical.py"""

from timing import IS_TINY, describe_machine, sized, verdict  # isort: skip

import logging
import time

import numpy as np
import pymc as pm

import pgmlatent as pgl
from tests import hierarchies

if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.ERROR)
    describe_machine()
    for build in (hierarchies.subjects, hierarchies.schools):
        start = time.process_time()
        model, truth = build(sized(12, 1), 200, np.random.default_rng(0))
        print(f"{build.__name__}: {len(model.observed_RVs)} tables")
        if IS_TINY:  # Sampling takes a minute to compile.
            continue
        trace = pm.sample(
            model=model, chains=2, cores=1, target_accept=0.9, random_seed=0, progressbar=False
        )
        errors = abs(hierarchies.errors_in_deviations(trace, truth))
        print(f"  {time.process_time() - start:.0f} CPU s to build, compile and sample")
        print(f"  {(errors < 1.96).sum()} of {len(errors)} values within 1.96 deviations")
        verdict("  the largest error, in deviations", errors.max(), most=3.5)
        print(" ", pgl.estimate_evidence(model, method="bridge", posterior=trace, random_seed=0))
