"""Do the error bars hold? uv run python benchmarks/error_bars.py"""

from timing import verdict  # isort: skip

import joblib
import numpy as np
import pandas as pd
from problems import reference

from tests.discrete.problems import EXACT, annealed_problem, exact_problem

RUNS = {**dict.fromkeys(EXACT, 30), "carcinoma_2": 20, "carcinoma_3": 20, "carcinoma_4": 20}
RUNS["case_study_480"] = 20


def run(method: str, name: str, seed: int) -> dict:
    import timing  # noqa: F401  A worker process needs its settings too.

    if name in EXACT:
        network, data, truth = exact_problem(reference(), name)
    else:
        network, data, known = annealed_problem(reference(), name)
        truth = known["log_evidence"]
    found = network.evidence(
        data, method=method, random_seed=[*RUNS].index(name) * 1000 + seed, cores=1
    )
    return {
        "method": method,
        "problem": name,
        "error": found.log_evidence - truth,
        "std_error": found.std_error,
        "reliable": found.reliable,
    }


def summary(runs: pd.DataFrame) -> pd.Series:
    """The error of a reference value from a long run is not allowed for, so this is strict."""
    z = abs(runs.error / runs.std_error)
    return pd.Series(
        {
            "runs": len(runs),
            "reliable": runs.reliable.mean(),
            "covered": (z <= 2).mean(),
            "worst_z": z[runs.reliable].max(),
            "bias": runs.error.mean(),
            "rms_error": np.sqrt((runs.error**2).mean()),
            "std_error": runs.std_error.mean(),
            "worst_error": abs(runs.error).max(),
        }
    )


if __name__ == "__main__":
    for method in ("ais", "smc"):
        tasks = [joblib.delayed(run)(method, n, seed) for n in RUNS for seed in range(RUNS[n])]
        runs = pd.DataFrame(joblib.Parallel(n_jobs=-1)(tasks))
        table = runs.groupby("problem", sort=False).apply(summary)
        table.loc["all"] = summary(runs)
        print(table.round(3).to_string())
        verdict(f"{method}, share within two standard errors", table.covered["all"], least=0.9)
        verdict(f"{method}, worst reliable run in standard errors", table.worst_z["all"], most=5)
