"""The files of a run. One that cannot be written must not silence the alarms."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl

from streampca.cli.table_options import warn
from streampca.cli.table_output import as_text, refuse_saved_model
from streampca.core.errors import ModelFileError
from streampca.core.storage import replacing
from streampca.monitor import Reading
from streampca.plant import Fleet, Results, metrics, report
from streampca.streams.tables.cells import counted

_SENSOR_COLUMNS = ["time", "asset", "sensor", "value", "expected", "low", "high"]
_SCORES = rf"row,ready,score,limit,alarm(,({'|'.join(Reading._fields)}))*"  # of every release
# What each option says of a foreign file, and how one of its own starts.
_OUR_FILES = {
    "--out": ("does not hold scores", rf"([^\n]*,)?{_SCORES}([\r\n]|$)"),
    "--sensors-out": ("does not hold sensor values", rf"{','.join(_SENSOR_COLUMNS)}([\r\n]|$)"),
    "--report": ("is not a report", rf"\s*<!doctype html>.*<title>{report.TITLE}"),
    "--metrics": ("is not a file of our metrics", f"# HELP {metrics.PREFIX}"),
}


class Outputs:
    """Writes the files in `paths`, which are given by option.

    A resumed run appends to its CSV files. Any other replaces them, once it has a row to write.
    """

    def __init__(self, fleet: Fleet, paths: Mapping[str, Path | None]) -> None:
        self._fleet = fleet
        self.paths = {option: path for option, path in paths.items() if path}
        self.streamed = {o: p for o, p in self.paths.items() if o in ("--out", "--sensors-out")}
        self._headers: dict[str, list[str]] = {}  # of the files that are being appended to
        self._files: dict[str, io.FileIO] = {}
        self._failures: dict[Path, str] = {}  # those whose latest write failed, and why
        self._n_lost: Counter[tuple[Path, str]] = Counter()  # rows, by file and cause
        for option, path in self.paths.items():
            if option in _OUR_FILES and path.is_file() and path.stat().st_size:
                self._look_into(option, path)

    def _look_into(self, option: str, path: Path) -> None:
        refuse_saved_model(option, path)
        with path.open(encoding="utf-8", errors="replace") as file:
            start, (foreign, ours) = file.read(10_000), _OUR_FILES[option]
        if not re.match(ours, start, re.DOTALL):
            raise ValueError(f"{path} {foreign}, so {option} will not overwrite it")
        first, _, rows = start.partition("\n")
        if option in self.streamed and self._fleet.assets:
            self._headers[option] = next(csv.reader([first]))
            if option == "--out" and ("asset,row,ready" in first) != bool(self._fleet.group):
                raise ValueError(f"{path} holds the scores of another state; choose another --out")
        elif option in self.streamed and rows and (state := self.paths.get("--state")):
            raise ValueError(
                f"{path} holds earlier rows, but there is no state in {state} to resume from; "
                "check --state, or remove that file to start afresh"
            )

    def write_rows(self, results: Results, time_name: str | None) -> None:
        for option, path in self.streamed.items() if results.rows else ():
            if option == "--out":
                columns = _scores(results, time_name, self._headers.get(option))
            else:
                columns = _sensor_values(results, self._fleet.names)
            with self.trying(path):
                self._append(option, path, columns)
            if why := self._failures.get(path):
                self._n_lost[path, why] += len(results.rows)

    def _append(self, option: str, path: Path, columns: list[pl.Series]) -> None:
        """Write whole lines, or none. After an error, a later call may well succeed."""
        text, is_regular = io.StringIO(), path.is_file() and not str(path).startswith("/dev/")
        if option not in self._files:
            self._files[option] = io.FileIO(path, "a+" if option in self._headers else "a")
        file, header = self._files[option], [column.name for column in columns]
        size = os.fstat(file.fileno()).st_size
        if option not in self._headers:
            csv.writer(text, lineterminator="\n").writerow(header)
            size = file.truncate(0) if is_regular else size
        elif size and file.readable() and file.seek(size - 1) and file.read() != b"\n":
            text.write("\n")  # a kill has cut the last line short
        # The time column may have the name of another, which a frame does not allow.
        frame = pl.DataFrame({str(i): column for i, column in enumerate(columns)})
        rest = memoryview((text.getvalue() + frame.write_csv(include_header=False)).encode())
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            with suppress(OSError):
                file.truncate(size)
            raise
        self._headers[option] = header

    def replace(self, option: str, text: Callable[[], str]) -> None:
        if path := self.paths.get(option):
            with self.trying(path), replacing(path) as file:
                file.write(text().encode(errors="replace"))

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def failures(self) -> list[str]:
        """What is not on disk as it should be."""
        lost = [f"{p} lacks {counted(n, 'row')}: {why}" for (p, why), n in self._n_lost.items()]
        failed = (pair for pair in self._failures.items() if pair not in self._n_lost)
        return [f"{path} could not be written: {why}" for path, why in failed] + lost

    @contextmanager
    def trying(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, ModelFileError) as error:
            why = getattr(error, "strerror", None) or str(error)
            if path not in self._failures:
                warn(f"{path} cannot be written: {why}; watching goes on")
            self._failures[path] = why
        else:
            self._failures.pop(path, None)


def _scores(results: Results, time_name: str | None, header: list[str] | None) -> list[pl.Series]:
    """The columns of `--out`: those of its `header`, if it has one yet."""
    fields, has_time = list(Reading._fields), time_name is not None
    if header:
        n_leading = len(header) - 1 - header[::-1].index("row")
        fields, has_time = header[n_leading + 1 :], n_leading > bool(results.assets)
    columns = [_texts(as_text(time_name or ""), results.times)] if has_time else []
    columns += [_texts("asset", results.assets)] if results.assets else []
    columns.append(pl.Series("row", results.rows))
    for name in fields:
        values = getattr(results.readings, name)
        columns.append(pl.Series(name, values.astype(int) if values.dtype == bool else values))
    return columns


def _sensor_values(results: Results, names: list[str]) -> list[pl.Series]:
    n_rows, _, n_sensors = results.sensors.shape
    rows, sensors = np.divmod(np.arange(n_rows * n_sensors), n_sensors)
    times = [time or str(row) for time, row in zip(results.times, results.rows, strict=True)]
    numbers = zip(_SENSOR_COLUMNS[3:], results.sensors.transpose(1, 0, 2), strict=True)
    return [
        _texts("time", times).gather(rows),
        _texts("asset", results.assets or [""] * n_rows).gather(rows),
        _texts("sensor", names).gather(sensors),
        *(pl.Series(name, values.ravel(), nan_to_null=True) for name, values in numbers),
    ]


def _texts(name: str, texts: Sequence[str]) -> pl.Series:
    safe = {text: as_text(text) or None for text in set(texts)}
    return pl.Series(name, [safe[text] for text in texts], pl.String)
