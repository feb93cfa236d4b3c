import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import ndimage

import streampca as sp
from benchmarks.camera import scene
from benchmarks.video import busy_start, cdnet, f_measure, windy
from streampca.tracking.robust.state import State
from streampca.vision import BackgroundSubtractor
from streampca.vision.background import foreground

FRAMES, DISCS = scene(70, (66, 70))


def plain_mask(z, cell):
    """The rule of `foreground` in whole arrays, from residuals in noise scales."""
    z = np.trunc(np.nan_to_num(16 * z).clip(-127, 127)) / 16
    height, width, _ = z.shape
    sizes = abs(z).max(axis=2)
    is_used = (np.arange(height) % (cell // 2) == cell // 4)[:, None, None]

    def mean(values):
        for axis in (0, 1):
            values = np.add.reduceat(values, np.arange(0, values.shape[axis], cell), axis)
            values = ndimage.correlate1d(values, [1, 2, 2, 2, 1], axis, mode="constant") / 8
        return values.repeat(cell, 0).repeat(cell, 1)[:height, :width] / (2 * cell)

    offset = abs(mean(z.clip(-4, 4) * is_used)).max(axis=2)
    tint = np.ptp(mean(z * (sizes <= 7)[..., None] * is_used), axis=2)
    flags = (16 * sizes > np.trunc(16 * (7 - 1.5 * offset - 5.5 * tint))).astype(int)
    return ndimage.correlate(flags, [[1, 1, 1], [1, 4, 1], [1, 1, 1]], mode="constant") >= 6


@given(
    size=st.sampled_from([(1, 1), (3, 50), (21, 2), (40, 37), (403, 405)]),
    channels=st.sampled_from([1, 3]),
    k=st.integers(1, 5),
)
def test_the_kernels_match_whole_arrays(size, channels, k):
    rng, shape = np.random.default_rng(k), (*size, channels)
    z = rng.normal(size=shape) * 2 + 8 * ndimage.uniform_filter(rng.normal(size=shape), (5, 5, 1))
    z[rng.random(shape) < 0.02] = np.nan
    basis, scores = rng.normal(size=(k, z.size)).astype("float32"), rng.normal(size=k)
    mean, scales = np.full(z.size, 50.0), rng.uniform(0.5, 4, z.size)
    noise = np.maximum(scales, 2 * np.minimum(scales, 1 if z.size >= 256 else np.inf))
    row = mean + scores @ basis + z.ravel() * 1.5 * noise
    state = State.blank(k, z.size, "float32")._replace(mean=mean, scales=scales, basis=basis)
    state.summary["typical_scale"], state.summary["tail_factor"] = 1, 2
    mask = foreground(row.reshape(shape), state, scores, 1.5)
    assert (mask != plain_mask(z, 4 if size[0] < 400 else 8)).mean() < 1e-4


@pytest.mark.parametrize(("name", "target"), [("highway", 0.90), ("traffic", 0.79)])
def test_real_clips(reference, name, target):
    clip = cdnet(reference(f"clips/{name}.npz"))
    assert f_measure(BackgroundSubtractor().apply, *clip) > target
    assert f_measure(BackgroundSubtractor().apply, *busy_start(*clip)) > target


def test_neighbours_tell_figures_from_leaves():
    clip, alone = windy(120), sp.RobustTracker(dtype="float32")

    def by_pixel(frame):
        alone.learn_one(frame.ravel())
        return alone.outlier_mask_one(frame.ravel()).reshape(frame.shape).any(axis=2)

    assert f_measure(BackgroundSubtractor().apply, *clip) > f_measure(by_pixel, *clip) + 0.2


def test_specks_go_and_a_small_object_stays():
    camera = BackgroundSubtractor()
    for frame in np.random.default_rng(0).normal(100, 2, (60, 40, 50)):
        camera.apply(frame)
    frame[5::7, 5] = frame[20:22, 30:32] = 200
    frame[30:, 40:] = np.nan
    assert np.argwhere(camera.mask(frame)).tolist() == [[20, 30], [20, 31], [21, 30], [21, 31]]


def test_bytes_are_learned_as_floats_are_and_resume_exactly(tmp_path):
    cameras = BackgroundSubtractor(), BackgroundSubtractor()
    for frame in FRAMES[:60]:
        cameras[0].apply(frame), cameras[1].apply(frame.astype(float))
    assert np.median(abs(cameras[0].model.mean_ - cameras[1].model.mean_)) < 0.05
    assert cameras[0].model.mean_.dtype == cameras[1].model.mean_.dtype
    cameras[0].model.save(tmp_path / "a.npz")
    resumed = BackgroundSubtractor(sp.load(tmp_path / "a.npz"))
    for frame, disc in zip(FRAMES[60:], DISCS[60:], strict=True):
        assert_array_equal(resumed.apply(frame), mask := cameras[0].apply(frame))
        assert (mask != disc).mean() < 0.002
    assert_array_equal(resumed.background(frame), cameras[0].background(frame))
    assert abs(resumed.background(frame) - np.median(FRAMES, axis=0)).mean() < 1


def test_a_wrong_frame_is_named_and_changes_nothing():
    camera = BackgroundSubtractor()
    with pytest.raises(sp.NotFittedError):
        camera.mask(FRAMES[0])
    assert not camera.apply(FRAMES[0]).any()
    for frame, words in ((FRAMES[0].T, "not learned on"), (FRAMES[0, 0], "has shape")):
        with pytest.raises(ValueError, match=words):
            camera.apply(frame)
    assert camera.model.n_samples_seen_ == 1
