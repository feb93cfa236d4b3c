import os
import subprocess
import sys
import warnings

import pytest
from PIL import Image

from streampca import cli


def test_no_arguments_list_the_commands(capsys):
    assert cli.main([]) == 0
    listed = capsys.readouterr().out
    assert all(name in listed for name in ("image", "video", "monitor", "fit", "transform", "show"))


def test_a_bad_command_line_gets_one_line(capsys):
    assert cli.main(["image", "--colour"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "--colour" in line


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (ValueError("two\n  lines"), 1, "streampca: error: two lines\n"),
        (
            FileNotFoundError(2, "No such file", "a.csv"),
            1,
            "streampca: error: a.csv: No such file\n",
        ),
        (ValueError("a\x1b[2J.png"), 1, "streampca: error: a\\x1b[2J.png\n"),
        (MemoryError(), 1, "streampca: error: out of memory\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_errors_become_a_line_and_a_status(monkeypatch, capsys, error, status, message):
    def fail(args):
        raise error

    monkeypatch.setattr(cli, "_run", fail)
    assert cli.main(["any"]) == status
    assert capsys.readouterr().err == message


def test_a_warning_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr(cli, "_run", lambda args: warnings.warn("mind", stacklevel=1) or 0)
    with warnings.catch_warnings(action="always"):
        assert cli.main(["any"]) == 0
    assert capsys.readouterr().err == "streampca: warning: mind\n"


def test_a_closed_pipe_ends_quietly_with_the_work_done(tmp_path):
    Image.new("L", (9, 9)).save(tmp_path / "a.png")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "streampca", "image", "a.png", "--out", ".", "--save", "a.npz"]
    # Compile first, or the run could last long enough to print its progress.
    assert cli.main(["image", str(tmp_path / "a.png"), "--out", str(tmp_path)]) == 0
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, cwd=tmp_path, timeout=120)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "a.npz").exists()


def test_starting_loads_no_heavy_library():
    code = "import sys, streampca.cli; print({'numba', 'scipy', 'PIL', 'river'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
