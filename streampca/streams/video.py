"""A video file, an animation, a stack or a folder of images, as a stream of frames."""

import math
import os
import re
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from PIL import Image
from PIL import TiffImagePlugin as tiff

from streampca.core import options
from streampca.streams.pictures import count_pages, decode_page, open_image, with_channels

_DEFAULT_RATE = 25.0  # frames a second, where neither the source nor the caller says
# The endings of files that Pillow reads. Any other file goes to PyAV.
_IMAGE_SUFFIXES = re.compile(
    r"\.(a?png|avif|bmp|gif|j2k|jfif|jp2|jpe?g|p[bgnp]m|tga|tiff?|webp)", re.IGNORECASE
)
_GIF_END = b";"
# ImageJ's unit of time is free text, so it is recognised by how it starts. It escapes the µ.
_SECONDS = {
    ("ms", "milli"): 1e-3,
    ("us", "micro", "\\u00b5s", "µs"): 1e-6,
    ("ns", "nano"): 1e-9,
    ("s",): 1.0,
    ("m",): 60.0,
    ("h",): 3600.0,
    ("d",): 86400.0,
}
# A source yields each frame's pixels, with its time or with None for frames that come evenly.
_Timed = Generator[tuple[float | None, np.ndarray], None, None]


class Frame(NamedTuple):
    """Seconds since the first frame, and upright pixels of shape (height, width, 1 or 3)."""

    time: float
    pixels: np.ndarray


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
    _source: Callable[[], _Timed]

    def __iter__(self) -> Generator[Frame, None, None]:
        with closing(self._source()) as source:
            for number, (time, pixels) in enumerate(source):
                found = f"{pixels.shape[1]}x{pixels.shape[0]} {pixels.dtype.name}"
                if not number:
                    wanted, channels = found, pixels.shape[2]
                if found != wanted:
                    path = self.files[min(number, len(self.files) - 1)]
                    raise ValueError(f"{path}: a frame is {found}, but the first was {wanted}")
                yield Frame(time or number / self.rate, with_channels(pixels, channels))


def open_video(path: str | os.PathLike[str], rate: float | None = None) -> Video:
    """The frames of a video file, an animated image, or a folder's images in the order of names.

    All frames have the first one's shape and type. Numbers in names count by value, so 9.png comes
    before 10.png. A video file needs PyAV: `pip install av`. An `.npy` file
    of shape (frames, height, width[, 3]) is read too, or the largest array of an `.npz`.

    Args:
        path: The file or folder.
        rate: Frames a second, for a source that holds no times. By default it is the rate that the
            source suggests, or else 25.
    """
    path, rate = Path(path), None if rate is None else options.positive("rate", rate)
    path.stat()  # a missing file gets its own error, whether or not PyAV is there
    if path.is_dir():
        files = (file for file in path.iterdir() if _is_image(file) and file.name[0] != ".")
        if not (ordered := tuple(sorted(files, key=_natural_order))):
            raise ValueError(f"{path}: the folder holds no images")
        return Video(ordered, rate or _DEFAULT_RATE, len(ordered), partial(_stills, ordered))
    if _is_image(path):
        with open_image(path) as image:
            return _imagej_stack(image, path, rate) or _animation(image, path, rate)
    if path.suffix.lower() in (".npy", ".npz"):
        frames = _stacked_frames(path)
        return Video((path,), rate or _DEFAULT_RATE, len(frames), partial(_copies, frames))
    from streampca.streams.video_files import decoded_frames, rate_and_length

    rate, n_frames = rate_and_length(path, rate, _DEFAULT_RATE)
    return Video((path,), rate, n_frames, partial(decoded_frames, path, rate))


def _is_image(path: Path) -> bool:
    return bool(_IMAGE_SUFFIXES.fullmatch(path.suffix))


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name


def _stills(files: Iterable[Path]) -> _Timed:
    for path in files:
        with open_image(path) as image:
            yield None, decode_page(image, path).pixels


def _stacked_frames(path: Path) -> np.ndarray:
    try:
        frames = np.load(path, mmap_mode="r")
        if not isinstance(frames, np.ndarray):
            with frames:
                frames = max(frames.values(), key=np.size)
    except (ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise ValueError(f"{path}: cannot read the array ({error})") from None
    has_frames = frames.ndim > 2 and frames.shape[3:] in ((), (1,), (3,)) and frames.size
    if not has_frames or frames.dtype.kind not in "uif":
        raise ValueError(f"{path}: expected numbers of shape (frames, height, width[, 3])")
    return frames


def _copies(frames: np.ndarray) -> _Timed:
    return ((None, np.atleast_3d(np.array(pixels))) for pixels in frames)


def _animation(image: Image.Image, path: Path, rate: float | None) -> Video:
    duration, n_frames = image.info.get("duration"), None
    with suppress(Exception):  # damage is reported once the frames before it are read
        n_frames = count_pages(image)
    rate = 1000 / duration if duration else rate or _DEFAULT_RATE
    return Video((path,), rate, n_frames, partial(_pages, path, rate, n_frames))


def _pages(path: Path, rate: float, n_frames: int | None) -> _Timed:
    with open_image(path) as image:
        time, has_palette = 0.0, image.mode == "P"  # a grey first frame says nothing of later ones
        for page in range(n_frames) if n_frames else count():
            image.seek(page)
            pixels = decode_page(image, path).pixels
            yield time, with_channels(pixels, 3) if has_palette else pixels
            time += image.info.get("duration", 0) / 1000 or 1 / rate
        if image.format == "GIF":
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - 4096, 0))
                if not file.read().rstrip(b"\0\r\n").endswith(_GIF_END):
                    raise ValueError("it is cut short")


def _imagej_stack(image: Image.Image, path: Path, rate: float | None) -> Video | None:
    """The video that ImageJ's description of a TIFF file's pages states, if it has one."""
    text = getattr(image, "tag_v2", {}).get(tiff.IMAGEDESCRIPTION)
    if not (isinstance(text, str) and text.startswith("ImageJ=")):
        return None
    stated = dict(line.partition("=")[::2] for line in text.splitlines())
    images, channels, slices, frames = (
        max(int(stated.get(name, 1)), 1) for name in ("images", "channels", "slices", "frames")
    )
    if len(image.getbands()) > 1:  # a colour page holds all its channels
        channels = 1
    if getattr(image, "is_animated", False) and images == 1:  # the description is another file's
        return None
    if slices > 1 and frames > 1:
        raise ValueError(f"each frame has {slices} slices; save one slice or a Z projection")
    if channels > 3:
        raise ValueError(f"each frame has {channels} channels; save three or fewer")
    unit = stated.get("tunit", "s").strip().lower()
    seconds = next((size for starts, size in _SECONDS.items() if unit.startswith(starts)), 0.0)
    if 0 < (interval := float(stated.get("finterval", 0)) * seconds) < math.inf:
        rate = 1 / interval
    elif not rate and 0 < (playback := float(stated.get("fps", 0))) < math.inf:
        rate = playback
    n = max(images // channels, 1)
    return Video((path,), rate or _DEFAULT_RATE, n, partial(_imagej_frames, path, n, channels))


def _imagej_frames(path: Path, n_frames: int, channels: int) -> _Timed:
    """Each frame is `channels` pages in a row. Two channels are shown as red and green."""
    pages = _imagej_pages(path)
    for _ in range(n_frames):
        planes = [next(pages) for _ in range(channels)]
        yield None, np.dstack(planes + [np.zeros_like(planes[0])] * (channels == 2))


def _imagej_pages(path: Path) -> Iterator[np.ndarray]:
    """A cut stack, or one over 4 GB, lists its first page only. The others follow directly."""
    is_listed = False
    with suppress(ValueError), open_image(path) as image:
        image.seek(1)
        is_listed = True
    with open_image(path) as image, path.open("rb") as file:
        for page in count():
            if is_listed:
                image.seek(page)
            elif page and image.info["compression"] != "raw":
                raise ValueError("it is cut short")
            else:
                file.seek(0)
                image = tiff.TiffImageFile(file)
                shift = page * sum(image.tag_v2[tiff.STRIPBYTECOUNTS])
                image.tile = [tile._replace(offset=tile.offset + shift) for tile in image.tile]
            # A palette is only how ImageJ displays the values that were measured.
            yield np.array(image) if image.mode == "P" else decode_page(image, path).pixels
