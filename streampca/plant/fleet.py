"""A monitor for each asset of a table, with one state. A plant watched as one is a fleet of one."""

import copy
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import streampca
from streampca.core import storage
from streampca.core.record import Fields, Record
from streampca.monitor import Monitor
from streampca.plant import state
from streampca.plant.asset import Asset
from streampca.plant.entries import Entry, Notice
from streampca.plant.lessons import Lessons
from streampca.plant.news import News, news_of
from streampca.plant.periods import Periods
from streampca.plant.settings import Settings
from streampca.streams.tables import Block, Bookmark, Table, cells, open_table
from streampca.streams.tables.columns import column_names
from streampca.streams.tables.guesses import Timing
from streampca.streams.tables.rows import groups
from streampca.streams.tables.timing.dates import redating

_ROWS_FOR_A_STEP = 10  # of a live feed, before a duration is turned into rows
_USUAL_WARMUP = 500  # rows; fewer healthy ones are a warm-up too, if the monitor can do with them
_MOST_ASSETS = 100_000


class Fleet:
    """Watches tables as `streampca monitor` does.

    Args:
        group: The column of asset names, or None for one monitor.
        **options: Those of `Monitor`, where `warmup`, `accept_after`, `min_duration` and
            `half_life` may be durations such as "7d". Also `running`, `every`, `missing` and
            `timezone` of `open_table`. The state keeps them all.

    Attributes:
        assets: Each one's monitor and journal, by name. Without `group`, the one name is None.
        names: The sensors.
        taught: The healthy periods that have been learned.
        silences: The latest spells in which the feed or an asset sent nothing.

    Examples:
        >>> import tempfile
        >>> import numpy as np
        >>> from streampca.plant import Fleet
        >>> rows = np.random.default_rng(0).normal(size=(1400, 3))
        >>> rows[:, 0] = np.arange(1400) % 2 + 1
        >>> rows[1201::2, 2] += 12
        >>> fleet = Fleet(group="pump")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savetxt(f"{folder}/a.csv", rows, "%g", ",", header="pump,flow,current")
        ...     for news in fleet.watch(f"{folder}/a.csv"):
        ...         pass
        >>> alarm = fleet.open_entries()[0]
        >>> alarm.asset, alarm.start_row, alarm.sensors[0]
        ('2', 601, 'current')
    """

    def __init__(self, group: str | None = None, **options: Any) -> None:
        self.settings = Settings()
        self.assets: dict[str | None, Asset] = {}
        self.names: list[str] = []
        self.units: dict[str, str] = {}
        self.timing = Timing()
        self.silences: list[Entry] = []
        self._codes: dict[str, list[float]] = {}
        self.taught: list[str] = []
        self._is_provisional = False
        self._table: Table | None = None
        self._excluded = Periods()
        self._last_undated: str | None = None  # rows without dates cannot be skipped as seen
        self._warn: Callable[[str], None] = warnings.warn
        self._lessons: Lessons | None = None
        self._held: list[Block] = []
        self._untold: list[Notice] = []
        self.set_options(group=group, **options)

    @property
    def group(self) -> str | None:
        return self.settings.reading.get("group")

    @property
    def n_rows(self) -> int:
        """The rows observed, of all assets."""
        return sum(asset.journal.n_rows for asset in self.assets.values())

    def set_options(self, **options: Any) -> None:
        """Change options, from the next row on. Those that are None stay as they are."""
        if options.get("group") and None in self.assets:
            raise ValueError("this state is one monitor's; --group needs a new state")
        self.settings.update(options)

    def watch(self, path: Any, **options: Any) -> Iterator[News]:
        """Observe a table to its end. The arguments are those of `open`."""
        with self.open(path, **options) as table:
            for block in table:
                yield from self.observe(block)
            yield from self.finish()

    @contextmanager
    def open(
        self, path: Any, *, healthy: Sequence[str] = (), exclude: Sequence[str] = (), **options: Any
    ) -> Iterator[Table]:
        """Open a table where this fleet left off. Pass its blocks to `observe`, then `finish`.

        Args:
            path: As for `open_table`.
            healthy: Periods, as "START..END", to learn as normal before any row is scored.
            exclude: Periods to leave out.
            **options: Any others of `open_table`.
        """
        self._excluded = Periods(exclude)
        last = (
            None
            if self.timing.kind == "dates" or None not in self.assets
            else self.assets[None].last
        )
        self._last_undated = last.time if last and last.time else None
        untaught = Periods([text for text in healthy if text not in self.taught])
        self._lessons = Lessons(untaught, self._excluded) if untaught.texts else None
        options = self.settings.reading | {k: v for k, v in options.items() if v is not None}
        options |= {"expected": self.names or None, "angles": self.settings.angles}
        self._warn = options.get("warn", warnings.warn)
        paths = [path] if isinstance(path, str | os.PathLike) else path
        with open_table(path, after=self._bookmark(), **options) as self._table:
            # A file's healthy rows are fetched first, even those that an earlier run has seen.
            if (lessons := self._lessons) and all(map(os.path.isfile, paths)):
                start = self._bookmark(from_the_start=True)
                with open_table(path, after=start, **options | {"warn": lambda _: None}) as again:
                    for block in again:
                        self._gather(lessons, block, again)
                    self._teach(lessons, again)
            yield self._table

    def observe(self, block: Block) -> Iterator[News]:
        """Take a block of the open table. It may be held back until its options can be met."""
        table = self._table
        assert table is not None, "open a table first"
        if lessons := self._lessons:
            self._gather(lessons, block, table)
            if lessons.is_over:
                self._teach(lessons, table)
        self._held.append(block)
        awaits_lessons = self._lessons and not any(m.ready_ for m in self._monitors())
        if not (awaits_lessons or self._awaits_step(table)):
            yield from self._release(table)

    def _awaits_step(self, table: Table) -> bool:
        """Whether a duration cannot be turned into rows yet."""
        if not self.settings.has_durations or table.guesses.timing.kind is None:
            return False
        is_early = table.live and not self.assets and table.n_rows < _ROWS_FOR_A_STEP
        return is_early or not table.guesses.timing.step

    def finish(self) -> Iterator[News]:
        """Observe what was held back, now that no more rows will come."""
        if table := self._table:
            if self._lessons and (self._held or self.assets):
                self._teach(self._lessons, table)
            yield from self._release(table)

    def accept(self) -> list[Notice]:
        """Take each asset's present state as one more normal one. Returns the ends of events."""
        return [notice for asset in self.assets.values() for notice in asset.accept()]

    def rebaseline(self) -> list[Notice]:
        """Start each asset afresh, with a new warm-up."""
        return [notice for asset in self.assets.values() for notice in asset.rebaseline()]

    def open_entries(self) -> list[Entry]:
        """The events that are open now."""
        silences = [entry for entry in self.silences if entry.end_row is None]
        return [e for asset in self.assets.values() for e in asset.open_entries()] + silences

    def part(self, names: Iterable[str | None]) -> Self:
        """A fleet of some of these assets, which it shares, with the same options."""
        part = type(self)()
        part._restore(Fields(copy.deepcopy(self._record())))
        part.names, part.assets = list(self.names), {name: self.assets[name] for name in names}
        return part

    def merge(self, other: Self) -> None:
        """Take over the assets of a `part` that has gone on, in place of any of the same names."""
        if other.assets:
            if self.names and self.names != other.names:
                raise ValueError("the fleets have different sensors")
            codes, silences = self._codes | other._codes, self.silences
            self._restore(Fields(other._record()))
            self.names, self._codes, self.silences = other.names, codes, silences
            self.assets |= other.assets

    def _bookmark(self, from_the_start: bool = False) -> Bookmark:
        lasts = {name or "": asset.last for name, asset in self.assets.items() if asset.last}
        timing = Timing.restored(self.timing.record() | {"is_provisional": self._is_provisional})
        return Bookmark(timing, self._codes, {} if from_the_start else lasts)

    def _places(self, block: Block) -> Iterator[tuple[str | None, NDArray[np.intp]]]:
        everything = np.arange(len(block.values))
        if self.group is None:
            yield None, everything
            return
        numbers = {name: number for number, name in enumerate(dict.fromkeys(block.assets))}
        names = list(numbers)
        for number, index in groups(np.array([numbers[name] for name in block.assets])):
            yield names[number], everything[index]

    def _prepare(self, table: Table) -> None:
        """Take from the table what its rows have shown of it."""
        guesses = table.guesses
        self.names, self.timing, self._codes = list(table.names), guesses.timing, guesses.codes
        self.units |= guesses.units
        self._excluded.read(self.timing)
        self.settings.apply(self.names, self.timing, self._monitors(), self._warn)

    def _monitors(self) -> Iterable[Monitor]:
        return (asset.monitor for asset in self.assets.values())

    def _asset(self, name: str | None, **options: Any) -> Asset:
        if name not in self.assets:
            if len(self.assets) == _MOST_ASSETS:
                raise ValueError(f"column {self.group} names more than {_MOST_ASSETS:,} assets")
            options = self.settings.monitor | options
            self.assets[name] = Asset(name, Monitor(feature_names=self.names, **options))
        return self.assets[name]

    def _gather(self, lessons: Lessons, block: Block, table: Table) -> None:
        for periods in (lessons.healthy, self._excluded):
            periods.read(table.guesses.timing)
        for name, places in self._places(block):
            lessons.add(name, block, places)

    def _teach(self, lessons: Lessons, table: Table) -> None:
        texts, self._lessons = lessons.healthy.texts, None
        for text, n_rows in zip(texts, lessons.counts.tolist(), strict=True):
            if not n_rows and not table.live:
                raise ValueError(f"the healthy period {cells.quoted(text)} holds no row to learn")
        self._prepare(table)
        for name, rows in lessons.taken(len(self.names)):
            n_rows = int(np.isfinite(rows).any(axis=1).sum())
            is_short = name not in self.assets and "warmup" not in self.settings.monitor
            asset = self._asset(
                name, **{"warmup": min(n_rows, _USUAL_WARMUP)} if is_short and n_rows else {}
            )
            self._untold += asset.teach(rows)
            if not asset.monitor.ready_:
                self._warn(
                    f"{name or 'the plant'} has only {n_rows:,} healthy rows, so the first rows "
                    f"that follow make up its warm-up of {asset.monitor.warmup_:,}"
                )
        self.taught += texts

    def _release(self, table: Table) -> Iterator[News]:
        if self._untold:
            untold, self._untold = self._untold, []
            yield News(untold)
        while self._held:
            self._prepare(table)
            yield self._observe(self._held.pop(0))

    def _observe(self, block: Block) -> News:
        if self._is_provisional and not block.is_provisional:
            for asset in self.assets.values():
                asset.shift(redating(asset.last.time, self.timing.dates) if asset.last else 0.0)
        self._is_provisional = block.is_provisional
        if self._last_undated in block.times:
            time, self._last_undated = self._last_undated, None
            self._warn(f"the last run ended at {time!r} too; rows up to here may have come twice")
        scored, notices, is_dated = [], [], self.timing.kind == "dates"
        for name, places in self._places(block):
            its = self._asset(name).observe(block, places, self.names, self._excluded, is_dated)
            scored += its[0]
            notices += its[1]
        notices.sort(key=lambda pair: pair[0])
        return news_of(block, scored, [notice for _, notice in notices])

    def save(self, path: storage.FilePath) -> None:
        """Write the state. That of one monitor also opens as a `Monitor`, with `streampca.load`."""
        if asset := self.assets.get(None):
            metadata = asset.monitor.metadata
            asset.monitor.metadata = metadata | {"journal": asset.record(), "plant": self._record()}
            try:
                asset.monitor.save(path)
            finally:
                asset.monitor.metadata = metadata
        else:
            storage.write(path, "Fleet", self.to_record())

    @classmethod
    def load(cls, path: storage.FilePath) -> Self:
        """The fleet in a state file, or one round any saved `Monitor`."""
        model = streampca.load(path)
        if isinstance(model, cls):
            return model
        if not isinstance(model, Monitor):
            raise ValueError(f"{path} holds a {type(model).__name__}, not a monitor's state")
        try:
            return cls._round(model)
        except (ValueError, TypeError, KeyError) as error:
            raise streampca.ModelFileError(f"{path} has a damaged journal: {error}") from error

    @classmethod
    def _round(cls, monitor: Monitor) -> Self:
        fleet, metadata = cls(), monitor.metadata
        if "plant" in metadata:
            fleet._restore(Fields(metadata.pop("plant")))
            fleet.assets[None] = Asset.restored(None, monitor, Fields(metadata.pop("journal")))
        else:
            fleet.assets[None] = Asset(None, monitor)
        fleet.names = column_names(monitor)
        fleet.settings.monitor = {
            k: v for k, v in monitor.get_options().items() if k != "feature_names"
        }
        return fleet

    def _record(self) -> Record:
        return {
            "settings": self.settings.record(),
            "units": self.units,
            "timing": self._bookmark(from_the_start=True).timing.record(),
            "codes": {name: list(codes) for name, codes in list(self._codes.items())},
            "taught": self.taught,
            "silences": [entry.record() for entry in self.silences],
        }

    def _restore(self, saved: Fields) -> None:
        self.settings = Settings(**saved.value("settings", dict))
        self.units, self._codes = saved.value("units", dict), saved.value("codes", dict)
        self.timing = Timing.restored(saved.value("timing", dict))
        self._is_provisional, self.taught = self.timing.is_provisional, saved.value("taught", list)
        self.silences = [Entry(**fields) for fields in saved.value("silences", list)]

    def to_record(self) -> Record:
        assets = [
            {
                "name": name,
                **state.packed({"monitor": a.monitor.to_record(), "journal": a.record()}),
            }
            for name, a in self.assets.items()
        ]
        return {"names": self.names, "assets": assets, **self._record()}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        fleet, saved = cls(), Fields(record)
        fleet._restore(saved)
        fleet.names = saved.value("names", list)
        for part in saved.parts("assets"):
            name, whole = part.value("name"), state.unpacked(part)
            monitor = Monitor.from_record(whole["monitor"])
            fleet.assets[name] = Asset.restored(name, monitor, Fields(whole["journal"]))
        saved.close()
        return fleet

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_record, (self.to_record(),)
