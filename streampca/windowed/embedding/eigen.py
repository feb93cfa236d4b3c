"""The eigenproblems that the forms reduce to. Each returns only what the data determine."""

import inspect
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular
from scipy.linalg.blas import dsymv
from scipy.linalg.lapack import dpbtrf, dpbtrs, dpstrf
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from streampca.core.arrays import Floats, Ints, reserve
from streampca.windowed.embedding.graphs import Graph, Operator

Pairs = tuple[Floats, Floats]  # eigenvalues, and eigenvectors as columns

_DENSE_SIZE = 100
_ROUNDING = 1e-14
_LEAST_RIDGE = 1e-9
_RESTARTS_TAKE_A_SEED = "rng" in inspect.signature(eigsh).parameters  # from scipy 1.17 on
_INDEFINITE = "the intrinsic graph's Laplacian is not positive semidefinite: check negative weights"


def is_dense(size: int, k: int) -> bool:
    """Whether `k` eigenpairs are too large a share for Lanczos to pay."""
    return size <= max(_DENSE_SIZE, 8 * k)


def leading(apply: Callable[[Floats], Floats], size: int, k: int) -> Pairs:
    """The `k` largest eigenpairs of a symmetric operator on columns, whose scale is 1 or more."""
    if not is_dense(size, k):
        rng = np.random.default_rng(0)
        guess = rng.normal(size=size)
        # ARPACK's tolerance is relative, so it needs the shift to settle an eigenvalue of zero.
        shifted = LinearOperator((size, size), lambda v: apply(v[:, None])[:, 0] + v, dtype=float)
        seeded = {"rng": rng} if _RESTARTS_TAKE_A_SEED else {}
        with suppress(ArpackError):
            values, vectors = eigsh(shifted, k, which="LA", v0=guess, maxiter=200, **seeded)
            return values[::-1] - 1, vectors[:, ::-1]
    reserve(4 * size**2, f"a dense eigenproblem of size {size:,}", "choose a smaller window")
    values, vectors = np.linalg.eigh(apply(np.eye(size)))
    return values[::-1][:k], vectors[:, ::-1][:, :k]


def principal(products: Operator, k: int) -> Pairs:
    """The leading positive eigenpairs of J K J, where K is `products` and J centres."""
    n = products.shape[0]
    unit = max(products.max(), -products.min(), 1e-290)

    def apply(vectors: Floats) -> Floats:
        vectors = vectors - vectors.mean(axis=0)
        if vectors.shape[1] == 1 and isinstance(products, np.ndarray):  # reads half the matrix
            images = dsymv(1 / unit, products.T, vectors[:, 0])[:, None]
        else:
            images = products @ vectors / unit
        return images - images.mean(axis=0)

    values, vectors = leading(apply, n, k)
    real = values > _ROUNDING * n
    return values[real] * unit, vectors[:, real]


def smoothest(laplacian: Operator, mass: Floats, k: int) -> Pairs:
    """The least eigenpairs of A y = value diag(mass) y, without the constant; y'diag(mass)y = 1.

    A graph in pieces has the eigenvalue 0 once for each. Those eigenvectors are written down, the
    largest piece's first, and the solver is kept away from them.
    """
    n, root = len(mass), np.sqrt(mass)
    matrix = csr_array(laplacian, copy=True)
    matrix.eliminate_zeros()
    tails = np.repeat(np.arange(n), np.diff(matrix.indptr))
    matrix.data /= root[tails] * root[matrix.indices]
    n_pieces, pieces = connected_components(matrix, directed=False)
    largest = np.argsort(-np.bincount(pieces, mass), kind="stable")[: min(k, n_pieces - 1)]
    flat = np.linalg.qr(np.column_stack([root, root[:, None] * (pieces[:, None] == largest)]))[0]
    values, vectors = np.zeros(len(largest)), flat[:, 1:]
    if n_more := min(k, n - 1) - len(largest):
        shift = 100 * _ROUNDING * matrix.diagonal().max()
        solve = _banded_solver(matrix, tails, shift)

        def deflated(vectors: Floats) -> Floats:
            return vectors - flat.dot(flat.T.dot(vectors))

        _, more = leading(lambda vectors: deflated(solve(deflated(vectors))), n, n_more)
        quotients = np.einsum("ij,ij->j", more, matrix @ more)
        values = np.append(values, np.where(quotients > shift / 100, quotients, 0.0))
        vectors = np.hstack([vectors, more])
    return values, vectors / root[:, None]


def _banded_solver(matrix: csr_array, tails: Ints, shift: float) -> Callable[[Floats], Floats]:
    """Solves (matrix + shift I) x = b. `tails` holds the row of each stored cell.

    Unlike a sparse LU's, a band's size has a bound that is known beforehand.
    """
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True).astype(np.intp)
    place = np.argsort(order)
    rows, columns = place[tails], place[matrix.indices]
    below = abs(rows - columns)
    band = np.zeros((below.max() + 1, len(order)), order="F")
    band[below, np.minimum(rows, columns)] = matrix.data
    band[0] += shift
    factor, failed = dpbtrf(band, lower=True, overwrite_ab=True)
    if failed:
        raise ValueError(_INDEFINITE)
    return lambda b: dpbtrs(factor, b[order], lower=True)[0][place]


def best_axes(features: Floats, graph: Graph, k: int, ridge: float) -> Pairs:
    """The leading eigenpairs of (F'BF, F'AF + ridge I), or of F'BF if the graph has no A.

    `features` is (n, m, d), centred and of about unit variance. Each of its m slices is an F, and
    the scatter matrices are means over rows and slices. Axes have w'(F'AF + ridge I)w = 1, or, if
    B only fixes the scale, w'F'BFw = 1.
    """
    n, m, d = features.shape
    flat, total = features.reshape(n * m, d), m * graph.mass.sum()
    penalty = diags_array(graph.mass, format="csr") if graph.penalty is None else graph.penalty

    def scatter(operator: Operator, outputs: Floats) -> Floats:
        return flat.T @ (operator @ outputs.reshape(n, -1)).reshape(outputs.shape) / total

    if graph.intrinsic is None:
        penalty = penalty / max(abs(penalty).max(), 1e-290)
        values, axes = leading(lambda w: scatter(penalty, flat @ w), d, k)
        real = values > 10 * _ROUNDING * max(values[0], 1)
        return values[real], axes[:, real]

    ridge = max(ridge, _LEAST_RIDGE)
    try:
        upper = cholesky(scatter(graph.intrinsic, flat) + ridge * np.eye(d), check_finite=False)
    except LinAlgError:
        raise ValueError(_INDEFINITE) from None

    def divide(vectors: Floats, trans: str = "N") -> Floats:
        return solve_triangular(upper, vectors, trans, check_finite=False)

    values, vectors = leading(lambda u: divide(scatter(penalty, flat @ divide(u)), "T"), d, k)
    real = values > 10 * _ROUNDING * max(values[0], 1 / ridge, 1)
    values, axes = values[real], divide(vectors[:, real])
    return values, axes / np.sqrt(values) if graph.penalty is None else axes


def factorise(products: Floats, noise: float) -> tuple[Floats, Ints]:
    """F with F F' = `products` as far as `noise` allows, and the rows of F that form a triangle."""
    factor, pivots, rank, _ = dpstrf(products.T, tol=noise, lower=True, overwrite_a=True)
    return np.tril(factor[:, :rank])[np.argsort(pivots)], pivots[:rank] - 1
