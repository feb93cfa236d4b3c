"""A monitor for each asset of a table, with one state. A plant watched as one is a fleet of one."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.interrupts import indivisible
from streampca.monitor import Event, Monitor
from streampca.plant.asset import Asset, Batch, latest
from streampca.plant.baseline import warmup_doubts
from streampca.plant.notices import EXCURSIONS, Notice, Reply, Results
from streampca.plant.peers import Peers
from streampca.plant.periods import HealthyRows, Periods
from streampca.plant.settings import sensors_like
from streampca.plant.state import FleetState
from streampca.streams.tables import Block, Table, cells, open_table, redating

_ROWS_FOR_A_STEP = 10  # of a live feed, before a duration is turned into rows
_USUAL_WARMUP = 500  # rows; fewer healthy ones are a warm-up too, if the monitor can do with them
_MOST_ASSETS = 100_000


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

    _table: Table | None = None

    def __init__(self, group: str | None = None, peers: bool = False, **options: Any) -> None:
        super().__init__()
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
        # The command opens its table in another thread, so this must leave the assets alone.
        self._excluded, untaught = Periods(exclude), [x for x in healthy if x not in self.taught]
        self._healthy = HealthyRows(Periods(untaught), self._excluded) if untaught else None
        self._peers: Peers | None = None
        self._held: list[Block] = []
        # Rows without dates cannot be skipped as seen, so an overlap can only be pointed out.
        alone = self.assets.get(None) if self.timing.kind != "dates" else None
        self._last_undated = (latest([alone])[1] or None) if alone else None
        # A column that is left out now must not be taken for a new sensor in a later run.
        self.settings.update({name: options.pop(name, None) for name in ("columns", "ignore")})
        options = self.settings.reading | {k: v for k, v in options.items() if v is not None}
        angles = [name for name in self.settings.sensors("angles") if isinstance(name, str)]
        options |= {"expected": self.names or None, "angles": angles, "takes_new": True}
        self._warn = options.get("warn", warnings.warn)
        paths = [path] if isinstance(path, str | os.PathLike) else path
        with open_table(path, after=self.bookmark(), **options) as self._table:
            # A file's healthy rows are fetched first, even those that an earlier run has seen.
            if self._healthy and all(map(os.path.isfile, paths)):
                start = self.bookmark(from_the_start=True)
                with open_table(path, after=start, **options | {"warn": lambda _: None}) as again:
                    for block in chain(again, [None]):
                        self._gather(self._healthy, self._with_peers(block, again), again)
                self._healthy.is_complete, self._peers = True, None
            yield self._table

    def observe(self, block: Block) -> Iterator[Results]:
        """Take a block of the open table. It may be held back until its options can be met."""
        assert self._table, "open a table first"
        return self._take(block, self._table)

    def finish(self) -> Iterator[Results]:
        """Observe what was held back, now that no more rows will come."""
        return self._take(None, self._table) if self._table else iter(())

    def _take(self, block: Block | None, table: Table) -> Iterator[Results]:
        blocks, healthy = self._with_peers(block, table), self._healthy
        if healthy and not healthy.is_complete:
            self._gather(healthy, blocks, table)
        self._held += blocks
        is_due = healthy and (healthy.is_complete if block else self._held or self.assets)
        if healthy and is_due and (notices := self._teach(healthy, table)):
            yield Results(notices)
        while self._held and not (block and self._must_wait(table)):
            yield self._observe(table)

    def _must_wait(self, table: Table) -> bool:
        """Whether rows wait for a healthy period, or for the step that makes a duration rows."""
        if self._healthy and not any(asset.monitor.ready_ for asset in self.assets.values()):
            return True
        timing = table.guesses.timing
        is_early = table.live and not self.assets and table.n_rows < _ROWS_FOR_A_STEP
        return bool(self.settings.has_durations and timing.kind and (is_early or not timing.step))

    def _with_peers(self, block: Block | None, table: Table) -> list[Block]:
        """The rows that are complete once this block has come. None is the table's end."""
        if self.has_peers and block and not self._peers:
            names = list(table.names)
            if not self.assets:
                given = self.settings.sensors("inputs") + self.settings.sensors("angles")
                self.compared = sorted({*names} - {*sensors_like(names, given)}, key=names.index)
            self._peers = Peers(list(map(names.index, self.compared)), set(map(str, self.assets)))
        if self._peers:
            return self._peers.add(block, table.guesses.timing.step)
        return [block] if block else []

    def _prepare(self, table: Table) -> None:
        """Take from the table what its rows have shown of it."""
        guesses = table.guesses
        self.names, self.timing, self.codes = list(table.names), guesses.timing, guesses.codes
        self.units |= guesses.units
        self._excluded.read(self.timing)
        self.settings.apply(self, set(self.settings.pending), self._warn)

    def _asset(self, name: str | None, **options: Any) -> Asset:
        if name not in self.assets:
            if len(self.assets) == _MOST_ASSETS:
                raise ValueError(f"column {self.group} names more than {_MOST_ASSETS:,} assets")
            options = self.settings.monitor | options
            if peers := [f"{sensor} of peers" for sensor in self.compared]:
                options["inputs"] = peers + (options.get("inputs") or [])
            monitor = Monitor(feature_names=peers + self.names, **options)
            self.assets[name] = Asset(name, monitor, self.names)
        self.assets[name].widen(self.names)
        return self.assets[name]

    def _gather(self, healthy: HealthyRows, blocks: list[Block], table: Table) -> None:
        for block in blocks:
            for periods in (healthy.periods, self._excluded):
                periods.read(table.guesses.timing)
            for name, places in _places(block).items():
                healthy.add(name, block, places, self.answers.faults(self.assets.get(name)))

    @indivisible
    def _teach(self, healthy: HealthyRows, table: Table) -> list[Notice]:
        texts, self._healthy = healthy.periods.texts, None
        for text, n_rows in zip(texts, healthy.counts.tolist(), strict=True):
            if not n_rows and not table.live:
                raise ValueError(f"the healthy period {cells.quoted(text)} holds no row to learn")
        self._prepare(table)
        taken = healthy.taken(len(self.compared) + len(self.names))
        notices = [notice for each in taken for notice in self._teach_asset(*each)]
        self.taught += texts
        return notices

    def _teach_asset(self, name: str | None, walls: Floats, rows: Floats) -> list[Notice]:
        has_values = np.isfinite(rows).any(axis=1)
        n_rows, doubts = int(has_values.sum()), []
        is_short = n_rows and name not in self.assets and "warmup" not in self.settings.monitor
        asset = self._asset(name, **{"warmup": min(n_rows, _USUAL_WARMUP)} if is_short else {})
        if not asset.monitor.ready_:
            values, walls = rows[has_values, len(self.compared) :], walls[has_values]
            doubts = warmup_doubts(values, self.names, walls, self.timing.kind)
            asset.journal.doubts = doubts
        asset.monitor.learn_normal(rows)
        if not asset.monitor.ready_:
            self._warn(
                f"{name or 'the plant'} has only {n_rows:,} healthy rows, so the first rows "
                f"that follow make up its warm-up of {asset.monitor.warmup_:,}"
            )
        return [*(asset.mark("baseline", text) for text in doubts), *asset.changes()]

    @indivisible
    def _observe(self, table: Table) -> Results:
        """Take the oldest block that is held."""
        self._prepare(table)
        block = self._held.pop(0)
        if self.is_provisional and not block.is_provisional:
            for asset in self.assets.values():
                if last := asset.journal.last:
                    asset.journal.shift(redating(last.time, self.timing.dates))
        self.is_provisional = block.is_provisional
        if self._last_undated in block.times:
            time, self._last_undated = self._last_undated, None
            self._warn(f"the last run ended at {time!r} too; rows up to here may have come twice")
        batch = Batch(block, self._excluded, self.timing.kind)
        for name, places in _places(block).items():
            self._asset(name).observe(places, batch)
        return batch.results()

    def events(self) -> list[Event]:
        """All events that are kept: the open ones first, and in each part the latest first."""
        events = [event for asset in self.assets.values() for event in asset.events()]
        events += self.feed_events
        return sorted(events, key=lambda event: (event.end is not None, -event.start_instant))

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
        return _reply(text, [*asset.changes()], asset.open_events()) if asset else Reply(text, [])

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
        due = self.settings.pending.keys() & {"sensitivity", "muted"}
        self.settings.apply(self, due, warnings.warn)

        def changes(old: Sequence[str] | None) -> dict[str, Any]:
            names = [name for name in dict.fromkeys([*(old or ()), *muted]) if name not in unmuted]
            return {"muted": names or None} | ({"sensitivity": sensitivity} if sensitivity else {})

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
        everyone = f"all {cells.counted(len(chosen), 'asset')}" if self.group else "the plant"
        text = "; ".join(words for words, is_asked in done.items() if is_asked) or "nothing changed"
        return _reply(f"For {asset or everyone}, {text}.", notices, [])

    def accept(self) -> list[Notice]:
        """Take the state of the one asset in alarm or adrift as normal. Returns the ends of events.

        Raises:
            ValueError: Several assets are, so their events must be answered one by one.
        """
        events = [event for event in self.open_entries() if event.kind in EXCURSIONS]
        if len({event.asset for event in events}) > 1:
            raise ValueError(
                f"which event is normal? {cells.listed([e.id for e in events], 8)} are open; "
                "say it with: streampca answer --state FILE ID normal"
            )
        events.sort(key=lambda event: event.kind != "alarm")
        return self.answer(events[0].id, "normal").notices if events else []

    @indivisible
    def rebaseline(self) -> list[Notice]:
        """Start each asset afresh, with a new warm-up."""
        return [notice for asset in self.assets.values() for notice in asset.rebaseline()]


def _places(block: Block) -> dict[str | None, Ints]:
    """Where each asset's rows are in a block."""
    places: dict[str | None, list[int]] = {}
    for place, name in enumerate(block.assets):
        places.setdefault(name, []).append(place)
    by_asset = {name: np.array(its) for name, its in places.items()}
    return by_asset or {None: np.arange(len(block.values))}


def _reply(text: str, notices: list[Notice], open_events: list[Event]) -> Reply:
    """Add which events a change has ended, and which are still open."""
    ended = [notice for notice in notices if isinstance(notice, Event) and notice.end is not None]
    for words, events in ("Ended", ended), ("Still open", open_events):
        text += f" {words}: {cells.listed([event.id for event in events], 8)}." if events else ""
    return Reply(text, notices)
