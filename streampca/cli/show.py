"""`streampca show`: describe a saved model, going by the attributes that it has."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

_MOST_COMPONENTS = 20
_MOST_LOADINGS = 4


def show(
    model: Annotated[Path, typer.Argument(help="A saved model, or a monitor's state.")],
) -> None:
    """Describe a saved model: its options, its columns and what it has learned."""
    import streampca
    from streampca.cli.table_output import prepare_stdout
    from streampca.streams.tables.cells import printable

    prepare_stdout()
    print(*map(printable, describe(streampca.load(model))), sep="\n")


def describe(model: Any) -> Iterator[str]:
    from streampca.streams.tables import column_names
    from streampca.streams.tables.cells import counted, listed, tidy

    is_fleet = hasattr(model, "assets")
    options = model.settings.reading | model.settings.monitor if is_fleet else model.get_options()
    options.pop("feature_names", None)
    yield f"Model:    {type(model).__name__}"
    yield "Options:  " + ", ".join(f"{name}={value!r}" for name, value in options.items())
    if not (n_rows := model.n_rows if is_fleet else getattr(model, "n_samples_seen_", 0)):
        yield "It has learned nothing yet."
        return
    window = options.get("window") or n_rows
    forgotten = f", of which it keeps the last {window:,} (--set window=N keeps more)"
    yield f"Learned:  {counted(n_rows, 'row')}{forgotten if window < n_rows else ''}"
    names = model.names if is_fleet else column_names(model)
    yield f"Columns:  {len(names):,}: {listed(names, 12)}"
    for title, attribute in ("Classes:", "classes_"), ("Assets:", "assets"):
        if items := [tidy(str(item)) for item in getattr(model, attribute, ())]:
            yield f"{title:<10}{len(items):,}: {listed(items, 12)}"
    if is_fleet:
        from streampca.plant import wording

        yield from wording.findings(model)
        yield from (f"Open:     {wording.listing(model, each)}" for each in model.open_entries())
    elif hasattr(model, "open_events_"):
        state = "scoring" if model.ready_ else f"in a warm-up of {model.warmup_:,} rows"
        yield f"State:    {state}"
        for event in model.open_events_:
            sensors = ", ".join(map(str, event.sensors))
            yield f"Open:     {event.kind} since row {event.start_row:,}: {sensors}"
    elif hasattr(model, "dimensions_"):
        dimensions = ", ".join(map(str, model.dimensions_))
        yield f"Found:    subspaces of dimension {dimensions}" if dimensions else "Found:    none"
    elif hasattr(model, "components_"):
        yield from _components(model, names)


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
