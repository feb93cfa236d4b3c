"""The four forms in which a graph's problem is solved, and the eigenproblems that they reduce to.

Each solver returns only what the data determine.
"""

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
from streampca.core.subspace import determined_variances
from streampca.windowed.embedding.fits import Fit, LinearFit, LocalFit, Shape, TensorFit
from streampca.windowed.embedding.graphs import Graph, Operator
from streampca.windowed.embedding.points import Points, Similarity

_MOST_SWEEPS, _SETTLED = 10, 1e-8
_MOST_GAIN = 4.0
_EPSILON = float(np.finfo(float).eps)
Pairs = tuple[Floats, Floats]  # eigenvalues, and eigenvectors as columns

_DENSE_SIZE = 100
_ROUNDING = 1e-14
_LEAST_RIDGE = 1e-9
_RESTARTS_TAKE_A_SEED = "rng" in inspect.signature(eigsh).parameters  # from scipy 1.17 on
_INDEFINITE = "the intrinsic graph's Laplacian is not positive semidefinite: check negative weights"


def direct_form(rows: Floats, graph: Graph, k: int, ridge: float, n_neighbors: int) -> Fit:
    """Solve for the outputs y themselves."""
    if graph.penalty is None and graph.intrinsic is not None:
        values, embedding = _smoothest(graph.intrinsic, graph.mass, k)
    elif graph.intrinsic is None and graph.penalty is not None:
        values, embedding = _principal(graph.penalty, k)
    else:  # each row is a feature of its own
        values, embedding, _ = _dual_axes(np.eye(len(graph.mass)), graph, k, ridge)
    fit = LocalFit(values, embedding, embedding, graph.extension, rows, n_neighbors)
    if graph.paths is not None:
        fit.weights, fit.centre = embedding / values, graph.penalty.mean(axis=0)
        fit.paths = graph.paths
    elif graph.extension == "mean":
        # By the eigenvalue equation, the neighbours' mean is (1 - value) times a row's own output.
        fit.weights = embedding / np.maximum(1 - values, 1 / _MOST_GAIN)
    return fit


def linear_form(rows: Floats, graph: Graph, k: int, ridge: float) -> Fit:
    """y = X w."""
    mean, deviations = _centred(rows, graph.mass)
    values, axes = _axes(deviations[:, None], graph, k, ridge)
    return LinearFit(values, deviations @ axes, axes, mean)


def kernel_form(points: Points, graph: Graph, k: int, ridge: float, kernel: Similarity) -> Fit:
    """y = K a: the linear form in the kernel's feature space."""
    kernel = kernel.tuned(points.table)
    products = kernel.finish(points.table)
    if graph.intrinsic is None and graph.penalty is None:  # K's own eigenvectors are the answer
        values, embedding = _principal(products, k)
        weights: Floats = embedding / values
    else:
        values, embedding, weights = _dual_axes(products, graph, k, ridge)
    centre = graph.mass / graph.mass.sum() @ products
    return LocalFit(values, embedding, weights, "kernel", points.rows, centre=centre, kernel=kernel)


def tensor_form(rows: Floats, graph: Graph, ranks: Shape, ridge: float, shape: Shape) -> Fit:
    """Y = U1' X U2: the linear form for one mode with the other fixed, in turns.

    The turns always start from U2 = I. They have local optima, so to start from the last refit
    would make the answer depend on when the model was read.
    """
    mean, deviations = _centred(rows, graph.mass)
    matrices = reduced = deviations.reshape(len(rows), *shape)
    right: Floats = np.empty((0, 0))
    for _ in range(_MOST_SWEEPS):
        earlier = right
        row_values, left = _unit_axes(reduced.mT, graph, ranks[0], ridge)
        column_values, right = _unit_axes(left.T @ matrices, graph, ranks[1], ridge)
        reduced = matrices @ right
        if earlier.shape == right.shape and np.allclose(abs(earlier), abs(right), 0, _SETTLED):
            break
    embedding = (left.T @ reduced).reshape(len(rows), len(row_values) * len(column_values))
    return TensorFit(row_values, embedding, left, mean, column_values, right)


def _centred(rows: Floats, mass: Floats) -> tuple[Floats, Floats]:
    """The weighted mean, and the deviations from it: exactly zero in a constant column."""
    mean = mass / mass.sum() @ rows
    mean += mass / mass.sum() @ (rows - mean)  # mends the rounding of a large offset
    deviations, ranges = rows - mean, np.ptp(rows, axis=0) if len(rows) else 0.0
    deviations[:, ranges <= 16 * _EPSILON * abs(mean)] = 0.0
    return mean, deviations


def _unit_axes(samples: Floats, graph: Graph, k: int, ridge: float) -> Pairs:
    values, axes = _axes(samples, graph, k, ridge)
    axes = axes / abs(axes).max(axis=0, initial=0)
    return values, axes / np.linalg.norm(axes, axis=0)


def _axes(samples: Floats, graph: Graph, k: int, ridge: float) -> Pairs:
    """The linear form on centred `samples` (n, m, d). The ridge is a share of each variance."""
    n, m, d = samples.shape
    if not samples.any():
        return np.zeros(0), np.zeros((d, 0))
    peak = abs(samples).max()
    flat = samples.reshape(n * m, d) / peak
    variance = np.mean(flat**2, axis=0)
    if graph.intrinsic is None:  # one scale for all, or the axes would not be orthonormal
        variance[:] = variance.mean()
    scale = np.sqrt(np.where(variance > 0, variance, np.inf))
    flat /= scale
    if d <= n * m:
        values, axes = _best_axes(flat.reshape(n, m, d), graph, k, ridge)
    else:  # the axes lie in the span of the samples
        factor, basis = _factorise(flat @ flat.T, n * m * d * _EPSILON)
        values, axes = _best_axes(factor.reshape(n, m, -1), graph, k, ridge)
        axes = flat[basis].T @ solve_triangular(factor[basis], axes, "T", lower=True)
    if graph.intrinsic is None and graph.penalty is None and len(values) < min(k, d):
        # The SVD still resolves features that are tiny beside the others.
        _, sizes, axes = np.linalg.svd(flat, full_matrices=False)
        values = determined_variances(axes, sizes**2 / len(flat), np.mean(flat**2, axis=0))
        kept = np.flatnonzero(values > (len(flat) * _EPSILON) ** 2 * values[0])[:k]
        values, axes = values[kept], axes[kept].T
    if graph.intrinsic is None:
        return values * (peak * scale[0]) ** 2, axes
    return values, axes / scale[:, None] / peak


def _dual_axes(products: Floats, graph: Graph, k: int, ridge: float) -> tuple[Floats, ...]:
    """The linear form on F, where F F' is the centred K. Gives eigenvalues, y, and a in y = K a.

    The ridge is a share of the mean variance of F's columns.
    """
    n, share = len(products), graph.mass / graph.mass.sum()
    unit = max(abs(products).max(), 1e-290)
    gram = products / unit
    gram -= share @ gram
    gram -= (gram @ share)[:, None]
    if gram.diagonal().max() <= (noise := 4 * n * _EPSILON):
        return np.zeros(0), np.zeros((n, 0)), np.zeros((n, 0))
    factor, basis = _factorise(gram, noise)
    scale = np.sqrt(np.mean(factor**2))
    values, axes = _best_axes(factor[:, None] / scale, graph, k, ridge)
    if graph.intrinsic is None:
        values, axes = values * scale**2 * unit, axes * np.sqrt(unit)
    else:
        axes = axes / scale
    weights = np.zeros((n, len(values)))
    weights[basis] = solve_triangular(factor[basis], axes, "T", lower=True) / unit
    return values, factor @ axes, weights - np.outer(share, weights.sum(axis=0))


def is_dense(size: int, k: int) -> bool:
    """Whether `k` eigenpairs are too large a share for Lanczos to pay."""
    return size <= max(_DENSE_SIZE, 8 * k)


def _leading(apply: Callable[[Floats], Floats], size: int, k: int) -> Pairs:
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


def _principal(products: Operator, k: int) -> Pairs:
    """The leading positive eigenvalues of the centred `products`, and outputs of those sizes."""
    n = products.shape[0]
    unit = max(products.max(), -products.min(), 1e-290)

    def apply(vectors: Floats) -> Floats:
        vectors = vectors - vectors.mean(axis=0)
        if vectors.shape[1] == 1 and isinstance(products, np.ndarray):  # reads half the matrix
            images = dsymv(1 / unit, products.T, vectors[:, 0])[:, None]
        else:
            images = products @ vectors / unit
        return images - images.mean(axis=0)

    values, vectors = _leading(apply, n, k)
    real = values > _ROUNDING * n
    return values[real] * unit, vectors[:, real] * np.sqrt(values[real] * unit)


def _smoothest(laplacian: Operator, mass: Floats, k: int) -> Pairs:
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

        _, more = _leading(lambda vectors: deflated(solve(deflated(vectors))), n, n_more)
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


def _best_axes(features: Floats, graph: Graph, k: int, ridge: float) -> Pairs:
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
        values, axes = _leading(lambda w: scatter(penalty, flat @ w), d, k)
        real = values > 10 * _ROUNDING * max(values[0], 1)
        return values[real], axes[:, real]

    ridge = max(ridge, _LEAST_RIDGE)
    try:
        upper = cholesky(scatter(graph.intrinsic, flat) + ridge * np.eye(d), check_finite=False)
    except LinAlgError:
        raise ValueError(_INDEFINITE) from None

    def divide(vectors: Floats, trans: str = "N") -> Floats:
        return solve_triangular(upper, vectors, trans, check_finite=False)

    values, vectors = _leading(lambda u: divide(scatter(penalty, flat @ divide(u)), "T"), d, k)
    real = values > 10 * _ROUNDING * max(values[0], 1 / ridge, 1)
    values, axes = values[real], divide(vectors[:, real])
    return values, axes / np.sqrt(values) if graph.penalty is None else axes


def _factorise(products: Floats, noise: float) -> tuple[Floats, Ints]:
    """F with F F' = `products` as far as `noise` allows, and the rows of F that form a triangle."""
    factor, pivots, rank, _ = dpstrf(products.T, tol=noise, lower=True, overwrite_a=True)
    return np.tril(factor[:, :rank])[np.argsort(pivots)], pivots[:rank] - 1
