"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

_LOG_EVERY_SECONDS = 10.0


@contextmanager
def progress(total: float | None) -> Iterator[Callable[[str], Callable[[float], None]]]:
    """Gives `begin(label)`, which names the current work and returns `advance(amount)`."""
    on_terminal = sys.stderr.isatty()
    bar = Progress(console=Console(stderr=True), transient=True, disable=not on_terminal)
    task = bar.add_task("", total=total)
    last_line = time.monotonic()

    def begin(label: str) -> Callable[[float], None]:
        def advance(amount: float) -> None:
            nonlocal last_line
            bar.advance(task, amount)
            if not on_terminal and time.monotonic() - last_line >= _LOG_EVERY_SECONDS:
                state = bar.tasks[0]
                done = f"{state.percentage:3.0f}%" if total else f"{state.completed:,.0f} of"
                print(done, label, file=sys.stderr)
                last_line = time.monotonic()

        bar.update(task, description=escape(label))
        return advance

    with bar:
        yield begin
