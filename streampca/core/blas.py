"""Hold BLAS to one thread during a solve.

A solve is many small calls, and numpy and scipy each bring a BLAS whose idle threads spin. With
their default threads, refits took up to ten times as long.
"""

import threading
from contextlib import ExitStack
from functools import cache
from importlib import import_module

from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    import_module("scipy.linalg")  # a library is found only once it is loaded
    return ThreadpoolController().select(user_api="blas")


class _OneThread:
    """Only the main thread changes the setting, which belongs to the whole process.

    A worker that lowered it could have its 1 read, and later put back, by the user's own limit.
    """

    def __init__(self) -> None:
        self._limits: list[ExitStack] = []  # one for each solve under way, innermost last

    def __enter__(self) -> None:
        if _is_main_thread():
            limit, controller = ExitStack(), _controller()
            if any(library.num_threads != 1 for library in controller.lib_controllers):
                # As a context, threadpoolctl also hands the control of OpenBLAS back.
                limit.enter_context(controller.limit(limits=1))
            self._limits.append(limit)

    def __exit__(self, *_: object) -> None:
        if _is_main_thread():
            self._limits.pop().close()


def blas_threads() -> int:
    """How many threads the user allows BLAS. A worker thread is one of several already, so 1."""
    if not _is_main_thread():
        return 1
    return max((library.num_threads or 1 for library in _controller().lib_controllers), default=1)


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


one_blas_thread = _OneThread()
