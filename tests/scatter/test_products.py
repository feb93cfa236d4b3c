import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streampca.scatter.covariance.products import _tiled_outer_sum


@given(n_rows=st.integers(0, 700), width=st.integers(8, 140))
def test_the_tiled_sum_equals_the_matrix_product(n_rows, width):
    rows = np.random.default_rng(width).normal(size=(n_rows, width))
    assert_allclose(_tiled_outer_sum(rows), rows.T @ rows, atol=1e-10)
