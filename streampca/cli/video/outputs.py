"""The files of `streampca video`: their names, what they may replace, and what goes in them."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from streampca.cli.video.clips import SIGNATURE, clip_suffix, open_clip
from streampca.streams.frames import Frame

_HEADER = "frame,time,foreground_share\n"
_SIGNED_BYTES = 4096  # a GIF's signature is this near its start, and an MP4's its end
_WIDEST_PANEL = 640  # three of them fill an HD screen


class Outputs(NamedTuple):
    background: Path
    mask: Path
    side_by_side: Path
    table: Path


def planned_outputs(source: Path, out: Path, inputs: Iterable[Path]) -> Outputs:
    """The files to write, once it is sure that they replace only those of an earlier run."""
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out}: --out needs a folder, and this is a file")
    if out.exists() and out.samefile(source):
        raise ValueError(f"{out} holds the input's frames; choose another --out")
    name, suffix = source.resolve().name if source.is_dir() else source.stem, clip_suffix()
    clips = (out / f"{name}-{kind}{suffix}" for kind in ("background", "mask", "side-by-side"))
    outputs = Outputs._make([*clips, out / f"{name}-foreground.csv"])
    existing = [path for path in outputs if path.exists() or path.is_symlink()]
    for path in existing:
        if not (path.is_file() and _is_ours(path)):
            raise ValueError(f"{path} is no result of this command; choose another --out")
    for given in inputs:
        if given.exists() and any(map(given.samefile, existing)):
            raise ValueError(f"{given} is an input and would be overwritten; choose another --out")
    return outputs


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_SIGNED_BYTES)
        file.seek(max(path.stat().st_size - _SIGNED_BYTES, 0))
        ends = start + file.read()
    return not ends or start.startswith(_HEADER.encode()) or SIGNATURE.encode() in ends


@contextmanager
def writing(
    outputs: Outputs, rate: float, first: np.ndarray
) -> Iterator[Callable[[int, Frame, np.ndarray, np.ndarray], None]]:
    """Gives `write(number, frame, background, mask)`. The `first` frame sets the shades."""
    shade = _shader(first)
    outputs.table.parent.mkdir(parents=True, exist_ok=True)
    with (
        outputs.table.open("w", buffering=1, newline="") as table,
        open_clip(outputs.background, rate) as write_background,
        open_clip(outputs.mask, rate, is_exact=True) as write_mask,
        open_clip(outputs.side_by_side, rate) as write_panels,
    ):
        table.write(_HEADER)

        def write(number: int, frame: Frame, background: np.ndarray, mask: np.ndarray) -> None:
            panels = shade(frame.pixels), shade(background), mask * np.uint8(255)
            write_background(frame.time, panels[1])
            write_mask(frame.time, panels[2])
            write_panels(frame.time, _side_by_side(panels))
            table.write(f"{number},{frame.time:.6f},{mask.mean():.6g}\n")

        yield write


def _shader(first: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """What turns pixels into 8-bit pictures. Deep ones often fill a small part of their range."""
    low, high = 0.0, 255.0
    if first.dtype != np.uint8:
        finite = first[np.isfinite(first)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        if low == high:
            low, high = 0.0, 65535.0 if first.dtype.kind in "ui" else 1.0

    def shade(pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype != np.uint8:
            pixels = np.subtract(pixels, low, dtype=np.float32)
            pixels *= 255 / (high - low)
            np.fmin(np.fmax(pixels, 0, out=pixels), 255, out=pixels)
            pixels = np.rint(pixels, out=pixels).astype(np.uint8)
        return pixels[..., 0] if pixels.shape[2] == 1 else pixels

    return shade


def _side_by_side(panels: tuple[np.ndarray, ...]) -> np.ndarray:
    """The panels in a row, on a canvas with even sides."""
    factor = math.ceil(panels[0].shape[1] / _WIDEST_PANEL)
    images = [Image.fromarray(panel).reduce(factor) for panel in panels]
    width, height = images[0].size
    canvas = Image.new(images[0].mode, (3 * width + width % 2, height + height % 2))
    for place, image in enumerate(images):
        canvas.paste(image, (place * width, 0))
    return np.asarray(canvas)
