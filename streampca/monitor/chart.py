"""The control chart: from prediction errors to a smoothed score and its limit."""

import math

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.state import State

_SMOOTHING = 0.15
_LIMIT_SIGMAS = 3.0
_SPIKE_SIGMAS = 6.0


def severity(error: float, n_seen: int, n_sensors: int) -> float:
    """A prediction error as a nearly normal number around 1, whatever is missing.

    The cube root of chi-squared over its k degrees of freedom has mean 1 - 2/(9k) and variance
    2/(9k) (Wilson and Hilferty). It is rescaled to the variance of a row that has every sensor.
    """
    deviation = (error / n_seen) ** (1 / 3) - 1 + 2 / (9 * n_seen)
    return max(1 + deviation * math.sqrt(n_seen / n_sensors), 0.0)


class Chart(State):
    """Smooths severities, with a limit set by those of healthy rows that were not learned.

    Scores and the limit are published cubed, which is the scale of a squared error.
    """

    def __init__(self, healthy: Floats, n_sensors: int) -> None:
        healthy = np.minimum(healthy, np.quantile(healthy, 0.99))
        self.level = float(healthy.mean())
        smoothed = []
        for value in healthy.tolist():
            self.level += _SMOOTHING * (value - self.level)
            smoothed.append(self.level)
        # A lucky warm-up must not set a limit below that of ideal, independent rows.
        ideal = math.sqrt(2 / (9 * n_sensors))
        spread = max(float(healthy.std()), ideal)
        sway = max(float(np.std(smoothed)), ideal * math.sqrt(_SMOOTHING / (2 - _SMOOTHING)))
        self.level = max(float(healthy.mean()), 1.0)
        self.line = self.level + _LIMIT_SIGMAS * sway
        self._cap = self.line + _LIMIT_SIGMAS * spread
        self._spike = self.line + _SPIKE_SIGMAS * spread

    @property
    def limit(self) -> float:
        return self.line**3

    def step(self, value: float) -> tuple[float, float]:
        """The next level and score, changing nothing.

        The cap keeps a spike from echoing in the level. A gross one alarms by itself instead.
        """
        level = self.level + _SMOOTHING * (min(value, self._cap) - self.level)
        return level, max(level, value * self.line / self._spike) ** 3

    def excess(self, value: float) -> float:
        """How much a row adds to an alarm: 0 for one that is only in its wake."""
        return max(min(value, self._spike) - self.line, 0.0)
