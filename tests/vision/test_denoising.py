import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from benchmarks.denoising import noisy, peers_best, psnr
from streampca.cli import main
from streampca.streams.pictures import Picture, read_picture, write_picture
from streampca.vision import denoise, estimate_noise

GREY, COLOUR = data.camera()[60:316, 100:356], data.astronaut()[60:220, 140:300]


@pytest.mark.parametrize("sigma", [10, 25, 50])
@pytest.mark.parametrize("clean", [GREY, COLOUR], ids=["grey", "colour"])
def test_it_is_a_decibel_above_non_local_means(clean, sigma):
    picture = noisy(clean, sigma)
    assert psnr(clean, denoise(picture)) > peers_best(clean, picture, sigma) + 1


@pytest.mark.parametrize("sigma", [3, 10, 40])
def test_the_noise_is_estimated_in_spite_of_black_borders(sigma):
    picture = np.random.default_rng(0).normal(COLOUR, sigma)
    bordered = np.pad(picture, [(40, 40), (0, 0), (0, 0)], constant_values=picture.min())
    assert estimate_noise(picture) == pytest.approx(sigma, rel=0.15)
    assert estimate_noise(bordered) == pytest.approx(sigma, rel=0.15)


@pytest.mark.parametrize("clean", [GREY, COLOUR, data.page(), data.horse() * np.uint8(255)])
def test_a_clean_picture_is_nearly_unchanged(clean):
    assert np.std(denoise(clean) - clean.astype(float)) < 1.2


@pytest.mark.parametrize("size", [9, 12, 20])
def test_clean_print_is_not_taken_for_noise(size):
    page = Image.new("L", (200, 200), 255)
    for top in range(0, 200, size + 1):
        words = "Pack my box with five dozen liquor jugs, and then some more"[top % 7 :]
        ImageDraw.Draw(page).text((0, top), words, 0, ImageFont.load_default(size))
    assert_array_equal(denoise(page), page)


def test_a_noisy_drawing_is_cleaned_though_half_its_pixels_are_clipped():
    clean = data.horse()[:200, :200] * np.uint8(255)
    picture = noisy(clean, 25)
    assert estimate_noise(picture) == pytest.approx(25, rel=0.25)
    assert psnr(clean, denoise(picture)) > psnr(clean, picture) + 6


def test_depth_scale_and_grey_stored_as_colour_make_no_difference():
    picture = noisy(GREY[:100, :100], 20)
    expected = denoise(picture)
    assert abs(denoise(picture * np.uint16(257)) / 257 - expected).mean() < 0.5
    assert abs((denoise(5 + 1e-6 * picture) - 5) / 1e-6 - expected).mean() < 0.5
    assert_array_equal(denoise(np.dstack([picture] * 3)), np.dstack([expected] * 3))


def test_black_stays_black_though_its_noise_was_clipped():
    clean = np.kron([[0, 128, 255]], np.ones((90, 60)))
    assert abs(denoise(noisy(clean, 30), 30) - clean).mean() < 2.5


@given(st.integers(1, 45), st.integers(1, 45), st.sampled_from([(), (1,), (3,)]))
def test_any_shape_comes_back_and_the_input_is_kept(height, width, channels):
    picture = np.random.default_rng(0).normal(size=(height, width, *channels)).astype("float32")
    picture.flags.writeable = False
    result = denoise(picture, 1)
    assert (result.shape, result.dtype) == (picture.shape, picture.dtype)
    assert np.isfinite(result).all() and (min(height, width) < 24 or result.std() < 0.7)


def test_tiles_leave_no_seam_and_memory_does_not_grow():
    peaks = []
    for width in (512, 1536):
        picture, shares = noisy(np.full((128, width), 128), 20), []
        tracemalloc.start()
        errors = np.std(denoise(picture, progress=shares.append) - 128.0, axis=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert errors[254:258].mean() < 1.5 * errors.mean() < 4 and sum(shares) == pytest.approx(1)
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize(
    ("image", "sigma", "words"),
    [
        (np.zeros(9), None, "has shape"),
        (np.zeros((9, 9, 4)), None, "has shape"),
        (np.full((9, 9), np.nan), None, "missing"),
        (np.ma.masked_equal(np.eye(9), 1), None, "missing"),
        (np.eye(9), -1, "sigma"),
        (np.eye(9), np.nan, "sigma"),
    ],
)
def test_bad_input_is_named(image, sigma, words):
    with pytest.raises(ValueError, match=words):
        denoise(image, sigma)


def test_the_command_keeps_depth_and_alpha(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    deep, alpha = noisy(COLOUR, 20) * np.uint16(257), COLOUR[..., 0] * np.uint16(257)
    write_picture(Path("a.png"), Picture(deep, alpha))
    assert main(["image", "a.png", "--denoise", "--out", "out"]) == 0
    assert [path.name for path in Path("out").iterdir()] == ["a-denoised.png"]
    result = read_picture(Path("out/a-denoised.png"))
    assert_array_equal(result.pixels, denoise(deep))
    assert_array_equal(result.alpha, alpha)
    assert f"sigma {estimate_noise(deep):.4g}" in capsys.readouterr().out


def test_the_commands_sigma_is_in_the_files_units(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture = noisy(GREY[:64, :64], 20) / np.float32(255)
    Image.fromarray(picture).save("a.tif")
    assert main(["image", "a.tif", "--denoise", "--sigma", "0.08", "--out", "."]) == 0
    result = read_picture(Path("a-denoised.png")).pixels
    assert np.corrcoef(result.ravel(), denoise(picture, 0.08).ravel())[0, 1] > 0.99999
    for options in (["--sigma", "1"], ["--denoise", "-k", "3"], ["--denoise", "--sigma", "-1"]):
        assert main(["image", "a.tif", "--out", ".", *options]) == 2
