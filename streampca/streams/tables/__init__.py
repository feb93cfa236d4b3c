"""Tables as plants export them, read as blocks of floats in bounded memory.

A table passes through these stages, and `Guesses` holds what each of them decided:

    files, text, layout   bytes to chunks of cells, in the file's dialect
    converter             cells to numbers and `times`, by the roles of their columns
    shape                 wide, a row a reading, or several assets
    sensors               columns or tags to the sensors that were asked for
    timeline              time order, daylight saving, the `grid`, wrong `clocks`, gaps
    table                 blocks of rows
"""

from streampca.streams.tables import cells
from streampca.streams.tables.cells import TableError, duration, spelt_duration
from streampca.streams.tables.clocks import GAP_STEPS, SEEN
from streampca.streams.tables.context import Options, Skipping
from streampca.streams.tables.guesses import Bookmark, Guesses, LastRow, Timing, with_landmarks
from streampca.streams.tables.names import Finder, column_names
from streampca.streams.tables.rows import groups
from streampca.streams.tables.table import Block, Table, joined_blocks, open_table, read_cells
from streampca.streams.tables.times import (
    ASK_DATE_ORDER,
    DAY,
    EPOCH,
    guess_times,
    is_numeric_date,
    read_times,
    redating,
    spelt_time,
)

__all__ = ["Block", "Bookmark", "Guesses", "LastRow", "Options", "Skipping", "Table", "TableError"]
__all__ += ["Finder", "Timing", "cells", "column_names", "groups", "joined_blocks", "open_table"]
__all__ += ["ASK_DATE_ORDER", "DAY", "EPOCH", "GAP_STEPS", "SEEN", "duration", "guess_times"]
__all__ += ["is_numeric_date", "read_cells", "read_times", "redating", "spelt_duration"]
__all__ += ["spelt_time", "with_landmarks"]
