"""A monitor for each asset of a table, with one state. A plant watched as one is a fleet of one."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from streampca.core.interrupts import indivisible
from streampca.monitor import Event, Monitor
from streampca.plant.answers import Reply
from streampca.plant.asset import Asset
from streampca.plant.feed import Feed
from streampca.plant.notices import EXCURSIONS, Notice
from streampca.plant.results import Results
from streampca.plant.settings import sensors_like
from streampca.plant.state import FleetState
from streampca.streams.tables import Block, Table, cells


class Fleet(FleetState):
    """Watches tables as `streampca monitor` does.

    Args:
        group: The column of asset names, or None for one monitor.
        peers: Whether each sensor has the other assets' median, at the same time, as an input.
        **options: Those of `Monitor`, where `warmup`, `accept_after`, `min_duration` and
            `half_life` may be durations such as "7d". Also `running`, `every`, `missing`,
            `timezone`, `columns` and `ignore` of `open_table`. The state keeps them all.

    Attributes:
        assets: Each one's monitor and journal, by name. Without `group`, the one name is None.
        names: The sensors.
        answers: What operators have said of events: the `log`, and by id those `standing`.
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

    def __init__(self, group: str | None = None, peers: bool = False, **options: Any) -> None:
        super().__init__()
        self._feed = Feed(self, (), ())
        self.set_options(group=group, peers=peers, **options)

    @property
    def silences(self) -> list[Event]:
        """The latest spells in which the feed or an asset sent nothing."""
        return [event for event in self.feed_events if event.kind == "silence"]

    def set_options(self, peers: bool = False, **options: Any) -> None:
        """Change options, from the next row on. Those that are None stay as they are."""
        if options.get("group") and None in self.assets:
            raise ValueError("this state is one monitor's; --group needs a new state")
        if peers and not (self.group or options.get("group")):
            raise ValueError("--peers compares the assets of a fleet, so it needs --group")
        if peers and self.assets and not self.has_peers:
            raise ValueError("this state was started without peers; --peers needs a new state")
        self.settings.update(options)
        self.has_peers |= bool(peers)

    def watch(self, path: Any, **options: Any) -> Iterator[Results]:
        """Observe a table to its end. The arguments are those of `open`."""
        with self.open(path, **options) as table:
            for block in table:
                yield from self.observe(block)
            yield from self.finish()

    def open(
        self, path: Any, *, healthy: Sequence[str] = (), exclude: Sequence[str] = (), **options: Any
    ) -> AbstractContextManager[Table]:
        """Open a table where this fleet left off. Pass its blocks to `observe`, then `finish`.

        Args:
            path: As for `open_table`.
            healthy: Periods, as "START..END", to learn as normal before any row is scored.
            exclude: Periods to leave out.
            **options: Any others of `open_table`.
        """
        self._feed = Feed(self, healthy, exclude)
        return self._feed.open(path, options)

    def observe(self, block: Block) -> Iterator[Results]:
        """Take a block of the open table. It may be held back until its options can be met."""
        return self._feed.observe(block)

    def finish(self) -> Iterator[Results]:
        """Observe what was held back, now that no more rows will come."""
        return self._feed.finish()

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

    @indivisible
    def answer(self, id: str, verdict: str, note: str = "") -> Reply:
        """Answer an event, open or ended.

        Args:
            verdict: "normal" teaches its rows to its asset, "seen" acknowledges it, "fault" keeps
                it from ever being learned, and "undo" takes the answer back.

        Raises:
            ValueError: That cannot be done, and nothing has changed.
        """
        events = {event.id: event for event in self.events()}
        if id not in events:
            are_open = [key for key, event in events.items() if event.end is None]
            hint = f"open now: {cells.listed(are_open, 8)}" if are_open else "none is open"
            raise ValueError(f"there is no event {cells.quoted(id)}; {hint}")
        asset = self.assets.get(events[id].asset)
        text = self.answers.give(events[id], asset, verdict, note)
        return self._reply([text], [asset] if asset else [], asset.changes() if asset else [])

    @indivisible
    def set(
        self,
        asset: str | None = None,
        *,
        sensitivity: float | None = None,
        mute: Sequence[str] = (),
        unmute: Sequence[str] = (),
        rebaseline: bool = False,
    ) -> Reply:
        """Change one asset at once; or with None all of them, and those that come later.

        Args:
            mute: Sensors to stop watching, as names or wildcards.
            rebaseline: Whether to forget what was normal and start a new warm-up.
        """
        if asset is not None and asset not in self.assets:
            there = cells.listed([name for name in self.assets if name], 8) or "none"
            raise ValueError(f"there is no asset {cells.quoted(asset)}; there are: {there}")
        chosen = list(self.assets.values()) if asset is None else [self.assets[asset]]
        if rebaseline and len(chosen) > 1:
            raise ValueError("which asset needs a new baseline? Name it with --asset")
        muted, unmuted = (sensors_like(self.names, each) for each in (mute, unmute))
        Monitor(sensitivity=1 if sensitivity is None else sensitivity)  # refuses a bad one
        # Options that still wait for the next row are older than these, and must not undo them.
        self.settings.apply_now(("sensitivity", "muted"), self.names, self.monitors)

        def changes(old: Sequence[str] | None) -> dict[str, Any]:
            names = [name for name in dict.fromkeys([*(old or ()), *muted]) if name not in unmuted]
            new = {} if sensitivity is None else {"sensitivity": sensitivity}
            return new | {"muted": names or None}

        notices: list[Notice] = []
        for each in chosen:
            each.monitor.set_options(**changes(each.monitor.muted))
            notices += each.rebaseline() if rebaseline else each.changes()
        if asset is None:
            self.settings.monitor |= changes(self.settings.monitor.get("muted"))
        done = {
            f"the sensitivity is {sensitivity or 0:g}": sensitivity,
            f"muted: {cells.listed(muted, 20)}": muted,
            f"watched again: {cells.listed(unmuted, 20)}": unmuted,
            "a new warm-up begins with the next row": rebaseline,
        }
        whom = asset or (
            f"all {cells.counted(len(chosen), 'asset')}" if self.group else "the plant"
        )
        text = "; ".join(words for words, is_asked in done.items() if is_asked) or "nothing changed"
        return self._reply([f"For {whom}, {text}."], [], notices)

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
        for event in events:
            self.answers.refuse_to_learn_a_fault(self.assets[event.asset], event)
        for name in names:
            self.assets[name].monitor.accept()
        return [notice for name in names for notice in self.assets[name].changes()]

    @indivisible
    def rebaseline(self) -> list[Notice]:
        """Start each asset afresh, with a new warm-up."""
        return [notice for asset in self.assets.values() for notice in asset.rebaseline()]

    def _reply(self, sentences: list[str], assets: list[Asset], notices: list[Notice]) -> Reply:
        """Add which events a change has ended, and which of these assets' are still open."""
        ended = [n.id for n in notices if isinstance(n, Event) and n.end is not None]
        are_open = [event.id for asset in assets for event in asset.open_events()]
        for words, ids in {"Ended": ended, "Still open": are_open}.items():
            sentences += [f"{words}: {cells.listed(ids, 8)}."] if ids else []
        return Reply(" ".join(sentences), notices)
