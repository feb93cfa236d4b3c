import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from streampca.core.linalg import fill_missing
from streampca.core.moments import MEAN, MEAN_SQUARE, NO_LIMITS, VARIANCE, Moments, update_moments
from streampca.core.window import Window


def learned(rows, half_life):
    """The features' table, and the prepared rows."""
    moments = Moments(rows.shape[1], half_life)
    state = moments.table, moments.totals, moments.decay
    prepared, n_read, _ = update_moments(rows, *state, True, NO_LIMITS, True, 0)
    assert n_read == len(rows)
    return moments.features(center=True, standardize=False), prepared


@given(st.integers(0, 999), st.sampled_from([None, 20.0]), st.sampled_from([0, 0.3]))
def test_moments_equal_the_weighted_ones_of_the_observed_cells(seed, half_life, share_missing):
    rng = np.random.default_rng(seed)
    rows = np.ma.array(rng.normal(3, 2, (150, 7)), mask=rng.random((150, 7)) < share_missing)
    rows.mask[:, 0] = False
    weights = 0.5 ** (np.arange(150)[::-1] / (half_life or np.inf))
    features, prepared = learned(rows.filled(np.nan), half_life)
    mean = np.ma.average(rows, axis=0, weights=weights)
    assert_allclose(features[MEAN], mean)
    assert_allclose(features[MEAN_SQUARE], np.ma.average((rows - mean) ** 2, 0, weights))
    if not share_missing:
        deviations = rows.data - mean.data
        assert_allclose(prepared.T * weights @ prepared, deviations.T * weights @ deviations)
        assert_allclose(features[VARIANCE], np.cov(rows.data.T, aweights=weights).diagonal())


@pytest.mark.parametrize("gap", [False, True])
def test_a_large_mean_does_not_swallow_small_steps(gap):
    steps = np.random.default_rng(0).normal(size=(400_000, 2)).round(3) + np.c_[:1:400_000j]
    rows = steps + 1e12
    rows[0, 1] = np.nan if gap else rows[0, 1]
    features, _ = learned(rows, None)
    assert_allclose(features[MEAN] - 1e12, np.nanmean(rows - 1e12, axis=0), atol=2e-4)
    assert_allclose(features[MEAN_SQUARE], np.nanvar(rows - 1e12, axis=0), rtol=1e-9)


def test_a_frozen_stream_fades_to_exactly_nothing():
    rows = np.vstack(
        [np.random.default_rng(0).normal(size=(50, 2)), np.tile([0.1, 0], (30_000, 1))]
    )
    features, prepared = learned(rows, 10.0)
    assert_array_equal(features[MEAN], [0.1, 0.0])
    assert not features[MEAN_SQUARE].any() and not prepared[-1].any()


@given(st.integers(0, 999), st.integers(1, 5))
def test_a_filled_cell_is_the_gaussian_conditional_mean(seed, k):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(8, k)))[0].T.copy()
    variances, row, absent = rng.uniform(1, 9, k), rng.normal(size=8), rng.random(8) < 0.4
    covariance = basis.T * variances @ basis + 0.3 * np.eye(8)
    expected = row.copy()
    expected[absent] = covariance[absent][:, ~absent] @ np.linalg.solve(
        covariance[~absent][:, ~absent], row[~absent]
    )
    rows = np.where(absent, np.nan, row)[None]
    fill_missing(rows, basis, variances, 0.3)
    assert_allclose(rows[0], expected, atol=1e-8)


@given(st.integers(1, 9), st.lists(st.integers(0, 25), max_size=8))
def test_a_window_holds_the_latest_items(capacity, sizes):
    window, count = Window(capacity), 0
    for size in sizes:
        window.append(np.arange(count, count + size))
        count += size
        assert window.ordered().tolist() == window.numbers().tolist() == [*range(count)][-capacity:]
