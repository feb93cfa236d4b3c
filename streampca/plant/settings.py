"""The options that a fleet keeps, with durations turned into rows once the step is known."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from streampca.core.record import Fields, Record
from streampca.monitor import Monitor
from streampca.streams.tables import Options
from streampca.streams.tables.columns import Finder
from streampca.streams.tables.guesses import Timing
from streampca.streams.tables.timing.durations import duration

_READING = ("group", "running", "every", "missing", "timezone", "columns", "ignore")
_IN_ROWS = ("warmup", "lags", "accept_after", "min_duration", "half_life")
_CHANGEABLE = ("accept_after", "min_duration", "sensitivity", "half_life", "muted")
_SENSORS = ("angles", "inputs", "muted")  # given as names or wildcards


@dataclass
class Settings:
    """Options by where they go.

    Attributes:
        reading: Keywords of `open_table`.
        monitor: Keywords of `Monitor`.
        pending: Those that have been given since the last row, as they were given.
    """

    reading: dict[str, Any] = field(default_factory=dict)
    monitor: dict[str, Any] = field(default_factory=dict)
    pending: dict[str, Any] = field(default_factory=dict)

    @property
    def has_durations(self) -> bool:
        return any(isinstance(self.pending.get(name), str) for name in _IN_ROWS)

    @property
    def angles(self) -> list[str]:
        patterns = self.pending.get("angles") or self.monitor.get("angles") or ()
        return [pattern for pattern in patterns if isinstance(pattern, str)]

    def sensors(self, names: list[str], *options: str) -> list[str]:
        """The sensors that these options name."""
        given = self.monitor | self.pending
        return [name for option in options for name in sensors_like(names, given.get(option) or ())]

    def update(self, options: dict[str, Any]) -> None:
        given = {name: value for name, value in options.items() if value not in (None, [], ())}
        reading = {name: given.pop(name) for name in _READING if name in given}
        checked = Options(**reading)
        if not all(
            isinstance(x, str) for x in (checked.group or "", *checked.columns, *checked.ignore)
        ):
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

    def apply(
        self,
        names: list[str],
        timing: Timing,
        monitors: Iterable[Monitor],
        warn: Callable[[str], None],
    ) -> None:
        """Pass the pending options on to the monitors, as far as they can still take them."""
        if not self.pending:
            return
        if self.has_durations and (not timing.step or timing.kind == "numbers"):
            raise ValueError("a duration needs a table with times; give a number of rows instead")
        options, monitors = _in_rows(self.pending, timing.step or 1.0), list(monitors)
        options |= {name: self.sensors(names, name) for name in options.keys() & _SENSORS}
        for name in [name for name in options if monitors and name not in _CHANGEABLE]:
            kept = self.monitor.get(name, getattr(monitors[0], name))
            kept = getattr(monitors[0], f"{name}_", None) if kept is None else kept
            if (value := options.pop(name)) != kept:
                warn(
                    f"the state was started with {name}={kept}, which stays; "
                    f"{value} needs a new state"
                )
        for monitor in monitors:
            monitor.set_options(**options)
        self.monitor |= options
        self.pending = {}

    def apply_now(
        self, options: Sequence[str], names: list[str], monitors: Iterable[Monitor]
    ) -> None:
        """Pass on these of the pending options, which must need no table."""
        due = Settings(pending={n: self.pending.pop(n) for n in options if n in self.pending})
        due.apply(names, Timing(), monitors, warnings.warn)
        self.monitor |= due.monitor

    def record(self) -> Record:
        return {"reading": self.reading, "monitor": self.monitor, "pending": self.pending}

    @classmethod
    def restored(cls, saved: Fields) -> Self:
        settings = cls(monitor=dict(saved.value("monitor", dict)))
        Monitor(**settings.monitor)
        settings.update(saved.value("reading", dict) | saved.value("pending", dict))
        return settings


def sensors_like(names: list[str], patterns: Sequence[str | int]) -> list[str]:
    """The sensors for some names, wildcards or column numbers."""
    patterns = [patterns] if isinstance(patterns, str) else patterns
    texts = [p if isinstance(p, str) else f"column{p + 1}" for p in patterns]
    return Finder(names).matching(texts)


def _in_rows(options: dict[str, Any], step: float) -> dict[str, Any]:
    durations = (name for name in _IN_ROWS if isinstance(options.get(name), str))
    return options | {name: max(round(duration(options[name]) / step), 1) for name in durations}
