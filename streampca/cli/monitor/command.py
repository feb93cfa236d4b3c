"""`streampca monitor`: watch a sensor table or a live feed for faults."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from streampca.cli import table_options as reading

_TEACHING, _TUNING = "Teaching it", "Tuning it"
LOCK_SECONDS = 3.0  # for which `streampca answer` may be holding an idle state
_KEPT_IN_THE_STATE = (
    *("group", "every", "running", "warmup", "lags", "adapt", "angles", "inputs"),
    *("sensitivity", "min_duration", "accept_after"),
)


def _option(metavar: str, text: str, panel: str | None = None, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, **more)


def _flag(name: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


def monitor(
    context: typer.Context,
    data: reading.Data,
    group: Annotated[str | None, _option("COLUMN", "Keep a monitor for each asset in it.")] = None,
    peers: Annotated[bool, _flag("--peers", "Compare each asset with the others' median.")] = False,
    inputs: Annotated[
        list[str] | None,
        _option("NAMES", "Load, speed or weather: they explain the other sensors."),
    ] = None,
    every: Annotated[str | None, _option("DURATION", "Resample, as in 1min.")] = None,
    state: Annotated[
        Path | None, _option("FILE", "Resume from this file if it exists, and save to it.")
    ] = None,
    out: Annotated[
        Path | None, _option("FILE", "Write each row's scores as CSV. A resumed run appends.")
    ] = None,
    report: Annotated[
        Path | None, _option("FILE", "Write a one-page HTML report. A live feed refreshes it.")
    ] = None,
    sensors_out: Annotated[
        Path | None, _option("FILE", "Write each sensor's value, expected value and band as CSV.")
    ] = None,
    metrics: Annotated[
        Path | None, _option("FILE", "Keep a .prom file for node_exporter's textfile collector.")
    ] = None,
    as_json: Annotated[
        bool, _flag("--json", "Print events and the summary as JSON Lines.")
    ] = False,
    timeout: Annotated[
        str | None, _option("DURATION", "Raise an event when a feed is silent this long.")
    ] = None,
    warmup: Annotated[
        str | None,
        _option(
            "LENGTH",
            "The rows, or the time such as 7d, at the start that show normal operation.",
            _TEACHING,
            show_default="500 rows, or more for many sensors",
        ),
    ] = None,
    healthy: Annotated[
        list[str] | None, _option("START..END", "Learn this period as normal.", _TEACHING)
    ] = None,
    exclude: Annotated[
        list[str] | None, _option("START..END", "Leave this period out.", _TEACHING)
    ] = None,
    running: Annotated[
        str | None, _option("CONDITION", "Use only rows where, say, 'Current>0.5'.", _TEACHING)
    ] = None,
    incidents: Annotated[
        Path | None, _option("FILE", "Test against a CSV of start, end, name, sensors.", _TEACHING)
    ] = None,
    accept: Annotated[
        bool, _flag("--accept", "On resuming, take the open event as normal.", _TEACHING)
    ] = False,
    accept_after: Annotated[
        str | None, _option("LENGTH", "Do so once an alarm has lasted this long.", _TEACHING)
    ] = None,
    rebaseline: Annotated[
        bool, _flag("--rebaseline", "On resuming, start afresh with a new warm-up.", _TEACHING)
    ] = False,
    sensitivity: Annotated[
        float | None,
        _option("FACTOR", "Above 1 finds more, with more false alarms.", _TUNING, show_default="1"),
    ] = None,
    min_duration: Annotated[
        str | None, _option("LENGTH", "How long a fault must last to raise an alarm.", _TUNING)
    ] = None,
    angles: Annotated[
        list[str] | None, _option("NAMES", "Sensors that wrap at 360.", _TUNING)
    ] = None,
    lags: Annotated[
        str | None,
        _option("LENGTH", "Earlier rows that predict one.", _TUNING, show_default="1 or 2"),
    ] = None,
    adapt: Annotated[
        bool | None, _flag("--adapt/--no-adapt", "Whether to learn after the warm-up.", _TUNING)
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
    """Say when a plant leaves normal operation, and which sensors to look at."""
    from streampca import plant
    from streampca.cli import table_output
    from streampca.cli.monitor import outputs, printers
    from streampca.cli.monitor.run import Run
    from streampca.plant.periods import ends_of
    from streampca.streams.tables.timing.durations import duration

    options = reading.table_options(context.params)
    kept = {name: context.params[name] for name in _KEPT_IN_THE_STATE}
    kept |= {name: options.pop(name) for name in ("missing", "timezone")}
    try:
        fleet = plant.Fleet(**kept)
        patience = None if timeout is None else duration(timeout)
        for period in [*(healthy or ()), *(exclude or ())]:
            ends_of(period)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    sources = [*data, *([str(incidents)] if incidents else [])]
    paths = {"--state": state, "--out": out, "--report": report}
    paths |= {"--sensors-out": sensors_out, "--metrics": metrics}
    table_output.check_outputs(sources, paths)
    table_output.check_standard_output(sources)
    table_output.prepare_stdout()

    with plant.locked(state, LOCK_SECONDS) if state else nullcontext():
        if state and state.exists():
            fleet = plant.Fleet.load(state)
        elif accept:
            raise ValueError("--accept needs the --state of an earlier run; see --accept-after")
        elif state:
            plant.requests.discard(state)
        fleet.set_options(peers=peers, **kept)
        backtest = None
        if incidents:
            known = plant.read_incidents(incidents, fleet.group, warn=reading.warn)
            backtest = plant.Backtest(fleet, known)
            backtest.periods()
        files = outputs.Outputs(fleet, paths)
        printer = printers.JsonPrinter(fleet) if as_json else printers.TextPrinter(fleet)
        run = Run(fleet, files, printer, backtest, patience, guesses)
        options |= {"healthy": healthy or (), "exclude": exclude or ()}
        change = fleet.rebaseline if rebaseline else fleet.accept if accept else None
        status = run.watch(data, options, change if fleet.assets else None)
    raise typer.Exit(status)
