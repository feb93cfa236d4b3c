"""What is normal for a plant: its modes, the usual moves between them, and how it learns more."""

from dataclasses import dataclass, field

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.record import Fields, Record
from streampca.monitor.history import RECENT_ROWS, History
from streampca.monitor.mode import Mode, Predictor, has_enough_values
from streampca.monitor.sensors import mean_angles, resolutions
from streampca.monitor.states import MOVING, find_states, remove_bad_cells

MOST_MODES = 16
_MOVE_MARGIN = 0.25  # of its range, by which a sensor may overshoot during a move


@dataclass
class Settings:
    """The monitor's options that bear on learning, as they are now."""

    warmup: int
    adapt: bool
    half_life: float | None
    n_components: int | None
    angles: np.ndarray


@dataclass
class Normal:
    """The modes, stacked in `predictors` for the kernel.

    Attributes:
        move_rows: How long a move between modes may take; 0 if the warm-up saw none.
        move_range: (2, d) the lowest and the highest value that a sensor may have meanwhile.
        steps: (d,) the resolution that each sensor has shown of late.
        decimals: (1,) how many the rows come with now, as the kernel keeps it.
        most_decimals: The number below which rounding matters to some sensor.
    """

    modes: list[Mode]
    history: History
    move_rows: int
    move_range: Floats
    steps: Floats
    decimals: Ints
    predictors: Predictor = field(init=False)
    most_decimals: int = field(init=False)

    def __post_init__(self) -> None:
        self.factor()

    @classmethod
    def fit(cls, windows: Floats, settings: Settings, decimals: Ints) -> "Normal | None":
        """From the windows of a warm-up; None if no sensor has enough values in them."""
        _, depth, d = windows.shape
        if not has_enough_values(windows[:, -1]).any():
            return None
        groups, moves, longest_move = _by_state(windows, settings.angles)
        for group in groups:
            remove_bad_cells(group)
        modes = [Mode.fit(group, settings.angles, settings.n_components) for group in groups]
        rows = np.concatenate([moves, *(group[:, -1] for group in groups)])
        low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
        move_range = np.array([low, high]) + _MOVE_MARGIN * np.outer([-1, 1], high - low)
        move_range[:, settings.angles] = np.nan
        history = History.after(settings.warmup, depth - 1, d)
        return cls(modes, history, 2 * longest_move, move_range, resolutions(rows), decimals)

    def factor(self, changed: set[int] | None = None) -> None:
        """Bring `predictors` up to date with all modes, or with those whose moments changed."""
        if changed is not None:
            for m in changed:
                fresh = self.modes[m].predictor(self._steps(self.modes[m]))
                for stacked, part in zip(self.predictors[:-1], fresh[:-1], strict=True):
                    stacked[m] = part
            return
        each = [mode.predictor(self._steps(mode)) for mode in self.modes]
        *parts, axes = zip(*each, strict=True)
        shape = max(a.shape for a in axes)
        self.most_decimals = int(max(_useful_decimals(mode).max() for mode in self.modes))
        self.predictors = Predictor(*map(np.stack, (*parts, [padded(a, shape) for a in axes])))
        for mode, offset in zip(self.modes, self.predictors.offset, strict=True):
            mode.offset = offset  # the kernel moves it

    def resume(self, window: Floats) -> int:
        """The mode of the warm-up's last window, whose wild cells must not predict the next row."""
        m = int(np.argmin([self._misfit(m, window[None]) for m in range(len(self.modes))]))
        z = self.modes[m].standardised(window[None]).reshape(window.shape)
        window[np.abs(z) > self.modes[m].sensors["jump_limit"]] = np.nan
        return m

    def review(self, now: int, settings: Settings, stuck: np.ndarray) -> None:
        """Learn the rows that are due, measure resolutions, and take in sensors that came late."""
        history, changed = self.history, set[int]()
        if settings.adapt:
            stop = now - history.delay
            numbers, labels = history.quiet(stop - history.interval, stop, now)
            for m in changed.union(labels.tolist()):
                windows = history.windows(numbers[labels == m])
                windows[:, :, stuck] = np.nan
                keep = 0.5 ** (len(windows) / settings.half_life) if settings.half_life else 1.0
                # Fewer rows than a warm-up's would not determine the covariance.
                least = (settings.warmup - len(windows)) / self.modes[m].moments.weight
                self.modes[m].learn(windows, self.predictors.precision[m], min(max(keep, least), 1))
                changed.add(m)
        steps = resolutions(history.values(history.held(now - RECENT_ROWS, now)))
        # Only a step that is coarse, beside the noise, is worth factoring for.
        coarse = 0.1 * (self.predictors.sensors["scale"] * self.predictors.spread).min(axis=0)
        steps = np.where(steps == 0, self.steps, steps * (steps > coarse))
        if not (np.abs(steps - self.steps) <= 0.2 * self.steps).all():
            self.steps, changed = steps, set(range(len(self.modes)))
        self.factor(changed)
        if not self.predictors.sensors["watched"].all():
            self._take_in_late_sensors(now, settings)

    def teach(self, windows: Floats, settings: Settings, current: int) -> int:
        """Make these windows normal. Returns the mode that has taken the last of them."""
        groups, _, _ = _by_state(windows, settings.angles)
        last = current
        for group in groups:
            if len(windows) >= settings.warmup:
                remove_bad_cells(group)
            fits = np.array([self._misfit(m, group) for m in range(len(self.modes))])
            m = int(fits.argmin())
            parent = self.modes[m]
            if fits[m] < 1:
                parent.learn(group, self.predictors.precision[m])
            else:
                mode = Mode.fit(group, settings.angles, settings.n_components, parent=parent)
                m = self._place(mode, current)
            self.factor()
            self.modes[m].tolerate(group, self._steps(self.modes[m]))
            if np.array_equal(group[-1, -1], windows[-1, -1], equal_nan=True):
                last = m
        self.factor()
        return last

    def widen(self, n_features: int, past: float) -> None:
        for mode in self.modes:
            mode.widen(n_features)
        self.history.widen(n_features, past)
        self.move_range = padded(self.move_range, (2, n_features), np.nan)
        self.steps = padded(self.steps, (n_features,))
        self.factor()

    def record(self) -> Record:
        return {
            "modes": [mode.record() for mode in self.modes],
            "history": self.history.record(),
            "move_rows": self.move_rows,
            "move_range": self.move_range,
            "steps": self.steps,
        }

    @classmethod
    def restored(cls, saved: Fields, lags: int, d: int, decimals: Ints) -> "Normal":
        parts = saved.parts("modes", range(1, MOST_MODES + 1))
        history = History.restored(saved.part("history"), lags, d)
        saved.require(history.marks["mode"].max() < len(parts), "history", "has an unknown mode")
        return cls(
            [Mode.restored(part, lags + 1, d) for part in parts],
            history,
            saved.integer("move_rows"),
            saved.floats("move_range", (2, d), missing=True),
            saved.floats("steps", (d,), 0.0),
            decimals,
        )

    def _steps(self, mode: Mode) -> Floats:
        is_rounded = _useful_decimals(mode) > self.decimals
        return np.maximum(self.steps, is_rounded * 0.1**self.decimals)

    def _misfit(self, m: int, windows: Floats) -> float:
        """Above 1 if the rows lie elsewhere than mode m, or spread much wider."""
        d = windows.shape[2]
        z = np.nan_to_num(self.modes[m].standardised(windows) - self.predictors.mean[m])[:, -d:]
        precision, shift = self.predictors.row_precision[m], z.mean(axis=0)
        distance = (z @ precision * z).sum(axis=1).mean()
        return float(max(shift @ precision @ shift / (2 + d / 4), distance / (2 * d)))

    def _place(self, mode: Mode, current: int) -> int:
        """Add a mode. When all places are taken, the taught mode with the fewest rows gives way."""
        if len(self.modes) < MOST_MODES:
            self.modes.append(mode)
            return len(self.modes) - 1
        places = [m for m, old in enumerate(self.modes) if old.summary["taught"] and m != current]
        m = min(places, key=lambda m: self.modes[m].moments.weight)
        self.modes[m] = mode
        self.history.marks["settled"] &= self.history.marks["mode"] != m
        return m

    def _take_in_late_sensors(self, now: int, settings: Settings) -> None:
        numbers, labels = self.history.quiet(0, now - 50, now)
        for m, mode in enumerate(self.modes):
            own = numbers[labels == m]
            seen = np.isfinite(self.history.values(own)) & ~mode.sensors["watched"]
            own = own[np.logical_or.accumulate(seen.any(axis=1))]
            if len(own) < min(settings.warmup, self.history.delay) / len(self.modes):
                continue
            if (has_enough_values(self.history.values(own)) & ~mode.sensors["watched"]).any():
                windows = self.history.windows(own)
                remove_bad_cells(windows)
                self.modes[m] = Mode.fit(
                    windows, settings.angles, settings.n_components, earlier=mode
                )
                self.factor()


def _useful_decimals(mode: Mode) -> Floats:
    """Those that each sensor had, as far as they reach a hundredth of its standard deviation."""
    return np.minimum(mode.sensors["decimals"], np.ceil(2 - np.log10(mode.sensors["scale"])))


def _by_state(windows: Floats, angles: np.ndarray) -> tuple[list[Floats], Floats, int]:
    """Each state's windows, cut where they reach into another; moving rows; the longest move."""
    rows = windows[:, -1].copy()
    rows[:, angles] = (rows[:, angles] - mean_angles(rows[:, angles])[0] + 180) % 360
    states, longest_move = find_states(rows)
    windows = windows.copy()
    for lag in range(1, windows.shape[1]):
        windows[lag:][states[lag:] != states[:-lag], : windows.shape[1] - lag] = np.nan
    groups = [windows[states == state] for state in range(states.max() + 1)]
    return groups, windows[states == MOVING, -1], longest_move
