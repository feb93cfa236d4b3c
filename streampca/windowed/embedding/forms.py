"""The four forms in which a graph's problem is solved: direct, linear, kernel and tensor."""

import numpy as np
from scipy.linalg import solve_triangular

from streampca.core.arrays import Floats
from streampca.core.subspace import determined_variances
from streampca.windowed.embedding import eigen
from streampca.windowed.embedding.eigen import Pairs
from streampca.windowed.embedding.fits import (
    Fit,
    LinearFit,
    LocalFit,
    TensorFit,
    flattened_matrices,
)
from streampca.windowed.embedding.graphs import Graph
from streampca.windowed.embedding.pairwise import Similarity
from streampca.windowed.embedding.points import Points

_MOST_SWEEPS = 10
_SETTLED = 1e-8
_MOST_GAIN = 4.0
_EPSILON = float(np.finfo(float).eps)


def direct_form(rows: Floats, graph: Graph, k: int, ridge: float, n_neighbors: int) -> Fit:
    """Solve for the outputs y themselves."""
    if graph.penalty is None and graph.intrinsic is not None:
        values, embedding = eigen.smoothest(graph.intrinsic, graph.mass, k)
    elif graph.intrinsic is None and graph.penalty is not None:
        values, vectors = eigen.principal(graph.penalty, k)
        embedding = vectors * np.sqrt(values)
    else:  # each row is a feature of its own
        values, embedding, _ = _dual_axes(np.eye(len(graph.mass)), graph, k, ridge)
    weights = embedding
    if graph.extension == "paths":
        weights = embedding / values
    elif graph.extension == "mean":
        # By the eigenvalue equation, the neighbours' mean is (1 - value) times a row's own output.
        weights = embedding / np.maximum(1 - values, 1 / _MOST_GAIN)
    fit = LocalFit(values, embedding, weights, graph.extension, rows, n_neighbors)
    if graph.paths is not None:
        fit.centre, fit.paths = graph.penalty.mean(axis=0), graph.paths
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
        values, vectors = eigen.principal(products, k)
        embedding: Floats = vectors * np.sqrt(values)
        weights: Floats = vectors / np.sqrt(values)
    else:
        values, embedding, weights = _dual_axes(products, graph, k, ridge)
    centre = graph.mass / graph.mass.sum() @ products
    return LocalFit(values, embedding, weights, "kernel", points.rows, centre=centre, kernel=kernel)


def tensor_form(
    rows: Floats, graph: Graph, ranks: tuple[int, int], ridge: float, shape: tuple[int, int]
) -> Fit:
    """Y = U1' X U2: the linear form for one mode with the other fixed, in turns.

    The turns always start from U2 = I. They have local optima, so to start from the last refit
    would make the answer depend on when the model was read.
    """
    mean, deviations = _centred(rows, graph.mass)
    matrices = deviations.reshape(-1, *shape)
    reduced = matrices
    right: Floats = np.empty((0, 0))
    for _ in range(_MOST_SWEEPS):
        earlier = right
        row_values, left = _unit_axes(reduced.mT, graph, ranks[0], ridge)
        column_values, right = _unit_axes(left.T @ matrices, graph, ranks[1], ridge)
        reduced = matrices @ right
        if earlier.shape == right.shape and np.allclose(abs(earlier), abs(right), 0, _SETTLED):
            break
    embedding = flattened_matrices(left.T @ reduced)
    return TensorFit(row_values, embedding, left, mean, column_values, right)


def undetermined(rows: Floats, form: str, shape: tuple[int, int]) -> Fit:
    """The fit of a window in which no two rows differ, and which may be empty."""
    values, embedding, mean = np.zeros(0), np.zeros((len(rows), 0)), rows[:1].sum(axis=0)
    if form == "tensor":
        left, right = (np.zeros((size, 0)) for size in shape)
        return TensorFit(values, embedding, left, mean, values, right)
    return LinearFit(values, embedding, np.zeros((len(mean), 0)), mean)


def _centred(rows: Floats, mass: Floats) -> tuple[Floats, Floats]:
    """The weighted mean, and the deviations from it: exactly zero in a constant column."""
    mean = mass / mass.sum() @ rows
    mean += mass / mass.sum() @ (rows - mean)  # mends the rounding of a large offset
    deviations = rows - mean
    deviations[:, np.ptp(rows, axis=0) <= 16 * _EPSILON * abs(mean)] = 0.0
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
        values, axes = eigen.best_axes(flat.reshape(n, m, d), graph, k, ridge)
    else:  # the axes lie in the span of the samples
        factor, basis = eigen.factorise(flat @ flat.T, n * m * d * _EPSILON)
        values, axes = eigen.best_axes(factor.reshape(n, m, -1), graph, k, ridge)
        axes = flat[basis].T @ solve_triangular(factor[basis], axes, "T", lower=True)
    if graph.intrinsic is None and graph.penalty is None and len(values) < min(k, d):
        values, axes = _small_principal_axes(flat, k)
    if graph.intrinsic is None:
        return values * (peak * scale[0]) ** 2, axes
    return values, axes / scale[:, None] / peak


def _small_principal_axes(rows: Floats, k: int) -> Pairs:
    """PCA by the SVD, which still resolves features that are tiny beside the others."""
    squares = np.mean(rows**2, axis=0)
    _, sizes, axes = np.linalg.svd(rows, full_matrices=False)
    values = determined_variances(axes, sizes**2 / len(rows), squares)
    kept = np.flatnonzero(values > (len(rows) * _EPSILON) ** 2 * values[0])[:k]
    return values[kept], axes[kept].T


def _dual_axes(
    products: Floats, graph: Graph, k: int, ridge: float
) -> tuple[Floats, Floats, Floats]:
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
    factor, basis = eigen.factorise(gram, noise)
    scale = np.sqrt(np.mean(factor**2))
    values, axes = eigen.best_axes(factor[:, None] / scale, graph, k, ridge)
    if graph.intrinsic is None:
        values, axes = values * scale**2 * unit, axes * np.sqrt(unit)
    else:
        axes = axes / scale
    weights = np.zeros((n, len(values)))
    weights[basis] = solve_triangular(factor[basis], axes, "T", lower=True) / unit
    return values, factor @ axes, weights - np.outer(share, weights.sum(axis=0))
