"""How a function becomes a kernel."""

import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# With NUMBA_DISABLE_JIT=1 every kernel runs as plain Python.
IS_COMPILED = not numba.config.DISABLE_JIT  # type: ignore[attr-defined]
# Sums may be reordered, so that they vectorise. The other fastmath flags would erase NaN tests.
_FLAGS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
}
# A contiguous float64 vector and matrix, for the signatures of row kernels.
ROW = numba.types.Array(numba.float64, 1, "C")
ROWS = numba.types.Array(numba.float64, 2, "C")
# Of every kernel imported so far. A row kernel does not show its own.
DISPATCHERS: list[Any] = []


def kernel(function: Function) -> Function:
    """Compile on first call, release the GIL, and cache on disk where a folder is writable."""
    return cast(Function, _dispatcher(function))


def inlined_kernel(function: Function) -> Function:
    """A kernel so short that a call from another would cost as much as its work."""
    return cast(Function, _dispatcher(function, forceinline=True))


def row_kernel(*argument_types: Any) -> Callable[[Function], Function]:
    """A kernel for Python to call on every row, at less than half the cost of a call.

    It is compiled at once, and skips numba's choice of a version and its reference counts. So it
    cannot allocate, and the caller must make sure that each array has the declared layout.
    """
    if not IS_COMPILED:
        return kernel
    return lambda function: _dispatcher(function, _nrt=False).compile(argument_types)


def _dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    if not IS_COMPILED:
        return np.errstate(all="ignore")(function)  # as compiled code does
    # numba names its cache files after the function, and watches only the function's own file.
    function.__qualname__ += f"_{_imports_checksum(function.__module__):08x}"
    try:
        dispatcher = numba.njit(cache=True, **_FLAGS, **options)(function)
    except RuntimeError:  # a read-only install with no home directory
        dispatcher = numba.njit(**_FLAGS, **options)(function)
    DISPATCHERS.append(dispatcher)
    return dispatcher


@cache
def _imports_checksum(module_name: str) -> int:
    """Covers all that a module's kernels take from other files: flags, constants and kernels."""
    bounds_checks = numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
    taken: list[Any] = [bounds_checks, sorted(_FLAGS["fastmath"]), _FLAGS["error_model"]]
    for name, value in vars(sys.modules[module_name]).items():
        home = getattr(value, "__module__", None) or ""
        if isinstance(value, int | float):
            taken.append((name, value))
        elif home.startswith("streampca.") and home != module_name and _is_compiled(value):
            source = Path(str(sys.modules[home].__file__)).read_bytes()
            taken.append((zlib.crc32(source), _imports_checksum(home)))
    return zlib.crc32(repr(taken).encode())


def _is_compiled(value: Any) -> bool:
    """Whether it is a kernel or an intrinsic."""
    return type(value).__module__.startswith("numba.")
