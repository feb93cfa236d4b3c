"""Follow the levels of sensors that wander, without following faults."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.core.state import State
from streampca.monitor.gaussian import Gaussian
from streampca.monitor.sensors import N_BLOCKS

_PROBE_RATE = 0.05
_MOST_GAIN = 0.05
_SOFT = 0.3
_MOST_AXES = 20
# Stretch means that vary up to this many times more than white noise's are put down to chance.
_CHANCE = 3.0
_POSITION, _ANCHOR, _PRESSURE, _ROWS_HELD, _GAINED, _GAIN, _SPEED, _UNIT = range(8)


class Wander(State):
    """Makes an offset for each sensor track its level, as fast as the warm-up saw that move.

    It moves along d + k directions: each sensor's own, and k axes along which sensors that are tied
    together can wander together.
    """

    def __init__(
        self, windows: Floats, model: Gaussian, constant: np.ndarray, sway: Floats
    ) -> None:
        d = len(constant)
        self._axes = _soft_axes(model.curvature)
        self._table = np.zeros((8, d + len(self._axes)))

        speed = self._measure_speed(windows, model.floor)
        # Beside a counter every sensor seems to wander, but none does more than its own mean shows.
        speed[:d] = np.minimum(speed[:d], np.sqrt(6 / len(windows)) * sway / self._table[_UNIT, :d])
        gain = np.minimum(speed, _MOST_GAIN)
        # Where some sensors wander, one that looked steady may only have been at a turn.
        self._table[_GAIN] = np.maximum(gain, gain.mean())
        self._table[_GAIN, :d][constant] = 0.0
        self._table[_SPEED] = np.maximum(speed, np.median(speed))
        self.tune(model)

    def tune(self, model: Gaussian) -> None:
        """Take the size of a step in each direction from the model. Call it after each change."""
        curvature = (self._axes @ model.curvature * self._axes).sum(axis=1)
        self._table[_UNIT] = np.concatenate([model.unit, np.maximum(curvature, 0.1) ** -0.5])

    def release(self, sensors: Ints) -> None:
        """Let tags that had been taken for constant wander."""
        self._table[_GAIN, sensors] = _MOST_GAIN

    def follow(self, offset: Floats, pushes: Floats, in_event: bool) -> None:
        """Move `offset`, in place, the way that a row pushes."""
        _follow(self._table, self._axes, offset, pushes, in_event)

    def _measure_speed(self, windows: Floats, floor: Floats) -> Floats:
        """The random-walk step a row in each direction, relative to the noise.

        A model of the raw rows would explain one wandering sensor by another. So a probe learns
        from rows with their levels taken out, and is then asked about the raw ones.
        """
        n, _, d = windows.shape
        first = np.isfinite(windows[:, -1]).argmax(axis=0)
        level = np.nan_to_num(windows[first, -1, np.arange(d)])
        levelled = np.empty_like(windows)
        for t, window in enumerate(windows):
            levelled[t] = window - level
            level += _PROBE_RATE * np.nan_to_num(levelled[t, -1])
        probe = Gaussian(floor).fit(levelled)
        self.tune(probe)
        pushes = np.array([probe.error(window)[1] for window in windows])
        pushes = np.hstack([pushes, pushes / probe.unit @ self._axes.T * self._table[_UNIT, d:]])
        blocks = np.array_split(pushes - pushes.mean(axis=0), N_BLOCKS)
        between = np.mean([len(block) * block.mean(axis=0) ** 2 for block in blocks], axis=0)
        within = np.mean([block.var(axis=0) for block in blocks], axis=0) + 0.1
        # Over n rows a random walk with step q has variance q^2 n / 6.
        return np.sqrt(6 * N_BLOCKS * np.maximum(between / within - _CHANCE, 0.0)) / n


def _soft_axes(curvature: Floats) -> Floats:
    """(k, d) unit vectors along which a shift costs far less than its parts would, one by one."""
    scale = np.maximum(curvature.diagonal(), 1e-6) ** -0.5
    costs, axes = np.linalg.eigh(curvature * np.outer(scale, scale))
    axes = axes.T[costs < _SOFT][:_MOST_AXES] * scale
    return np.ascontiguousarray(axes / np.linalg.norm(axes, axis=1, keepdims=True))


@kernel
def _follow(table: Floats, axes: Floats, offset: Floats, pushes: Floats, in_event: bool) -> None:
    """Step along each sensor, and along each axis a with the push unit_a a'(pushes / units)."""
    d = len(offset)
    for j in range(d):
        offset[j] += _step(table, j, pushes[j], in_event)
    for a in range(len(axes)):
        slope = 0.0
        for j in range(d):
            slope += axes[a, j] * pushes[j] / table[_UNIT, j]
        step = _step(table, d + a, slope * table[_UNIT, d + a], in_event)
        for j in range(d):
            offset[j] += step * axes[a, j]


@kernel
def _step(table: Floats, i: int, push: float, in_event: bool) -> float:
    """A bounded Newton step in direction i: gain unit clip(push, -2, 2).

    During an event, a direction that has been pressed one way for t rows may go only
    unit (gain sqrt(t) + 0.05 speed t) past its anchor: as far as a random walk or a trend of that
    speed would. What a fault gained so is given back freely, or its end would look like a fault.
    """
    gain, unit, position = table[_GAIN, i], table[_UNIT, i], table[_POSITION, i]
    table[_PRESSURE, i] += 0.1 * (min(max(push, -3.0), 3.0) - table[_PRESSURE, i])
    step = gain * unit * min(max(push, -2.0), 2.0)
    if in_event and abs(table[_PRESSURE, i]) > 0.8:
        side = np.sign(table[_PRESSURE, i])
        t = table[_ROWS_HELD, i] = table[_ROWS_HELD, i] + 1
        if t == 1 and side * table[_GAINED, i] < 0:
            table[_ANCHOR, i] -= table[_GAINED, i]
            table[_GAINED, i] = 0.0
        reach = unit * (gain * np.sqrt(t) + 0.05 * table[_SPEED, i] * t)
        gained = side * (position - table[_ANCHOR, i])
        step = side * min(side * step, max(reach - gained, 0.0))
        if gained > abs(table[_GAINED, i]):
            table[_GAINED, i] = side * gained
    else:
        table[_ROWS_HELD, i], table[_ANCHOR, i] = 0.0, position
    table[_POSITION, i] += step
    return step
