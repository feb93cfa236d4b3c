"""`streampca monitor`: watch a sensor table or a live feed for faults."""

from pathlib import Path
from typing import Annotated

import typer

from streampca.cli import table_options as reading


def monitor(
    data: reading.Data,
    warmup: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="ROWS",
            show_default="500, or more for many sensors",
            help="How many rows at the start show normal operation.",
        ),
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Resume from this file if it exists, and save to it."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write each row's scores as CSV. A resumed run appends."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a one-page HTML report at the end.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print events and the summary as JSON Lines.")
    ] = False,
    lags: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="ROWS", show_default="1", help="Earlier rows that predict one."
        ),
    ] = None,
    adapt: Annotated[
        bool | None,
        typer.Option("--adapt/--no-adapt", show_default="adapt", help="Learn after the warm-up."),
    ] = None,
    accept_after: Annotated[
        int | None,
        typer.Option(min=1, metavar="ROWS", help="Take an alarm this long as the new normal."),
    ] = None,
    rebaseline: Annotated[
        bool, typer.Option("--rebaseline", help="On resuming, take the plant's state as normal.")
    ] = False,
    columns: reading.Columns = None,
    ignore: reading.Ignore = None,
    time: reading.Time = None,
    header: reading.Header = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
) -> None:
    """Say when a plant leaves normal operation, and which sensors to look at."""
    from streampca.cli import table_output
    from streampca.cli.monitor.run import Run, resume
    from streampca.cli.show_text import column_names
    from streampca.monitor import Monitor
    from streampca.streams.tables import open_table

    table_output.check_outputs(data, {"--state": state, "--out": out, "--report": report})
    table_output.check_standard_output(data)
    table_output.refuse_saved_model("--out", out)
    table_output.refuse_saved_model("--report", report)
    table_output.prepare_stdout()
    given = {"warmup": warmup, "lags": lags, "adapt": adapt, "accept_after": accept_after}
    options: dict = {name: value for name, value in given.items() if value is not None}
    saved = resume(state, options) if state and state.exists() else None
    with open_table(
        data,
        columns=columns or (),
        ignore=ignore or (),
        time=time,
        expected=column_names(saved) if saved else None,
        header=header,
        decimal=decimal,
        encoding=encoding,
        warn=reading.warn,
    ) as table:
        model = saved or Monitor(feature_names=table.names, **options)
        run = Run(model, table, state, out, report, as_json)
        status = run.watch(rebaseline)
    raise typer.Exit(status)
