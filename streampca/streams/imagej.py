"""ImageJ's TIFF stacks, whose description says what the pages are and how far apart in time."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile
from PIL import TiffImagePlugin as tiff

from streampca.streams.frames import DEFAULT_RATE, Frame, Frames, Video
from streampca.streams.pictures import decode_page, open_image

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


@dataclass(frozen=True, eq=False)
class _ImageJStack(Video):
    """Each frame is `channels` pages in a row. Two channels are shown as red and green."""

    channels: int

    def __iter__(self) -> Frames:
        planes = []
        for page, plane in enumerate(self._planes()):
            planes.append(plane)
            if len(planes) == self.channels:
                blank = [np.zeros_like(plane)] * (self.channels == 2)
                yield Frame(page // self.channels / self.rate, np.dstack(planes + blank))
                planes = []

    def _planes(self) -> Iterator[np.ndarray]:
        (path,) = self.files
        with open_image(path) as image:
            is_listed = _has_second_page(path)
            for page in range((self.n_frames or 0) * self.channels):
                if is_listed:
                    image.seek(page)
                    yield self._pixels(image, path)
                else:
                    yield self._unlisted_plane(path, page)

    def _unlisted_plane(self, path: Path, page: int) -> np.ndarray:
        """A cut stack, or one over 4 GB, lists its first page only. The others follow directly."""
        with path.open("rb") as file, tiff.TiffImageFile(file) as image:
            if page and image.info["compression"] != "raw":
                raise ValueError("it is cut short")
            shift = page * sum(image.tag_v2[tiff.STRIPBYTECOUNTS])
            image.tile = [tile._replace(offset=tile.offset + shift) for tile in image.tile]
            return self._pixels(image, path)

    def _pixels(self, image: ImageFile.ImageFile, path: Path) -> np.ndarray:
        # A palette is only how ImageJ displays the values that were measured.
        is_measured = image.mode == "P"
        return np.atleast_3d(np.array(image)) if is_measured else decode_page(image, path).pixels


def _has_second_page(path: Path) -> bool:
    with suppress(ValueError), open_image(path) as image:
        image.seek(1)
        return True
    return False


def imagej_stack(image: Image.Image, path: Path, rate: float | None) -> Video | None:
    """The video in an open image, if ImageJ's description is there."""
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
    return _ImageJStack((path,), rate or DEFAULT_RATE, max(images // channels, 1), channels)
