"""Which sensors are in use, and their units: centre, scale and resolution."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.core.state import State

N_BLOCKS = 10  # a warm-up is cut into this many stretches, to test each against the others
_LEAST_VALUES = 12
_FARTHEST = 1e5  # standard deviations; keeps every square finite
_FLICKERS = 3


def usable(rows: Floats) -> Ints:
    """The columns that have enough values, spread over at least half of the rows."""
    seen = np.isfinite(rows)
    n_blocks = np.sum([block.any(axis=0) for block in np.array_split(seen, N_BLOCKS)], axis=0)
    return np.flatnonzero((seen.sum(axis=0) >= _LEAST_VALUES) & (2 * n_blocks >= N_BLOCKS))


def remove_spikes(windows: Floats) -> None:
    """Make missing, in place, the cells that lie absurdly far from the rest of their column."""
    for column in windows.transpose(2, 0, 1):
        values = np.sort(column[np.isfinite(column[:, -1]), -1])
        if len(values) < _LEAST_VALUES:
            continue
        # A few values may be moderately wild; a longer burst has to be a code such as -9999.
        for share, spans in ((0.1, 100), (0.02, 5)):
            n_outer = max(1, int(share * len(values)))
            low, high = values[n_outer], values[-1 - n_outer]
            span = high - low
            if span == 0:  # a coarse sensor shows its step twice or more; a spike comes once
                steps = np.abs(values[values != low] - low)
                span = steps.min() if len(steps) > 1 else 0.0
            column[(column < low - spans * span) | (column > high + spans * span)] = np.nan


class Sensors(State):
    """Standardises the columns in use. Those of `known` come first and keep their units.

    Attributes:
        columns: The positions in a row of the sensors in use.
        step: The smallest change that each showed, in standard deviations.
        constant: Which never changed. Their scale is so small that any change is far out.
    """

    columns: Ints
    center: Floats
    scale: Floats
    step: Floats

    def __init__(self, rows: Floats, known: "Sensors | None") -> None:
        columns = usable(rows)
        if known is not None:
            columns = np.setdiff1d(columns, known.columns)
        units = np.array([_units(rows[:, j]) for j in columns]).reshape(-1, 3)
        if known is not None:
            columns = np.concatenate([known.columns, columns])
            units = np.vstack([np.column_stack([known.center, known.scale, known.step]), units])
        self.columns = columns
        self.center, self.scale, self.step = (part.copy() for part in units.T)
        self.constant = self.step == 0
        self.n_varying = max(1, int((~self.constant).sum()))
        # A constant tag that moves must alarm, yet leave some blame for other sensors.
        self._bound = np.where(self.constant, 20 + 10 * self.n_varying**0.5, _FARTHEST)
        self._away = np.zeros(len(columns), bool)
        self._flickers = np.zeros(len(columns), int)

    def standardise(self, raw: Floats, offset: Floats) -> tuple[Floats, Floats, int]:
        """A window in standard units less `offset`, and its newest row (1, d) with no offset.

        Third comes the number of varying sensors in that row: at least 1, unless the row is empty.
        """
        window, row = np.empty((len(raw), len(offset))), np.empty((1, len(offset)))
        return (
            window,
            row,
            _standardise(
                raw, self.columns, self.center, self.scale, self._bound, offset, window, row
            ),
        )

    def floor(self, depth: int) -> Floats:
        """The variance that lets a coarse sensor take one step without surprise."""
        floor = np.zeros((depth, len(self.columns)))
        floor[-1] = self.step**2 / 8
        floor[:, self.constant] = 1.0
        return floor

    def unmask_coarse(self, row: Floats, restart: bool) -> Ints:
        """Find constant tags that flicker within one event, and give them their step as scale.

        A set point moves and stays. A coarse sensor that nears its next level goes to and fro.
        """
        if restart:
            self._away[:], self._flickers[:] = False, 0
        distance = np.abs(row[self.columns] - self.center)
        away = self.constant & (distance > self.scale)
        self._flickers += away & ~self._away
        self._away = away
        coarse = np.flatnonzero(away & (self._flickers > _FLICKERS))
        self.scale[coarse], self.step[coarse] = distance[coarse], 1.0
        self.constant[coarse], self._bound[coarse] = False, _FARTHEST
        return coarse


def _units(column: Floats) -> tuple[float, float, float]:
    values = column[np.isfinite(column)]
    center, span = float(np.median(values)), float(np.ptp(values))
    if span <= 1e-14 * abs(center):  # no more than rounding
        return center, max(1e-12 * abs(center), 1e-300), 0.0
    unit = (values - center) / span  # squares of very small values would vanish
    gaps = np.diff(np.sort(unit))
    return center, span * unit.std(), gaps[gaps > 1e-9].min() / unit.std()


@kernel
def _standardise(
    raw: Floats,
    columns: Ints,
    center: Floats,
    scale: Floats,
    bound: Floats,
    offset: Floats,
    window: Floats,
    row: Floats,
) -> int:
    """window = clip((raw - center) / scale, -bound, bound) - offset, where NaN stays NaN."""
    n_seen = n_varying = 0
    for j in range(len(columns)):
        for lag in range(len(raw)):
            z = (raw[lag, columns[j]] - center[j]) / scale[j]
            row[0, j] = np.copysign(bound[j], z) if abs(z) > bound[j] else z
            window[lag, j] = row[0, j] - offset[j]
        if not np.isnan(row[0, j]):
            n_seen += 1
            n_varying += bound[j] == _FARTHEST
    return max(n_varying, min(n_seen, 1))
