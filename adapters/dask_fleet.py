"""Watch a fleet's history with Dask: each asset's rows go to one worker, in one pass."""

import copy
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask

from streampca.plant import Event, Fleet
from streampca.streams.tables.cells import class_name

_SHARE = "_streampca_share"


def watch_fleet(fleet: Fleet, frame: Any, **options: Any) -> list[Event]:
    """Observe all rows of a Dask frame on the current scheduler, as `fleet.watch` would a file's.

    The rows may be in any order, wide or long. Each asset's must fit in one worker's memory. If a
    partition fails, `fleet` stays as it was.

    Args:
        fleet: A `Fleet` with a `group`. What it has learned is kept, and rows that it has seen are
            skipped. Afterwards it can be saved, reported on, or go on to a live feed.
        frame: A Dask data frame with the group's column and a column or index of times.
        **options: Those of `Fleet.open`, such as `healthy`, `exclude` and `ignore`.

    Returns:
        Every event that started or ended in these rows, in its latest form, oldest first.
    """
    if not (dask.is_dask_collection(frame) and hasattr(frame, "columns")):
        raise TypeError(f"frame must be a Dask data frame, not {type(frame).__name__}")
    if frame.index.name is not None or frame.index.dtype.kind == "M":
        frame = frame.reset_index()
    if fleet.group not in frame.columns:
        raise ValueError(f"the fleet's group, {fleet.group!r}, must be a column of the frame")

    n_shares = frame.npartitions
    numbers = frame[fleet.group].map_partitions(_shares, n_shares, meta=(_SHARE, "int64"))
    dealt = frame.assign(**{_SHARE: numbers}).set_index(_SHARE, divisions=[*range(n_shares + 1)])
    parts = dealt.to_delayed(optimize_graph=False)
    fleets = [
        fleet.part([name for name in fleet.assets if _share(name, n_shares) == share])
        for share in range(n_shares)
    ]
    sensors = [dask.delayed(_sensors)(fleets[0], rows, options) for rows in parts]
    names: Any = fleet.names or dask.delayed(_union)(sensors)
    shares = zip(fleets, parts, strict=True)
    results = dask.compute(*(dask.delayed(_watched)(*share, names, options) for share in shares))
    for watched, _ in results:
        fleet.merge(watched)
    entries = [entry for _, entries in results for entry in entries]
    return sorted(entries, key=lambda entry: (entry.start_instant, entry.id))


def _share(name: Any, n_shares: int) -> int:
    return zlib.crc32(class_name(str(name)).encode()) % n_shares


def _shares(names: Any, n_shares: int) -> Any:
    known = {name: _share(name, n_shares) for name in names.dropna().unique()}
    return names.astype(object).map(known).fillna(0).astype("int64")


@contextmanager
def _as_file(rows: Any) -> Iterator[Path]:
    """The table reader takes files, and knows how to order, pivot and resample them."""
    with tempfile.TemporaryDirectory() as folder:
        rows.rename(columns=str).to_parquet(path := Path(folder, "partition"), index=False)
        yield path


def _sensors(fleet: Fleet, rows: Any, options: dict[str, Any]) -> list[str]:
    if not len(rows):
        return []
    quietly: dict[str, Any] = options | {"healthy": (), "warn": lambda _: None}
    with _as_file(rows) as path, copy.deepcopy(fleet).open(path, **quietly) as table:
        if table.guesses.timing.kind in (None, "clock"):
            raise ValueError("the frame needs a column of times, as Dask does not keep the order")
        return table.names


def _union(lists: list[list[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))


def _watched(
    fleet: Fleet, rows: Any, names: list[str], options: dict[str, Any]
) -> tuple[Fleet, list[Event]]:
    """On a copy, since a task that is run again after a worker's death needs its input whole."""
    fleet = copy.deepcopy(fleet)
    entries: dict[str, Event] = {}
    if not len(rows):
        return fleet.part([]), []
    fleet.names = names
    with _as_file(rows) as path:
        for results in fleet.watch(path, **options):
            entries |= {each.id: each for each in results.notices if isinstance(each, Event)}
    entries |= {entry.id: entry for entry in fleet.open_entries() if entry.id in entries}
    return fleet, list(entries.values())
