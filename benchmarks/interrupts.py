"""How soon Ctrl-C stops each long call: uv run python benchmarks/interrupts.py [name ...]"""

from timing import IS_TINY, describe_machine, sized, verdict  # isort: skip

import signal
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import psutil

import pgmlatent as pgl

ENDLESS = {"max_iter": 10**7, "tol": 0, "random_seed": 0}
rng = np.random.default_rng(0)
cells = rng.normal(size=(200_000, 3)) @ rng.normal(size=(3, 12)) + rng.normal(size=(200_000, 12))
NUMBERS = pd.DataFrame(cells, columns=list("abcdefghijkl")).mask(rng.random(cells.shape) < 0.2)
STATES = NUMBERS.apply(lambda column: pd.qcut(column, 3, labels=False))
SIGNS = (NUMBERS > 1).astype(float).where(NUMBERS.notna())
MODELS = {
    "discrete": (pgl.latent_class(list(STATES), 6), STATES),
    "gaussian": (pgl.GaussianNetwork("F [latent]; F -> {a b c d e f g h i j k l}"), NUMBERS),
    "hidden Markov": (pgl.HiddenMarkovModel(6), STATES),
    "state space": (pgl.StateSpaceModel(3), NUMBERS[:50_000]),
    "mixture": (pgl.GaussianMixture(6), NUMBERS),
    "process": (pgl.DirichletProcessMixture(), NUMBERS),
    "factors": (pgl.FactorAnalysis(3), NUMBERS),
    "Markov network": (pgl.MarkovNetwork("H [latent, states=4]; H -- {a b c d e f g h}"), STATES),
    "conditional field": (pgl.ConditionalRandomField("a"), STATES.fillna(0)),
    "causes": (pgl.HiddenCauses(), SIGNS[:50_000]),
}


def calls() -> dict[str, Callable[[], object]]:
    found: dict[str, Callable[[], object]] = {}
    for name, (model, data) in MODELS.items():
        brief = {} if name == "causes" else {"log_likelihood": False}
        for verb, rows, options in (
            ("fit", data, ENDLESS),
            ("fit_variational", data, ENDLESS),
            ("sample", data[:20_000], {"tune": 10**7, **brief}),
            ("evidence", data[:2000], {"target_error": 1e-4, "time_budget": 1e4}),
        ):
            if hasattr(model, verb):
                found[f"{name} {verb}"] = partial(getattr(model, verb), rows, **options)
    net, few = pgl.latent_class(list("abcd"), 2), STATES[:500]
    many = {k: pgl.latent_class(list(STATES), k) for k in range(2, 12)}
    scene = pgl.simulate_sightings(n_cameras=60, steps=8000, random_seed=0)
    return found | {
        "nuts": partial(net.sample, few, method="nuts", tune=10**6),
        "smc": partial(net.evidence, few, method="smc", target_error=1e-4),
        "compare": partial(pgl.compare, many, STATES[:5000], target_error=0.01),
        "structure": partial(pgl.learn_structure, STATES[:50_000], max_latent=1, bootstrap=50),
        "Gaussian structure": partial(
            pgl.learn_structure, NUMBERS, family="gaussian", bootstrap=50
        ),
        "graphs": partial(pgl.sample_structures, STATES[:5000], draws=10**5),
        "Gaussian graphs": partial(pgl.sample_structures, NUMBERS[:50_000], score="bge", thin=1000),
        "cameras": partial(pgl.localize_and_track, scene.sightings),
    }


def cpu_seconds() -> float:
    """Of this process and its workers."""
    process = psutil.Process()
    return sum(sum(one.cpu_times()[:2]) for one in (process, *process.children(recursive=True)))


def seconds_to_stop(call: Callable[[], object], after: float) -> float:
    """From the signal until the call has raised and no thread or worker is busy.

    The signal is repeated every ten seconds, in case one is lost.
    """
    due = time.perf_counter() + after
    signal.setitimer(signal.ITIMER_REAL, after, 10)
    try:
        call()
        raise RuntimeError("The call ended before it was interrupted.")
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
    while True:
        before, now = cpu_seconds(), time.perf_counter()
        time.sleep(0.1)
        if cpu_seconds() - before < 0.03:
            return now - due


if __name__ == "__main__":
    describe_machine()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    for name, call in calls().items():
        if IS_TINY and name in ("nuts", "smc"):  # They take tens of seconds to compile.
            continue
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            # The first try lets it compile, and is not counted.
            waits = (30, 4, 15) if name in ("nuts", "smc") else sized((3, 1, 2), (0.2, 0.1))
            verdict(name, max([seconds_to_stop(call, after) for after in waits][1:]), most=2)
