"""The journal that `streampca monitor --state` kept in a version 1 monitor's `metadata`."""

from typing import Any

import numpy as np

from streampca.core.record import Record
from streampca.migration.version1.common import Old
from streampca.streams.tables import guess_times

_MOST_STRETCHES = 640


def upgrade(metadata: Any, n_rows: int, n_sensors: int) -> Any:
    """The same metadata, with the journal as today's command keeps it."""
    old = metadata.get("journal") if isinstance(metadata, dict) else None
    if not (isinstance(old, dict) and {"stretch", "totals", "recent"} <= old.keys()):
        return metadata
    ended = [entry for entries in old["ended"].values() for entry in entries]
    times = {1: old.get("first_time", ""), **{row: time for row, time, *_ in old["points"]}}
    for entry in ended:
        times |= {entry["start_row"]: entry["start_time"], entry["end_row"]: entry["end_time"]}
    times |= old["starts"] | old["recent"]
    timing, instants, offset = _read_times(times)
    recent, last = sorted(old["recent"]), max(old["recent"], default=0)
    journal = {
        "n_read": last,
        "last": {
            "time": times[last],
            "instant": instants[last],
            "offset": offset,
            "values": np.full(n_sensors, np.nan),
            "gap": 0.0,
        }
        if last == n_rows > 0
        else None,
        "is_running": True,
        "has_paused": False,
        "first_time": times[1],
        "totals": old["totals"],
        "counts": old["counts"],
        "ended": [_entry(entry, instants) for entry in ended],
        "starts": [[row, time, instants[row]] for row, time in old["starts"].items()],
        "awaited": {},
        "evidence": [],
        "pauses": [],
        "offsets": [[instants[1], offset]] if timing.kind == "dates" else [],
        "overview": _overview(old, instants),
        "recent": {
            "last_row": last,
            "times": [times[row] for row in recent],
            "instants": np.array([instants[row] for row in recent], float),
            "values": np.empty((len(recent), 3, 0)),
        },
    }
    plant = {
        "settings": {"reading": {}, "monitor": {}, "pending": {}},
        "units": {},
        "timing": timing.record(),
        "codes": {},
        "taught": [],
        "silences": [],
    }
    return metadata | {"journal": journal, "plant": plant}


def _read_times(times: dict[int, str]) -> tuple[Any, dict[int, float], float]:
    """Version 1 kept times only as typed. Returns each row's instant, and the latest offset."""
    rows = np.array(sorted(times))
    timing, instants, offsets = guess_times([times[row] for row in rows.tolist()])
    is_known = np.isfinite(instants)
    instants = np.interp(rows, rows[is_known], instants[is_known]) if is_known.any() else 1.0 * rows
    return timing, dict(zip(rows.tolist(), instants.tolist(), strict=True)), float(offsets[-1])


def _entry(old: Old, instants: dict[int, float]) -> Record:
    sensor = old["sensors"][:1] if old["kind"] == "stuck" else []
    return old | {
        "id": "/".join([old["kind"], *sensor, str(old["start_row"])]),
        "asset": None,
        "start_instant": instants[old["start_row"]],
        "end_instant": instants[old["end_row"]],
        "outcome": "recovered",
    }


def _overview(old: Old, instants: dict[int, float]) -> Record:
    """The control chart carries over. The sensors' values were not kept."""
    stretches = [
        [row, instants[row], -instants[row], -score / limit, 0]
        for row, _, score, limit in old["points"]
    ]
    if not stretches or stretches[0][0] > 1:
        stretches.insert(0, [1, instants[1], -instants[1], np.nan, np.nan])
    return {
        "most": _MOST_STRETCHES,
        "length": old["stretch"],
        "stretches": np.array(stretches, float),
    }
