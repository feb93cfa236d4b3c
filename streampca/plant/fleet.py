"""A monitor for each asset of a table, with one state. A plant watched as one is a fleet of one."""

import copy
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

import streampca
from streampca import migration
from streampca.core import encoding, storage, trial
from streampca.core.arrays import Floats
from streampca.core.interrupts import indivisible
from streampca.core.record import Fields, Record
from streampca.monitor import Event, Monitor
from streampca.plant.asset import Asset, Places
from streampca.plant.baseline import warmup_doubts
from streampca.plant.healthy import HealthyRows
from streampca.plant.notices import EXCURSIONS, FEED_FAULTS, Notice, event_record, restored_event
from streampca.plant.periods import Periods
from streampca.plant.results import Results, in_order
from streampca.plant.settings import Settings
from streampca.streams.tables import Block, Bookmark, Table, cells, open_table
from streampca.streams.tables.columns import column_names
from streampca.streams.tables.guesses import Timing
from streampca.streams.tables.rows import groups
from streampca.streams.tables.timing.dates import redating
from streampca.streams.tables.timing.stamps import DAY

_ROWS_FOR_A_STEP = 10  # of a live feed, before a duration is turned into rows
_USUAL_WARMUP = 500  # rows; fewer healthy ones are a warm-up too, if the monitor can do with them
_MOST_ASSETS = 100_000


class Fleet:
    """Watches tables as `streampca monitor` does.

    Args:
        group: The column of asset names, or None for one monitor.
        **options: Those of `Monitor`, where `warmup`, `accept_after`, `min_duration` and
            `half_life` may be durations such as "7d". Also `running`, `every`, `missing`,
            `timezone`, `columns` and `ignore` of `open_table`. The state keeps them all.

    Attributes:
        assets: Each one's monitor and journal, by name. Without `group`, the one name is None.
        names: The sensors.
        taught: The healthy periods that have been learned.
        feed_events: The latest spells in which nothing came, or most rows were skipped.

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
        ...     for results in fleet.watch(f"{folder}/a.csv"):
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
        self.feed_events: list[Event] = []
        self._codes: dict[str, list[float]] = {}
        self.taught: list[str] = []
        self._is_provisional = False
        self._table: Table | None = None
        self._excluded = Periods()
        self._last_undated: str | None = None  # rows without dates cannot be skipped as seen
        self._warn: Callable[[str], None] = warnings.warn
        self._healthy: HealthyRows | None = None
        self._held: list[Block] = []
        self._unannounced: list[Notice] = []
        self.set_options(group=group, **options)

    @property
    def group(self) -> str | None:
        return self.settings.reading.get("group")

    @property
    def n_rows(self) -> int:
        """The rows observed, of all assets."""
        return sum(asset.journal.n_rows for asset in self.assets.values())

    @property
    def silences(self) -> list[Event]:
        """The latest spells in which the feed or an asset sent nothing."""
        return [event for event in self.feed_events if event.kind == "silence"]

    def set_options(self, **options: Any) -> None:
        """Change options, from the next row on. Those that are None stay as they are."""
        if options.get("group") and None in self.assets:
            raise ValueError("this state is one monitor's; --group needs a new state")
        self.settings.update(options)

    def watch(self, path: Any, **options: Any) -> Iterator[Results]:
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
        # This may run in a thread of its own, so it leaves the assets alone.
        self._excluded, self._held = Periods(exclude), []
        alone = self.assets.get(None) if self.timing.kind != "dates" else None
        self._last_undated = (alone.last.time or None) if alone and alone.last else None
        untaught = Periods([text for text in healthy if text not in self.taught])
        self._healthy = rows = HealthyRows(untaught, self._excluded) if untaught.texts else None
        # A column that is left out now must not be taken for a new sensor in a later run.
        self.settings.update({name: options.pop(name, None) for name in ("columns", "ignore")})
        options = self.settings.reading | {k: v for k, v in options.items() if v is not None}
        options |= {
            "expected": self.names or None,
            "angles": self.settings.angles,
            "takes_new": True,
        }
        self._warn = options.get("warn", warnings.warn)
        paths = [path] if isinstance(path, str | os.PathLike) else path
        with open_table(path, after=self._bookmark(), **options) as self._table:
            # A file's healthy rows are fetched first, even those that an earlier run has seen.
            if rows and all(map(os.path.isfile, paths)):
                start = self._bookmark(from_the_start=True)
                with open_table(path, after=start, **options | {"warn": lambda _: None}) as again:
                    for block in again:
                        self._gather(rows, block, again)
                rows.is_complete = True
            yield self._table

    def observe(self, block: Block) -> Iterator[Results]:
        """Take a block of the open table. It may be held back until its options can be met."""
        table = self._table
        assert table is not None, "open a table first"
        if rows := self._healthy:
            if not rows.is_complete:
                self._gather(rows, block, table)
            if rows.is_complete:
                self._teach(rows, table)
        self._held.append(block)
        awaits_teaching = self._healthy and not any(m.ready_ for m in self._monitors())
        if not (awaits_teaching or self._awaits_step(table)):
            yield from self._release(table)

    def _awaits_step(self, table: Table) -> bool:
        """Whether a duration cannot be turned into rows yet."""
        if not self.settings.has_durations or table.guesses.timing.kind is None:
            return False
        is_early = table.live and not self.assets and table.n_rows < _ROWS_FOR_A_STEP
        return is_early or not table.guesses.timing.step

    def finish(self) -> Iterator[Results]:
        """Observe what was held back, now that no more rows will come."""
        if table := self._table:
            if self._healthy and (self._held or self.assets):
                self._teach(self._healthy, table)
            yield from self._release(table)

    @indivisible
    def accept(self) -> list[Notice]:
        """Take the state of the one asset in alarm or adrift as normal. Returns the ends of events.

        Raises:
            ValueError: Several assets are, so their events must be answered one by one.
        """
        events = [event for event in self.open_entries() if event.kind in EXCURSIONS]
        if len(names := {event.asset for event in events}) > 1:
            raise ValueError(
                f"which event is normal? {cells.listed([e.id for e in events], 8)} are open; "
                "say it with: streampca answer --state FILE ID normal"
            )
        for name in names:
            self.assets[name].monitor.accept()
        return [notice for name in names for notice in self.assets[name].changes()]

    @indivisible
    def rebaseline(self) -> list[Notice]:
        """Start each asset afresh, with a new warm-up."""
        return [notice for asset in self.assets.values() for notice in asset.rebaseline()]

    def events(self) -> list[Event]:
        """All events that are kept: the open ones first, and in each part the latest first."""
        events = [event for asset in self.assets.values() for event in asset.events()]
        return sorted(
            events + self.feed_events, key=lambda e: (e.end is not None, -e.start_instant)
        )

    def open_entries(self) -> list[Event]:
        """The events that are open now, asset by asset."""
        of_feed = [event for event in self.feed_events if event.end is None]
        return [event for asset in self.assets.values() for event in asset.open_events()] + of_feed

    def part(self, names: Iterable[str | None]) -> Self:
        """A fleet of some of these assets, which it shares, with the same options."""
        part = type(self)()
        part.names, part.assets = list(self.names), {name: self.assets[name] for name in names}
        part._restore(Fields(copy.deepcopy(self._record()) | {"feed_events": []}))
        return part

    @indivisible
    def merge(self, other: Self) -> None:
        """Take over the assets of a `part` that has gone on, in place of any of the same names."""
        if other.assets:
            if self.names and self.names != other.names:
                raise ValueError("the fleets have different sensors")
            self.assets |= other.assets
            codes, feed_events = self._codes | other._codes, self.feed_events
            self._restore(Fields(other._record()))
            self.names, self._codes, self.feed_events = other.names, codes, feed_events

    def _bookmark(self, from_the_start: bool = False) -> Bookmark:
        timing = copy.deepcopy(self.timing)
        timing.is_provisional = self._is_provisional
        bookmark = Bookmark(timing, self._codes)
        for name, asset in () if from_the_start else self.assets.items():
            if asset.last:
                bookmark.last_rows[name or ""] = asset.last
                gaps = [(a, b) for why, a, b in asset.journal.pauses if why == "gap"]
                # A clock that has lost its battery starts again years before the first row.
                gaps += [(-np.inf, first - 365 * DAY) for first, _ in asset.journal.offsets[:1]]
                bookmark.gaps[name or ""] = gaps + asset.journal.recent.sparse_end()
        return bookmark

    def _places(self, block: Block) -> Iterator[tuple[str | None, Places]]:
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
            monitor = Monitor(feature_names=self.names, **options)
            self.assets[name] = Asset(name, monitor, self.names)
        self.assets[name].widen(self.names)
        return self.assets[name]

    def _gather(self, rows: HealthyRows, block: Block, table: Table) -> None:
        for periods in (rows.periods, self._excluded):
            periods.read(table.guesses.timing)
        for name, places in self._places(block):
            rows.add(name, block, places)

    @indivisible
    def _teach(self, healthy: HealthyRows, table: Table) -> None:
        texts, self._healthy = healthy.periods.texts, None
        for text, n_rows in zip(texts, healthy.counts.tolist(), strict=True):
            if not n_rows and not table.live:
                raise ValueError(f"the healthy period {cells.quoted(text)} holds no row to learn")
        self._prepare(table)
        for name, walls, rows in healthy.taken(len(self.names)):
            self._teach_asset(name, walls, rows)
        self.taught += texts

    def _teach_asset(self, name: str | None, walls: Floats, rows: Floats) -> None:
        has_values = np.isfinite(rows).any(axis=1)
        n_rows, walls = int(has_values.sum()), walls[has_values]
        is_short = n_rows and name not in self.assets and "warmup" not in self.settings.monitor
        asset = self._asset(name, **{"warmup": min(n_rows, _USUAL_WARMUP)} if is_short else {})
        if not asset.monitor.ready_:
            asset.doubts = warmup_doubts(rows[has_values], self.names, walls, self.timing.kind)
            self._unannounced += [asset.mark("baseline", text) for text in asset.doubts]
        asset.monitor.learn_normal(rows)
        self._unannounced += asset.changes()
        if not asset.monitor.ready_:
            self._warn(
                f"{name or 'the plant'} has only {n_rows:,} healthy rows, so the first rows "
                f"that follow make up its warm-up of {asset.monitor.warmup_:,}"
            )

    def _release(self, table: Table) -> Iterator[Results]:
        if self._unannounced:
            notices, self._unannounced = self._unannounced, []
            yield Results(notices)
        while self._held:
            yield self._observe(table)

    @indivisible
    def _observe(self, table: Table) -> Results:
        """Take the oldest block that is held."""
        self._prepare(table)
        block = self._held.pop(0)
        if self._is_provisional and not block.is_provisional:
            for asset in self.assets.values():
                asset.shift(redating(asset.last.time, self.timing.dates) if asset.last else 0.0)
        self._is_provisional = block.is_provisional
        if self._last_undated in block.times:
            time, self._last_undated = self._last_undated, None
            self._warn(f"the last run ended at {time!r} too; rows up to here may have come twice")
        scored, notices = [], []
        for name, places in self._places(block):
            its = self._asset(name).observe(block, places, self._excluded, self.timing.kind)
            scored += its[0]
            notices += its[1]
        return in_order(block, scored, notices)

    def save(self, path: storage.FilePath) -> None:
        """Write the state. That of one monitor also opens as a `Monitor`, with `streampca.load`."""
        if asset := self.assets.get(None):
            record = asset.monitor.to_record()
            ours = {"journal": asset.record(), "plant": self._record()}
            record["metadata"] = asset.monitor.metadata | ours
            storage.write(path, "Monitor", record, self._monitor_with_journal)
        else:
            storage.write(path, "Fleet", self.to_record(), self.from_record)

    @classmethod
    def _monitor_with_journal(cls, record: Record) -> Monitor:
        return cls._around(Monitor.from_record(record)).assets[None].monitor

    @classmethod
    def load(cls, path: storage.FilePath) -> Self:
        """The fleet in a state file, or one around any saved `Monitor`."""
        model = streampca.load(path)
        if isinstance(model, cls):
            return model
        if not isinstance(model, Monitor):
            raise ValueError(f"{path} holds a {type(model).__name__}, not a monitor's state")
        with storage.blaming(path):
            return cls._around(model)

    @classmethod
    def _around(cls, monitor: Monitor) -> Self:
        fleet, metadata = cls(), dict(monitor.metadata)
        fleet.names = column_names(monitor)
        fleet.assets[None] = Asset(None, monitor, fleet.names)
        if all(isinstance(metadata.get(key), dict) for key in ("plant", "journal")):
            saved = Fields({key: metadata.pop(key) for key in ("plant", "journal")})
            fleet._restore(saved.part("plant"))
            fleet.assets[None] = Asset.restored(None, monitor, fleet.names, saved.part("journal"))
            saved.require(not fleet.group, "plant", "must have no group")
            saved.close()
        monitor.metadata = metadata
        fleet.settings.monitor = monitor.get_options()
        del fleet.settings.monitor["feature_names"]
        return fleet

    def _record(self) -> Record:
        return {
            "settings": self.settings.record(),
            "units": self.units,
            "timing": self._bookmark(from_the_start=True).timing.record(),
            "codes": {name: list(codes) for name, codes in list(self._codes.items())},
            "taught": self.taught,
            "feed_events": list(map(event_record, self.feed_events)),
        }

    def _restore(self, saved: Fields) -> None:
        """Undo `_record`, once the assets are known."""
        self.settings = Settings.restored(saved.part("settings"))
        units, codes = saved.part("units"), saved.part("codes")
        self.units = {name: units.value(name, str) for name in units.names()}
        self._codes = {name: codes.numbers(name) for name in codes.names()}
        self.timing = Timing.restored(saved.part("timing"))
        self._is_provisional, self.taught = self.timing.is_provisional, saved.texts("taught")
        self.feed_events = [
            restored_event(part, FEED_FAULTS, [None, *self.assets])
            for part in saved.parts("feed_events")
        ]

    def to_record(self) -> Record:
        """The fleet as plain values and arrays. `save` writes these."""
        assets = [
            {"name": name, "monitor": asset.monitor.to_record(), "journal": asset.record()}
            for name, asset in self.assets.items()
        ]
        return {
            "format_version": storage.FORMAT_VERSION,
            "names": self.names,
            "assets": list(map(encoding.packed, assets)),
            **self._record(),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Undo `to_record`. A wrong type, shape or range raises `ValueError` or `TypeError`."""
        fleet, saved = cls(), Fields(migration.current("Fleet", record))
        saved.choice("format_version", [storage.FORMAT_VERSION])
        fleet.names = saved.texts("names")
        for pack in saved.value("assets", list):
            part = Fields(encoding.unpacked(pack), "assets.")
            name = part.value("name", str) if part.has("name") else None
            monitor = trial.restored(Monitor.from_record, part.value("monitor", dict))
            names = column_names(monitor)  # an asset takes in a new sensor with its next row
            saved.require(names == fleet.names[: len(names)], "names", "must be its monitors'")
            fleet.assets[name] = Asset.restored(name, monitor, names, part.part("journal"))
            part.close()
        fleet._restore(saved)
        is_alone = fleet.group is None
        saved.require(all((n is None) == is_alone for n in fleet.assets), "assets", "need a group")
        saved.close()
        return fleet

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_record, (self.to_record(),)
