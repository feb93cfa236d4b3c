"""`streampca fit`: learn a model from a table."""

from pathlib import Path
from typing import Annotated

import typer

from streampca.cli import table_options as reading


def fit(
    context: typer.Context,
    data: reading.Data,
    save: Annotated[Path, typer.Option(metavar="MODEL", help="Save the model here.")],
    method: Annotated[
        str, typer.Option(metavar="NAME", help="A model: pca, crls, lda, robust-pca, isomap, ...")
    ] = "pca",
    components: Annotated[
        int | None,
        typer.Option("--components", "-k", min=1, help="How many components, or GPCA subspaces."),
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of class labels.")
    ] = None,
    standardize: Annotated[
        bool, typer.Option("--standardize", help="Give columns in different units equal weight.")
    ] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="OPTION=VALUE", help="Any other option, as in window=5000."),
    ] = None,
    columns: reading.Columns = None,
    ignore: reading.Ignore = None,
    time: reading.Time = None,
    header: reading.Header = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    long: reading.Long = None,
    sheet: reading.Sheet = None,
    missing: reading.Missing = None,
    dates: reading.Dates = None,
    timezone: reading.Timezone = None,
    guesses: reading.Guesses = False,
) -> None:
    """Learn a model from the rows of a table, in one pass."""
    from streampca.cli import fit_models, table_output
    from streampca.cli.show_text import describe
    from streampca.streams.tables import open_table
    from streampca.streams.tables.cells import printable

    model = fit_models.build(method, components, standardize, settings or [])
    if getattr(model, "needs_labels", False) and label is None:
        raise typer.BadParameter(
            f"{type(model).__name__} learns from classes; name their column", param_hint="--label"
        )
    table_output.check_outputs(data, {"--save": save})
    fit_models.check_replaceable(save)
    table_output.prepare_stdout()
    options = reading.table_options(context.params)
    with open_table(data, label=label, row_by_row=False, **options) as table:
        for block in table:
            if table.n_rows > len(block.values):  # a pipe may have brought a new column
                model.widen(len(table.names))
            model.learn_many(block.values, block.labels or None)
    if guesses:
        reading.print_guesses(table)
    if table.n_skipped > table.n_rows:
        raise ValueError(f"{table.name}: most lines were skipped, so no model is saved")
    fit_models.warn_of_twin_classes(model)
    model.metadata["columns"] = table.names
    if options["missing"]:
        model.metadata["missing"] = options["missing"]
    model.refresh()
    model.save(save)
    print(*describe(model), "", *table.notes(), f"Saved {printable(str(save))}", sep="\n")
