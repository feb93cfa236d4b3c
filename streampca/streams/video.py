"""A video file, an animation or a folder of images, as a stream of frames."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from streampca.core import options
from streampca.streams.frames import DEFAULT_RATE, Frame, Frames, Video, like_first, with_channels
from streampca.streams.imagej import imagej_stack
from streampca.streams.pictures import count_pages, decode_page, open_image

# The endings of files that Pillow reads. Any other file goes to PyAV.
_IMAGE_SUFFIXES = re.compile(
    r"\.(a?png|avif|bmp|gif|j2k|jfif|jp2|jpe?g|p[bgnp]m|tga|tiff?|webp)", re.IGNORECASE
)
_GIF_END = b";"


class _Animation(Video):
    def __iter__(self) -> Frames:
        (path,), first, time = self.files, None, 0.0
        for pixels, duration in self._pages(path):
            first = pixels if first is None else first
            yield Frame(time, like_first(first, pixels, path))
            time += duration

    def _pages(self, path: Path) -> Iterator[tuple[np.ndarray, float]]:
        with open_image(path) as image:
            has_palette = image.mode == "P"  # a grey first frame says nothing of the later ones
            for page in range(self.n_frames) if self.n_frames else count():
                image.seek(page)
                pixels = decode_page(image, path).pixels
                duration = image.info.get("duration", 0) / 1000 or 1 / self.rate
                yield with_channels(pixels, 3) if has_palette else pixels, duration
            if image.format == "GIF":
                with path.open("rb") as file:
                    file.seek(max(path.stat().st_size - 4096, 0))
                    if not file.read().rstrip(b"\0\r\n").endswith(_GIF_END):
                        raise ValueError("it is cut short")


@dataclass(frozen=True, eq=False)
class _Stack(Video):
    frames: np.ndarray

    def __iter__(self) -> Frames:
        for number, pixels in enumerate(self.frames):
            yield Frame(number / self.rate, np.atleast_3d(np.array(pixels)))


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
        return Video(ordered, rate or DEFAULT_RATE, len(ordered))
    if _is_image(path):
        n_frames = None
        with open_image(path) as image:
            if stack := imagej_stack(image, path, rate):
                return stack
            duration = image.info.get("duration")
            with suppress(Exception):  # damage is reported once the frames before it are read
                n_frames = count_pages(image)
        return _Animation((path,), 1000 / duration if duration else rate or DEFAULT_RATE, n_frames)
    if path.suffix.lower() in (".npy", ".npz"):
        frames = _stacked_frames(path)
        return _Stack((path,), rate or DEFAULT_RATE, len(frames), frames)
    from streampca.streams.video_files import open_video_file

    return open_video_file(path, rate)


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


def _is_image(path: Path) -> bool:
    return bool(_IMAGE_SUFFIXES.fullmatch(path.suffix))


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name
