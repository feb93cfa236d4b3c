"""`streampca monitor` watches a table or a feed. `events`, `answer` and `set` talk to its state."""

# ruff: noqa: B008  # typer takes an option's declaration as its default
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from streampca.cli import table_options as reading

LOCK_SECONDS = 3.0  # for which `streampca answer` may be holding an idle state
_KEPT_IN_THE_STATE = (
    *("group", "every", "running", "warmup", "lags", "adapt", "angles", "inputs"),
    *("sensitivity", "min_duration", "accept_after"),
)
Texts = list[str] | None
State = Annotated[Path, typer.Option(metavar="FILE", help="The state of `streampca monitor`.")]
_SENSITIVITY = "Above 1 finds more, with more false alarms."
_VERDICTS = (
    "normal teaches the event's rows to its asset, seen acknowledges it, fault keeps it from ever "
    "being learned, and undo takes the answer back."
)


def _option(form: str, text: str, panel: str | None = None) -> Any:
    """`form` is a switch's name, or else what the value is called."""
    if form.startswith("--"):
        return typer.Option(None if "/" in form else False, form, help=text, rich_help_panel=panel)
    return typer.Option(None, metavar=form, help=text, rich_help_panel=panel)


_teaching, _tuning = partial(_option, panel="Teaching it"), partial(_option, panel="Tuning it")


@reading.with_table_options
def monitor(
    context: typer.Context,
    data: reading.Data,
    group: str | None = _option("COLUMN", "Keep a monitor for each asset in it."),
    peers: bool = _option("--peers", "Compare each asset with the others' median."),
    inputs: Texts = _option("NAMES", "Load, speed or weather: they explain the other sensors."),
    every: str | None = _option("DURATION", "Resample, as in 1min."),
    state: Path | None = _option("FILE", "Resume from this file if it exists, and save to it."),
    out: Path | None = _option("FILE", "Write each row's scores as CSV. A resumed run appends."),
    report: Path | None = _option("FILE", "Write an HTML report. A live feed refreshes it."),
    sensors_out: Path | None = _option("FILE", "Write each value, its expected one and its band."),
    metrics: Path | None = _option("FILE", "Keep a .prom file for node_exporter to collect."),
    as_json: bool = _option("--json", "Print events and the summary as JSON Lines."),
    timeout: str | None = _option("DURATION", "Raise an event when a feed is silent this long."),
    warmup: str | None = _teaching("LENGTH", "The normal start: rows (500), or a time such as 7d."),
    healthy: Texts = _teaching("START..END", "Learn this period as normal."),
    exclude: Texts = _teaching("START..END", "Leave this period out."),
    running: str | None = _teaching("CONDITION", "Use only rows where, say, 'Current>0.5'."),
    incidents: Path | None = _teaching("FILE", "Test against a CSV of start, end, name, sensors."),
    accept: bool = _teaching("--accept", "On resuming, take the open event as normal."),
    accept_after: str | None = _teaching("LENGTH", "Do so once an alarm has lasted this long."),
    rebaseline: bool = _teaching("--rebaseline", "On resuming, start afresh with a new warm-up."),
    sensitivity: float | None = _tuning("FACTOR", _SENSITIVITY),
    min_duration: str | None = _tuning("LENGTH", "How long a fault must last to raise an alarm."),
    angles: Texts = _tuning("NAMES", "Sensors that wrap at 360."),
    lags: str | None = _tuning("LENGTH", "Earlier rows that predict one. By default 1 or 2."),
    adapt: bool | None = _tuning("--adapt/--no-adapt", "Whether to learn after the warm-up."),
    **given: Any,
) -> None:
    """Say when a plant leaves normal operation, and which sensors to look at."""
    from streampca import plant
    from streampca.cli import table_output
    from streampca.cli.monitor.outputs import Outputs
    from streampca.cli.monitor.printer import Printer
    from streampca.cli.monitor.run import Run
    from streampca.streams.tables import duration

    options = reading.table_options(given)
    options |= {"healthy": healthy or (), "exclude": exclude or ()}
    kept = {name: context.params[name] for name in _KEPT_IN_THE_STATE}
    kept |= {name: options.pop(name) for name in ("missing", "timezone")}
    try:
        fleet, patience = plant.Fleet(**kept), None if timeout is None else duration(timeout)
        plant.periods.Periods([*options["healthy"], *options["exclude"]])
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    sources = [*data, *([str(incidents)] if incidents else [])]
    paths = {"--state": state, "--out": out, "--report": report}
    paths |= {"--sensors-out": sensors_out, "--metrics": metrics}
    table_output.check_outputs(sources, paths)
    table_output.check_standard_output(sources)

    with plant.locked(state, LOCK_SECONDS) if state else nullcontext():
        if state and state.exists():
            fleet = plant.Fleet.load(state)
        elif accept:
            raise ValueError("--accept needs the --state of an earlier run; see --accept-after")
        elif state:
            plant.requests.discard(plant.requests.files(state))  # their events are gone
        fleet.set_options(peers=peers, **kept)
        backtest = None
        if incidents:
            known = plant.read_incidents(incidents, fleet.group, warn=reading.warn)
            (backtest := plant.Backtest(fleet, known)).add([])  # which checks them
        printer = Printer(fleet, as_json, given["guesses"])
        run = Run(fleet, Outputs(fleet, paths), printer, backtest, patience)
        change = fleet.rebaseline if rebaseline else fleet.accept if accept else None
        raise typer.Exit(run.watch(data, options, change if fleet.assets else None))


def events(state: State, as_json: bool = _option("--json", "Print a JSON object a line.")) -> None:
    """List a monitor's events with their answers, the open ones first."""
    from streampca.cli.monitor.printer import Printer
    from streampca.plant import Fleet

    (printer := Printer(Fleet.load(state), as_json)).events()
    if printer.failure:
        raise OSError(printer.failure)


def answer(
    state: State,
    event: Annotated[str, typer.Argument(metavar="ID", help="As `streampca events` gives it.")],
    verdict: Annotated[str, typer.Argument(metavar="normal|seen|fault|undo", help=_VERDICTS)],
    note: Annotated[str, typer.Option(metavar="TEXT", help="Kept with the answer.")] = "",
) -> None:
    """Answer an event. A running monitor takes the answer within seconds."""
    _request(state, "answer", id=event, verdict=verdict, note=note)


def set_options(
    state: State,
    asset: str | None = _option("NAME", "Change only this asset."),
    sensitivity: float | None = _option("FACTOR", _SENSITIVITY),
    mute: Texts = _option("NAMES", "Stop watching these."),
    unmute: Texts = _option("NAMES", "Watch these again."),
    rebaseline: bool = _option("--rebaseline", "Start a new warm-up, as after a repair."),
) -> None:
    """Change a monitor's sensitivity, mute sensors, or start a new baseline."""
    if sensitivity is None and not (mute or unmute or rebaseline):
        raise typer.BadParameter("give --sensitivity, --mute, --unmute or --rebaseline")
    sensors = {"mute": mute or [], "unmute": unmute or []}
    _request(state, "set", asset=asset, sensitivity=sensitivity, rebaseline=rebaseline, **sensors)


def _request(state: Path, verb: str, **arguments: Any) -> None:
    from streampca.cli.table_output import prepare_stdout
    from streampca.plant import request
    from streampca.streams.tables.cells import tidy

    prepare_stdout()
    print(tidy(request(state, verb, **arguments)))
