"""What every source of video gives: frames of one size, each with its time."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from streampca.streams.pictures import decode_page, open_image

DEFAULT_RATE = 25.0  # frames a second, where neither the source nor the caller says


class Frame(NamedTuple):
    """Seconds since the first frame, and upright pixels of shape (height, width, 1 or 3)."""

    time: float
    pixels: np.ndarray


Frames = Generator[Frame, None, None]


@dataclass(frozen=True, eq=False)
class Video:
    """Iterate over it for its frames, which are decoded one at a time.

    A cut or damaged source gives the frames that it can, and then raises `ValueError`.

    Attributes:
        files: All that it reads.
        rate: Frames a second, on average.
        n_frames: How many frames the source says it has, if it does.
    """

    files: tuple[Path, ...]
    rate: float
    n_frames: int | None

    def __iter__(self) -> Frames:
        first = None
        for number, path in enumerate(self.files):
            with open_image(path) as image:
                pixels = decode_page(image, path).pixels
            first = pixels if first is None else first
            yield Frame(number / self.rate, like_first(first, pixels, path))


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Grey as three equal channels, or colour as its brightness."""
    if pixels.shape[2] == channels:
        return pixels
    if channels == 3:
        return pixels.repeat(3, axis=2)
    if pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    return pixels.mean(axis=2, keepdims=True).astype(pixels.dtype)


def like_first(first: np.ndarray, pixels: np.ndarray, path: Path) -> np.ndarray:
    found, wanted = (f"{p.shape[1]}x{p.shape[0]} {p.dtype.name}" for p in (pixels, first))
    if found != wanted:
        raise ValueError(f"{path}: a frame is {found}, but the first was {wanted}")
    return with_channels(pixels, first.shape[2])
