"""The public monitor: warm-up, the learning policy, and events."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, padded, reserve
from streampca.core.jit import kernel
from streampca.core.learner import Learner
from streampca.monitor.detector import Detector, Verdict
from streampca.monitor.events import Event, EventLog, named
from streampca.monitor.readings import Reading, Readings
from streampca.monitor.sensors import remove_spikes, usable
from streampca.monitor.stuck import Holds

QUIET_ROWS = 25  # an alarm event ends after this many rows without an alarm


class Monitor(Learner):
    """Says when a plant leaves normal operation, and which sensors to look at.

    A warm-up on healthy rows teaches it to predict each row from the ones before. After that it
    scores each row's prediction error, and learns only from rows well clear of any alarm.

    Args:
        warmup: Rows of normal operation to learn before scoring. With p = (lags + 1) * sensors,
            the default is 500 or 3p, whichever is more, and the least is 2p + 30.
        lags: How many earlier rows help to predict a row.
        adapt: Whether to go on learning after the warm-up.
        feature_names: The sensors' names, for events. Without them, events give column numbers.
        half_life: The number of learned rows that halves a row's weight. None never forgets.
        accept_after: Call `rebaseline` once an alarm event has lasted this many rows. With None,
            an alarm lasts until the plant recovers or you accept its state.
        n_components: The components behind `t2` and `spe`. None takes those above the noise.
    """

    def __init__(
        self,
        warmup: int | None = None,
        lags: int = 1,
        adapt: bool = True,
        feature_names: Iterable[str] | None = None,
        *,
        half_life: float | None = None,
        accept_after: int | None = None,
        n_components: int | None = None,
    ) -> None:
        super().__init__()
        if isinstance(feature_names, str):
            raise TypeError(f"feature_names must be a list of names, not {feature_names!r}")
        self.warmup = _count("warmup", warmup)
        self.lags = options.integer("lags", lags, least=0)
        self.adapt = options.flag("adapt", adapt)
        self.feature_names = None if feature_names is None else [str(n) for n in feature_names]
        self.half_life = options.half_life(half_life)
        self.accept_after = _count("accept_after", accept_after)
        self.n_components = _count("n_components", n_components)
        self._detector: Detector | None = None
        self._log = EventLog()

    def observe_one(self, x: Any) -> Reading:
        """Score a row, then learn from it as the policy allows."""
        row = self._checked_row(x)
        self._start(len(row))
        return self._observe(row)

    def observe_many(self, X: Any) -> Readings:
        """Observe each row in turn."""
        batch = self._checked_batch(X)
        fields: list[Any] = [np.empty(batch.n_rows, type(blank)) for blank in Reading()]
        for start, rows in batch.blocks():
            self._start(batch.width)
            columns = zip(*map(self._observe, rows), strict=True)
            for field, column in zip(fields, columns, strict=True):
                field[start : start + len(rows)] = column
        return Readings(*fields)

    def learn_one(self, x: Any, y: Any = None) -> None:
        """Observe a row, and drop the reading. Rows in alarm are not learned; `y` is ignored."""
        self.observe_one(x)

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Observe each row in turn, and drop the readings."""
        batch = self._checked_batch(X)
        for _, rows in batch.blocks():
            self._start(batch.width)
            for row in rows:
                self._observe(row)

    def score_one(self, x: Any) -> float:
        """The score that `observe_one(x)` would give: 0 during a warm-up. Changes nothing."""
        self._require_fitted()
        row = self._checked_row(x)
        return self._detector.judge(self._ending_in(row)).step.score if self._detector else 0.0

    def contributions(self, x: Any) -> Floats:
        """Each sensor's share of the blame for a row about to be observed. Changes nothing.

        The shares sum to 1. They are 0 for a missing sensor, and all 0 during a warm-up.
        """
        self._require_fitted()
        row = self._checked_row(x)
        shares = np.zeros(len(row))
        if detector := self._detector:
            shares[detector.sensors.columns] = detector.shares(detector.judge(self._ending_in(row)))
        return shares

    def mark_gap(self) -> None:
        """Say that the next row does not follow the last, so it is scored without a past."""
        if self._n_features:
            self._window[:] = np.nan
        if self._detector:
            self._detector.jumps.release()

    def rebaseline(self) -> None:
        """Accept the present state as normal: end the open events and start a new warm-up.

        Their ends are reported under the number of the next row.
        """
        if self._n_features:
            self._restart(self._n_rows)

    def refresh(self) -> None:
        """Do nothing: unlike other models, a monitor has no solution that waits for a read."""

    def notices(self, since: int = 0) -> list[Event]:
        """The starts (whose `end` is None) and ends of events of every kind, oldest first.

        Args:
            since: Leave out those reported before this row. Only the latest 2,000 are kept.
        """
        return self._log.since(since)

    @property
    def events_(self) -> list[Event]:
        """The recent alarm events, oldest first. The last may be open."""
        ended = [event for event in self._log.notices if event.end is not None]
        return [event for event in ended + self.open_events_ if event.kind == "alarm"]

    @property
    def open_events_(self) -> list[Event]:
        """The events of every kind that are open, with their peak and sensors so far."""
        latest = self.n_samples_seen_ - 1
        return [episode.describe(self.feature_names, latest) for episode in self._log.open.values()]

    @property
    def stuck_(self) -> tuple[str | int, ...]:
        """The sensors that are stuck now."""
        self._require_fitted()
        return named(np.flatnonzero(self._holds.stuck), self.feature_names)

    @property
    def drifting_(self) -> tuple[str | int, ...]:
        """The sensors that are adrift now, the farthest first."""
        self._require_fitted()
        if not (self._detector and self._detector.baseline.drift):
            return ()
        blame = self._detector.baseline.blame
        order = np.argsort(-blame, kind="stable")[: np.count_nonzero(blame)]
        return named(self._detector.sensors.columns[order], self.feature_names)

    @property
    def ready_(self) -> bool:
        """Whether the next row will be scored."""
        return self._detector is not None

    @property
    def warmup_(self) -> int:
        """The number of rows that a warm-up takes at this width. Empty rows do not count."""
        return self._warmup_rows(self.n_features_in_)

    def _warmup_rows(self, n_features: int) -> int:
        p = (self.lags + 1) * n_features
        return max(self.warmup or max(500, 3 * p), 2 * p + 30)

    def _reserve(self, n_features: int) -> None:
        p, n = (self.lags + 1) * n_features, self._warmup_rows(n_features)
        reserve(
            5 * n * p + 12 * p * p,
            f"monitoring {n_features:,} sensors with lags={self.lags} and a warm-up of {n:,} rows",
            "use fewer sensors, fewer lags or a shorter warm-up",
        )

    def _allocate(self, n_features: int) -> None:
        names = self.feature_names
        if not self._n_features and names is not None and len(names) != n_features:
            raise ValueError(f"row 0 has {n_features} columns, but {len(names)} feature_names")
        self._reserve(n_features)
        self._detector = None
        self._window = np.full((self.lags + 1, n_features), np.nan)  # the latest rows
        self._holds = Holds(n_features)
        self._idle = np.arange(n_features)  # the columns that are not in use yet
        self._collected = np.empty((0, *self._window.shape))  # windows, to bring those into use
        self._n_collected = 0

    def _widen(self, n_features: int, past: float) -> None:
        self._reserve(n_features)
        self._window = padded(self._window, (self.lags + 1, n_features), past)
        self._collected = padded(self._collected, (self._n_collected, *self._window.shape), past)
        self._idle = np.concatenate([self._idle, np.arange(self._n_features, n_features)])
        self._holds.widen(n_features)

    def _restart(self, reported: int) -> None:
        self._allocate(self._n_features)
        for key in list(self._log.open):
            self._log.close(key, reported, self.feature_names)

    def _ending_in(self, row: Floats) -> Floats:
        window = self._window.copy()
        _slide(window, row)
        return window

    def _observe(self, row: Floats) -> Reading:
        _slide(self._window, row)
        row, now, detector = self._window[-1], self._n_rows, self._detector
        self._n_rows += 1
        was_stuck = self._holds.n_stuck
        self._holds.update(row, judge=detector is not None)
        if detector is None:
            self._collect()
            return Reading()

        verdict = detector.judge(self._window)
        chart, baseline = detector.chart, detector.baseline
        chart.take(verdict.step)
        score, limit = verdict.step.score, chart.limit
        t2, spe = baseline.observe(verdict.row)
        alarm = score > limit
        if alarm or baseline.drift or self._log.open:
            self._report(detector, verdict, alarm, now)
        if was_stuck or self._holds.n_stuck:
            self._report_stuck(now)

        if event := self._log.open.get("alarm"):
            detector.hold_back(verdict, row, is_first=event.start == now)
            if alarm:
                detector.jumps.hold(self._window, detector.sensors)
            else:
                detector.jumps.release()
            if alarm and self.accept_after and now + 1 - event.start >= self.accept_after:
                self._restart(now)
        else:
            detector.learn(verdict, self._holds, self.half_life)
            if len(self._idle):
                self._collect()
        return Reading(
            True,
            score,
            limit,
            alarm,
            baseline.drift,
            t2,
            baseline.t2_limit,
            spe,
            baseline.spe_limit,
        )

    def _collect(self) -> None:
        """Keep windows from an idle sensor's first value on, and fit once they make a warm-up."""
        absent = np.isnan(self._window[-1])
        if (absent if self._n_collected else absent[self._idle]).all():
            return
        needed = self.warmup_
        if len(self._collected) < needed:
            self._collected = padded(self._collected, (needed, *self._window.shape))
        self._collected[self._n_collected] = self._window
        self._n_collected += 1
        if self._n_collected < needed:
            return
        windows = self._collected
        self._collected, self._n_collected = np.empty((0, *self._window.shape)), 0
        remove_spikes(windows)
        if np.isin(self._idle, usable(windows[:, -1])).any():
            self._detector = Detector(windows, self.adapt, self.n_components, self._detector)
            self._idle = np.setdiff1d(self._idle, self._detector.sensors.columns)
            self._window = windows[-1].copy()  # a spike in the last rows must not predict the next

    def _report(self, detector: Detector, verdict: Verdict, alarm: bool, now: int) -> None:
        log, names, columns = self._log, self.feature_names, detector.sensors.columns
        if alarm:
            step = verdict.step
            blame = step.excess and step.excess * detector.shares(verdict)
            log.extend("alarm", now, step.score, columns, blame, names)
        elif "alarm" in log.open and now - log.open["alarm"].last >= max(QUIET_ROWS, self.lags + 1):
            log.close("alarm", now, names)

        baseline = detector.baseline
        if baseline.drift:
            log.extend("drift", now, baseline.height, columns, baseline.blame, names)
        elif "drift" in log.open:
            log.close("drift", now, names)

    def _report_stuck(self, now: int) -> None:
        log, names, stuck = self._log, self.feature_names, self._holds.stuck
        for key in [key for key in log.open if isinstance(key, int) and not stuck[key]]:
            log.close(key, now, names)
        for j in np.flatnonzero(stuck).tolist():
            log.extend(j, now, float(self._holds.rows_held[j]), np.array([j]), 1.0, names)


@kernel
def _slide(window: Floats, row: Floats) -> None:
    """window <- [window[1:], row]."""
    for lag in range(len(window)):
        for j in range(len(row)):
            window[lag, j] = window[lag + 1, j] if lag + 1 < len(window) else row[j]


def _count(name: str, value: Any) -> int | None:
    return None if value is None else options.integer(name, value)
