import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

from streampca.streams import count_windows, image_from_windows, image_windows


def all_windows(*args, **kwargs):
    return np.vstack(list(image_windows(*args, **kwargs)))


@pytest.mark.parametrize("shape", [(90, 70), (40, 50, 3)])
def test_stride_one_matches_scikit_learn_both_ways(shape):
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, shape, dtype=np.uint8)
    patches = extract_patches_2d(image, (8, 8))
    np.testing.assert_array_equal(all_windows(image, 8, 1), patches.reshape(len(patches), -1))

    noisy = patches + rng.normal(size=patches.shape)
    ours = image_from_windows(noisy.reshape(len(noisy), -1), shape, 8, 1)
    np.testing.assert_allclose(ours, reconstruct_from_patches_2d(noisy, shape))


def test_the_last_windows_lie_flush_with_the_edges():
    image = np.arange(5 * 7).reshape(5, 7)
    expected = [image[y : y + 3, x : x + 3].ravel() for y in (0, 2) for x in (0, 3, 4)]
    np.testing.assert_array_equal(all_windows(image, 3), expected)


def test_a_small_image_is_extended_from_its_edges():
    np.testing.assert_array_equal(all_windows([[1, 2]], 3), [[1, 2, 2] * 3])


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.integers(1, 30), st.integers(1, 30)),
    channels=st.sampled_from([(), (1,), (3,)]),
    size=st.integers(1, 9),
    data=st.data(),
)
def test_any_image_comes_back_from_any_batching(shape, channels, size, data):
    stride = data.draw(st.integers(1, size))
    image = np.random.default_rng(0).normal(size=shape + channels)
    rows = all_windows(image, size, stride)
    assert len(rows) == count_windows(image.shape, size, stride)
    batches = np.array_split(rows, data.draw(st.integers(1, 9)))
    for windows in (batches, iter(rows)):
        rebuilt = image_from_windows(windows, image.shape, size, stride)
        np.testing.assert_allclose(rebuilt, image, atol=1e-12)


def test_an_integer_result_is_rounded_and_clipped():
    image = image_from_windows([[-3.0, 1.6, 254.4, 300.0]], (2, 2), 2, dtype="uint8")
    assert image.tolist() == [[0, 2], [254, 255]]


def test_masked_pixels_become_missing():
    image = np.ma.masked_equal([[1, 2], [3, 4]], 3)
    np.testing.assert_array_equal(all_windows(image, 2), [[1, 2, np.nan, 4]])


def test_batches_are_not_views_of_the_image():
    image = np.ones((8, 8))
    assert not np.shares_memory(next(image_windows(image)), image)


def test_memory_does_not_grow_with_the_number_of_windows():
    image = np.zeros((300, 2000), np.uint8)  # its windows at stride 2 fill 75 MB
    image_from_windows(image_windows(image[:8]), image[:8].shape)
    tracemalloc.start()
    image_from_windows(image_windows(image, 8, 2), image.shape, 8, 2, dtype=image.dtype)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6e6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(9),), "shape"),
        ((np.zeros((0, 9)),), "shape"),
        ((np.zeros((9, 9), complex),), "real numbers"),
        (("photo.png",), "real numbers"),
        ((np.zeros((9, 9)), 0), "size"),
        ((np.zeros((9, 9)), 2.5), "size"),
        ((np.zeros((9, 9)), 10**6), "smaller"),
        ((np.zeros((9, 9)), 8, 0), "stride"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        image_windows(*arguments)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (np.zeros((3, 4)), {}, "take 4 windows, got 3"),
        (np.zeros((5, 4)), {}, "take 4 windows, got more"),
        (np.zeros((4, 5)), {}, "rows of 4 values"),
        (np.zeros((4, 4)), {"stride": 3}, "do not cover"),
        (np.full((4, 4), np.nan), {"dtype": "uint8"}, "missing"),
    ],
)
def test_windows_that_do_not_fit_are_refused(rows, options, message):
    with pytest.raises(ValueError, match=message):
        image_from_windows(rows, (4, 4), 2, **options)
