"""One run of the monitor over a table, which ends in order however it is stopped."""

import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from streampca.cli.monitor.outputs import Outputs
from streampca.cli.monitor.printer import Printer
from streampca.cli.table_options import warn
from streampca.plant import Backtest, Fleet, Results, Watchdog, metrics_text, report_page, requests
from streampca.plant.notices import Notice, Reply
from streampca.streams.tables import Block, Table, joined_blocks

SAVE_SECONDS = 5.0
_SAVING_SHARE = 0.1  # of the time, at most: a large fleet is saved less often
_TICK_SECONDS = 0.1
_REQUEST_SECONDS = 0.5
_LULL_SECONDS = 3.0  # after which a pipe is taken for a live feed, and not for a file
_MOST_CELLS = 2**20  # that wait to be observed, counting a row's time and asset as ten


class Run:
    """The table is read in a thread, so a silent feed holds up neither saving nor a timeout."""

    def __init__(
        self,
        fleet: Fleet,
        outputs: Outputs,
        printer: Printer,
        backtest: Backtest | None,
        timeout: float | None,
    ) -> None:
        self._fleet, self._outputs, self._printer = fleet, outputs, printer
        self._backtest, self._watchdog = backtest, Watchdog(fleet, timeout)
        self._table: Table | None = None
        self._blocks: queue.Queue[Block | BaseException | None] = queue.Queue()  # None is the end
        self._is_done = self._is_live = self._is_skipping = False
        self._may_save = self._is_unsaved = False
        self._save_at = self._earliest_save = self._serve_at = 0.0
        self._signal = 0

    def watch(
        self, data: list[str], options: dict[str, Any], change: Callable[[], list[Notice]] | None
    ) -> int:
        """Make a `change`, then observe the table to its end or a signal. Returns the status."""
        outputs, printer = self._outputs, self._printer
        printer.notices(self._fleet.open_entries(), is_resumed=True)
        self._is_live = not all(map(os.path.isfile, data))  # until the table knows better
        with self._catching_signals(), closing(outputs):
            self._serve()
            if change:  # it is saved before it is announced, whatever then becomes of the table
                notices = change()
                self._fleet.save(outputs.paths["--state"])
                self._announce(notices)
                if not notices:
                    warn("no alarm or drift is open, so nothing was accepted")
            # A read from a pipe cannot be interrupted, so the process may have to end without it.
            threading.Thread(target=self._read, args=[data, options], daemon=True).start()
            try:
                self._follow()
                self._may_save = True
            finally:
                if self._may_save:  # a table that cannot be read leaves all files as they were
                    self._save(is_last=True)
        printer.summary(self._table, self._backtest)
        failures = [*outputs.failures(), *filter(None, [printer.failure])]
        if printer.is_closed and not (self._is_done or self._signal):
            paths = outputs.streamed.values()
            failures += [f"standard output was closed, so {p} ends before the feed" for p in paths]
        if failures:
            raise OSError("; ".join(failures))
        # A signal is how a feed ends, but it leaves a file half read.
        return 128 + self._signal if self._signal and not self._is_live else 0

    def _read(self, data: list[str], options: dict[str, Any]) -> None:
        try:
            with self._fleet.open(data, heard=self._watchdog.hear, **options) as table:
                self._table, self._is_live = table, table.live
                for block in table:
                    n_cells = block.values.size + 10 * len(block.values)
                    self._blocks.maxsize = 1 + _MOST_CELLS // n_cells
                    self._blocks.put(block)
            self._blocks.put(None)
        except BaseException as error:
            self._blocks.put(error)

    def _follow(self) -> None:
        heard_at = time.monotonic()
        while not self._is_done:
            is_last, items = bool(self._signal), []
            with suppress(queue.Empty):  # rows gather while the monitors are busy, which is cheaper
                items.append(self._blocks.get(timeout=0 if is_last else _TICK_SECONDS))
                items += [self._blocks.get() for _ in range(self._blocks.qsize())]
            blocks = joined_blocks([item for item in items if isinstance(item, Block)])
            for block in blocks:
                self._watchdog.hear_from(set(block.assets))
                self._announce(self._watchdog.notices(may_start=False))
                self._take(self._fleet.observe(block))
                heard_at = time.monotonic()
            if items and isinstance(items[-1], BaseException):
                raise items[-1]
            self._is_done = bool(items) and items[-1] is None
            self._check_skipping(has_rows=bool(blocks))
            self._announce(self._watchdog.notices(may_start=self._is_live and not self._is_done))
            self._serve()
            # After `| head`, files are still finished. A live feed ends, to be restarted.
            is_lull = self._is_live and time.monotonic() - heard_at > _LULL_SECONDS
            if is_last or (self._printer.is_closed and (is_lull or not self._outputs.paths)):
                break
            if self._is_unsaved and time.monotonic() >= self._save_at and not self._is_done:
                self._save(is_last=False)
        if self._is_done or self._is_live:
            self._take(self._fleet.finish())

    def _serve(self) -> None:
        """Carry out what `streampca answer` and `streampca set` have asked for."""

        def tell(request: dict[str, Any], reply: Reply) -> None:
            self._printer.change(request, reply)
            self._announce(reply.notices)
            self._is_unsaved, self._save_at = True, 0.0

        state, start = self._outputs.paths.get("--state"), time.monotonic()
        if state and self._fleet.assets and start >= self._serve_at:
            if paths := requests.waiting(state):
                with self._outputs.trying(state):
                    requests.serve(self._fleet, state, paths, tell)
            self._serve_at = start + max(_REQUEST_SECONDS, 2 * (time.monotonic() - start))

    def _check_skipping(self, has_rows: bool) -> None:
        while self._table and self._table.skipping:
            self._is_skipping, reason, line = self._table.skipping.popleft()
            if self._is_skipping:
                warn(f"most rows up to line {line:,} are being skipped: {reason}")
            self._announce(self._watchdog.skipping(self._is_skipping))
        if has_rows and not self._is_skipping:  # this ends the event of an earlier run
            self._announce(self._watchdog.skipping(False))

    def _take(self, stream: Iterable[Results]) -> None:
        for results in stream:
            assert self._table
            if self._backtest:
                self._backtest.add([])  # a bad incident is refused before anything is written
            if not (self._may_save or self._is_live):  # a short file is saved only at its end
                self._save_at = self._earliest_save = time.monotonic() + SAVE_SECONDS
            self._may_save = self._is_unsaved = True
            self._outputs.write_rows(results, self._table.time_name)
            self._printer.begin(self._table)
            self._announce(results.notices)

    def _announce(self, notices: Sequence[Notice]) -> None:
        if notices:
            # `streampca events` and the metrics should show an event as soon as it is printed.
            self._is_unsaved, self._save_at = True, self._earliest_save
            if self._backtest:
                self._backtest.add(notices)
            self._printer.notices(notices)

    def _save(self, is_last: bool) -> None:
        """The report of a file is written only at its end."""
        fleet, outputs, table, start = self._fleet, self._outputs, self._table, time.monotonic()
        if (state := outputs.paths.get("--state")) and fleet.assets:
            with outputs.trying(state):
                fleet.save(state)
        outputs.replace("--metrics", lambda: metrics_text(fleet, table.n_unused if table else 0))
        if fleet.assets and (is_last or self._is_live):
            source, notes = (table.name.rpartition(os.sep)[2], table.notes()) if table else ("", [])
            # A feed that is stopped by a signal will be restarted, so its page goes on refreshing.
            is_live = self._is_live and (not is_last or bool(self._signal))
            page = partial(report_page, fleet, source, notes, self._backtest, is_live)
            outputs.replace("--report", page)
        self._is_unsaved = False
        self._earliest_save = start + (time.monotonic() - start) / _SAVING_SHARE
        self._save_at = max(start + SAVE_SECONDS, self._earliest_save)

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """Stop between blocks. A second signal stops at once, and leaves the last saved state."""

        def stop(number: int, _frame: object) -> None:
            if self._signal:
                self._may_save = False
                raise KeyboardInterrupt
            self._signal = number

        numbers = (signal.SIGINT, signal.SIGTERM)
        previous = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
