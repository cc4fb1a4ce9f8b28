"""Mixed networks beside StepMix and poLCA: uv run --group benchmark python benchmarks/mixed.py

poLCA is run by the Rscript on the path, or by the one that the variable RSCRIPT names.
"""

from timing import best_seconds, describe_machine, rscript_with, seconds_per_pass, sized, verdict  # isort: skip

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pgmlatent as pgl

RESTARTS = sized(10, 2)
POLCA = """
suppressMessages(library(poLCA))
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1])
formula <- as.formula(paste0("cbind(", paste0("q", 0:11, collapse = ","), ") ~ u0 + u1 + u2"))
set.seed(0)
seconds <- system.time(fit <- poLCA(formula, data, nrep = as.integer(arguments[2]),
                                    nclass = as.integer(arguments[3]),
                                    tol = 1e-6, maxiter = 5000, verbose = FALSE))
cat(seconds[["elapsed"]], format(fit$llik, digits = 12))
"""


def answers(
    classes: np.ndarray, n_items: int, rng: np.random.Generator, concentration: float = 1
) -> pd.DataFrame:
    """Items with the answers 1 to 3. A larger concentration makes the classes more alike."""
    tables = rng.dirichlet(np.full(3, concentration), (classes.max() + 1, n_items))
    bounds = tables.cumsum(axis=-1)[classes]
    codes = (rng.random((len(classes), n_items, 1)) > bounds[..., :2]).sum(axis=-1)
    return pd.DataFrame(1 + codes).add_prefix("q")


def measurements(classes: np.ndarray, n_items: int, rng: np.random.Generator) -> pd.DataFrame:
    means = 0.7 * rng.normal(size=(classes.max() + 1, n_items))
    return pd.DataFrame(rng.normal(means[classes])).add_prefix("x")


def with_predictors(n: int, rng: np.random.Generator, concentration: float = 1) -> pd.DataFrame:
    predictors = rng.normal(size=(n, 3))
    classes = (0.6 * predictors @ rng.normal(size=(3, 3)) + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return answers(classes, 12, rng, concentration).join(pd.DataFrame(predictors).add_prefix("u"))


def against_stepmix() -> None:
    from stepmix import StepMix

    rng = np.random.default_rng(0)
    classes = rng.integers(5, size=sized(100_000, 500))
    data = answers(classes, 10, rng).join(measurements(classes, 10, rng))
    data = data.mask(rng.random(data.shape) < 0.1)
    model = pgl.latent_class(data.columns, 5, continuous=data.columns[10:])

    def ours(n: int) -> None:
        options = {"restarts": 1, "tol": 0, "cores": 1, "standard_errors": "skip"}
        model.fit(data, max_iter=n, random_seed=0, **options)

    # StepMix is faster on one-hot columns than on codes, so it gets those.
    codes = data.iloc[:, :10].to_numpy()[..., None]
    one_hot = np.where(np.isnan(codes), np.nan, codes == [1, 2, 3]).reshape(len(data), -1)
    cells = np.hstack([one_hot, data.iloc[:, 10:]])
    layout = {"integer_codes": False, "max_n_outcomes": 3, "total_outcomes": 30}

    def peer(n: int) -> None:
        parts = {
            "answers": {"model": "categorical_nan", "n_columns": 30, **layout},
            "measurements": {"model": "gaussian_diag_nan", "n_columns": 10},
        }
        options = {"abs_tol": 0, "rel_tol": 0, "verbose": 0, "progress_bar": 0, "random_state": 0}
        assert StepMix(5, measurement=parts, max_iter=n, **options).fit(cells).n_iter_ == n

    ours(1)
    our_pass, peer_pass = seconds_per_pass(ours, 1, 101), seconds_per_pass(peer, 2, 12)
    print(f"  a pass: pgmlatent {our_pass * 1e3:.1f} ms, StepMix {peer_pass * 1e3:.1f} ms")
    verdict("Mixed items, times faster than StepMix", peer_pass / our_pass, least=8)


def against_polca(concentration: float, n_classes: int) -> None:
    """The table has three classes. Both programs compute their default standard errors."""
    data = with_predictors(sized(2000, 200), np.random.default_rng(0), concentration)
    model = pgl.latent_class(data.columns[:12], n_classes, predictors=data.columns[12:])

    def fit() -> pgl.Fit:
        return model.fit(data, restarts=RESTARTS, tol=1e-6, cores=1, random_seed=0)

    found, seconds = fit(), best_seconds(fit)
    print(f"  {n_classes} classes, entropy {found.measures['entropy']:.2f}")
    print(f"  pgmlatent: {seconds:.3f} s, log-likelihood {found.log_likelihood:.3f}")
    if (program := rscript_with("poLCA")) is None:
        return
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(table := Path(folder, "table.csv"), index=False)
        (script := Path(folder, "fit.R")).write_text(POLCA)
        command = [program, script, table, str(RESTARTS), str(n_classes)]
        runs = [subprocess.check_output(command, text=True).split()[-2:] for _ in range(3)]
    peer, reached = min(np.array(runs, dtype=float).tolist())
    print(f"  poLCA: {peer:.3f} s, log-likelihood {reached:.3f}")
    verdict("Latent class regression, times faster than poLCA", peer / seconds, least=10)


def numbers_of_classes() -> None:
    """Each table has three classes. The comparisons have their defaults, and use every core."""
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=sized(2000, 100))
    mixed = answers(classes, 6, rng).join(measurements(classes, 4, rng))
    mixed = mixed.assign(k=rng.poisson(1 + classes)).mask(rng.random((len(mixed), 11)) < 0.1)
    survey = with_predictors(len(classes), rng)
    problems = {
        "mixed items": (mixed, mixed.columns, {"continuous": mixed.columns[6:10], "counts": "k"}),
        "predictors": (survey, survey.columns[:12], {"predictors": survey.columns[12:]}),
    }
    for name, (data, items, options) in problems.items():
        models = {k: pgl.latent_class(items, k, **options) for k in range(2, sized(6, 4))}
        start = time.perf_counter()
        budget = sized(120, 3)
        result = pgl.compare(models, data, time_budget=budget, random_seed=0, progressbar=False)
        print(f"{name}: {time.perf_counter() - start:.0f} s\n{result}")


def three_step_intervals() -> None:
    """Two classes behind six binary items, and an outcome whose means are 0 and 1."""
    rng, samples = np.random.default_rng(0), sized(200, 2)
    model = pgl.latent_class([*"abcdef"], 2)
    settings = [(c, b) for c in ("ml", "bch") for b in (sized(50, 20), 0)]
    hits, entropies = {setting: [] for setting in settings}, []
    for _ in range(samples):
        classes = rng.random(1000) < 0.35
        data = pd.DataFrame(
            rng.random((1000, 6)) < 0.28 + 0.44 * classes[:, None], columns=[*"abcdef"]
        )
        data["y"] = rng.normal(classes)
        fit = model.fit(data, restarts=5, random_seed=rng)
        entropies.append(fit.measures["entropy"])
        truth = np.argsort(fit.model.tables["a"].values[:, 1]).argsort()
        for correction, count in settings:
            found = fit.three_step(
                data,
                "y",
                correction=correction,
                bootstrap=count,
                random_seed=rng,
                progressbar=False,
            )
            means = found.parameters.xs("mean", level="y")
            hits[correction, count].append((means["lower"] < truth) & (truth < means["upper"]))
    print(f"  three steps, {samples} samples, mean entropy {np.mean(entropies):.2f}")
    for (correction, count), covered in hits.items():
        what, rate = f"{correction}, bootstrap={count}, per cent covered", 100 * np.mean(covered)
        if count:
            verdict(what, rate, least=93, most=97)
        else:
            print(f"{what}: {rate:.1f}")


if __name__ == "__main__":
    describe_machine()
    against_stepmix()
    for problem in ((1, 3), (5, 3), (1, 4)):
        against_polca(*problem)
    numbers_of_classes()
    three_step_intervals()
