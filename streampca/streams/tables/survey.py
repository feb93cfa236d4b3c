"""The first rows of a table and a sample of the others, from which its shape is told."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from streampca.core.arrays import Floats
from streampca.streams.tables import names
from streampca.streams.tables.context import Context
from streampca.streams.tables.rows import Piece
from streampca.streams.tables.timing.stamps import DAY

ENOUGH_ROWS = 20  # fewer than any monitor's warm-up
MOST_ROWS = 30_000  # three rounds of the most tags that a table may have
TIME, ASSET, _DRAW = "\0time", "\0asset", "\0draw"
_MOSTLY = 0.9  # a logger's counter starts again now and then


class Survey:
    """It takes bounded memory, however long the table.

    Attributes:
        sample: The first rows, and then all rows of some of the times. A key has its own name,
            and a column of numbers has that name after a space.
        column_sets: The columns of numbers that come together: in a file, or under one time.
    """

    def __init__(self, context: Context) -> None:
        self.context, self.n_rows, self.column_sets = context, 0, set[frozenset[str]]()
        self.sample = pl.DataFrame(schema={_DRAW: pl.UInt64})
        self._limit, self._n_first = np.uint64(2**64 - 1), 0

    def add(self, piece: Piece, is_only_file: bool = False) -> None:
        (rows, columns, words, _), instants = piece, piece.rows.instants
        most = max(400, min(MOST_ROWS, 2**16 // len(self.context.columns)))
        self.column_sets.add(frozenset(columns))
        n_before, self.n_rows = self.n_rows, self.n_rows + len(rows)
        if is_only_file and len(words) == 1 and n_before >= most:  # there is no key to look for
            return
        if (dates := rows.dates).any():  # nearly in order, while the order of dates is open
            instants += DAY * (372.0 * (dates // 10_000) + 31 * (dates // 100 % 100) + dates % 100)
        # The times with the least hashes are drawn, wherever their rows stand.
        bits = np.where(np.isnan(instants), rows.lines, instants).view(np.uint64)
        draws = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) | np.uint64(1)
        draws[: max(most // 2 - n_before, 0)] = 0
        self._n_first += int(np.sum(draws == 0))
        pool = np.concatenate([self.sample[_DRAW].to_numpy(), draws[draws <= self._limit]])
        self._limit = np.partition(pool, most)[most] if len(pool) > most else self._limit
        if len(drawn := np.flatnonzero(draws <= self._limit)):
            new: dict = {_DRAW: draws[drawn], TIME: instants[drawn], ASSET: rows.assets[drawn]}
            new |= {f" {n}": v for n, v in zip(columns, rows.values[drawn].T, strict=True)}
            new |= {n: w.distinct[w.places[drawn]].str.strip_chars() for n, w in words.items()}
            both = pl.concat([self.sample, pl.DataFrame(new, nan_to_null=True)], how="diagonal")
            self.sample = both.filter(both[_DRAW].to_numpy() <= self._limit)[: 4 * most].rechunk()

    def first(self, column: str) -> pl.Series:
        """A column of the first rows."""
        found = self.sample.get_column(column, default=None)
        return pl.Series([0.0]).clear(self._n_first) if found is None else found[: self._n_first]

    def steps(self, column: str, by: Sequence[str] = (ASSET,)) -> Floats:
        """From each of the first rows to the next with the same words, or empty cells, in `by`."""
        series = np.zeros(self._n_first, np.uint64)
        for name in by:
            part = self.first(name).is_null() if name.startswith(" ") else self.first(name)
            series = 31 * series + part.cast(pl.String).hash().to_numpy()
        order = np.argsort(series, kind="stable")
        with np.errstate(invalid="ignore", over="ignore"):
            steps = np.diff(self.first(column).to_numpy()[order])[np.diff(series[order]) == 0]
        return steps[np.isfinite(steps)]

    def is_even(self, column: str, tolerance: float, share: float) -> bool:
        steps = self.steps(column)
        n_even = np.count_nonzero(np.abs(np.diff(steps)) < tolerance * np.abs(steps[1:]))
        return bool(len(steps) >= ENOUGH_ROWS and n_even >= share * len(steps))

    def direction(self, series: Sequence[str] = ()) -> int:
        """1 if the times rise, -1 if the newest come first, and 0 if they are shuffled."""
        n_up, n_down = ((steps := self.steps(TIME, [ASSET, *series])) > 0).sum(), (steps < 0).sum()
        return 1 if n_up >= 2 * n_down else -1 if n_down >= 2 * n_up else 0

    def counters(self, columns: list[str]) -> list[str]:
        """Those that number the rows. A counter rises steadily, so it would pass for a drift."""

        def counts_rows(name: str) -> bool:
            values = self.first(f" {name}").to_numpy()
            values = values[np.isfinite(values)]
            is_named, is_whole = names.is_counter(name), (values == values.round()).all()
            if not is_whole or len(values) < (1 if is_named else ENOUGH_ROWS):
                return False
            spans_rows = 0.98 * self.n_rows <= np.ptp(values) + 1 <= self.n_rows
            if len(np.unique(values)) == len(values) >= ENOUGH_ROWS and (is_named or spans_rows):
                return True  # however the rows are shuffled
            both = (self.steps(f" {name}", by) for by in ([], [ASSET]))
            rises = (np.array([s == 1, s == -1, (s > 0) & is_named]) for s in both if len(s))
            return any(each.mean(axis=1).max() >= _MOSTLY for each in rises)

        found, context = list(filter(counts_rows, columns)), self.context
        # A first column that goes up in even steps is a time, whatever its name.
        if context.guesses.time is None and context.columns[:1] == columns[:1] != found[:1]:
            ramps = (self.is_even(f" {name}", 1e-3, _MOSTLY) for name in columns)
            found += columns[:1] if next(ramps) and not all(ramps) else []
        return found if len(found) < len(columns) else []
