"""The `streampca` command: its subcommands, and the one place where errors become messages.

A command reports a bad file or option by raising `ValueError`, `TypeError` or `OSError`. It imports
models inside its function, so that `--help` and a mistyped option do not wait for numba.
"""

import os
import sys
import warnings
from collections.abc import Callable, Sequence

import typer

from streampca.cli import fit, picture_commands, show, transform
from streampca.cli.compile import compile_kernels
from streampca.cli.monitor import command as monitor_command

app = typer.Typer(
    help="Learn subspaces from images, videos, tables and sensor streams as they arrive.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "image": picture_commands.image,
    "video": picture_commands.video,
    "monitor": monitor_command.monitor,
    "events": monitor_command.events,
    "answer": monitor_command.answer,
    "set": monitor_command.set_options,
    "fit": fit.fit,
    "transform": transform.transform,
    "show": show.show,
    "compile": compile_kernels,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)


def main(args: Sequence[str] | None = None) -> int:
    """Run a command line (by default the process's own) and return its exit status.

    The status is 0 for success or a closed pipe, 1 for a bad file, 2 for a bad option and 130 for
    an interrupt. A failure prints one line on standard error.
    """
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _report("warning", str(message))
            status = _run(list(sys.argv[1:] if args is None else args) or ["--help"])
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has seen enough. Python flushes once more on exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except typer.TyperException as error:
        _report("error", error.format_message())
        return error.exit_code
    except (OSError, EOFError, ValueError, TypeError, MemoryError, ImportError) as error:
        _report("error", _describe(error))
        return 1


def _run(args: list[str]) -> int:
    # Calling `app` itself would frame errors in boxes and take a file's early end for an abort.
    command = typer.main.get_command(app)
    try:
        with command.make_context("streampca", args) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    return 0


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or ("out of memory" if isinstance(error, MemoryError) else repr(error))


def _report(kind: str, message: str) -> None:
    line = " ".join(part.strip() for part in message.splitlines())
    # A file's name may hold control characters, which a terminal would obey.
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    print(f"streampca: {kind}: {line}", file=sys.stderr)
