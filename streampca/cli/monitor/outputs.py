"""The files of a run. One that cannot be written must not silence the alarms."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from streampca.cli.monitor.scores import Scores
from streampca.cli.table_options import warn
from streampca.cli.table_output import refuse_saved_model
from streampca.core.storage import replacing
from streampca.plant import Fleet, News
from streampca.plant.report import TITLE
from streampca.streams.tables.cells import counted


class Outputs:
    def __init__(
        self, fleet: Fleet, state: Path | None, out: Path | None, report: Path | None
    ) -> None:
        refuse_saved_model("--out", out)
        refuse_saved_model("--report", report)
        if report and not _may_hold_report(report):
            raise ValueError(f"{report} is not a report, so --report will not overwrite it")
        self.state, self.out, self.report = state, out, report
        self._fleet = fleet
        self._scores = out and Scores(out, state, bool(fleet.assets), fleet.group is not None)
        self._failures: dict[Path, str] = {}  # those whose latest write failed, and why
        self._n_lost = 0
        self._why_lost = ""

    def write_scores(self, news: News, time_name: str | None) -> None:
        if self._scores and self.out and news.rows:
            with self._trying(self.out):
                self._scores.write(news, time_name)
            if self.out in self._failures:
                self._n_lost, self._why_lost = (
                    self._n_lost + len(news.rows),
                    self._failures[self.out],
                )

    def save_state(self) -> None:
        if self.state and self._fleet.assets:
            with self._trying(self.state):
                self._fleet.save(self.state)

    def write_report(self, page: Callable[[], str]) -> None:
        if self.report and self._fleet.assets:
            with self._trying(self.report), replacing(self.report) as file:
                file.write(page().encode(errors="replace"))

    def close(self) -> None:
        if self._scores:
            self._scores.close()

    def failures(self) -> list[str]:
        """What is not on disk as it should be."""
        failures = [
            f"{path} could not be written: {why}"
            for path, why in self._failures.items()
            if path != self.out
        ]
        lost = f"{self.out} lacks {counted(self._n_lost, 'row')}: {self._why_lost}"
        return failures + [lost] * bool(self._n_lost)

    @contextmanager
    def _trying(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            why = error.strerror or str(error)
            if path not in self._failures:
                warn(f"{path} cannot be written: {why}; watching goes on")
            self._failures[path] = why
        else:
            self._failures.pop(path, None)


def _may_hold_report(path: Path) -> bool:
    if not path.exists():
        return True
    with path.open("rb") as file:
        start = file.read(1000).lstrip()
    is_ours = start.startswith(b"<!doctype html>") and f"<title>{TITLE}".encode() in start
    return is_ours or not path.stat().st_size
