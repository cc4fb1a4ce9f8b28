"""The one parallel map, for restarts, chains and candidate models."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar
from dataclasses import dataclass

import joblib

from pgmlatent.core.options import whole_number
from pgmlatent.core.progress import progress

# The least work, in seconds, that repays starting each kind of worker.
_WORTH_THREADS = 0.1
_WORTH_PROCESSES = 8.0

_abandoned: set[str] = set()
_enclosing_map: ContextVar[str | None] = ContextVar("enclosing_map", default=None)


def checkpoint() -> None:
    """End this task if its map was interrupted: Ctrl-C itself reaches the main thread alone."""
    if _enclosing_map.get() in _abandoned:
        raise CancelledError


@dataclass(frozen=True)
class Workers:
    """How many cores a call may use (None for all), and whether it shows its progress."""

    cores: int | None = None
    progressbar: bool = False

    def __post_init__(self) -> None:
        if self.cores is not None:
            whole_number("cores", self.cores)

    def map[T, R](
        self,
        task: Callable[[T], R],
        items: Sequence[T],
        *,
        title: str,
        seconds: float,
        compiled: bool = True,
    ) -> list[R]:
        """`task` of each item, in order. `seconds` is a rough guess at the whole work.

        Tasks that spend their time in `compiled` kernels share threads, and others get
        processes, unless `joblib.parallel_config` names a backend.
        """
        name = uuid.uuid4().hex
        outcomes: Iterable[R]
        if self._starts_workers(len(items), seconds, compiled):
            outcomes = joblib.Parallel(
                n_jobs=self.cores or -1,
                prefer="threads" if compiled else "processes",
                return_as="generator",
                max_nbytes=None,  # Memory-mapped arrays are read-only: another type to numba.
            )(joblib.delayed(_run_within)(name, task, item) for item in items)
        else:
            outcomes = map(task, items)
        results = []
        try:
            with progress(title, len(items), show=self.progressbar) as advance:
                for outcome in outcomes:
                    results.append(outcome)
                    advance()
        except BaseException:
            _abandoned.add(name)
            raise
        return results

    def _starts_workers(self, n_tasks: int, seconds: float, compiled: bool) -> bool:
        if n_tasks < 2 or self.cores == 1 or _enclosing_map.get():
            return False
        backend, _ = joblib.parallel.get_active_backend()
        chosen_by_user = not isinstance(backend, joblib.parallel.LokyBackend)
        return chosen_by_user or seconds > (_WORTH_THREADS if compiled else _WORTH_PROCESSES)


def _run_within[T, R](name: str, task: Callable[[T], R], item: T) -> R:
    token = _enclosing_map.set(name)
    try:
        return task(item)
    finally:
        _enclosing_map.reset(token)
