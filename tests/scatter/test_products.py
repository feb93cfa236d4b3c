"""Each way to multiply, factorise and solve, against numpy, on whatever processor this is."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streampca.core.linalg import vector_rows
from streampca.scatter.covariance import complete, padded
from streampca.scatter.covariance.matrix import mirror


def in_padding(matrix):
    cells = padded.padded_rows(*matrix.shape)
    cells[: len(matrix), : matrix.shape[1]] = matrix
    return cells


@given(n_rows=st.integers(1, 600), width=st.integers(1, 140))
def test_adding_in_place_equals_the_matrix_product(n_rows, width):
    rng = np.random.default_rng(width)
    rows, before = rng.normal(size=(n_rows, width)), rng.normal(size=(width, width))
    before += before.T.copy()
    complete.add_products(rows, 0.7, matrix := before.copy())
    mirror(matrix.T)
    assert_allclose(matrix, 0.7 * before + rows.T @ rows, atol=30 * n_rows * np.finfo(float).eps)


@given(n_rows=st.integers(1, 70), width=st.integers(1, 70))
def test_products_of_padded_rows(n_rows, width):
    rng = np.random.default_rng(width)
    rows, before = rng.normal(size=(n_rows, width)), rng.normal(size=(width, width))
    expected, whole, upper = 0.7 * before + rows.T @ rows, in_padding(before), in_padding(before)
    padded.add_product(in_padding(rows.T), in_padding(rows), n_rows, 0.7, whole)
    padded.add_outer(in_padding(rows), in_padding(rows), 0.7, upper, 0)
    assert_allclose(whole, in_padding(expected), atol=1e-11)
    assert_allclose(np.triu(upper[:width, :width]), np.triu(expected), atol=1e-11)


@given(n_rows=st.integers(1, 70), width=st.integers(1, 40), n_columns=st.integers(1, 20))
def test_cholesky_on_padded_rows(n_rows, width, n_columns):
    rng = np.random.default_rng(width)
    rows, variances = rng.normal(size=(n_rows, width)), rng.uniform(0.5, 2, width)
    matrix, right = rows.T @ rows, rng.normal(size=(width, n_columns))
    scaled = matrix / np.sqrt(np.outer(variances, variances)) + 0.1 * np.eye(width)
    upper, columns = padded.padded_rows(width, width), vector_rows(width + 1, n_columns)
    padded.factorise(in_padding(matrix), variances**-0.5, 0.1, upper)
    assert_allclose(np.triu(upper[:width, :width]), np.linalg.cholesky(scaled).T, atol=1e-10)
    columns[:width, :n_columns] = right
    padded.substitute(upper, columns, False)
    padded.substitute(upper, columns, True)
    assert_allclose(columns[:width, :n_columns], np.linalg.solve(scaled, right), atol=1e-9)
