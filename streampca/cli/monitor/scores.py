"""The CSV file of each row's scores."""

import csv
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from streampca.cli.table_output import as_text
from streampca.monitor import Reading
from streampca.plant import News

_ROWS_AT_ONCE = 4096  # as Python objects, a row takes many times the memory of its line
_TELLTALE = ["row", "ready", "score", "limit", "alarm"]


class Scores:
    """A resumed run appends. Any other replaces earlier scores, once it has a row to write."""

    def __init__(self, path: Path, state: Path | None, is_resumed: bool, is_fleet: bool) -> None:
        header, has_rows, self._is_cut = _look_into(path)
        start = next((c for c in range(3) if header[c : c + len(_TELLTALE)] == _TELLTALE), None)
        if header and (start is None or not set(header[start + 1 :]) <= set(Reading._fields)):
            raise ValueError(f"{path} does not hold scores, so --out will not overwrite it")
        if state and not is_resumed and has_rows:
            raise ValueError(
                f"{path} holds earlier scores, but there is no state in {state} to resume from; "
                "check --state, or remove the scores to start afresh"
            )
        self._path, self._is_fleet = path, is_fleet
        self._is_begun = is_resumed and start is not None
        self._fields, self._has_time = list(Reading._fields), False
        if self._is_begun and start is not None:
            if (header[:start][-1:] == ["asset"]) != is_fleet:
                raise ValueError(f"{path} holds the scores of another state; choose another --out")
            self._fields, self._has_time = header[start + 1 :], start > is_fleet
        self._file: io.FileIO | None = None

    def write(self, news: News, time_name: str | None) -> None:
        """Write whole lines, or none. After an error, a later call may well succeed."""
        self._append(b"".join(self._lines(news, time_name)))
        self._is_begun, self._is_cut = True, False

    def _lines(self, news: News, time_name: str | None) -> Iterator[bytes]:
        if not self._is_begun:
            self._has_time = time_name is not None
            carried = [as_text(time_name or "")] * self._has_time + ["asset"] * self._is_fleet
            yield _as_csv([[*carried, "row", *self._fields]])
        elif self._is_cut:
            yield b"\n"
        texts = [news.times] * self._has_time + [news.assets] * self._is_fleet
        columns = [getattr(news.readings, name) for name in self._fields]
        for start in range(0, len(news.rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            safe = {text: as_text(text) for column in texts for text in set(column[part])}
            cells = (map(safe.__getitem__, column[part]) for column in texts)
            numbers = (
                (c[part].astype(int) if c.dtype == bool else c[part]).tolist() for c in columns
            )
            yield _as_csv(zip(*cells, news.rows[part], *numbers, strict=True))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _append(self, data: bytes) -> None:
        self._file = file = self._file or io.FileIO(self._path, "a")
        is_regular = self._path.is_file() and not str(self._path).startswith("/dev/")
        if is_regular and not self._is_begun:
            file.truncate(0)
        size, rest = os.fstat(file.fileno()).st_size, memoryview(data)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            with suppress(OSError):
                file.truncate(size)
            raise


def _as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="replace")


def _look_into(path: Path) -> tuple[list[str], bool, bool]:
    """A file's first line in cells, whether more follows, and whether a kill cut the last short."""
    if not path.is_file() or not path.stat().st_size:
        return [], False, False
    with path.open("rb") as file:
        line = file.readline(2**16).decode(errors="replace").splitlines()[0]
        has_rows = bool(file.read(1))
        file.seek(-1, io.SEEK_END)
        return next(csv.reader([line])) or [""], has_rows, file.read() != b"\n"
