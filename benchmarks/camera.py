"""RobustTracker against OpenCV's MOG2, and the clips that its tests share.

`python -m benchmarks.camera` prints the tables of docs/robust-tracking.md. The peer needs
`pip install opencv-python-headless`.
"""

import time
from importlib.util import find_spec
from itertools import product

import numpy as np
from PIL import Image

import streampca as sp
from benchmarks.harness import Row, print_table
from benchmarks.measures import reference_path, sine
from benchmarks.robust import CASES, low_rank

SETTLED = 100  # masks are scored from this frame on


def street(path):
    """OpenCV's clip of people, and a rough truth: more than 25 from the median frame."""
    frames = np.load(path)["frames"]
    return frames, np.abs(frames - np.median(frames, axis=0)) > 25


def relit(frames):
    """The clip with the light stepping by 25% every 40 frames, and a swinging gradient."""
    t, across = np.arange(len(frames))[:, None, None], np.linspace(-0.5, 0.5, frames.shape[2])
    light = np.where(t // 40 % 2, 1.0, 0.8) * (1 + 0.3 * np.sin(t / 15) * across)
    return np.rint(frames * light).clip(0, 255).astype("uint8")


def scene(n_frames=300, shape=(48, 64), noise=2.0, seed=0):
    """A photograph that two discs cross from the first frame on, and the discs' exact masks."""
    from skimage import data

    rng = np.random.default_rng(seed)
    still = 60 + 0.5 * np.asarray(Image.fromarray(data.camera()).resize(shape[::-1]))
    down, across = np.indices(shape) / shape[0]
    t, span = np.arange(n_frames)[:, None, None], shape[1] / shape[0]
    frames, masks = np.tile(still, (n_frames, 1, 1)), np.zeros((n_frames, *shape), bool)
    for speed, grey in ((0.023, 235), (-0.017, 15)):
        x, y = rng.random() + speed * t, 0.5 + 0.35 * np.sin(6 * rng.random() + t / 37)
        disc = np.hypot(down - y, across - x % span) < 0.1
        frames[disc], masks = grey, masks | disc
    return np.rint(rng.normal(frames, noise)).clip(0, 255).astype("uint8"), masks


def tracker(**options):
    """A function that learns a frame and gives its mask."""
    model = sp.RobustTracker(**options)

    def apply(frame):
        model.learn_one(frame.ravel())
        return model.outlier_mask_one(frame.ravel()).reshape(frame.shape)

    return apply


def mog2():
    import cv2

    cv2.setNumThreads(1)
    return cv2.createBackgroundSubtractorMOG2(detectShadows=False).apply


def f1(apply, frames, truth):
    masks, truth = np.array([apply(frame) for frame in frames])[SETTLED:] > 0, truth[SETTLED:]
    return 2 * (masks & truth).sum() / (masks.sum() + truth.sum())


def tracked_sine(kind, share, seed=0, **options):
    X, axes, _ = low_rank(kind, share, n=5000, seed=seed)
    model = sp.RobustTracker(5, **options)
    model.learn_many(X)
    return sine(model.components_, axes)


def sensors(spread, d=20, k=3, seed=0):
    """Rows with 5% bad cells, in units that span `spread`, and with offsets.

    Also the units, the loadings with the units divided out, the true rows and the bad cells.
    """
    rng = np.random.default_rng(seed)
    loadings, units = rng.normal(size=(k, d)), rng.permutation(np.geomspace(1, spread, d))
    truth = rng.normal(size=(3000, k)) @ loadings + 100 * rng.normal(size=d)
    is_bad = rng.random(truth.shape) < 0.05
    errors = is_bad * rng.choice([-1, 1], truth.shape) * rng.uniform(3, 20, truth.shape)
    X = rng.normal(truth, 0.05) + errors
    return X * units, units, loadings, truth * units, is_bad


def sensor_figures(spread, d, k, seed=0):
    """The sine, the variances' largest error, precision, recall, and `decompose`'s error."""
    X, units, loadings, truth, is_bad = sensors(spread, d, k, seed)
    model = sp.RobustTracker(k)
    model.learn_many(X)
    variances = np.linalg.svd(loadings * units, compute_uv=False) ** 2
    mask, is_bad = model.outlier_mask_many(X[-500:]), is_bad[-500:]
    return (
        sine(model.components_ / units, loadings),
        np.abs(model.explained_variance_ / variances - 1).max(),
        is_bad[mask].mean(),
        mask[is_bad].mean(),
        np.quantile(np.abs(model.decompose_many(X[-500:])[0] - truth[-500:]) / units, 0.95),
    )


def _methods():
    return {"RobustTracker": tracker} | ({"MOG2": mog2} if find_spec("cv2") else {})


def _clips():
    path = reference_path("vtest_120x160.npz")
    clips = {"Street": street(path)} if path.exists() else {}
    return clips | {"Simulated": scene(512, (120, 160))}


def print_accuracy():
    print(f"| Clip | {' | '.join(_methods())} |\n|---|{'--:|' * len(_methods())}")
    for name, (frames, truth) in _clips().items():
        for title, clip in ((name, frames), (f"{name}, changing light", relit(frames))):
            scores = (f"{f1(make(), clip, truth):.3f}" for make in _methods().values())
            print(f"| {title} | {' | '.join(scores)} |", flush=True)
    print("\n| Spoilt | Median sine | Worst |\n|---|--:|--:|")
    for kind, share in CASES:
        sines = [tracked_sine(kind, share, seed) for seed in range(10)]
        print(f"| {share:.0%} {kind} | {np.median(sines):.4f} | {max(sines):.4f} |", flush=True)
    print("\n| Features, rank | Units span | Sine | Variances | Precision | Recall | Low rank |")
    print(f"|---|{'--:|' * 6}")
    for (d, k), spread in product([(8, 2), (20, 3), (100, 5)], [1, 1e4, 1e8]):
        figures = np.median([sensor_figures(spread, d, k, seed) for seed in range(10)], axis=0)
        print(f"| {d}, {k} | {spread:.0e} | {' | '.join(f'{f:.3f}' for f in figures)} |")


def frame_times(methods):
    """Each method's processor time on each frame at 640 x 480. They take turns by 32 frames."""
    clip = next(iter(_clips().values()))[0]
    times = [[] for _ in methods]
    for part in np.array_split(clip, len(clip) // 32):
        frames = [np.array(Image.fromarray(frame).resize((640, 480))) for frame in part]
        for apply, spent in zip(methods, times, strict=True):
            for frame in frames:
                start = time.process_time()
                apply(frame)
                spent.append(time.process_time() - start)
    return np.array(times)[:, 5:]  # the first frames compile and allocate


def rows():
    ours, *peer = frame_times([make() for make in _methods().values()])
    work = "RobustTracker, a 640 x 480 frame learned and masked, median"
    spread = f"99th percentile {np.quantile(ours, 0.99) / np.median(ours):.2f} times the median"
    against = ("OpenCV MOG2", np.median(peer)) if peer else ()
    yield Row(work, np.median(ours), *against, accuracy=spread)


if __name__ == "__main__":
    print_accuracy()
    print()
    print_table(rows())
