import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.fft import idctn

from streampca.scatter.covariance.eigen import leading_eigenpairs
from streampca.scatter.covariance.matrix import Covariance


@settings(max_examples=200)
@given(
    spectrum=st.lists(st.sampled_from([0, 1e-9, 1, 1 + 1e-13, 1.001, 7]), min_size=1, max_size=40),
    count=st.integers(1, 8),
    n_rotated=st.integers(1, 40),
    unit=st.sampled_from([1e-200, 1.0, 1e280]),
)
def test_ties_zeros_and_split_matrices(spectrum, count, n_rotated, unit):
    rotation, size = np.eye(len(spectrum)), min(n_rotated, len(spectrum))
    rotation[:size, :size] = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    matrix = rotation * spectrum @ rotation.T
    values, axes = leading_eigenpairs(matrix * unit, count)
    assert_allclose(values / unit, sorted(spectrum, reverse=True)[:count], atol=1e-12)
    assert_allclose(axes @ axes.T, np.eye(len(axes)), atol=1e-11)
    assert_allclose(axes @ matrix, values[:, None] / unit * axes, atol=1e-11)


@pytest.mark.parametrize(
    "spectrum",
    [
        np.arange(1, 801) ** -0.8,
        np.r_[9, 5, 5, 5, np.linspace(4.9, 0, 796)],
        np.r_[3, 3, 3, 3, 3, 3, 3, 2, np.ones(792)],
        np.r_[2, 1, np.zeros(798)],
    ],
    ids=["falling", "repeated", "few values", "low rank"],
)
@pytest.mark.parametrize("count", [6, 40])
def test_a_few_of_a_large_matrix(spectrum, count):
    matrix = idctn(np.diag(spectrum), norm="ortho")
    values, axes = leading_eigenpairs(matrix, count)
    assert_allclose(values, spectrum[:count], atol=1e-12)
    assert_allclose(axes @ axes.T, np.eye(count), atol=1e-12)
    assert_allclose(axes @ matrix, values[:, None] * axes, atol=1e-12)


@given(rank=st.integers(0, 8), spread=st.sampled_from([1, 1e3, 1e6]))
def test_truncating_loses_nothing_of_low_rank(rank, spread):
    rng = np.random.default_rng(rank)
    rows = rng.normal(size=(30, rank)) / np.geomspace(1, spread, rank) @ rng.normal(size=(rank, 80))
    for whole in Covariance.of(rows), Covariance.of(rows).dense():
        kept = whole.truncated(8).rows
        assert_allclose(kept.T @ kept, rows.T @ rows, atol=1e-8)
