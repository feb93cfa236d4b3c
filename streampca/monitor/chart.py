"""The control chart: from prediction errors to a smoothed score and its limit."""

import math
from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.state import State

_SMOOTHING = 0.15
_LIMIT_SIGMAS = 3.0
_SPIKE_SIGMAS = 6.0
_SWITCH_MARGIN = 1.4
_LEAST_LEAN = 2.5  # standard deviations
_LEAN_MARGIN = 2.0  # times the largest lean of the warm-up


class Step(NamedTuple):
    leans: Floats  # as shares of their limits
    level: float
    score: float
    excess: float  # how much the row adds to an alarm: 0 for one that is only in its wake


def severity(error: float, n_seen: int, n_sensors: int) -> float:
    """A prediction error as a nearly normal number around 1, whatever is missing.

    The cube root of chi-squared over its k degrees of freedom has mean 1 - 2/(9k) and variance
    2/(9k) (Wilson and Hilferty). It is rescaled to the variance of a row that has every sensor.
    """
    deviation = (error / n_seen) ** (1 / 3) - 1 + 2 / (9 * n_seen)
    return max(1 + deviation * math.sqrt(n_seen / n_sensors), 0.0)


class Chart(State):
    """Watches for four things, with limits set by healthy rows that the model had not learned.

    They are a raised level of severity, one gross row, and one sensor that leans one way or leaps,
    which among many would hardly raise the level. The score is the worst of the four, on the
    level's scale, and cubed to be a squared error again.

    Args:
        severities: (n,) those of the healthy rows.
        pushes: (n, d) their standardised residuals, sensor by sensor.
        switches: (n,) which of them are abrupt by habit, and so must not count as gross.
    """

    def __init__(
        self, severities: Floats, pushes: Floats, switches: np.ndarray, n_sensors: int
    ) -> None:
        habit = float(np.median(severities[switches])) if switches.any() else 0.0
        severities = np.minimum(severities, np.quantile(severities, 0.99))
        mean = float(severities.mean())
        # A lucky warm-up must not set a limit below that of ideal, independent rows.
        ideal = math.sqrt(2 / (9 * n_sensors))
        spread = max(float(severities.std()), ideal)
        sway = float(_smoothed(severities - mean).std())
        sway = max(sway, ideal * math.sqrt(_SMOOTHING / (2 - _SMOOTHING)))
        self.level = max(mean, 1.0)
        self.line = self.level + _LIMIT_SIGMAS * sway
        self._cap = self.line + _LIMIT_SIGMAS * spread
        self._spike = max(self.line + _SPIKE_SIGMAS * spread, _SWITCH_MARGIN * habit)
        leans = _smoothed(np.clip(pushes, -2 * _LEAST_LEAN, 2 * _LEAST_LEAN))
        self._lean_limits = np.maximum(_LEAN_MARGIN * np.abs(leans).max(axis=0), _LEAST_LEAN)
        self.leans: Floats = np.zeros(pushes.shape[1])

    @property
    def limit(self) -> float:
        return self.line**3

    def step(self, value: float, pushes: Floats, leap: float) -> Step:
        """Where a row of this severity would take the chart. Changes nothing."""
        leans = self.leans.copy()
        return Step(
            leans,
            *_step(
                leans,
                pushes,
                self._lean_limits,
                value,
                leap,
                self.level,
                self.line,
                self._cap,
                self._spike,
            ),
        )

    def stay(self) -> Step:
        """The step for a row with no values, which is no news."""
        lean = self.line * float(np.abs(self.leans).max()) ** (1 / 3)
        return Step(self.leans, self.level, max(self.level, lean) ** 3, 0.0)

    def take(self, step: Step) -> None:
        self.level, self.leans = step.level, step.leans

    def loosen_to(self, other: "Chart") -> None:
        if other.line > self.line:
            self.line, self._cap, self._spike = other.line, other._cap, other._spike


def _smoothed(series: Floats) -> Floats:
    result = _SMOOTHING * series
    for t in range(1, len(series)):
        result[t] += (1 - _SMOOTHING) * result[t - 1]
    return result


@kernel
def _step(
    leans: Floats,
    pushes: Floats,
    limits: Floats,
    value: float,
    leap: float,
    level: float,
    line: float,
    cap: float,
    spike: float,
) -> tuple[float, float, float]:
    """Update the leans in place, and return the level, the score and the excess.

        leans += 0.15 (clip(pushes / limits, -2, 2) - leans)
        level += 0.15 (min(value, cap) - level)
        score = max(level^3, (line value / spike)^3, line^3 max |leans|, line^3 leap)

    The clip and the cap keep a spike from echoing.
    """
    worst = leap
    for j in range(len(leans)):
        leans[j] += _SMOOTHING * (min(max(pushes[j] / limits[j], -2.0), 2.0) - leans[j])
        worst = max(worst, abs(leans[j]))
    lean = line * np.cbrt(worst)
    level += _SMOOTHING * (min(value, cap) - level)
    score = max(level, line * value / spike, lean) ** 3
    return level, score, max(min(max(value, lean), spike), line) - line
