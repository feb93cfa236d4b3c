"""What is normal for a plant: what its inputs explain, its mixture, and what it was taught."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.resolution import resolutions
from streampca.monitor.charts import SLOW, WARMUP
from streampca.monitor.events import ONSET_ROWS, QUIET_ROWS
from streampca.monitor.gaussian import FAR
from streampca.monitor.history import History, has_values, windows_of
from streampca.monitor.inputs import Regression
from streampca.monitor.mixture import MOST, RIDGE, UNTAUGHT, Mixture, cut_at_changes
from streampca.monitor.residuals import BLIND, FARTHEST, Scorer
from streampca.monitor.sensors import LEAST_VALUES, mean_and_scale
from streampca.monitor.states import MOVING, find_states, remove_bad_cells
from streampca.monitor.tables import Flags, Table
from streampca.monitor.units import LIMITS, set_units, unwatched

LEAD_ROWS = int(5 / SLOW)  # after which a slow EWMA has forgotten its start


class Settings(NamedTuple):
    """The monitor's options that bear on learning, as they are now."""

    warmup: int
    lags: int
    adapt: bool
    half_life: float | None
    n_components: int | None
    angles: Flags
    inputs: Flags


@dataclass(eq=False)
class Baseline:
    """Call `factor` after any change, to bring `scorer` up to date.

    Attributes:
        spare: The latest rows with a value of some sensor that is not watched yet.
        lessons: For the events lately accepted, what each added to the `tolerances`.
    """

    regression: Regression
    mixture: Mixture
    spare: Floats
    lessons: list[tuple[int, list[Floats]]]
    scorer: Scorer = field(init=False)

    @classmethod
    def fit(cls, rows: Floats, settings: Settings) -> "Baseline | None":
        """From the rows of a warm-up; None if no sensor has enough values in them."""
        inputs, angles, residuals = settings.inputs, settings.angles, rows.copy()
        remove_bad_cells(values := rows[:, None, inputs])
        residuals[:, inputs] = values[:, 0]
        regression = Regression.of(residuals, inputs, angles)
        residuals = np.where(inputs, np.nan, regression.fit(residuals, ~inputs & ~angles))
        windows = windows_of(residuals, settings.lags, np.flatnonzero(has_values(residuals)))
        if not _has_enough_values(residuals).any():
            return None
        states, longest_move = find_states(windows[:, -1], angles)
        cut_at_changes(windows, states)
        for state in range(states.max() + 1):
            remove_bad_cells(group := windows[states == state])
            windows[states == state] = group
        newest, settled = windows[:, -1], windows[states != MOVING]
        states = states[states != MOVING]
        enough, counts = _has_enough_values(settled[:, -1]), np.isfinite(newest).sum(axis=0)
        is_dense = enough & (2 * counts >= np.median(counts[enough] if enough.any() else 0))
        for state in np.unique(states):
            is_dense &= np.isfinite(settled[states == state, -1]).sum(axis=0) >= LEAST_VALUES
        sensors = unwatched(rows.shape[1])
        set_units(sensors, settled[:, -1], is_dense, angles)
        for j in np.flatnonzero(~sensors["constant"] & ~angles) if states.any() else ():
            own = [mean_and_scale(settled[states == s, -1, j]) for s in np.unique(states)]
            sensors["origin"][j] = own[0][0]  # the way between modes is no part of a sensor's scale
            sensors["scale"][j] = max(sensors["scale"][j] / 100, *(scale for _, scale in own))
        sensors["step"] = resolutions(rows)
        mixture = Mixture.fit(settled, states, sensors, settings.n_components)
        mixture.take_in(newest, enough & ~is_dense, angles, None)
        # The curves err where rows are few, so the ridge also goes by what the inputs explain.
        explained = np.array([mean_and_scale(x)[1] for x in (rows - regression.residuals(rows)).T])
        ratios = np.minimum(explained, FARTHEST * sensors["scale"]) / sensors["scale"]
        sensors["noise"] = np.minimum(RIDGE * ratios**2, 2.0) * (ratios > 1e-9)
        # In a move, a sensor may overshoot the values that were seen by a quarter of their range.
        z, mixture.summary["move_rows"] = mixture.standardised(newest[:, None]), 2 * longest_move
        low, high = np.fmin.reduce(z[:, is_dense]), np.fmax.reduce(z[:, is_dense])
        sensors["low"][is_dense] = low - (high - low) / 4
        sensors["high"][is_dense] = high + (high - low) / 4
        baseline = cls(regression, mixture, rows[:0], [])
        baseline.factor()
        baseline._keep_spare(rows, settings)
        return baseline

    def factor(self) -> None:
        self.scorer = self.mixture.scorer()

    def review(self, history: History, now: int, settings: Settings, health: Table) -> None:
        """Learn the rows that are due, measure resolutions, and take in sensors that came late."""
        interval, sensors = review_interval(len(self.scorer.window_precision)), self.scorer.sensors
        batch = interval * max(WARMUP // interval, 1)  # learning is late anyway, and costs more
        is_due = settings.adapt and now % batch == 0
        learned = is_due and self._learn(history, now, batch, settings, health["stuck"])
        rows = history.between(now - max(WARMUP, interval), now, now)[1]
        steps, scales = resolutions(rows[-WARMUP:]), sensors["scale"]
        # A fine step is not worth factoring for, and one between far values is a fault.
        is_new = steps > 0.1 * scales * self.scorer.spreads[1]
        is_new &= (steps < FAR * scales) | sensors["constant"]
        is_new &= np.abs(steps - sensors["step"]) > 0.2 * sensors["step"]
        sensors["step"][is_new] = steps[is_new]
        if learned or is_new.any():
            self.factor()
        self._keep_spare(rows[-interval:], settings)
        if len(self.spare):
            self._take_in_late_sensors(settings, health)

    def taught(
        self,
        rows: Floats,
        chosen: Flags,
        gaps: Flags,
        offsets: Floats,
        settings: Settings,
        event: int,
    ) -> "Baseline":
        """A copy for which the chosen ones of these consecutive rows are normal."""
        new = Baseline(*deepcopy((self.regression, self.mixture)), self.spare, self.lessons)
        new.regression.extend(rows, chosen, self.mixture.sensors["origin"])
        residuals, gaps = new.regression.residuals(rows), gaps | np.r_[True, ~chosen[:-1]]
        windows = windows_of(residuals, settings.lags, np.flatnonzero(chosen), gaps)
        windows = windows[has_values(windows[:, -1, self.mixture.sensors["watched"]])]
        if len(windows) >= max(settings.warmup, WARMUP) and not self.mixture.summary["move_rows"]:
            remove_bad_cells(windows)
        if len(windows):
            new.mixture.teach(windows, offsets, event)
        new.factor()
        new._keep_spare(rows[chosen], settings)
        if event != UNTAUGHT:
            gains = list(map(np.subtract, new.tolerances(), self.tolerances()))
            new.lessons = [*self.lessons, (event, gains)][-MOST:]
        return new

    def tolerances(self) -> list[Floats]:
        """Views of all that a lesson changes, other than the centres."""
        mixture, curves = self.mixture, self.regression.curves
        views = [mixture.sensors[name] for name in ("wander", "noise", *LIMITS)]
        views += [mixture.summary[x] for x in ("error_width", "gross_error", "distance_width")]
        return [*views, curves.coefficients, curves.ranges]

    def retract(self, event: int) -> None:
        for gains in (gains for number, gains in self.lessons if number == event):
            for view, gain in zip(self.tolerances(), gains, strict=True):
                view -= padded(gain, view.shape)
        for variances in self.tolerances()[:2]:  # rounding may have left them just below 0
            np.maximum(variances, 0.0, out=variances)
        self.lessons = [lesson for lesson in self.lessons if lesson[0] != event]
        self.mixture.keep(self.mixture.events != event)
        self.factor()

    def widen(self, n_features: int) -> None:
        self.mixture.widen(n_features)
        self.regression.widen(n_features)
        self.spare = padded(self.spare, (len(self.spare), n_features), np.nan)
        self.factor()

    def _learn(
        self, history: History, now: int, interval: int, settings: Settings, stuck: Flags
    ) -> bool:
        """The predictor learns rows late, and only if all was quiet around them."""
        after, lead = 2 * QUIET_ROWS, LEAD_ROWS if settings.inputs.any() else ONSET_ROWS
        stop = now - max(min(len(history.rows) - interval - lead, 2 * WARMUP), after)
        numbers, rows, marks = history.between(stop - interval - lead, stop + after, now)
        if not marks["quiet"].any():
            return False
        n_amiss = np.convolve(~marks["quiet"] & has_values(rows), np.ones(ONSET_ROWS + after + 1))
        is_due = (numbers >= stop - interval) & (numbers < stop) & marks["quiet"]
        is_due &= n_amiss[after : after + len(rows)] == 0
        if n := int(is_due.sum()):
            rows[:, stuck & ~settings.inputs] = np.nan
            # Windows overlap, so those that do not are nearly as much to learn from.
            chosen = np.flatnonzero(is_due)[:: 1 if settings.half_life else settings.lags + 1]
            keep = 0.5 ** (n / settings.half_life) if settings.half_life else 1.0
            least = (settings.warmup - n) / self.mixture.weight  # or the covariance is too rough
            residuals = self.regression.residuals(rows)
            windows = windows_of(residuals, settings.lags, chosen, marks["follows_gap"])
            self.mixture.learn(windows, self.scorer, min(max(keep, least), 1.0))
        return n > 0

    def _keep_spare(self, rows: Floats, settings: Settings) -> None:
        """Keep the rows with a value of a sensor that is not watched in their mode."""
        mixture, is_blind = self.mixture, self.mixture.trusts <= BLIND
        is_unwatched = ~(mixture.sensors["watched"] | settings.inputs)
        if is_blind.any():
            cells = mixture.standardised(self.regression.residuals(rows)[:, None])
            is_unwatched = is_unwatched | is_blind[mixture.nearest(cells, self.scorer.precision)]
        if is_unwatched.any():
            wanted = rows[(np.isfinite(rows) & is_unwatched).any(axis=1)]
            self.spare = np.vstack([self.spare, wanted])[-WARMUP:]

    def _take_in_late_sensors(self, settings: Settings, health: Table) -> None:
        """Watch those whose first value is a warm-up ago, whatever the other sensors are doing."""
        wait, spans = min(settings.warmup, WARMUP), health["n_values"] * health["spacing"]
        new = ~self.mixture.sensors["watched"] | (self.mixture.trusts <= BLIND).any(axis=0)
        new &= ~settings.inputs & (np.isfinite(self.spare).sum(axis=0) >= LEAST_VALUES)
        new &= (5 * spans >= wait) & (spans + health["rows_missing"] >= wait)
        if not new.any():
            return
        is_unknown = new & ~self.mixture.sensors["watched"]
        fitted = self.regression.fit(self.spare, is_unknown & ~settings.angles)
        values = np.where(is_unknown, fitted, self.regression.residuals(self.spare))
        if not self.mixture.modes.any():
            remove_bad_cells(values[:, None])
        self.mixture.sensors["step"][is_unknown] = resolutions(self.spare)[is_unknown]
        self.mixture.take_in(values, new, settings.angles, np.rint(health["spacing"]).clip(1))
        spare, self.spare = self.spare, self.spare[:0]
        self.factor()
        self._keep_spare(spare, settings)


def review_interval(p: int) -> int:
    """Factoring costs p³ for windows of p cells, so a wide plant waits for more rows."""
    return max(100, min(p * p // 20, 8 * p))


def _has_enough_values(rows: Floats) -> Flags:
    """Which sensors have several values, that are not all in one short stretch."""
    seen = np.isfinite(rows)
    span = len(rows) - seen.argmax(axis=0) - seen[::-1].argmax(axis=0)
    return (seen.sum(axis=0) >= LEAST_VALUES) & (5 * span >= min(len(rows), WARMUP))
