"""The options that a fleet keeps, with durations turned into rows once the step is known."""

from collections.abc import Callable, Sequence
from typing import Any

from streampca.core.record import Record
from streampca.monitor import Monitor
from streampca.streams.tables import Finder, Options, TableError, duration

_READING = ("group", "running", "every", "missing", "timezone", "columns", "ignore")
_IN_ROWS = ("warmup", "lags", "accept_after", "min_duration", "half_life")
_CHANGEABLE = ("accept_after", "min_duration", "sensitivity", "half_life", "muted")
_SENSORS = ("angles", "inputs", "muted")  # given as names or wildcards


class Settings:
    """Options by where they go.

    Attributes:
        reading: Keywords of `open_table`.
        monitor: Keywords of `Monitor`.
        pending: Those that have been given since the last row, as they were given.
    """

    def __init__(self, reading: Record, monitor: Record, pending: Record) -> None:
        Monitor(**monitor)  # refuses a bad option
        self.reading: Record = {}
        self.pending: Record = {}
        self.monitor = monitor
        self.update(reading | pending)

    @property
    def has_durations(self) -> bool:
        return any(isinstance(self.pending.get(name), str) for name in _IN_ROWS)

    def sensors(self, option: str) -> list[Any]:
        """What one of the options that name sensors has been given."""
        return list((self.monitor | self.pending).get(option) or ())

    def update(self, options: Record) -> None:
        given = {name: value for name, value in options.items() if value not in (None, [], ())}
        reading = {name: given.pop(name) for name in _READING if name in given}
        checked = Options(**reading)
        names = (checked.group or "", *checked.columns, *checked.ignore)
        if not all(isinstance(name, str) for name in names):
            raise TypeError("group, columns and ignore must be names")
        if "missing" in reading:
            reading["missing"] = list(map(float, checked.missing))
        for name in _IN_ROWS:
            if isinstance(length := given.get(name), str) and length.strip().isdecimal():
                given[name] = int(length)
        given |= {name: [given[name]] for name in _SENSORS if isinstance(given.get(name), str)}
        Monitor(**_in_rows(given, 1.0))  # a bad option is refused before any row is read
        self.reading = self.reading | reading
        self.pending |= given

    def apply(self, fleet: Any, due: set[str], warn: Callable[[str], None]) -> None:
        """Pass the pending options that are `due` on to a fleet's monitors."""
        monitors = [asset.monitor for asset in fleet.assets.values()] if due else []
        step = fleet.timing.step if fleet.has_seconds else None
        options = _in_rows({name: self.pending[name] for name in due}, step)
        options |= {name: sensors_like(fleet.names, options[name]) for name in due & {*_SENSORS}}
        for name in [name for name in options if monitors and name not in _CHANGEABLE]:
            kept = self.monitor.get(name, getattr(monitors[0], name))
            kept = getattr(monitors[0], f"{name}_", None) if kept is None else kept
            if (value := options.pop(name)) != kept:
                started = f"the state was started with {name}={kept}, which stays"
                warn(f"{started}; {value} needs a new state")
        for monitor in monitors:
            monitor.set_options(**options)
        self.monitor |= options
        self.pending = {name: value for name, value in self.pending.items() if name not in due}


def sensors_like(names: list[str], patterns: Sequence[str | int]) -> list[str]:
    """The sensors for some names, wildcards or column numbers."""
    patterns = [patterns] if isinstance(patterns, str) else patterns
    return Finder(names).matching([p if isinstance(p, str) else f"column{p + 1}" for p in patterns])


def _in_rows(options: Record, step: float | None) -> Record:
    seconds = {n: duration(options[n]) for n in _IN_ROWS if isinstance(options.get(n), str)}
    if seconds and not step:
        raise TableError("a duration needs a table with times; give a number of rows instead")
    return options | {name: max(round(each / (step or 1)), 1) for name, each in seconds.items()}
