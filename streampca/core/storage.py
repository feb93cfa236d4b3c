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
from typing import Any, BinaryIO

import numpy as np

from streampca.core.errors import ModelFileError
from streampca.core.state import State, decode, encode

FORMAT_VERSION = 1
FilePath = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is whole and on disk."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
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


def write(model: State, path: FilePath) -> None:
    arrays: dict[str, Any] = {}
    state = encode(model, arrays)
    header = {
        "format": "streampca",
        "format_version": FORMAT_VERSION,
        "model": type(model).__name__,
        "checksum": _checksum(state, arrays),
        "state": state,
    }
    with replacing(path) as file:
        np.savez(file, header=np.array(json.dumps(header)), **arrays)


def read(path: FilePath, import_model: Callable[[str], object]) -> Any:
    """The saved model. `import_model` gets its class name, before any class is looked up."""
    with open(path, "rb") as file:
        try:
            arrays = _read_arrays(file)
            header = json.loads(arrays.pop("header").item())
            if header["format_version"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has format version {header['format_version']}, from a newer release; "
                    f"this one reads up to version {FORMAT_VERSION}, so upgrade streampca"
                )
            # Kernels trust their arrays' shapes, so an edited file must not reach them.
            if header["checksum"] != _checksum(header["state"], arrays):
                raise ValueError("its checksum is wrong")
            import_model(header["model"])
            return decode(header["state"], arrays)
        except ModelFileError:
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
