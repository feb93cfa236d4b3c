"""One run of the monitor over a table, which ends in order however it is stopped."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import streampca
from streampca.cli.monitor import text
from streampca.cli.monitor.journal import Journal
from streampca.cli.monitor.report import page as report_page
from streampca.cli.monitor.scores import Scores
from streampca.cli.table_options import warn
from streampca.core.arrays import Floats
from streampca.core.storage import replacing
from streampca.monitor import Monitor
from streampca.streams.tables import Block, Table

SAVE_SECONDS = 5.0
_GAP_LINES = 3  # one or two lost rows change the next prediction little


def resume(path: Path, options: dict[str, Any]) -> Monitor:
    model = streampca.load(path)
    if not isinstance(model, Monitor):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a monitor's state")
    for name, value in options.items():
        if name == "accept_after":
            model.accept_after = value
        elif value != (saved := getattr(model, name)):
            warn(f"{path} was started with {name}={saved}, which stays; {value} needs a new state")
    return model


class Run:
    def __init__(
        self,
        model: Monitor,
        table: Table,
        state: Path | None,
        out: Path | None,
        report: Path | None,
        as_json: bool,
    ) -> None:
        self._model, self._table = model, table
        self._state, self._out, self._report = state, out, report
        self._printer = text.JsonPrinter() if as_json else text.TextPrinter()
        self._width = len(table.names)
        self._journal = Journal(model)
        self._scores: Scores | None = None
        self._first_row = self._saved_at = self._journal.n_rows
        self._resumed_after = self._journal.last_time
        self._lock = threading.Lock()  # held while the model, journal and scores are out of step
        self._signal = 0
        self._is_waiting = False

    def watch(self, rebaseline: bool) -> int:
        """Observe the table to its end, or to a signal. Returns the exit status."""
        with self._catching_signals(), ExitStack() as ending:
            if self._out:
                scores = Scores(self._out, self._table.time_name, self._state, self._first_row > 0)
                self._scores = ending.enter_context(closing(scores))
            # These run, last first, after an error or a closed pipe too.
            ending.callback(self._write_report)
            ending.callback(self._save)
            ending.enter_context(self._saving_at_intervals())
            if rebaseline:
                with self._lock:
                    ended = self._journal.rebaseline()
                self._printer.notices(ended)
            for block in self._blocks():
                for values, time in zip(block.values, block.times, strict=True):
                    self._observe(values, time)
                    if self._signal:
                        break
        self._printer.summary(self._journal, self._table)
        # A signal is how a feed ends, but it leaves a file half read.
        return 128 + self._signal if self._signal and not self._table.live else 0

    def _blocks(self) -> Iterator[Block]:
        blocks = iter(self._table)
        while True:
            n_skipped = self._table.n_skipped
            try:
                self._is_waiting = True
                block = None if self._signal else next(blocks, None)
                self._is_waiting = False
            except KeyboardInterrupt:
                return
            if block is None:
                return
            if self._table.live and self._table.n_skipped - n_skipped >= _GAP_LINES:
                with self._lock:
                    self._model.mark_gap()
            yield block

    def _observe(self, values: Floats, time: str) -> None:
        journal = self._journal
        with self._lock:
            if len(values) > self._width:  # a pipe has brought a new sensor
                self._widen(len(values))
            reading, notices = journal.observe(values, time)
            if self._scores:
                self._scores.write(journal.n_rows, time, reading, flush=self._table.live)
        if journal.n_rows == self._first_row + 1:
            self._save()  # from here on a restart resumes, and so keeps the scores
            self._printer.start(journal, self._table)
            if (asked := self._model.warmup) and asked < (least := self._model.warmup_):
                warn(f"so many sensors need a warm-up of {least:,} rows, not {asked:,}")
        if time and time == self._resumed_after:
            self._resumed_after = ""
            warn(f"the last run ended at {time!r} too; rows up to here may have been fed twice")
        if notices:
            self._printer.notices(notices)

    def _widen(self, width: int) -> None:
        if self._journal.n_rows:
            self._model.widen(width)
        self._model.feature_names, self._width = list(self._table.names), width

    def _save(self) -> None:
        with self._lock:
            if self._scores:
                self._scores.flush()  # the scores must never lag behind the state
            if self._state and self._journal.n_rows > self._saved_at:
                self._model.save(self._state)
                self._saved_at = self._journal.n_rows

    def _write_report(self) -> None:
        if self._report and self._journal.n_rows > self._first_row:
            with replacing(self._report) as file:
                page = report_page(self._journal, self._table)
                file.write(page.encode(errors="replace"))

    @contextmanager
    def _saving_at_intervals(self) -> Iterator[None]:
        """A thread saves, so that the last rows before a feed falls silent are saved too."""
        done = threading.Event()

        def keep_saving() -> None:
            while not done.wait(SAVE_SECONDS):
                try:
                    self._save()
                except OSError as error:  # a full disk must not silence the alarms
                    warn(f"the state is not saved: {error}")

        thread = threading.Thread(target=keep_saving, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """Stop between rows. A second signal stops at once."""

        def stop(number: int, _frame: object) -> None:
            at_once = self._is_waiting or self._signal
            self._signal, self._is_waiting = number, False
            if at_once:
                raise KeyboardInterrupt

        previous = {
            number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
