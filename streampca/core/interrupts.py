"""Keep Ctrl-C from leaving a model half changed.

Python runs a signal's handler between any two steps of the main thread, and the handler may raise.
So while a model changes, signals are only noted, and their handlers run once it is whole again.
"""

# The `signal` module wraps these functions to return enums, which makes them ten times slower.
import _signal
from collections.abc import Callable
from functools import wraps
from threading import get_ident, main_thread
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# The signals that programs turn into exceptions: Ctrl-C, requests to stop, and timeouts.
_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK", "SIGUSR1", "SIGALRM", "SIGVTALRM"
_SIGNALS = [getattr(_signal, name) for name in _NAMES if hasattr(_signal, name)]
_handlers: dict[int, Callable[[int, Any], Any]] = {}  # the program's own, while ours stands in
_noted: list[tuple[int, Any]] = []
_is_holding = False
_n_indivisible = 0  # such functions that the main thread is inside


def uninterrupted(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Hold signals back until the outermost such function has returned. It costs a microsecond."""

    @wraps(function)
    def holding(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        global _is_holding
        if _is_holding or get_ident() != main_thread().ident:
            return function(*arguments, **keywords)
        try:
            _is_holding = True
            for number in _SIGNALS:
                if callable(handler := _signal.getsignal(number)) and handler is not _note:
                    _handlers[number] = handler
                    _signal.signal(number, _note)
            return function(*arguments, **keywords)
        finally:
            _is_holding = False
            for number, handler in _handlers.items():
                if _signal.getsignal(number) is _note:
                    _signal.signal(number, handler)
            if _noted:
                allow_interrupt()

    return holding


def indivisible(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """As `uninterrupted`, for a job that is not yet whole where the models that it calls are."""

    @uninterrupted
    @wraps(function)
    def counting(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        global _n_indivisible
        if get_ident() != main_thread().ident:
            return function(*arguments, **keywords)
        _n_indivisible += 1
        try:
            return function(*arguments, **keywords)
        finally:
            _n_indivisible -= 1

    return counting


def allow_interrupt() -> None:
    """Run the handlers of the signals held so far. Call it where a long job is whole."""
    while _noted and not _n_indivisible and get_ident() == main_thread().ident:
        number, frame = _noted.pop(0)
        try:
            _handlers[number](number, frame)
        except BaseException:
            # An impatient second Ctrl-C must not break into the code that handles the first.
            _noted[:] = [each for each in _noted if each[0] != number]
            raise


def interrupt_behind(error: SystemError) -> BaseException:
    """What was really raised. numba wraps an interrupt that comes as a kernel returns arrays."""
    cause: BaseException = error
    while isinstance(cause, SystemError) and cause.__cause__:
        cause = cause.__cause__
    return cause


def _note(number: int, frame: Any) -> None:
    if _is_holding:
        _noted.append((number, frame))
    else:  # it came while the handlers were being put back
        _handlers[number](number, frame)
