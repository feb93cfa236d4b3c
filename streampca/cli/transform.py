"""`streampca transform`: apply a saved model to a table."""

import csv
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import streampca
from streampca.cli import table_options as reading


@reading.with_table_options
def transform(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    data: reading.Data,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A column of assets, to carry along.")
    ] = None,
    **given: Any,
) -> None:
    """Write a model's outputs for each row of a table, as CSV on standard output."""
    from streampca.cli import table_output
    from streampca.streams.tables import column_names, open_table

    model = streampca.load(model_file)
    if not hasattr(model, "transform_many"):
        raise ValueError(f"{model_file} is a monitor's state; use `streampca monitor --state`")
    table_output.check_standard_output(data)
    table_output.prepare_stdout("utf-8")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if not hasattr(model, "n_features_in_"):
        raise ValueError(f"{model_file} has learned nothing yet")
    # Solving and compiling now spares the first row of a feed the wait.
    n_outputs = len(model.transform_one([None] * model.n_features_in_))
    options = reading.table_options(given)
    if isinstance(codes := model.metadata.get("missing"), list):
        options["missing"] += [code for code in codes if isinstance(code, float)]
    expected, targets = column_names(model), list[str]()
    if n_targets := getattr(model, "n_targets_", 0):
        targets = model.metadata.get("targets") or [f"y{n}" for n in range(1, n_targets + 1)]
    results = [f"c{number}" for number in range(1, n_outputs + 1)]
    results += [table_output.as_text(f"predicted_{name}") for name in targets]
    with open_table(data, expected=expected, group=group, every_row=True, **options) as table:
        carried = [table_output.as_text(name) for name in (table.time_name, group) if name]
        writer.writerow(carried + results)
        for block in table:
            texts = [block.times] * bool(table.time_name) + [block.assets] * bool(group)
            outputs = model.transform_many(block.values).T.tolist()
            if targets:
                outputs += model.predict_many(block.values).reshape(-1, n_targets).T.tolist()
            cells = (map(table_output.as_text, column) for column in texts)
            writer.writerows(zip(*cells, *outputs, strict=True))
            sys.stdout.flush()
    if given["guesses"]:
        reading.print_guesses(table)
    for note in table.notes():
        print(note, file=sys.stderr)
