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
        str, typer.Option(metavar="NAME", help="A model: pca, crls, lda, pls, isomap, ...")
    ] = "pca",
    components: Annotated[
        int | None,
        typer.Option("--components", "-k", min=1, help="How many components, or GPCA subspaces."),
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of class labels.")
    ] = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column of numbers to predict.")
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
    import numpy as np

    from streampca.cli import fit_models, table_output
    from streampca.cli.show import describe
    from streampca.streams.tables import open_table
    from streampca.streams.tables.cells import printable
    from streampca.streams.tables.columns import Finder

    model = fit_models.build(method, components, standardize, settings or [])
    fit_models.check_answers(model, label, target)
    table_output.check_outputs(data, {"--save": save})
    fit_models.check_replaceable(save)
    table_output.prepare_stdout()
    options = reading.table_options(context.params)
    if target:  # a column that is asked for by name is taken for no counter, time or text
        options["columns"] = [*(options["columns"] or ["*"]), *target]
    with open_table(data, label=label, row_by_row=False, **options) as table:
        targets = Finder(table.names).matching(target or ())
        is_input, answers = ~np.isin(table.names, targets), list(map(table.names.index, targets))
        for block in table:
            if targets:
                model.learn_many(block.values[:, is_input], block.values[:, answers])
            else:
                model.learn_many(block.values, block.labels or None)
    if guesses:
        reading.print_guesses(table)
    if table.n_skipped > table.n_rows:
        raise ValueError(f"{table.name}: most lines were skipped, so no model is saved")
    fit_models.warn_of_twin_classes(model)
    if empty := [table.names[c] for c in answers if table.missing[c] == table.n_rows]:
        raise ValueError(f"{table.name}: the target {empty[0]} has no number, so no model is saved")
    model.metadata["columns"] = [name for name in table.names if name not in targets]
    if targets:
        model.metadata["targets"] = targets
    if options["missing"]:
        model.metadata["missing"] = options["missing"]
    model.refresh()
    model.save(save)
    print(*describe(model), "", *table.notes(), f"Saved {printable(str(save))}", sep="\n")
