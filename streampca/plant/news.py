"""What a fleet says of a block of rows."""

from dataclasses import dataclass, field

import numpy as np

from streampca.monitor import Readings
from streampca.plant.asset import Scored
from streampca.plant.entries import Notice
from streampca.streams.tables import Block


@dataclass
class News:
    """What came of some rows.

    Attributes:
        notices: Starts and ends of events, gaps and warm-ups, in the order of the rows.
        times: The time of each row that was observed, as the table gave it.
        assets: Its asset, in a fleet.
        rows: Its number among its asset's, from 1.
        readings: Its reading, if there are any rows.
    """

    notices: list[Notice] = field(default_factory=list)
    times: list[str] = field(default_factory=list)
    assets: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    readings: Readings | None = None


def news_of(block: Block, scored: list[Scored], notices: list[Notice]) -> News:
    if not scored:
        return News(notices)
    places = np.concatenate([part.places for part in scored])
    order = np.argsort(places)
    rows = np.concatenate([part.first_row + np.arange(len(part.places)) for part in scored])
    fields = (
        np.concatenate(parts)[order] for parts in zip(*(s.readings for s in scored), strict=True)
    )
    in_order = places[order].tolist()
    return News(
        notices,
        [block.times[place] for place in in_order],
        [block.assets[place] for place in in_order] if block.assets else [],
        rows[order].tolist(),
        Readings(*fields),
    )
