"""The files of a run. One that cannot be written must not silence the alarms."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from streampca.cli.monitor.csv_files import ScoresFile, SensorsFile
from streampca.cli.table_options import warn
from streampca.cli.table_output import refuse_saved_model
from streampca.core.errors import ModelFileError
from streampca.core.storage import replacing
from streampca.plant import Fleet, Results, metrics, report
from streampca.streams.tables import Table
from streampca.streams.tables.cells import counted

# What the files that are replaced whole are called, and how one of them starts.
_OUR_FILES = {
    "--report": ("a report", rf"\s*<!doctype html>.*<title>{report.TITLE}"),
    "--metrics": ("a file of our metrics", f"# HELP {metrics.PREFIX}"),
}


class Outputs:
    """Writes the files in `paths`, which are given by option."""

    def __init__(self, fleet: Fleet, paths: Mapping[str, Path | None]) -> None:
        self._fleet = fleet
        self.paths = {option: path for option, path in paths.items() if path}
        for option, path in self.paths.items():
            if option != "--state":
                refuse_saved_model(option, path)
            if option in _OUR_FILES:
                _refuse_foreign(option, path)
        self.csv_files = [
            kind(self.paths[kind.option], paths["--state"], fleet)
            for kind in (ScoresFile, SensorsFile)
            if kind.option in self.paths
        ]
        self._failures: dict[Path, str] = {}  # those whose latest write failed, and why
        self._n_lost: Counter[tuple[Path, str]] = Counter()  # rows, by file and cause

    def write_rows(self, results: Results, table: Table) -> None:
        for file in self.csv_files if results.rows else ():
            with self._trying(file.path):
                file.write(results, table)
            if why := self._failures.get(file.path):
                self._n_lost[file.path, why] += len(results.rows)

    def save_state(self) -> bool:
        """Returns whether all that has happened is now in the state file, if there is one."""
        if (path := self.paths.get("--state")) and self._fleet.assets:
            with self._trying(path):
                self._fleet.save(path)
        return path not in self._failures

    def replace(self, option: str, text: Callable[[], str]) -> None:
        if path := self.paths.get(option):
            with self._trying(path), replacing(path) as file:
                file.write(text().encode(errors="replace"))

    def close(self) -> None:
        for file in self.csv_files:
            file.close()

    def failures(self) -> list[str]:
        """What is not on disk as it should be."""
        streamed = {file.path for file in self.csv_files}
        return [
            *(
                f"{p} could not be written: {why}"
                for p, why in self._failures.items()
                if p not in streamed
            ),
            *(f"{p} lacks {counted(n, 'row')}: {why}" for (p, why), n in self._n_lost.items()),
        ]

    @contextmanager
    def _trying(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, ModelFileError) as error:
            why = getattr(error, "strerror", None) or str(error)
            if path not in self._failures:
                warn(f"{path} cannot be written: {why}; watching goes on")
            self._failures[path] = why
        else:
            self._failures.pop(path, None)


def _refuse_foreign(option: str, path: Path) -> None:
    what, start = _OUR_FILES[option]
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if not re.match(start.encode(), file.read(1000), re.DOTALL):
                raise ValueError(f"{path} is not {what}, so {option} will not overwrite it")
