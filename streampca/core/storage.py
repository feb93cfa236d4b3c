"""Model files: an `.npz` with a JSON header, written atomically and read without pickle."""

import datetime
import json
import math
import os
import shutil
import uuid
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from streampca.core.errors import ModelFileError, TooLargeError
from streampca.core.record import Record

FORMAT_VERSION = 3
FilePath = str | os.PathLike[str]
Model = TypeVar("Model")
_HUGE = 1e30  # a product of ten smaller numbers is still finite
_LARGE_BYTES = 2**14
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# Values, labels mostly, that are saved as text: the type, then how to write and read it.
_TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, str, Fraction),
    "uuid": (uuid.UUID, str, uuid.UUID),
}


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


def write(
    path: FilePath, model: str, record: Record, check: Callable[[Record], Any] | None = None
) -> None:
    """Save a record. It replaces no file if `check`, which will read it back, refuses it."""
    arrays: dict[str, Any] = {}
    state = encode(record, arrays)
    try:
        if check and os.path.exists(path):
            restored(check, decode(state, arrays))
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


def read(path: FilePath) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A file's header, whose checksum is right, and the arrays that its encoded state refers to."""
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
    return header, arrays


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


def restored(from_record: Callable[[Record], Model], record: Record) -> Model:
    """The model in a file's record. Raises `ValueError` or `TypeError` unless it works.

    Each field is checked alone, but numbers that are each allowed can overflow together. Trying the
    model out costs a solve, so a record of ordinary numbers is spared it.
    """
    if record.get("n_features") and _is_huge(record.get("state")):
        copy: Any = from_record(record)
        try:
            with warnings.catch_warnings(action="ignore"):
                _try_out(copy)
        except (ArithmeticError, np.linalg.LinAlgError) as error:
            raise ValueError(f"its numbers overflow ({error})") from error
        from_record(copy.to_record())
    return from_record(record)


def _is_huge(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_huge, value.values() if isinstance(value, dict) else value))
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return bool((((value > _HUGE) | (value < -_HUGE)) & np.isfinite(value)).any())
    return isinstance(value, float) and abs(value) > _HUGE


def _try_out(model: Any) -> None:
    row = np.ones(model.n_features_in_)
    gappy = np.append(row[1:], np.nan)
    read = getattr(model, "transform_one", None) or model.score_one
    outputs = [read(row), read(gappy)]
    for x in (row, gappy):
        model.learn_one(x, *getattr(model, "classes_", [])[:1])
    model.refresh()
    if not np.isfinite([*outputs, read(row), read(gappy)]).all():
        raise FloatingPointError("an output is not finite")


def encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`value` in JSON's types. Its arrays are put into `arrays` and referred to by name."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [encode(item, arrays) for item in value]
    if kind is dict and all(type(key) is str for key in value):
        return {"record": {key: encode(item, arrays) for key, item in value.items()}}
    if kind is dict:
        return {"dict": [[encode(k, arrays), encode(v, arrays)] for k, v in value.items()]}
    if kind in _COLLECTIONS.values():
        return {kind.__name__: encode(list(value), arrays)}
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        name = f"array_{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    for tag, (text_kind, write, _) in _TEXTS.items():
        if kind is text_kind:
            return {tag: write(value)}
    raise TypeError(
        f"cannot save {value!r:.60}: a model file holds data only, not a {kind.__name__}; "
        "use pickle for this model"
    )


def decode(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Undo `encode`."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "record":
        return {key: decode(item, arrays) for key, item in content.items()}
    if tag == "dict":
        return dict(decode(content, arrays))
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](decode(content, arrays))
    if tag in ("array", "scalar"):
        return arrays[content] if tag == "array" else arrays[content][()]
    return _TEXTS[tag][2](content)


def packed(record: Any) -> dict[str, Any]:
    """A record with its small arrays in one. A file pays for each, and a monitor has dozens.

    Large ones stay as they are, since a copy of them all would double a fleet's memory.
    """
    arrays: dict[str, np.ndarray] = {}
    state = encode(record, arrays)
    small = {name: array for name, array in arrays.items() if array.nbytes < _LARGE_BYTES}
    layout = {name: [array.dtype.str, *array.shape] for name, array in small.items()}
    text = json.dumps([state, layout], separators=(",", ":"))
    return {
        "fields": np.frombuffer(text.encode(), np.uint8),
        "small": np.frombuffer(b"".join(array.tobytes() for array in small.values()), np.uint8),
        "large": {name: array for name, array in arrays.items() if name not in small},
    }


def unpacked(pack: Mapping[str, Any]) -> Any:
    """Undo `packed`."""
    state, layout = json.loads(pack["fields"].tobytes())
    start, arrays = 0, dict(pack["large"])
    for name, (kind, *shape) in layout.items():
        arrays[name] = np.frombuffer(pack["small"], kind, math.prod(shape), start).reshape(shape)
        start += arrays[name].nbytes
    return decode(state, arrays)
