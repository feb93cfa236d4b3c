"""Follow each asset's rows through time: pass over repeated ones, and mark the gaps."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from streampca.core.arrays import Floats
from streampca.streams.tables.guesses import Timing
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
    step: float = 0.0  # before the latest row
    step_before: float = 0.0
    before_gap: float | None = None  # if the latest row came after one


class Sequencer:
    def __init__(self, timing: Timing, ledger: Ledger) -> None:
        self._timing, self._ledger = timing, ledger
        self._assets: dict[int, _Asset] = {}

    def resume(self, asset: int, instant: float) -> None:
        # Times without a date start afresh in each file.
        if self._timing.kind == "dates":
            self._assets[asset] = _Asset(instant, instant)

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
                            f"line {rows.lines[row]}: {rows.times[row]!r} is earlier than the "
                            "row before it, and is skipped; a file that you name is sorted instead"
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
        if instant <= asset.seen_until:
            return SEEN
        if instant == asset.latest:  # rows may also differ, under times that are too coarse
            assert asset.values is not None
            return REPEATED if np.array_equal(values, asset.values, equal_nan=True) else None
        # One row with a time far ahead must not make all that follow it late.
        return None if asset.before_gap is not None and instant > asset.before_gap else LATE
