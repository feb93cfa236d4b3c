"""All of an asset's rows, summed up in a bounded number of stretches."""

from typing import NamedTuple, Self

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.record import Fields, Record

_N_COMMON = 5  # columns of the minima, before each sensor's two


class Stretches(NamedTuple):
    """An entry for each stretch, or a row with one for each sensor. NaN stands for none."""

    first_rows: Floats
    starts: Floats  # instants
    ends: Floats
    scores: Floats  # the highest score, as a share of its limit; NaN in a warm-up
    modes: Floats
    least: Floats
    greatest: Floats
    counts: Floats
    means: Floats
    expected: Floats


class Overview:
    """Stretches of `length` rows, which doubles whenever there are more than `most`."""

    def __init__(self, most: int) -> None:
        self.most, self.length = most, 1
        # Stretches are merged by minima and by sums, so what needs a maximum is held negated.
        self._minima: Floats = np.empty((0, _N_COMMON))
        self._sums: Floats = np.empty((0, 3, 0))  # the count, the values and their expectations

    def add(
        self, first_row: int, instants: Floats, scores: Floats, modes: Floats, sensors: Floats
    ) -> None:
        """Take consecutive rows. `sensors` is as in `Results`."""
        values, (n, _, d) = sensors[:, 0], sensors.shape
        minima = _minima(
            first_row + np.arange(n), instants, instants, scores, modes, values, values
        )
        sums = np.ones((n, 3, d))
        sums[:, 1:] = sensors[:, :2]
        np.copyto(sums, 0.0, where=np.isnan(sensors[:, :1]))
        if self._sums.shape[2] < d:
            self._minima = padded(self._minima, (len(self._sums), minima.shape[1]), np.nan)
            self._sums = padded(self._sums, (len(self._sums), 3, d))
        self._merge_last(minima, sums)
        while len(self._sums) > self.most:
            self.length *= 2
            self._minima, self._sums = self._merged(self._minima, self._sums)

    def _merge_last(self, minima: Floats, sums: Floats) -> None:
        minima, sums = self._merged(
            np.concatenate([self._minima[-1:], minima]), np.concatenate([self._sums[-1:], sums])
        )
        if len(sums) == 1 and len(self._sums):  # as it mostly is on a live feed
            self._minima[-1], self._sums[-1] = minima[0], sums[0]
        else:
            self._minima = np.concatenate([self._minima[:-1], minima])
            self._sums = np.concatenate([self._sums[:-1], sums])

    def _merged(self, minima: Floats, sums: Floats) -> tuple[Floats, Floats]:
        numbers = minima[:, 0] // self.length
        starts = np.concatenate([[0], np.flatnonzero(numbers[1:] != numbers[:-1]) + 1])
        return np.fmin.reduceat(minima, starts), np.add.reduceat(sums, starts)

    def stretches(self) -> Stretches:
        rows, starts, ends, scores, modes = self._minima[:, :_N_COMMON].T
        least, greatest = self._minima[:, _N_COMMON::2], -self._minima[:, _N_COMMON + 1 :: 2]
        counts = self._sums[:, 0]
        means, expected = self._sums.transpose(1, 0, 2)[1:] / np.where(counts > 0, counts, np.nan)
        return Stretches(
            rows, starts, -ends, -scores, modes, least, greatest, counts, means, expected
        )

    def shift(self, seconds: float) -> None:
        self._minima[:, 1:3] += seconds, -seconds

    def record(self) -> Record:
        rows, starts, ends, scores, modes, least, greatest, *_ = self.stretches()
        return {
            "length": self.length,
            "first_rows": rows,
            "starts": starts,
            "ends": ends,
            "scores": scores,
            "modes": modes,
            "least": least,
            "greatest": greatest,
            "sums": self._sums,
        }

    @classmethod
    def restored(cls, saved: Fields, most: int, n_sensors: int) -> Self:
        overview = cls(most)
        overview.length = saved.integer("length", least=1)
        overview._sums = saved.floats("sums", (None, 3, range(n_sensors + 1)), missing=True)
        n, _, d = overview._sums.shape
        overview._minima = _minima(
            saved.floats("first_rows", (n,), 0, 1e14),
            saved.floats("starts", (n,), -1e150, 1e150),
            saved.floats("ends", (n,), -1e150, 1e150),
            saved.floats("scores", (n,), missing=True, infinite=True),
            saved.floats("modes", (n,), 0, 1e6, missing=True),
            saved.floats("least", (n, d), -1e150, 1e150, missing=True),
            saved.floats("greatest", (n, d), -1e150, 1e150, missing=True),
        )
        return overview


def _minima(*columns: np.ndarray) -> Floats:
    """The first seven fields of `Stretches`, as one table."""
    rows, starts, ends, scores, modes, least, greatest = columns
    table = np.empty((len(rows), _N_COMMON + 2 * least.shape[1]))
    table.T[:_N_COMMON] = rows, starts, -ends, -scores, modes
    table[:, _N_COMMON::2], table[:, _N_COMMON + 1 :: 2] = least, -greatest
    return table
