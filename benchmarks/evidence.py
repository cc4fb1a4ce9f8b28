"""Speed beside PyMC's SMC: uv run --group benchmark python benchmarks/evidence.py"""

from timing import IS_TINY, cpu_seconds, describe_machine, sized, verdict  # isort: skip

import logging

import numpy as np
import pymc as pm
from problems import MODELS, SIZES, reference

import pgmlatent as pgl
from tests.discrete.problems import annealed_problem

SEEDS = {"ais": sized(30, 1), "smc": sized(10, 1)}


def against_stock_smc() -> None:
    network, data, known = annealed_problem(reference(), "case_study_480")
    model, truth = network.to_pymc(data), known["log_evidence"]

    def stock(**options: int) -> list[float]:
        trace = pm.sample_smc(model=model, cores=1, random_seed=0, progressbar=False, **options)
        stages = np.ravel(trace.sample_stats["log_marginal_likelihood"])
        return [value for stage in stages for value in np.ravel(stage) if not np.isnan(value)]

    peer, values = 1.0, [truth]
    if not IS_TINY:  # PyMC's SMC takes tens of seconds to compile.
        stock(draws=50, chains=2)
        peer, values = cpu_seconds(lambda: stock(chains=4))
    print(f"  pm.sample_smc, 4 chains: {peer:.1f} s, off by {np.mean(values) - truth:.1f}")

    for method, least in [("ais", 30), ("smc", 2)]:
        options = {"method": method, "cores": 1, "target_error": 0.3 if method == "ais" else 0.25}
        network.evidence(data.head(5), **options)
        runs = [
            cpu_seconds(lambda s=seed, o=options: network.evidence(data, random_seed=s, **o))
            for seed in range(SEEDS[method])
        ]
        seconds = np.mean([elapsed for elapsed, _ in runs])
        stated = np.mean([found.std_error for _, found in runs])
        actual = np.sqrt(np.mean([(found.log_evidence - truth) ** 2 for _, found in runs]))
        print(f"  {method}: {seconds:.2f} s; standard error {stated:.2f}, actual {actual:.2f}")
        verdict(f"{method}, times faster than pm.sample_smc", peer / seconds, least=least)

    whole = annealed_problem(reference(), "case_study_10240")[1]
    options = {"methods": ["bic", "cs", "vb"], "restarts": 3, "cores": 1, "random_seed": 0}
    seconds, _ = cpu_seconds(
        lambda: [pgl.compare(MODELS, whole.head(n) - 1, **options) for n in sized(SIZES, SIZES[:1])]
    )
    print(f"  BIC, CS and VB of {len(MODELS) * len(SIZES):,} structures and sizes: {seconds:.1f} s")
    verdict("All those scores, times the one SMC run", seconds / peer, most=1)


if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.ERROR)
    describe_machine()
    against_stock_smc()
