"""The options of every command that reads a table."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streampca.cli.wildcards import expanded

if TYPE_CHECKING:
    from streampca.streams.tables import Table

_PANEL = "Reading the table"
_AS_GIVEN = ("time", "long", "sheet", "header", "decimal", "encoding", "dates", "timezone")

Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA...",
        callback=expanded,
        help="CSV, JSON Lines, Parquet, Excel or .npy files, packed or not. - is standard input.",
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAMES", help="Use only these columns, as in 'FI101,TI*'.", rich_help_panel=_PANEL
    ),
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="NAMES", help="Leave these columns out.", rich_help_panel=_PANEL),
]
Time = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The time column, if it is not found.", rich_help_panel=_PANEL
    ),
]
Header = Annotated[
    int | None,
    typer.Option(
        min=0,
        metavar="LINE",
        help="The line with the names, or 0 for none.",
        rich_help_panel=_PANEL,
    ),
]
Decimal = Annotated[
    str | None,
    typer.Option(metavar="MARK", help="The decimal mark: . or ,", rich_help_panel=_PANEL),
]
Encoding = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The text encoding, if not UTF-8, UTF-16 or Windows-1252.",
        rich_help_panel=_PANEL,
    ),
]
Long = Annotated[
    str | None,
    typer.Option(
        metavar="TAG,VALUE",
        help="The columns of a table with a row for each reading, if they are not found.",
        rich_help_panel=_PANEL,
    ),
]
Sheet = Annotated[
    str | None, typer.Option(metavar="NAME", help="A workbook's sheet.", rich_help_panel=_PANEL)
]
Missing = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CODE", help="A number that stands for a missing value.", rich_help_panel=_PANEL
    ),
]
Dates = Annotated[
    str | None,
    typer.Option(
        metavar="ORDER",
        help="day-first or month-first, if the dates do not show it.",
        rich_help_panel=_PANEL,
    ),
]
Timezone = Annotated[
    str | None,
    typer.Option(
        metavar="ZONE", help="The plant's time zone, as in Europe/Berlin.", rich_help_panel=_PANEL
    ),
]
Guesses = Annotated[
    bool,
    typer.Option("--guesses", help="Print how the table is understood.", rich_help_panel=_PANEL),
]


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
