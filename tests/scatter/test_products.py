import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streampca.scatter.covariance.products import add_by_blas, add_by_tiles, mirror


@given(n_rows=st.integers(1, 100), width=st.integers(1, 140))
def test_adding_in_place_equals_the_matrix_product(n_rows, width):
    rng = np.random.default_rng(width)
    rows, before = rng.normal(size=(n_rows, width)), rng.normal(size=(width, width))
    before += before.T
    for add in add_by_tiles, add_by_blas:
        matrix = before.copy()
        add(rows, 0.7, matrix)
        mirror(matrix)
        assert_allclose(matrix, 0.7 * before + rows.T @ rows, atol=1e-10)
