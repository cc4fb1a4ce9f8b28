"""On a real Dask cluster: two worker processes, on loopback."""

import json
import os
import time
from concurrent.futures import CancelledError
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import pgmlatent as pgl
from pgmlatent.cli import main
from pgmlatent.core.parallel import Workers, checkpoint
from tests.faults import Rigged, Tracked, die
from tests.structure.posterior_oracles import sample, small_table
from tests.structure.problems import learn, noisy_sums, with_blanks

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::pgmlatent.ModelWarning")]

CLASSES = {f"k={k}": pgl.latent_class(list("ABCDEFG"), k) for k in range(1, 7)}
QUICK = {"weights": "count", "methods": ["bic", "vb"], "restarts": 2, "random_seed": 0}
LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # Or it takes port 8787 regardless.
}


@pytest.fixture(scope="module")
def started():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=60, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def scheduler(started):
    started.wait_for_workers(2, timeout=60)
    return started.cluster.scheduler


@pytest.fixture
def client(started, scheduler):
    with joblib.parallel_config(backend="dask", client=started):
        yield started


def mapped(task, items, **options):
    return Workers().map(task, items, title="Test", seconds=0, **options)


def same_tables(first, second):
    pd.testing.assert_frame_equal(first.table, second.table, check_exact=True)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("family", ["discrete", "gaussian"])
def test_restarts_are_those_of_one_core(client, scheduler, carcinoma, family):
    model = CLASSES["k=3"]
    if family == "gaussian":
        model = pgl.GaussianNetwork("f [latent]; f -> {A B C D}")
    fit = partial(model.fit, carcinoma, weights="count", restarts=6, random_seed=0)
    here, before = fit(cores=1), scheduler.n_tasks
    there = fit()
    assert scheduler.n_tasks - before >= 6
    np.testing.assert_array_equal(there.restart_values, here.restart_values)
    pd.testing.assert_frame_equal(there.parameters, here.parameters, check_exact=True)


def test_annealing_chains_are_those_of_one_core(client, scheduler, carcinoma):
    options = {"weights": "count", "method": "ais", "target_error": 0.5, "random_seed": 0}
    here, before = CLASSES["k=2"].evidence(carcinoma, cores=1, **options), scheduler.n_tasks
    there = CLASSES["k=2"].evidence(carcinoma, **options)
    assert scheduler.n_tasks - before >= 16
    assert (there.log_evidence, there.std_error) == (here.log_evidence, here.std_error)


def test_a_comparison_is_that_of_one_core(client, scheduler, carcinoma):
    options = {**QUICK, "methods": None, "shortlist": 2, "target_error": 0.5}
    here, before = pgl.compare(CLASSES, carcinoma, cores=1, **options), scheduler.n_tasks
    same_tables(pgl.compare(CLASSES, carcinoma, **options), here)
    assert scheduler.n_tasks - before >= 6 + 2


def test_a_checkpoint_from_one_core_resumes_on_the_cluster(client, carcinoma, tmp_path):
    path = tmp_path / "scores.jsonl"
    whole = pgl.compare(CLASSES, carcinoma, cores=1, checkpoint=path, **QUICK)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:3]))
    same_tables(pgl.compare(CLASSES, carcinoma, checkpoint=path, **QUICK), whole)
    assert len(path.read_text().splitlines()) == 1 + len(CLASSES)


def test_each_worker_gets_the_data_once(client, carcinoma, tmp_path):
    data = Tracked(carcinoma.assign(unused=[os.urandom(5000).hex() for _ in carcinoma.index]))
    data.attrs["log"] = log = tmp_path / "arrivals"
    size = data.unused.str.len().sum()

    def passed_between_workers():
        logs = client.run(lambda dask_worker: list(dask_worker.transfer_outgoing_log))
        return sum(transfer["compressed"] for log in logs.values() for transfer in log)

    before = passed_between_workers()
    pgl.compare({f"{n} {i}": m for n, m in CLASSES.items() for i in range(3)}, data, **QUICK)
    assert sorted(map(int, log.read_text().split())) == sorted(client.run(os.getpid).values())
    assert size < passed_between_workers() - before < 2 * size


def test_two_tasks_run_side_by_side(client, tmp_path):
    def meet(name):
        (tmp_path / name).touch()
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        return os.getpid()

    assert len(set(mapped(meet, ["a", "b"]))) == 2


def test_an_error_comes_back_and_stops_the_other_tasks(client, tmp_path):
    def task(fails):
        if fails:
            wait_until((tmp_path / "started").exists)
            raise pgl.DataError("its own words")
        (tmp_path / "started").touch()
        try:
            wait_until(checkpoint)
        except CancelledError:
            (tmp_path / "stopped").touch()

    with pytest.raises(pgl.DataError, match="its own words"):
        mapped(task, [True, False])
    wait_until((tmp_path / "stopped").exists)


@pytest.mark.parametrize(
    "command",
    [
        "fit --classes 2 --restarts 4",
        "compare --classes 1-4 --methods bic --restarts 2",
        "causes --draws 20 --tune 20",
    ],
)
def test_commands_run_on_a_scheduler(scheduler, carcinoma, tmp_path, capsys, command):
    (carcinoma - 1).assign(count=carcinoma["count"]).to_csv(tmp_path / "t.csv", index=False)

    def run(*more):
        words = [*command.split(), str(tmp_path / "t.csv"), "--weights=count", "--seed=0"]
        assert main([*words, "--json", *more]) == 0
        return json.loads(capsys.readouterr().out) | {"evidence": None}  # It has timings.

    before = scheduler.n_tasks
    here = run("--cores", "1", "--scheduler", scheduler.address)
    assert scheduler.n_tasks == before
    assert run("--cores", "2") == here
    assert run("--scheduler", scheduler.address) == here
    assert scheduler.n_tasks - before >= 4


def test_a_worker_killed_mid_run_changes_nothing(client, carcinoma, tmp_path):
    def die_once(_):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            die()

    workers = set(client.nthreads())
    models = {**CLASSES, "k=3": Rigged(CLASSES["k=3"], die_once)}
    result = pgl.compare(models, carcinoma, **QUICK)
    assert len(workers - set(client.nthreads())) == 1
    same_tables(result, pgl.compare(CLASSES, carcinoma, cores=1, **QUICK))


def test_a_model_that_kills_its_workers_costs_only_its_row(
    client, scheduler, carcinoma, monkeypatch
):
    monkeypatch.setattr(scheduler, "allowed_failures", 0)
    # The largest goes first, so another is waiting on the worker that it kills.
    deadly = Rigged(pgl.latent_class(list("ABCDEFG"), 7), die)
    result = pgl.compare({**CLASSES, "deadly": deadly}, carcinoma, **QUICK)
    assert list(result.failures) == ["deadly"]
    assert "worker that ran it died" in result.table.failure["deadly"]
    expected = pgl.compare(CLASSES, carcinoma, cores=1, **QUICK).table
    assert result.table.vb.dropna().to_dict() == expected.vb.to_dict()


def test_a_cluster_that_closes_is_an_error():
    with (
        LocalCluster(n_workers=1, processes=False, silence_logs=60, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
        joblib.parallel_config(backend="dask", client=client),
        pytest.raises(ConnectionError, match="cluster closed"),
    ):
        mapped(time.sleep, [0.01] * 200, on_result=lambda *_: client.close())


def test_searches_and_replicates_are_those_of_one_core(client, scheduler):
    data = with_blanks(noisy_sums("{a b} -> c -> d -> e", 120))
    here, before = learn(data, restarts=2, bootstrap=6, cores=1), scheduler.n_tasks
    there = learn(data, restarts=2, bootstrap=6)
    assert scheduler.n_tasks >= before + 8
    assert (there.graph, there.score) == (here.graph, here.score)
    assert here.edge_support.support.min() < 1
    pd.testing.assert_frame_equal(there.edge_support, here.edge_support, check_exact=True)


def test_chains_over_graphs_are_those_of_one_core(client, scheduler):
    here, before = sample(small_table(), draws=300, cores=1), scheduler.n_tasks
    there = sample(small_table(), draws=300)
    assert scheduler.n_tasks >= before + 2
    assert there.trace.identical(here.trace)
