"""The algebra and the expectation step, against definitions and scipy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, ortho_group

from benchmarks.gpca import error, union
from benchmarks.measures import sine
from streampca.windowed.gpca.algebra import (
    algebraic_seed,
    count_monomials,
    local_axes,
    spread,
    veronese,
)
from streampca.windowed.gpca.mixture import Rows
from streampca.windowed.gpca.search import spectral_groups
from streampca.windowed.gpca.segmentation import principal_axes

seeds = st.integers(0, 2**32 - 1)


@given(st.integers(1, 5), st.integers(1, 5), seeds)
def test_the_veronese_map_has_the_polynomial_kernel(degree, width, seed):
    points = np.random.default_rng(seed).normal(size=(7, width))
    lower, higher = veronese(points, degree)
    assert len(higher) == count_monomials(degree, width)
    np.testing.assert_allclose(higher.T @ higher, (points @ points.T) ** degree, atol=1e-8)
    np.testing.assert_allclose(lower.T @ lower, (points @ points.T) ** (degree - 1), atol=1e-8)


@pytest.mark.parametrize(("width", "dimensions"), [(2, [1, 1, 1]), (3, [1, 2]), (5, [1, 2, 3])])
def test_differentiation_gives_the_subspace_through_a_point(width, dimensions):
    X, y, bases = union(width, dimensions, noise=0)
    found, _ = local_axes(X, len(dimensions), affine=False, anchors=np.arange(20))
    for axes, label in zip(found, y[:20], strict=True):
        assert sine(axes[: dimensions[label]], bases[label]) < 1e-4


def test_the_least_error_of_a_polynomial_is_the_noise_variance():
    X, _, _ = union(3, [2, 2], noise=0.01)
    _, errors = local_axes(X, 2, affine=False, anchors=np.arange(1))
    assert errors[0] == pytest.approx(0.01**2, rel=0.3)
    assert errors[1] > 100 * errors[0]


@pytest.mark.parametrize(("width", "dimensions"), [(3, [2, 2, 2, 2]), (5, [1, 2, 3])])
def test_the_algebra_alone_segments_exact_rows(width, dimensions):
    X, y, _ = union(width, dimensions, noise=0)
    groups, found = algebraic_seed(X, len(dimensions), np.arange(1, width), affine=False)
    assert sorted(found) == dimensions
    assert error(y, groups) < 0.5


def test_the_kernel_alone_segments_independent_subspaces():
    X, y, _ = union(12, [4, 4, 4], noise=0)
    assert error(y, spectral_groups(np.linalg.qr(X)[0], 3, affine=False)) == 0


@given(st.integers(1, 500), st.integers(1, 100))
def test_spread_indices_are_sorted_and_in_range(length, most):
    indices = spread(length, most)
    assert len(indices) == min(length, most)
    assert indices[0] >= 0 and indices[-1] < length and (np.diff(indices) >= 0).all()


@given(st.integers(2, 5), st.sampled_from([0.0, 0.3]), seeds)
def test_the_expectation_step_matches_conditioning_by_the_book(width, missing, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(12, width))
    X[3:, 1:][rng.random((9, width - 1)) < missing] = np.nan
    centres, variances = rng.normal(size=(2, width)), rng.uniform(0.1, 2, (2, width))
    axes, shares = ortho_group.rvs(width, size=2, random_state=rng), np.array([0.3, 0.7])

    scores, means = np.empty((2, 12)), np.empty((2, 12, width))
    seconds = np.empty((2, 12, width, width))
    for j, r in np.ndindex(2, 12):
        covariance, seen = axes[j].T * variances[j] @ axes[j], ~np.isnan(X[r])
        block = covariance[np.ix_(seen, seen)]
        density = multivariate_normal(centres[j, seen], block).logpdf(X[r, seen])
        scores[j, r] = np.log(shares[j]) + density + seen.sum() / 2 * np.log(2 * np.pi)
        gain = covariance[:, seen] @ np.linalg.inv(block)
        means[j, r] = centres[j] + gain @ (X[r] - centres[j])[seen]
        seconds[j, r] = covariance - gain @ covariance[seen] + np.outer(means[j, r], means[j, r])
    weights = np.exp(scores - logsumexp(scores, axis=0))

    likelihood, memberships, moments, filled = Rows(X).expect(centres, axes, variances, shares)
    sizes, sums, scatters = moments[:, -1, -1], moments[:, -1, :-1], moments[:, :-1, :-1]
    np.testing.assert_allclose(sizes, weights.sum(axis=1), atol=1e-6)
    assert likelihood == pytest.approx(logsumexp(scores, axis=0).sum())
    np.testing.assert_allclose(memberships, weights, atol=1e-7)
    np.testing.assert_allclose(sums, np.einsum("jr,jra->ja", weights, means), atol=1e-5)
    expected = np.einsum("jr,jrab->jab", weights, seconds)
    np.testing.assert_allclose(scatters, expected, atol=1e-5)
    np.testing.assert_allclose(filled, np.einsum("jr,jra->ra", weights, means), atol=1e-5)


@pytest.mark.parametrize("shape", [(50, 8), (8, 50), (200, 150)])
def test_principal_axes_match_the_svd(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1]))
    X += 0.01 * rng.normal(size=shape)
    variances, axes = principal_axes(X, 3)
    _, roots, exact = np.linalg.svd(X)
    np.testing.assert_allclose(variances, roots[:3] ** 2 / len(X))
    assert sine(axes, exact[:3]) < 1e-8
