"""All that was decided about a table, in one value."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.record import Fields
from streampca.streams.tables.cells import listed, spelt_duration

JSON, ARRAY = "JSON Lines", "NumPy array"
UNKNOWN = "\0"  # the decimal mark, while all numbers have been whole
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_SAVED_TIMING = ("kind", "dates", "is_provisional", "is_zoned", "clock_changes", "step", "tick")
_SAVED_GRID = ("step", "slack", "averages", "silence", "holds", "hold")


@dataclass
class Dialect:
    """How one file is written. Lines count from 1, and 0 is none."""

    file: str
    format: str
    encoding: str = ""
    separator: str = ""
    header_line: int = 0
    first_line: int = 0
    names: list[str] = field(default_factory=list)  # "" where there is none; JSON may append some
    units: Sequence[str] = ()
    width: int = 0  # the cells of a line, with any empty ones at its end
    key_names: Collection[str] = ()  # columns that hold names, even if those are digits
    decimal: str = UNKNOWN  # the mark that most of its numbers have
    text_columns: Collection[int] = ()  # once their roles are known; polars converts the others

    def __str__(self) -> str:
        parts = [
            self.format,
            self.format != "workbook" and self.encoding,
            self.format == "text" and _SEPARATORS.get(self.separator, repr(self.separator)),
            self.separator and self.decimal != UNKNOWN and f"decimal mark {self.decimal}",
            self.header_line and f"names on line {self.header_line}",
            self.first_line and f"rows from line {self.first_line}",
        ]
        return f"{self.file}: {', '.join(part for part in parts if isinstance(part, str) and part)}"


@dataclass
class Grid:
    """Evenly spaced times for uneven readings. All lengths are in seconds."""

    step: float
    slack: float  # a row takes the readings up to this long after its time
    averages: bool  # whether a row is instead the mean of the step that starts at its time
    silence: float  # with no reading for longer than this, there is a gap and no rows
    holds: dict[str, float]  # how long each sensor's value is held
    hold: float  # the same for a sensor that was seen too seldom to tell


@dataclass
class Timing:
    """How the times are read."""

    kind: str | None = None  # dates, clock (times of day), elapsed (a known unit) or numbers
    dates: str | None = None  # the order of dates such as 01/02/2025, once it is settled
    is_provisional: bool = False  # whether they are day-first until one shows otherwise
    is_zoned: bool = False  # whether the times say their offset from UTC, or a zone was given
    clock_changes: list[list[float]] = field(default_factory=list)  # as [wall time, shift]
    step: float | None = None  # the usual seconds between rows
    tick: float | None = None  # and between distinct times, which is more if rows share them
    grid: Grid | None = None

    def record(self) -> dict[str, Any]:
        grid = self.grid and {name: getattr(self.grid, name) for name in _SAVED_GRID}
        return {name: getattr(self, name) for name in _SAVED_TIMING} | {"grid": grid}

    @classmethod
    def restored(cls, saved: Fields) -> Self:
        timing = cls(
            saved.choice("kind", ("dates", "clock", "elapsed", "numbers", None)),
            saved.choice("dates", ("day-first", "month-first", "year-first", None)),
            saved.flag("is_provisional"),
            saved.flag("is_zoned"),
            [[float(wall), float(shift)] for wall, shift in saved.value("clock_changes", list)],
            saved.number("step", 0) if saved.has("step") else None,
            saved.number("tick", 0) if saved.has("tick") else None,
        )
        if saved.has("grid"):
            grid = saved.part("grid")
            holds = {str(name): float(hold) for name, hold in grid.value("holds", dict).items()}
            silence, hold = (grid.number(name, 0, 1e16) for name in ("silence", "hold"))
            slack = grid.number("slack", 0, step := grid.number("step", 1e-12, 1e12))
            timing.grid = Grid(step, slack, grid.flag("averages"), silence, holds, hold)
        return timing


class LastRow(NamedTuple):
    """An asset's latest row."""

    time: str
    instant: float
    offset: float
    values: Floats


@dataclass
class Bookmark:
    """What a read must know to go on from an earlier one. Without assets, the one key is "".

    `gaps` are the stretches of time, as pairs of instants, in which earlier reads had no rows.
    """

    timing: Timing = field(default_factory=Timing)
    codes: dict[str, list[float]] = field(default_factory=dict)
    last_rows: dict[str, LastRow] = field(default_factory=dict)
    gaps: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    landmarks: dict[str, Floats] = field(default_factory=dict)


def with_landmarks(earlier: Floats, instants: Floats, values: Floats) -> Floats:
    """Add an asset's rows to its landmarks, and thin those out the more, the older they are.

    A landmark is a row's number, instant and values. A later read compares its rows with them,
    to tell a table that comes a second time from one whose clock was set back.
    """
    numbers = earlier[-1:, 0].sum() + 1 + np.arange(len(instants))
    new = np.column_stack([numbers, instants, values])
    marks = np.vstack([padded(earlier, (len(earlier), new.shape[1]), np.nan), new])
    rows = marks[:, 0].astype(np.int64)
    is_due = rows[-1] - rows < 32 * (rows & -rows)  # of multiples of 2^k, for 32 * 2^k rows
    is_last = np.diff(marks[:, 1], append=-np.inf) < 0  # of all, or before a clock is set back
    return marks[is_due | is_last | np.roll(is_last, 1)][-1000:]


@dataclass
class Guesses:
    """How a table is understood. Printed, it is a line for each decision."""

    dialects: list[Dialect] = field(default_factory=list)  # one for each file, member or sheet
    shape: str = "wide"  # or how readings that come one by one are told apart
    time: str | None = None  # the name of its column
    sensors: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    indices: list[str] = field(default_factory=list)  # numeric times and row counters
    text: list[str] = field(default_factory=list)  # columns or tags with words and no number
    unused: list[str] = field(default_factory=list)  # those that the model does not have
    dropped: list[str] = field(default_factory=list)  # columns of numbers that a pivot leaves out
    codes: dict[str, list[float]] = field(default_factory=dict)  # undeclared, by sensor
    timing: Timing = field(default_factory=Timing)

    def __str__(self) -> str:
        timing, units = self.timing, self.units
        time = [
            f"{self.time} ({timing.kind or 'text'})" if self.time else "none",
            timing.dates,
            timing.step and f"a row every {spelt_duration(timing.step)}",
        ]
        sensors = [f"{name} [{units[name]}]" if name in units else name for name in self.sensors]
        lines = [
            *map(str, self.dialects),
            f"Time: {', '.join(part for part in time if isinstance(part, str))}",
            f"Sensors: {listed(sensors, 200)}",
            *self.notes(),
        ]
        return "\n".join(lines)

    def notes(self) -> Iterator[str]:
        """The decisions that a user would not take for granted."""
        if self.shape != "wide":
            yield f"Pivoted: {self.shape}"
        for what, names in (
            ("Taken as time or index", self.indices),
            ("Left out as text", self.text),
            ("Left out by the pivot", self.dropped),
            ("Not in the model", self.unused),
        ):
            yield from [f"{what}: {listed(names)}"] * bool(names)
        if self.codes:
            codes = sorted({code for found in self.codes.values() for code in found})
            yield (
                f"Taken as codes for a missing value: {listed([f'{code:g}' for code in codes])}, "
                f"in {listed(list(self.codes))}"
            )
        if self.timing.is_provisional:
            yield (
                "The date could be day-first or month-first, which does not matter within one day; "
                "--dates settles it"
            )
        if self.timing.step and self.timing.tick != self.timing.step:
            n_rows = round((self.timing.tick or 0) / self.timing.step)
            yield f"About {n_rows:,} rows share each time, and are taken in the order of the table"
        if n_changes := len(self.timing.clock_changes):
            yield f"Nights on which the clock changes for daylight saving: {n_changes}"
        if grid := self.timing.grid:
            holds = [grid.holds.get(name, grid.hold) for name in self.sensors] or [grid.hold]
            spans = dict.fromkeys(map(spelt_duration, (min(holds), max(holds))))
            yield (
                f"Put on a grid of {spelt_duration(grid.step)}: each row has "
                f"{'the mean of its step' if grid.averages else 'the latest values'}, "
                f"held for at most {' to '.join(spans)}"
            )
