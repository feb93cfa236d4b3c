"""Follow each asset's rows through time: pass over repeated ones, and mark the gaps."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from streampca.core.arrays import Floats
from streampca.streams.tables.guesses import LastRow, Timing
from streampca.streams.tables.ledger import Ledger
from streampca.streams.tables.rows import Rows
from streampca.streams.tables.timing.cadence import GAP_STEPS

SEEN = "Rows skipped as already seen"
REPEATED = "Rows skipped as repeats"
LATE = "Rows skipped as too late"


@dataclass(slots=True)
class _Asset:
    latest: float = -inf
    seen_until: float = -inf
    values: Floats | None = None
    overlaps: bool = False  # whether the rows that were seen before are still passing
    step: float = 0.0  # before the latest row
    step_before: float = 0.0
    before_gap: float | None = None  # if the latest row came after one


class Sequencer:
    def __init__(self, timing: Timing, ledger: Ledger) -> None:
        self._timing, self._ledger = timing, ledger
        self._assets: dict[int, _Asset] = {}

    def resume(self, asset: int, last: LastRow) -> None:
        seen_until = last.instant - last.gap
        self._assets[asset] = _Asset(last.instant, seen_until, last.values, before_gap=seen_until)

    def shift(self, seconds: float) -> None:
        """All rows so far lie this much later than was thought."""
        for asset in self._assets.values():
            asset.latest += seconds
            asset.seen_until += seconds

    def checked(self, rows: Rows) -> Rows:
        timing, assets, count = self._timing, self._assets, self._ledger.count
        is_dated, usual = timing.kind == "dates", timing.tick or inf
        keep, gaps = np.ones(len(rows), bool), rows.gaps.copy()
        pairs = zip(rows.assets.tolist(), rows.instants.tolist(), strict=True)
        for row, (number, instant) in enumerate(pairs):
            asset = assets.get(number) or assets.setdefault(number, _Asset())
            step = instant - asset.latest
            if step <= 0:
                if is_dated and (reason := self._reason_to_skip(asset, instant, rows.values[row])):
                    keep[row] = False
                    if count(reason) == 1 and reason == LATE:
                        self._ledger.warn(
                            f"line {rows.lines[row]}: {rows.times[row].decode()!r} is earlier "
                            "than the row before, and is skipped; a named file is sorted instead"
                        )
                    continue
                gaps[row] |= step < 0
            elif step < inf:
                # If two steps in a row are long, rows come more slowly now.
                if step > GAP_STEPS * usual:
                    gaps[row] |= step > GAP_STEPS * min(asset.step, asset.step_before)
                asset.step_before, asset.step = asset.step, step
            asset.before_gap = asset.latest if gaps[row] or step == inf else None
            asset.latest, asset.values = instant, rows.values[row]
        for number in np.unique(rows.assets).tolist():
            if (values := assets[number].values) is not None:
                assets[number].values = values.copy()  # a view would keep its whole block alive
        rows = replace(rows, gaps=gaps)
        return rows if keep.all() else rows[keep]

    def _reason_to_skip(self, asset: _Asset, instant: float, values: Floats) -> str | None:
        if instant == asset.latest:
            assert asset.values is not None
            now = np.where(np.isinf(values), np.nan, values)[-len(asset.values) :]
            before = np.where(np.isinf(asset.values), np.nan, asset.values)
            is_same = np.array_equal(now, before, equal_nan=True)
            if instant > asset.seen_until:
                return REPEATED if is_same else None
            # Where times are too coarse, the last read may have stopped among rows of one time.
            is_coarse = self._timing.step != self._timing.tick
            is_new = is_coarse and not (is_same or asset.overlaps)
            asset.overlaps &= not is_same
            return None if is_new else SEEN
        if instant <= asset.seen_until:
            asset.overlaps = True
            return SEEN
        # One row with a time far ahead must not make all that follow it late.
        return None if asset.before_gap is not None and instant > asset.before_gap else LATE
