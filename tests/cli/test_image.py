import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import data
from skimage.metrics import peak_signal_noise_ratio
from sklearn.decomposition import PCA

import streampca as sp
from streampca.cli import image as image_run
from streampca.cli import main
from streampca.cli import progress as image_progress
from streampca.streams import image_from_windows, image_windows
from streampca.streams.pictures import read_picture

GREY = data.camera()[100:260, 180:340]
COLOUR = data.astronaut()[40:200, 140:300]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put("grey.png", GREY)
    put("colour.png", COLOUR)


@pytest.fixture
def run(capfd):
    """Runs the command, and gives each image's two printed PSNRs by name."""

    def scores(arguments):
        status = main(["image", "--out", "out", *arguments.split()])
        printed = capfd.readouterr()
        assert (status, printed.err) == (0, "")
        rows = re.findall(r"^(\S+) +\d+x\d+ +(\S+) dB +(\S+) dB$", printed.out, re.MULTILINE)
        return {name: (float(ours), float(exact)) for name, ours, exact in rows}

    return scores


def put(name, pixels):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(name)


def rebuilt(stem):
    with Image.open(f"out/{stem}-reconstruction.png") as image:
        return np.asarray(image)


def batch_psnr(pixels, k, size=8, stride=None):
    windows = np.vstack(list(image_windows(pixels, size, stride)))
    pca = PCA(k, svd_solver="full")
    fitted = pca.inverse_transform(pca.fit_transform(windows))
    image = image_from_windows(fitted, pixels.shape, size, stride, dtype=pixels.dtype)
    return peak_signal_noise_ratio(pixels, image)


@pytest.mark.parametrize("method", ["crls", "pca", "psa", "brockett"])
def test_each_method_comes_close_to_exact_pca_on_a_photograph(run, method):
    put("camera.png", data.camera())
    ours, exact = run(f"camera.png --method {method} --save model.npz")["camera"]
    assert ours == pytest.approx(
        peak_signal_noise_ratio(data.camera(), rebuilt("camera")), abs=0.006
    )
    assert exact == pytest.approx(batch_psnr(data.camera(), 16), abs=0.006)
    assert exact - ours < 0.3
    model = sp.load("model.npz")
    assert (type(model).__name__.lower(), model.n_samples_seen_) == (method, 64 * 64)
    written = {path.name for path in Path("out").iterdir()}
    assert written == {"camera-reconstruction.png", "camera-sheet.png", "components.png"}


@pytest.mark.parametrize(("size", "stride"), [(7, 3), (32, 32)])
def test_the_exact_figure_is_batch_pca_for_other_windows(run, size, stride):
    _, exact = run(f"colour.png -k 5 --window {size} --stride {stride}")["colour"]
    assert exact == pytest.approx(batch_psnr(COLOUR, 5, size, stride), abs=0.006)


def test_exact_pca_is_left_out_where_it_is_too_large(monkeypatch, capsys):
    monkeypatch.setattr(image_run, "_LARGEST_EXACT", 50)
    assert main(["image", "grey.png", "--out", "out"]) == 0
    assert "too large" in capsys.readouterr().out


def test_rates_restart_between_images(run):
    put("brick.png", data.brick()[:160, :160])
    run("grey.png brick.png --save model.npz")
    expected = sp.CRLS(16)
    expected.learn_many(np.vstack(list(image_windows(GREY))))
    expected.restart_rates()
    expected.learn_many(np.vstack(list(image_windows(data.brick()[:160, :160]))))
    np.testing.assert_allclose(abs(sp.load("model.npz").components_), abs(expected.components_))


def test_a_stride_beyond_the_window_learns_less_and_rebuilds_everything(run):
    ours, exact = run("grey.png -k 4 --stride 12 --save model.npz")["grey"]
    assert sp.load("model.npz").n_samples_seen_ == 14 * 14
    assert exact - ours < 1


def test_a_saved_model_brings_its_window_and_learns_nothing(run):
    learned = run("grey.png --window 6 -k 9 --save out/model.npz")
    assert run("grey.png --model out/model.npz --save copy.npz") == learned
    assert sp.load("copy.npz").n_samples_seen_ == sp.load("out/model.npz").n_samples_seen_
    assert run("grey.png --model copy.npz -k 2")["grey"][0] < learned["grey"][0] - 3


def test_a_model_from_python_is_applied_with_its_own_scaling(run):
    model = sp.PCA(6, standardize=True, whiten=True)
    model.learn_many(np.vstack(list(image_windows(data.grass()))))
    model.save("grass.npz")
    run("colour.png --model grass.npz")
    for channel in range(3):  # the model is grey
        windows = image_windows(COLOUR[..., channel])
        fitted = (model.inverse_transform_many(model.transform_many(batch)) for batch in windows)
        expected = image_from_windows(fitted, GREY.shape, dtype="uint8")
        np.testing.assert_array_equal(rebuilt("colour")[..., channel], expected)


def test_grey_and_colour_may_be_mixed(run):
    scores = run("grey.png colour.png --method pca")
    assert (rebuilt("grey").shape, rebuilt("colour").shape) == (GREY.shape, COLOUR.shape)
    assert scores["grey"] == pytest.approx([batch_psnr(GREY, 16)] * 2, abs=0.006)


def test_depth_changes_nothing_but_the_depth(run):
    tifffile.imwrite("deep.tif", COLOUR.astype(np.uint16) * 257)
    assert run("deep.tif")["deep"] == pytest.approx(run("colour.png")["colour"], abs=0.05)
    deep = read_picture(Path("out/deep-reconstruction.png")).pixels
    assert np.abs(deep / 257 - rebuilt("colour")).max() < 0.51


def test_alpha_is_carried_over(run):
    put("cutout.png", np.dstack([COLOUR, GREY]))
    assert run("cutout.png")["cutout"] == run("colour.png")["colour"]
    np.testing.assert_array_equal(rebuilt("cutout")[..., 3], GREY)


@pytest.mark.parametrize("pixels", [GREY[:1, :1], COLOUR[:3, :5], GREY[:2, :40], 0 * GREY])
def test_tiny_and_blank_images_come_back_exactly(run, pixels):
    put("small.png", pixels)
    assert run("small.png") == {"small": (np.inf, np.inf)}
    np.testing.assert_array_equal(rebuilt("small"), pixels)


def test_the_sheet_of_a_large_image_stays_small(run):
    put("long.png", np.tile(GREY[:40], (1, 30)))
    run("long.png -k 2")
    assert rebuilt("long").shape == (40, 4800)
    with Image.open("out/long-sheet.png") as sheet:
        assert sheet.width < 1100


def test_repeated_stems_get_their_own_files(run):
    for name, height in (("a/x.png", 10), ("b/X.tif", 11), ("x-2.png", 12)):
        put(name, GREY[:height])
    scores = run("a/x.png b/X.tif x-2.png")
    assert {stem: len(rebuilt(stem)) for stem in scores} == {"x": 10, "X-3": 11, "x-2": 12}


def test_long_work_shows_progress_in_a_log(monkeypatch, capsys):
    monkeypatch.setattr(image_progress, "_LOG_EVERY_SECONDS", 0)
    main(["image", "grey.png", "--out", "out"])
    assert capsys.readouterr().err.splitlines()[-1] == "100% grey.png"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("grey.png absent.png", 1, "absent.png: No such file"),
        ("grey.png notes.txt", 1, "notes.txt: not an image"),
        ("grey.png cut.tif", 1, "cut.tif: cannot read"),
        ("old", 1, "old: not a regular file"),
        ("grey.png --out notes.txt", 1, "needs a folder"),
        ("old/components.png --out old", 1, "would be overwritten"),
        ("grey.png --out old", 1, "would be overwritten"),
        ("--save grey.png colour.png", 1, "not a saved model"),
        ("grey.png --save out/components.png", 1, "pictures need"),
        ("grey.png --save out", 1, "pictures need"),
        ("grey.png --model notes.txt", 1, "not a streampca model"),
        ("grey.png --model table.npz", 1, "no square window"),
        ("grey.png --model factors.npz", 1, "cannot rebuild images"),
        ("grey.png --model model.npz --window 8", 2, "4x4 grey windows"),
        ("grey.png --model model.npz -k 3", 2, "has 2 components"),
        ("grey.png --model model.npz --method psa", 2, "learns nothing"),
        ("grey.png -k 65", 2, "at most 64"),
        ("grey.png -k 0", 2, "-k"),
        ("grey.png --window 100000", 2, "--window"),
        ("grey.png --stride 0", 2, "--stride"),
        ("grey.png --method oja", 2, "brockett"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(capfd, arguments, status, message):
    Path("notes.txt").write_text("not a picture")
    put("old/components.png", GREY)
    Path("old/grey-sheet.png").hardlink_to("grey.png")
    tifffile.imwrite("cut.tif", GREY, compression="zlib")
    Path("cut.tif").write_bytes(Path("cut.tif").read_bytes()[:-1000])
    for name, model, width in (
        ("model", sp.PCA(2), 16),
        ("table", sp.PCA(2), 5),
        ("factors", sp.FactorAnalysis(2), 16),
    ):
        model.learn_many(GREY[:, :width])
        model.save(f"{name}.npz")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = contents()
    assert main(["image", "--out", "out", *arguments.split()]) == status
    printed = capfd.readouterr()
    (line,) = printed.err.splitlines()
    assert line.startswith("streampca: error: ") and message in line
    assert not printed.out and contents() == before
