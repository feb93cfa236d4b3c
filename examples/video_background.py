"""Split a video from a fixed camera into background and foreground with RobustTracker.

With no argument the video is simulated. Otherwise name a video file, a GIF or a folder of images.
This draws a few frames; `streampca video` writes them all.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import streampca as sp
from streampca.streams import open_video


def simulate(n_frames=128):
    """A photograph under flickering light and a moving shadow, which two discs cross."""
    rng = np.random.default_rng(0)
    scene = data.camera()[32:-32].reshape(112, 4, 128, 4).mean(axis=(1, 3))
    down, across = np.indices(scene.shape)
    for t in range(n_frames):
        light = 0.75 + 0.05 * rng.normal() + 0.3 * np.sin(t / 9) * (across / 128 - 0.5)
        frame = scene * light
        frame[np.hypot(down - 85, across - 2.3 * t % 128) < 11] = 240
        frame[np.hypot(down - 30 - 15 * np.sin(t / 5), across - -3.1 * t % 128) < 9] = 30
        yield rng.normal(frame, 1.5).clip(0, 255).astype("uint8")[..., None]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", nargs="?")
parser.add_argument("-k", type=int, default=3, help="ways in which the background varies")
arguments = parser.parse_args()

try:
    frames = (pixels for _, pixels in open_video(arguments.path)) if arguments.path else simulate()
    model, shown = sp.RobustTracker(arguments.k), {}
    for number, pixels in enumerate(frames, 1):
        model.learn_one(pixels.ravel())
        if number.bit_count() == 1:  # frames 1, 2, 4, 8 and so on
            background = model.decompose_one(pixels.ravel())[0].reshape(pixels.shape)
            mask = model.outlier_mask_one(pixels.ravel()).reshape(pixels.shape).any(axis=2)
            white = 255 if pixels.dtype == np.uint8 else pixels.max()
            shown[number] = (pixels / white, background / white, mask)
except (ImportError, OSError, ValueError) as error:
    parser.error(str(error))

height = 6 * pixels.shape[0] / pixels.shape[1] + 0.4
figure, grid = plt.subplots(3, 4, figsize=(8.3, height), layout="constrained")
for column, (t, pictures) in zip(grid.T, list(shown.items())[-4:], strict=False):
    column[0].set_title(t)
    for ax, picture in zip(column, pictures, strict=True):
        ax.imshow(picture.clip(0, 1), cmap="gray", vmin=0, vmax=1)
        ax.set(xticks=[], yticks=[])
for ax, name in zip(grid[:, 0], ("Frame", "Background", "Foreground"), strict=True):
    ax.set_ylabel(name)
path = Path("output/video_background.png")
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=90)
print(f"{number} frames: see {path}")
