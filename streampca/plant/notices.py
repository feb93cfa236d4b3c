"""What a fleet announces, and the names that an event has in JSON and in a state file."""

import math
from typing import Any, NamedTuple

from streampca.core.record import Fields, Record
from streampca.monitor import Event

EXCURSIONS = ("alarm", "drift")  # the plant is away from normal
SENSOR_FAULTS = ("stuck", "lost")
FEED_FAULTS = ("silence", "skipping")
ASSET_KINDS = EXCURSIONS + SENSOR_FAULTS
OUTCOMES = {
    None: "and this is still open",
    "recovered": "and then it cleared",
    "superseded": "until a further fault came on top",
    "accepted": "until it was accepted as normal",
    "drifting": "and then it went on as drift",
    "muted": "until it was muted",
}

_WORTH_NAMING = 0.25  # of the blame
_SCALARS = "id kind asset start_time end_time outcome peak"
_LISTS = "sensors shares deviations expected onset_sensors onset_shares onset_deviations"
_SAVED_ONLY = "start end peak_row reported start_instant end_instant"


class Mark(NamedTuple):
    """A notice of one row, where an event spans many.

    Attributes:
        kind: "ready" at a warm-up's last row, "baseline" for a doubt about that warm-up, "warmup"
            when a new one begins, "gap" after one, or "clock" where the clock was set back.
        seconds: The length of a gap, if it is known, or how far the clock went back.
        text: For a doubt, what is wrong and what would help.
    """

    kind: str
    asset: str | None
    row: int
    time: str
    seconds: float | None = None
    text: str = ""


Notice = Event | Mark


def event_id(asset: str | None, kind: str, start: int, sensors: tuple[str, ...] = ()) -> str:
    """Made of what defines the event, so that reading the same rows again gives the same."""
    sensor = sensors[:1] if kind in SENSOR_FAULTS else ()
    return "/".join([*([] if asset is None else [asset]), kind, *sensor, str(start + 1)])


def n_leaders(shares: tuple[float, ...]) -> int:
    """How many of an event's sensors bear enough of the blame to be named: at least the first."""
    return 1 + sum(share >= _WORTH_NAMING for share in shares[1:])


def json_fields(notice: Notice) -> dict[str, Any]:
    """A notice as `--json` prints it."""
    if isinstance(notice, Mark):
        fields = {
            "event": notice.kind,
            "row": notice.row,
            "time": notice.time,
            "asset": notice.asset,
        }
        if notice.kind in ("gap", "clock"):
            return fields | {"seconds": notice.seconds}
        return fields | {"text": notice.text} if notice.text else fields
    names = f"{_SCALARS} start_row end_row {_LISTS} directions".split()
    return {
        "event": "start" if notice.end is None else "end",
        **{name: getattr(notice, name) for name in names},
        "expected": [None if math.isnan(value) else value for value in notice.expected],
    }


def event_record(event: Event) -> Record:
    record = {name: getattr(event, name) for name in f"{_SCALARS} {_SAVED_ONLY}".split()}
    return record | {name: list(getattr(event, name)) for name in _LISTS.split()}


def restored_event(saved: Fields, kinds: tuple[str, ...], assets: list[str | None]) -> Event:
    kind, has_ended = saved.choice("kind", kinds), saved.has("end")
    sensors = saved.texts("sensors", 1 if kind in SENSOR_FAULTS else None)
    onset_sensors = saved.texts("onset_sensors")
    agrees = saved.has("end_time") == saved.has("end_instant") == has_ended
    saved.require(agrees, "end", "must go with end_time and end_instant")
    return Event(
        id=saved.value("id", str),
        kind=kind,
        asset=saved.choice("asset", assets),
        outcome=saved.choice("outcome", OUTCOMES),
        start=saved.integer("start", -1),  # a feed may be silent before its first row
        start_time=saved.value("start_time", str),
        start_instant=saved.number("start_instant"),
        end=saved.integer("end", -1) if has_ended else None,
        end_time=saved.value("end_time", str) if has_ended else None,
        end_instant=saved.number("end_instant") if has_ended else None,
        peak=saved.number("peak"),
        peak_row=saved.integer("peak_row"),
        reported=saved.integer("reported"),
        sensors=tuple(sensors),
        shares=tuple(saved.numbers("shares", len(sensors))),
        deviations=tuple(saved.numbers("deviations", len(sensors))),
        expected=tuple(saved.numbers("expected", len(sensors), missing=True)),
        onset_sensors=tuple(onset_sensors),
        onset_shares=tuple(saved.numbers("onset_shares", len(onset_sensors))),
        onset_deviations=tuple(saved.numbers("onset_deviations", len(onset_sensors))),
    )
