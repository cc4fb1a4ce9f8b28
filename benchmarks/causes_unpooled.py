"""The unpooled model of hidden causes: on real tables, on planted causes, and as cases grow."""

from timing import cpu_seconds, describe_machine, seconds_per_pass, sized, verdict  # isort: skip

import sys
from functools import partial

import numpy as np
import pandas as pd
from causes_held_out import LENGTH, TABLES, with_cells_held_out
from causes_problems import separated_links

import pgmlatent as pgl

MODEL = pgl.HiddenCauses(pooled=False)
MOST_LOSS = dict(zip(TABLES, (0.155, 0.340, 0.463), strict=True))


def copies(trace):
    """The mean number of causes in a draw that have the same signs as an earlier one."""
    links = trace.posterior.links.values
    draws = [draw[draw.any(axis=1)] for draw in links.reshape(-1, *links.shape[2:]).mT]
    return np.mean([len(draw) - len(np.unique(draw, axis=0)) for draw in draws])


def real_tables():
    for name in sized(TABLES, TABLES[:1]):
        seen, losses = with_cells_held_out(name)
        for model in (pgl.HiddenCauses(), MODEL):
            model.sample(seen, draws=10, tune=10)  # This loads the kernels.
        for seed in range(sized(3, 1)):
            (pooled_seconds, pooled), (seconds, trace) = (
                cpu_seconds(partial(model.sample, seen, random_seed=seed, **LENGTH))
                for model in (pgl.HiddenCauses(), MODEL)
            )
            summary = MODEL.summarize(trace, seen, random_seed=0)
            print(
                f"  seed {seed}: {seconds:.0f} CPU s; causes by chain "
                f"{trace.posterior.n_causes.mean('draw').values.round(1)}, {len(summary.agreed)} "
                f"in every chain; copies {copies(trace):.2f}, and {copies(pooled):.2f} if pooled; "
                f"error of a row's log-likelihood {trace.log_likelihood.standard_error:.3f}"
            )
            verdict("    times the pooled model's time", seconds / pooled_seconds, most=20)
            verdict("    log loss", losses(summary.missing).mean(), most=MOST_LOSS[name])
            if name == "soybean_signs":
                print(f"    R-hat of the count: {summary.r_hat:.2f}")
            else:
                verdict("    R-hat of the count", summary.r_hat, most=1.05)


def planted(n_cases, rng):
    """20 signs, and six causes whose activities rise by equal factors from 0.02 to 0.4."""
    links = separated_links(20, 6, rng)
    strengths = links * rng.uniform(0.5, 0.95, links.shape)
    is_active = rng.random((n_cases, 6)) < np.geomspace(0.02, 0.4, 6)
    absent = 0.99 * np.exp(is_active @ np.log1p(-strengths.T))
    return pd.DataFrame(rng.random(absent.shape) > absent)


def recovery():
    modes = {True: [], False: []}
    options = sized({"draws": 250}, LENGTH) | {"chains": 2, "log_likelihood": False}
    for seed in range(sized(20, 1)):
        data = planted(sized(600, 30), np.random.default_rng(seed))
        for pooled, found in modes.items():
            trace = pgl.HiddenCauses(pooled=pooled).sample(data, random_seed=seed, **options)
            found.append(int(np.bincount(trace.posterior.n_shared_causes.values.ravel()).argmax()))
    print(f"modal counts: {modes[False]}\n  if pooled: {modes[True]}")
    verdict("tables with a modal count of 6", modes[False].count(6), least=17)


def seconds_a_sweep(n_cases):
    data, counts = planted(n_cases, np.random.default_rng(0)), []

    def run(draws):
        options = {"tune": sized(40, 2), "chains": 1, "log_likelihood": False, "random_seed": 0}
        counts.append(float(MODEL.sample(data, draws=draws, **options).posterior.n_causes.mean()))

    seconds = seconds_per_pass(run, 2, 2 + sized(1_200_000, 200) // n_cases, repeats=2)
    print(
        f"20 signs, {n_cases:,} cases: {seconds * 1e3:.3g} ms a sweep, at {counts[-1]:.1f} causes"
    )
    return seconds


def growth():
    per_case = [seconds_a_sweep(n) / n for n in sized((600, 6000, 60_000), (20, 40, 80))]
    ratio = per_case[2] / per_case[1]
    verdict("time for a case among 60,000, over that among 6,000", ratio, most=1.5)


if __name__ == "__main__":
    describe_machine()
    for part in (real_tables, recovery, growth):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
