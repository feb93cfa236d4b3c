"""Notice when a feed, or one asset on it, has sent nothing for too long."""

import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from streampca.plant.entries import Entry, event_id
from streampca.plant.fleet import Fleet
from streampca.streams.tables.timing.cadence import GAP_STEPS

_MOST_KEPT = 300


class Watchdog:
    """Goes by the computer's clock, and keeps its events in `fleet.silences`.

    Args:
        timeout: In seconds. With None it raises nothing, and only ends what an earlier run raised.
    """

    def __init__(self, fleet: Fleet, timeout: float | None) -> None:
        self._fleet, self._timeout = fleet, timeout
        self._started = self._feed_heard = self._feed_resumed = time.monotonic()
        self._heard: dict[str | None, float] = {}
        self._open = {entry.asset: entry for entry in fleet.silences if entry.end_row is None}
        self._raised = dict.fromkeys(self._open, self._started)

    def hear(self) -> None:
        """Something has arrived. Any thread may call this."""
        self._feed_heard = time.monotonic()

    def hear_from(self, assets: Iterable[str]) -> None:
        self.hear()
        self._heard.update(dict.fromkeys(assets, time.monotonic()))

    def notices(self, may_start: bool = True) -> list[Entry]:
        """The silences that have begun or ended since the last call."""
        now, heard = time.monotonic(), self._heard | {None: self._feed_heard}
        over = [name for name, raised in self._raised.items() if heard.get(name, 0) > raised]
        notices = [self._end(name, now) for name in over]
        if None in over:
            self._feed_resumed = now
        if self._timeout is None or None in self._open or not may_start:
            return notices
        if now - self._feed_heard > self._timeout:
            return [*notices, self._start(None, now, now - self._feed_heard)]
        # An asset is silent only while the others speak, and a grid delivers its rows late.
        patience = max(
            self._timeout,
            GAP_STEPS * (self._fleet.timing.step or 0) * bool(self._fleet.timing.grid),
        )
        latest = max(self._heard.values(), default=0)
        for name in self._fleet.assets.keys() - self._open.keys() - {None}:
            since = max(heard.get(name, 0), self._feed_resumed)
            if latest - since > patience:
                notices.append(self._start(name, now, now - since))
        return notices

    def _last_row(self, name: str | None) -> tuple[int, str, float]:
        fleet = self._fleet
        assets = list(fleet.assets.values()) if name is None else [fleet.assets[name]]
        lasts = [(asset.last.instant, asset.last.time) for asset in assets if asset.last]
        instant, text = max(lasts, default=(0.0, ""))
        return sum(asset.journal.n_rows for asset in assets), text, instant

    def _start(self, name: str | None, now: float, seconds: float) -> Entry:
        row, text, instant = self._last_row(name)
        key = f"{event_id(name, 'silence', row, [])}/{datetime.now():%Y%m%dT%H%M%S.%f}"[:-3]
        entry = self._open[name] = Entry(key, "silence", name, row, text, instant, peak=seconds)
        self._raised[name] = now
        silences = self._fleet.silences
        silences.append(entry)
        if len(silences) > _MOST_KEPT + len(self._open):
            silences.remove(next(each for each in silences if each.end_row is not None))
        return replace(entry)

    def _end(self, name: str | None, now: float) -> Entry:
        entry = self._open.pop(name)
        entry.end_row, entry.end_time, entry.end_instant = self._last_row(name)
        entry.peak += now - self._raised.pop(name)
        entry.outcome = "recovered"
        return entry
