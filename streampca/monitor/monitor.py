"""The public monitor: its options and verbs, the warm-up, and what it does about news."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, padded, reserve
from streampca.core.blas import one_blas_thread
from streampca.core.checks import read_only
from streampca.core.columns import names_of
from streampca.core.interrupts import allow_interrupt, uninterrupted
from streampca.core.learner import Learner
from streampca.core.record import Fields, Record
from streampca.monitor import loop, schema
from streampca.monitor.baseline import LEAD_ROWS, Baseline, Settings, review_interval
from streampca.monitor.charts import RELEASE, SENSOR_CHART, WARMUP
from streampca.monitor.diagnosis import blame_drift
from streampca.monitor.events import ALARM, DRIFT, Event, EventLog, Names, named, with_names
from streampca.monitor.history import History, empty_history, has_values
from streampca.monitor.inputs import new_lags
from streampca.monitor.mixture import UNTAUGHT, least_rows
from streampca.monitor.readings import READING, Expected, Reading, Readings
from streampca.monitor.residuals import BLIND
from streampca.monitor.sensors import HEALTH, MOST_DECIMALS
from streampca.monitor.tables import Flags, Table

Sensors = Iterable[str | int] | None
_NOT_EXPECTED = np.empty((0, 3, 0))


class Monitor(Learner):
    """Says when a plant leaves normal operation, and which sensors to look at.

    A warm-up on healthy rows gives it a baseline. `alarm` says that something has just gone wrong,
    and may follow a sensor that wanders. `drift` says that the plant is away from the baseline,
    which moves only when you vouch for more rows.

    Args:
        warmup: Rows of normal operation to learn before scoring. With p = (lags + 1) * sensors,
            the default is 500 or 3p, whichever is more, and the least is 2p + 30.
        lags: How many earlier rows help to predict a row. None takes 2 if the warm-up has nine rows
            for each sensor, and else 1.
        adapt: Whether the alarm follows slow sensors, and goes on learning to predict a row.
        feature_names: The sensors' names, for events. Without them, events give a data frame's
            column names, or else column numbers.
        half_life: The number of learned rows that halves a row's weight. None never forgets.
        accept_after: Call `accept` once an alarm event has lasted this many rows, not counting
            empty ones. With None, a fault is flagged until it ends or you accept it.
        n_components: The components behind `t2` and `spe`. None takes those above the noise.
        sensitivity: Above 1 narrows the control limits, and below 1 widens them.
        min_duration: The rows in a row for which the score must pass the limit to raise an alarm.
        angles: The sensors that wrap at 360, by name or column number.
        inputs: Likewise, the columns that explain the others, such as load and weather. They raise
            no alarm and take no blame.
        muted: Likewise, the sensors that count as missing for now, and raise no event.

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

    _stream: loop.Stream
    _history: History
    _roles_for: list[str] | None  # the names by which the muted sensors and inputs were found
    _changeable: ClassVar = {"half_life", "accept_after", "sensitivity", "min_duration", "muted"}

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
        angles: Sensors = None,
        inputs: Sensors = None,
        muted: Sensors = None,
    ) -> None:
        super().__init__()
        self.warmup = _count("warmup", warmup)
        self.lags = None if lags is None else options.integer("lags", lags, least=0)
        self.adapt = options.flag("adapt", adapt)
        self.feature_names = _listed("feature_names", feature_names, are_names=True)
        self.half_life = options.half_life(half_life)
        self.accept_after = _count("accept_after", accept_after)
        self.n_components = _count("n_components", n_components)
        self.sensitivity = options.positive("sensitivity", sensitivity)
        self.min_duration = min(options.integer("min_duration", min_duration), 2**62)
        self.angles = _listed("angles", angles)
        self.inputs = _listed("inputs", inputs)
        self.muted = _listed("muted", muted)
        self._baseline: Baseline | None = None
        self._log = EventLog(0)
        self._reading = np.zeros(1, READING)

    def observe_one(self, x: Any) -> Reading:
        """Score a row, then learn from it as the policy allows."""
        row = self._checked_row(x)
        try:  # holding signals back would take a fifth of a row's time
            if row is not x or not self._baseline:
                self._begin(len(row), x)
            self._run(row[None], self._reading)
        except BaseException:
            if self._baseline:
                self._take_news()
            raise
        self._log.trim(self._n_rows - 2)
        return tuple.__new__(Reading, self._reading.item(0))

    def observe_many(self, X: Any) -> Readings:
        """Observe each row in turn."""
        return self._observe_many(X, is_explained=False)[0]

    def explain_many(self, X: Any) -> tuple[Readings, Expected]:
        """Observe each row in turn, and also give what `expected` would have said of it."""
        return self._observe_many(X, is_explained=True)

    def learn_one(self, x: Any, y: Any = None) -> None:
        """Observe a row, and drop the reading. Flagged rows are not learned; `y` is ignored."""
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
        they count towards it. After it they join the baseline, and if that makes the plant's
        present state normal, its open alarm and drift events end as accepted.
        """
        batch = self._checked_batch(X)
        if not batch.n_rows:
            return
        self._reserve(batch.width, batch.n_rows)
        self._begin(batch.width, X)
        gap = np.full((1, batch.width), np.nan)
        rows = self._unmuted(np.concatenate([gap, *(rows for _, rows in batch.blocks()), gap]))
        if self._baseline:
            self._teach(rows, has_values(rows), np.zeros(len(rows), bool), self._n_rows)
        else:
            self._keep(rows)
            self._end_warmup_if_due()

    def score_one(self, x: Any) -> float:
        """The score that `observe_one(x)` would give: 0 during a warm-up. Changes nothing."""
        return float(self._try(x)[0]["score"][0])

    def contributions(self, x: Any) -> Floats:
        """Each sensor's share of the blame for a row about to be observed. Changes nothing.

        The shares sum to 1. They are 0 for an input or a missing sensor, and all 0 in a warm-up.
        """
        blame = self._try(x, is_explained=True)[1]
        return blame / (blame.sum() or 1.0)

    def expected(self, x: Any) -> Expected:
        """Each sensor's expected value and band for a row about to be observed. Changes nothing."""
        return Expected(*self._try(x, is_explained=True)[2])

    @uninterrupted
    def mark_gap(self) -> None:
        """Say that the next row does not follow the last, so it is scored without a past."""
        if self._baseline:
            stream = self._stream
            stream.window[:], stream.status["follows_gap"] = np.nan, True
            stream.charts["has_level"] &= stream.charts["jump"] > 0
        elif self._n_features:
            self._keep(np.full((1, self._n_features), np.nan))

    @uninterrupted
    def accept(self, event: int | None = None) -> None:
        """Add an event's rows to the baseline, and end it under the number of the next row.

        Args:
            event: The id of an alarm or drift event, open or lately ended. None takes the open
                one, and does nothing if there is none or if it has been confirmed.

        Raises:
            ValueError: There is no such event, or none of its rows can be learned.
        """
        if event is None:
            self._accept_present(self._n_rows)
        elif not self._accept(self._log.find(event), self._n_rows):
            raise ValueError(f"event {event}'s rows are no longer held, or are a confirmed fault's")

    def confirm(self, event: int) -> None:
        """Say that this alarm or drift event is a real fault, so that it is never learned."""
        self._log.confirmed.add(self._log.find(event).id)

    @uninterrupted
    def retract(self, event: int) -> None:
        """Undo `confirm` or `accept` of this event. A fault that still stands is flagged anew.

        Raises:
            ValueError: It is not confirmed, nor among the latest 16 events that were accepted.
        """
        if event in self._log.confirmed:  # the open events that came after it have inherited that
            self._log.confirmed -= {event, *(e.id for e in self.open_events_ if e.id > event)}
        elif self._baseline and event in dict(self._baseline.lessons):
            with one_blas_thread:
                self._baseline.retract(event)
        else:
            raise ValueError(f"event {event!r} is not confirmed, nor among those lately accepted")

    @uninterrupted
    def rebaseline(self) -> None:
        """Forget what is normal: end the open events and start a new warm-up.

        Their ends are reported under the number of the next row.
        """
        if self._n_features:
            for i in range(len(self._log.episodes)):
                self._log.close(i, self._n_rows, "accepted")
            self._start_warmup(self._n_features)

    @uninterrupted
    def set_options(self, **changes: Any) -> None:
        """Change options from now on. Muting a sensor ends the open events that it leads."""
        super().set_options(**changes)
        if not (self._baseline and self.muted):
            return
        stream, muted = self._stream, self._columns(self.muted)
        stream.health[["stuck", "lost"]][muted] = False
        stream.charts[muted] = np.zeros((), SENSOR_CHART)
        for i, event in self._log.open_events(self._n_rows).items():
            if event.sensors and muted[event.sensors[0]]:
                self._log.close(i, self._n_rows, "muted")
                if i <= DRIFT:
                    self._lower_flags(i == ALARM)

    def refresh(self) -> None:
        """Do nothing: unlike other models, a monitor has no solution that waits for a read."""

    def notices(self, since: int = 0) -> list[Event]:
        """The starts (whose `end` is None) and ends of events of every kind, oldest first.

        Args:
            since: Leave out those reported before this row. The latest 2,000 are kept, and all
                those of the latest `observe_many`.
        """
        return [with_names(event, self._names()) for event in self._log.since(since)]

    @property
    def events_(self) -> list[Event]:
        """The recent alarm events, oldest first. The last may be open."""
        ended = [notice for notice in self.notices() if notice.end is not None]
        return [each for each in ended + self.open_events_ if each.kind == "alarm"]

    @property
    def open_events_(self) -> list[Event]:
        """The open events of every kind, oldest first, with their peak and sensors so far."""
        events = self._log.open_events(self.n_samples_seen_ - 1).values()
        return [with_names(event, self._names()) for event in sorted(events, key=lambda e: e.id)]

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
        self._require_fitted()
        watched = self._columns(self.inputs)
        if self._baseline:
            mixture = self._baseline.mixture
            is_blind = (mixture.trusts[mixture.modes == self.mode_] <= BLIND).any(axis=0)
            watched |= mixture.sensors["watched"] & ~is_blind
        return named(np.flatnonzero(~watched), self._names())

    @property
    def drifting_(self) -> tuple[str | int, ...]:
        """The sensors that are adrift now, the farthest first."""
        self._require_fitted()
        return named(self._adrift(), self._names())

    @property
    def extrapolating_(self) -> tuple[str | int, ...]:
        """The inputs that are now outside the range that was learned."""
        self._require_fitted()
        if not self._baseline:
            return ()
        columns = self._baseline.regression.curves.columns[:, 0]
        return named(np.unique(columns[self._stream.lags[3] > 0]), self._names())

    @property
    def mode_(self) -> int:
        """The operating mode that the plant is in. Mode 0 had the most rows of the warm-up."""
        self._require_fitted()
        return int(self._stream.status["mode"][0])

    @property
    def n_modes_(self) -> int:
        """The number of operating modes known; 0 in a warm-up."""
        return int(self._baseline.mixture.modes.max()) + 1 if self._baseline else 0

    @property
    def ready_(self) -> bool:
        """Whether the next row will be scored."""
        return self._baseline is not None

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
        n_needed = max(9 * n_features, least_rows(3 * n_features))
        return 2 if (self.warmup or WARMUP) >= n_needed else 1

    def _warmup_rows(self, lags: int, n_features: int) -> int:
        p = (lags + 1) * n_features
        return max(self.warmup or max(WARMUP, 3 * p), least_rows(p))

    def _names(self) -> Names:
        return self.feature_names or self._column_names

    def _columns(self, sensors: list[Any] | None) -> Flags:
        """Which columns an option names. A name that is not there may yet be added."""
        names, flags = self._names() or [], np.zeros(len(self._stream.health), bool)
        for sensor in sensors or ():
            place = names.index(sensor) if sensor in names else sensor
            if isinstance(place, int) and place < len(flags):
                flags[place] = True
        return flags

    def _settings(self) -> Settings:
        learning = (self.adapt, self.half_life, self.n_components)
        roles = (self._columns(self.angles), self._columns(self.inputs))
        return Settings(self.warmup_, self.lags_, *learning, *roles)

    def _reserve(self, n_features: int, n_rows: int = 0) -> None:
        lags = self._lags(n_features)
        n, p = max(n_rows, self._warmup_rows(lags, n_features)), (lags + 1) * n_features
        reserve(
            5 * n * p + 12 * p * p,
            f"monitoring {n_features:,} sensors with lags={lags} and a warm-up of {n:,} rows",
            "use fewer sensors, fewer lags or a shorter warm-up",
        )

    @uninterrupted
    def _begin(self, n_features: int, source: Any) -> None:
        """Fix the width and the names, once all input has passed."""
        if not self._n_features:
            names = self.feature_names or names_of(source) or []
            if self.feature_names is not None and len(self.feature_names) != n_features:
                count = len(self.feature_names)
                raise ValueError(f"row 0 has {n_features} columns, but {count} feature_names")
            for option, sensors in ("angles", self.angles), ("inputs", self.inputs):
                if unknown := [x for x in sensors or () if x not in [*names, *range(n_features)]]:
                    raise ValueError(f"{option} has {unknown[0]!r}, which is not among the sensors")
            self._start(n_features)
        self._keep_names(source)

    def _allocate(self, n_features: int) -> None:
        self._reserve(n_features)
        self._log.widen(n_features)
        self._start_warmup(n_features)

    def _start_warmup(self, n_features: int) -> None:
        self._baseline, self._collected, self._n_collected = None, list[Floats](), 0
        self._stream = self._new_stream(self._lags(n_features), n_features)

    def _new_stream(self, lags: int, d: int, earlier: loop.Stream | None = None) -> loop.Stream:
        """One that fits the present baseline and log, and goes on from an `earlier` one."""
        stream = loop.Stream(
            status=np.zeros(1, loop.STATUS),
            window=np.full((lags + 1, d), np.nan),
            health=np.zeros(d, HEALTH),
            charts=np.zeros(d, SENSOR_CHART),
            changes=np.zeros((4, d)),
            lags=new_lags(len(self._baseline.regression.curves.columns) if self._baseline else 0),
            episodes=self._log.episodes,
            tallies=self._log.tallies,
            effects=np.outer([0.0, 1.0, 1.0], np.ones(d)),
            verdicts=np.zeros((2, 3, d)),
            scratch=np.zeros((loop.WINDOW + lags + 1, d)),
        )
        stream.status["decimals"] = MOST_DECIMALS
        for new, old in zip(stream[:6], earlier or (), strict=False):
            new[tuple(map(slice, old.shape))] = old
        self._warmup_length, self._roles_for = self._warmup_rows(lags, d), None
        self._interval = review_interval((lags + 1) * d)
        return stream

    def _widen(self, n_features: int, past: float) -> None:
        self._reserve(n_features)
        self._log.widen(n_features)
        self._stream = self._new_stream(self.lags_, n_features, self._stream)
        self._collected = [padded(x, (len(x), n_features), past) for x in self._collected]
        if self._baseline:
            rows = padded(self._history.rows, (len(self._history.rows), n_features), past)
            self._history = self._history._replace(rows=rows)
            with one_blas_thread:
                self._baseline.widen(n_features)

    def _record(self) -> Record:
        return {
            "lags": self.lags_,
            "warmup_rows": np.concatenate([np.empty((0, self._n_features)), *self._collected]),
            "baseline": self._baseline and schema.baseline_record(self._baseline, self._history),
            "stream": schema.stream_record(self._stream),
            "events": schema.log_record(self._log),
        }

    def _restore(self, saved: Fields) -> None:
        d = self._n_features
        lags = saved.choice("lags", (1, 2) if self.lags is None else [self.lags])
        schema.restore_log(self._log, saved.part("events"))
        self._keep(saved.floats("warmup_rows", (None, d), -1e150, 1e150, missing=True))
        if saved.has("baseline"):
            part = saved.part("baseline")
            self._baseline, self._history = schema.restored_baseline(part, lags + 1, d)
        self._stream = self._new_stream(lags, d)
        schema.restore_stream(self._stream, saved.part("stream"))
        if self._baseline:
            self._factor(self._baseline)

    def _factor(self, baseline: Baseline) -> None:
        baseline.mixture.decimals = int(self._stream.status["decimals"][0])
        with one_blas_thread:
            baseline.factor()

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

    def _unmuted(self, rows: Floats) -> Floats:
        """The rows without their muted sensors. Tells the kernel of each column's role."""
        if not (self.muted or self.inputs):
            return rows
        health = self._stream.health
        if self._roles_for != self._names():  # names can come after their columns
            health["muted"], health["is_input"] = map(self._columns, (self.muted, self.inputs))
            self._roles_for = list(self._names() or ())
        return np.where(health["muted"], np.nan, rows) if self.muted else rows

    def _run(self, rows: Floats, readings: Table, expected: Floats = _NOT_EXPECTED) -> None:
        """Take rows through the kernels, stopping for news and for each review."""
        rows = self._unmuted(rows)
        while len(rows):
            if self._baseline:
                due = rows[: self._interval - self._n_rows % self._interval]
                n_done, is_news = self._score(
                    due, self._stream, (*self._history, readings, expected)
                )
                self._n_rows += n_done
                if is_news or self._n_rows % self._interval == 0:
                    self._take_news()
            else:
                n_done = self._collect(rows)
                readings[:n_done] = 0
            if n_done == len(rows):
                return
            rows, readings, expected = rows[n_done:], readings[n_done:], expected[n_done:]

    def _score(self, rows: Floats, stream: loop.Stream, outputs: Any, blame: bool = False) -> Any:
        assert self._baseline
        accept_after = 0 if not self.accept_after or self._log.is_confirmed() else self.accept_after
        limits = (self.sensitivity, self.min_duration, accept_after)
        policy = (*limits, blame, self.adapt, self._warmup_length)
        state = (stream, self._baseline.scorer, self._baseline.regression.curves)
        return loop.observe.call(rows, self._n_rows, state, policy, outputs)

    def _try(self, x: Any, is_explained: bool = False) -> tuple[Table, Floats, Floats]:
        """The reading, blame and expectation of a row, from a copy of the stream."""
        self._require_fitted()
        rows, readings = self._unmuted(self._checked_row(x)[None]), np.zeros(1, READING)
        expected = np.full((int(is_explained), 3, rows.shape[1]), np.nan)
        stream = loop.Stream._make(map(_copied, self._stream))
        stream.verdicts[:] = 0.0
        if self._baseline:
            outputs = (*empty_history(*rows.shape), readings, expected)
            self._score(rows, stream, outputs, is_explained)
        return readings, stream.verdicts[ALARM, 0], expected.reshape(-1, rows.shape[1])

    @uninterrupted
    def _collect(self, rows: Floats) -> int:
        """Take rows into the warm-up until it is full. Returns how many."""
        n_needed = self.warmup_ - self._n_collected  # none, if an exception has stopped the fit
        n = min(int(np.searchsorted(np.r_[0, has_values(rows).cumsum()], n_needed)), len(rows))
        loop.check_all(read_only(rows[:n]), self._stream)
        self._keep(rows[:n])
        self._n_rows += n
        self._end_warmup_if_due()
        return n

    def _keep(self, rows: Floats) -> None:
        """One empty row marks a gap in the warm-up, however long that is."""
        is_kept = has_values(rows)
        self._n_collected += int(is_kept.sum())
        follows_value = bool(self._collected) and has_values(self._collected[-1][-1:])[0]
        is_kept |= np.r_[follows_value, is_kept][:-1]
        if is_kept.any():
            self._collected.append(rows[is_kept])

    def _end_warmup_if_due(self) -> None:
        if self._n_collected < self.warmup_:
            return
        rows, d = np.concatenate(self._collected), self._n_features
        history = empty_history(max(4 * WARMUP, self.warmup_), d)
        with one_blas_thread:
            if baseline := Baseline.fit(rows, self._settings()):
                self._factor(baseline)
        self._baseline, self._history, self._collected, self._n_collected = baseline, history, [], 0
        if baseline:
            stream = self._stream = self._new_stream(self.lags_, d, self._stream)
            window = baseline.regression.residuals(rows, stream.lags)[-len(stream.window) :]
            mixture, z = baseline.mixture, baseline.mixture.standardised(window[:, None])
            k = mixture.nearest(z, baseline.scorer.precision)[-1]
            # A wild cell must not predict the next row.
            is_wild = np.abs(z - mixture.centers[k]) > mixture.sensors["jump_limit"]
            stream.window[:] = np.where(is_wild | ~has_values(rows[-1:]), np.nan, window)
            stream.status["mode"] = mixture.modes[k]

    @uninterrupted
    def _take_news(self) -> None:
        """Catch up with the kernel, also after an interrupt: its events, and a review if due."""
        status, alarm, baseline = self._stream.status[0], self._log.episodes[ALARM], self._baseline
        assert baseline
        self._n_rows = max(self._n_rows, int(status["next_row"]))
        now, is_new, status["next_row"] = self._n_rows - 1, status["next_row"] > 0, 0
        adrift = set(self._adrift()) if alarm["open"] and not alarm["due"] else set()
        self._log.update(now, self._stream.verdicts, adrift)
        most = baseline.mixture.summary["most_decimals"][0]
        if min(status["decimals"], most) != min(baseline.mixture.decimals, most):
            self._factor(baseline)
        if status["alarm"] and 0 < (self.accept_after or 0) <= alarm["n_rows"]:
            self._accept_present(now)
        if is_new and self._n_rows % self._interval == 0 and (baseline := self._baseline):
            with one_blas_thread:
                baseline.review(self._history, self._n_rows, self._settings(), self._stream.health)

    def _adrift(self) -> list[int]:
        """The sensors with a good share of the blame for drift, the farthest first."""
        stream, verdict = self._stream, np.zeros((3, self._n_features))
        if self._baseline and stream.status["drift"]:
            blame_drift(stream.charts, self._baseline.scorer, 0, stream.effects[0], verdict)
        is_high = np.abs(stream.charts["drift"]) > RELEASE
        least = np.where(is_high, 0.05, 0.5) * verdict[0].max()
        order = np.argsort(-verdict[0], kind="stable")
        return order[(verdict[0] > least)[order]].tolist()

    def _accept_present(self, reported: int) -> None:
        i = ALARM if self._log.episodes[ALARM]["open"] else DRIFT
        if self._log.episodes[i]["open"] and not self._log.is_confirmed():
            self._accept(self._log.event(i, reported), reported)

    def _accept(self, event: Event, reported: int) -> bool:
        """Returns whether any of its rows could be taught."""
        if not self._baseline:
            return False
        now = self._n_rows
        stop = now if event.end is None else event.end + 1
        numbers, rows, marks = self._history.between(event.start - LEAD_ROWS, stop, now)
        chosen = (numbers >= event.start) & has_values(rows)
        if event.kind == "drift" and (chosen & ~marks["alarm"]).any():
            chosen &= ~marks["alarm"]  # an alarm on top of a drift is another matter
        for fault in map(self._log.find, self._log.confirmed - {event.id}):
            last = now if fault.end is None else fault.end
            chosen &= (numbers < fault.start) | (numbers > last)
        if chosen.any():
            self._teach(rows, chosen, marks["follows_gap"], reported, event)
            self._log.confirmed.discard(event.id)
        return bool(chosen.any())

    def _teach(
        self, rows: Floats, chosen: Flags, gaps: Flags, reported: int, event: Event | None = None
    ) -> None:
        """Add rows to the baseline, and end the events of a state that this has made normal."""
        stream, log, now, baseline = self._stream, self._log, self._n_rows, self._baseline
        assert baseline
        kind = event.kind if event and event.end is None else None  # if it is open
        offsets, number = stream.charts["offset"] * bool(kind), event.id if event else UNTAUGHT
        with one_blas_thread:
            self._baseline = baseline.taught(rows, chosen, gaps, offsets, self._settings(), number)
        if not log.episodes["open"][: DRIFT + 1].any():
            return
        # Charts that start afresh on the latest rows tell whether the present state is now normal.
        trial = loop.Stream._make(map(_copied, self._new_stream(self.lags_, self._n_features)))
        latest = self._history.between(now - LEAD_ROWS, now, now)[1]
        outputs = (*empty_history(1, self._n_features), np.zeros(LEAD_ROWS, READING), _NOT_EXPECTED)
        while len(latest):
            latest = latest[self._score(latest, trial, outputs)[0] :]
        is_normal = not (trial.status["alarm"] or trial.status["drift"] or log.is_confirmed())
        is_normal |= kind == "alarm" or (kind == "drift" and not log.episodes[ALARM]["open"])
        if is_normal:
            log.close(ALARM, reported, "accepted")
            stream.charts["offset"], stream.status["mode"] = 0.0, trial.status["mode"]
        if is_normal or kind:
            log.close(DRIFT, reported, "accepted")
            self._lower_flags(is_normal)

    def _lower_flags(self, is_alarm_too: bool) -> None:
        stream = self._stream
        stream.status[["drift", "distance"]] = stream.charts[["drift", "bias"]] = 0
        if is_alarm_too:
            loop.restart_alarm(stream)
            stream.status[["alarm", "rows_over", "ratio", "departure", "stacked"]] = 0


def _copied(array: np.ndarray) -> np.ndarray:
    """numpy copies named fields one by one, which is slow."""
    if not array.dtype.names:
        return array.copy()
    return np.ndarray(array.shape, array.dtype, bytearray(array.view(np.uint8)))


def _count(name: str, value: Any) -> int | None:
    return None if value is None else min(options.integer(name, value), 2**62)


def _listed(name: str, values: Any, are_names: bool = False) -> list[Any] | None:
    """A list of sensors, by name or column number."""
    if isinstance(values, str) or not isinstance(values, Iterable | None):
        raise TypeError(f"{name} must be a list of sensors, not {values!r}")
    if values is None:
        return None
    return [
        str(each) if are_names or isinstance(each, str) else options.integer(name, each, least=0)
        for each in values
    ]
