"""Hold BLAS to one thread during a solve.

A solve is many small calls, and numpy and scipy each bring a BLAS whose idle threads spin. With
their default threads, refits took up to ten times as long.
"""

import threading
from functools import cache
from importlib import import_module
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> list[Any]:
    import_module("scipy.linalg")  # a library is found only once it is loaded
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _OneThread:
    """The setting belongs to the process, so the last solve to finish puts it back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_solves = 0
        self._lowered: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_solves:
                settings = ((library, library.get_num_threads()) for library in _libraries())
                self._lowered = [(library, count) for library, count in settings if count != 1]
                for library, _ in self._lowered:
                    library.set_num_threads(1)
            self._n_solves += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_solves -= 1
            if not self._n_solves:
                for library, count in self._lowered:
                    library.set_num_threads(count)


one_blas_thread = _OneThread()
