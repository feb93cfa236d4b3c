"""The CSV files of a run: one with a line for each row, and one with a line for each reading."""

import csv
import io
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from streampca.cli.table_output import as_text
from streampca.monitor import Reading
from streampca.plant import Fleet, Results
from streampca.streams.tables import Table

_FIRST_SCORES = ["row", "ready", "score", "limit", "alarm"]  # in the files of every release
_SENSOR_COLUMNS = ["time", "asset", "sensor", "value", "expected", "low", "high"]


class CsvFile(ABC):
    """A resumed run appends. Any other replaces an earlier file, once it has a row to write."""

    option: str
    contents: str

    def __init__(self, path: Path, state: Path | None, fleet: Fleet) -> None:
        self.path, self._fleet, is_resumed = path, fleet, bool(fleet.assets)
        header, has_rows, self._is_cut = _look_into(path)
        if header and not self._is_ours(header):
            raise ValueError(
                f"{path} does not hold {self.contents}, so {self.option} will not overwrite it"
            )
        if state and not is_resumed and has_rows:
            raise ValueError(
                f"{path} holds earlier {self.contents}, but there is no state in {state} to resume "
                f"from; check --state, or remove the {self.contents} to start afresh"
            )
        self._header = header if is_resumed else []  # of the file that is being appended to
        self._file: io.FileIO | None = None

    @abstractmethod
    def _is_ours(self, header: list[str]) -> bool: ...

    @abstractmethod
    def _columns(self, results: Results, table: Table) -> list[pl.Series]:
        """In the order of `_header`, if there is one yet."""

    def write(self, results: Results, table: Table) -> None:
        """Write whole lines, or none. After an error, a later call may well succeed."""
        columns, header = self._columns(results, table), self._header
        if header:
            text = "\n" * self._is_cut
        else:
            header = [column.name for column in columns]
            csv.writer(line := io.StringIO(), lineterminator="\n").writerow(header)
            text = line.getvalue()
        # The time column may have the name of another, which a frame does not allow.
        frame = pl.DataFrame({str(i): column for i, column in enumerate(columns)})
        self._append((text + frame.write_csv(include_header=False)).encode())
        self._header, self._is_cut = header, False

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _append(self, data: bytes) -> None:
        self._file = file = self._file or io.FileIO(self.path, "a")
        is_regular = self.path.is_file() and not str(self.path).startswith("/dev/")
        if is_regular and not self._header:
            file.truncate(0)
        size, rest = os.fstat(file.fileno()).st_size, memoryview(data)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            with suppress(OSError):
                file.truncate(size)
            raise


class ScoresFile(CsvFile):
    option, contents = "--out", "scores"

    def __init__(self, path: Path, state: Path | None, fleet: Fleet) -> None:
        super().__init__(path, state, fleet)
        if self._header and (_leading(self._header)[-1:] == ["asset"]) != bool(fleet.group):
            raise ValueError(f"{path} holds the scores of another state; choose another --out")

    def _is_ours(self, header: list[str]) -> bool:
        rest = header[len(_leading(header)) :]
        return rest[: len(_FIRST_SCORES)] == _FIRST_SCORES and {*rest[1:]} <= {*Reading._fields}

    def _columns(self, results: Results, table: Table) -> list[pl.Series]:
        is_fleet = bool(self._fleet.group)
        fields, has_time = list(Reading._fields), table.time_name is not None
        if self._header:
            n_leading = len(_leading(self._header))
            fields, has_time = self._header[n_leading + 1 :], n_leading > is_fleet
        columns = [_texts(as_text(table.time_name or ""), results.times)] if has_time else []
        columns += [_texts("asset", results.assets)] if is_fleet else []
        columns.append(pl.Series("row", results.rows))
        for name in fields:
            values = getattr(results.readings, name)
            columns.append(pl.Series(name, values.astype(int) if values.dtype == bool else values))
        return columns


class SensorsFile(CsvFile):
    option, contents = "--sensors-out", "sensor values"

    def _is_ours(self, header: list[str]) -> bool:
        return header == _SENSOR_COLUMNS

    def _columns(self, results: Results, table: Table) -> list[pl.Series]:
        n_rows, _, n_sensors = results.sensors.shape
        rows, sensors = np.divmod(np.arange(n_rows * n_sensors), n_sensors)
        times = [time or str(row) for time, row in zip(results.times, results.rows, strict=True)]
        numbers = zip(_SENSOR_COLUMNS[3:], results.sensors.transpose(1, 0, 2), strict=True)
        return [
            _texts("time", times).gather(rows),
            _texts("asset", results.assets or [""] * n_rows).gather(rows),
            _texts("sensor", self._fleet.names).gather(sensors),
            *(pl.Series(name, values.ravel(), nan_to_null=True) for name, values in numbers),
        ]


def _leading(header: list[str]) -> list[str]:
    """The columns before "row": perhaps the time, and perhaps the asset."""
    return header[: max((c for c, name in enumerate(header[:3]) if name == "row"), default=0)]


def _texts(name: str, texts: list[str]) -> pl.Series:
    safe = {text: as_text(text) or None for text in set(texts)}
    return pl.Series(name, [safe[text] for text in texts], pl.String)


def _look_into(path: Path) -> tuple[list[str], bool, bool]:
    """A file's first line in cells, whether more follows, and whether a kill cut the last short."""
    if not path.is_file() or not path.stat().st_size:
        return [], False, False
    with path.open("rb") as file:
        line = file.readline(2**16).decode(errors="replace").splitlines()[0]
        has_rows = bool(file.read(1))
        file.seek(-1, io.SEEK_END)
        return next(csv.reader([line])) or [""], has_rows, file.read() != b"\n"
