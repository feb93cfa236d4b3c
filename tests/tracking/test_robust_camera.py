"""RobustTracker on frames."""

import tracemalloc

import numpy as np
import pytest

import streampca as sp
from benchmarks.camera import f1, relit, scene, street, tracker

FRAMES, DISCS = scene()
STILL = np.median(FRAMES, axis=0)


def empty(n_frames):
    return np.random.default_rng(0).normal(STILL, 2, (n_frames, *STILL.shape))


def masks(frames, **options):
    apply = tracker(**options)
    return np.array([apply(frame) for frame in frames])


def test_people_are_found_in_a_street(reference):
    frames, truth = street(reference("vtest_120x160.npz"))
    assert f1(tracker(), frames, truth) > 0.88
    assert f1(tracker(), relit(frames), truth) > 0.85


@pytest.mark.parametrize("noise", [0, 0.3, 2, 6])
def test_known_masks_are_found_whatever_the_noise_and_the_light(noise):
    frames, discs = scene(noise=noise, seed=3)
    assert f1(tracker(), frames / 255, discs) > 0.97
    assert f1(tracker(), relit(frames), discs) > 0.92


def test_a_drawing_of_two_greys():
    assert f1(tracker(), np.where(DISCS, 200, 60), DISCS) > 0.99


def test_the_first_change_of_light_is_not_foreground():
    frames = FRAMES * np.where(np.arange(300) < 200, 0.75, 1)[:, None, None]
    found = masks(frames)
    assert (found & ~DISCS)[200:].mean(axis=(1, 2)).max() < 0.05
    assert (found != DISCS)[230:].mean() < 0.01


def test_a_parked_object_joins_the_background_after_a_half_life():
    frames, place = empty(260), np.s_[10:20, 10:20]
    frames[150:, *place] = 250
    found = masks(frames, half_life=60)[:, *place].mean(axis=(1, 2))
    assert found[150:180].min() > 0.95 and found[215:].max() < 0.05


@pytest.mark.parametrize("opening", ["black", "another view"])
def test_a_clip_may_open_with_something_else(opening):
    before = np.zeros((150, 48, 64)) if opening == "black" else empty(150)[:, ::-1]
    found = masks(np.vstack([before, FRAMES]), half_life=60)
    assert (found[-150:] != DISCS[-150:]).mean() < 0.01


def test_a_black_frame_is_an_outlier_and_is_not_learned():
    frames = FRAMES.copy()
    frames[200] = 0
    found = masks(frames)
    assert found[200].mean() > 0.9 and (found != DISCS)[201:210].mean() < 0.01


def test_memory_is_a_few_frames():
    def follow(frames):
        model = sp.RobustTracker()
        for frame in frames:
            model.learn_one(frame)
            model.outlier_mask_one(frame), model.decompose_one(frame), model.transform_one(frame)

    frames = np.random.default_rng(0).integers(100, 104, (5, 200_000), dtype="uint8")
    follow(frames[:, :5000])  # compiles the kernels of wide rows
    tracemalloc.start()
    follow(frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 11 * 8 * frames.shape[1]
