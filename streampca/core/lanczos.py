"""The leading eigenpairs of an operator that can only be multiplied by."""

import inspect
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from streampca.core.arrays import Floats, reserve

_DENSE_SIZE = 100
_RESTARTS_TAKE_A_SEED = "rng" in inspect.signature(eigsh).parameters  # from scipy 1.17 on


def is_dense(size: int, k: int) -> bool:
    """Whether `k` eigenpairs are too large a share for Lanczos to pay."""
    return size <= max(_DENSE_SIZE, 8 * k)


def leading(
    apply: Callable[[Floats], Floats],
    size: int,
    k: int,
    start: Floats | None,
    tolerance: float = 0.0,
    most_restarts: int = 200,
) -> tuple[Floats, Floats]:
    """The `k` largest eigenpairs of a symmetric operator on columns, whose scale is 1 or more."""
    if not is_dense(size, k):
        rng = np.random.default_rng(0)
        guess = rng.normal(size=size) / np.sqrt(size)
        if start is not None and start.any():  # the noise lets directions that are new be found
            start = start / abs(start).max()
            guess = start / np.linalg.norm(start) + 0.01 * guess
        # ARPACK's tolerance is relative, so it needs the shift to settle an eigenvalue of zero.
        shifted = LinearOperator((size, size), lambda v: apply(v[:, None])[:, 0] + v, dtype=float)
        seeded = {"rng": rng} if _RESTARTS_TAKE_A_SEED else {}
        with suppress(ArpackError):
            values, vectors = eigsh(
                shifted, k, which="LA", v0=guess, maxiter=most_restarts, tol=tolerance, **seeded
            )
            return values[::-1] - 1, vectors[:, ::-1]
    reserve(4 * size**2, f"a dense eigenproblem of size {size:,}", "use fewer rows or components")
    values, vectors = np.linalg.eigh(_as_matrix(apply, size))
    return values[::-1][:k], vectors[:, ::-1][:, :k]


def _as_matrix(apply: Callable[[Floats], Floats], size: int) -> Floats:
    """A few columns at a time, since a product may pass through a far larger space."""
    starts = range(0, size, _DENSE_SIZE)
    return np.hstack([apply(np.eye(size, min(_DENSE_SIZE, size - i), -i)) for i in starts])
