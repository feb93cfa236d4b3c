"""What a fleet gives back for a block of rows."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Floats
from streampca.monitor import Expected, Readings
from streampca.plant.notices import Notice
from streampca.streams.tables import Block


@dataclass
class Results:
    """The notices, and the rows that were observed.

    Attributes:
        notices: Starts and ends of events, gaps and warm-ups, in the order of the rows.
        times: The time of each row, as the table gave it.
        assets: Its asset, in a fleet.
        rows: Its number among its asset's, from 1.
        readings: Its reading, if there are any rows.
        sensors: Its (4, n_sensors) values, expected values, and low and high ends of the band.
    """

    notices: list[Notice] = field(default_factory=list)
    times: list[str] = field(default_factory=list)
    assets: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    readings: Readings | None = None
    sensors: Floats = field(default_factory=lambda: np.empty((0, 1 + len(Expected._fields), 0)))


class Scored(NamedTuple):
    """Consecutive rows of one asset: their places in a block, and the first one's number."""

    places: NDArray[np.intp]
    first_row: int
    readings: Readings
    sensors: Floats


def in_order(block: Block, scored: list[Scored], notices: list[tuple[int, Notice]]) -> Results:
    """Put all assets' rows and notices back in the order of the block."""
    results = Results([notice for _, notice in sorted(notices, key=lambda pair: pair[0])])
    if scored:
        places = np.concatenate([part.places for part in scored])
        order = np.argsort(places)
        rows = np.concatenate([part.first_row + np.arange(len(part.places)) for part in scored])
        fields = zip(*(part.readings for part in scored), strict=True)
        ordered = places[order].tolist()
        results.times = [block.times[place] for place in ordered]
        results.assets = [block.assets[place] for place in ordered] if block.assets else []
        results.rows = rows[order].tolist()
        results.readings = Readings(*(np.concatenate(parts)[order] for parts in fields))
        results.sensors = np.concatenate([part.sensors for part in scored])[order]
    return results
