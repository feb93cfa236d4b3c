"""Change a state from outside, whether or not a running monitor holds it.

Whoever holds the state's lock makes the change. Any other process leaves a request in a file beside
the state. The holder carries it out, saves the state with the reply in it, and only then deletes
the file. So a request is carried out exactly once, whichever process is killed and whenever.
"""

import json
import os
import re
import stat
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from streampca.core.storage import FilePath, replacing
from streampca.plant.answers import Reply
from streampca.plant.fleet import Fleet
from streampca.plant.lock import InUseError, beside, locked

PATIENCE = 60.0  # seconds, for a monitor to reply
_POLL_SECONDS = 0.1
_MOST_REPLIES = 200
_VERBS: dict[str, Callable[..., Reply]] = {"answer": Fleet.answer, "set": Fleet.set}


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

    path = beside(state, f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.request")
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
    is_done, text = saved
    if not is_done:
        raise ValueError(text)
    return text


def _caught_up(state: FilePath) -> Fleet:
    fleet = Fleet.load(state)

    def save() -> bool:
        fleet.save(state)
        return True

    serve(fleet, state, save)
    return fleet


def serve(fleet: Fleet, state: FilePath, save: Callable[[], bool]) -> list[tuple[Any, Reply]]:
    """Carry out the requests that wait. Returns each one that was done, with its reply.

    Args:
        save: Writes the state, and returns whether that worked.
    """
    paths, done = [path for path in _files(state) if _is_allowed(path, state)], []
    for path in (path for path in paths if _key(path) not in fleet.replies):
        try:
            asked = json.loads(path.read_bytes())
            reply = _VERBS[asked["verb"]](fleet, **asked["arguments"])
        except (ValueError, TypeError, KeyError, OSError) as error:
            fleet.replies[_key(path)] = False, str(error)
        else:
            fleet.replies[_key(path)] = True, reply.text
            done.append((asked, reply))
    if paths:
        fleet.replies = dict(list(fleet.replies.items())[-_MOST_REPLIES - len(paths) :])
        for path in paths if save() else ():
            with suppress(OSError):
                path.unlink()
    return done


def discard(state: FilePath) -> None:
    """Delete the requests of an earlier state of this name, whose events are gone."""
    for path in _files(state):
        with suppress(OSError):
            path.unlink()


def _files(state: FilePath) -> list[Path]:
    """The requests, oldest first."""
    stem = beside(state, "")
    pattern = re.compile(re.escape(stem.name) + r"\d+-\w{8}\.request")
    with suppress(OSError):
        return [
            stem.with_name(n) for n in sorted(filter(pattern.fullmatch, os.listdir(stem.parent)))
        ]
    return []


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
