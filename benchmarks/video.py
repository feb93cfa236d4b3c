"""`BackgroundSubtractor` against OpenCV's MOG2.

`python -m benchmarks.video` prints the table of docs/video.md. Its real clips are read from the
folder that `STREAMPCA_DATA` names, and are left out where they are absent.
"""

import io
import time
from itertools import pairwise

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import data

from benchmarks.camera import mog2, relit, street
from benchmarks.harness import Row
from benchmarks.measures import reference_path
from streampca.vision import BackgroundSubtractor

SETTLED = 50  # frames that pass before masks are scored
FOREGROUND, MOST_BACKGROUND = 255, 50  # in CDnet's truth; values between are not counted


def cdnet(path):
    """The frames, the numbers of those that are scored, and their truth."""
    with np.load(path) as clip:
        files, ends = clip["jpeg"].tobytes(), [0, *clip["ends"]]
        frames = [np.asarray(Image.open(io.BytesIO(files[a:b]))) for a, b in pairwise(ends)]
        return np.array(frames), clip["scored"], clip["truth"]


def scored(frames, masks):
    numbers = np.arange(SETTLED, len(frames))
    return frames, numbers, masks[numbers] * np.uint8(FOREGROUND)


def windy(n_frames=250, shape=(120, 160), seed=0):
    """Simulated leaves that sway by a few pixels above a still picture, as two figures pass."""
    rng, (y, x) = np.random.default_rng(seed), np.indices(shape)
    still, coat = (
        np.asarray(Image.fromarray(each).resize(shape[::-1]))
        for each in (data.coffee(), data.chelsea())
    )
    leaves = np.tanh(12 * ndimage.gaussian_filter(rng.normal(size=shape), 1.5)) / 2 + 0.5
    phases, speeds = rng.uniform(0, 6, (2, 3, 6, 8)), rng.uniform(0.1, 0.6, (2, 3, 6, 8))
    frames, masks = [], np.zeros((n_frames, *shape), bool)
    for t in range(n_frames):
        sway = (1.2 + 0.8 * np.sin(t / 23)) * np.sin(phases + speeds * t).sum(axis=1)
        shifts = [ndimage.zoom(each, (shape[0] / 6, shape[1] / 8), order=1) for each in sway]
        sky = ndimage.map_coordinates(
            leaves, [y + shifts[0] / 2, x + shifts[1]], order=1, mode="mirror"
        )
        crown = sky[..., None] * [140, 120, 185] + [30, 70, 25]
        frame = np.where((y < 0.6 * shape[0])[..., None], crown, 40 + 0.6 * still)
        for speed, height, tint in ((2.3, 0.55, [1, 0.6, 0.5]), (-1.7, 0.35, [0.5, 0.5, 0.9])):
            centre = (60 + speed * t) % (shape[1] + 40) - 20
            figure = np.hypot((x - centre) / 11, (y - height * shape[0]) / 24) < 1
            frame[figure] = (np.roll(coat, int(centre), axis=1) * tint)[figure]
            masks[t] |= figure
        frames.append(rng.normal(frame, 2).round().clip(0, 255).astype("uint8"))
    return scored(np.array(frames), masks)


def f_measure(apply, frames, numbers, truth):
    """Each frame is learned and then masked. Those with the given numbers are scored."""
    results = map(apply, frames[: numbers[-1] + 1])
    masks = np.array([mask > 0 for number, mask in enumerate(results) if number in numbers])
    hits, false_alarms = masks[truth == FOREGROUND], masks[truth <= MOST_BACKGROUND].sum()
    return 2 * hits.sum() / (hits.sum() + hits.size + false_alarms)


def busy_start(frames, numbers, truth):
    """The clip from its busiest frame on, scored from 50 to 100 frames after that."""
    busy = (truth == FOREGROUND).mean(axis=(1, 2)) * (numbers + 2 * SETTLED <= numbers[-1])
    start = numbers[busy.argmax()]
    is_kept = (numbers >= start + SETTLED) & (numbers < start + 2 * SETTLED)
    return frames[start:], numbers[is_kept] - start, truth[is_kept]


def clips():
    for name in ("highway", "traffic"):
        if (path := reference_path(f"clips/{name}.npz")).exists():
            yield f"CDnet's {name}", cdnet(path)
    if (path := reference_path("vtest_120x160.npz")).exists():
        frames, masks = street(path)
        yield "Street", scored(frames, masks)
        yield "Street, changing light", scored(relit(frames), masks)
    yield "Simulated leaves in wind", windy()


def print_accuracy():
    print("| Clip | Ours | MOG2 | Ours, busy start | MOG2, busy start |\n|---|--:|--:|--:|--:|")
    for name, whole in clips():
        scores = (
            f_measure(apply, *clip)
            for clip in (whole, busy_start(*whole))
            for apply in (BackgroundSubtractor().apply, mog2())
        )
        print(f"| {name} | {' | '.join(f'{score:.2f}' for score in scores)} |", flush=True)


def rows():
    for name, (frames, _, _) in clips():
        if frames.ndim == 4:
            large = [np.array(Image.fromarray(each).resize((640, 480))) for each in frames[-200:]]
            times = {BackgroundSubtractor().apply: [], mog2(): []}
            for first in range(0, len(large), 25):  # by turns, so a slow spell hits both alike
                for apply, spent in times.items():
                    for frame in large[first : first + 25]:
                        start = time.process_time()
                        apply(frame)
                        spent.append(time.process_time() - start)
            ours, theirs = (np.median(spent) for spent in times.values())
            work = f"`BackgroundSubtractor.apply`, {name} in colour at 640 x 480, median"
            yield Row(work, ours, "OpenCV's MOG2", theirs)


if __name__ == "__main__":
    print_accuracy()
