"""Clips that are written a frame at a time: MP4 through PyAV, or GIF where that is missing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image

# It is written into each clip, so that a later run can tell which files it may replace.
SIGNATURE = "Written by streampca video"
_TICKS = 90_000  # a second, as is usual in MPEG
_QUALITY = {"crf": "20", "preset": "veryfast", "tune": "zerolatency"}  # the last holds no frames
_LOSSLESS = {"qp": "0", "preset": "ultrafast", "tune": "zerolatency"}

Write = Callable[[float, np.ndarray], None]  # takes a time, and 8-bit grey or RGB pixels


def clip_suffix() -> str:
    try:
        import av
    except ImportError:
        return ".gif"
    return ".mp4" if "libx264" in av.codecs_available else ".gif"


def open_clip(path: Path, rate: float, is_exact: bool = False) -> AbstractContextManager[Write]:
    """However the block ends, the file is a whole clip. An exact one keeps black and white."""
    return _gif(path, rate) if path.suffix == ".gif" else _mp4(path, rate, is_exact)


@contextmanager
def _mp4(path: Path, rate: float, is_exact: bool) -> Iterator[Write]:
    import av

    last, tick, average_rate = -1, Fraction(1, _TICKS), Fraction(rate).limit_denominator(1001)

    def write(time: float, pixels: np.ndarray) -> None:
        nonlocal last
        if last < 0:
            stream.height, stream.width = pixels.shape[:2]
            # Every player knows 4:2:0, but it needs even sides.
            stream.pix_fmt = "yuv444p" if stream.height % 2 or stream.width % 2 else "yuv420p"
        layout = "gray" if pixels.ndim == 2 else "rgb24"
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout)
        frame = frame.reformat(format=stream.pix_fmt, dst_color_range="MPEG")
        frame.time_base = tick
        frame.pts = last = max(round(time * _TICKS), last + 1)
        container.mux(stream.encode(frame))

    try:
        with path.open("wb") as file, av.open(file, "w", "mp4") as container:
            container.metadata["comment"], options = SIGNATURE, _LOSSLESS if is_exact else _QUALITY
            stream: Any = container.add_stream("libx264", average_rate, options)
            stream.codec_context.time_base = tick
            try:
                yield write
            finally:
                if last >= 0:
                    container.mux(stream.encode(None))
    except av.FFmpegError as error:
        raise OSError(f"{path}: cannot write the clip ({error.strerror})") from None


@contextmanager
def _gif(path: Path, rate: float) -> Iterator[Write]:
    """Pillow's `save` would hold all frames in memory."""
    with path.open("wb") as file:

        def write(time: float, pixels: np.ndarray) -> None:
            image = Image.fromarray(pixels)
            if image.mode == "RGB":
                image = image.quantize(method=Image.Quantize.FASTOCTREE)
            header = GifImagePlugin.getheader(image, info={"loop": 0, "comment": SIGNATURE})[0]
            if not file.tell():
                file.writelines(header)
            duration = min(max(1000 / rate, 20), 60_000)  # viewers slow down shorter ones
            file.writelines(
                GifImagePlugin.getdata(image, duration=duration, include_color_table=True)
            )

        try:
            yield write
        finally:
            file.write(b";")
