"""The options of every command that reads a table."""

import sys
from typing import Annotated

import typer

_PANEL = "Reading the table"

Data = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A CSV, JSON Lines or .npy file, or - for standard input."),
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


def warn(message: str) -> None:
    """Unlike `warnings.warn`, this keeps no record, which would grow on an endless feed."""
    print(f"streampca: warning: {message}", file=sys.stderr, flush=True)
