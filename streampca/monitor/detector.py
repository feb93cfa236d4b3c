"""What a warm-up leaves behind: it scores windows, and learns from those that proved quiet."""

from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.state import State
from streampca.monitor.baseline import Baseline
from streampca.monitor.chart import Chart, severity
from streampca.monitor.gaussian import Gaussian
from streampca.monitor.sensors import N_BLOCKS, Sensors
from streampca.monitor.wander import Wander, measure_speed

DELAY = 50  # a row is learned only if this many after it raise no alarm
_WILD = 1.7  # times the 97th percentile of severity; five times, in squared error


class Verdict(NamedTuple):
    """A scored window. Making one changes nothing."""

    row: Floats  # the newest row, standardised
    window: Floats  # standardised, less the wander
    slope: Floats
    excess: float
    level: float
    score: float


class Detector(State):
    """Fitted to the windows of a warm-up, of shape (n, lags + 1, width), in the plant's units.

    With `old`, the windows are there to bring new sensors into use, and what was known stays.
    """

    def __init__(
        self, raw: Floats, adapt: bool, n_components: int | None, old: "Detector | None"
    ) -> None:
        self.sensors = sensors = Sensors(raw[:, -1], old.sensors if old else None)
        standardised = [sensors.standardise(window) for window in raw]
        windows = np.array([window for window, n_seen in standardised if n_seen])
        counts = np.array([n_seen for _, n_seen in standardised if n_seen])
        del standardised
        floor = sensors.floor(raw.shape[1])

        healthy = self._fit(windows, counts, floor)
        tame = healthy <= _WILD * max(np.quantile(healthy, 0.97), 1.0)
        if not tame.all():
            windows, counts = windows[tame], counts[tame]
            healthy = self._fit(windows, counts, floor)
        self.chart = Chart(healthy, sensors.n_varying)
        self.baseline = Baseline(
            windows[:, -1], floor[-1:], n_components, old.baseline if old else None
        )
        if old is not None:
            self._model.inherit(old._model)
            # Rows chosen for being quiet would set the limit a little lower each time.
            self.chart = max(old.chart, self.chart, key=lambda chart: chart.line)

        speed = measure_speed(windows, floor) if adapt else np.zeros(floor.shape[1])
        self.wander = Wander(speed, sensors.constant)
        if old is not None:
            self.wander.offset[: len(old.wander.offset)] = old.wander.offset
        for window in windows:
            slope = self._model.error(window - self.wander.offset)[1]
            self.wander.follow(slope, self._model.stiffness, False)

        self._least_weight = len(windows)
        # A refit costs p^3 for windows of p cells, so it waits for a number of rows like p.
        self._queue = np.zeros((DELAY + max(32, floor.size // 4) if adapt else 0, *floor.shape))
        self._n_queued = 0

    def judge(self, raw: Floats) -> Verdict:
        window, n_seen = self.sensors.standardise(raw)
        steadied = window - self.wander.offset
        chart = self.chart
        if not n_seen:  # no news: the chart stays where it is
            slope = np.zeros(window.shape[1])
            return Verdict(window[-1], steadied, slope, 0.0, chart.level, chart.level**3)
        error, slope = self._model.error(steadied)
        value = severity(error, n_seen, self.sensors.n_varying)
        return Verdict(window[-1], steadied, slope, chart.excess(value), *chart.step(value))

    def shares(self, verdict: Verdict) -> Floats:
        """The blame of each sensor in use, summing to 1 unless there is none."""
        blame = self._model.blame(verdict.window)
        return blame / (blame.sum() or 1.0)

    def hold_back(self, verdict: Verdict, row: Floats, is_first: bool) -> None:
        """During an event: forget the rows that led up to it, and learn nothing."""
        self._n_queued = 0
        self.wander.follow(verdict.slope, self._model.stiffness, True)
        if self.sensors.constant.any():
            self.wander.release(self.sensors.unmask_coarse(row, restart=is_first))

    def learn(self, verdict: Verdict, stuck: Ints | None, half_life: float | None) -> None:
        """Outside events: queue the window without its stuck sensors, and learn the oldest."""
        self.wander.follow(verdict.slope, self._model.stiffness, False)
        queue = self._queue
        queue[self._n_queued] = verdict.window
        if stuck is not None:
            queue[self._n_queued, :, stuck[self.sensors.columns]] = np.nan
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
        queue[:DELAY] = queue[-DELAY:]
        self._n_queued = DELAY

    def _fit(self, windows: Floats, counts: Ints, floor: Floats) -> Floats:
        """Fit the model, and return each window's severity under a fit without its stretch."""
        self._model = Gaussian(floor).fit(windows)
        severities = np.empty(len(windows))
        for block in np.array_split(np.arange(len(windows)), N_BLOCKS):
            others = Gaussian(floor).fit(np.delete(windows, block, axis=0), start=self._model)
            for t in block:
                error = others.error(windows[t])[0]
                severities[t] = severity(error, counts[t], self.sensors.n_varying)
        return severities
