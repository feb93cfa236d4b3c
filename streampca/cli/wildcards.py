"""Expand `*.csv` among a command's files, which the shells of Windows leave to the program."""

import glob
import os
from collections.abc import Sequence
from typing import TypeVar

File = TypeVar("File", bound="str | os.PathLike[str]")


def expanded(files: Sequence[File]) -> list[File]:
    """A callback for an argument that takes several files.

    typer's own expansion goes over every word of the command, and so would turn `--columns TI*`
    into the names of files. A file that exists, such as `run[1].csv`, is never taken for a pattern.
    """
    found = []
    for file in files:
        matches = [] if os.path.lexists(file) else glob.glob(os.path.expanduser(str(file)))
        found += [type(file)(match) for match in sorted(matches)] or [file]  # type: ignore[call-arg]
    return found
