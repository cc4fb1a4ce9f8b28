"""The waits for compiling, beside a release's: uv run --group benchmark python benchmarks/waits.py

Each figure comes from a new process, and is in CPU time. The two versions run together on one core,
so that they meet the same state of the machine. The release is taken from the repository's history.
"""

from timing import IS_TINY, ROOT, describe_machine, verdict  # isort: skip

import ctypes
import io
import json
import os
import queue
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

RELEASE = "e3e8c2a"
SAMPLED = [
    *("discrete", "gaussian", "hidden_markov", "state_space", "mixture", "factors"),
    *("markov_network", "conditional", "causes"),
]
COMPILED = ["four_nodes", "alarm", "gaussian"]
CORES = queue.SimpleQueue()


def problem(name: str):
    """The small problems are those of the tests, which the release has too."""
    if name in ("alarm", "four_nodes"):
        from networks import alarm, with_blanks

        import pgmlatent as pgl

        tables = {
            "A": [0.5, 0.5],
            **dict.fromkeys("BC", np.eye(2) / 2 + 0.25),
            "D": np.full((2, 2, 2), 0.5),
        }
        small = pgl.DiscreteNetwork("A -> {B C}; {B C} -> D", tables=tables)
        network = alarm() if name == "alarm" else small
        return network, with_blanks(network, 1000)
    from tests.families import FAMILIES

    return FAMILIES[name].model, FAMILIES[name].data


def time_sample(name: str, method: str) -> list[float]:
    model, data = problem(name)
    options = {"method": method} if method == "nuts" else {}
    start = time.process_time()
    model.sample(data, draws=50, tune=50, cores=1, random_seed=0, **options)
    return [time.process_time() - start]


def time_nutpie(name: str) -> list[float]:
    """Return the seconds to build and compile a model, and then those of one gradient."""
    import nutpie
    import pymc  # noqa: F401  Importing it is no part of the wait.

    model, data = problem(name)
    start = time.process_time()
    compiled = nutpie.compile_pymc_model(model.to_pymc(data))
    seconds = time.process_time() - start

    vectors = [np.full(compiled.n_dim, 0.1), np.empty(compiled.n_dim), np.empty(1)]
    pointers = [vector.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for vector in vectors]
    arguments = (compiled.n_dim, *pointers, compiled.user_data.ctypes.data)
    gradient = compiled.compiled_logp_func.ctypes
    wait_for_the_other_version()
    start, end, count = time.process_time(), time.monotonic() + 5, 0
    while time.monotonic() < end:
        count += len([gradient(*arguments) for _ in range(10)])
    return [seconds, (time.process_time() - start) / count]


def wait_for_the_other_version() -> None:
    print(flush=True)
    input()


def in_new_processes(roots: list[Path], cache: str, *job: str) -> list[list[float]]:
    """Run a job on each version. A `cache` folder that does not exist yet means a first run."""
    core, processes = CORES.get(), []
    for position, root in enumerate(roots):
        settings = {
            "NUMBA_CACHE_DIR": f"{cache}/{position}/numba",
            "PYTENSOR_FLAGS": f"base_compiledir={cache}/{position}/pytensor",
            "PYTHONDONTWRITEBYTECODE": "",
        }
        command = ["taskset", "-c", str(core), sys.executable, __file__, str(root), *job]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, env=os.environ | settings, **pipes))
    if job[0] == "nutpie":  # The gradients are timed over the same seconds.
        for process in processes:
            process.stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
    figures = [json.loads(process.communicate()[0]) for process in processes]
    CORES.put(core)
    return figures


def report(what: str, figures: list[float], most: float = 0.5) -> None:
    print(f"  {what}: " + "; at the release ".join(f"{figure:.3g}" for figure in figures))
    if figures[1:]:
        verdict(f"{what}, times the release", figures[0] / figures[1], most=most)


def main(scratch: str) -> None:
    roots = [ROOT]
    if not IS_TINY:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(f"{scratch}/release", filter="data")
        roots.append(Path(scratch, "release"))
        in_new_processes(roots, f"{scratch}/imports", "import")  # This writes the bytecode.

    def first_sample(name: str, method: str = "default") -> None:
        found = in_new_processes(roots, f"{scratch}/{name}_{method}", "sample", name, method)
        report(f"seconds for a first sample, {name}, {method}", [figures[0] for figures in found])

    def compiling(name: str) -> list[float]:
        seconds = []
        for state in ("empty", "full"):
            found = in_new_processes(roots, f"{scratch}/nutpie_{name}", "nutpie", name)
            report(f"seconds to compile for nutpie, {name}, {state} caches", [f[0] for f in found])
            seconds.append(found[0][0])
        report(f"microseconds a gradient, {name}", [1e6 * f[1] for f in found], most=1.2)
        return seconds

    if IS_TINY:
        first_sample("factors")
        return
    with ThreadPoolExecutor(CORES.qsize()) as pool:
        nuts = pool.submit(first_sample, "discrete", "nuts")
        small, alarm, *_ = pool.map(compiling, COMPILED)
        for state, ratio in zip(("empty", "full"), np.divide(alarm, small), strict=True):
            verdict(f"ALARM, times the small network, {state} caches", ratio, most=2)
        nuts.result()
        list(pool.map(first_sample, SAMPLED))


if __name__ == "__main__":
    if sys.argv[1:]:
        root, job, *arguments = sys.argv[1:]
        sys.path.insert(0, root)
        jobs = {
            "sample": time_sample,
            "nutpie": time_nutpie,
            "import": lambda: [len(problem("discrete"))],
        }
        print(json.dumps(jobs[job](*arguments)))
    else:
        describe_machine()
        for free in os.sched_getaffinity(0):
            CORES.put(free)
        with tempfile.TemporaryDirectory() as folder:
            main(folder)
