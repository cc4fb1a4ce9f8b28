"""Calling PyMC and PyTensor on the user's behalf, without changing anything global."""

import hashlib
import inspect
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from pytensor.compile.mode import Mode

INTERPRETED = Mode(linker="py", optimizer="fast_compile")
"""For a graph that is run too seldom, or does too little, to repay compiling."""


class _SilentLog:
    """A context in which PyMC's log is silent. The last thread to leave it restores the level."""

    def __init__(self) -> None:
        self._logger, self._lock = logging.getLogger("pymc"), threading.Lock()
        self._depth, self._level = 0, logging.NOTSET

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self._level = self._logger.level
                self._logger.setLevel(logging.ERROR)
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self._logger.setLevel(self._level)


silent_log = _SilentLog()
_changing_flags = threading.RLock()


@contextmanager
def using_pytensor() -> Iterator[None]:
    """Build or compile a graph while no other thread of this library does.

    PyTensor changes its global flags for a while, and threads that overlapped would restore each
    other's changes.
    """
    with _changing_flags:
        yield


def value_of(tensor: Any) -> Any:
    """Evaluate a tensor that has no inputs."""
    with using_pytensor():
        return tensor.eval(mode=INTERPRETED)


class InterpretedInside:
    """A mixin for an Op with an inner graph, which PyTensor would otherwise compile through C.

    That happens only where the outer graph is not compiled, as when PyMC draws a model.
    """

    def link_mode(self, impl: str | None) -> Mode:
        return Mode(linker="py", optimizer=None)


def without_jax(op: Any) -> str:
    """Return the text of an Op that has no JAX version.

    PyTensor's error shows it. Registering a better error would mean importing JAX.
    """
    return (
        f"pgmlatent.{type(op).__name__} (JAX cannot run it: use the default backend, with "
        'nuts_sampler="nutpie" or "pymc")'
    )


@cache
def source_key(name: str, *modules: str) -> str:
    """Return a function's key in PyTensor's cache, which does not see edits to the source."""
    sources = (inspect.getsource(sys.modules[module]) for module in modules)
    return hashlib.sha256("".join([name, *sources]).encode()).hexdigest()
