"""Image files as arrays of 8-bit or 16-bit pixels."""

import os
import struct
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

_COMPRESSION = 3  # the default, 6, takes longer than the learning and saves little

# Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTE_LAYOUTS = {"LA;16B": "RGBA"} | {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in _OTHER_ORDER.items()
}


@dataclass(frozen=True)
class Picture:
    """An upright image. `pixels` has 1 or 3 channels; `alpha` and `profile` only ride along."""

    pixels: np.ndarray
    alpha: np.ndarray | None = None
    profile: bytes | None = None

    @property
    def peak(self) -> int:
        """The value of white."""
        return int(np.iinfo(self.pixels.dtype).max)


def read_picture(path: Path, warn: bool = True) -> Picture:
    """Read any image that Pillow knows; raise `ValueError` with the file's name for a bad one."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path}: not a regular file")
    try:
        with _quiet_decoders():
            picture, n_pages = _decode(path)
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
    if warn and n_pages > 1:
        warnings.warn(f"{path}: using the first of {n_pages} pages", stacklevel=1)
    return picture


def write_picture(path: Path, picture: Picture) -> None:
    """Write a PNG at the picture's own depth."""
    pixels = picture.pixels if picture.alpha is None else np.dstack([picture.pixels, picture.alpha])
    if pixels.dtype == np.uint16:
        _write_deep_png(path, pixels, picture.profile)
    else:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.save(path, "PNG", compress_level=_COMPRESSION, icc_profile=picture.profile)


@contextmanager
def _quiet_decoders() -> Iterator[None]:
    """Pillow warns of odd tags and large sizes, and libtiff prints its errors as it raises them."""
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "wb") as sink, warnings.catch_warnings(action="ignore"):
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)


def _decode(path: Path) -> tuple[Picture, int]:
    with path.open("rb") as file, Image.open(file) as image:
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            _refuse_misread_tiff(image)
        n_pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO: a preview
        profile = None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile")
        layout = _layout(image.tile[0].args) if image.tile else ""
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            return Picture(_as_16_bits(np.asarray(image))[..., None], None, profile), n_pages
        grey, has_alpha = layout == "LA;16B" or _is_grey(image), image.has_transparency_data
        mode = ("L" if grey else "RGB") + "A" * has_alpha
        pixels = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    if layout in _LOW_BYTE_LAYOUTS:
        low = _decode_as(path, _LOW_BYTE_LAYOUTS[layout])
        low = low[..., 1::2] if grey else low
        pixels = pixels.astype(np.uint16) << 8
        pixels[..., : low.shape[2]] |= low
    alpha = pixels[..., -1] if has_alpha else None
    return Picture(pixels[..., : 1 if grey else 3], alpha, profile), n_pages


def _refuse_misread_tiff(image: TiffImagePlugin.TiffImageFile) -> None:
    """Pillow decodes a few rare layouts into wrong pixels, and reports nothing."""
    tags = image.tag_v2
    deep = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8
    in_planes = tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2 and len(image.getbands()) > 1
    negative = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    compressed_big_endian = tags.prefix == b"MM" and image.info["compression"] != "raw"
    rare_layouts = {
        "deep colour in separate planes": deep and in_planes,
        "deep pixels where zero is white": deep and negative,
        "unsigned 32-bit pixels": _layout(image.tile[0].args) == "I;32N",
        "compressed big-endian numbers": image.mode in ("I", "F") and compressed_big_endian,
    }
    for name, found in rare_layouts.items():
        if found:
            raise ValueError(f"a TIFF with {name} is not supported; convert it to PNG")


def _is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        return not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()
    return Image.getmodebase(image.mode) == "L"


def _as_16_bits(values: np.ndarray) -> np.ndarray:
    """Whole numbers that fit stay as they are. Other values are stretched over the 16 bits."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise ValueError("it holds NaN or infinite pixels")
    if values.dtype.kind in "ui" and low >= 0 and high <= 65535:
        return values.astype(np.uint16)
    return np.rint((values - np.float64(low)) * (65535 / (high - low or 1))).astype(np.uint16)


def _layout(arguments: object) -> str:
    """Pillow's name for how the file's bytes are laid out, from a decoder's arguments."""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _decode_as(path: Path, layout: str) -> np.ndarray:
    with path.open("rb") as file, Image.open(file) as image:
        image.tile = [
            tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
            for tile in image.tile
        ]
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image)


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
