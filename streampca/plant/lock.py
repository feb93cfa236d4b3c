"""Let one process at a time own a state file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streampca.core.storage import FilePath, copy_permissions


class InUseError(ValueError):
    """Another process holds the state."""


def beside(state: FilePath, suffix: str) -> Path:
    """A hidden file that belongs to a state, by whichever link that is reached."""
    target = Path(state).resolve()
    return target.with_name(f".{target.name[:200]}.{suffix}")


@contextmanager
def locked(path: FilePath, patience: float = 0.0) -> Iterator[None]:
    """Be the only process that uses a state. The system frees the lock however the process ends.

    Raises:
        ValueError: Another process still has it after `patience` seconds.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(beside(path, "lock"))
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        raise InUseError(
            f"{path} is in use by another process, which holds its lock; "
            "stop that one, or choose another --state"
        ) from None
    try:
        with suppress(OSError):  # whoever may write the state must be able to try its lock
            copy_permissions(path, lock.lock_file)
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release instead
            os.unlink(lock.lock_file)
        lock.release()
