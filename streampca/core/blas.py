"""Hold BLAS to one thread during a solve.

A solve is many small calls, and numpy and scipy each bring a BLAS whose idle threads spin. With
their default threads, refits took up to ten times as long.
"""

import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module

from threadpoolctl import ThreadpoolController

NO_LIMIT = nullcontext()


@cache
def _controller() -> ThreadpoolController:
    import_module("scipy.linalg")  # a library is found only once it is loaded
    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[object]:
    """For a `with` statement. Only the main thread changes the setting, which is the process's.

    A worker that lowered it could have its 1 read, and later put back, by the user's own limit.
    """
    is_main = threading.get_ident() == threading.main_thread().ident
    if is_main and any((library.num_threads or 1) > 1 for library in _controller().lib_controllers):
        return _controller().limit(limits=1)
    return NO_LIMIT
