"""Every model, documented command and extra, used once. `.ci/versions` runs this with pytest.

It finds what another release of Python or of a library breaks. The suite in tests/ checks results.
"""

import json
import re
import shlex
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
import typer
from PIL import Image

import streampca as sp
from streampca.cli import app, main
from streampca.cli.compile import use_model
from streampca.streams import open_video

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text("utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}
FRAMES = np.random.default_rng(0).integers(100, 110, (12, 48, 64, 3), dtype=np.uint8)
OUTPUT_OPTIONS = "--out", "--report", "--save", "--sensors-out", "--state"


def code_blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```$", PAGES[page], re.M | re.S))


def commands(page):
    """A page's commands, less those that need another program or run until they are stopped."""
    for line in code_blocks(page, "sh").replace("\\\n", " ").splitlines():
        if line.startswith("streampca ") and not re.search(r"\||://| - |--follow", line):
            yield shlex.split(line.partition(" > ")[0], comments=True)[1:]


def table(words=()):
    """Two days of sensors, with a column for each --label or --group among a command's words."""
    rng, n_rows = np.random.default_rng(0), 2880
    values = rng.normal(size=(n_rows, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(n_rows, 6))
    frame = pd.DataFrame(values.round(4), columns=list("abcdef"))
    frame.insert(0, "time", pd.date_range("2025-03-03", periods=n_rows, freq="min"))
    for option, name in pairwise(words):
        if option in ("--label", "--group"):
            frame[name] = np.resize(["north", "south"], n_rows)
    return frame


def write_input(path, words=()):
    """Make the kind of file that a name promises."""
    path.parent.mkdir(exist_ok=True)
    if path.suffix in (".png", ".jpg", ".tif", ".webp", ".avif"):
        Image.fromarray(FRAMES[0]).save(path)
    elif path.suffix in (".mp4", ".h264"):
        with av.open(str(path), "w") as container:
            stream = container.add_stream("libx264", 10)
            stream.codec_context.height, stream.codec_context.width = FRAMES.shape[1:3]
            for frame in FRAMES:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode(None))
    elif path.suffix == ".parquet":
        table(words).to_parquet(path)
    elif path.suffix == ".xlsx":
        table(words).to_excel(path, index=False)
    elif ".csv" in path.suffixes:
        table(words).to_csv(path, index=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")


@pytest.mark.parametrize("name", sp.MODELS)
def test_a_model(name):
    use_model(name, [{}])


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if any(commands(page))])
def test_a_pages_commands(page):
    for words in commands(page):
        words = [word.replace("*", "a") for word in words]
        if words[0] == "compile":  # the models have had their turn
            words = ["compile", "pca"]
        for before, word in pairwise(words):
            if before not in OUTPUT_OPTIONS and Path(word).suffix and not Path(word).exists():
                write_input(Path(word), words)
        assert main(words) == 0, words


def test_an_answer(capsys):
    """It needs an event's id, so the manual has no line that works on any table."""
    faulty = table()
    faulty.loc[2000:, "a"] += 50
    faulty.to_csv("a.csv", index=False)
    assert main(["monitor", "a.csv", "--state", "a.npz", "--json"]) == 0
    events = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    alarm = [event for event in events if event.get("kind") == "alarm"][-1]
    assert main(["answer", "--state", "a.npz", alarm["id"], "normal"]) == 0


def test_every_command_is_used():
    shown = {"answer"} | {words[0] for page in PAGES for words in commands(page)}
    assert shown == set(typer.main.get_command(app).commands)


@pytest.mark.parametrize("page", ["river.md", "scikit-learn.md", "dask.md", "plots.md"])
def test_an_extras_page(page):
    subprocess.run([sys.executable, "-c", code_blocks(page, "python")], check=True)


def test_the_monitors_metrics():
    write_input(Path("a.csv"))
    assert main(["monitor", "a.csv", "--metrics", "a.prom"]) == 0
    assert "# TYPE streampca_" in Path("a.prom").read_text("utf-8")


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "a.xlsx"])
def test_a_table_format(name):
    write_input(Path(name))
    assert main(["fit", name, "--save", "model.npz"]) == 0
    np.testing.assert_allclose(sp.load("model.npz").mean_, table().iloc[:, 1:].mean())


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp", "a.avif", "a.mp4", "a.h264"])
def test_a_picture_format(name):
    write_input(Path(name))
    assert abs(next(iter(open_video(name))).pixels - FRAMES[0].astype(int)).mean() < 5
