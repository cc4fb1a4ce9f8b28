"""Ctrl-C ends a call that would never end, and leaves nothing running."""

import multiprocessing
import signal
import time

import psutil
import pytest

import pgmlatent as pgl
from tests.families import FAMILIES

pytestmark = [
    pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers"),
    pytest.mark.filterwarnings("ignore::pgmlatent.ModelWarning"),
]


def interrupt(call, after=0.3):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, after, 5)
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def comes_to_rest():
    """A task that was left running would go on for hours."""
    for _ in range(100):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        for own in processes:
            own.cpu_percent()
        time.sleep(0.2)
        if sum(own.cpu_percent() for own in processes if own.is_running()) < 15:
            return True
    return False


@pytest.mark.parametrize("name", FAMILIES)
def test_fitting_and_sampling_stop(name):
    model, data = FAMILIES[name].model, FAMILIES[name].data
    brief = model.sample(data, draws=5, tune=5, chains=1, random_seed=0)
    interrupt(lambda: model.sample(data, tune=10**7, cores=2))
    for verb in FAMILIES[name].fits:
        getattr(model, verb)(data, restarts=1, max_iter=5)
        interrupt(lambda verb=verb: getattr(model, verb)(data, max_iter=10**7, tol=0, cores=2))
    assert comes_to_rest()
    assert model.sample(data, draws=5, tune=5, chains=1, random_seed=0).posterior.equals(
        brief.posterior
    )


@pytest.mark.slow
def test_an_interrupt_while_a_kernel_is_handed_over_stays_one():
    """About one in fifty falls there."""
    model, data = FAMILIES["gaussian"].model, FAMILIES["gaussian"].data
    model.sample(data, draws=5, tune=5, chains=1)
    for _ in range(100):
        interrupt(lambda: model.sample(data, tune=10**7, chains=1), after=0.1)


def test_worker_processes_are_ended():
    data = FAMILIES["discrete"].data
    pgl.learn_structure(data)
    interrupt(lambda: pgl.learn_structure(data, bootstrap=5000, cores=2), after=3)
    assert comes_to_rest()
    assert not multiprocessing.active_children()
