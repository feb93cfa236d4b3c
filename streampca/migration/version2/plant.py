"""A fleet, and the journal in a monitor's `metadata`, from format version 2."""

from typing import Any

import numpy as np

from streampca.core.storage import packed, unpacked

Record = dict[str, Any]
_LAST_ROW = ("time", "instant", "offset", "values")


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
    new: Record = old | {"has_peers": False, "compared": [], "answers": {"log": []}, "replies": {}}
    new["feed_events"] = list(map(_event, new.pop("silences")))
    return new


def _journal(old: Record) -> Record:
    new: Record = old | {"doubts": [], "score": None, "ended": list(map(_event, old["ended"]))}
    starts, awaited = new.pop("starts"), new.pop("awaited")
    late = (event for event in old["ended"] if event["id"] in awaited)
    starts = starts + [[e["start_row"], e["start_time"], e["start_instant"]] for e in late]
    return new | {
        "landmarks": np.empty((0, 2)),
        "last": old["last"] and {name: old["last"][name] for name in _LAST_ROW},
        "onsets": [dict(zip(("row", "time", "instant"), each, strict=True)) for each in starts],
        "evidence": {each.pop("id"): each for each in map(dict, old["evidence"])},
        "pauses": [dict(zip(("why", "start", "end"), p, strict=True)) for p in old["pauses"]],
        "offsets": np.array(old["offsets"], float).reshape(-1, 2),
        "overview": old["overview"] | {"stretches": _stretches(**old["overview"])},
    }


def _event(old: Record) -> Record:
    """Version 2 counted its rows from 1, and kept no expected values."""
    same = "id kind asset start_time end_time start_instant end_instant outcome peak sensors shares"
    start, end, n_sensors = old["start_row"] - 1, old["end_row"], len(old["sensors"])
    new = {name: old[name] for name in same.split()}
    new |= {f"onset_{n}": old.get(f"onset_{n}", []) for n in ("sensors", "shares", "deviations")}
    new |= {"start": start, "end": None if end is None else end - 1, "peak_row": max(start, 0)}
    new |= {"reported": end or max(start, 0), "expected": [np.nan] * n_sensors}
    return new | {"deviations": old.get("deviations") or [0.0] * n_sensors}


def _stretches(stretches: np.ndarray, length: int, most: int) -> Record:
    """Maxima were held negated. There were no means, so the middle of each range stands in."""
    rows, starts, ends, scores, modes = stretches[:, :5].T
    least, greatest = stretches[:, 5::2], -stretches[:, 6::2]
    counts = length * np.isfinite(least)
    sums = [counts, counts * np.nan_to_num(least + greatest) / 2, np.where(counts, np.nan, 0)]
    new = {"first_rows": rows, "starts": starts, "ends": -ends, "scores": -scores, "modes": modes}
    return new | {"least": least, "greatest": greatest, "sums": np.stack(sums, axis=1)}
