"""Tell a glitch, a value far outside all before it, from a change that lasts."""

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.jit import inlined_kernel, kernel
from streampca.core.record import Fields, Record

_FIELDS = "lowest", "highest", "latest", "n_changes", "n_refused"
_LOWEST, _HIGHEST, _LATEST, _N_CHANGES, _N_REFUSED = range(5)
# The range of a few values says little, so the margin is wide until about this many have come.
_FEW = 20.0


class Ranges:
    """The range of each column. A glitch lies outside it by more than its own width.

    The margin grows fourfold with each glitch in a row, so a new level is soon taken in. A column
    that has never varied has no glitches, so that a rare flag is learned.
    """

    def __init__(self, n_columns: int) -> None:
        self.table = np.zeros((len(_FIELDS), 0))
        self.widen(n_columns, np.nan)

    def screen(self, rows: Floats, is_applied: bool) -> None:
        """Learn the rows' ranges. If `is_applied`, glitches are left out, and replaced by NaN."""
        _screen(rows, self.table, is_applied)

    def widths(self) -> Floats:
        """1 for a column that has not varied."""
        widths = self.table[_HIGHEST] - self.table[_LOWEST]
        return np.where(widths > 0, widths, 1.0)

    def merge(self, other: "Ranges") -> None:
        """`other` may lack the first columns."""
        mine, theirs = self.table[:, -other.table.shape[1] :], other.table
        mine[_LOWEST] = np.fmin(mine[_LOWEST], theirs[_LOWEST])
        mine[_HIGHEST] = np.fmax(mine[_HIGHEST], theirs[_HIGHEST])
        mine[_N_CHANGES] += theirs[_N_CHANGES]
        mine[[_LATEST, _N_REFUSED]] = theirs[[_LATEST, _N_REFUSED]]

    def prepend(self, n_columns: int) -> None:
        self.table = np.hstack([Ranges(n_columns).table, self.table])

    def widen(self, n_columns: int, past: float) -> None:
        width = self.table.shape[1]
        self.table = padded(self.table, (len(_FIELDS), n_columns))
        self.table[:_N_CHANGES, width:] = past

    def record(self) -> Record:
        return dict(zip(_FIELDS, self.table, strict=True))

    def restore(self, saved: Fields) -> None:
        for name, row in zip(_FIELDS, self.table, strict=True):
            row[:] = saved.floats(name, row.shape, missing=not name.startswith("n_"))


@inlined_kernel
def _is_glitch(value: float, table: Floats, i: int) -> bool:
    width = table[_HIGHEST, i] - table[_LOWEST, i]
    beyond = max(value - table[_HIGHEST, i], table[_LOWEST, i] - value)
    if not beyond > width > 0:
        return False
    doubt = 1 + (_FEW / max(table[_N_CHANGES, i], 1.0)) ** 2
    return beyond > width * doubt * 4.0 ** table[_N_REFUSED, i]


@kernel
def screen_pair(y: float, x: Floats, table: Floats, is_applied: bool, rows: Floats) -> bool:
    """`Ranges.screen` for one target and its inputs, put in `rows`. Returns if it has a target."""
    rows[0, 0] = y
    for i in range(len(x)):
        rows[0, 1 + i] = x[i]
    _screen(rows, table, is_applied)
    return rows[0, 0] == rows[0, 0]


@kernel
def without_glitches(rows: Floats, table: Floats, is_applied: bool, clean: Floats) -> bool:
    """Copy rows of the last columns to `clean`, with NaN for a glitch. Returns if any is NaN."""
    has_missing, first = False, table.shape[1] - rows.shape[1]
    for t in range(len(rows)):
        for i in range(rows.shape[1]):
            is_hidden = is_applied and _is_glitch(rows[t, i], table, first + i)
            clean[t, i] = np.nan if is_hidden else rows[t, i]
            has_missing |= clean[t, i] != clean[t, i]
    return has_missing


@kernel
def _screen(rows: Floats, table: Floats, is_applied: bool) -> None:
    for t in range(len(rows)):
        for i in range(rows.shape[1]):
            value = rows[t, i]
            if is_applied and _is_glitch(value, table, i):
                rows[t, i] = np.nan
                table[_N_REFUSED, i] += 1
            elif value == value:
                if not value >= table[_LOWEST, i]:
                    table[_LOWEST, i] = value
                if not value <= table[_HIGHEST, i]:
                    table[_HIGHEST, i] = value
                table[_N_CHANGES, i] += abs(value - table[_LATEST, i]) > 0
                table[_LATEST, i], table[_N_REFUSED, i] = value, 0
