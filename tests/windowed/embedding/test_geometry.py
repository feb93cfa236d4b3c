"""The kernels against plain numpy and scipy, on small grids that are full of ties."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

from streampca.windowed.embedding.graphs import shortest_paths
from streampca.windowed.embedding.points import (
    ALL_ROWS,
    CLASSMATES,
    RIVALS,
    Points,
    Similarity,
    filled_from_nearest,
    nearest,
)

SEEDS = st.integers(0, 2**32 - 1)


def plain_neighbours(rows, codes, k, among):
    distances = cdist(rows, rows, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    if among != ALL_ROWS:
        distances[(codes[:, None] == codes) != (among == CLASSMATES)] = np.inf
    index = np.argsort(distances, axis=1, kind="stable")[:, : min(k, len(rows) - 1)]
    return np.where(np.take_along_axis(distances, index, 1) < np.inf, index, -1)


@given(SEEDS, st.integers(1, 6), st.integers(2, 60), st.sampled_from([2, 5, 1000]), st.booleans())
def test_lists_and_tables_that_follow_the_window_equal_fresh_ones(seed, k, window, levels, kernel):
    rng = np.random.default_rng(seed)
    X, codes = rng.integers(levels, size=(300, 2)).astype(float), rng.integers(3, size=300)
    similarity, points = Similarity("rbf", None, 3, 1.0) if kernel else None, None
    for end in 2 + np.cumsum(rng.integers(20, size=14)):
        first = max(0, end - window)
        X[rng.integers(first, end)] = rng.integers(levels, size=2)  # as a cell filled anew would
        rows = X[first:end].copy()
        points = Points(rows, codes[first:end], np.arange(first, end), similarity, points)
        for among in (ALL_ROWS, CLASSMATES, RIVALS):
            expected = plain_neighbours(rows, points.codes, k, among)
            assert_array_equal(points.neighbours(k, among)[0], expected)
        if kernel:
            assert_array_equal(points.table, cdist(rows, rows, "sqeuclidean"))


@given(SEEDS, st.integers(1, 12))
def test_nearest_prefers_the_older_row(seed, k):
    queries, rows = np.random.default_rng(seed).integers(3, size=(2, 9, 2)).astype(float)
    expected = np.argsort(cdist(queries, rows), axis=1, kind="stable")[:, :k]
    assert_array_equal(nearest(queries, rows, k)[0], expected)


@given(SEEDS, st.integers(6, 150), st.integers(1, 5), st.integers(1, 5))
def test_shortest_paths_equal_dijkstras(seed, n, d, k):
    rows = np.random.default_rng(seed).normal(size=(n, d))
    ours = shortest_paths(Points(rows, np.zeros(n, int), np.arange(n)), k)
    theirs = shortest_path(kneighbors_graph(rows, k, mode="distance"), directed=False)
    if np.isfinite(theirs).all():
        assert_allclose(ours, theirs, atol=1e-7)
    else:  # bridges between the pieces can only shorten a path
        assert np.isfinite(ours).all() and (ours <= theirs + 1e-7).all()
        assert (ours >= cdist(rows, rows) - 1e-12).all()


def test_a_missing_cell_comes_from_the_nearest_row_that_has_it():
    nan = np.nan
    rows = np.array([[0, 0, 1, nan], [5, 5, 2, nan], [4, nan, nan, nan], [nan, 1, nan, nan]])
    expected = [[0, 0, 1, 0], [5, 5, 2, 0], [4, 5, 2, 0], [0, 1, 1, 0]]
    assert_array_equal(filled_from_nearest(rows, rows, np.full(4, 100.0)), expected)
