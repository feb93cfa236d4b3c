"""Model files: an `.npz` with a JSON header, written atomically and read without pickle."""

import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from streampca.core import trial
from streampca.core.encoding import decode, encode
from streampca.core.errors import ModelFileError, TooLargeError
from streampca.core.record import Record

FORMAT_VERSION = 3
FilePath = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath, like: FilePath | None = None) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is whole and on disk.

    It gets the permissions of the file `like`, or else of the one that it replaces.
    """
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                copy_permissions(like or target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):  # the user has never heard of the draft
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def copy_permissions(source: FilePath, target: FilePath) -> None:
    """The mode, and as far as this user may, the group and the owner."""
    status = os.stat(source)
    if hasattr(os, "chown"):  # not on Windows
        with suppress(OSError):
            os.chown(target, -1, status.st_gid)
            os.chown(target, status.st_uid, -1)
    shutil.copymode(source, target)


class Contents(NamedTuple):
    """A model file whose checksum is right. `state` is still encoded, and refers to `arrays`."""

    version: int
    model: str
    state: Any
    arrays: dict[str, np.ndarray]


def write(
    path: FilePath, model: str, record: Record, check: Callable[[Record], Any] | None = None
) -> None:
    """Save a record. It replaces no file if `check`, which will read it back, refuses it."""
    arrays: dict[str, Any] = {}
    state = encode(record, arrays)
    try:
        if check and os.path.exists(path):
            trial.restored(check, decode(state, arrays))
    except (ValueError, TypeError) as error:
        raise ModelFileError(
            f"{path} was not written, since this {model} could not be loaded again: {error}"
        ) from error
    header = {
        "format": "streampca",
        "format_version": FORMAT_VERSION,
        "model": model,
        "checksum": _checksum(state, arrays),
        "state": state,
    }
    with replacing(path) as file:
        np.savez(file, header=np.array(json.dumps(header).encode()), **arrays)


@contextmanager
def reading(path: FilePath) -> Iterator[Contents]:
    """A file's contents. Whatever goes wrong in making sense of them is blamed on the file."""
    with open(path, "rb") as file, blaming(path):
        arrays = _read_arrays(file)
        header = json.loads(arrays.pop("header").item())
        if header["format_version"] > FORMAT_VERSION:
            raise ModelFileError(
                f"{path} has format version {header['format_version']}, from a newer release; "
                f"this one reads up to version {FORMAT_VERSION}, so upgrade streampca"
            )
        if header["checksum"] != _checksum(header["state"], arrays):
            raise ValueError("its checksum is wrong")
        yield Contents(header["format_version"], header["model"], header["state"], arrays)


@contextmanager
def blaming(path: FilePath) -> Iterator[None]:
    """Turn any error into a `ModelFileError` that names the file."""
    try:
        yield
    except (ModelFileError, TooLargeError):
        raise
    except Exception as error:  # zipfile and numpy raise a dozen kinds on stray bytes
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ModelFileError(f"{path} is damaged or not a streampca model: {cause}") from error


def _read_arrays(file: BinaryIO) -> dict[str, np.ndarray]:
    # Files are written uncompressed, so honest arrays add up to less than the file's size.
    # The slack lets a small file that was zipped again be read.
    room = os.fstat(file.fileno()).st_size + 2**24
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            with archive.open(member) as stream:
                np.lib.format.read_magic(stream)
                shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
                room -= math.prod(map(abs, shape)) * max(dtype.itemsize, 1)
                if room < 0:
                    raise ValueError(f"it declares an array of shape {shape}, which it cannot hold")
                stream.seek(0)
                array = np.lib.format.read_array(stream, allow_pickle=False)
            arrays[member.filename.removesuffix(".npy")] = array
    return arrays


def _checksum(state: Any, arrays: dict[str, np.ndarray]) -> int:
    total = zlib.crc32(json.dumps(state, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode(), total)
        total = zlib.crc32(array.ravel().view(np.uint8).data, total)
    return total
