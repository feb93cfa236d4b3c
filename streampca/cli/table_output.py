"""Write what came from a table without harm: to files, to a terminal or to a spreadsheet."""

import io
import os
import sys
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from streampca.streams.tables.cells import counted as counted
from streampca.streams.tables.cells import is_number, printable


def check_outputs(data: Sequence[str], outputs: Mapping[str, Path | None]) -> None:
    """Refuse outputs, given by option, that would replace the input or one another."""
    taken = {_identity(file): "the input" for file in data}
    for option, path in outputs.items():
        if path is None:
            continue
        # The scores are streamed, so a device will do. The others are replaced whole.
        is_device = path.exists() and not path.is_file() and option != "--out"
        if is_device or path.is_dir() or str(path) == "-" or not path.resolve().parent.is_dir():
            raise ValueError(f"{path}: {option} needs a file in a folder that exists")
        if other := taken.get(identity := _identity(path)):
            raise ValueError(f"{path} is {other}, and {option} would overwrite it")
        taken[identity] = f"the file of {option}"


def check_standard_output(data: Sequence[str]) -> None:
    """With `>> DATA`, a command would read its own output for ever."""
    with suppress(io.UnsupportedOperation):
        status = os.fstat(sys.stdout.fileno())
        if status.st_size and (status.st_dev, status.st_ino) in map(_identity, data):
            raise ValueError("standard output goes to the input file")


def refuse_saved_model(option: str, path: Path | None) -> None:
    if path and path.is_file() and zipfile.is_zipfile(path):
        raise ValueError(f"{path} is a saved model or an archive, and {option} would overwrite it")


def _identity(path: str | Path) -> object:
    """The same for all names and links of one file."""
    try:
        status = os.fstat(sys.stdin.fileno()) if path == "-" else os.stat(path)
    except FileNotFoundError:
        return Path(path).resolve()
    return status.st_dev, status.st_ino


def prepare_stdout(encoding: str | None = None) -> None:
    """A tag that the terminal cannot show must not stop a command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def as_text(cell: str) -> str:
    """A CSV cell that no spreadsheet will run as a formula, and no terminal as a command."""
    cell = cell if cell.isprintable() else printable(cell)
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not is_number(cell)
    return "'" + cell if is_formula else cell
