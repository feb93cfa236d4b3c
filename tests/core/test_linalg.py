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


@quick
@given(size=st.integers(0, 12), seed=st.integers(0, 1000), spread=st.sampled_from([0, 40]))
def test_cholesky_kernels_match_numpy_and_stay_in_their_corner(size, seed, spread):
    rng = np.random.default_rng(seed)
    rows, right = rng.normal(size=(size + 5, size)), rng.normal(size=size)
    plain = rows.T @ rows
    units = 10.0 ** rng.uniform(-spread, spread, size)
    corner, outer = np.s_[:size, :size], np.outer(units, units)
    factor = np.full((size + 2, size + 3), np.nan)
    factor[corner] = np.where(np.tri(size), plain * outer, np.nan)

    linalg.cholesky(factor, size, 1e-300)
    np.testing.assert_allclose(np.tril(factor[corner]) / units[:, None], np.linalg.cholesky(plain))

    expected = np.linalg.solve(plain, right)
    x = np.append(right * units, 7.0)
    assert linalg.forward_substitute(factor, x.copy(), size) == pytest.approx(right @ expected)
    linalg.cholesky_solve(factor, x, size)
    np.testing.assert_allclose(x, np.append(expected / units, 7.0))

    linalg.cholesky_invert(factor, size)
    np.testing.assert_allclose(factor[corner] * outer, np.linalg.inv(plain))
    assert np.isnan(factor).sum() == factor.size - size**2


@pytest.mark.parametrize("matrix", [np.ones((3, 3)), np.zeros((3, 3))])
def test_a_singular_system_gets_a_solution(matrix):
    factor, right = matrix.copy(), matrix @ [1.0, 2.0, 3.0]
    x = right.copy()
    linalg.cholesky(factor, 3, 1e-30)
    linalg.cholesky_solve(factor, x, 3)
    np.testing.assert_allclose(matrix @ x, right)


@pytest.mark.parametrize("shape", [(80, 30), (30, 80), (3, 50)])
def test_randomized_svd_finds_strong_and_faint_axes(shape):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(shape[0], 3)) * [1, 1e-3, 1e-6] @ rng.normal(size=(3, shape[1]))
    matrix += 1e-10 * rng.normal(size=shape)
    values, axes = linalg.randomized_svd(matrix, 8, n_iterations=2)
    _, exact_values, exact_axes = np.linalg.svd(matrix)
    assert axes.shape == (min(8, *shape), shape[1])
    np.testing.assert_allclose(values[:3], exact_values[:3])
    np.testing.assert_allclose(abs(axes[:3] @ exact_axes[:3].T), np.eye(3), atol=1e-6)
