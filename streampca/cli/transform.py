"""`streampca transform`: apply a saved model to a table."""

import csv
import sys
from pathlib import Path
from typing import Annotated

import typer

from streampca.cli import table_options as reading


def transform(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    data: reading.Data,
    columns: reading.Columns = None,
    ignore: reading.Ignore = None,
    time: reading.Time = None,
    header: reading.Header = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
) -> None:
    """Write a model's outputs for each row of a table, as CSV on standard output."""
    import streampca
    from streampca.cli import table_output
    from streampca.cli.show_text import column_names
    from streampca.streams.tables import open_table

    model = streampca.load(model_file)
    if not hasattr(model, "transform_many"):
        raise ValueError(f"{model_file} is a monitor's state; use `streampca monitor --state`")
    table_output.check_standard_output(data)
    table_output.prepare_stdout("utf-8")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    # Solving and compiling now spares the first row of a feed the wait.
    n_outputs = len(model.transform_one([None] * model.n_features_in_))
    with open_table(
        data,
        columns=columns or (),
        ignore=ignore or (),
        time=time,
        expected=column_names(model),
        header=header,
        decimal=decimal,
        encoding=encoding,
        warn=reading.warn,
    ) as table:
        names = [f"c{number}" for number in range(1, n_outputs + 1)]
        writer.writerow(
            [table_output.as_text(table.time_name), *names] if table.time_name else names
        )
        for block in table:
            rows = model.transform_many(block.values).tolist()
            if table.time_name:
                times = map(table_output.as_text, block.times)
                rows = [[when, *row] for when, row in zip(times, rows, strict=True)]
            writer.writerows(rows)
            sys.stdout.flush()
    for note in table.notes():
        print(note, file=sys.stderr)
