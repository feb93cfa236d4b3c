import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.multivariate.factor_rotation import rotate_factors

from streampca.scatter.factors import rotation

TWO_PAIRS = np.array([[0.7, 0.5], [0.7, 0.5], [0.7, -0.5], [0.7, -0.5]])


# As in the textbooks and in statsmodels, a factor is a column here.
def kaiser_normalised(loadings):
    return rotation.kaiser_normalised(loadings.T.copy()).T


def orthomax(loadings, gamma):
    return rotation.rotation_matrix(loadings.T.copy(), "orthomax", float(gamma), 0.0)[0].T


def oblimin(loadings, gamma):
    turn = rotation.oblimin(loadings.T.copy(), gamma, orthomax(loadings, 1).T)
    return None if turn is None else turn.T


def hidden_structure(seed, d=15, k=3):
    rng = np.random.default_rng(seed)
    pattern = 0.7 * np.eye(k)[np.arange(d) % k] + rng.normal(0.05, 0.15, (d, k))
    return kaiser_normalised(pattern @ np.linalg.svd(pattern)[2].T)


def assert_same_columns(ours, theirs, atol):
    cosines = ours.T @ theirs / np.linalg.norm(theirs, axis=0)
    order = np.abs(cosines).argmax(axis=1)
    signs = np.sign(cosines[range(len(order)), order])
    np.testing.assert_allclose(ours, theirs[:, order] * signs, atol=atol)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("gamma", [0, 0.4, 1, 1.5])
def test_orthomax_agrees_with_statsmodels(seed, gamma):
    loadings = hidden_structure(seed)
    theirs, _ = rotate_factors(loadings, "CF", gamma / len(loadings), "orthogonal")
    assert_same_columns(loadings @ orthomax(loadings, gamma), theirs, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("gamma", [-1, 0, 0.3])
def test_oblimin_agrees_with_statsmodels(seed, gamma):
    loadings = hidden_structure(seed)
    theirs, _ = rotate_factors(loadings, "oblimin", gamma, "oblique")
    assert_same_columns(loadings @ np.linalg.inv(oblimin(loadings, gamma)).T, theirs, atol=1e-4)


def test_symmetric_loadings_do_not_stall():
    turned = np.sort(np.abs(TWO_PAIRS @ orthomax(TWO_PAIRS, 1.0)))
    np.testing.assert_allclose(turned, np.tile([0.2, 1.2], (4, 1)) / np.sqrt(2))
    pattern = TWO_PAIRS @ np.linalg.inv(oblimin(TWO_PAIRS, 0.0)).T
    np.testing.assert_allclose(np.abs(pattern).min(axis=1), 0, atol=1e-8)


def test_collapsing_factors_are_reported():
    assert oblimin(hidden_structure(0), 3.0) is None


def test_kaiser_normalisation_skips_empty_rows():
    rows = kaiser_normalised(np.array([[0.3, 0.4], [0, 0], [1e-17, 0]]))
    np.testing.assert_allclose(rows, [[0.6, 0.8]])


@given(seed=st.integers(0, 999), k=st.integers(2, 6), extra=st.integers(0, 12))
def test_rotations_are_valid_and_steady_under_rounding(seed, k, extra):
    rng = np.random.default_rng(seed)
    loadings = kaiser_normalised(rng.normal(size=(k + extra, k)))
    nudged = loadings + 1e-14 * rng.normal(size=loadings.shape)
    turn = orthomax(loadings, 1.0)
    np.testing.assert_allclose(turn.T @ turn, np.eye(k), atol=1e-12)
    np.testing.assert_allclose(orthomax(nudged, 1.0), turn, atol=1e-8)
    turn = oblimin(loadings, 0.0)
    np.testing.assert_allclose(np.linalg.norm(turn, axis=0), 1)
    np.testing.assert_allclose(oblimin(nudged, 0.0), turn, atol=1e-6)
