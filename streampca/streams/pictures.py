"""Image files as arrays and back, with every bit that they hold.

Pillow's colour images have 8 bits a channel, and it cuts deeper files to that without a word.
Each such file is either read in full here, or refused.
"""

import io
import os
import re
import struct
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps
from PIL import TiffImagePlugin as tiff

# Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTE_LAYOUTS = {"LA;16B": "RGBA"} | {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX", "CMYK")
    for order, other in _OTHER_ORDER.items()
}
# How each format's header says "more than 8 bits", where Pillow does not pass that on.
_DEEP_HEADERS = {
    "AVIF": rb"av1C\x81.[\x40-\x7f\xc0-\xff]",
    "ICO": rb"IHDR.{8}\x10",
    "JPEG2000": rb"\xff\x4f\xff\x51.{38}[\x08-\x7f\x88-\xff]",
    "SGI": rb"\A\x01\xda.\x02",
}
_HEADER_BYTES = 2**20  # room for a colour profile before it
_SIGNED = 2  # a TIFF's sample format
_FITS_16 = "FITS", "I;16"
_COMPRESSION = 3  # the default, 6, takes longer than the learning and saves little


@dataclass(frozen=True)
class Picture:
    """An upright image. `pixels` has 1 or 3 channels; `alpha` and `profile` only ride along."""

    pixels: np.ndarray
    alpha: np.ndarray | None = None
    profile: bytes | None = None

    @property
    def peak(self) -> int:
        """The value of white, for whole-number pixels."""
        return int(np.iinfo(self.pixels.dtype).max)


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open any image that Pillow knows. Whatever fails inside is a `ValueError` that names it."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path}: not a regular file")
    try:
        with path.open("rb") as file, Image.open(file) as image:
            yield image
    except Image.UnidentifiedImageError:
        raise ValueError(f"{path}: not an image, or of a kind that Pillow cannot read") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise ValueError(f"{path}: over the limit of {limit:,} pixels; cut it in parts") from None
    except MemoryError:
        raise
    except Exception as error:  # decoders raise many kinds for damaged files
        reason = getattr(error, "strerror", None) or f"cannot read the image ({error})"
        raise ValueError(f"{path}: {reason}") from None


def count_pages(image: Image.Image) -> int:
    """The pages or frames of an image. The second page of a camera's MPO file is a preview."""
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def decode_page(image: ImageFile.ImageFile, path: Path) -> Picture:
    """The current page of `open_image(path)`: 8-bit or 16-bit, or else signed or float grey."""
    layout = str(_arguments(image)[0])  # Pillow's name for how the file's bytes are laid out
    if flaw := _misread_as(image, path, layout):
        raise ValueError(f"{image.format} with {flaw} is not supported; convert it to PNG")
    profile = None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile")
    is_scaled_ppm = image.format == "PPM" and image.tile[0].codec_name != "raw"
    if is_scaled_ppm and image.mode == "RGB" and (peak := _arguments(image)[1]) > 255:
        return Picture(_deep_ppm(image, path, peak))
    # Pillow gives these two kinds of signed pixel as unsigned.
    formats = getattr(image, "tag_v2", {}).get(tiff.SAMPLEFORMAT, ())
    is_signed = (image.mode == "L" and _SIGNED in formats) or (image.format, image.mode) == _FITS_16
    ImageOps.exif_transpose(image, in_place=True)
    if is_signed or _is_deep(image):
        values = np.asarray(image)[..., None]
        return Picture(values.astype(f"i{values.itemsize}") if is_signed else values, None, profile)

    grey = layout == "LA;16B" or Image.getmodebase(image.mode) == "L"
    if image.mode in ("P", "PA"):
        grey = not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()
    has_alpha = image.has_transparency_data
    mode = "CMYK" if layout.startswith("CMYK;16") else ("L" if grey else "RGB") + "A" * has_alpha
    pixels = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    if layout in _LOW_BYTE_LAYOUTS:
        low = _decode_as(path, image.tell(), _LOW_BYTE_LAYOUTS[layout])
        low = low[..., 1::2] if grey else low
        pixels = pixels.astype(np.uint16) << 8
        pixels[..., : low.shape[2]] |= low
    if mode == "CMYK":
        light = 65535 - pixels.astype(np.uint32)
        pixels = ((light[..., :3] * light[..., 3:] + 32767) // 65535).astype(np.uint16)
    alpha = pixels[..., -1] if has_alpha else None
    return Picture(pixels[..., : 1 if grey else 3], alpha, profile)


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Grey as three equal channels, or colour as its brightness."""
    if pixels.shape[2] == channels:
        return pixels
    if channels == 3:
        return pixels.repeat(3, axis=2)
    if pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    return pixels.mean(axis=2, keepdims=True).astype(pixels.dtype)


def _misread_as(image: ImageFile.ImageFile, path: Path, layout: str) -> str | None:
    """What this file has that Pillow would decode into wrong pixels, and not report."""
    if isinstance(image, tiff.TiffImageFile):
        tags = image.tag_v2
        deep = max(tags.get(tiff.BITSPERSAMPLE, (1,))) > 8
        in_planes = tags.get(tiff.PLANAR_CONFIGURATION) == 2 and len(image.getbands()) > 1
        is_negative = tags.get(tiff.PHOTOMETRIC_INTERPRETATION) == 0
        is_swapped = tags.prefix == b"MM" and image.info["compression"] != "raw"
        flaws = {
            "deep colour in separate planes": deep and in_planes,
            "deep colour multiplied by alpha": layout.startswith("RGBa;16"),
            "deep pixels where zero is white": deep and is_negative,
            "unsigned 32-bit pixels": layout == "I;32N",
            "compressed big-endian numbers": image.mode in ("I", "F") and is_swapped,
        }
        return next((name for name, is_found in flaws.items() if is_found), None)
    if image.format == "FITS":  # older Pillows ignore its byte order
        is_cut = _is_deep(image) and "B" not in layout
    elif image.format == "DDS":
        is_cut = str(getattr(image, "pixel_format", "")).startswith("BC6H")
        if image.tile[0].codec_name == "dds_rgb":
            is_cut = max(map(int.bit_count, _arguments(image)[1])) > 8
    elif image.format in _DEEP_HEADERS and not _is_deep(image):
        with path.open("rb") as file:
            is_cut = bool(re.search(_DEEP_HEADERS[image.format], file.read(_HEADER_BYTES), re.S))
    else:
        is_cut = False
    return "more than 8 bits a channel" if is_cut else None


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _arguments(image: ImageFile.ImageFile) -> tuple:
    """What Pillow will hand to its decoder."""
    arguments = image.tile[0].args if image.tile else None
    return arguments if isinstance(arguments, tuple) and arguments else (arguments,)


def _deep_ppm(image: ImageFile.ImageFile, path: Path, peak: int) -> np.ndarray:
    """Pillow reads grey in full, so the file is handed over as grey of three times the width."""
    tile, (width, height) = image.tile[0], image.size
    kind = b"P2" if tile.codec_name == "ppm_plain" else b"P5"
    header = b"%b %d %d %d\n" % (kind, 3 * width, height, peak)
    with Image.open(io.BytesIO(header + path.read_bytes()[tile.offset :])) as grey:
        return np.asarray(grey).astype(np.uint16).reshape(height, width, 3)


def _decode_as(path: Path, page: int, layout: str) -> np.ndarray:
    with path.open("rb") as file, Image.open(file) as image:
        image.seek(page)
        image.tile = [
            tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
            for tile in image.tile
        ]
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image)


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
    """The picture in a type that PNG has. Values are stretched over 16 bits unless they fit."""
    if (values := picture.pixels).dtype in (np.uint8, np.uint16):
        return picture
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind == "f" or values.itemsize == 1 or low < 0 or high > 65535:
        values = np.rint((values - np.float64(low)) * (65535 / (high - low or 1)))
    return replace(picture, pixels=values.astype(np.uint16))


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
