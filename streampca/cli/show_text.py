"""A model in words. It goes by the attributes that a model has, and so serves them all."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streampca.streams.tables.cells import counted, listed, tidy
from streampca.streams.tables.columns import column_names

_MOST_COMPONENTS = 20
_MOST_LOADINGS = 4


def describe(model: Any) -> Iterator[str]:
    if hasattr(model, "assets"):
        yield from _fleet(model)
        return
    options = model.get_options()
    options.pop("feature_names", None)
    yield f"Model:    {type(model).__name__}"
    yield "Options:  " + ", ".join(f"{name}={value!r}" for name, value in options.items())
    if not (n_rows := getattr(model, "n_samples_seen_", 0)):
        yield "It has learned nothing yet."
        return
    window = options.get("window") or n_rows
    forgotten = f", of which it keeps the last {window:,} (--set window=N keeps more)"
    yield f"Learned:  {counted(n_rows, 'row')}{forgotten if window < n_rows else ''}"
    names = column_names(model)
    yield f"Columns:  {len(names):,}: {listed(names, 12)}"
    if classes := [tidy(str(label)) for label in getattr(model, "classes_", ())]:
        yield f"Classes:  {len(classes):,}: {listed(classes, 12)}"
    if hasattr(model, "open_events_"):
        yield from _monitor(model)
    elif hasattr(model, "dimensions_"):
        dimensions = ", ".join(map(str, model.dimensions_))
        yield f"Found:    subspaces of dimension {dimensions}" if dimensions else "Found:    none"
    elif hasattr(model, "components_"):
        yield from _components(model, names)


def _fleet(fleet: Any) -> Iterator[str]:
    from streampca.plant import wording

    options = fleet.settings.reading | fleet.settings.monitor
    yield "Model:    Fleet"
    yield "Options:  " + ", ".join(f"{name}={value!r}" for name, value in options.items())
    yield f"Assets:   {len(fleet.assets):,}: {listed(list(map(tidy, fleet.assets)), 12)}"
    yield f"Columns:  {len(fleet.names):,}: {listed(fleet.names, 12)}"
    yield from wording.findings(fleet)
    for entry in fleet.open_entries():
        since = wording.when(entry.start_row, entry.start_time)
        what = tidy(f"{entry.asset or ''} {entry.kind}")
        yield f"Open:     {what} since {since}: {wording.finding(fleet, entry)}"


def _monitor(monitor: Any) -> Iterator[str]:
    state = "scoring" if monitor.ready_ else f"in a warm-up of {monitor.warmup_:,} rows"
    yield f"State:    {state}"
    for event in monitor.open_events_:
        sensors = tidy(", ".join(map(str, event.sensors)))
        yield f"Open:     {event.kind} since row {event.start + 1:,}: {sensors}"


def _components(model: Any, names: list[str]) -> Iterator[str]:
    components = model.components_
    shares = getattr(model, "explained_variance_ratio_", None)
    yield ""
    yield "Output  " + ("" if shares is None else "Explained    Total  ") + "Largest weights"
    for j, axis in enumerate(components[:_MOST_COMPONENTS]):
        order = np.argsort(-np.abs(axis), kind="stable")[:_MOST_LOADINGS]
        weights = ", ".join(f"{names[i]} {axis[i]:+.3g}" for i in order if axis[i])
        explained = "" if shares is None else f"{shares[j]:9.1%}  {shares[: j + 1].sum():7.1%}  "
        yield f"c{j + 1:<5}  {explained}{weights or 'not determined'}"
    if len(components) > _MOST_COMPONENTS:
        yield f"and {len(components) - _MOST_COMPONENTS} more"
