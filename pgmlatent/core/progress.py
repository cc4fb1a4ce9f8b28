"""A progress bar and a notice of compiling, which appear only once a call has proved slow."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)

_QUIET_SECONDS = 1.0
_COMPILING = (
    "Compiling for first use, which can take a minute. The code is kept on disk, and "
    "`pgmlatent warm` compiles it in advance."
)
_bars: list[Progress] = []


class _CompilingNotice:
    """A line that is printed once, if a verb has been compiling for a while."""

    def __init__(self) -> None:
        self._is_in_verb, self._is_allowed, self._began = False, False, 0.0

    def during[**P, R](self, verb: Callable[P, R]) -> Callable[P, R]:
        """Allow the notice in the main thread's outermost verb, unless `progressbar` is False."""

        @wraps(verb)
        def announced(*arguments: P.args, **options: P.kwargs) -> R:
            if self._is_in_verb or threading.current_thread() is not threading.main_thread():
                return verb(*arguments, **options)
            try:
                self._is_in_verb, self._began = True, 0.0
                self._is_allowed = bool(options.get("progressbar", True))
                return verb(*arguments, **options)
            finally:
                self._is_in_verb = self._is_allowed = False

        return announced

    def on_compiling(self) -> None:
        self._began = self._began or time.perf_counter()
        if self._is_allowed and time.perf_counter() - self._began >= _QUIET_SECONDS:
            self._is_allowed = False
            if is_watched():
                console = _bars[-1].console if _bars else Console(stderr=True)
                console.print(_COMPILING, markup=False, highlight=False)


compiling_notice = _CompilingNotice()


def is_watched() -> bool:
    """Return whether standard error is a terminal or a notebook."""
    console = Console(stderr=True)
    return console.is_terminal or console.is_jupyter


@contextmanager
def progress(title: str, total: int, *, show: bool) -> Iterator[Callable[..., None]]:
    """Show a bar on standard error, and yield a function that advances it towards `total`."""
    if not (show and is_watched()):
        yield lambda steps=1: None
        return
    bar = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(title, total=total)
    delay = threading.Timer(_QUIET_SECONDS, bar.start)
    delay.start()
    _bars.append(bar)
    try:
        yield lambda steps=1: bar.advance(task, steps)
    finally:
        _bars.remove(bar)
        delay.cancel()
        delay.join()
        if bar.live.is_started:
            bar.stop()
