import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streampca.scatter.covariance import products


@given(n_rows=st.integers(1, 600), width=st.integers(1, 140), dtype=st.sampled_from(["f4", "f8"]))
def test_adding_in_place_equals_the_matrix_product(n_rows, width, dtype):
    rng = np.random.default_rng(width)
    rows, before = rng.standard_normal((n_rows, width), dtype), rng.normal(size=(width, width))
    expected = np.tril(0.7 * before + rows.T.astype(float) @ rows)
    for add in products.add_products, products._add_by_blas:
        add(rows, 0.7, matrix := before.astype(dtype))
        assert_allclose(np.tril(matrix), expected, atol=30 * n_rows * np.finfo(dtype).eps)


def test_threads_share_a_large_product(monkeypatch):
    monkeypatch.setattr(products, "blas_threads", lambda: 3)
    rows, matrix = np.random.default_rng(0).normal(size=(900, 500)), np.ones((500, 500))
    products.add_products(rows, 0.5, matrix)
    products.mirror(matrix)
    assert_allclose(matrix, 0.5 + rows.T @ rows, atol=1e-10)
