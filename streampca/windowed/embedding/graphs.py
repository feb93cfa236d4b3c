"""The graphs: what each method preserves, and what it avoids.

For symmetric weights S, Lap(S) = diag(S 1) - S, and y'Lap(S)y = sum over i < j of
S_ij (y_i - y_j)^2. An embedding y makes y'By large and y'Ay small, where A is the Laplacian of the
intrinsic graph and B that of the penalty graph.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, issparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import aslinearoperator

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.windowed.embedding.points import CEILING, CLASSMATES, RIVALS, Points, barycentres

Operator = Any  # (n, n), and multiplies with @: an array, a sparse array or a LinearOperator

# With few pairs, a handful of stray rows makes up the whole margin.
_PAIRS_A_ROW, _MOST_PAIRS = 10, 400
_LISTED_RIVALS = 12
_LANES = 64
_SHORTEST_EDGE = 1e-300  # a sparse graph would drop the edge between two equal rows


@dataclass
class Graph:
    """One embedding problem."""

    mass: Floats  # each row's weight in means and variances
    intrinsic: Operator = None  # A; without it, the projections are orthonormal
    penalty: Operator = None  # B; without it, B is diag(mass), which only fixes the scale
    # How the direct form places a new row: by its neighbours' "mean", their "barycentre", the
    # shortest "paths" through them, or a barycentre that "interpolates".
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
            classmates, _ = points.neighbours(n_neighbors, CLASSMATES)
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

    rivals, distance = points.neighbours(_LISTED_RIVALS, RIVALS)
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


def shortest_paths(points: Points, n_neighbors: int) -> Floats:
    """The length of the shortest path between every two rows."""
    index, distance = points.neighbours(n_neighbors)
    n, k = index.shape
    edges = _edges(np.repeat(np.arange(n), k), index.ravel(), distance.ravel(), n)
    n_pieces, pieces = connected_components(edges, directed=False)
    bridges = []  # between the closest rows of every two pieces, as scikit-learn's Isomap adds
    for piece in range(1, n_pieces):
        members = np.flatnonzero(pieces == piece)
        table = points.distances(members)
        reach = table.min(axis=0)
        order = np.lexsort((reach, pieces))
        heads = order[np.searchsorted(pieces[order], np.arange(piece))]
        bridges.append((members[table[:, heads].argmin(axis=0)], heads, reach[heads]))
    if bridges:
        tails, heads, squared_lengths = map(np.concatenate, zip(*bridges, strict=True))
        edges = edges + _edges(tails, heads, squared_lengths, n)
    sources = reverse_cuthill_mckee(edges, symmetric_mode=True)
    starts, ends, sources = (a.astype(np.int64) for a in (edges.indptr, edges.indices, sources))
    return _all_pairs(starts, ends, edges.data, sources)


def path_products(paths: Floats) -> Floats:
    """The inner products that these distances imply, but for centring."""
    products = np.square(paths)
    products *= -0.5
    return np.maximum(products, -CEILING, out=products)


def _edges(tails: Ints, heads: Ints, squared_lengths: Floats, n: int) -> csr_array:
    one_way = csr_array((np.sqrt(squared_lengths) + _SHORTEST_EDGE, (tails, heads)), shape=(n, n))
    return one_way.maximum(one_way.T)


@kernel
def _all_pairs(starts: Ints, ends: Ints, lengths: Floats, sources: Ints) -> Floats:
    """Relax G[s, v] = min(G[s, v], G[s, u] + length(u, v)) until nothing changes.

    Sources that lie close together share one queue, so an edge is relaxed for all of them in a few
    vector instructions. That is several times quicker than Dijkstra's algorithm from each.
    """
    n = len(sources)
    paths, reach, here = np.empty((n, n)), np.empty((n, _LANES)), np.empty(_LANES)
    queue, is_queued = np.empty(n, np.int64), np.zeros(n, np.bool_)
    for first in range(0, n, _LANES):
        batch = sources[first : first + _LANES]
        reach.fill(np.inf)
        for lane, source in enumerate(batch):
            reach[source, lane], queue[lane], is_queued[source] = 0.0, source, True
        n_done, n_queued = 0, len(batch)
        while n_done < n_queued:
            u = queue[n_done % n]
            n_done += 1
            is_queued[u] = False
            for lane in range(_LANES):
                here[lane] = reach[u, lane]
            for edge in range(starts[u], starts[u + 1]):
                v, length, n_shorter = ends[edge], lengths[edge], 0
                there = reach[v]
                for lane in range(len(there)):
                    through, known = here[lane] + length, there[lane]
                    n_shorter += through < known
                    there[lane] = through if through < known else known
                if n_shorter and not is_queued[v]:
                    queue[n_queued % n], is_queued[v] = v, True
                    n_queued += 1
        for lane, source in enumerate(batch):
            for v in range(n):
                paths[source, v] = reach[v, lane]
    return paths


@kernel
def paths_from(index: Ints, squared_steps: Floats, paths: Floats) -> Floats:
    """g[t, j] = the least of step(t, i) + paths[i, j] over the neighbours i of new row t."""
    lengths = np.full((len(index), len(paths)), np.inf)
    for t in range(len(index)):
        for a in range(index.shape[1]):
            step, onward = np.sqrt(squared_steps[t, a]), paths[index[t, a]]
            for j in range(len(paths)):
                lengths[t, j] = min(lengths[t, j], step + onward[j])
    return lengths
