"""The shared linear algebra against numpy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streampca.core import linalg

quick = settings(max_examples=30, deadline=None, derandomize=True)
sizes, seeds = st.integers(1, 13), st.integers(0, 1000)


@quick
@given(sizes, sizes, sizes, seeds)
def test_products(a, b, c, seed):
    rng = np.random.default_rng(seed)
    left, right, product = rng.normal(size=(a, b)), rng.normal(size=(b, c)), np.full((a, c), np.nan)
    linalg.multiply(left, right, product)
    assert_allclose(product, left @ right, atol=1e-13)
    product[:] = np.nan
    linalg.multiply_transposed(left, right.T.copy(), product)
    assert_allclose(product, left @ right, atol=1e-13)


@quick
@given(sizes, seeds, st.sampled_from([1, 1e-9]))
def test_gram_schmidt_factors_nearly_parallel_rows_and_zeroes_a_dependent_one(k, seed, apart):
    rng = np.random.default_rng(seed)
    given_rows = rng.normal(size=20) + apart * rng.normal(size=(k + 1, 20))
    given_rows[k] = 3 * given_rows[0]
    rows, factor = given_rows.copy(), np.full((k + 1, k + 1), np.nan)
    linalg.orthonormalise(rows, factor, 1e-12)
    assert_allclose(rows @ rows.T, np.diag([1] * k + [0]), atol=1e-14)
    assert_allclose(np.tril(factor) @ rows, given_rows, atol=1e-13)
    linalg.orthonormalise(given_rows, linalg.NO_FACTOR, 1e-12)
    assert_allclose(given_rows, rows)


@quick
@given(sizes, seeds, st.sampled_from([0, 30]), st.sampled_from([1, 1e-9]))
def test_jacobi_keeps_the_digits_of_small_and_of_tied_eigenvalues(k, seed, decades, apart):
    rng = np.random.default_rng(seed)
    rows, units = rng.normal(size=(k + 5, k)), 10.0 ** rng.uniform(-decades, decades, k)
    plain = np.eye(k) + apart * rows.T @ rows
    given_matrix = plain * np.outer(units, units)
    matrix, vectors = given_matrix.copy(), np.empty((k, k))
    linalg.jacobi(matrix, vectors, linalg.EXACT)
    values = matrix.diagonal()
    assert (np.diff(values) <= 0).all()
    assert_allclose(vectors @ vectors.T, np.eye(k), atol=1e-14)
    assert_allclose(vectors.T * values @ vectors / np.outer(units, units), plain, atol=1e-12)
    logarithm = np.linalg.slogdet(plain)[1] + 2 * np.log(units).sum()
    assert np.log(values).sum() == pytest.approx(logarithm, abs=1e-10)


def test_subspace_iteration_finds_the_leading_eigenvectors():
    rng = np.random.default_rng(0)
    axes, values = np.linalg.qr(rng.normal(size=(15, 15)))[0], 0.5 ** np.arange(15)
    matrix, images = axes.T * values @ axes, rng.normal(size=(6, 15))
    span = linalg.iterate_subspace(lambda rows: rows @ matrix, images, 12)
    assert_allclose(axes[:3] @ span.T @ span, axes[:3], atol=1e-10)
