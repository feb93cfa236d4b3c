"""All that a fleet keeps, and its file."""

import copy
import math
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import streampca
from streampca import migration
from streampca.core import storage
from streampca.core.interrupts import indivisible
from streampca.core.record import Fields, Record
from streampca.monitor import Event, Monitor
from streampca.plant.answers import Answers
from streampca.plant.asset import Asset
from streampca.plant.journal import Journal
from streampca.plant.schema import JOURNAL, PLANT, read, written
from streampca.plant.settings import Settings
from streampca.streams.tables import DAY, Bookmark, Timing, column_names


class FleetState:
    """The fields of a `Fleet`.

    Attributes:
        codes: For each sensor, the numbers that the table takes as missing.
        is_provisional: Whether the rows so far have dates that may yet prove to be month-first.
        compared: With `has_peers`, the sensors that have their peers' median as an input.
        replies: For the latest requests, "done" or "refused", and the text.
    """

    def __init__(self) -> None:
        self.settings, self.answers = Settings({}, {}, {}), Answers([])
        self.assets: dict[str | None, Asset] = {}
        self.names: list[str] = []
        self.units: dict[str, str] = {}
        self.codes: dict[str, list[float]] = {}
        self.timing, self.is_provisional = Timing(), False
        self.has_peers = False
        self.compared: list[str] = []
        self.taught: list[str] = []
        self.feed_events: list[Event] = []
        self.replies: dict[str, list[str]] = {}

    @property
    def group(self) -> str | None:
        return self.settings.reading.get("group")

    @property
    def n_rows(self) -> int:
        """The rows observed, of all assets."""
        return sum(asset.journal.n_rows for asset in self.assets.values())

    @property
    def has_seconds(self) -> bool:
        """Whether the rows' instants are in seconds."""
        return self.timing.kind not in (None, "numbers")

    def bookmark(self, from_the_start: bool = False) -> Bookmark:
        """What a table needs to go on where the last one stopped."""
        bookmark = Bookmark(copy.deepcopy(self.timing), self.codes)
        bookmark.timing.is_provisional = self.is_provisional
        for journal in () if from_the_start else (each.journal for each in self.assets.values()):
            if journal.last:
                name = journal.asset or ""
                bookmark.last_rows[name], bookmark.landmarks[name] = journal.last, journal.landmarks
                gaps = [(a, b) for why, a, b in journal.pauses if why == "gap"]
                bookmark.gaps[name] = gaps + [(-math.inf, at) for at, _ in journal.offsets[:1]]
        return bookmark

    def part(self, names: Iterable[str | None]) -> Self:
        """A fleet of some of these assets, which it shares, with the same options."""
        if self.has_peers:
            raise ValueError("a fleet with peers cannot be split: each asset needs the others")
        part = type(self)()
        part.names, part.assets = list(self.names), {name: self.assets[name] for name in names}
        part._restore(Fields(self._record() | {"feed_events": []}))
        return part

    @indivisible
    def merge(self, other: Self) -> None:
        """Take over the assets of a `part` that has gone on, in place of any of the same names."""
        if other.assets:
            if self.names and self.names != other.names:
                raise ValueError("the fleets have different sensors")
            self.assets, self.names = self.assets | other.assets, other.names
            codes, feed_events = self.codes | other.codes, self.feed_events
            self._restore(Fields(other._record()))
            self.codes, self.feed_events = codes, feed_events

    def save(self, path: storage.FilePath) -> None:
        """Write the state. That of one monitor also opens as a `Monitor`, with `streampca.load`."""
        if asset := self.assets.get(None):
            ours = {"journal": written(asset.journal, JOURNAL), "plant": self._record()}
            record = asset.monitor.to_record() | {"metadata": asset.monitor.metadata | ours}
            storage.write(path, "Monitor", record, self._checked_monitor)
        else:
            storage.write(path, "Fleet", self.to_record(), partial(self._read, keeps_assets=False))

    @classmethod
    def _checked_monitor(cls, record: Record) -> Monitor:
        return cls._around(Monitor.from_record(record)).assets[None].monitor

    @classmethod
    def load(cls, path: storage.FilePath) -> Self:
        """The fleet in a state file, or one around any saved `Monitor`."""
        model = streampca.load(path)
        if not isinstance(model, cls | Monitor):
            raise ValueError(f"{path} holds a {type(model).__name__}, not a monitor's state")
        with storage.blaming(path):
            return cls._around(model) if isinstance(model, Monitor) else model

    @classmethod
    def _around(cls, monitor: Monitor) -> Self:
        fleet, metadata = cls(), dict(monitor.metadata)
        fleet.names = column_names(monitor)
        asset = fleet.assets[None] = Asset(None, monitor, fleet.names)
        if all(isinstance(metadata.get(key), dict) for key in ("plant", "journal")):
            saved = Fields({key: metadata.pop(key) for key in ("plant", "journal")})
            _restore_journal(asset.journal, saved.part("journal"))
            fleet._restore(saved.part("plant"))
            saved.close()
        monitor.metadata, fleet.settings.monitor = metadata, monitor.get_options()
        del fleet.settings.monitor["feature_names"]
        return fleet

    def _record(self) -> Record:
        timing = self.bookmark(from_the_start=True).timing
        return {"timing": timing.record()} | written(self, PLANT)

    def _restore(self, saved: Fields) -> None:
        """Undo `_record`, once the assets are known."""
        vars(self).update(read(saved, PLANT))
        self.timing = Timing.restored(saved.part("timing"))
        self.is_provisional = self.timing.is_provisional
        saved.require({*self.compared} <= {*self.names}, "compared", "must be sensors")
        is_alone = self.group is None
        saved.require(all((n is None) == is_alone for n in self.assets), "assets", "need a group")

    def to_record(self) -> Record:
        """The fleet as plain values and arrays. `save` writes these."""
        assets = (
            {"name": name, "monitor": a.monitor.to_record(), "journal": written(a.journal, JOURNAL)}
            for name, a in self.assets.items()
        )
        fields = {"names": self.names, "assets": list(map(storage.packed, assets))}
        return {"format_version": storage.FORMAT_VERSION} | fields | self._record()

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Undo `to_record`. A wrong type, shape or range raises `ValueError` or `TypeError`."""
        return cls._read(record, keeps_assets=True)

    @classmethod
    def _read(cls, record: Record, keeps_assets: bool) -> Self:
        """A mere check lets each asset go, or saving would double a large fleet's memory."""
        fleet, saved = cls(), Fields(migration.current("Fleet", record))
        saved.choice("format_version", [storage.FORMAT_VERSION])
        fleet.names, n_peers = saved.texts("names"), len(record.get("compared", ()))
        for pack in saved.value("assets", list):
            part = Fields(storage.unpacked(pack), "assets.")
            name = part.value("name", str) if part.has("name") else None
            monitor = storage.restored(Monitor.from_record, part.value("monitor", dict))
            names = column_names(monitor)[n_peers:]  # it takes in a new sensor with its next row
            saved.require(names == fleet.names[: len(names)], "names", "must be its monitors'")
            asset = Asset(name, monitor, names)
            _restore_journal(asset.journal, part.part("journal"))
            fleet.assets |= {name: asset} if keeps_assets else {}
            part.close()
        fleet._restore(saved)
        saved.close()
        return fleet

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_record, (self.to_record(),)


def _restore_journal(journal: Journal, saved: Fields) -> None:
    fresh, width = journal.recent, len(journal.names)
    vars(journal).update(read(saved, JOURNAL))
    saved.require(all(e.asset == journal.asset for e in journal.ended), "ended", "must be its own")
    saved.require(not journal.last or len(journal.last.values) <= width, "last", "is too wide")
    saved.require((abs(journal.offsets[:, 1]) <= DAY).all(), "offsets", "must not exceed a day")
    if journal.n_rows != fresh.last_row:  # a program has fed the monitor in the meantime
        journal.n_read = max(journal.n_read + fresh.last_row - journal.n_rows, 0)
        journal.recent = fresh
    journal.widen(journal.names)
