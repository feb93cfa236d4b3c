"""What the user says about a table. Whatever is left unsaid is guessed."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from streampca.streams.tables.conditions import Condition
from streampca.streams.tables.guesses import Bookmark
from streampca.streams.tables.timing.daylight import time_zone
from streampca.streams.tables.timing.durations import duration


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `open_table`.

    Attributes:
        columns: Use only these columns or tags: names, lists with commas, or wildcards.
        ignore: Leave these out.
        time: The column of times. By default it is found.
        label: The column of class labels.
        group: The column of asset names.
        long: For a row a reading, the columns "TAG,VALUE" or "TAG,VALUE,QUALITY".
        expected: A model's columns, to be delivered in this order.
        takes_new: Append the sensors that are not among `expected`.
        header: The line that names the columns, or 0 for none. By default it is found.
        decimal: "." or ",". By default the numbers show it.
        encoding: By default UTF-8, UTF-16 or Windows-1252, as the bytes show.
        sheet: The sheet of a workbook. By default the largest, and all with its columns.
        missing: Numbers that stand for a missing value.
        running: A condition such as "Current>0.5", for `Block.running`.
        dates: "day-first" or "month-first". By default the dates show it.
        timezone: The zone of the plant's clock, such as "Europe/Berlin".
        every: Resample to this step: seconds, or a duration such as "1min". It implies `timed`.
        angles: Columns that wrap at 360, and so are not averaged in resampling.
        timed: Put the rows in time order, mark gaps, and put irregular rows on a grid.
        after: Where an earlier read stopped. Rows up to there are skipped. It implies `timed`.
        every_row: Deliver empty rows too, and the rows of several assets, as `transform` needs.
        row_by_row: Deliver each row of a pipe as it comes, rather than wait for its end.
        warn: Is told of each line that is skipped.
        heard: Is called whenever text has arrived, although it may complete no row.
    """

    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    time: str | None = None
    label: str | None = None
    group: str | None = None
    long: str | None = None
    expected: Sequence[str] | None = None
    takes_new: bool = False
    header: int | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: Sequence[float] = ()
    running: str | None = None
    dates: str | None = None
    timezone: str | None = None
    every: float | str | None = None
    angles: Sequence[str] = ()
    timed: bool = False
    after: Bookmark | None = None
    every_row: bool = False
    row_by_row: bool = True
    warn: Callable[[str], None] = warnings.warn
    heard: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be . or , and not {self.decimal!r}")
        if self.dates not in (None, "day-first", "month-first"):
            raise ValueError(f"dates must be day-first or month-first, not {self.dates!r}")
        checks = {"running": Condition.parse, "every": duration, "timezone": time_zone}
        for name, check in checks.items():
            if (value := getattr(self, name)) is not None:
                check(value)
        for name in ("columns", "ignore", "angles"):
            if isinstance(names := getattr(self, name), str):
                object.__setattr__(self, name, [names])
        if self.every is not None or self.after is not None:
            object.__setattr__(self, "timed", True)
