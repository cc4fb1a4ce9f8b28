"""Structural EM beside bnlearn's: uv run --group benchmark python benchmarks/structure.py

It needs an Rscript on the PATH that has bnlearn 5, such as conda-forge's r-bnlearn.
"""

from timing import IS_TINY, cpu_seconds, describe_machine, sized, verdict  # isort: skip

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from networks import disguised, published, with_blanks

import pgmlatent as pgl

N_ROWS, N_HELD_OUT = sized(5000, 100), sized(20_000, 100)

BNLEARN = """
suppressMessages(library(bnlearn))
paths <- commandArgs(TRUE)
data <- read.csv(paths[1], colClasses = "factor", na.strings = "")
set.seed(1)
seconds <- system.time(graph <- structural.em(data, maximize = "hc", fit = "bayes"))
write.csv(arcs(graph), paths[2], row.names = FALSE)
cat(seconds[["user.self"]] + seconds[["sys.self"]])
"""

type Edges = list[tuple[str, str]]
type Sampler = Callable[[pgl.DiscreteNetwork, int], pd.DataFrame]


def ours(data: pd.DataFrame) -> tuple[float, Edges]:
    seconds, fit = cpu_seconds(
        lambda: pgl.learn_structure(
            data, time_budget=sized(None, 0.5), random_seed=0, cores=1, progressbar=False
        )
    )
    return seconds, list(fit.graph.directed)


def bnlearn(data: pd.DataFrame) -> tuple[float, Edges]:
    if IS_TINY:  # CI has no R, so a graph without edges stands in.
        return np.nan, []
    with tempfile.TemporaryDirectory() as folder:
        script, table, arcs = (Path(folder, name) for name in ("em.R", "data.csv", "arcs.csv"))
        script.write_text(BNLEARN)
        data.to_csv(table, index=False)
        done = subprocess.run(["Rscript", script, table, arcs], stdout=subprocess.PIPE, check=True)
        return float(done.stdout), list(pd.read_csv(arcs).itertuples(index=False, name=None))


def at_random(network: pgl.DiscreteNetwork, seed: int) -> pd.DataFrame:
    return with_blanks(network, N_ROWS, 0.2, seed)


def by_other_columns(network: pgl.DiscreteNetwork, seed: int) -> pd.DataFrame:
    """A fifth of the columns are whole. Any other loses cells four times as often where one of
    those, a neighbour if it has one, is not in its commonest state. A fifth of all cells go."""
    data, rng = network.simulate(N_ROWS, random_seed=seed), np.random.default_rng([seed, 1])
    whole = list(rng.choice(data.columns, data.shape[1] // 5, replace=False))
    share = 0.2 * data.shape[1] / (data.shape[1] - len(whole))
    for name in data.columns.difference(whole):
        near = [column for column in whole if column in network.graph.markov_blanket(name)]
        cause = data[rng.choice(near or whole)]
        odds = np.where(cause == cause.mode()[0], 1, 4)
        data[name] = data[name].mask(rng.random(N_ROWS) < share * odds / odds.mean())
    return data


def study(name: str, sampler: Sampler, n_tables: int) -> pd.DataFrame:
    """Each graph is fitted in the same way, by its posterior mean, to score held-out rows."""
    rows = []
    for seed in range(sized(n_tables, 1)):
        network = disguised(published(name), seed)
        truth, data = network.graph, sampler(network, seed)
        held_out = network.simulate(N_HELD_OUT, random_seed=100 + seed)
        blank = truth.with_edges(remove=truth.directed)
        found = {"pgmlatent": ours(data), "bnlearn": bnlearn(data)}
        for tool, (seconds, edges) in {**found, "true graph": (np.nan, truth.directed)}.items():
            graph = blank.with_edges(add=edges)
            fit = pgl.DiscreteNetwork(graph).fit_variational(
                data, tol=sized(1e-3, 1e3), random_seed=0, cores=1
            )
            distance = graph.cpdag().hamming_distance(truth.cpdag())
            rows.append((tool, distance, seconds, fit.model.log_likelihood(held_out).mean()))
    table = pd.DataFrame(rows, columns=["tool", "distance", "seconds", "held_out"])
    by_tool = table.groupby("tool", sort=False)
    medians = by_tool.median().assign(distances=by_tool["distance"].agg(list))
    print(f"\n{name}, {sampler.__name__}\n{medians.round(3).to_string()}", flush=True)
    return medians


def alarm() -> None:
    medians = study("alarm", at_random, 5)
    verdict("median distance", medians.distance["pgmlatent"], most=14)
    share = medians.seconds["pgmlatent"] / medians.seconds["bnlearn"]
    verdict("share of bnlearn's time", share, most=0.25)


def others() -> None:
    study("child", at_random, 3)
    if not IS_TINY:  # It runs the same code as Child, and is slower.
        study("insurance", at_random, 3)
    study("alarm", by_other_columns, 3)


def latent_classes(n_columns: int, share: float, seed: int) -> pd.DataFrame:
    """1,000 rows of binary items from three classes, so that all the columns are dependent."""
    rng, n_rows = np.random.default_rng(seed), sized(1000, 50)
    chances = rng.uniform(0.1, 0.9, (3, n_columns))[rng.integers(3, size=n_rows)]
    data = pd.DataFrame(1.0 * (rng.random(chances.shape) < chances)).add_prefix("y")
    return data.mask(rng.random(data.shape) < share)


def wide() -> None:
    """This part needs no R. Times are medians over three tables."""
    widths = sized([10, 30, 100], [3, 6])
    for share in sized((0, 0.1, 0.2), (0.1,)):
        seconds = [
            np.median([ours(latent_classes(n, share, seed))[0] for seed in range(sized(3, 1))])
            for n in widths
        ]
        power = np.polyfit(np.log(widths), np.log(seconds), 1)[0]
        print(f"{share:.0%} blank, {widths} columns: {np.round(seconds, 2)} s, power {power:.2f}")


if __name__ == "__main__":
    describe_machine()
    ours(with_blanks(published("asia"), 100))  # Loads the compiled code.
    for part in (alarm, others, wide):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
