"""`streampca video`, and the readers under it."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import streampca as sp
from benchmarks.camera import scene
from streampca.cli import main
from streampca.streams import open_video
from streampca.vision import BackgroundSubtractor

FRAMES, DISCS = scene(60, (33, 47))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capfd):
    """Runs the command, and gives its status and the lines of its errors."""

    def status_and_errors(arguments):
        status = main(["video", "--out", "out", *arguments.split()])
        lines = capfd.readouterr().err.splitlines()
        return status, [line for line in lines if "% " not in line]  # less a slow run's progress

    return status_and_errors


def put(name, frames=FRAMES, codec="libx264", options=None):
    """A folder, an animation or a video file, at ten frames a second where it holds times."""
    path = Path(name)
    if not path.suffix:
        path.mkdir()
        for number, frame in enumerate(frames):
            Image.fromarray(frame).save(path / f"frame{number}.png")
    elif path.suffix == ".npz":
        np.savez(path, times=np.arange(len(frames)), frames=frames)
    elif path.suffix in (".gif", ".tif"):
        first, *others = map(Image.fromarray, frames)
        first.save(path, save_all=True, append_images=others, duration=100)
    else:
        av = pytest.importorskip("av")
        with av.open(f"file:{name}", "w", options=options) as container:
            stream = container.add_stream(codec, 10, {"crf": "10"} if codec == "libx264" else {})
            stream.height, stream.width = frames.shape[1:]
            stream.pix_fmt = "yuv420p" if codec == "mpeg4" else "yuv444p"
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
            container.mux(stream.encode(None))
    return path


def clip(kind):
    (path,) = Path("out").glob(f"*-{kind}.*")
    return np.array([frame.pixels[..., 0] for frame in open_video(path)])


def table():
    return np.loadtxt(next(Path("out").glob("*.csv")), delimiter=",", skiprows=1, ndmin=2)


def hide_pyav(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "streampca.streams.video_files", raising=False)


@pytest.mark.parametrize(
    "name", ["a", "a.gif", "a.tif", "a.npz", "12:00.mp4", "a.avi", "no-pyav.gif"]
)
def test_a_clip_is_split(run, name, monkeypatch):
    put(name)
    if name.startswith("no-pyav"):
        hide_pyav(monkeypatch)
    assert run(f"{name} --fps 10") == (0, [])
    numbers, times, shares = table().T
    assert_allclose([numbers, 10 * times], [np.arange(60)] * 2, atol=1e-6)
    masks = clip("mask")
    assert_allclose(masks.mean(axis=(1, 2)) / 255, shares, atol=1e-6)
    assert ((masks > 0) != DISCS)[30:].mean() < 0.02
    assert np.abs(clip("background")[-1] - np.median(FRAMES, axis=0)).mean() < 4
    assert np.abs(clip("side-by-side")[:, :33, :47] - FRAMES.astype(int)).mean() < 5


def test_deep_frames_keep_their_small_changes(run):
    put("a", FRAMES.astype("uint16") + 30_000)
    assert run("a") == (0, [])
    assert ((clip("mask") > 0) != DISCS)[30:].mean() < 0.02 and clip("background").std() > 20


def test_a_change_of_colour_alone_is_foreground(run):
    frames = np.repeat(FRAMES[:1, ..., None], 3, axis=3).repeat(60, axis=0)
    frames[..., 2][DISCS] = 0
    put("a", frames)
    assert run("a") == (0, [])
    assert ((clip("mask") > 0) != DISCS)[30:].mean() < 0.005


def test_a_saved_model_goes_on_as_if_the_clips_were_one(run):
    put("whole"), put("a", FRAMES[:40]), put("b", FRAMES[40:]), put("turned", FRAMES[:2].mT)
    for arguments in ("whole -k 2 --save whole.npz", "a -k 2 --save m.npz"):
        assert run(arguments) == (0, [])
    assert run("b --model m.npz --save m.npz") == (0, [])
    assert_array_equal(sp.load("m.npz").components_, sp.load("whole.npz").components_)
    assert run("b --model m.npz -k 3")[0] == 2
    assert "not learned on frames of 33x47" in run("turned --model m.npz")[1][0]
    sp.CRLS(1).save("other.npz")
    assert "a RobustTracker is needed" in run("b --model other.npz")[1][0]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.gif", {}),
        ("a.tif", {}),
        ("a.mkv", {}),
        ("a.avi", {"codec": "mpeg4"}),
        ("a.mp4", {"options": {"movflags": "faststart"}}),
    ],
)
def test_a_cut_file_gets_one_line_and_the_work_is_kept(run, name, options):
    path = put(name, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    status, (line,) = run(f"{name} --save m.npz")
    n_done = len(table())
    assert status == 1 and name in line and f"{n_done} frames" in line and 20 < n_done < 60
    assert len(clip("side-by-side")) == sp.load("m.npz").n_samples_seen_ == n_done


def test_an_interrupt_keeps_the_work(run, monkeypatch):
    def apply(camera, pixels, original=BackgroundSubtractor.apply):
        if getattr(camera.model, "n_samples_seen_", 0) == 10:
            raise KeyboardInterrupt
        return original(camera, pixels)

    monkeypatch.setattr(BackgroundSubtractor, "apply", apply)
    assert run(f"{put('a.gif')} --save m.npz") == (130, [])
    assert len(clip("background")) == len(table()) == sp.load("m.npz").n_samples_seen_ == 10


@pytest.mark.parametrize("name", ["absent.mp4", "empty", "a.gif", "a.mp4", "a.npy", "a.txt"])
def test_an_unreadable_input_gets_one_line_and_writes_nothing(run, name):
    Path("empty").mkdir()
    for junk in ("a.gif", "a.mp4", "a.npy", "a.txt"):
        Path(junk).write_text("no frames here\n" * 99)
    status, (line,) = run(name)
    assert status == 1 and (name in line or "PyAV" in line) and not Path("out").exists()


def test_a_frame_of_another_size_is_named(run):
    Image.new("L", (9, 9)).save(put("a", FRAMES[:5]) / "frame10.png")
    status, (line,) = run("a")
    assert status == 1 and "frame10.png: a frame is 9x9" in line and len(table()) == 5


def test_frames_that_cannot_be_encoded_get_one_line(run):
    pytest.importorskip("av")
    status, (line,) = run(str(put("a.npz", np.zeros((1, 2, 20_000), "uint8"))))
    assert status == 1 and "cannot write the clip" in line


def test_a_missing_extra_is_one_line_with_the_command(run, monkeypatch):
    Path("a.mp4").touch()
    hide_pyav(monkeypatch)
    status, (line,) = run("a.mp4")
    assert status == 1 and line.endswith("pip install av")


def test_only_earlier_results_are_replaced(run):
    put("a", FRAMES[:3])
    assert run("a") == run("a") == (0, [])
    for path in list(Path("out").iterdir()):
        path.write_text("someone's own")
        assert run("a")[0] == 1 and path.read_text() == "someone's own"
        path.unlink()
    for arguments in ("a --out a", "a --save a/frame0.png", "a --save out/a-foreground.csv"):
        assert run(arguments)[0] == 1
    assert len(list(open_video("a"))) == 3 and not list(Path("out").iterdir())


def test_an_earlier_result_is_not_replaced_while_it_is_the_input(run):
    assert run(str(put("a", FRAMES[:3]))) == (0, [])
    (result,) = Path("out").glob("a-mask.*")
    Path(f"a{result.suffix}").hardlink_to(result)
    assert "is an input" in run(f"a{result.suffix}")[1][0]


def test_a_gifs_own_times_and_later_colours_are_read():
    frames = [Image.new("RGB", (4, 4), colour) for colour in ("black", "red", "blue")]
    frames[0].save("a.gif", save_all=True, append_images=frames[1:], duration=[100, 500, 20])
    times, pixels = zip(*open_video("a.gif"), strict=True)
    assert_allclose(times, [0, 0.1, 0.6])
    assert_array_equal(pixels, frames)


def test_a_phones_video_is_read_upright():
    path = put("a.mp4", FRAMES[:2])
    stored, content = next(iter(open_video(path))).pixels, path.read_bytes()
    at = content.index(b"tkhd") + 44  # the display matrix, here for a quarter turn clockwise
    turn = np.array([0, 65536, 0, -65536, 0], ">i4").tobytes()
    path.write_bytes(content[:at] + turn + content[at + len(turn) :])
    assert_array_equal(next(iter(open_video(path))).pixels, np.rot90(stored, -1))
