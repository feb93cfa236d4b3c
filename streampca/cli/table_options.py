"""The options of every command that reads a table."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streampca.cli.wildcards import expanded

if TYPE_CHECKING:
    from streampca.streams.tables import Table

_PANEL = "Reading the table"
_AS_GIVEN = ("time", "long", "sheet", "header", "decimal", "encoding", "dates", "timezone")

_DATA = "CSV, JSON Lines, Parquet, Excel or .npy files, packed or not. - is standard input."
Data = Annotated[list[str], typer.Argument(metavar="DATA...", callback=expanded, help=_DATA)]
# For each option: its type, what its value is called, and its help.
_OPTIONS: dict[str, tuple[Any, str | None, str]] = {
    "columns": (list[str], "NAMES", "Use only these, as in 'FI101,TI*'."),
    "ignore": (list[str], "NAMES", "Leave these columns out."),
    "time": (str, "NAME", "The time column, if it is not found."),
    "header": (int, "LINE", "The line with the names, or 0 for none."),
    "decimal": (str, "MARK", "The decimal mark: . or ,"),
    "encoding": (str, "NAME", "The encoding, if not UTF-8, UTF-16 or Windows-1252."),
    "long": (str, "TAG,VALUE", "The columns of a table with a row for each reading."),
    "sheet": (str, "NAME", "A workbook's sheet."),
    "missing": (list[str], "CODE", "A number that means a missing value."),
    "dates": (str, "ORDER", "day-first or month-first, if the dates do not show it."),
    "timezone": (str, "ZONE", "The plant's time zone, as in Europe/Berlin."),
    "guesses": (bool, None, "Print how the table is understood."),
}


def with_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Let typer see those options in place of the command's last parameter, `**given`."""
    *parameters, _ = inspect.signature(command).parameters.values()
    for name, (kind, metavar, text) in _OPTIONS.items():
        option = typer.Option(f"--{name}", metavar=metavar, help=text, rich_help_panel=_PANEL)
        option.min = 0 if kind is int else None
        declared = {"default": None, "annotation": Annotated[kind | None, option]}
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, **declared))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def table_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `open_table`, from a command's parameters."""
    from streampca.streams.tables.cells import rough_values

    separator = ";" if given["decimal"] == "," else ","
    codes = [code for each in given["missing"] or () for code in each.split(separator)]
    return {name: given[name] for name in _AS_GIVEN} | {
        "columns": given["columns"] or (),
        "ignore": given["ignore"] or (),
        "missing": rough_values(codes),  # a word is missing anyway
        "warn": warn,
    }


def print_guesses(table: "Table") -> None:
    print(table.guesses, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    """Unlike `warnings.warn`, this keeps no record, which would grow on an endless feed."""
    from streampca.streams.tables.cells import printable

    with suppress(OSError):  # a full disk under the log must not end a feed
        print(f"streampca: warning: {printable(message)}", file=sys.stderr, flush=True)
