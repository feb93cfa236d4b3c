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

_LARGE_BYTES = 2**14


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
    """A record with its small arrays in one. A file pays for each, and a monitor has dozens.

    Large ones stay as they are, since a copy of them all would double a fleet's memory.
    """
    arrays: dict[str, np.ndarray] = {}
    state = encode(record, arrays)
    small = {name: array for name, array in arrays.items() if array.nbytes < _LARGE_BYTES}
    layout = {name: [array.dtype.str, *array.shape] for name, array in small.items()}
    return {
        "fields": np.frombuffer(
            json.dumps([state, layout], separators=(",", ":")).encode(), np.uint8
        ),
        "small": np.frombuffer(b"".join(array.tobytes() for array in small.values()), np.uint8),
        "large": {name: array for name, array in arrays.items() if name not in small},
    }


def unpacked(saved: Fields) -> Any:
    state, layout = json.loads(saved.value("fields", np.ndarray).tobytes())
    data, start, arrays = saved.value("small", np.ndarray), 0, dict(saved.value("large", dict))
    for name, (kind, *shape) in layout.items():
        saved.require(min(shape, default=0) >= 0, "fields", "must give real shapes")
        arrays[name] = np.frombuffer(data, kind, math.prod(shape), start).reshape(shape)
        start += arrays[name].nbytes
    return decode(state, arrays)
