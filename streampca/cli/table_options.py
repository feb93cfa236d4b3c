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

_DATA = "CSV, JSON Lines, Parquet, Excel or .npy files, packed or not. - is standard input."
Data = Annotated[list[str], typer.Argument(metavar="DATA...", callback=expanded, help=_DATA)]


def _option(metavar: str, help: str, **others: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=_PANEL, **others)


Text = str | None
Columns = Annotated[list[str] | None, _option("NAMES", "Use only these, as in 'FI101,TI*'.")]
Ignore = Annotated[list[str] | None, _option("NAMES", "Leave these columns out.")]
Time = Annotated[Text, _option("NAME", "The time column, if it is not found.")]
Header = Annotated[int | None, _option("LINE", "The line with the names, or 0 for none.", min=0)]
Decimal = Annotated[Text, _option("MARK", "The decimal mark: . or ,")]
Encoding = Annotated[Text, _option("NAME", "The encoding, if not UTF-8, UTF-16 or Windows-1252.")]
Long = Annotated[Text, _option("TAG,VALUE", "The columns of a table with a row for each reading.")]
Sheet = Annotated[Text, _option("NAME", "A workbook's sheet.")]
Missing = Annotated[list[str] | None, _option("CODE", "A number that means a missing value.")]
Dates = Annotated[Text, _option("ORDER", "day-first or month-first, if the dates do not show it.")]
Timezone = Annotated[Text, _option("ZONE", "The plant's time zone, as in Europe/Berlin.")]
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
