"""The pictures that the commands read and write: 8 or 16 bits a channel."""

import os
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from streampca.streams.pictures import Picture, count_pages, decode_page, open_image

_COMPRESSION = 3  # the default, 6, takes longer than the learning and saves little


def read_picture(path: Path, warn: bool = True) -> Picture:
    """An image's first page, in 8 or 16 bits. A bad file raises `ValueError` with its name."""
    return storable(read_stored(path, warn))


def read_stored(path: Path, warn: bool = True) -> Picture:
    """The same with the file's own values, which may be signed or float."""
    with quiet_decoders(), open_image(path) as image:
        n_pages, picture = count_pages(image), decode_page(image, path)
        if not np.isfinite([picture.pixels.min(), picture.pixels.max()]).all():
            raise ValueError("it holds NaN or infinite pixels")
    if warn and n_pages > 1:
        warnings.warn(f"{path}: using the first of {n_pages} pages", stacklevel=1)
    return picture


def storable(picture: Picture) -> Picture:
    """The picture in a type that PNG has."""
    is_plain = picture.pixels.dtype in (np.uint8, np.uint16)
    return picture if is_plain else replace(picture, pixels=_as_16_bits(picture.pixels))


def write_picture(path: Path, picture: Picture) -> None:
    """Write a PNG at the picture's own depth."""
    pixels = picture.pixels if picture.alpha is None else np.dstack([picture.pixels, picture.alpha])
    if pixels.dtype == np.uint16:
        _write_deep_png(path, pixels, picture.profile)
    else:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.save(path, "PNG", compress_level=_COMPRESSION, icc_profile=picture.profile)


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """Pillow warns of odd tags and large sizes, and libtiff prints its errors as it raises them."""
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "wb") as sink, warnings.catch_warnings(action="ignore"):
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)


def _as_16_bits(values: np.ndarray) -> np.ndarray:
    """Deep whole numbers that fit stay as they are. Other values are stretched over 16 bits."""
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind in "ui" and values.itemsize > 1 and low >= 0 and high <= 65535:
        return values.astype(np.uint16)
    return np.rint((values - np.float64(low)) * (65535 / (high - low or 1))).astype(np.uint16)


def _write_deep_png(path: Path, pixels: np.ndarray, profile: bytes | None) -> None:
    """Pillow cannot write 16-bit colour."""
    height, width, channels = pixels.shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    with path.open("wb") as file:

        def chunk(kind: bytes, data: bytes) -> None:
            body = kind + data
            file.write(struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body)))

        file.write(b"\x89PNG\r\n\x1a\n")
        chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0))
        if profile:
            chunk(b"iCCP", b"profile\0\0" + zlib.compress(profile))
        packer = zlib.compressobj(_COMPRESSION)
        for line in pixels:
            if packed := packer.compress(b"\0" + line.astype(">u2").tobytes()):
                chunk(b"IDAT", packed)
        chunk(b"IDAT", packer.flush())
        chunk(b"IEND", b"")
