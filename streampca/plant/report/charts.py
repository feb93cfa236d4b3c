"""The report's geometry: SVG paths in a box of `WIDTH` by `HEIGHT`, which the page stretches."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby

import numpy as np

from streampca.core.arrays import Floats
from streampca.streams.tables.timing.stamps import DAY, EPOCH

WIDTH, HEIGHT = 1000, 100
_MARGIN = 6  # above and below what is drawn
_TICK_STEPS = [
    *(size * unit for unit in (1, 60) for size in (1, 2, 5, 10, 15, 30)),
    *(hours * 3600 for hours in (1, 2, 3, 6, 12)),
    *(days * DAY for days in (1, 2, 4, 7, 14, 28, 56, 91, 182, 364, 728, 1820, 3640)),
]
_MOST_TICKS = 5  # as many dates as fit across a phone


@dataclass
class Axis:
    low: float
    high: float

    @classmethod
    def round(cls, *arrays: Floats, share: float = 0.0) -> "Axis":
        """An axis for all but the most extreme `share` of the values at each end."""
        values = np.concatenate([array[np.isfinite(array)] for array in arrays])
        if not len(values):
            return cls(0.0, 1.0)
        inner = np.quantile(values, [share, 1 - share])
        reach = np.ptp(inner) or np.inf
        return cls(max(values.min(), inner[0] - reach), min(values.max(), inner[1] + reach))

    def fractions(self, values: Floats | float) -> Floats:
        if self.high == self.low:
            return np.asarray(values) * 0 + 0.5
        return np.clip((np.asarray(values) - self.low) / (self.high - self.low), 0, 1)

    def x(self, values: Floats | float) -> Floats:
        return np.round(WIDTH * self.fractions(values))

    def y(self, values: Floats | float) -> Floats:
        return np.round(HEIGHT - _MARGIN - (HEIGHT - 2 * _MARGIN) * self.fractions(values))

    def labels(self) -> tuple[str, str]:
        """The top and the bottom, with enough digits to tell them apart."""
        size, span = max(abs(self.low), abs(self.high)), self.high - self.low
        digits = int(np.clip(2 + np.ceil(np.log10(size / span)), 3, 12)) if span else 4
        top, bottom = (float(f"{value:.{digits}g}") for value in (self.high, self.low))
        return f"{top:,.12g}", f"{bottom:,.12g}"

    def bar(self, start: float, end: float, least: float = 2) -> tuple[float, float]:
        """The left edge and the width of a bar that is never too thin to see."""
        left, right = (round(float(WIDTH * self.fractions(edge)), 1) for edge in (start, end))
        return min(left, WIDTH - least), round(max(right - left, least), 1)


def _runs(is_drawn: np.ndarray, breaks: np.ndarray | None = None) -> Iterator[np.ndarray]:
    index = np.flatnonzero(is_drawn)
    is_cut = np.diff(index) > 1
    if breaks is not None:
        is_cut |= breaks[index[1:]]
    return iter(np.split(index, np.flatnonzero(is_cut) + 1) if len(index) else [])


def _path(x: Floats, y: Floats) -> str:
    """Steps from point to point take fewer digits than the points."""
    steps = np.column_stack([np.diff(x), np.diff(y)]).astype(int).ravel().tolist() or [0, 0]
    return f"M{x[0]:.0f} {y[0]:.0f}l{' '.join(map(str, steps))}".replace(" -", "-")


def line(x: Floats, y: Floats, breaks: np.ndarray | None = None) -> str:
    return "".join(_path(x[run], y[run]) for run in _runs(np.isfinite(y), breaks))


def band(x: Floats, low: Floats, high: Floats, breaks: np.ndarray | None = None) -> str:
    return "".join(
        _path(np.concatenate([x[run], x[run][::-1]]), np.concatenate([high[run], low[run][::-1]]))
        + "z"
        for run in _runs(np.isfinite(low + high), breaks)
    )


def spells(
    axis: Axis, starts: Floats, ends: Floats, values: Floats
) -> list[tuple[float, float, int]]:
    """The bars of runs of one value, with that value. NaN is -1."""
    bars = []
    for value, run in groupby(enumerate(np.nan_to_num(values, nan=-1).tolist()), lambda p: p[1]):
        places = [place for place, _ in run]
        end = starts[places[-1] + 1] if places[-1] + 1 < len(starts) else ends[-1]
        bars.append((*axis.bar(starts[places[0]], end), int(value)))
    return bars


def time_ticks(axis: Axis, offset: float) -> list[tuple[float, str]]:
    """Round times on the plant's clock, each with its place in percent."""
    span = axis.high - axis.low
    step = next((step for step in _TICK_STEPS if span < _MOST_TICKS * step), span / 4)
    form = (
        "%H:%M:%S"
        if step < 60
        else "%H:%M"
        if step < DAY
        else "%d %b"
        if span < 400 * DAY
        else "%b %Y"
    )
    ticks = []
    for wall in np.arange(
        np.ceil((axis.low + offset) / step) * step, axis.high + offset, step
    ).tolist():
        moment = EPOCH + timedelta(seconds=wall)
        text = moment.strftime("%d %b" if step < DAY and wall % DAY == 0 else form)
        ticks.append((round(100 * float(axis.fractions(wall - offset)), 1), text))
    return ticks


def row_ticks(axis: Axis) -> list[tuple[float, str]]:
    steps = (size * 10**power for power in range(15) for size in (1, 2, 5))
    step = next(step for step in steps if axis.high - axis.low < _MOST_TICKS * step)
    rows = range(int(axis.low // step + 1) * step, int(axis.high) + 1, step)
    return [(round(100 * float(axis.fractions(row)), 1), f"row {row:,}") for row in rows]
