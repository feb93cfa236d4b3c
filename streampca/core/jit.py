"""How a function becomes a kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. The other fastmath flags would erase NaN tests.
_FLAGS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
}
# A contiguous float64 vector and matrix, for the signatures of row kernels.
ROW = numba.types.Array(numba.float64, 1, "C")
ROWS = numba.types.Array(numba.float64, 2, "C")


def kernel(function: Function) -> Function:
    """Compile on first call, release the GIL, and cache on disk where a folder is writable."""
    return cast(Function, _dispatcher(function))


def row_kernel(*argument_types: Any) -> Callable[[Function], Function]:
    """A kernel for Python to call on every row, at less than half the cost of a call.

    It is compiled at once, and skips numba's choice of a version and its reference counts. So it
    cannot allocate, and the caller must make sure that each array has the declared layout.
    """
    return lambda function: _dispatcher(function, _nrt=False).compile(argument_types)


def _dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    try:
        return numba.njit(cache=True, **_FLAGS, **options)(function)
    except RuntimeError:  # a read-only install with no home directory
        return numba.njit(**_FLAGS, **options)(function)
