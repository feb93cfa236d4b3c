"""The public monitor: its options and verbs, the warm-up, and what it does about news."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, padded, reserve
from streampca.core.blas import one_blas_thread
from streampca.core.checks import names_of
from streampca.core.interrupts import allow_interrupt, uninterrupted
from streampca.core.learner import Learner
from streampca.core.record import Fields, Record
from streampca.monitor import fitting, loop, schema
from streampca.monitor.baseline import Baseline
from streampca.monitor.charts import LEAD_ROWS, RELEASE, WARMUP
from streampca.monitor.diagnosis import blame_drift
from streampca.monitor.events import ONSET_ROWS, Event, EventLog, learn_habits
from streampca.monitor.inputs import unexplained
from streampca.monitor.readings import READING, Expected, Reading, Readings
from streampca.monitor.rows import has_values, recent
from streampca.monitor.schema import ALARM, BLIND, DRIFT, UNTAUGHT, Flags, Stream, Table, sizes

Sensors = Iterable[str | int] | None
_NOT_EXPECTED = np.empty((0, 3, 0))


class Monitor(Learner):
    """Says when a plant leaves normal operation, and which sensors to look at.

    `alarm` says that something has just gone wrong, and may follow a sensor that wanders. `drift`
    says that the plant is away from its baseline: the warm-up, and the rows that you vouch for.

    Args:
        warmup: Rows of normal operation to learn before scoring: 500, or more for a wide plant.
        lags: How many earlier rows help to predict a row: 2, or 1 if the warm-up is too short.
        adapt: Whether the alarm follows slow sensors, and goes on learning to predict a row.
        feature_names: The sensors' names, for events: a data frame's, or else column numbers.
        half_life: The number of learned rows that halves a row's weight. None never forgets.
        accept_after: Call `accept` once an alarm event has lasted this many rows. None never does.
        n_components: The components behind `t2` and `spe`. None takes those above the noise.
        sensitivity: Above 1 narrows the control limits, and below 1 widens them.
        min_duration: The rows in a row for which the score must pass the limit to raise an alarm.
        angles: The sensors that wrap at 360, by name or column number.
        inputs: Likewise, the columns that explain the others, such as load and weather.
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
        Alcala and Qin (2009). Reconstruction-based contribution for process monitoring.
        Automatica 45, 1593-1600.
    """

    _stream: Stream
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
        self._log = EventLog()
        self._reading = np.zeros(1, READING)

    def observe_one(self, x: Any) -> Reading:
        """Score a row, then learn from it as the policy allows."""
        row = self._checked_row(x)
        try:  # holding signals back would take a fifth of a row's time
            if row is not x or not self._baseline:
                self._begin(len(row), x)
            self._run(row[None], self._reading, _NOT_EXPECTED)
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
            self._run(rows, np.zeros(len(rows), READING), _NOT_EXPECTED)
            self._log.trim(self._n_rows - 2)
            allow_interrupt()

    @uninterrupted
    def learn_normal(self, X: Any) -> None:
        """Take consecutive rows that you vouch for as normal. An empty row parts two stretches."""
        batch = self._checked_batch(X)
        if not batch.n_rows:
            return
        self._planned(batch.width, n_rows=batch.n_rows)
        self._begin(batch.width, X)
        gap = np.full((1, batch.width), np.nan)
        rows = self._unmuted(np.concatenate([gap, *(rows for _, rows in batch.blocks()), gap]))
        if self._baseline:
            self._teach(rows, has_values(rows), np.zeros(len(rows), bool), self._n_rows)
        else:
            learn_habits(self._stream.health, rows)
            self._collect(rows)

    def score_one(self, x: Any) -> float:
        """The score that `observe_one(x)` would give: 0 during a warm-up. Changes nothing."""
        return float(self._try(x)[0]["score"][0])

    def contributions(self, x: Any) -> Floats:
        """Each sensor's share of the blame for a row about to be observed. Changes nothing."""
        blame = self._try(x, is_explained=True)[1]
        return blame / (blame.sum() or 1.0)

    def expected(self, x: Any) -> Expected:
        """Each sensor's expected value and band for a row about to be observed. Changes nothing."""
        return Expected(*self._try(x, is_explained=True)[2])

    @uninterrupted
    def mark_gap(self) -> None:
        """Say that the next row does not follow the last, so it is scored without a past."""
        if self._baseline:
            self._stream.window[:], self._stream.status["follows_gap"] = np.nan, True
            self._stream.charts["has_level"] &= self._stream.charts["jump"] > 0
        elif self._n_features:
            self._collect(np.full((1, self._n_features), np.nan))

    @uninterrupted
    def accept(self, event: int | None = None) -> None:
        """Add the rows of an event, by its id or else the open one, to the baseline, and end it."""
        if event is None:
            self._accept_present(self._n_rows)
        elif not self._accept(self._log.find(event), self._n_rows):
            raise ValueError(f"event {event}'s rows are no longer held, or are a confirmed fault's")

    def confirm(self, event: int) -> None:
        """Say that this alarm or drift event is a real fault, so that it is never learned."""
        self._log.confirmed.add(self._log.find(event).id)

    @uninterrupted
    def retract(self, event: int) -> None:
        """Undo `confirm`, or one of the latest 16 `accept`s. A standing fault is flagged anew."""
        if event in self._log.confirmed:  # the open events that came after it have inherited that
            self._log.confirmed -= {event, *(e.id for e in self.open_events_ if e.id > event)}
        elif self._baseline and event in dict(self._baseline.lessons):
            self._adopt(self._baseline.untaught(event))
        else:
            raise ValueError(f"event {event!r} is not confirmed, nor among those lately accepted")

    @uninterrupted
    def rebaseline(self) -> None:
        """Forget what is normal: end the open events as accepted, and start a new warm-up."""
        if self._n_features:
            for i in range(len(self._log.episodes)):
                self._log.close(i, self._n_rows, "accepted")
            self._allocate(self._n_features)

    @uninterrupted
    def set_options(self, **changes: Any) -> None:
        """Change options from now on. Muting a sensor ends the open events that it leads."""
        super().set_options(**changes)
        if not self._baseline:
            return
        muted = self._stream.health["muted"]
        self._stream.health[["stuck", "lost"]][muted] = self._stream.charts[muted] = 0
        for i, event in self._log.open_events(self._n_rows).items():
            if event.sensors and muted[event.sensors[0]]:
                self._log.close(i, self._n_rows, "muted")
                if i <= DRIFT:
                    self._lower_flags(i == ALARM)

    def refresh(self) -> None:
        """Do nothing: unlike other models, a monitor has no solution that waits for a read."""

    def notices(self, since: int = 0) -> list[Event]:
        """The starts and ends of recent events that were reported from this row on, in order."""
        return list(map(self._with_names, self._log.notices[self._log.count_before(since) :]))

    @property
    def events_(self) -> list[Event]:
        """The recent alarm events, oldest first. The last may be open."""
        ended = [notice for notice in self.notices() if notice.end is not None]
        return [each for each in ended + self.open_events_ if each.kind == "alarm"]

    @property
    def open_events_(self) -> list[Event]:
        """The open events of every kind, oldest first, with their peak and sensors so far."""
        events = self._log.open_events(self.n_samples_seen_ - 1).values()
        return [self._with_names(event) for event in sorted(events, key=lambda e: e.id)]

    @property
    def stuck_(self) -> tuple[str | int, ...]:
        """The sensors that are stuck now."""
        return self._named(np.flatnonzero(self._fitted.health["stuck"]))

    @property
    def lost_(self) -> tuple[str | int, ...]:
        """The sensors that have been missing for far longer than is usual for them."""
        return self._named(np.flatnonzero(self._fitted.health["lost"]))

    @property
    def unwatched_(self) -> tuple[str | int, ...]:
        """The sensors that have had too few values in the present mode. In a warm-up, all."""
        is_unwatched, baseline = ~self._fitted.health["inputs"], self._baseline
        if baseline:
            is_unwatched &= (baseline.trusts[baseline.modes == self.mode_] <= BLIND).any(axis=0)
        return self._named(np.flatnonzero(is_unwatched))

    @property
    def drifting_(self) -> tuple[str | int, ...]:
        """The sensors that are adrift now, the farthest first."""
        return self._named(self._adrift())

    @property
    def extrapolating_(self) -> tuple[str | int, ...]:
        """The inputs that are now outside the range that was learned."""
        is_beyond = self._fitted.lags["beyond"] > 0
        columns: Any = self._baseline.curves.inputs["column"][is_beyond] if self._baseline else []
        return self._named(np.unique(columns))

    @property
    def mode_(self) -> int:
        """The operating mode that the plant is in. Mode 0 had the most rows of the warm-up."""
        return int(self._fitted.status["mode"][0])

    @property
    def n_modes_(self) -> int:
        """The number of operating modes known; 0 in a warm-up."""
        return int(self._baseline.modes.max()) + 1 if self._baseline else 0

    @property
    def ready_(self) -> bool:
        """Whether the next row will be scored."""
        return self._baseline is not None

    @property
    def warmup_(self) -> int:
        """The number of rows that a warm-up takes at this width. Empty rows do not count."""
        return int(self._fitted.status["warmup"][0])

    @property
    def lags_(self) -> int:
        """The number of earlier rows that help to predict a row."""
        return len(self._fitted.window) - 1

    @property
    def _fitted(self) -> Stream:
        self._require_fitted()
        return self._stream

    def _named(self, columns: Any) -> tuple[str | int, ...]:
        names = self.feature_names or self._column_names
        return tuple(names[j] if j < len(names) else int(j) for j in columns)

    def _with_names(self, event: Event) -> Event:
        sensors, onset_sensors = self._named(event.sensors), self._named(event.onset_sensors)
        return replace(event, sensors=sensors, onset_sensors=onset_sensors)

    def _planned(self, d: int, lags: int | None = None, n_rows: int = 0) -> tuple[int, int]:
        """The lags and the warm-up for d sensors, unless it or `n_rows` would not fit in memory."""
        if lags is None:
            lags = self.lags_ if self._n_features else self.lags
        if lags is None:
            lags = 2 if (self.warmup or WARMUP) >= max(9 * d, fitting.least_rows(3 * d)) else 1
        p = (lags + 1) * d
        length = max(self.warmup or max(WARMUP, 3 * p), fitting.least_rows(p))
        n, way_out = max(n_rows, length), "use fewer sensors, fewer lags or a shorter warm-up"
        what = f"monitoring {d:,} sensors with lags={lags} and a warm-up of {n:,} rows"
        reserve(5 * n * p + 12 * p * p, what, way_out)
        return lags, length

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
        self._use(sizes(n_features, self._planned(n_features)[0] + 1))
        self._baseline, self._collected, self._n_collected = None, list[Floats](), 0

    def _new_stream(self, shape: dict[str, int], earlier: Stream | None = None) -> Stream:
        p, warmup = shape["p"], self._planned(shape["d"], shape["depth"] - 1)[1]
        stream = Stream(**schema.allocated(Stream, shape, earlier))
        stream.status[["warmup", "adapt"]] = warmup, self.adapt
        stream.status[["sensitivity", "min_duration"]] = self.sensitivity, self.min_duration
        stream.status["interval"] = max(100, min(p * p // 20, 8 * p))  # a review may cost p³
        return stream

    def _use(self, shape: dict[str, int], earlier: Stream | None = None) -> None:
        """Go on with a stream of this shape, which starts as the `earlier` one."""
        self._shape, self._stream = shape, self._new_stream(shape, earlier)
        self._log.episodes, self._log.tallies = self._stream.episodes, self._stream.tallies
        self._assign_roles()

    def _assign_roles(self) -> None:
        """Find the columns that options name. A name that is not there may yet be added."""
        names = self._roles_for = list(self.feature_names or self._column_names)
        for option in "inputs", "angles", "muted":
            places = [names.index(x) if x in names else x for x in getattr(self, option) or ()]
            self._stream.health[option] = [j in places for j in range(self._shape["d"])]

    def _adopt(self, baseline: Baseline) -> None:
        """Score by a baseline that is new or has changed."""
        with one_blas_thread():
            baseline.factor()
        self._baseline, status = baseline, self._stream.status[0]
        status["center"] = min(status["center"], len(baseline.centers) - 1)

    def _widen(self, n_features: int, past: float) -> None:
        self._use(sizes(n_features, self._shape["depth"], self._shape["q"]), self._stream)
        self._stream.history[:, self._n_features :] = past
        self._collected = [padded(x, (len(x), n_features), past) for x in self._collected]
        if old := self._baseline:
            vars(old).update(schema.allocated(schema.Mixture, self._shape, old))
            old.curves = schema.Curves(**schema.allocated(schema.Curves, self._shape, old.curves))
            self._adopt(old)

    def _record(self) -> Record:
        return {
            "lags": self.lags_,
            "n_inputs": len(self._stream.lags),
            "warmup_rows": np.concatenate([np.empty((0, self._n_features)), *self._collected]),
            "baseline": self._baseline and self._baseline.record(),
            "stream": schema.recorded(Stream, self._stream),
            "events": self._log.record(),
        }

    def _restore(self, saved: Fields) -> None:
        d, is_ready = self._n_features, saved.has("baseline")
        lags = saved.choice("lags", (1, 2) if self.lags is None else [self.lags])
        shape = sizes(d, lags + 1, saved.integer("n_inputs", most=2 * d * is_ready))
        self._use(shape, Stream(**schema.restored(Stream, shape, saved.part("stream"))))
        saved.require(is_ready == (len(self._stream.history) > 0), "history", "needs a baseline")
        self._log.restore(saved.part("events"))
        size = (0 if is_ready else None, d)
        self._collect(saved.floats("warmup_rows", size, -1e150, 1e150, missing=True))
        if is_ready:
            self._adopt(Baseline.restored(shape, saved.part("baseline")))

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
        if self._roles_for != (self.feature_names or self._column_names):
            self._assign_roles()  # names can come after their columns
        return np.where(self._stream.health["muted"], np.nan, rows) if self.muted else rows

    def _run(self, rows: Floats, readings: Table, expected: Floats) -> None:
        """Take rows through the kernel, stopping for news and for each review."""
        rows = self._unmuted(rows)
        while len(rows):
            if self._baseline:
                n_done, is_news = self._score(rows, self._stream, (readings, expected))
                self._n_rows += n_done
                if is_news:
                    self._take_news()
            else:
                n_done = self._warm_up(rows)
                readings[:n_done] = 0
            if n_done == len(rows):
                return
            rows, readings, expected = rows[n_done:], readings[n_done:], expected[n_done:]

    def _score(self, rows: Floats, stream: Stream, outputs: Any, must_blame: bool = False) -> Any:
        assert self._baseline
        accept_after = 0 if not self.accept_after or self._log.is_confirmed() else self.accept_after
        state = (stream, self._baseline.scorer, self._baseline.curves)
        return loop.observe.call(rows, self._n_rows, accept_after, must_blame, state, outputs)

    def _try(self, x: Any, is_explained: bool = False) -> tuple[Table, Floats, Floats]:
        """The reading, blame and expectation of a row, from a copy of the stream."""
        stream, rows = self._fitted, self._unmuted(self._checked_row(x)[None])
        readings, stream.verdicts[:] = np.zeros(1, READING), 0.0
        expected = np.full((int(is_explained), 3, rows.shape[1]), np.nan)
        if self._baseline:
            changed = map(_copied, (*stream[:7], rows, stream.marks[:1]))  # a history of one row
            trial = Stream._make([*changed, *stream[9:]])
            self._score(rows, trial, (readings, expected), is_explained)
        return readings, stream.verdicts[ALARM, 0], expected.reshape(-1, rows.shape[1])

    @uninterrupted
    def _warm_up(self, rows: Floats) -> int:
        """Take rows into the warm-up until it is full. Returns how many."""
        n_needed = self.warmup_ - self._n_collected  # none, if an exception has stopped the fit
        n = min(int(np.searchsorted(np.r_[0, has_values(rows).cumsum()], n_needed)), len(rows))
        learn_habits(self._stream.health, rows[:n].copy())
        self._n_rows += n
        self._collect(rows[:n])
        return n

    def _collect(self, rows: Floats) -> None:
        """Add rows to the warm-up, and end it if it is full. One empty row marks any gap in it."""
        is_kept = has_values(rows)
        self._n_collected += int(is_kept.sum())
        follows_value = bool(self._collected) and has_values(self._collected[-1][-1:])[0]
        if (is_kept := is_kept | np.r_[follows_value, is_kept][:-1]).any():
            self._collected.append(rows[is_kept])
        if self._n_collected < self.warmup_:
            return
        rows, (depth, d) = np.concatenate(self._collected), self._stream.window.shape
        with one_blas_thread():
            baseline = fitting.fitted(rows, self._stream, self.adapt, self.n_components or 0)
        if baseline:
            self._adopt(baseline)
            history = {"history": max(4 * WARMUP, self.warmup_)}
            self._use(sizes(d, depth, len(baseline.curves.inputs)) | history, self._stream)
            last = unexplained(baseline.curves, rows, self._stream.lags)[-1:]
            k = baseline.nearest(baseline.standardised(last))[0]
            self._stream.status[["center", "mode"]] = k, baseline.modes[k]
        self._collected, self._n_collected = [], 0

    @uninterrupted
    def _take_news(self) -> None:
        """Catch up with the kernel, also after an interrupt: its events, and a review if due."""
        status, alarm = self._stream.status[0], self._stream.episodes[ALARM]
        now = self._n_rows = max(self._n_rows, int(status["next_row"]))
        is_due, status["next_row"] = status["next_row"] > 0, 0
        adrift = self._adrift() if alarm["open"] and not alarm["due"] else []
        self._log.update(now - 1, self._stream.verdicts, set(adrift))
        if status["alarm"] and 0 < (self.accept_after or 0) <= alarm["n_rows"]:
            self._accept_present(now - 1)
        if is_due and (now % status["interval"] == 0 or alarm["n_rows"] == ONSET_ROWS):
            with one_blas_thread():
                self._review(now, int(status["interval"]))

    def _review(self, now: int, interval: int) -> None:
        """Follow the resolutions; and when it is due, learn rows and take in late sensors."""
        baseline, health, wait = self._baseline, self._stream.health, min(self.warmup_, WARMUP)
        assert baseline
        numbers, rows, marks = recent(self._stream, now - max(2 * WARMUP, interval), now, now)
        is_changed = baseline.follow_resolution(rows)
        if now % interval == 0:
            # Rows are learned late, and only if nothing has been flagged since: it may be a fault.
            is_quiet = not ((marks["alarm"] | marks["drift"]).any() or health["stuck"].any())
            if self.adapt and is_quiet and now % WARMUP < interval:
                windows = baseline.windows(rows, numbers < now - WARMUP, marks["follows_gap"])
                if len(windows):
                    baseline.learn(windows, self.half_life, self.warmup_)
                    is_changed = True
            is_changed |= fitting.watch_late(baseline, rows[-interval:], health, wait)
        if is_changed:
            baseline.factor()

    def _adrift(self) -> list[int]:
        """The sensors with a good share of the blame for drift, the farthest first."""
        stream, verdict = self._fitted, np.zeros((3, self._n_features))
        if self._baseline and stream.status["drift"]:
            blame_drift(self._baseline.scorer, stream.charts, 0, stream.explained, verdict)
        least = np.where(np.abs(stream.charts["drift"]) > RELEASE, 0.05, 0.5) * verdict[0].max()
        return sorted(np.flatnonzero(verdict[0] > least).tolist(), key=lambda j: -verdict[0, j])

    def _accept_present(self, reported: int) -> None:
        if self._baseline and not self._log.is_confirmed():
            for i in np.flatnonzero(self._stream.episodes["open"][: DRIFT + 1])[:1]:
                self._accept(self._log.event(i, reported), reported)

    def _accept(self, event: Event, reported: int) -> bool:
        """Returns whether any of its rows could be taught."""
        now, stop = self._n_rows, self._n_rows if event.end is None else event.end + 1
        numbers, rows, marks = recent(self._stream, event.start - LEAD_ROWS, stop, now)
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
        stream, log, now = self._stream, self._log, self._n_rows
        assert self._baseline
        kind = event.kind if event and event.end is None else None  # if it is open
        offsets, number = stream.charts["offset"] * bool(kind), event.id if event else UNTAUGHT
        with one_blas_thread():
            new = self._baseline.taught(rows, chosen, gaps, offsets, number)
            fitting.watch_late(new, rows[chosen], stream.health, np.inf)
        self._adopt(new)
        if not log.episodes["open"][: DRIFT + 1].any():
            return
        # Charts that start afresh on the latest rows tell whether the present state is now normal.
        trial = self._new_stream(self._shape | {"history": 1})
        latest = recent(stream, now - LEAD_ROWS, now, now)[1]
        outputs = np.zeros(LEAD_ROWS, READING), _NOT_EXPECTED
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
        self._stream.status[["drift", "distance"]] = self._stream.charts[["drift", "bias"]] = 0
        if is_alarm_too:
            loop.restart_alarm(self._stream)
            self._stream.status[["alarm", "rows_over", "ratio", "departure"]] = 0


def _copied(array: np.ndarray) -> np.ndarray:
    """numpy copies named fields one by one, which is slow."""
    return np.ndarray(array.shape, array.dtype, bytearray(array.view(np.uint8)))


def _count(name: str, value: Any) -> int | None:
    return None if value is None else min(options.integer(name, value), 2**62)


def _listed(name: str, values: Any, are_names: bool = False) -> list[Any] | None:
    """A list of sensors, by name or column number."""
    if isinstance(values, str) or not isinstance(values, Iterable | None):
        raise TypeError(f"{name} must be a list of sensors, not {values!r}")
    if values is None or are_names:
        return None if values is None else list(map(str, values))
    return [str(x) if isinstance(x, str) else options.integer(name, x, least=0) for x in values]
