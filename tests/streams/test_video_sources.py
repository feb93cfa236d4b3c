"""Videos are read as their files mean them: in time, in shape, and page by page."""

from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from streampca.streams import open_video

STACK = np.random.default_rng(0).integers(4000, size=(5, 3, 6, 8)).astype("uint16")


def encoded(path, codec="libx264", aspect=None, title=None):
    """Six frames at 15 a second, each 32 x 48 with a white square of 16 pixels."""
    pixels = np.zeros((32, 48), "uint8")
    pixels[8:24, 16:32] = 255
    with av.open(str(path), "w") as container:
        container.metadata["title"] = title or ""
        stream = container.add_stream(codec, 15)
        stream.height, stream.width = pixels.shape
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for _ in range(6):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize(
    ("name", "codec", "asked", "rate"),
    [
        ("a.h264", "libx264", 10, 10),
        ("a.h264", "libx264", None, 15),
        ("a.mjpeg", "mjpeg", 10, 10),
        ("a.mjpeg", "mjpeg", None, 25),
        ("a.mp4", "libx264", 10, 15),
    ],
)
def test_the_callers_rate_times_a_raw_stream(tmp_path, name, codec, asked, rate):
    video = open_video(encoded(tmp_path / name, codec), asked)
    assert video.rate == rate
    assert_allclose([frame.time for frame in video], np.arange(6) / rate, atol=1e-9)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.h264"])
@pytest.mark.parametrize("aspect", [Fraction(2), Fraction(3, 4)])
def test_oblong_pixels_are_made_square(tmp_path, name, aspect):
    pixels = next(iter(open_video(encoded(tmp_path / name, aspect=aspect)))).pixels
    assert pixels.shape[:2] == (32, 48 * aspect)
    assert (pixels[16, :, 0] > 127).sum() == 16 * aspect


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    path = encoded(tmp_path / "a.avi", title="Caf? de Paris")
    path.write_bytes(path.read_bytes().replace(b"Caf?", b"Caf\xe9"))
    assert len(list(open_video(path))) == 6


@pytest.mark.parametrize(
    "layout", [{}, {"truncate": True, "byteorder": ">"}, {"compression": "zlib"}]
)
@pytest.mark.parametrize("channels", [1, 2, 3])
def test_an_imagej_stack_follows_its_description(tmp_path, channels, layout):
    metadata = {"axes": "TCYX", "finterval": 40, "tunit": "msec"}
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, STACK[:, :channels], imagej=True, metadata=metadata, **layout)
    video = open_video(path, 10)
    times, frames = map(np.array, zip(*video, strict=True))
    assert video.n_frames == 5 and frames.shape[3] == (1 if channels == 1 else 3)
    assert_allclose(times, 0.04 * np.arange(5))
    assert_array_equal(frames[..., :channels], np.moveaxis(STACK[:, :channels], 1, 3))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("truncate", [False, True])
def test_a_cut_imagej_stack_gives_its_whole_frames_and_then_an_error(tmp_path, truncate):
    path, frames = tmp_path / "a.tif", []
    tifffile.imwrite(path, STACK[:, 0], imagej=True, metadata={"axes": "TYX"}, truncate=truncate)
    content = path.read_bytes()
    path.write_bytes(content[: content.index(STACK[3, 0].tobytes()) + 10])
    with pytest.raises(ValueError, match=r"a\.tif"):
        frames.extend(frame.pixels[..., 0] for frame in open_video(path))
    assert_array_equal(frames, STACK[:3, 0])


def test_slices_are_not_taken_for_frames(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK, imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(ValueError, match="each frame has 3 slices"):
        open_video(tmp_path / "a.tif")


def test_more_channels_than_a_frame_can_show_are_refused(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", STACK.swapaxes(0, 1), imagej=True, metadata={"axes": "TCYX"}
    )
    with pytest.raises(ValueError, match="each frame has 5 channels"):
        open_video(tmp_path / "a.tif")


@pytest.mark.parametrize(("asked", "rate"), [(None, 7), (10, 10)])
def test_a_colour_stack_has_its_playback_rate_unless_the_caller_gives_one(tmp_path, asked, rate):
    frames = np.moveaxis(STACK, 1, 3).astype("uint8")
    tifffile.imwrite(tmp_path / "a.tif", frames, imagej=True, metadata={"axes": "TYXS", "fps": 7})
    video = open_video(tmp_path / "a.tif", asked)
    assert video.rate == rate
    assert_array_equal([frame.pixels for frame in video], frames)


def test_a_stacks_values_are_read_and_not_its_display_colours(tmp_path):
    frames, colours = STACK[:, 0].astype("uint8"), np.resize(STACK * 16, (3, 256))
    tifffile.imwrite(
        tmp_path / "a.tif", frames, imagej=True, colormap=colours, metadata={"axes": "ZYX"}
    )
    assert_array_equal([frame.pixels[..., 0] for frame in open_video(tmp_path / "a.tif")], frames)
