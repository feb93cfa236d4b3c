"""`streampca show`: describe a saved model."""

from pathlib import Path
from typing import Annotated

import typer


def show(
    model_file: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A saved model, or a monitor's state.")
    ],
) -> None:
    """Describe a saved model: its options, its columns and what it has learned."""
    import streampca
    from streampca.cli.show_text import describe
    from streampca.cli.table_output import prepare_stdout

    prepare_stdout()
    print(*describe(streampca.load(model_file)), sep="\n")
