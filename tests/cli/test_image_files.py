import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from streampca.streams.pictures import Picture, read_picture, write_picture


def noise(*shape, dtype="uint8"):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape).astype(dtype)


def all_channels(picture):
    return picture.pixels if picture.alpha is None else np.dstack([picture.pixels, picture.alpha])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("byteorder", "<>")
def test_a_rotated_tiff_is_read_upright_with_every_bit(
    tmp_path, dtype, channels, compression, byteorder
):
    pixels = noise(20, 30, channels, dtype=dtype)
    tifffile.imwrite(
        tmp_path / "a.tif",
        pixels.squeeze(),
        compression=compression,
        byteorder=byteorder,
        rowsperstrip=7,
        extratags=[(274, "H", 1, 6)],
    )
    picture = read_picture(tmp_path / "a.tif")
    np.testing.assert_array_equal(all_channels(picture), np.rot90(pixels, -1), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_a_png_keeps_its_pixels_alpha_and_profile(tmp_path, dtype, channels, has_alpha):
    alpha = noise(20, 30, dtype=dtype)[::-1] if has_alpha else None
    written = Picture(noise(20, 30, channels, dtype=dtype), alpha, b"a colour profile")
    write_picture(tmp_path / "a.png", written)
    picture = read_picture(tmp_path / "a.png")
    np.testing.assert_array_equal(all_channels(picture), all_channels(written), strict=True)
    assert picture.profile == written.profile


def test_a_rotated_jpeg_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[274] = 8
    Image.fromarray(noise(20, 30, 3)).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as stored:
        np.testing.assert_array_equal(read_picture(tmp_path / "a.jpg").pixels, np.rot90(stored))


def test_a_palette_gives_its_colours_and_its_transparency(tmp_path):
    indices, palette = noise(9, 9) % 4, noise(4, 3)
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    image.save(tmp_path / "a.png", transparency=2)
    picture = read_picture(tmp_path / "a.png")
    np.testing.assert_array_equal(picture.pixels, palette[indices])
    np.testing.assert_array_equal(picture.alpha, 255 * (indices != 2))


@pytest.mark.parametrize(("mode", "channels"), [("1", 1), ("P", 1), ("CMYK", 3)])
def test_other_modes_become_grey_or_rgb(tmp_path, mode, channels):
    pixels = noise(9, 9) // 128 * 255
    Image.fromarray(pixels).convert(mode).save(tmp_path / "a.tif")
    expected = np.dstack([pixels] * channels)
    np.testing.assert_array_equal(read_picture(tmp_path / "a.tif").pixels, expected)


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16", "int32"])
def test_signed_and_float_pixels_are_stretched_over_16_bits(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[-10, 0, 40]], dtype))
    assert read_picture(tmp_path / "a.tif").pixels.ravel().tolist() == [0, 13107, 65535]


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (noise(3, 9, 9, dtype="uint16"), {"planarconfig": "separate", "photometric": "rgb"}),
        (noise(9, 9, dtype="uint16"), {"photometric": "miniswhite"}),
        (noise(9, 9, dtype="uint32"), {}),
        (noise(9, 9, 4, dtype="uint16"), {"extrasamples": ["assocalpha"]}),
        (np.ones((9, 9), "float32"), {"compression": "zlib", "byteorder": ">"}),
        (np.full((9, 9), np.nan, "float32"), {}),
    ],
)
def test_a_tiff_that_would_be_misread_is_refused(tmp_path, pixels, options):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    with pytest.raises(ValueError, match=r"a\.tif.*(not supported|NaN)"):
        read_picture(tmp_path / "a.tif")


@pytest.mark.parametrize("kind", ["P2", "P3", "P5", "P6"])
@pytest.mark.parametrize("peak", [1023, 65535])
def test_a_deep_ppm_is_read_in_full(tmp_path, kind, peak):
    pixels = noise(5, 7, 3 if kind in ("P3", "P6") else 1, dtype="uint16") & peak
    is_text = kind in ("P2", "P3")
    body = " ".join(map(str, pixels.flat)).encode() if is_text else pixels.astype(">u2").tobytes()
    (tmp_path / "a.ppm").write_bytes(f"{kind}\n# a comment\n7 5\n{peak}\n".encode() + body)
    expected = np.rint(pixels / peak * 65535).astype("uint16")
    np.testing.assert_array_equal(read_picture(tmp_path / "a.ppm").pixels, expected, strict=True)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("byteorder", "<>")
def test_deep_cmyk_is_read_in_full(tmp_path, compression, byteorder):
    inks, path = noise(9, 9, 4, dtype="uint16"), tmp_path / "a.tif"
    tifffile.imwrite(
        path, inks, photometric="separated", compression=compression, byteorder=byteorder
    )
    expected = np.rint((65535 - inks[..., :3]) * (1 - inks[..., 3:] / 65535)).astype("uint16")
    np.testing.assert_array_equal(read_picture(path).pixels, expected, strict=True)


@pytest.mark.parametrize(
    ("suffix", "marker", "offset", "deep"),
    [("sgi", b"\x01\xda", 3, 2), ("jp2", b"\xff\x4f\xff\x51", 42, 15)],
)
def test_other_deep_colour_is_refused(tmp_path, suffix, marker, offset, deep):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(noise(40, 40, 3)).save(path)
    np.testing.assert_array_equal(read_picture(path).pixels, noise(40, 40, 3))
    content = bytearray(path.read_bytes())
    content[content.index(marker) + offset] = deep
    path.write_bytes(content)
    with pytest.raises(ValueError, match="more than 8 bits a channel is not supported"):
        read_picture(path)


def test_further_pages_are_mentioned(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(5, 9, 9))
    with pytest.warns(UserWarning, match="first of 5 pages"):
        assert read_picture(tmp_path / "a.tif").pixels.shape == (9, 9, 1)


def test_too_many_pixels_are_refused_with_the_limit(tmp_path, monkeypatch):
    Image.fromarray(noise(50, 50)).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(ValueError, match="limit of 2,000 pixels"):
        read_picture(tmp_path / "a.png")


@given(suffix=st.sampled_from(["png", "jpg", "tif"]), kept=st.floats(0, 0.9))
def test_a_file_cut_short_is_refused_by_name(tmp_path_factory, suffix, kept):
    path = tmp_path_factory.mktemp("cut") / f"a.{suffix}"
    Image.fromarray(noise(40, 40, 3)).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"a.{suffix}: "):
        read_picture(path)
