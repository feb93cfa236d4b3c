"""What is announced: the start or end of an event, a gap, a warm-up."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streampca.core.record import Record
from streampca.monitor.events import direction


@dataclass
class Entry:
    """An event in the table's terms. Rows count from 1, and the end is None while it is open.

    Attributes:
        id: The same at its start and its end and after a restart, and unique within a fleet.
        kind: One of a monitor's kinds, or "silence".
        asset: None without assets, or for the silence of the whole feed.
        start_instant: As in `Block.instants`, or the row's number if the table has no times.

    The others are those of `streampca.monitor.Event`.
    """

    id: str
    kind: str
    asset: str | None
    start_row: int
    start_time: str
    start_instant: float
    end_row: int | None = None
    end_time: str | None = None
    end_instant: float | None = None
    outcome: str | None = None
    peak: float = 0.0
    sensors: list[str] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)
    deviations: list[float] = field(default_factory=list)
    onset_sensors: list[str] = field(default_factory=list)
    onset_shares: list[float] = field(default_factory=list)
    onset_deviations: list[float] = field(default_factory=list)

    def record(self) -> Record:
        return dict(vars(self))

    def fields(self) -> dict[str, Any]:
        """As JSON has it."""
        fields = {name: value for name, value in vars(self).items() if "instant" not in name}
        return fields | {"directions": list(map(direction, self.deviations))}

    def shift(self, seconds: float) -> None:
        self.start_instant += seconds
        if self.end_instant is not None:
            self.end_instant += seconds


def event_id(asset: str | None, kind: str, start_row: int, sensors: list[str]) -> str:
    """Made of what defines the event, so that reading the same rows again gives the same."""
    sensor = sensors[:1] if kind in ("stuck", "lost") else []
    return "/".join([*([] if asset is None else [asset]), kind, *sensor, str(start_row)])


class Mark(NamedTuple):
    """A row at which something turns.

    Attributes:
        kind: "ready" at a warm-up's last row, "warmup" when a new one begins, or "gap" after one.
        seconds: For a gap, the time since the row before, if it is known.
    """

    kind: str
    asset: str | None
    row: int
    time: str
    seconds: float | None = None

    def fields(self) -> dict[str, Any]:
        length = {"seconds": self.seconds} if self.kind == "gap" else {}
        return {"row": self.row, "time": self.time, "asset": self.asset, **length}


Notice = Entry | Mark
