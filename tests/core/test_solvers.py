"""The shared solvers against numpy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampca.core import solvers


@settings(max_examples=30, deadline=None, derandomize=True)
@given(size=st.integers(0, 12), seed=st.integers(0, 1000), spread=st.sampled_from([0, 40]))
def test_cholesky_kernels_match_numpy_and_stay_in_their_corner(size, seed, spread):
    rng = np.random.default_rng(seed)
    rows, right = rng.normal(size=(size + 5, size)), rng.normal(size=size)
    plain = rows.T @ rows
    units = 10.0 ** rng.uniform(-spread, spread, size)
    corner, outer = np.s_[:size, :size], np.outer(units, units)
    factor = np.full((size + 2, size + 3), np.nan)
    factor[corner] = np.where(np.tri(size), plain * outer, np.nan)

    solvers.cholesky(factor, size, 1e-300)
    np.testing.assert_allclose(np.tril(factor[corner]) / units[:, None], np.linalg.cholesky(plain))

    expected = np.linalg.solve(plain, right)
    x = np.append(right * units, 7.0)
    assert solvers.forward_substitute(factor, x.copy(), size) == pytest.approx(right @ expected)
    solvers.cholesky_solve(factor, x, size)
    np.testing.assert_allclose(x, np.append(expected / units, 7.0))

    solvers.cholesky_invert(factor, size)
    np.testing.assert_allclose(factor[corner] * outer, np.linalg.inv(plain))
    assert np.isnan(factor).sum() == factor.size - size**2


@pytest.mark.parametrize("matrix", [np.ones((3, 3)), np.zeros((3, 3))])
def test_a_singular_system_gets_a_solution(matrix):
    factor, right = matrix.copy(), matrix @ [1.0, 2.0, 3.0]
    x = right.copy()
    solvers.cholesky(factor, 3, 1e-30)
    solvers.cholesky_solve(factor, x, 3)
    np.testing.assert_allclose(matrix @ x, right)


@pytest.mark.parametrize("shape", [(80, 30), (30, 80), (3, 50)])
def test_randomized_svd_finds_strong_and_faint_axes(shape):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(shape[0], 3)) * [1, 1e-3, 1e-6] @ rng.normal(size=(3, shape[1]))
    matrix += 1e-10 * rng.normal(size=shape)
    values, axes = solvers.randomized_svd(matrix, 8, n_iterations=2)
    _, exact_values, exact_axes = np.linalg.svd(matrix)
    assert axes.shape == (min(8, *shape), shape[1])
    np.testing.assert_allclose(values[:3], exact_values[:3])
    np.testing.assert_allclose(abs(axes[:3] @ exact_axes[:3].T), np.eye(3), atol=1e-6)
