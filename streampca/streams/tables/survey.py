"""Counts and a sample of a table's typed rows, from which its shape is told."""

from dataclasses import replace

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.streams.tables import words
from streampca.streams.tables.rows import Rows, joined, widened
from streampca.streams.tables.schema import Piece, Schema
from streampca.streams.tables.timing.stamps import DAY

ENOUGH_ROWS = 20  # fewer than any monitor's warm-up
_SAMPLE_SIZE = 2**21  # in units of `Rows.size`
_UNTIMED_ROWS = 1000
_MOSTLY = 0.9  # a logger's counter starts again now and then


def rough_instants(rows: Rows) -> Floats:
    """Equal for equal times, and nearly in order, while the order of dates is open."""
    dates = rows.dates
    return rows.instants + DAY * (
        372.0 * (dates // 10_000) + 31 * (dates // 100 % 100) + dates % 100
    )


class Survey:
    """It takes bounded memory, however long the table.

    Attributes:
        n_numbers: For each column, its finite numbers.
        most_numbers: The most that one row has.
        counts: For each key column, how often each word came.
        changes: For each key column, how often its word differs from that of the row before.
        restarts: How many of those changes go against the usual direction of time.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.n_rows = self.most_numbers = 0
        self.has_pairs = False
        self.n_numbers: Ints = np.zeros(0, int)
        self.counts: list[Ints] = []
        self.changes: Ints = np.zeros(0, int)
        self._turns: Ints = np.zeros((2, 0), int)  # changes with a step back, and forward
        self._directions = np.zeros(2, int)
        self._steps: Ints = np.zeros((5, 0), int)  # all, of +1, of -1, rising, as the one before
        self._sums: Floats = np.zeros((4, 0))  # fractions, total, least, -greatest
        self._last: Piece | None = None
        self._sample: list[Rows] = []
        self._thinning = self._n_even_times = self._n_time_steps = 0

    @property
    def restarts(self) -> Ints:
        return self._turns[self._directions.argmin()]

    @property
    def has_stepped_back(self) -> bool:
        return bool(self._directions[0])

    @property
    def has_even_times(self) -> bool:
        return 2 * self._n_even_times > self._n_time_steps

    def add(self, piece: Piece) -> None:
        rows, columns = piece
        self._grow()
        self.n_rows += len(rows)
        is_number = np.isfinite(rows.values)
        if rows.tags is not None:
            self.has_pairs = True
            np.add.at(self.n_numbers, columns[rows.tags], is_number[:, 0])
            return
        self.n_numbers[columns] += is_number.sum(axis=0)
        self.most_numbers = max(self.most_numbers, is_number.sum(axis=1).max())
        for slot, numbers in enumerate(rows.words.T):
            self.counts[slot] += np.bincount(numbers, minlength=len(self.counts[slot]))
        values = np.where(is_number, rows.values, np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            self._sums[:2, columns] += np.nansum(
                [values != np.floor(values), values] * is_number[None], axis=1
            )
            ends = np.fmin.reduce([values, -values], axis=1)
            self._sums[2:, columns] = np.fmin(self._sums[2:, columns], ends)
            last, self._last = self._last, Piece(rows[[-1]], columns)
            is_same_file = last is not None and np.array_equal(last.columns, columns)
            self._count_steps(joined([last.rows, rows]) if last and is_same_file else rows, columns)
        if len(self._schema.keys) > 1 or self._schema.time_kind:
            self._add_to_sample(piece)

    def is_whole(self, column: int) -> bool:
        return bool(self.n_numbers[column] and not self._sums[0, column])

    def may_count(self, column: int) -> bool:
        """Whether a column has gone up by one in every row so far."""
        return self.is_whole(column) and self._steps[0, column] == self._steps[1, column]

    def counters(self, columns: list[int]) -> list[int]:
        """Those that number the rows. A counter rises steadily, so it would pass for a drift."""

        def counts_rows(column: int) -> bool:
            n_steps, n_up, n_down, n_rising, _ = self._steps[:, column]
            n, (_, total, least, greatest) = self.n_numbers[column], self._sums[:, column]
            is_named = words.is_counter_name(self._schema.names[column])
            if not self.is_whole(column) or (n < ENOUGH_ROWS and not is_named):
                return False
            is_shuffled = -greatest - least == n - 1 and total == n * (least - greatest) / 2
            return is_shuffled or max(n_up, n_down, n_rising * is_named) >= _MOSTLY * max(
                n_steps, 1
            )

        def is_ramp(column: int) -> bool:
            n_steps, *_, n_even = self._steps[:, column]
            return n_steps >= ENOUGH_ROWS and n_even >= _MOSTLY * n_steps

        found = list(filter(counts_rows, columns))
        # A first column that goes up in even steps is a time, whatever its name.
        is_timed = self._schema.time_name is not None
        if columns[:1] == [0] and not is_timed and is_ramp(0) and not all(map(is_ramp, columns)):
            found = sorted({0, *found})
        return found if len(found) < len(columns) else []

    def sample(self) -> Rows | None:
        """All rows of some of the times, or the first rows of a table without times."""
        if self._sample:
            rows = joined(self._sample)
            words = widened(rows.words, len(self._schema.keys))
            self._sample = [
                replace(rows, values=widened(rows.values, len(self.n_numbers)), words=words)
            ]
        return self._sample[0] if self._sample else None

    def _grow(self) -> None:
        width, keys = len(self._schema.names), self._schema.keys
        if width > len(self.n_numbers):
            self.n_numbers = padded(self.n_numbers, (width,))
            self._steps = padded(self._steps, (5, width))
            ends = padded(self._sums[2:], (2, width), np.inf)
            self._sums = np.vstack([padded(self._sums[:2], (2, width)), ends])
        self.changes, self._turns = (
            padded(self.changes, (len(keys),)),
            padded(self._turns, (2, len(keys))),
        )
        self.counts += [np.zeros(0, int)] * (len(keys) - len(self.counts))
        self.counts = [
            padded(counts, (len(vocabulary.words),))
            for counts, vocabulary in zip(self.counts, keys.values(), strict=True)
        ]

    def _count_steps(self, rows: Rows, columns: Ints) -> None:
        def counted(steps: Floats) -> Ints:
            is_even = (np.abs(np.diff(steps, axis=0)) < 1e-3 * np.abs(steps[1:])).sum(axis=0)
            kinds = (np.isfinite(steps), steps == 1, steps == -1, steps > 0)
            return np.array([*(kind.sum(axis=0) for kind in kinds), is_even])

        counts = counted(np.diff(rows.values, axis=0))
        if rows.assets.any():  # each asset may count its own rows
            order = np.argsort(rows.assets, kind="stable")
            own = counted(np.diff(rows.values[order], axis=0)[np.diff(rows.assets[order]) == 0])
            counts = np.where(own[1] * counts[0] > counts[1] * own[0], own, counts)
        self._steps[:, columns] += counts
        steps = np.diff(rough_instants(rows))
        self._n_even_times += int((np.abs(np.diff(steps)) < 0.1 * np.abs(steps[1:])).sum())
        self._n_time_steps += max(len(steps) - 1, 0)
        is_change = (np.diff(rows.words, axis=0) != 0) & (np.diff(rows.assets) == 0)[:, None]
        slots = slice(0, is_change.shape[1])
        self.changes[slots] += is_change.sum(axis=0)
        for direction, is_so in enumerate((steps < 0, steps > 0)):
            self._directions[direction] += is_so.sum()
            self._turns[direction, slots] += is_change[is_so].sum(axis=0)

    def _add_to_sample(self, piece: Piece) -> None:
        """A time is drawn if its hash starts with enough zeros, wherever its rows stand."""

        def is_drawn(rows: Rows) -> np.ndarray:
            bits = rough_instants(rows).view(np.uint64)
            hashes = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
            return (hashes >> np.uint64(32)) < 2 ** max(32 - self._thinning, 0)

        is_timed = self._schema.time_kind is not None
        if self.n_rows - len(piece.rows) >= _UNTIMED_ROWS and not is_timed:
            return
        drawn = piece.rows[is_drawn(piece.rows)]
        if len(drawn):
            self._sample.append(Piece(drawn, piece.columns).spread(len(self.n_numbers)))
        if len(self._sample) > 100:
            self.sample()
        if sum(rows.size for rows in self._sample) > _SAMPLE_SIZE and (rows := self.sample()):
            self._thinning += 1
            kept = rows[is_drawn(rows)] if is_timed else rows[:0]
            self._sample = [kept if len(kept) else rows[: len(rows) // 2]]
