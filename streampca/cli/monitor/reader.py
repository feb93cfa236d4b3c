"""Read a table in a thread, so that a silent feed holds up neither saving nor a timeout."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager

from streampca.streams.tables import Block, Table
from streampca.streams.tables.blocks import joined_blocks

_MOST_CELLS = 2**20  # that wait, counting a row's time and asset as ten


class Reader:
    """Rows gather while the monitors are busy, and are then taken at once, which is cheaper.

    Attributes:
        table: None until it is open.
        is_done: Whether the table has ended and all its rows have been taken.
    """

    def __init__(self, opening: Callable[[], AbstractContextManager[Table]]) -> None:
        self.table: Table | None = None
        self.is_done = False
        self._blocks: deque[Block] = deque()
        self._n_cells = 0
        self._has_ended = self._is_stopped = False
        self._error: BaseException | None = None
        self._changed = threading.Condition()
        # A read from a pipe cannot be interrupted, so the process must be free to end without it.
        threading.Thread(target=self._read, args=[opening], daemon=True).start()

    def take(self, patience: float) -> list[Block]:
        """The rows that have come, after waiting at most `patience` seconds for any."""
        with self._changed:
            self._changed.wait_for(lambda: self._blocks or self._has_ended, patience)
            blocks, self._n_cells = list(self._blocks), 0
            self._blocks.clear()
            self._changed.notify()
            if self._has_ended and not blocks:
                self.is_done = True
                if self._error:
                    raise self._error
        return joined_blocks(blocks)

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify()

    def _read(self, opening: Callable[[], AbstractContextManager[Table]]) -> None:
        try:
            with opening() as self.table:
                for block in self.table:
                    with self._changed:
                        self._blocks.append(block)
                        self._n_cells += block.values.size + 10 * len(block.values)
                        self._changed.notify()
                        self._changed.wait_for(
                            lambda: self._n_cells < _MOST_CELLS or self._is_stopped
                        )
                        if self._is_stopped:
                            break
        except BaseException as error:
            self._error = error
        with self._changed:
            self._has_ended = True
            self._changed.notify()
