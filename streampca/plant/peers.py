"""Compare like machines: the other assets' median of a sensor, at the same time, is an input."""

from dataclasses import replace

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.record import Record
from streampca.streams.tables import Block, joined_blocks

_LATE_STEPS = 3  # for which a row still finds the rows that its peers sent before it


class Peers:
    """Puts the medians of some columns in front of each row. The rows must come in time order.

    The rows of the latest time wait until every asset has sent its own, or a later time has come.
    """

    def __init__(self, columns: list[int], assets: set[str]) -> None:
        self._columns, self._assets = columns, assets
        self._held: list[Block] = []
        self._earlier = np.empty((0, 1 + len(columns)))  # instants and values, of rows given out

    def add(self, block: Block | None, step: float | None) -> list[Block]:
        """The rows that are complete once this block has come. None is the table's end."""
        if block and block.instants is None:
            raise ValueError("--peers needs a table with times, to find the rows of the same time")
        complete, self._held = joined_blocks(self._held + ([block] if block else [])), []
        if block:
            slots = _slots((last := complete[-1]).instants, step)
            n_before = max(np.flatnonzero(slots != slots[-1]), default=-1) + 1
            self._assets.update(last.assets[:n_before])
            if not (self._assets and self._assets <= {*last.assets[n_before:]}):
                complete[-1] = _rows(last, slice(n_before))
                self._held = [_rows(last, slice(n_before, None))]
        return [self._compared(each, step) for each in complete if len(each.values)]

    def _compared(self, block: Block, step: float | None) -> Block:
        values = block.values[:, self._columns]
        if block.running is not None:  # a machine that is off says nothing of the others
            values[block.running == 0] = np.nan
        rows = np.vstack([self._earlier, np.column_stack([np.asarray(block.instants), values])])
        slots = _slots(rows[:, 0], step)
        times = np.unique(slots, return_inverse=True)[1]
        medians = np.column_stack([medians_of_others(column, times) for column in rows.T[1:]])
        self._earlier = rows[np.abs(slots - slots[-1]) <= _LATE_STEPS]
        return replace(block, values=np.hstack([medians[-len(values) :], block.values]))


def medians_of_others(values: Floats, groups: Ints) -> Floats:
    """For each value, the median of the others in its group, leaving out NaN."""
    order = np.lexsort((values, groups))  # NaN comes last in each group
    is_known, sizes = ~np.isnan(values), np.bincount(groups)
    firsts = (np.cumsum(sizes) - sizes)[groups]
    ranks = np.argsort(order) - firsts
    n_others = np.bincount(groups, is_known).astype(int)[groups] - is_known
    middles = np.array([(n_others - 1) // 2, n_others // 2])
    middles += middles >= ranks  # step over the value itself
    pairs = values[order].take(firsts + middles, mode="clip")
    return np.where(n_others > 0, pairs.mean(axis=0), np.nan)


def _slots(instants: Floats | None, step: float | None) -> Floats:
    """Machines seldom read their sensors in the same second, so times are rounded to the step."""
    return np.floor(np.asarray(instants) / (step or 1.0) + 0.25)


def _rows(block: Block, rows: slice) -> Block:
    columns: Record = {n: v for n, v in vars(block).items() if isinstance(v, np.ndarray | list)}
    return replace(block, **{name: column[rows] for name, column in columns.items()})
