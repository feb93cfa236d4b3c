"""The state file: its lock, and its arrays packed so that a thousand monitors save quickly."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from streampca.core.encoding import decode, encode
from streampca.core.record import Fields, Record
from streampca.core.storage import FilePath


@contextmanager
def locked(path: FilePath) -> Iterator[None]:
    """Be the only process that uses a state. The system frees the lock however the process ends.

    Raises:
        ValueError: Another process has it.
    """
    from filelock import FileLock, Timeout

    target = Path(path).resolve()
    lock = FileLock(target.with_name(f".{target.name[:200]}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise ValueError(
            f"{path} is in use by another process, which holds its lock; "
            "stop that one, or choose another --state"
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release instead
            os.unlink(lock.lock_file)
        lock.release()


def packed(record: Record) -> Record:
    """A record as two arrays. A file pays a fixed price for each, and a monitor has dozens."""
    arrays: dict[str, np.ndarray] = {}
    state = encode(record, arrays)
    layout = [[array.dtype.str, *array.shape] for array in arrays.values()]
    data = b"".join(array.tobytes() for array in arrays.values())
    text = json.dumps([state, layout], separators=(",", ":")).encode()
    return {"fields": np.frombuffer(text, np.uint8), "arrays": np.frombuffer(data, np.uint8)}


def unpacked(saved: Fields) -> Any:
    state, layout = json.loads(saved.value("fields", np.ndarray).tobytes())
    data, start, arrays = saved.value("arrays", np.ndarray), 0, {}
    for number, (kind, *shape) in enumerate(layout):
        saved.require(min(shape, default=0) >= 0, "fields", "must give real shapes")
        array = np.frombuffer(data, kind, math.prod(shape), start).reshape(shape)
        arrays[f"array_{number}"], start = array, start + array.nbytes
    return decode(state, arrays)
