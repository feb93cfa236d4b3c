"""What a warm-up leaves behind: it scores windows, and learns from those that proved quiet."""

from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.state import State
from streampca.monitor.baseline import Baseline
from streampca.monitor.chart import Chart, Step, severity
from streampca.monitor.gaussian import Gaussian
from streampca.monitor.jumps import Jumps
from streampca.monitor.sensors import N_BLOCKS, Sensors
from streampca.monitor.stuck import Holds
from streampca.monitor.wander import Wander

DELAY = 50  # a row is learned only if this many after it raise no alarm
_WILD = 1.7  # times the 97th percentile of severity; five times, in squared error


class Verdict(NamedTuple):
    """A scored window. Making one changes nothing."""

    row: Floats  # (1, d): the newest row, standardised
    window: Floats  # standardised, less the wander
    pushes: Floats
    step: Step


class Detector(State):
    """Fitted to the windows of a warm-up, of shape (n, lags + 1, width), in the plant's units.

    With `old`, the windows are there to bring new sensors into use, and what was known stays.
    """

    sensors: Sensors
    baseline: Baseline
    _offset: Floats

    def __init__(
        self, raw: Floats, adapt: bool, n_components: int | None, old: "Detector | None"
    ) -> None:
        self.sensors = sensors = Sensors(raw[:, -1], old.sensors if old else None)
        windows, counts = _standardised(raw, sensors)
        floor = sensors.floor(raw.shape[1])

        healthy, pushes = self._fit(windows, counts, floor)
        wild = healthy > _WILD * np.maximum(np.quantile(healthy, 0.97), 1.0)
        switches = _switches(windows, wild)
        if not (kept := ~wild | switches).all():
            windows, counts = windows[kept], counts[kept]
            healthy, pushes = self._fit(windows, counts, floor)
        self.chart = Chart(healthy, pushes, switches[kept], sensors.n_varying)
        self.baseline = Baseline(
            windows[:, -1], floor[-1:], n_components, old.baseline if old else None
        )
        if old is not None:
            self._model.inherit(old._model, old._offset)
            # Rows chosen for being quiet would set the limit a little lower each time.
            self.chart.loosen_to(old.chart)

        sway = self.baseline.sway
        self.jumps = Jumps(windows, sway)
        self._offset = np.zeros(len(sensors.columns))
        self._wander = Wander(windows, self._model, sensors.constant, sway) if adapt else None
        if self._wander:  # bring the offset to where the warm-up left the plant
            for window in windows:
                _, push = self._model.error(window - self._offset)
                self._wander.follow(self._offset, push, in_event=False)

        self._least_weight = len(windows)
        # A refit costs p^3 for windows of p cells, so it waits for a number of rows like p.
        self._queue = np.zeros((DELAY + max(32, 2 * floor.size) if adapt else 0, *floor.shape))
        self._n_queued = 0

    def judge(self, raw: Floats) -> Verdict:
        window, row, n_seen = self.sensors.standardise(raw, self._offset)
        if not n_seen:
            return Verdict(row, window, np.zeros(window.shape[1]), self.chart.stay())
        error, pushes = self._model.error(window)
        value = severity(error, n_seen, self.sensors.n_varying)
        step = self.chart.step(value, pushes, self.jumps.leap(window))
        return Verdict(row, window, pushes, step)

    def shares(self, verdict: Verdict) -> Floats:
        """The blame of each sensor in use, summing to 1 unless there is none."""
        blame = self._model.blame(verdict.window)
        return blame / (blame.sum() or 1.0)

    def hold_back(self, verdict: Verdict, row: Floats, is_first: bool) -> None:
        """During an event: forget the rows that led up to it, and learn nothing."""
        if self._wander is None:
            return
        if is_first:
            self._n_queued = max(self._n_queued - DELAY, 0)
        pushes = verdict.pushes
        if (held := self.jumps.held).any():  # no offset could explain these, so none must try
            _, pushes = self._model.error(np.where(held, np.nan, verdict.window))
        self._wander.follow(self._offset, pushes, in_event=True)
        if self.sensors.constant.any():
            self._wander.release(self.sensors.unmask_coarse(row, restart=is_first))

    def learn(self, verdict: Verdict, holds: Holds, half_life: float | None) -> None:
        """Outside events: queue the window without its stuck sensors, and learn the oldest."""
        if self._wander is None:
            return
        self._wander.follow(self._offset, verdict.pushes, in_event=False)
        queue = self._queue
        queue[self._n_queued] = verdict.window
        if holds.n_stuck:
            queue[self._n_queued, :, holds.stuck[self.sensors.columns]] = np.nan
        self._n_queued += 1
        if self._n_queued < len(queue):
            return
        due = queue[:-DELAY]
        due = due[np.isfinite(due[:, -1]).any(axis=1)]
        if len(due):
            keep = 1.0 if half_life is None else 0.5 ** (len(due) / half_life)
            # Fewer rows than a warm-up's would not determine the covariance.
            least = (self._least_weight - len(due)) / self._model.weight
            self._model.learn(due, max(keep, least))
            self._wander.tune(self._model)
        queue[:DELAY] = queue[-DELAY:]
        self._n_queued = DELAY

    def _fit(self, windows: Floats, counts: Ints, floor: Floats) -> tuple[Floats, Floats]:
        """Fit the model. Returns severities and pushes, each with its own stretch left out."""
        self._model = Gaussian(floor).fit(windows)
        severities, pushes = np.empty(len(windows)), np.empty_like(windows[:, -1])
        for block in np.array_split(np.arange(len(windows)), N_BLOCKS):
            others = Gaussian(floor).fit(np.delete(windows, block, axis=0), start=self._model)
            for t in block:
                error, pushes[t] = others.error(windows[t])
                severities[t] = severity(error, counts[t], self.sensors.n_varying)
        return severities, pushes


def _switches(windows: Floats, wild: np.ndarray) -> np.ndarray:
    """Which wild windows are a habit of the plant, such as a pump that starts and stops.

    They recur, and unlike spikes they go from one ordinary value to another.
    """
    tame = windows[~wild, -1]
    low, high = np.fmin.reduce(tame), np.fmax.reduce(tame)
    margin = 0.1 * (high - low)
    switches = wild & ~((windows < low - margin) | (windows > high + margin)).any(axis=(1, 2))
    recur = (np.diff(np.flatnonzero(switches)) > windows.shape[1]).any()
    return switches & recur


def _standardised(raw: Floats, sensors: Sensors) -> tuple[Floats, Ints]:
    """The windows worth fitting, in standard units, and how many sensors each has."""
    no_offset = np.zeros(len(sensors.columns))
    windows, counts = np.empty((*raw.shape[:2], len(no_offset))), np.empty(len(raw), int)
    for t, window in enumerate(raw):
        windows[t], _, counts[t] = sensors.standardise(window, no_offset)
    # Windows that span a gap are slow to fit, and a few of them will not be missed.
    whole = np.isfinite(windows).sum(axis=2).min(axis=1) > 0
    kept = whole if whole.mean() > 0.9 else counts > 0
    return windows[kept], counts[kept]
