"""`streampca events`, `answer` and `set`: talk to a monitor's state, running or not."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

State = Annotated[Path, typer.Option(metavar="FILE", help="The state of `streampca monitor`.")]
Sensors = list[str] | None


def events(
    state: State,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object a line.")] = False,
) -> None:
    """List a monitor's events with their answers, the open ones first."""
    from streampca.cli.monitor.printers import event_line
    from streampca.cli.table_output import prepare_stdout
    from streampca.plant import Fleet, wording
    from streampca.plant.notices import json_fields

    prepare_stdout()
    fleet, heading = Fleet.load(state), None
    for event in (found := fleet.events()):
        answer = fleet.answers.standing.get(event.id)
        if as_json:
            _, verdict, note, time = answer or [None] * 4
            more = {"answer": verdict, "note": note, "answer_time": time}
            print(json.dumps(json_fields(event) | more))
            continue
        if heading != (heading := "Open" if event.end is None else "Ended"):
            print(heading)
        print(f"  {event_line(fleet, event)}")
        if answer:
            print(f"    {wording.answered(answer)}")
    if not (found or as_json):
        print("There is no event.", *wording.omissions(fleet), sep="\n")


def answer(
    state: State,
    event: Annotated[str, typer.Argument(metavar="ID", help="As `streampca events` gives it.")],
    verdict: Annotated[
        str,
        typer.Argument(
            metavar="normal|seen|fault|undo",
            help="normal teaches the event's rows to its asset, seen acknowledges it, fault keeps "
            "it from ever being learned, and undo takes the answer back.",
        ),
    ],
    note: Annotated[str, typer.Option(metavar="TEXT", help="Kept with the answer.")] = "",
) -> None:
    """Answer an event. A running monitor takes the answer within seconds."""
    _request(state, "answer", id=event, verdict=verdict, note=note)


def set_options(
    state: State,
    asset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Change only this asset.")
    ] = None,
    sensitivity: Annotated[
        float | None,
        typer.Option(metavar="FACTOR", help="Above 1 finds more, with more false alarms."),
    ] = None,
    mute: Annotated[Sensors, typer.Option(metavar="NAMES", help="Stop watching these.")] = None,
    unmute: Annotated[Sensors, typer.Option(metavar="NAMES", help="Watch these again.")] = None,
    rebaseline: Annotated[
        bool, typer.Option("--rebaseline", help="Start a new warm-up, as after a repair.")
    ] = False,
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
