"""The CSV file of each row's scores."""

import csv
import io
from pathlib import Path

from streampca.cli.table_output import as_text
from streampca.monitor import Reading

_FIELDS = ["row", *Reading._fields]


class Scores:
    """A resumed run appends. Any other replaces the file, but not before it has a row to write."""

    def __init__(
        self, path: Path, time_name: str | None, state: Path | None, is_resumed: bool
    ) -> None:
        header, has_rows, is_cut = _look_into(path)
        holds_scores = header[-len(_FIELDS) :] == _FIELDS
        if is_resumed and header and not holds_scores:
            raise ValueError(f"{path} does not hold scores to append to; choose another --out")
        if state and not is_resumed and holds_scores and has_rows:
            raise ValueError(
                f"{path} holds earlier scores, but there is no state in {state} to resume from; "
                "check --state, or remove the scores to start afresh"
            )
        self._is_begun = is_resumed and holds_scores
        self._is_stale = bool(header) and not self._is_begun
        self._header = [as_text(time_name), *_FIELDS] if time_name else _FIELDS
        self._has_time = (header if self._is_begun else self._header) != _FIELDS
        self._file = path.open("a", encoding="utf-8", errors="replace", newline="")
        self._writer = csv.writer(self._file, lineterminator="\n")
        if self._is_begun and is_cut:
            self._file.write("\n")

    def write(self, row: int, time: str, reading: Reading, flush: bool) -> None:
        if not self._is_begun:
            if self._is_stale:
                self._file.truncate(0)
            self._writer.writerow(self._header)
            self._is_begun = True
        fields = [int(field) if isinstance(field, bool) else field for field in reading]
        self._writer.writerow([as_text(time), row, *fields] if self._has_time else [row, *fields])
        if flush:
            self.flush()

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _look_into(path: Path) -> tuple[list[str], bool, bool]:
    """A file's first line in parts, whether more follows, and whether a kill cut the last short."""
    if not path.is_file() or not path.stat().st_size:
        return [], False, False
    with path.open("rb") as file:
        header = file.readline(2**16).decode(errors="replace").strip().split(",")
        has_rows = bool(file.read(1))
        file.seek(-1, io.SEEK_END)
        return header, has_rows, file.read() != b"\n"
