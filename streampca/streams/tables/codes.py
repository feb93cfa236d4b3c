"""Numbers that stand for a missing value, such as -9999: declared, or found."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.checks import LARGEST
from streampca.streams.tables.rows import BAD, Rows

_NINES = [
    float(f"{'9' * whole}.{'9' * fraction}") for whole in range(2, 11) for fraction in range(5)
]
_UNMISTAKABLE = np.array([-n for n in _NINES if n >= 999] + [-999.25, -32767, -32768, -(2**31)])
# What loggers write for "no value". Any other number may be a real reading, however odd.
_CODES = np.unique(
    [
        *_UNMISTAKABLE,
        *(sign * n for sign in (1, -1) for n in (*_NINES, 3276.7, 3276.8, 32767, 6999, 7999, 8888)),
        *(-digit * ones for digit in range(1, 9) for ones in (111, 1000, 1111, 10_000)),
        *range(-800, -100, 100),
        *(-900, -9000, -127, 65535, 6553.5, 2**31 - 1, 2**32 - 1),
    ]
)
_CODES = np.union1d(_CODES, _CODES[np.abs(_CODES) < 1e6].astype(np.float32))
_HUGE = 1e19  # 1e20, 9.9e37 and the largest float32 are all in use
_FAR = 6  # standard deviations from the mean of the other values
_ENOUGH_VALUES = 20
_ENOUGH_REPEATS = 5  # for a far value that is no usual code


class Codes:
    """Keeps count of each sensor's values, apart from those that could be codes.

    Attributes:
        found: For each sensor's name, the undeclared codes that are taken as missing.
    """

    def __init__(
        self,
        names: Sequence[str],
        declared: Sequence[float],
        found: dict[str, list[float]],
        warn: Callable[[str], None],
    ) -> None:
        self._names, self._declared, self.found, self._warn = names, declared, found, warn
        self._suspects: dict[tuple[int, float], int] = {}
        self._first = np.empty(0)  # sums are taken about it, lest they cancel
        self._sums = np.empty((3, 0))  # count, sum, sum of squares
        self._ends = np.empty((2, 3, 0))  # for x and for -x: the least, its count, the next least
        self._mentioned: set[int] = set()

    def study(self, rows: Rows) -> None:
        self._grow()
        sensors, values = _cells(rows)
        is_used = np.abs(values) <= LARGEST["float64"]
        if self._declared:
            is_used &= ~self._is_declared(values)
        sensors, values = sensors[is_used], values[is_used]
        nearest = _CODES[np.searchsorted(_CODES[:-1], values)]
        is_suspect = (values == nearest) | (np.abs(values) > _HUGE)
        if is_suspect.any():
            pairs = np.column_stack([sensors[is_suspect], values[is_suspect]])
            for (sensor, code), n in zip(
                *np.unique(pairs, axis=0, return_counts=True), strict=True
            ):
                key = int(sensor), float(code)
                if key in self._suspects or len(self._suspects) < 100 * len(self._names):
                    self._suspects[key] = self._suspects.get(key, 0) + int(n)
            sensors, values = sensors[~is_suspect], values[~is_suspect]

        is_first = np.isnan(self._first[sensors])
        self._first[sensors[is_first]] = values[is_first]
        about = values - self._first[sensors]
        for sums, weights in zip(self._sums, (None, about, about**2), strict=True):
            sums += np.bincount(sensors, weights, len(sums))
        for (least, count, second), signed in zip(self._ends, (values, -values), strict=True):
            before = least.copy()
            np.minimum.at(least, sensors, signed)
            is_new = least < before
            count[is_new], second[is_new] = 0, before[is_new]
            is_least = signed == least[sensors]
            count += np.bincount(sensors[is_least], minlength=len(count))
            np.minimum.at(second, sensors[~is_least], signed[~is_least])

    def settle(self, is_whole: bool) -> None:
        """Decide by the rows so far. On a pipe, a code cannot be left until it comes again."""
        for (sensor, code), count in self._suspects.items():
            name = self._names[sensor]
            is_early = is_whole or self._sums[0, sensor] < _ENOUGH_VALUES
            if code in self.found.get(name, ()) or (count < 2 and is_early):
                continue
            if self._is_code(sensor, code, _ENOUGH_VALUES if not is_whole else 2):
                self.found.setdefault(name, []).append(code)
                if sum(code in codes for codes in self.found.values()) == 1:
                    self._warn(
                        f"{code:g} lies far from the other values of {name}, and is taken as a "
                        f"code for a missing value; --missing {code:g} declares it"
                    )
        self._mention_odd_values()

    def blanked(self, rows: Rows) -> Rows:
        if not (self._declared or self.found):
            return rows
        sensors, values = _cells(rows)
        is_code = self._is_declared(values)
        for code in {code for codes in self.found.values() for code in codes}:
            has_it = np.array([code in self.found.get(name, ()) for name in self._names])
            is_code |= (values == code) & has_it[sensors]
        return replace(rows, values=np.where(is_code, BAD, values).reshape(rows.values.shape))

    def _is_declared(self, values: Floats) -> np.ndarray:
        is_code = np.zeros(len(values), bool)
        for code in self._declared:
            is_code |= (values == code) | (values == float(np.float32(min(code, 3e38))))
        return is_code

    def _is_code(self, sensor: int, code: float, enough: int) -> bool:
        n, total, squares = self._sums[:, sensor]
        low, high = self._ends[0, 0, sensor], -self._ends[1, 0, sensor]
        if n < enough or low == high:
            is_apart = not n or abs(code) > 2 * max(abs(low), abs(high))
            return bool(
                is_apart
                and code < 0
                and np.float32(max(code, -1e30)) in _UNMISTAKABLE.astype(np.float32)
            )
        if low <= code <= high:
            return False
        deviation = np.sqrt(max(squares / n - (total / n) ** 2, 0))
        distance = abs(code - self._first[sensor] - total / n)
        # A level that is 99 or 999 now and then is no code, unless it is far by any measure.
        return code < 0 <= low or (distance > _FAR * deviation and distance > 0.6 * abs(code))

    def _mention_odd_values(self) -> None:
        """Any other number that recurs far from the rest may be real, and so stays."""
        with np.errstate(invalid="ignore"):
            for sign, (least, count, second), other in zip(
                (1, -1), self._ends, self._ends[::-1], strict=True
            ):
                spread = -other[0] - second
                is_odd = (spread > 0) & (second - least > 2 * spread) & (least != 0)
                is_odd &= (least == np.round(least)) | (np.abs(least) > 99)
                is_odd &= (count >= _ENOUGH_REPEATS) & (self._sums[0] - count >= _ENOUGH_VALUES)
                for sensor in set(np.flatnonzero(is_odd).tolist()) - self._mentioned:
                    self._mentioned.add(sensor)
                    if len(self._mentioned) <= _ENOUGH_REPEATS:
                        value = f"{sign * least[sensor]:g}"
                        self._warn(
                            f"{value} recurs far from the other values of {self._names[sensor]}; "
                            f"if it stands for a missing value, say --missing {value}"
                        )

    def _grow(self) -> None:
        if (width := len(self._names)) > len(self._first):
            self._first = padded(self._first, (width,), np.nan)
            self._sums = padded(self._sums, (3, width))
            self._ends = padded(self._ends, (2, 3, width), np.inf)


def _cells(rows: Rows) -> tuple[Ints, Floats]:
    """Each cell's sensor and value."""
    n_rows, width = rows.values.shape
    sensors = np.tile(np.arange(width), n_rows) if rows.tags is None else rows.tags
    return sensors, rows.values.ravel()
