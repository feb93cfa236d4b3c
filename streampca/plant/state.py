"""All that a fleet keeps, and its file."""

import copy
import math
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import streampca
from streampca import migration
from streampca.core import encoding, storage, trial
from streampca.core.interrupts import indivisible
from streampca.core.record import Fields, Record
from streampca.monitor import Event, Monitor
from streampca.plant.answers import Answers
from streampca.plant.asset import Asset
from streampca.plant.notices import FEED_FAULTS, event_record, restored_event
from streampca.plant.settings import Settings
from streampca.streams.tables import Bookmark
from streampca.streams.tables.columns import column_names
from streampca.streams.tables.guesses import Timing
from streampca.streams.tables.timing.stamps import DAY


class FleetState:
    """The fields of a `Fleet`, and their saved names.

    Attributes:
        codes: For each sensor, the numbers that the table takes as missing.
        is_provisional: Whether the rows so far have dates that may yet prove to be month-first.
        compared: With `has_peers`, the sensors that have their peers' median as an input.
        replies: For the latest requests, whether each was carried out, and the text.
    """

    def __init__(self) -> None:
        self.settings = Settings()
        self.assets: dict[str | None, Asset] = {}
        self.names: list[str] = []
        self.units: dict[str, str] = {}
        self.codes: dict[str, list[float]] = {}
        self.timing, self.is_provisional = Timing(), False
        self.has_peers = False
        self.compared: list[str] = []
        self.taught: list[str] = []
        self.feed_events: list[Event] = []
        self.answers = Answers()
        self.replies: dict[str, tuple[bool, str]] = {}

    @property
    def group(self) -> str | None:
        return self.settings.reading.get("group")

    @property
    def n_rows(self) -> int:
        """The rows observed, of all assets."""
        return sum(asset.journal.n_rows for asset in self.assets.values())

    @property
    def monitors(self) -> Iterable[Monitor]:
        return (asset.monitor for asset in self.assets.values())

    def bookmark(self, from_the_start: bool = False) -> Bookmark:
        """What a table needs to go on where the last one stopped."""
        timing = copy.deepcopy(self.timing)
        timing.is_provisional = self.is_provisional
        bookmark = Bookmark(timing, self.codes)
        for name, asset in () if from_the_start else self.assets.items():
            if asset.last:
                bookmark.last_rows[name or ""] = asset.last
                gaps = [(a, b) for why, a, b in asset.journal.pauses if why == "gap"]
                # A clock that has lost its battery starts again years before the first row.
                gaps += [(-math.inf, first - 365 * DAY) for first, _ in asset.journal.offsets[:1]]
                bookmark.gaps[name or ""] = gaps + asset.journal.recent.sparse_end()
        return bookmark

    def part(self, names: Iterable[str | None]) -> Self:
        """A fleet of some of these assets, which it shares, with the same options."""
        if self.has_peers:
            raise ValueError(
                "a fleet with peers cannot be split, since each asset needs the others"
            )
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
            self.assets, self.names = self.assets | other.assets, other.names
            codes, feed_events = self.codes | other.codes, self.feed_events
            self._restore(Fields(other._record()))
            self.codes, self.feed_events = codes, feed_events

    def save(self, path: storage.FilePath) -> None:
        """Write the state. That of one monitor also opens as a `Monitor`, with `streampca.load`."""
        if asset := self.assets.get(None):
            record = asset.monitor.to_record()
            ours = {"journal": asset.record(), "plant": self._record()}
            record["metadata"] = asset.monitor.metadata | ours
            storage.write(path, "Monitor", record, self._monitor_with_journal)
        else:
            storage.write(path, "Fleet", self.to_record(), partial(self._read, keeps_assets=False))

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
            "timing": self.bookmark(from_the_start=True).timing.record(),
            "codes": {name: list(codes) for name, codes in list(self.codes.items())},
            "taught": self.taught,
            "feed_events": list(map(event_record, self.feed_events)),
            "peers": self.compared if self.has_peers else None,
            "answers": self.answers.record(),
            "replies": [
                {"request": key, "is_done": is_done, "text": text}
                for key, (is_done, text) in self.replies.items()
            ],
        }

    def _restore(self, saved: Fields) -> None:
        """Undo `_record`, once the assets are known."""
        self.settings = Settings.restored(saved.part("settings"))
        units, codes = saved.part("units"), saved.part("codes")
        self.units = {name: units.value(name, str) for name in units.names()}
        self.codes = {name: codes.numbers(name) for name in codes.names()}
        self.timing = Timing.restored(saved.part("timing"))
        self.is_provisional, self.taught = self.timing.is_provisional, saved.texts("taught")
        self.has_peers = saved.has("peers")
        self.compared = saved.texts("peers") if self.has_peers else []
        saved.require({*self.compared} <= {*self.names}, "peers", "must be sensors")
        self.answers = Answers(saved.parts("answers"))
        self.replies = {
            part.value("request", str): (part.flag("is_done"), part.value("text", str))
            for part in saved.parts("replies")
        }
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
        return cls._read(record, keeps_assets=True)

    @classmethod
    def _read(cls, record: Record, keeps_assets: bool) -> Self:
        """A mere check lets each asset go, or saving would double a large fleet's memory."""
        fleet, saved = cls(), Fields(migration.current("Fleet", record))
        saved.choice("format_version", [storage.FORMAT_VERSION])
        fleet.names = saved.texts("names")
        n_peers = len(record.get("peers") or ())
        for pack in saved.value("assets", list):
            part = Fields(encoding.unpacked(pack), "assets.")
            name = part.value("name", str) if part.has("name") else None
            monitor = trial.restored(Monitor.from_record, part.value("monitor", dict))
            names = column_names(monitor)[n_peers:]  # it takes in a new sensor with its next row
            saved.require(names == fleet.names[: len(names)], "names", "must be its monitors'")
            asset = Asset.restored(name, monitor, names, part.part("journal"))
            fleet.assets[name] = asset if keeps_assets else next(iter(fleet.assets.values()), asset)
            part.close()
        fleet._restore(saved)
        is_alone = fleet.group is None
        saved.require(all((n is None) == is_alone for n in fleet.assets), "assets", "need a group")
        saved.close()
        return fleet

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_record, (self.to_record(),)
