"""The public monitor: its options and verbs, the warm-up, and what it does about news."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streampca.core import options
from streampca.core.arrays import Floats, Ints, padded, reserve
from streampca.core.blas import one_blas_thread
from streampca.core.checks import read_only
from streampca.core.columns import names_of
from streampca.core.interrupts import allow_interrupt, uninterrupted
from streampca.core.learner import Learner
from streampca.core.record import Fields, Record
from streampca.monitor import loop
from streampca.monitor.chart import RELEASE, SENSOR_CHART
from streampca.monitor.diagnosis import CHANGE
from streampca.monitor.events import ALARM, DRIFT, Event, EventLog, Names, event, named
from streampca.monitor.history import MARK
from streampca.monitor.mode import least_rows
from streampca.monitor.normal import Normal, Settings
from streampca.monitor.readings import READING, Expected, Reading, Readings
from streampca.monitor.sensors import HEALTH, MOST_DECIMALS
from streampca.monitor.tables import Table, restored_table, table_record

_WARMUP = 500
_NEVER = 2**62  # rows
_NOT_EXPECTED = np.empty((0, 3, 0))
_TABLES = {"status": loop.STATUS, "health": HEALTH, "charts": SENSOR_CHART, "changes": CHANGE}


class Monitor(Learner):
    """Says when a plant leaves normal operation, and which sensors to look at.

    A warm-up on healthy rows teaches it the plant's operating modes, and in each to predict a row
    from the ones before. Control charts then watch the prediction errors. It goes on learning, but
    late, and only from rows well clear of any alarm.

    Args:
        warmup: Rows of normal operation to learn before scoring. With p = (lags + 1) * sensors,
            the default is 500 or 3p, whichever is more, and the least is 2p + 30.
        lags: How many earlier rows help to predict a row. None takes 2 if the warm-up has nine rows
            for each sensor, and else 1.
        adapt: Whether to go on learning after the warm-up, and to let slow sensors wander.
        feature_names: The sensors' names, for events. Without them, events give a data frame's
            column names, or else column numbers.
        half_life: The number of learned rows that halves a row's weight. None never forgets.
        accept_after: Call `accept` once an alarm event has lasted this many rows, not counting
            empty ones. With None, an alarm lasts until the plant recovers or you accept its state.
        n_components: The components behind `t2` and `spe`. None takes those above the noise.
        sensitivity: Above 1 narrows the control limits, and below 1 widens them.
        min_duration: The rows in a row for which the score must pass the limit to raise an alarm.
        angles: The sensors that wrap at 360, by name or column number.

    Examples:
        >>> import numpy as np
        >>> from streampca import Monitor
        >>> rng = np.random.default_rng(0)
        >>> rows = rng.normal(size=(800, 1)) + 0.1 * rng.normal(size=(800, 3))
        >>> rows[700:, 1] -= 2
        >>> monitor = Monitor(feature_names=["flow", "pressure", "current"])
        >>> monitor.learn_many(rows)
        >>> (event,) = monitor.events_
        >>> event.start, event.sensors[0], event.directions[0], round(event.deviations[0])
        (700, 'pressure', 'low', -2)

    References:
        Ku, Storer and Georgakis (1995). Disturbance detection and isolation by dynamic principal
        component analysis. Chemometrics and Intelligent Laboratory Systems 30, 179-196.

        Roberts (1959). Control chart tests based on geometric moving averages. Technometrics 1,
        239-250.

        Hawkins (1991). Multivariate quality control based on regression-adjusted variables.
        Technometrics 33, 61-75.

        Alcala and Qin (2009). Reconstruction-based contribution for process monitoring.
        Automatica 45, 1593-1600.
    """

    _collected: Floats  # the windows of a warm-up
    _n_collected: int
    _changeable: ClassVar = {"half_life", "accept_after", "sensitivity", "min_duration"}

    def __init__(
        self,
        warmup: int | None = None,
        lags: int | None = None,
        adapt: bool = True,
        feature_names: Iterable[str] | None = None,
        *,
        half_life: float | None = None,
        accept_after: int | None = None,
        n_components: int | None = None,
        sensitivity: float = 1.0,
        min_duration: int = 1,
        angles: Iterable[str | int] | None = None,
    ) -> None:
        super().__init__()
        self.warmup = _count("warmup", warmup)
        self.lags = None if lags is None else options.integer("lags", lags, least=0)
        self.adapt = options.flag("adapt", adapt)
        self.feature_names = _listed("feature_names", feature_names, str)
        self.half_life = options.half_life(half_life)
        self.accept_after = (
            accept_after if accept_after is None else _rows("accept_after", accept_after)
        )
        self.n_components = _count("n_components", n_components)
        self.sensitivity = options.positive("sensitivity", sensitivity)
        self.min_duration = _rows("min_duration", min_duration)
        self.angles = _listed("angles", angles, _sensor)
        self._normal: Normal | None = None
        self._log = EventLog(0)
        self._reading = np.zeros(1, READING)

    @uninterrupted
    def observe_one(self, x: Any) -> Reading:
        """Score a row, then learn from it as the policy allows."""
        row = self._checked_row(x)
        if row is not x or not self._normal:
            self._begin(len(row), x)
        self._run(row[None], self._reading)
        self._log.trim(self._n_rows - 2)
        return tuple.__new__(Reading, self._reading.item(0))

    def observe_many(self, X: Any) -> Readings:
        """Observe each row in turn."""
        return self._observe_many(X, is_explained=False)[0]

    def explain_many(self, X: Any) -> tuple[Readings, Expected]:
        """Observe each row in turn, and also give what `expected` would have said of it."""
        return self._observe_many(X, is_explained=True)

    def learn_one(self, x: Any, y: Any = None) -> None:
        """Observe a row, and drop the reading. Rows in alarm are not learned; `y` is ignored."""
        self.observe_one(x)

    @uninterrupted
    def learn_many(self, X: Any, y: Any = None) -> None:
        """Observe each row in turn, and drop the readings."""
        batch = self._checked_batch(X)
        for _, rows in batch.blocks():
            self._begin(batch.width, X)
            self._run(rows, np.zeros(len(rows), READING))
            self._log.trim(self._n_rows - 2)
            allow_interrupt()

    @uninterrupted
    def learn_normal(self, X: Any) -> None:
        """Take consecutive rows that you vouch for as normal. An empty row parts two stretches.

        They are no part of the stream, so they are not counted and raise no event. In a warm-up
        they count towards it. After it they widen the mode that they fit, or else make a new one.
        """
        batch = self._checked_batch(X)
        if not batch.n_rows:
            return
        self._reserve(batch.width, batch.n_rows)
        self._begin(batch.width, X)
        no_past = np.full((self.lags_, batch.width), np.nan)
        rows = np.concatenate([no_past, *(rows for _, rows in batch.blocks())])
        windows = _with_values(sliding_window_view(rows, self.lags_ + 1, axis=0).transpose(0, 2, 1))
        if not self._normal:
            self._collected = np.concatenate([self._collected[: self._n_collected], windows])
            self._n_collected = len(self._collected)
            self._end_warmup_if_due()
        elif len(windows):
            with one_blas_thread:
                self._normal.teach(windows, self._settings(), self.mode_)

    def score_one(self, x: Any) -> float:
        """The score that `observe_one(x)` would give: 0 during a warm-up. Changes nothing."""
        return float(self._try(x)[0]["score"][0])

    def contributions(self, x: Any) -> Floats:
        """Each sensor's share of the blame for a row about to be observed. Changes nothing.

        The shares sum to 1. They are 0 for a missing sensor, and all 0 during a warm-up.
        """
        blame = self._try(x, is_explained=True)[1][0]
        return blame / (blame.sum() or 1.0)

    def expected(self, x: Any) -> Expected:
        """Each sensor's expected value and band for a row about to be observed. Changes nothing."""
        return Expected(*self._try(x, is_explained=True)[2][:, 0])

    @uninterrupted
    def mark_gap(self) -> None:
        """Say that the next row does not follow the last, so it is scored without a past."""
        if self._n_features:
            stream = self._stream
            stream.window[:], stream.status["n_in_window"] = np.nan, 0
            stream.charts["has_level"] &= stream.charts["rows_jumped"] > 0

    @uninterrupted
    def accept(self) -> None:
        """Add the present state to the normal ones, from the rows of the open alarm or drift event.

        Both events end, under the number of the next row. If neither is open, nothing happens.
        """
        if self._normal:
            self._accept(self._normal, self._n_rows)

    @uninterrupted
    def rebaseline(self) -> None:
        """Forget what is normal: end the open events and start a new warm-up.

        Their ends are reported under the number of the next row.
        """
        if self._n_features:
            for i in range(len(self._log.episodes)):
                self._log.close(i, self._n_rows, "accepted")
            self._start_warmup(self._n_features)

    def refresh(self) -> None:
        """Do nothing: unlike other models, a monitor has no solution that waits for a read."""

    def notices(self, since: int = 0) -> list[Event]:
        """The starts (whose `end` is None) and ends of events of every kind, oldest first.

        Args:
            since: Leave out those reported before this row. The latest 2,000 are kept, and all
                those of the latest `observe_many`.
        """
        return [event(notice, self._names()) for notice in self._log.since(since)]

    @property
    def events_(self) -> list[Event]:
        """The recent alarm events, oldest first. The last may be open."""
        ended = [notice for notice in self.notices() if notice.end is not None]
        return [each for each in ended + self.open_events_ if each.kind == "alarm"]

    @property
    def open_events_(self) -> list[Event]:
        """The open events of every kind, oldest first, with their peak and sensors so far."""
        log, latest = self._log, self.n_samples_seen_ - 1
        notices = [log.notice(i, latest, None) for i in np.flatnonzero(log.episodes["open"])]
        return sorted((event(notice, self._names()) for notice in notices), key=lambda e: e.id)

    @property
    def stuck_(self) -> tuple[str | int, ...]:
        """The sensors that are stuck now."""
        self._require_fitted()
        return named(np.flatnonzero(self._stream.health["stuck"]), self._names())

    @property
    def lost_(self) -> tuple[str | int, ...]:
        """The sensors that have been missing for far longer than is usual for them."""
        self._require_fitted()
        return named(np.flatnonzero(self._stream.health["lost"]), self._names())

    @property
    def unwatched_(self) -> tuple[str | int, ...]:
        """The sensors that have had too few values in the present mode. In a warm-up, all."""
        watched = np.zeros(self.n_features_in_, bool)
        if self._normal:
            watched = self._normal.modes[self.mode_].sensors["watched"]
        return named(np.flatnonzero(~watched), self._names())

    @property
    def drifting_(self) -> tuple[str | int, ...]:
        """The sensors that are adrift now, the farthest first."""
        self._require_fitted()
        drifts = self._stream.charts["drift"] * self._stream.status["drift"]
        n_adrift = np.count_nonzero(drifts > max(RELEASE, drifts.max() / 2))
        return named(np.argsort(-drifts, kind="stable")[:n_adrift], self._names())

    @property
    def mode_(self) -> int:
        """The operating mode that the plant is in. Mode 0 had the most rows of the warm-up."""
        self._require_fitted()
        return int(self._stream.status["mode"][0])

    @property
    def n_modes_(self) -> int:
        """The number of operating modes known; 0 in a warm-up."""
        return len(self._normal.modes) if self._normal else 0

    @property
    def ready_(self) -> bool:
        """Whether the next row will be scored."""
        return self._normal is not None

    @property
    def warmup_(self) -> int:
        """The number of rows that a warm-up takes at this width. Empty rows do not count."""
        self._require_fitted()
        return self._warmup_length

    @property
    def lags_(self) -> int:
        """The number of earlier rows that help to predict a row."""
        return self._lags(self.n_features_in_)

    def _lags(self, n_features: int) -> int:
        if self._n_features:
            return len(self._stream.window) - 1
        if self.lags is not None:
            return self.lags
        return (
            2 if (self.warmup or _WARMUP) >= max(9 * n_features, least_rows(3 * n_features)) else 1
        )

    def _warmup_rows(self, lags: int, n_features: int) -> int:
        p = (lags + 1) * n_features
        return max(self.warmup or max(_WARMUP, 3 * p), least_rows(p))

    def _names(self) -> Names:
        return self.feature_names or self._column_names

    def _settings(self) -> Settings:
        names, angles = self._names() or [], np.zeros(self._n_features, bool)
        for angle in self.angles or ():
            place = names.index(angle) if angle in names else angle
            if isinstance(place, int) and place < len(angles):  # the others may yet be added
                angles[place] = True
        return Settings(self.warmup_, self.adapt, self.half_life, self.n_components, angles)

    def _reserve(self, n_features: int, n_rows: int = 0) -> None:
        lags = self._lags(n_features)
        n, p = max(n_rows, self._warmup_rows(lags, n_features)), (lags + 1) * n_features
        reserve(
            5 * n * p + 12 * p * p,
            f"monitoring {n_features:,} sensors with lags={lags} and a warm-up of {n:,} rows",
            "use fewer sensors, fewer lags or a shorter warm-up",
        )

    def _begin(self, n_features: int, source: Any) -> None:
        """Fix the width and the names, once all input has passed."""
        if not self._n_features:
            names = self.feature_names or names_of(source) or []
            if self.feature_names is not None and len(self.feature_names) != n_features:
                count = len(self.feature_names)
                raise ValueError(f"row 0 has {n_features} columns, but {count} feature_names")
            for angle in self.angles or ():
                if angle not in names and angle not in range(n_features):
                    raise ValueError(f"angles has {angle!r}, which is not one of the sensors")
            self._start(n_features)
        self._keep_names(source)

    def _allocate(self, n_features: int) -> None:
        self._reserve(n_features)
        self._log.widen(n_features)
        self._start_warmup(n_features)

    def _start_warmup(self, n_features: int) -> None:
        tables = {name: np.zeros(n_features, kind) for name, kind in _TABLES.items()}
        tables["status"] = np.zeros(1, loop.STATUS)
        tables["status"]["decimals"] = MOST_DECIMALS
        shape = (self._lags(n_features) + 1, n_features)
        self._set_stream(np.full(shape, np.nan), tables)
        self._normal = None
        self._collected, self._n_collected = np.empty((0, *shape)), 0

    def _set_stream(self, window: Floats, tables: dict[str, Table]) -> None:
        log, verdict = self._log, np.zeros((2, window.shape[1]))
        scratch = np.zeros((loop.SCRATCH_ROWS + len(window), window.shape[1]))
        self._warmup_length = self._warmup_rows(len(window) - 1, window.shape[1])
        self._stream = loop.Stream(
            window=window,
            episodes=log.episodes,
            tallies=log.tallies,
            verdict=verdict,
            scratch=scratch,
            **tables,
        )

    def _widen(self, n_features: int, past: float) -> None:
        self._reserve(n_features)
        self._log.widen(n_features)
        shape, stream = (self.lags_ + 1, n_features), self._stream
        tables = {name: padded(getattr(stream, name), (n_features,)) for name in _TABLES}
        self._set_stream(padded(stream.window, shape, past), tables | {"status": stream.status})
        self._collected = padded(self._collected, (self._n_collected, *shape), past)
        if self._normal:
            with one_blas_thread:
                self._normal.widen(n_features, past)

    def _record(self) -> Record:
        return {
            **{name: table_record(getattr(self._stream, name)) for name in _TABLES},
            "window": self._stream.window,
            "warmup_windows": self._collected[: self._n_collected],
            "normal": self._normal and self._normal.record(),
            "events": self._log.record(),
        }

    def _restore(self, saved: Fields) -> None:
        d, bounds = self._n_features, (-1e150, 1e150)
        depth = range(2, 4) if self.lags is None else self.lags + 1
        self._log.restore(saved.part("events"))
        tables = {
            name: restored_table(saved.part(name), kind, getattr(self._stream, name).shape)
            for name, kind in _TABLES.items()
        }
        self._set_stream(saved.floats("window", (depth, d), *bounds, missing=True), tables)
        held = (None, self.lags_ + 1, d)
        self._collected = saved.floats("warmup_windows", held, *bounds, missing=True)
        self._n_collected = len(self._collected)
        saved.require(self._decimals() <= MOST_DECIMALS, "status.decimals", "is too large")
        if saved.has("normal"):
            with one_blas_thread:
                self._normal = Normal.restored(
                    saved.part("normal"), self.lags_, d, self._decimals()
                )
        saved.require(self.mode_ < max(self.n_modes_, 1), "status.mode", "must be a known mode")

    def _decimals(self) -> Ints:
        return self._stream.status["decimals"]

    @uninterrupted
    def _observe_many(self, X: Any, is_explained: bool) -> tuple[Readings, Expected]:
        batch, first = self._checked_batch(X), self._n_rows
        readings = np.zeros(batch.n_rows, READING)
        expected = np.full((batch.n_rows * is_explained, 3, batch.width), np.nan)
        for start, rows in batch.blocks():
            self._begin(batch.width, X)
            self._run(rows, readings[start:], expected[start:])
            allow_interrupt()
        self._log.trim(first - 1)
        columns = (readings[name].copy() for name in Reading._fields)
        return Readings(*columns), Expected(*expected.transpose(1, 0, 2))

    def _run(self, rows: Floats, readings: Table, expected: Floats = _NOT_EXPECTED) -> None:
        """Take rows through the kernels, stopping for news and for each review."""
        while len(rows):
            if normal := self._normal:
                history = normal.history
                due = rows[: history.interval - self._n_rows % history.interval]
                outputs = (history.rows, history.marks, readings, expected)
                n_done, is_news = self._score(normal, due, self._stream, False, outputs)
                self._n_rows += n_done
                if is_news:
                    self._take_news(normal)
                if self._n_rows % history.interval == 0:
                    with one_blas_thread:
                        normal.review(self._n_rows, self._settings(), self._stream.health["stuck"])
            else:
                n_done = self._collect(read_only(rows))
                readings[:n_done] = 0
            if n_done == len(rows):
                return
            rows, readings, expected = rows[n_done:], readings[n_done:], expected[n_done:]

    def _score(
        self, normal: Normal, rows: Floats, stream: loop.Stream, always_blame: bool, outputs: Any
    ) -> tuple[int, bool]:
        policy = (
            self.sensitivity,
            self.min_duration,
            self.accept_after or 0,
            normal.move_rows,
            normal.most_decimals,
            always_blame,
            self.adapt and stream is self._stream,  # a trial must leave the offsets as they are
            self._warmup_length,
        )
        return loop.observe(
            (rows, self._n_rows, stream, normal.predictors, normal.move_range, policy, *outputs)
        )

    @uninterrupted
    def _try(self, x: Any, is_explained: bool = False) -> tuple[Table, Floats, Floats]:
        """The reading, verdict and expectation of a row, from a copy of the stream."""
        self._require_fitted()
        rows, stream = read_only(self._checked_row(x)[None]), self._stream
        readings, verdict = np.zeros(1, READING), np.zeros_like(stream.verdict)
        expected = np.full((int(is_explained), 3, rows.shape[1]), np.nan)
        if self._normal:
            copy = loop.Stream._make(
                [*map(_copied, stream[:-2]), verdict, np.empty_like(stream.scratch)]
            )
            outputs = (np.empty_like(rows), np.zeros(1, MARK), readings, expected)
            self._score(self._normal, rows, copy, is_explained, outputs)
        return readings, verdict, expected.transpose(1, 0, 2)

    def _collect(self, rows: Floats) -> int:
        if self._n_collected >= self.warmup_:  # an exception stopped the fit
            self._end_warmup_if_due()
            return 0
        shape = (self.warmup_, *self._stream.window.shape)
        if len(self._collected) != shape[0]:
            self._collected = padded(self._collected, shape)
        n_done, self._n_collected = loop.collect(
            rows, self._stream, self._collected, self._n_collected
        )
        self._n_rows += n_done
        self._end_warmup_if_due()
        return n_done

    def _end_warmup_if_due(self) -> None:
        if self._n_collected < self.warmup_:
            return
        stream, windows = self._stream, self._collected
        with one_blas_thread:
            self._normal = Normal.fit(windows, self._settings(), self._decimals())
        self._collected, self._n_collected = np.empty((0, *stream.window.shape)), 0
        if self._normal:
            mode = self._normal.resume(stream.window)
            loop.enter(stream, mode, self._normal.modes[mode].summary["baseline"][0], 0)
            stream.status["n_in_window"], stream.status["rows_in_mode"] = 0, self._normal.move_rows

    def _take_news(self, normal: Normal) -> None:
        now, alarm = self._n_rows - 1, self._log.episodes[ALARM]
        self._log.update(now, self._stream.verdict)
        if self._stream.status["is_rounded_anew"]:
            with one_blas_thread:
                normal.factor()
        if self._stream.status["alarm"] and 0 < (self.accept_after or 0) <= alarm["n_rows"]:
            self._accept(normal, now)

    def _accept(self, normal: Normal, reported: int) -> None:
        log, stream = self._log, self._stream
        episode = log.episodes[ALARM if log.episodes[ALARM]["open"] else DRIFT]
        if not episode["open"]:
            return
        numbers = normal.history.held(episode["start"], self._n_rows)
        windows = normal.history.windows(numbers[numbers <= episode["last"]])
        for t in range(min(self.lags_, len(windows))):  # the way there is not the state
            windows[t, : self.lags_ - t] = np.nan
        windows, mode = _with_values(windows), self.mode_
        if len(windows):
            with one_blas_thread:
                mode = normal.teach(windows[len(windows) // 10 :], self._settings(), mode)
        loop.enter(stream, mode, normal.modes[mode].summary["baseline"][0], len(stream.window))
        for name in ("alarm", "drift", "rows_over", "ratio"):
            stream.status[name] = 0
        log.close(ALARM, reported, "accepted")
        log.close(DRIFT, reported, "accepted")
        log.episodes["due"][: DRIFT + 1] = False


def _copied(array: np.ndarray) -> np.ndarray:
    """numpy copies named fields one by one, which is slow."""
    return np.ndarray(array.shape, array.dtype, bytearray(array.view(np.uint8)))


def _with_values(windows: Floats) -> Floats:
    return windows[np.isfinite(windows[:, -1]).any(axis=1)]


def _count(name: str, value: Any) -> int | None:
    return None if value is None else options.integer(name, value)


def _rows(name: str, value: Any) -> int:
    return min(options.integer(name, value), _NEVER)


def _sensor(value: Any) -> str | int:
    return str(value) if isinstance(value, str) else options.integer("angles", value, least=0)


def _listed(name: str, values: Any, convert: Any) -> list[Any] | None:
    if isinstance(values, str) or not isinstance(values, Iterable | None):
        raise TypeError(f"{name} must be a list of sensors, not {values!r}")
    return None if values is None else [convert(value) for value in values]
