"""One run of the monitor over a table, which ends in order however it is stopped."""

import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from streampca.cli.monitor.outputs import Outputs
from streampca.cli.monitor.printers import Printer
from streampca.cli.monitor.reader import Reader
from streampca.cli.table_options import print_guesses, warn
from streampca.plant import Backtest, Fleet, Results, Watchdog, metrics_text, report_page, requests
from streampca.plant.notices import Notice
from streampca.streams.tables import Table

SAVE_SECONDS = 5.0
_SAVING_SHARE = 0.1  # of the time, at most: a large fleet is saved less often
_TICK_SECONDS = 0.1
_REQUEST_SECONDS = 0.5
_LULL_SECONDS = 3.0  # after which a pipe is taken for a live feed, and not for a file


class Run:
    def __init__(
        self,
        fleet: Fleet,
        outputs: Outputs,
        printer: Printer,
        backtest: Backtest | None,
        timeout: float | None,
        shows_guesses: bool,
    ) -> None:
        self._fleet, self._outputs, self._printer = fleet, outputs, printer
        self._backtest, self._shows_guesses = backtest, shows_guesses
        self._watchdog = Watchdog(fleet, timeout)
        self._n_earlier_rows = fleet.n_rows
        self._has_begun = self._may_save = self._is_unsaved = self._may_be_live = False
        self._heard_at = time.monotonic()
        self._save_at = self._earliest_save = self._serve_at = 0.0
        self._signal, self._is_skipping = 0, False

    def watch(
        self, data: list[str], options: dict[str, Any], change: Callable[[], list[Notice]] | None
    ) -> int:
        """Observe the table to its end, or to a signal. Returns the exit status.

        Args:
            change: What to do to the fleet before the first row.
        """
        fleet, outputs = self._fleet, self._outputs
        self._printer.still_open(fleet.open_entries())
        self._may_be_live = not all(Path(file).is_file() for file in data)
        with self._catching_signals(), closing(outputs):
            self._serve()
            if change:  # it is saved before it is announced, whatever then becomes of the table
                notices = change()
                if not outputs.save_state():
                    raise OSError("; ".join(outputs.failures()))
                self._announce(notices)
                if not notices:
                    warn("no alarm or drift is open, so nothing was accepted")
            reader = Reader(lambda: fleet.open(data, heard=self._watchdog.hear, **options))
            try:
                self._follow(reader)
                self._may_save = True
            finally:
                reader.stop()
                if self._may_save:  # a table that cannot be read leaves all files as they were
                    self._save(reader.table, is_last=True)
        if reader.table and self._shows_guesses and not self._has_begun:
            print_guesses(reader.table)
        self._printer.summary(reader.table, self._backtest)
        failures = outputs.failures() + self._printer.failures
        if self._printer.is_closed and not (reader.is_done or self._signal):
            paths = [file.path for file in outputs.csv_files]
            failures += [f"standard output was closed, so {p} ends before the feed" for p in paths]
        if failures:
            raise OSError("; ".join(failures))
        # A signal is how a feed ends, but it leaves a file half read.
        return 128 + self._signal if self._signal and not self._is_live(reader.table) else 0

    def _follow(self, reader: Reader) -> None:
        fleet = self._fleet
        while not reader.is_done:
            is_last = bool(self._signal)
            blocks = reader.take(0 if is_last else _TICK_SECONDS)
            for block in blocks:
                self._watchdog.hear_from(set(block.assets))
                self._announce(self._watchdog.notices(may_start=False))
                self._take(fleet.observe(block), reader.table)
                self._heard_at = time.monotonic()
            self._check_skipping(reader.table, has_rows=bool(blocks))
            may_be_silent = self._is_live(reader.table) and not reader.is_done
            self._announce(self._watchdog.notices(may_start=may_be_silent))
            self._serve()
            if is_last or self._has_no_listener(is_idle=may_be_silent and not blocks):
                break
            if self._is_unsaved and time.monotonic() >= self._save_at:
                self._save(reader.table, is_last=False)
        if reader.is_done or self._is_live(reader.table):
            self._take(fleet.finish(), reader.table)

    def _serve(self) -> None:
        """Carry out what `streampca answer` and `streampca set` have asked for."""
        state, start = self._outputs.paths.get("--state"), time.monotonic()
        if state and self._fleet.assets and start >= self._serve_at:
            for request, reply in requests.serve(self._fleet, state, self._outputs.save_state):
                self._printer.change(request, reply.text)
                self._announce(reply.notices)
                self._is_unsaved, self._save_at = True, 0.0
            self._serve_at = start + max(_REQUEST_SECONDS, 2 * (time.monotonic() - start))

    def _check_skipping(self, table: Table | None, has_rows: bool) -> None:
        while table and table.skipping:
            self._is_skipping, reason, line = table.skipping.popleft()
            if self._is_skipping:
                warn(f"most rows up to line {line:,} are being skipped: {reason}")
            self._announce(self._watchdog.skipping(self._is_skipping))
        if has_rows and not self._is_skipping:  # this ends the event of an earlier run
            self._announce(self._watchdog.skipping(False))

    def _is_live(self, table: Table | None) -> bool:
        return table.live if table else self._may_be_live

    def _has_no_listener(self, is_idle: bool) -> bool:
        """After `| head`, files are still finished. A live feed ends, to be restarted."""
        is_lull = is_idle and time.monotonic() - self._heard_at > _LULL_SECONDS
        return self._printer.is_closed and (is_lull or not self._outputs.paths)

    def _take(self, stream: Iterable[Results], table: Table | None) -> None:
        for results in stream:
            assert table is not None
            if self._backtest:
                self._backtest.add([])  # a bad incident is refused before anything is written
            self._may_save = self._is_unsaved = True
            self._outputs.write_rows(results, table)
            if not self._has_begun:
                self._begin(table)
            self._announce(results.notices)

    def _begin(self, table: Table) -> None:
        self._has_begun = True
        if self._shows_guesses:
            print_guesses(table)
        self._printer.start(table, self._n_earlier_rows)
        monitor = next(iter(self._fleet.assets.values())).monitor
        if (
            (asked := monitor.warmup)
            and not monitor.ready_
            and asked < getattr(monitor, "warmup_", 0)
        ):
            warn(f"so many sensors need a warm-up of {monitor.warmup_:,} rows, not {asked:,}")
        if not table.live and self._fleet.group:
            self._save_at = self._earliest_save = time.monotonic() + SAVE_SECONDS

    def _announce(self, notices: Iterable[Notice]) -> None:
        if notices := list(notices):
            # `streampca events` and the metrics should show an event as soon as it is printed.
            self._is_unsaved, self._save_at = True, self._earliest_save
            if self._backtest:
                self._backtest.add(notices)
            self._printer.notices(notices)

    def _save(self, table: Table | None, is_last: bool) -> None:
        """The report of a file is written only at its end."""
        fleet, outputs, start = self._fleet, self._outputs, time.monotonic()
        outputs.save_state()
        outputs.replace("--metrics", lambda: metrics_text(fleet, table.n_unused if table else 0))
        if fleet.assets and (is_last or self._is_live(table)):
            source, notes = (table.name.rpartition(os.sep)[2], table.notes()) if table else ("", [])
            # A feed that is stopped by a signal will be restarted, so its page goes on refreshing.
            is_live = self._is_live(table) and (not is_last or bool(self._signal))
            outputs.replace(
                "--report", lambda: report_page(fleet, source, notes, self._backtest, is_live)
            )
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
