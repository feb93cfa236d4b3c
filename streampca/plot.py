"""Pictures of a model. Each function draws on `ax`, or on a new figure, and returns the axes."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.errors import needs
from streampca.streams.images import mosaic, window_shape

with needs("matplotlib", "streampca.plot"):
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator, PercentFormatter

__all__ = ["component_images", "loadings", "scores", "scree"]

_MARKERS = "os^Dv"  # with matplotlib's ten colours, these tell fifty classes apart
_MOST_LABELS = 50
_MOST_NUMBERED_ROWS = 30


def scree(model: Any, ax: Axes | None = None, *, log: bool = False) -> Axes:
    """Each component's share of the variance as a bar, and their running total as a line."""
    shares = _read(model, "explained_variance_ratio_")
    numbers = np.arange(1, len(shares) + 1)
    ax = _axes(ax)
    ax.bar(numbers, shares, label="each component", log=log)
    ax.plot(numbers, shares.cumsum(), "C1.-", label="running total")
    ax.set(xlabel="component", ylabel="share of the variance", xlim=(0.4, len(shares) + 0.6))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if not log:
        ax.yaxis.set_major_formatter(PercentFormatter(1.0))
    ax.legend()
    return ax


def component_images(
    model: Any,
    shape: Sequence[int] | None = None,
    ax: Axes | None = None,
    *,
    columns: int | None = None,
) -> Axes:
    """The components as images, in reading order. Zero is grey, and each has its own scale.

    `shape` is (height, width) or (height, width, 3), and may be left out for square images.
    """
    components = _read(model, "components_")
    n_features = components.shape[1]
    if shape is None and (shape := window_shape(n_features)) is None:
        raise ValueError(f"{n_features} features make no square image: give shape=(height, width)")
    if len(shape) < 2 or tuple(shape[2:]) not in ((), (1,), (3,)) or math.prod(shape) != n_features:
        raise ValueError(f"{n_features} features make no grey or RGB image of shape {tuple(shape)}")
    if columns is not None:
        options.integer("columns", columns)
    ax = _axes(ax)
    ax.imshow(mosaic(components, shape, columns), interpolation="nearest")
    ax.set_axis_off()
    return ax


def scores(
    model: Any,
    X: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    components: tuple[int, int] = (0, 1),
) -> Axes:
    """The rows of `X` as points, by two of the model's outputs; or its only output, by row.

    Labels in `y` get a legend, and a quantity gets a colour bar. `components` counts from 0.
    """
    outputs = model.transform_many(X)
    outputs = outputs.reshape(len(outputs), math.prod(outputs.shape[1:]))
    if outputs.shape[1] == 1 and components == (0, 1):
        points, names = np.c_[np.arange(len(outputs)), outputs], ["row", "component 1"]
    elif len(components) == 2 and all(0 <= j < outputs.shape[1] for j in components):
        points, names = outputs[:, list(components)], [f"component {j + 1}" for j in components]
    else:
        raise ValueError(
            f"components must be two of 0 to {outputs.shape[1] - 1}, not {components!r}"
        )
    if y is not None and len(y) != len(points):
        raise ValueError(f"there are {len(points)} rows but {len(y)} labels")
    classes = {} if y is None else _rows_by_class(y)

    ax = _axes(ax)
    style: dict[str, Any] = {"s": 14, "alpha": 0.75, "linewidths": 0}
    for i, (label, rows) in enumerate(classes.items()):
        across, up = points[rows].T
        ax.scatter(across, up, c=f"C{i}", marker=_MARKERS[i // 10], label=label, **style)
    if classes:
        columns = math.ceil(len(classes) / 17)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), ncols=columns, fontsize="small")
    else:
        dots = ax.scatter(points[:, 0], points[:, 1], c=y, **style)
        if y is not None:
            ax.figure.colorbar(dots, ax=ax)
    ax.set(xlabel=names[0], ylabel=names[1])
    return ax


def loadings(model: Any, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """A heat map with a row for each variable and a column for each factor.

    Factors are drawn for variables of unit variance, and other models' `components_` as they are.
    """
    weights, kind = _read(model, "components_").T, "component"
    limit = np.abs(weights).max() or 1.0
    if hasattr(model, "uniquenesses_"):
        deviations = np.sqrt(model.communalities_ + model.uniquenesses_)
        weights = weights / np.where(deviations > 0, deviations, 1.0)[:, None]
        kind, limit = "factor", max(np.abs(weights).max(), 1.0)
    n_variables, k = weights.shape
    if names is not None and len(names) != n_variables:
        raise ValueError(f"there are {n_variables} variables but {len(names)} names")

    ax = _axes(ax)
    extent = (0.5, k + 0.5, n_variables - 0.5, -0.5)
    cells = ax.imshow(
        weights,
        "RdBu_r",
        aspect="auto",
        vmin=-limit,
        vmax=limit,
        extent=extent,
        interpolation="nearest",
    )
    ax.figure.colorbar(cells, ax=ax, label="loading")
    ax.set_xlabel(kind)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    shown = slice(None, None, math.ceil(n_variables / _MOST_LABELS))
    labels = [str(name) for name in (range(n_variables) if names is None else names)]
    ax.set_yticks(range(n_variables)[shown], labels[shown], fontsize="small", parse_math=False)
    if n_variables <= _MOST_NUMBERED_ROWS and k <= 10:
        for (i, j), weight in np.ndenumerate(weights):
            colour = "white" if abs(weight) > 0.6 * limit else "black"
            ax.text(j + 1, i, f"{weight:z.2f}", c=colour, ha="center", va="center", size="small")
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # only now: it chooses a window system

    return pyplot.subplots(layout="constrained")[1]


def _read(model: Any, attribute: str) -> np.ndarray:
    if not hasattr(type(model), attribute):
        raise TypeError(f"this plot needs {attribute}, which a {type(model).__name__} lacks")
    return np.asarray(getattr(model, attribute), dtype=float)


def _rows_by_class(y: Any) -> dict[str, list[int]]:
    """The rows of each label, or nothing where `y` is a quantity."""
    rows: dict[Any, list[int]] = {}
    for row, label in enumerate(y):
        rows.setdefault(label, []).append(row)
    if all(isinstance(label, Real) for label in rows):
        if len(rows) > _MOST_LABELS or not all(float(label).is_integer() for label in rows):
            return {}
        return {str(label): rows[label] for label in sorted(rows)}
    if len(rows) > _MOST_LABELS:
        raise ValueError(f"a legend holds {_MOST_LABELS} labels, and y has {len(rows)}")
    return {str(label): rows[label] for label in sorted(rows, key=str)}
