"""A fleet, and the journal in a monitor's `metadata`, from format version 2."""

import math
from typing import Any

import numpy as np

from streampca.core.encoding import packed, unpacked

Record = dict[str, Any]


def upgrade(model: str, record: Record) -> Record:
    if model == "Fleet":
        assets = [{"name": each["name"], **unpacked(each)} for each in record["assets"]]
        assets = [packed(each | {"journal": _journal(each["journal"])}) for each in assets]
        return _plant(record) | {"assets": assets}
    metadata = record["metadata"] if model == "Monitor" else None
    plant = metadata.get("plant") if isinstance(metadata, dict) else None
    if metadata and isinstance(plant, dict) and "silences" in plant:  # else it is the user's own
        ours = {"plant": _plant(plant), "journal": _journal(metadata["journal"])}
        return record | {"metadata": metadata | ours}
    return record


def _plant(old: Record) -> Record:
    new: Record = old | {"peers": None, "answers": [], "replies": []}
    new["feed_events"] = list(map(_event, new.pop("silences")))
    return new


def _journal(old: Record) -> Record:
    totals, counts, last = old["totals"], old["counts"], old["last"]
    return old | {
        "last": last and {name: last[name] for name in ("time", "instant", "offset", "values")},
        "doubts": [],
        "totals": {
            n: totals.get(n, 0) for n in ("scored", "alarm", "drift", "excluded", "stopped")
        },
        "counts": {n: counts.get(n, 0) for n in ("alarm", "drift", "stuck", "lost", "gap")},
        "score": None,
        "ended": list(map(_event, old["ended"])),
        "starts": [dict(zip(("row", "time", "instant"), s, strict=True)) for s in old["starts"]],
        "pauses": [dict(zip(("why", "start", "end"), p, strict=True)) for p in old["pauses"]],
        "offsets": np.array(old["offsets"], float).reshape(-1, 2),
        "overview": _overview(old["overview"]),
    }


def _event(old: Record) -> Record:
    """Version 2 counted its rows from 1, and kept no expected values."""
    same = "id kind asset start_time end_time start_instant end_instant outcome peak sensors shares"
    start, end, n_sensors = old["start_row"] - 1, old["end_row"], len(old["sensors"])
    return {
        **{name: old[name] for name in same.split()},
        "start": start,
        "end": None if end is None else end - 1,
        "peak_row": max(start, 0),
        "reported": end or max(start, 0),
        "deviations": old.get("deviations") or [0.0] * n_sensors,
        "expected": [math.nan] * n_sensors,
        **{
            name: old.get(name, [])
            for name in ("onset_sensors", "onset_shares", "onset_deviations")
        },
    }


def _overview(old: Record) -> Record:
    """Version 2 kept no means, so the middle of each stretch's range stands in."""
    table = old["stretches"]
    least, greatest = table[:, 5::2], -table[:, 6::2]
    counts = old["length"] * np.isfinite(least)
    sums = [counts, counts * np.nan_to_num(least + greatest) / 2, np.where(counts, np.nan, 0)]
    return {
        "length": old["length"],
        "first_rows": table[:, 0],
        "starts": table[:, 1],
        "ends": -table[:, 2],
        "scores": -table[:, 3],
        "modes": table[:, 4],
        "least": least,
        "greatest": greatest,
        "sums": np.stack(sums, axis=1),
    }
