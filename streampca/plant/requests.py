"""Let one process own a state, and let others change it whether or not a monitor holds it.

Whoever holds the state's lock makes the change. Any other process leaves a request in a file beside
the state. The holder carries it out, saves the state with the reply in it, and only then deletes
the file. So a request is carried out exactly once, whichever process is killed and whenever.
"""

import glob
import json
import os
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from streampca.core.storage import FilePath, copy_permissions, replacing
from streampca.plant.fleet import Fleet
from streampca.plant.notices import Reply

PATIENCE = 60.0  # seconds, for a monitor to reply
_POLL_SECONDS = 0.1
_MOST_REPLIES = 200
_VERBS: dict[str, Callable[..., Reply]] = {"answer": Fleet.answer, "set": Fleet.set}


class InUseError(ValueError):
    """Another process holds the state."""


def _beside(state: FilePath, suffix: str) -> Path:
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

    lock = FileLock(_beside(path, "lock"))
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        why = f"{path} is in use by another process, which holds its lock"
        raise InUseError(f"{why}; stop that one, or choose another --state") from None
    try:
        with suppress(OSError):  # whoever may write the state must be able to try its lock
            copy_permissions(path, lock.lock_file)
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release instead
            os.unlink(lock.lock_file)
        lock.release()


def request(state: FilePath, verb: str, **arguments: Any) -> str:
    """Call `Fleet.answer` or `Fleet.set` on a state file. Returns what was done, once it is saved.

    Raises:
        ValueError: The change was refused, and nothing has changed.
        TimeoutError: The monitor has not replied. The request stays, and is carried out later.
    """
    method = _VERBS[verb]
    open(state, "r+b").close()  # only those who may write the state may change it
    with suppress(InUseError), locked(state):
        fleet = _caught_up(state)
        reply = method(fleet, **arguments)
        fleet.save(state)
        return reply.text

    path = _beside(state, f"{time.time_ns():019}-{uuid.uuid4().hex[:8]}.request")
    with replacing(path, like=state) as file:
        file.write(json.dumps({"verb": verb, "arguments": arguments}).encode())
    deadline = time.monotonic() + PATIENCE
    while path.exists() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        with suppress(InUseError), locked(state):  # the monitor may have ended
            _caught_up(state)
    if (saved := Fleet.load(state).replies.get(_key(path))) is None:
        raise TimeoutError(
            f"the process that holds {state} has not confirmed this. It stays in {path}, and takes "
            "effect as soon as it can; delete that file to withdraw it"
        )
    if saved[0] != "done":
        raise ValueError(saved[1])
    return saved[1]


def _caught_up(state: FilePath) -> Fleet:
    fleet = Fleet.load(state)
    if paths := waiting(state):
        serve(fleet, state, paths, lambda *_: None)
    return fleet


def serve(fleet: Fleet, state: FilePath, paths: list[Path], tell: Callable[..., None]) -> None:
    """Carry out requests and save the state. `tell` gets each that is done, with its reply."""
    for path in (path for path in paths if _key(path) not in fleet.replies):
        try:
            asked = json.loads(path.read_bytes())
            reply = _VERBS[asked["verb"]](fleet, **asked["arguments"])
        except (ValueError, TypeError, KeyError, OSError) as error:
            fleet.replies[_key(path)] = ["refused", str(error)]
        else:
            fleet.replies[_key(path)] = ["done", reply.text]
            tell(asked, reply)
    fleet.replies = dict(list(fleet.replies.items())[-_MOST_REPLIES - len(paths) :])
    fleet.save(state)
    discard(paths)


def discard(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def waiting(state: FilePath) -> list[Path]:
    return [path for path in files(state) if _is_allowed(path, state)]


def files(state: FilePath) -> list[Path]:
    """The requests, oldest first."""
    stem = _beside(state, "")
    return sorted(stem.parent.glob(f"{glob.escape(stem.name)}{'[0-9]' * 19}-????????.request"))


def _is_allowed(path: Path, state: FilePath) -> bool:
    """Whether a request's owner may write the state. Others can make files in a shared folder."""
    try:
        its, ours = path.lstat(), os.stat(state)
    except OSError:
        return False
    by_group = its.st_gid == ours.st_gid and ours.st_mode & stat.S_IWGRP
    has_right = its.st_uid in (0, ours.st_uid) or by_group or ours.st_mode & stat.S_IWOTH
    return stat.S_ISREG(its.st_mode) and bool(has_right)


def _key(path: Path) -> str:
    return path.name.split(".")[-2]
