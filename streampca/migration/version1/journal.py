"""The journal that `streampca monitor --state` kept in a version 1 monitor's `metadata`."""

from typing import Any

import numpy as np

from streampca.core.record import Record
from streampca.migration.version1.models import Old, taken


def upgrade(metadata: Any, n_rows: int, n_sensors: int) -> Any:
    """The same metadata, with the journal as version 2 kept it."""
    old = metadata.get("journal") if isinstance(metadata, dict) else None
    if not (isinstance(old, dict) and {"stretch", "totals", "recent"} <= old.keys()):
        return metadata
    ended = [entry for entries in old["ended"].values() for entry in entries]
    times = {1: old.get("first_time", ""), **{row: time for row, time, *_ in old["points"]}}
    for entry in ended:
        times |= {entry["start_row"]: entry["start_time"], entry["end_row"]: entry["end_time"]}
    times |= old["starts"] | old["recent"]
    timing, at, offset = _read_times(times)
    rows, last = sorted(old["recent"]), max(old["recent"], default=0)
    recent = {"last_row": last, "times": [times[row] for row in rows]}
    recent["instants"] = np.array([at[row] for row in rows], float)
    # The control chart carries over. The sensors' values were not kept.
    points = [[row, at[row], -at[row], -score / limit, 0] for row, _, score, limit in old["points"]]
    if not points or points[0][0] > 1:
        points.insert(0, [1, at[1], -at[1], np.nan, np.nan])
    journal: Record = taken(old, "totals counts") | {"n_read": last, "first_time": times[1]}
    journal |= {
        "is_running": True,
        "has_paused": False,
        "ended": [_entry(entry, at) for entry in ended],
        "starts": [[row, time, at[row]] for row, time in old["starts"].items()],
        "offsets": [[at[1], offset]] if timing["kind"] == "dates" else [],
        "overview": {"most": 640, "length": old["stretch"], "stretches": np.array(points, float)},
        "recent": recent | {"values": np.empty((len(rows), 3, 0))},
    }
    journal |= {"last": None, "awaited": {}, "evidence": [], "pauses": []}
    if last == n_rows > 0:
        journal["last"] = {"time": times[last], "instant": at[last], "offset": offset}
        journal["last"]["values"] = np.full(n_sensors, np.nan)
    plant: Record = {"settings": {"reading": {}, "monitor": {}, "pending": {}}, "timing": timing}
    plant |= {"units": {}, "codes": {}, "taught": [], "silences": []}
    return metadata | {"journal": journal, "plant": plant}


def _read_times(times: dict[int, str]) -> tuple[Record, dict[int, float], float]:
    """Version 1 kept times only as typed. Returns each row's instant, and the latest offset."""
    from streampca.streams.tables import guess_times  # which is slow to import

    rows = np.array(sorted(times))
    guess, instants, offsets = guess_times([times[row] for row in rows.tolist()])
    timing = taken(guess.record(), "kind dates is_provisional is_zoned")
    timing |= {"clock_changes": [], "step": None, "tick": None, "grid": None}
    is_known = np.isfinite(instants)
    instants = np.interp(rows, rows[is_known], instants[is_known]) if is_known.any() else 1.0 * rows
    return timing, dict(zip(rows.tolist(), instants.tolist(), strict=True)), float(offsets[-1])


def _entry(old: Old, instants: dict[int, float]) -> Record:
    sensor = old["sensors"][:1] if old["kind"] == "stuck" else []
    new: Record = {"id": "/".join([old["kind"], *sensor, str(old["start_row"])]), "asset": None}
    new |= {f"{edge}_instant": instants[old[f"{edge}_row"]] for edge in ("start", "end")}
    return old | new | {"outcome": "recovered"}
