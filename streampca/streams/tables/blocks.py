"""What a table delivers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Floats


@dataclass
class Block:
    """Consecutive rows.

    Attributes:
        values: (n_rows, n_columns), with NaN for a missing cell.
        times: Each row's time as typed, in ISO 8601 on a grid, or "" if the table has none.
        labels: Each row's label, if a label column was asked for.
        assets: Each row's asset, if a group column was asked for.
        instants: With `timed`, each row's time in seconds: for dates, since 1970. Otherwise None.
        offsets: Seconds to add to `instants` for the plant's own clock.
        gaps: Whether each row comes after a gap.
        jumps: Negative where the clock was set back by that many seconds, and is followed.
        running: With a condition, 1 where it holds, 0 where not, and NaN where a cell is missing.
        is_provisional: Whether `instants` rest on a date that may yet prove to be month-first.
    """

    values: Floats
    times: list[str]
    labels: list[str] = field(default_factory=list)
    assets: list[str] = field(default_factory=list)
    instants: Floats | None = None
    offsets: Floats | None = None
    gaps: NDArray[np.bool_] | None = None
    running: Floats | None = None
    is_provisional: bool = False
    jumps: Floats | None = None


def joined_blocks(blocks: Sequence[Block]) -> list[Block]:
    """The same rows in as few blocks as their widths allow."""

    def join(parts: list[Any]) -> Any:
        if isinstance(parts[0], list):
            return list(chain.from_iterable(parts))
        return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else parts[0]

    runs = (
        list(run) for _, run in groupby(blocks, lambda b: (b.values.shape[1], b.is_provisional))
    )
    return [
        Block(**{name: join([vars(b)[name] for b in run]) for name in vars(run[0])}) for run in runs
    ]
