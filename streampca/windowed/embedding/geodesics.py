"""Shortest paths along the neighbour graph."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.windowed.embedding.pairwise import CEILING
from streampca.windowed.embedding.points import Points

_LANES = 64
_SHORTEST_EDGE = 1e-300  # a sparse graph would drop the edge between two equal rows


def shortest_paths(points: Points, n_neighbors: int) -> Floats:
    """The length of the shortest path between every two rows."""
    index, distance = points.neighbours(n_neighbors)
    n, k = index.shape
    edges = _edges(np.repeat(np.arange(n), k), index.ravel(), distance.ravel(), n)
    n_pieces, pieces = connected_components(edges, directed=False)
    if n_pieces > 1:
        edges = edges + _bridges(points, pieces)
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


def _bridges(points: Points, pieces: Ints) -> csr_array:
    """An edge between the closest rows of every two pieces, as scikit-learn's Isomap adds."""
    bridges = []
    for piece in range(1, pieces.max() + 1):
        members = np.flatnonzero(pieces == piece)
        table = points.distances(members)
        reach = table.min(axis=0)
        order = np.lexsort((reach, pieces))
        heads = order[np.searchsorted(pieces[order], np.arange(piece))]
        bridges.append((members[table[:, heads].argmin(axis=0)], heads, reach[heads]))
    tails, heads, squared_lengths = map(np.concatenate, zip(*bridges, strict=True))
    return _edges(tails, heads, squared_lengths, len(pieces))


@kernel
def _all_pairs(starts: Ints, ends: Ints, lengths: Floats, sources: Ints) -> Floats:
    """Relax G[s, v] = min(G[s, v], G[s, u] + length(u, v)) until nothing changes.

    Sources that lie close together share one queue, so an edge is relaxed for all of them in a few
    vector instructions. That is several times quicker than Dijkstra's algorithm from each.
    """
    n = len(sources)
    paths = np.empty((n, n))
    reach = np.empty((n, _LANES))
    queue = np.empty(n, np.int64)
    is_queued = np.zeros(n, np.bool_)
    here = np.empty(_LANES)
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
