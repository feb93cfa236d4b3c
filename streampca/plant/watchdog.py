"""Notice when a feed or one asset has sent nothing for too long, or rows are being skipped."""

import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from streampca.monitor import Event
from streampca.plant.asset import latest
from streampca.plant.fleet import Fleet
from streampca.plant.notices import event_id
from streampca.streams.tables import GAP_STEPS

_MOST_KEPT = 300


class Watchdog:
    """Goes by the computer's clock, and keeps its events in `fleet.feed_events`.

    Args:
        timeout: In seconds. With None it raises nothing, and only ends what an earlier run raised.
    """

    def __init__(self, fleet: Fleet, timeout: float | None) -> None:
        self._fleet, self._timeout = fleet, timeout
        now = self._feed_heard = self._feed_resumed = time.monotonic()
        self._heard: dict[str | None, float] = {}
        # For each silence that is open, the time at which it was raised.
        self._raised = {event.asset: now for event in fleet.silences if event.end is None}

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
        notices = [self._turn("silence", name, now - self._raised.pop(name)) for name in over]
        if None in over:
            self._feed_resumed = now
        if self._timeout is None or None in self._raised or not may_start:
            return notices
        silent: dict[str | None, float] = {None: self._feed_heard}
        if now - self._feed_heard <= self._timeout:
            # An asset is silent only while the others speak, and a grid delivers its rows late.
            grid, names = self._fleet.timing.grid, self._fleet.assets.keys() - {None, *self._raised}
            patience = max(self._timeout, GAP_STEPS * grid.step if grid else 0)
            since = {name: max(heard.get(name, 0), self._feed_resumed) for name in names}
            deadline = max(self._heard.values(), default=0) - patience
            silent = {name: moment for name, moment in since.items() if moment < deadline}
        self._raised |= dict.fromkeys(silent, now)
        return notices + [self._turn("silence", name, now - at) for name, at in silent.items()]

    def skipping(self, is_skipping: bool) -> list[Event]:
        """Say whether most recent rows were skipped. Returns a notice if that has changed."""
        return [] if is_skipping == bool(self._open("skipping")) else [self._turn("skipping")]

    def _open(self, kind: str, name: str | None = None) -> Event | None:
        events = reversed(self._fleet.feed_events)
        return next((e for e in events if (e.kind, e.asset, e.end) == (kind, name, None)), None)

    def _turn(self, kind: str, name: str | None = None, seconds: float = 0.0) -> Event:
        """End the open event of this kind and asset, or else start one, at the latest row."""
        events = self._fleet.feed_events
        assets = [asset for asset in self._fleet.assets.values() if name in (None, asset.name)]
        row, (instant, text) = sum(asset.journal.n_rows for asset in assets) - 1, latest(assets)
        if old := self._open(kind, name):
            events.remove(old)
            ended = replace(old, end=row, end_time=text, end_instant=instant)
            events.append(replace(ended, peak=old.peak + seconds, outcome="recovered"))
        else:
            key = f"{event_id(name, kind, row)}/{datetime.now():%Y%m%dT%H%M%S.%f}"[:-3]
            new = Event(kind, row, peak=seconds, id=key, asset=name)
            events.append(replace(new, start_time=text, start_instant=instant))
        for event in [event for event in events if event.end is not None][:-_MOST_KEPT]:
            events.remove(event)
        return events[-1]
