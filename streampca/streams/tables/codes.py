"""Numbers that stand for a missing value: declared, or such that no sensor could mean them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.checks import LARGEST
from streampca.streams.tables.context import Context
from streampca.streams.tables.rows import BAD, Rows


def _with_float32(numbers: Sequence[float]) -> Floats:
    with np.errstate(over="ignore"):
        return np.union1d(numbers, np.array(numbers, np.float32))


_NINES = [float(f"{'9' * whole}.{'9' * part}") for whole in range(2, 11) for part in range(5)]
_HUGE = [1e20, 1e30, 1e35, 1e36, 1e37, 1e38, 9.9e37, 9.91e37, 9.96921e36]
_HUGE += [float(f"{np.finfo(np.float32).max:.{digits}e}") for digits in range(1, 17)]
_IMPOSSIBLE = _with_float32(
    [*_HUGE, *(-n for n in (*_HUGE, *_NINES, 999.25, 32767, 32768, 2**31) if n >= 999)]
)
# Loggers write these for "no value" too, but so does a sensor at the end of its scale.
_USUAL = _with_float32(
    [
        *_IMPOSSIBLE,
        *(sign * n for sign in (1, -1) for n in (*_NINES, 3276.7, 3276.8, 32767, 6999, 7999, 8888)),
        *(-digit * ones for digit in range(1, 10) for ones in (100, 111, 1000, 1111, 10_000)),
        *(-1, -127, 65535, 6553.5, 2**31 - 1, 2**32 - 1),
    ]
)
_ENOUGH_SENSORS, _ENOUGH_ROWS = 3, 20


class Codes:
    """Follows each sensor's range, and the usual codes that lie beyond it."""

    def __init__(self, names: Sequence[str], context: Context) -> None:
        self._names, self._found, self._warn = names, context.guesses.codes, context.options.warn
        self._declared = _with_float32(context.options.missing).tolist()
        self._counts: Counter[tuple[int, float]] = Counter()
        self._range = np.empty((2, 0))
        self._told: set[float] = set()
        self._n_rows, self._has_overflow = 0, False

    def study(self, rows: Rows) -> None:
        """Peel the usual codes off the ends of each sensor's values, and count them."""
        values, width = rows.values, len(self._names)
        values = (
            np.where(np.isin(values, self._declared), BAD, values) if self._declared else values
        )
        self._n_rows += len(rows)
        sensors = np.arange(width) if rows.tags is None else rows.tags[:, None]
        while True:
            ends = np.full((2, width), np.nan)
            for end, extreme in zip(ends, (np.fmin, np.fmax), strict=True):
                if rows.tags is None:
                    extreme.reduce(values, axis=0, out=end)
                else:
                    extreme.at(end, rows.tags, values[:, 0])
            if (np.abs(ends) > LARGEST["float64"]).any():
                self._has_overflow = True
                values = np.where(np.abs(values) > LARGEST["float64"], np.nan, values)
                continue
            is_code = _USUAL[np.searchsorted(_USUAL[:-1], ends)] == ends
            if not is_code.any():
                break
            for end in np.where(is_code, ends, np.nan):
                is_it = values == end[sensors]
                counts = np.bincount(np.broadcast_to(sensors, values.shape)[is_it])
                self._counts.update({(s, end[s]): n for s, n in enumerate(counts.tolist()) if n})
                values = np.where(is_it, np.nan, values)
        low, high = padded(self._range, (2, width), np.nan)
        self._range = np.array([np.fmin(low, ends[0]), np.fmax(high, ends[1])])

    def settle(self) -> None:
        far = [key for key in self._counts if self._is_far(*key)]
        n_sensors = Counter(code for _, code in far)
        for sensor, code in far:
            name, text, low = (
                self._names[sensor],
                repr(float(code)).removesuffix(".0"),
                self._range[0, sensor],
            )
            # Sensors of a table do not share one end of scale, far below all their readings.
            is_shared = n_sensors[code] >= _ENOUGH_SENSORS and code <= min(10 * low, -99)
            is_code = code in _IMPOSSIBLE or is_shared
            if is_code and code not in self._found.get(name, ()):
                self._found.setdefault(name, []).append(float(code))
            recurs = self._counts[sensor, code] > 1 and self._n_rows >= _ENOUGH_ROWS
            if code not in self._told and (is_code or recurs):
                self._told.add(code)
                what = "is taken as missing" if is_code else "is kept"
                self._warn(
                    f"{text} lies far from the other values of {name}, and {what}; "
                    f"--missing {text} declares it a code for a missing value"
                )

    def blanked(self, rows: Rows) -> Rows:
        if not (self._found or self._declared or self._has_overflow):
            return rows
        values = rows.values
        sensors = np.arange(values.shape[1]) if rows.tags is None else rows.tags[:, None]
        is_code = np.isin(values, self._declared) | (np.abs(values) > LARGEST["float64"])
        for code in {code for codes in self._found.values() for code in codes}:
            has_it = np.array([code in self._found.get(name, ()) for name in self._names])
            is_code |= (values == code) & has_it[sensors]
        return rows.but(values=np.where(is_code, BAD, values))

    def _is_far(self, sensor: int, code: float) -> bool:
        low, high = self._range[:, sensor]
        if code in _IMPOSSIBLE:  # also where the sensor has had no other value
            return not (code >= 2 * low if code < 0 else code <= 2 * high)
        return bool(code <= -99 < 0 <= low or max(low - code, code - high) > 2 * (high - low) > 0)
