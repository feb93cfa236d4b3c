"""Split a video from a fixed camera into background and foreground with RobustPCA.

With no arguments the video is simulated. Otherwise name a folder of images, image files in order,
an animated GIF or TIFF, or an .npy or .npz file that holds (frames, height, width).
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image, ImageSequence
from skimage import data

import streampca as sp

WINDOW = 256
LONGEST_SIDE = 200  # larger frames are shrunk
LEAST_CONTRAST = 12  # grey levels: fainter outliers are mostly compression noise


def simulate(n_frames=120):
    """A photograph under flickering light and a moving shadow, which two discs cross."""
    rng = np.random.default_rng(0)
    scene = data.camera()[32:-32].reshape(112, 4, 128, 4).mean(axis=(1, 3))
    down, across = np.indices(scene.shape)
    for t in range(n_frames):
        light = 0.75 + 0.05 * rng.normal() + 0.3 * np.sin(t / 9) * (across / 128 - 0.5)
        frame = scene * light
        frame[np.hypot(down - 85, across - 2.3 * t % 128) < 11] = 240
        frame[np.hypot(down - 30 - 15 * np.sin(t / 5), across - -3.1 * t % 128) < 9] = 30
        yield Image.fromarray(rng.normal(frame, 1.5).clip(0, 255).astype("uint8"))


def read(path):
    if path.is_dir():
        for file in sorted(path.iterdir()):
            if file.suffix.lower() in Image.registered_extensions():
                yield from read(file)
    elif path.suffix in (".npy", ".npz"):
        stored = np.load(path)
        arrays = stored.values() if path.suffix == ".npz" else [stored]
        video = max(arrays, key=np.size)
        gain = 255 / max(video.max(), 1e-9)
        for frame in video:
            yield Image.fromarray((gain * frame).round().clip(0).astype("uint8"))
    else:
        with Image.open(path) as image:
            yield from (frame.copy() for frame in ImageSequence.Iterator(image))


def grey(image):
    image = image.convert("L")
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return np.asarray(image)


def separate(frames, k):
    """The backgrounds and the foreground masks, a window at a time."""
    # No frame is bad as a whole, however the light has changed, so discount only pixels.
    model = sp.RobustPCA(k, WINDOW, outliers="cells")
    rows = frames.reshape(len(frames), -1)
    backgrounds, masks = np.empty(rows.shape, "uint8"), np.empty(rows.shape, bool)
    for start in range(0, len(rows), WINDOW):
        part = slice(start, start + WINDOW)
        model.learn_many(rows[part])
        background, outliers = model.decompose_many(rows[part])
        backgrounds[part] = background.round().clip(0, 255)
        masks[part] = np.abs(outliers) > np.maximum(4 * model.noise_scale_, LEAST_CONTRAST)
    return backgrounds.reshape(frames.shape), masks.reshape(frames.shape)


def draw(frames, backgrounds, masks, path):
    shown = np.linspace(0, len(frames) - 1, 6).astype(int)[1:-1]
    height = 6 * frames.shape[1] / frames.shape[2] + 0.4
    figure, grid = plt.subplots(3, len(shown), figsize=(8.3, height), layout="constrained")
    videos = {"Frame": frames, "Background": backgrounds, "Foreground": masks * np.uint8(255)}
    for axes, (name, video) in zip(grid, videos.items(), strict=True):
        axes[0].set_ylabel(name)
        for ax, t in zip(axes, shown, strict=True):
            ax.imshow(video[t], cmap="gray", vmin=0, vmax=255)
            ax.set(xticks=[], yticks=[], title=str(t) if name == "Frame" else None)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("-k", type=int, default=2, help="ways in which the background varies")
    arguments = parser.parse_args()
    try:
        named = (image for path in arguments.paths for image in read(path))
        frames = [grey(image) for image in (named if arguments.paths else simulate())]
        if len(frames) < 2 or len({frame.shape for frame in frames}) > 1:
            raise ValueError("a video needs several frames, all of one size")
        frames = np.array(frames)
        backgrounds, masks = separate(frames, arguments.k)
    except (OSError, TypeError, ValueError) as error:
        parser.error(str(error))
    picture = Path("output/video_background.png")
    picture.parent.mkdir(exist_ok=True)
    draw(frames, backgrounds, masks, picture)
    print(f"{len(frames)} frames, {masks.mean():.1%} foreground: see {picture}")
