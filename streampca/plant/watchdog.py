"""Notice when a feed or one asset has sent nothing for too long, or rows are being skipped."""

import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from streampca.monitor import Event
from streampca.plant.fleet import Fleet
from streampca.plant.notices import event_id
from streampca.streams.tables.timing.cadence import GAP_STEPS

_MOST_KEPT = 300


class Watchdog:
    """Goes by the computer's clock, and keeps its events in `fleet.feed_events`.

    Args:
        timeout: In seconds. With None it raises nothing, and only ends what an earlier run raised.
    """

    def __init__(self, fleet: Fleet, timeout: float | None) -> None:
        self._fleet, self._timeout = fleet, timeout
        self._started = self._feed_heard = self._feed_resumed = time.monotonic()
        self._heard: dict[str | None, float] = {}
        # For each silence that is open, the time at which it was raised.
        self._raised = {e.asset: self._started for e in fleet.silences if e.end is None}

    def hear(self) -> None:
        """Something has arrived. Any thread may call this."""
        self._feed_heard = time.monotonic()

    def hear_from(self, assets: Iterable[str]) -> None:
        self.hear()
        self._heard.update(dict.fromkeys(assets, time.monotonic()))

    def notices(self, may_start: bool = True) -> list[Event]:
        """The silences that have begun or ended since the last call."""
        now, heard = time.monotonic(), self._heard | {None: self._feed_heard}
        over = [name for name, raised in self._raised.items() if heard.get(name, 0) > raised]
        notices = [self._end("silence", name, now - self._raised.pop(name)) for name in over]
        if None in over:
            self._feed_resumed = now
        if self._timeout is None or None in self._raised or not may_start:
            return notices
        if now - self._feed_heard > self._timeout:
            return [*notices, self._silence(None, now, self._feed_heard)]
        # An asset is silent only while the others speak, and a grid delivers its rows late.
        patience = max(
            self._timeout,
            GAP_STEPS * (self._fleet.timing.step or 0) * bool(self._fleet.timing.grid),
        )
        latest = max(self._heard.values(), default=0)
        for name in self._fleet.assets.keys() - self._raised.keys() - {None}:
            since = max(heard.get(name, 0), self._feed_resumed)
            if latest - since > patience:
                notices.append(self._silence(name, now, since))
        return notices

    def _last_row(self, name: str | None) -> tuple[int, str, float]:
        fleet = self._fleet
        assets = list(fleet.assets.values()) if name is None else [fleet.assets[name]]
        lasts = [(asset.last.instant, asset.last.time) for asset in assets if asset.last]
        instant, text = max(lasts, default=(0.0, ""))
        return sum(asset.journal.n_rows for asset in assets) - 1, text, instant

    def skipping(self, is_skipping: bool) -> list[Event]:
        """Say whether most recent rows were skipped. Returns a notice if that has changed."""
        if is_skipping == (self._open("skipping", None) is not None):
            return []
        return [self._start("skipping", None) if is_skipping else self._end("skipping", None)]

    def _silence(self, name: str | None, now: float, since: float) -> Event:
        self._raised[name] = now
        return self._start("silence", name, now - since)

    def _open(self, kind: str, name: str | None) -> Event | None:
        events = reversed(self._fleet.feed_events)
        return next((e for e in events if (e.kind, e.asset, e.end) == (kind, name, None)), None)

    def _start(self, kind: str, name: str | None, seconds: float = 0.0) -> Event:
        row, text, instant = self._last_row(name)
        key = f"{event_id(name, kind, row)}/{datetime.now():%Y%m%dT%H%M%S.%f}"[:-3]
        events = self._fleet.feed_events
        if len(ended := [event for event in events if event.end is not None]) >= _MOST_KEPT:
            events.remove(ended[0])
        events.append(
            Event(
                kind, row, peak=seconds, id=key, asset=name, start_time=text, start_instant=instant
            )
        )
        return events[-1]

    def _end(self, kind: str, name: str | None, seconds: float = 0.0) -> Event:
        events, event = self._fleet.feed_events, self._open(kind, name)
        assert event is not None
        row, text, instant = self._last_row(name)
        ended = replace(event, end=row, end_time=text, end_instant=instant)
        ended = replace(ended, peak=event.peak + seconds, outcome="recovered")
        events[events.index(event)] = ended
        return ended
