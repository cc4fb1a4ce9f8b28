"""The posterior over graphs: uv run --group benchmark python benchmarks/graph_posterior.py

Name any of calibration, child, alarm, completions, gadget and real to run only those. The last
two need PGMLATENT_REFERENCE_DATA.
"""

from timing import IS_TINY, cpu_seconds, describe_machine, sized, verdict  # isort: skip

import importlib.util
import sys
from unittest.mock import patch

import networkx as nx
import numpy as np
import pandas as pd
from networks import disguised, published, with_blanks
from problems import reference

import pgmlatent as pgl
from pgmlatent.structure.posterior import discrete

QUIET = {"random_seed": 0, "cores": 1, "progressbar": False}
SHORT = sized({}, {"draws": 10, "tune": 10, "chains": 2})
N_NODES, N_ROWS = sized(10, 3), 200


def prior_graph(rng: np.random.Generator) -> np.ndarray:
    """Edges are drawn independently at the default odds, until they form no cycle."""
    while True:
        arrows = rng.random((N_NODES, N_NODES)) < 1 / (N_NODES + 1)
        np.fill_diagonal(arrows, False)
        if nx.is_directed_acyclic_graph(nx.DiGraph(arrows)):
            return arrows


def prior_table(arrows: np.ndarray, score: str, rng: np.random.Generator) -> pd.DataFrame:
    """The parameters are drawn from the score's prior, and a fifth of the cells are then lost."""
    sizes, strength = rng.integers(2, 4, N_NODES), 100 ** rng.random()
    cells = np.zeros((N_ROWS, N_NODES), float if score == "bge" else int)
    for node in nx.topological_sort(nx.DiGraph(arrows)):
        parents = np.flatnonzero(arrows[:, node])
        if score == "bge":
            deviation = np.sqrt(0.25 / rng.gamma((3 + len(parents)) / 2))
            slopes = np.sqrt(2) * rng.normal(size=len(parents))
            errors = rng.normal(rng.normal(), size=N_ROWS)
            cells[:, node] = deviation * (cells[:, parents] @ slopes + errors)
            continue
        shape = sizes[[*parents, node]]
        concentration = 1 if score == "k2" else strength / shape.prod()
        table = rng.dirichlet(np.full(shape[-1], concentration), shape[:-1])
        limits = table.cumsum(axis=-1)[tuple(cells[:, parents].T)][..., :-1]
        cells[:, node] = (rng.random((N_ROWS, 1)) > limits).sum(axis=1)
    data = pd.DataFrame(cells)
    if score != "bge":
        data = data.astype({n: pd.CategoricalDtype(range(size)) for n, size in enumerate(sizes)})
    return data.mask(rng.random(data.shape) < 0.2).add_prefix("x")


def calibration() -> None:
    """A bin is well filled if its share of true pairs has a standard error of 0.025 or less."""
    parts, upper = {}, np.triu_indices(N_NODES, 1)
    for number, score in enumerate(("auto", "k2", "bge")):
        rows = []
        for seed in range(sized(200, 1)):
            rng = np.random.default_rng([seed, number])
            arrows = prior_graph(rng)
            found = pgl.sample_structures(
                prior_table(arrows, score, rng),
                score=score,
                standardize=False,
                **{
                    "draws": 250,
                    "tune": 300,
                    "chains": 2,
                    "thin": 4,
                    **SHORT,
                    **QUIET,
                    "random_seed": seed,
                },
            )
            stated = found.adjacency_probability.to_numpy()[upper]
            rows.append(pd.DataFrame({"stated": stated, "true": (arrows | arrows.T)[upper]}))
        parts[score] = pd.concat(rows)
    for score, pairs in (parts | {"all three": pd.concat(parts)}).items():
        bins = pairs.groupby((10 * pairs.stated).astype(int).clip(upper=9))
        table = bins.mean().assign(pairs=bins.size())
        table["std_error"] = np.sqrt(table.stated * (1 - table.stated) / table.pairs)
        gaps = (table.true - table.stated).abs()
        print(f"\n{score}\n{table.assign(z=gaps / table.std_error).round(3).to_string()}")
        verdict("largest gap of a well-filled bin", gaps[table.std_error <= 0.025].max(), most=0.05)


def brier(probabilities: pd.Series, truth: pgl.Graph) -> float:
    """The sum over pairs of nodes of the squared error of the probability that they are joined."""
    stated = {frozenset(pair): share for pair, share in probabilities.items() if len({*pair}) > 1}
    joined = set(map(frozenset, truth.directed))
    return sum((stated.get(pair, 0) - (pair in joined)) ** 2 for pair in joined | set(stated))


def against_the_bootstrap(name: str, n_tables: int) -> pd.DataFrame:
    """The single best graph is the search's, with its posterior mean tables under Dirichlet(1)."""
    rows = []
    for seed in range(sized(n_tables, 1)):
        network = disguised(published(sized(name, "asia")), seed)
        data = with_blanks(network, sized(1000, 200), 0.2, seed)
        held_out = network.simulate(sized(10_000, 10), random_seed=100 + seed)
        seconds, found = cpu_seconds(lambda d=data: pgl.sample_structures(d, **SHORT, **QUIET))
        of_bootstrap, fit = cpu_seconds(
            lambda d=data: pgl.learn_structure(d, bootstrap=sized(100, 1), **QUIET)
        )
        best = fit.model.fit_variational(data, restarts=1, **QUIET).model
        rows.append(
            {
                "brier": brier(found.adjacency_probability.stack(), network.graph),
                "bootstrap_brier": brier(fit.edge_support.support, network.graph),
                "seconds": seconds,
                "bootstrap_seconds": of_bootstrap,
                "held_out": found.log_likelihood(held_out).mean(),
                "best_held_out": best.log_likelihood(held_out).mean(),
                "spread": found.edges.spread.max(),
            }
        )
    table = pd.DataFrame(rows)
    print(f"\n{name}\n{table.round(3).to_string()}")
    verdict("Brier score over the bootstrap's", (table.brier / table.bootstrap_brier).max(), most=1)
    verdict("time over the bootstrap's", (table.seconds / table.bootstrap_seconds).max(), most=1)
    verdict(
        "held-out loss over the best graph's", (table.held_out / table.best_held_out).max(), most=1
    )
    return table


def child() -> None:
    verdict("spread of the chains", against_the_bootstrap("child", 3).spread.max(), most=0.15)


def alarm() -> None:
    against_the_bootstrap("alarm", 2)


def completions() -> None:
    """How much the chains disagree if no update sums blanks out, on 2,000 rows of Child."""
    network = published(sized("child", "asia"))
    for share in sized((0.2, 0.45), (0.2,)):
        data = with_blanks(network, sized(2000, 200), share)
        for summed in (0.0, discrete.SUMMED_SHARE):
            with patch.object(discrete, "SUMMED_SHARE", summed):
                seconds, found = cpu_seconds(
                    lambda d=data: pgl.sample_structures(d, **{"thin": 2, **SHORT, **QUIET})
                )
            spreads = found.edges.spread
            print(
                f"{share:.0%} blank, {summed:.0%} summed: {seconds:.0f} s, spreads of "
                f"{spreads.max():.2f} at most and {spreads.sum():.2f} in all"
            )


def gadget() -> None:
    """Four runs of sumu's partition MCMC, with its README's settings, on a table without blanks."""
    if IS_TINY or not importlib.util.find_spec("sumu"):
        print("  sumu is not run; add --with sumu to uv run")
        return
    import sumu

    data = pd.read_csv(reference() / "tables" / "bfi.csv").iloc[:, :15].dropna()
    table = sumu.Data(((data - data.mean()) / data.std()).to_numpy(), discrete=False)
    settings = {"scoref": "bge", "max_id": -1, "K": 14, "d": 3, "tolerance": 2**-32}
    settings |= {"cp_algo": "greedy-lite", "mc3_chains": 16, "thinning": 10}
    settings |= {"burn_in": 10_000, "iterations": 10_000}
    seconds, runs = cpu_seconds(
        lambda: [sumu.Gadget(data=table, **settings).sample()[0] for _ in range(4)]
    )
    shares = np.zeros((4, 15, 15))
    for of_run, graphs in zip(shares, runs, strict=True):
        for node, *parents in (family for graph in graphs for family in graph):
            of_run[list(parents[0]) if parents else [], node] += 1 / len(graphs)
    print(f"sumu: {seconds:.0f} s, spread {np.ptp(shares + shares.mT, axis=0).max():.2f}")
    seconds, found = cpu_seconds(lambda: pgl.sample_structures(data, score="bge", **QUIET))
    print(f"pgmlatent: {seconds:.0f} s, spread {found.edges.spread.max():.2f}")


def real() -> None:
    tables = {"house_votes": "auto", "spect_heart": "auto", "soybean_signs": "auto", "bfi": "bge"}
    for name, score in tables.items():
        data = pd.read_csv(reference() / "tables" / f"{name}.csv").iloc[:, : sized(25, 3)]
        seconds, found = cpu_seconds(
            lambda d=data, s=score: pgl.sample_structures(d, score=s, **SHORT, **QUIET)
        )
        print(
            f"{name} {data.shape}, {data.isna().mean(axis=None):.1%} blank: {seconds:.0f} s, "
            f"{found.temperatures} temperatures, spread {found.edges.spread.max():.2f}",
            flush=True,
        )


if __name__ == "__main__":
    describe_machine()
    if not IS_TINY:  # This loads the compiled code.
        pgl.sample_structures(with_blanks(published("asia"), 100), draws=10, tune=10, **QUIET)
    for part in (calibration, child, alarm, completions, gadget, real):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
