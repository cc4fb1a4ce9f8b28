"""Handling of Ctrl-C, which is deferred while code that cannot propagate an exception runs."""

import inspect
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial, wraps
from types import FrameType
from typing import Any, NoReturn

from pgmlatent.core.numba_internals import UNINTERRUPTIBLE, release_compiler_lock
from pgmlatent.core.progress import compiling_notice

# A module whose import was interrupted runs again from the top, and may then fail for good: numba's
# own modules refuse to register a type twice.
_IMPORTING = "importlib._bootstrap"


def safely_interrupted[**P, R](verb: Callable[P, R]) -> Callable[P, R]:
    """Handle Ctrl-C while `verb` runs, unless the program has a handler of its own.

    A handler set at import would not last, as Jupyter restores the default before each cell. Every
    verb passes through here, so this is also where the notice of compiling is allowed.
    """

    verb = compiling_notice.during(verb)

    @wraps(verb)
    def guarded(*arguments: P.args, **options: P.kwargs) -> R:
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            return verb(*arguments, **options)
        report = sys.unraisablehook
        try:
            sys.unraisablehook = partial(_on_unraisable, report)
            signal.signal(signal.SIGINT, _on_interrupt)
            return verb(*arguments, **options)
        except KeyboardInterrupt:
            release_compiler_lock()  # Otherwise other threads would hang on it.
            raise
        finally:
            sys.unraisablehook = report
            signal.signal(signal.SIGINT, signal.default_int_handler)

    return guarded


class SafelyInterrupted:
    """A base class that wraps each public method in `safely_interrupted`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, safely_interrupted(member))


def _on_interrupt(_: int, frame: FrameType | None) -> None:
    caller = _caller_of_uninterruptible_code(frame)
    if not caller:
        _interrupt()
    _interrupt_later(caller)


def _on_unraisable(report: Callable[[Any], object], unraisable: Any) -> None:
    """Raise again a KeyboardInterrupt that Python would print and then ignore.

    That happens if Ctrl-C arrives in a finaliser or in a callback of the garbage collector.
    """
    if unraisable.exc_type is KeyboardInterrupt:
        frame = sys._getframe(1)
        _interrupt_later(_caller_of_uninterruptible_code(frame) or frame)
    else:
        report(unraisable)


def _caller_of_uninterruptible_code(frame: FrameType | None) -> FrameType | None:
    """Return the frame that called the outermost uninterruptible function, if there is one."""
    caller = None
    for active, _ in traceback.walk_stack(frame):
        name = f"{active.f_globals.get('__name__')}.{active.f_code.co_name}"
        if name == f"{__name__}.guarded":  # The user may call a verb during an import of their own.
            break
        if name.startswith((*UNINTERRUPTIBLE, _IMPORTING)) and active.f_back:
            caller = active.f_back
    return caller


def _interrupt_later(frame: FrameType) -> None:
    """Raise KeyboardInterrupt at the frame's next instruction, by tracing it as a debugger does."""
    frame.f_trace, frame.f_trace_opcodes = _interrupt, True
    sys.settrace(lambda *_: None)  # Python ends the tracing when `_interrupt` raises.


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt
