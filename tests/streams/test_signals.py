import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import hankel

import streampca as sp
from streampca.streams import (
    chunks_from_windows,
    delay_windows,
    rebuild_chunks,
    rebuild_signal,
    signal_from_windows,
)


def rows_of(*arguments):
    return np.vstack(list(delay_windows(*arguments)))


@given(
    size=st.integers(1, 9),
    stride=st.integers(1, 12),
    channels=st.sampled_from([(), (2,), (3,)]),
    cuts=st.lists(st.integers(0, 50), max_size=8),
)
def test_any_chunks_give_the_plain_slices_and_come_back(size, stride, channels, cuts):
    signal = np.random.default_rng(0).normal(size=(50, *channels))
    starts = range(0, 51 - size, stride)
    expected = np.array([signal[start : start + size].ravel() for start in starts])
    chunks = np.split(signal, sorted(cuts))
    for source in (signal, signal.tolist(), chunks, iter(chunks)):
        assert_array_equal(rows_of(source, size, stride), expected)
    if stride <= size:
        for windows in (expected, iter(expected), np.split(expected, sorted(cuts))):
            assert_allclose(signal_from_windows(windows, size, stride), signal[: starts[-1] + size])


def test_streaming_pca_is_singular_spectrum_analysis():
    t, size = np.arange(3000), 60
    tones = 2 * np.sin(t / 5) + np.sin(t / 1.3)
    signal = tones + np.random.default_rng(0).normal(0, 0.5, len(t))
    left, values, right = np.linalg.svd(hankel(signal[: 1 - size], signal[-size:]), False)
    flipped = (left[:, :4] * values[:4] @ right[:4])[::-1]
    expected = [flipped.diagonal(offset).mean() for offset in range(1 - len(left), size)]

    model = sp.PCA(4, center=False)
    for rows in delay_windows(iter(np.array_split(signal, 77)), size):
        model.learn_many(rows)
    assert_allclose(np.abs(model.components_ @ right[:4].T), np.eye(4), atol=1e-8)
    assert_allclose(model.explained_variance_, values[:4] ** 2 / len(left))
    fitted = (
        model.inverse_transform_many(model.transform_many(rows))
        for rows in delay_windows(signal, size)
    )
    assert_allclose(signal_from_windows(fitted, size), expected, atol=1e-9)
    assert np.std(expected - tones) < 0.15


def test_an_endless_stream_of_samples_flows_through():
    chunks = chunks_from_windows(delay_windows(itertools.count(), 4, 2), 4, 2)
    assert np.concatenate(list(itertools.islice(chunks, 3))).tolist() == [0, 1, 2, 3, 4, 5]


def test_a_buffer_may_be_reused_and_rows_may_be_changed():
    def chunks(buffer):
        for start in range(0, 9, 3):
            buffer[:] = np.arange(start, start + 3)
            yield buffer

    firsts = []
    for rows in delay_windows(chunks(np.empty(3)), 4):
        firsts += rows[:, 0].tolist()
        rows[:] = -1
    assert firsts == [0, 1, 2, 3, 4, 5]


def test_missing_samples_are_nan_and_are_left_out_of_means():
    for signal in ([1, None, 3], np.ma.array([1, 2, 3], mask=[0, 1, 0]), pd.Series([1, None, 3])):
        assert_array_equal(rows_of(signal, 2), [[1, np.nan], [np.nan, 3]])
    assert_array_equal(signal_from_windows([[np.nan, 2], [np.nan, 3]], 2), [np.nan, 2, 3])


def test_named_channels_go_by_name():
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [4, 5, 6]})
    chunks = [frame[:2], frame[2:][["y", "x"]]]
    assert_array_equal(rows_of(chunks, 3), [[1, 4, 2, 5, 3, 6]])


def test_a_signal_on_its_side_gets_a_warning():
    with pytest.warns(UserWarning, match="first axis"):
        assert not list(delay_windows(np.zeros((2, 100)), 10))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: delay_windows([1, 2], 0), "size"),
        (lambda: delay_windows([1, 2], 1, 0.5), "stride"),
        (lambda: delay_windows("a.wav", 2), "not str"),
        (lambda: rows_of(np.zeros((5, 2, 2)), 2), "shape"),
        (lambda: rows_of(np.ones(5) * 1j, 2), "not a real number"),
        (lambda: rows_of([np.zeros((5, 2)), np.zeros(5)], 2), "1 channels, after 2"),
        (lambda: signal_from_windows(np.zeros((3, 4)), 4, 5), "do not cover"),
        (lambda: signal_from_windows(np.zeros((3, 5)), 4), "one has 5"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("gap", [1, 15, 29, 30, 45, 200])
def test_a_short_gap_is_filled_and_a_long_one_stays_missing(gap, center):
    t = np.arange(1500)
    tones = np.column_stack([np.sin(t / 4), np.cos(t / 2.5)]) + 5 * center
    signal = tones + np.random.default_rng(0).normal(0, 0.1, tones.shape)
    model = sp.PCA(4, center=center)
    model.learn_many(rows_of(signal, 30))
    signal[700 : 700 + gap, 0] = np.nan
    rebuilt = rebuild_signal(model, signal, 30)
    assert_array_equal(np.isnan(rebuilt), np.isnan(signal) & (gap >= 30))
    assert np.nanmax(abs(rebuilt - tones)) < 0.2
    assert_allclose(np.vstack(list(rebuild_chunks(model, np.array_split(signal, 77), 30))), rebuilt)
