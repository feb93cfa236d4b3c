"""One pass over a table: its blocks go to the assets, once the options can be met."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.interrupts import indivisible
from streampca.monitor import Monitor
from streampca.plant.asset import Asset, Places
from streampca.plant.baseline import warmup_doubts
from streampca.plant.healthy import HealthyRows
from streampca.plant.notices import Notice
from streampca.plant.peers import Peers, peer_name
from streampca.plant.periods import Periods
from streampca.plant.results import Results, in_order
from streampca.plant.state import FleetState
from streampca.streams.tables import Block, Table, cells, open_table
from streampca.streams.tables.rows import groups
from streampca.streams.tables.timing.dates import redating

_ROWS_FOR_A_STEP = 10  # of a live feed, before a duration is turned into rows
_USUAL_WARMUP = 500  # rows; fewer healthy ones are a warm-up too, if the monitor can do with them
_MOST_ASSETS = 100_000


class Feed:
    """Does a fleet's `open`, `observe` and `finish`.

    The command opens the table in another thread, so `open` must leave the assets alone.
    """

    def __init__(self, fleet: FleetState, healthy: Sequence[str], exclude: Sequence[str]) -> None:
        self._fleet, self._excluded = fleet, Periods(exclude)
        untaught = Periods([text for text in healthy if text not in fleet.taught])
        self._healthy = HealthyRows(untaught, self._excluded) if untaught.texts else None
        # Rows without dates cannot be skipped as seen, so an overlap can only be pointed out.
        alone = fleet.assets.get(None) if fleet.timing.kind != "dates" else None
        self._last_undated = (alone.last.time or None) if alone and alone.last else None
        self._warn: Callable[[str], None] = warnings.warn
        self._table: Table | None = None
        self._peers: Peers | None = None
        self._held: list[Block] = []
        self._unannounced: list[Notice] = []

    @contextmanager
    def open(self, path: Any, options: dict[str, Any]) -> Iterator[Table]:
        fleet, rows = self._fleet, self._healthy
        # A column that is left out now must not be taken for a new sensor in a later run.
        fleet.settings.update({name: options.pop(name, None) for name in ("columns", "ignore")})
        options = fleet.settings.reading | {k: v for k, v in options.items() if v is not None}
        options |= {
            "expected": fleet.names or None,
            "angles": fleet.settings.angles,
            "takes_new": True,
        }
        self._warn = options.get("warn", warnings.warn)
        paths = [path] if isinstance(path, str | os.PathLike) else path
        with open_table(path, after=fleet.bookmark(), **options) as self._table:
            # A file's healthy rows are fetched first, even those that an earlier run has seen.
            if rows and all(map(os.path.isfile, paths)):
                start = fleet.bookmark(from_the_start=True)
                with open_table(path, after=start, **options | {"warn": lambda _: None}) as again:
                    for block in chain(again, [None]):
                        self._gather(rows, self._with_peers(block, again), again)
                rows.is_complete, self._peers = True, None
            yield self._table

    def observe(self, block: Block) -> Iterator[Results]:
        table = self._table
        assert table is not None, "open a table first"
        self._hold(block, table)
        if self._healthy and self._healthy.is_complete:
            self._teach(self._healthy, table)
        awaits_teaching = self._healthy and not any(m.ready_ for m in self._fleet.monitors)
        if not (awaits_teaching or self._awaits_step(table)):
            yield from self._release(table)

    def _hold(self, block: Block | None, table: Table) -> None:
        blocks = self._with_peers(block, table)
        if self._healthy and not self._healthy.is_complete:
            self._gather(self._healthy, blocks, table)
        self._held += blocks

    def _with_peers(self, block: Block | None, table: Table) -> list[Block]:
        """The rows that are complete once this block has come. None is the table's end."""
        fleet, step = self._fleet, table.guesses.timing.step
        if block is None:
            return self._peers.finish(step) if self._peers else []
        if not fleet.has_peers:
            return [block]
        if self._peers is None:
            names = list(table.names)
            if not fleet.assets:
                left_out = fleet.settings.sensors(names, "inputs", "angles")
                fleet.compared = [name for name in names if name not in left_out]
            self._peers = Peers(list(map(names.index, fleet.compared)), set(map(str, fleet.assets)))
        return self._peers.add(block, step)

    def _awaits_step(self, table: Table) -> bool:
        """Whether a duration cannot be turned into rows yet."""
        if not self._fleet.settings.has_durations or table.guesses.timing.kind is None:
            return False
        is_early = table.live and not self._fleet.assets and table.n_rows < _ROWS_FOR_A_STEP
        return is_early or not table.guesses.timing.step

    def finish(self) -> Iterator[Results]:
        if table := self._table:
            self._hold(None, table)
            if self._healthy and (self._held or self._fleet.assets):
                self._teach(self._healthy, table)
            yield from self._release(table)

    def _places(self, block: Block) -> Iterator[tuple[str | None, Places]]:
        everything = np.arange(len(block.values))
        if self._fleet.group is None:
            yield None, everything
            return
        numbers = {name: number for number, name in enumerate(dict.fromkeys(block.assets))}
        names = list(numbers)
        for number, index in groups(np.array([numbers[name] for name in block.assets])):
            yield names[number], everything[index]

    def _prepare(self, table: Table) -> None:
        """Take from the table what its rows have shown of it."""
        fleet, guesses = self._fleet, table.guesses
        fleet.names, fleet.timing, fleet.codes = list(table.names), guesses.timing, guesses.codes
        fleet.units |= guesses.units
        self._excluded.read(fleet.timing)
        fleet.settings.apply(fleet.names, fleet.timing, fleet.monitors, self._warn)

    def _asset(self, name: str | None, **options: Any) -> Asset:
        fleet = self._fleet
        if name not in fleet.assets:
            if len(fleet.assets) == _MOST_ASSETS:
                raise ValueError(f"column {fleet.group} names more than {_MOST_ASSETS:,} assets")
            options = fleet.settings.monitor | options
            if peers := list(map(peer_name, fleet.compared)):
                options["inputs"] = peers + (options.get("inputs") or [])
            monitor = Monitor(feature_names=peers + fleet.names, **options)
            fleet.assets[name] = Asset(name, monitor, fleet.names)
        fleet.assets[name].widen(fleet.names)
        return fleet.assets[name]

    def _gather(self, rows: HealthyRows, blocks: list[Block], table: Table) -> None:
        fleet = self._fleet
        for block in blocks:
            for periods in (rows.periods, self._excluded):
                periods.read(table.guesses.timing)
            for name, places in self._places(block):
                asset = fleet.assets.get(name) if fleet.answers.standing else None
                rows.add(name, block, places, fleet.answers.faults(asset) if asset else [])

    @indivisible
    def _teach(self, healthy: HealthyRows, table: Table) -> None:
        fleet = self._fleet
        texts, self._healthy = healthy.periods.texts, None
        for text, n_rows in zip(texts, healthy.counts.tolist(), strict=True):
            if not n_rows and not table.live:
                raise ValueError(f"the healthy period {cells.quoted(text)} holds no row to learn")
        self._prepare(table)
        for name, walls, rows in healthy.taken(len(fleet.compared) + len(fleet.names)):
            self._teach_asset(name, walls, rows)
        fleet.taught += texts

    def _teach_asset(self, name: str | None, walls: Floats, rows: Floats) -> None:
        fleet = self._fleet
        has_values = np.isfinite(rows).any(axis=1)
        n_rows, walls = int(has_values.sum()), walls[has_values]
        is_short = n_rows and name not in fleet.assets and "warmup" not in fleet.settings.monitor
        asset = self._asset(name, **{"warmup": min(n_rows, _USUAL_WARMUP)} if is_short else {})
        if not asset.monitor.ready_:
            values = rows[has_values, len(fleet.compared) :]
            asset.doubts = warmup_doubts(values, fleet.names, walls, fleet.timing.kind)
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
        fleet = self._fleet
        self._prepare(table)
        block = self._held.pop(0)
        if fleet.is_provisional and not block.is_provisional:
            for asset in fleet.assets.values():
                asset.shift(redating(asset.last.time, fleet.timing.dates) if asset.last else 0.0)
        fleet.is_provisional = block.is_provisional
        if self._last_undated in block.times:
            time, self._last_undated = self._last_undated, None
            self._warn(f"the last run ended at {time!r} too; rows up to here may have come twice")
        scored, notices = [], []
        for name, places in self._places(block):
            its = self._asset(name).observe(block, places, self._excluded, fleet.timing.kind)
            scored += its[0]
            notices += its[1]
        return in_order(block, scored, notices)
