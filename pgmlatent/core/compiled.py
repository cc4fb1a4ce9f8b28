"""How kernels are compiled, and how one is handed to a kernel of another file."""

import hashlib
import inspect
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.extending import is_jitted

from pgmlatent.core import numba_internals
from pgmlatent.core.errors import warn
from pgmlatent.core.parallel import checkpoint
from pgmlatent.core.progress import compiling_notice

SECONDS_PER_CALL = 0.2
"""The work that one kernel call aims at, so that progress shows and Ctrl-C works."""

VECTOR = types.float64[::1]
MATRIX = types.float64[:, ::1]
GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")


class _CompileTimer:
    """A timer that adds up the time during which any thread is compiling.

    Use it as a context manager to count the time of compilers other than numba.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth, self._started, self._finished = 0, 0.0, 0.0

    @property
    def seconds(self) -> float:
        with self._lock:
            return self._finished + (time.perf_counter() - self._started if self._depth else 0.0)

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self._started = time.perf_counter()
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self._finished += time.perf_counter() - self._started


compile_timer = _CompileTimer()
numba_internals.listen("numba:compile", compile_timer.__enter__, compile_timer.__exit__)
numba_internals.listen("numba:compile", compiling_notice.on_compiling, lambda: None)
# This ends a worker's compiling after Ctrl-C, which would otherwise go on for tens of seconds.
numba_internals.listen("numba:run_pass", checkpoint, lambda: None)

# Sums may be reordered, so that they vectorise; infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    **numba_internals.REPEATABLE,
}
# numba compiles a wrapper for each calling convention, so those that are not needed are left out.
_NO_POINTER: dict[str, Any] = _OPTIONS | numba_internals.known_options(no_cfunc_wrapper=True)
_NO_PYTHON: dict[str, Any] = numba_internals.known_options(no_cpython_wrapper=True)
_NO_COUNTS: dict[str, Any] = numba_internals.known_options(_nrt=False)
_CALLEE: dict[str, Any] = _NO_POINTER | _NO_PYTHON | numba_internals.CALLEE
_compiling = threading.Lock()
_modules_with_kernels: set[str] = set()


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function on first use. It is serial, is cached on disk and releases the GIL."""
    compiled = numba_internals.with_callee(_compiled(function, _OPTIONS), inner_kernel(function))
    # Sent by name, so that a worker process reads it from disk and does not compile it again.
    compiled.__reduce_ex__ = lambda _: function.__qualname__
    return compiled


def inner_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that only other kernels call."""
    return _compiled(function, _CALLEE)


def leaf_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile an inner kernel without reference counts. It must create and return no array.

    The counting is atomic, and costs about 10 ns a call for each array that is passed.
    """
    return _compiled(function, _CALLEE | _NO_COUNTS)


def interpreted[F: Callable[..., Any]](compiled: F) -> F:
    """Return the kernel with its outermost loop in Python, where it can be interrupted."""
    return compiled.py_func  # type: ignore[attr-defined]


@cache
def callback(result: Any, *arguments: Any) -> Any:
    """Return the numba type of a kernel that is passed as an argument."""
    return types.FunctionType(result(*arguments))


@cache
def pointer(compiled: Any, kind: Any) -> Any:
    """Return the kernel with its address resolved, which numba would redo on every call."""
    address = numba_internals.address_of(compiled, kind)
    if address is None:
        return compiled
    # Another process looks it up for itself.
    address.__reduce_ex__ = lambda _: (pointer, (compiled, kind))
    return address


def specialised(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """Compile `function` for these argument types, some of them a `callback`.

    The kernels that it is given are called through pointers. So its cache entry serves them all,
    and stays right when their files are edited.
    """
    with _compiling:
        return _specialised(function, arguments)


@cache
def _specialised(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[..., Any]:
    compiled = _compiled(function, _NO_POINTER)
    compiled.compile(arguments)
    compiled.disable_compile()
    return compiled


def _compiled(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    try:
        compiled = numba_internals.forget_stale_cache(numba.njit(**options)(function))
        return numba_internals.depend_on(compiled, _digest_of_callees(function.__module__))
    except RuntimeError:  # numba raises this if it can write to none of its cache folders.
        _warn_of_no_cache()
        uncached: dict[str, Any] = options | {"cache": False}
        return numba.njit(**uncached)(function)


@cache
def _digest_of_callees(module: str) -> str:
    """Hash the other files whose kernels a module imports, which numba's cache does not watch."""
    _modules_with_kernels.add(module)
    digest = ""
    imported = {
        value.__name__ if inspect.ismodule(value) else value.py_func.__module__
        for value in vars(sys.modules[module]).values()
        if inspect.ismodule(value) or is_jitted(value)
    }
    for name in sorted(imported & _modules_with_kernels - {module}):
        source = Path(inspect.getfile(sys.modules[name])).read_bytes()
        digest = hashlib.sha256(source + (digest + _digest_of_callees(name)).encode()).hexdigest()
    return digest


@cache
def _warn_of_no_cache() -> None:
    warn(
        "No folder for compiled code can be written, so each process compiles it anew, which takes "
        "minutes. Set the environment variable NUMBA_CACHE_DIR to a writable folder."
    )
