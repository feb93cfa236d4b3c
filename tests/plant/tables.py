"""Small tables for the tests of `plant`."""

import numpy as np
import pandas as pd

from streampca.plant import Fleet

START = pd.Timestamp("2025-01-01")


def healthy(n_rows=1000, seed=0):
    """A row a minute of three sensors that follow one load."""
    rng = np.random.default_rng(seed)
    rows = [120, 8, 60] + rng.normal(size=(n_rows, 1)) + 0.3 * rng.normal(size=(n_rows, 3))
    frame = pd.DataFrame(rows, columns=["flow", "pressure", "heat"])
    return frame.assign(time=pd.date_range(START, periods=n_rows, freq="min"))


def at(minute):
    return str(START + pd.Timedelta(minutes=minute))


def pumps(**frames):
    return pd.concat(f.assign(pump=n) for n, f in frames.items()).sort_values("time", kind="stable")


def watch(fleet, frame, **options):
    frame.to_parquet("rows.parquet", index=False)
    return list(fleet.watch("rows.parquet", **options))


def watched(frame, **options):
    watch(fleet := Fleet("pump" if "pump" in frame else None, **options), frame)
    return fleet
