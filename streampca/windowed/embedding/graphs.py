"""The graphs: what each method preserves, and what it avoids.

For symmetric weights S, Lap(S) = diag(S 1) - S, and y'Lap(S)y = sum over i < j of
S_ij (y_i - y_j)^2. An embedding y makes y'By large and y'Ay small, where A is the Laplacian of the
intrinsic graph and B that of the penalty graph.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, issparse
from scipy.sparse.linalg import aslinearoperator

from streampca.core.arrays import Floats, Ints
from streampca.windowed.embedding.geodesics import path_products, shortest_paths
from streampca.windowed.embedding.pairwise import barycentres
from streampca.windowed.embedding.points import OTHER_CLASS, SAME_CLASS, Points

Operator = Any  # (n, n), and multiplies with @: an array, a sparse array or a LinearOperator

# With few pairs, a handful of stray rows makes up the whole margin.
_PAIRS_A_ROW, _MOST_PAIRS = 10, 400
_LISTED_RIVALS = 12


@dataclass
class Graph:
    """One embedding problem.

    Attributes:
        mass: Each row's weight in means and variances.
        intrinsic: A. Without it, the projections are orthonormal.
        penalty: B. Without it, B is diag(mass), which only fixes the scale.
        extension: How the direct form places a new row: by its neighbours' "mean", their
            "barycentre", the "paths" through them, or a barycentre that "interpolates".
        paths: The shortest paths, for that extension.
    """

    mass: Floats
    intrinsic: Operator = None
    penalty: Operator = None
    extension: str = "interpolates"
    paths: Floats | None = None


def named_graph(name: str, points: Points, n_neighbors: int, n_pairs: int | None) -> Graph:
    n = len(points.rows)
    ones = np.ones(n)
    match name:
        case "pca":  # keep every row away from every other
            return Graph(ones)
        case "lda":  # S_ij = 1 / n_c within class c; A = Lap(S); B = S, on centred outputs
            _, classes, counts = np.unique(points.codes, return_inverse=True, return_counts=True)
            members = aslinearoperator(_links(classes[:, None], counts[classes, None] ** -0.5))
            class_means = members @ members.T
            return Graph(ones, aslinearoperator(eye_array(n)) - class_means, class_means)
        case "mfa":  # pull in each row's nearest classmates, and push the margins apart
            classmates, _ = points.neighbours(n_neighbors, SAME_CLASS)
            return _paired(_either_way(classmates), _margins(points, n_pairs), n)
        case "laplacian":  # S links neighbours; A = Lap(S); B = diag(S 1)
            links = _either_way(points.neighbours(n_neighbors)[0])
            return Graph(links.sum(axis=1), _laplacian(links), extension="mean")
        case "lle":  # row i of M rebuilds row i from its neighbours; A = (I - M)'(I - M); B = I
            index, _ = points.neighbours(n_neighbors)
            residual = eye_array(n) - _links(index, barycentres(points.rows, points.rows, index))
            return Graph(ones, (residual.T @ residual).tocsr(), extension="barycentre")
        case _:  # Isomap: B = -G^2 / 2 on centred outputs, with G the shortest paths
            paths = shortest_paths(points, n_neighbors)
            return Graph(ones, None, path_products(paths), "paths", paths)


def _margins(points: Points, n_pairs: int | None) -> csr_array:
    """Links each class's `n_pairs` shortest pairs with rows of other classes."""
    codes, n = points.codes, len(points.codes)
    sizes = np.bincount(codes)
    quotas = np.minimum(_PAIRS_A_ROW * sizes, _MOST_PAIRS)
    if n_pairs is not None:
        quotas[:] = min(n_pairs, n * n)

    def ranks(tails: Ints, lengths: Floats) -> Ints:
        """Each pair's place in its class, counted so that the last of the quota is 0."""
        order = np.lexsort((lengths, codes[tails]))
        classes, places = codes[tails[order]], np.empty_like(order)
        places[order] = np.arange(1, len(order) + 1) - np.searchsorted(classes, classes)
        return places - quotas[codes[tails]]

    rivals, distance = points.neighbours(_LISTED_RIVALS, OTHER_CLASS)
    tails, heads, lengths = (rivals >= 0).nonzero()[0], rivals[rivals >= 0], distance[rivals >= 0]
    last = ranks(tails, lengths) == 0
    reach = np.full(len(sizes), np.inf)
    reach[codes[tails[last]]] = lengths[last]
    # Only a row whose whole list is within its class's reach can have short pairs beyond it.
    is_deep = distance[:, -1] < reach[codes]
    deep, listed = np.flatnonzero(is_deep), ~is_deep[tails] & (lengths <= reach[codes[tails]])
    table = points.distances(deep)
    within = (table <= reach[codes[deep], None]) & (codes[deep, None] != codes)
    tails = np.append(tails[listed], deep[within.nonzero()[0]])
    heads = np.append(heads[listed], within.nonzero()[1])
    kept = ranks(tails, np.append(lengths[listed], table[within])) <= 0
    links = csr_array((np.ones(kept.sum()), (tails[kept], heads[kept])), shape=(n, n))
    return links.maximum(links.T)


def custom_graph(weights: Any, n: int) -> Graph:
    """From a user's intrinsic weights, or a pair (intrinsic, penalty) of which one may be None."""
    given = weights if isinstance(weights, tuple) else (weights, None)
    if len(given) != 2 or (given[0] is None and given[1] is None):
        raise ValueError("graph(X, y) must return a weight matrix, or a pair (intrinsic, penalty)")
    intrinsic, penalty = (None if each is None else _checked_weights(each, n) for each in given)
    if intrinsic is None:
        return Graph(np.ones(n), None, _laplacian(penalty))
    if penalty is not None:
        return _paired(intrinsic, penalty, n)
    degrees = intrinsic.sum(axis=1)
    linked = degrees > 1e-12 * abs(intrinsic).max()
    least = degrees[linked].min() if linked.any() else 1.0
    return Graph(np.where(linked, degrees, least), _laplacian(intrinsic))


def _checked_weights(weights: Any, n: int) -> Operator:
    weights = csr_array(weights, dtype=float) if issparse(weights) else np.asarray(weights, float)
    if weights.shape != (n, n):
        raise ValueError(f"graph(X, y) gave weights of shape {weights.shape} for {n} rows")
    if not np.isfinite(abs(weights).sum()):
        raise ValueError("graph(X, y) gave weights that are not finite")
    weights = (weights + weights.T) / 2
    if weights.trace() > 0 and abs(weights.sum(axis=1)).max() < 1e-9 * abs(weights).max():
        return diags_array(weights.diagonal()) - weights  # this was a Laplacian already
    return weights


def _paired(intrinsic: Operator, penalty: Operator, n: int) -> Graph:
    """Each Laplacian as a mean over its links, so that one ridge suits graphs of any density."""
    laplacians = (_laplacian(each) * (n / (abs(each).sum() or 1)) for each in (intrinsic, penalty))
    return Graph(np.ones(n), *laplacians)


def _laplacian(weights: Operator) -> Operator:
    return diags_array(weights.sum(axis=1)) - weights


def _links(index: Ints, weights: Floats) -> csr_array:
    """Row i has `weights[i]` in the columns `index[i]`, but for those that are -1."""
    found = index >= 0
    starts = np.append(0, found.sum(axis=1).cumsum())
    return csr_array((weights[found], index[found], starts), shape=(len(index),) * 2)


def _either_way(index: Ints) -> csr_array:
    links = _links(index, np.ones(index.shape))
    return links.maximum(links.T)
