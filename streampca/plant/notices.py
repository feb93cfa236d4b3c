"""What a fleet gives back: notices of events and of single rows, and the scores of its rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streampca.core.arrays import Floats
from streampca.monitor import Event, Readings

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
_JSON_FIELDS = (
    "id kind asset start_time end_time outcome peak start_row end_row sensors shares deviations "
    "expected onset_sensors onset_shares onset_deviations directions"
)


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


class Results(NamedTuple):
    """The notices, and the rows that were observed.

    Attributes:
        notices: Starts and ends of events, gaps and warm-ups, in the order of the rows.
        times: The time of each row, as the table gave it.
        assets: Its asset, in a fleet.
        rows: Its number among its asset's, from 1.
        readings: Its reading, if there are any rows.
        sensors: Its (4, n_sensors) values, expected values, and low and high ends of the band.
    """

    notices: list[Notice]
    times: Sequence[str] = ()
    assets: Sequence[str] = ()
    rows: Sequence[int] = ()
    readings: Readings | None = None
    sensors: Floats = np.empty((0, 4, 0))


class Reply(NamedTuple):
    """What a change did: in a sentence or two, and as the notices that it caused."""

    text: str
    notices: list[Notice]


def event_id(asset: str | None, kind: str, start: int, sensors: tuple[str, ...] = ()) -> str:
    """Made of what defines the event, so that reading the same rows again gives the same."""
    sensor = sensors[:1] if kind in SENSOR_FAULTS else ()
    return "/".join([*([] if asset is None else [asset]), kind, *sensor, str(start + 1)])


def leaders(sensors: tuple[str, ...], shares: tuple[float, ...]) -> tuple[str, ...]:
    """Those of an event's sensors that bear enough of the blame to be named: at least the first."""
    return sensors[: 1 + sum(share >= _WORTH_NAMING for share in shares[1:])]


def json_fields(notice: Notice) -> dict[str, Any]:
    """A notice as `--json` prints it."""
    if isinstance(notice, Mark):
        names = ["row", "time", "asset"] + ["text"] * bool(notice.text)
        names += ["seconds"] if notice.kind in ("gap", "clock") else []
        return {"event": notice.kind} | {name: getattr(notice, name) for name in names}
    return {
        "event": "start" if notice.end is None else "end",
        **{name: getattr(notice, name) for name in _JSON_FIELDS.split()},
        "expected": [None if math.isnan(value) else value for value in notice.expected],
    }
