"""Video files, through PyAV."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from streampca.core.errors import needs

with needs("av", "reading a video file"):
    import av

_GREY, _COLOUR = ("gray", "gray16le"), ("rgb24", "rgb48le")  # in 8 bits, and deeper
# Before version 19, PyAV refuses a file whose tags are not UTF-8, unless it is told not to.
_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)
_WIDEST_PIXEL = 16  # times its height, or the reverse; a file that says more is taken for damaged


def rate_and_length(path: Path, rate: float | None, default: float) -> tuple[float, int | None]:
    """Frames a second, and the number of frames if the file states it. `rate` is the caller's."""
    with _opened(path) as stream:
        if not _is_timed(stream):
            # A rate that is noted in a raw stream is often just the encoder's default.
            return float(rate or stream.codec_context.framerate or default), None
        rate = float(stream.average_rate or stream.guessed_rate or rate or default)
        seconds = (stream.container.duration or 0) / av.time_base
        return rate, stream.frames or round(seconds * rate) or None


def decoded_frames(path: Path, rate: float) -> Generator[tuple[float, np.ndarray], None, None]:
    """Each frame's time, and its pixels: upright, square, and of the first frame's size."""
    first, time = None, -1 / rate
    with _opened(path) as stream:
        is_timed = _is_timed(stream)
        for frame in _decoded(path, stream, rate):
            # AVI keeps only the order of decoding, in which the times shown are out of order.
            stamp = frame.dts if stream.container.format.name == "avi" else frame.pts
            clock = float(stamp * stream.time_base) if is_timed and stamp is not None else None
            if first is None:
                first, start = frame, clock or 0.0
                bands = [band for band in frame.format.components if not band.is_alpha]
                layouts = _GREY if len(bands) == 1 and not frame.format.has_palette else _COLOUR
                # DVDs and many security cameras store oblong pixels.
                aspect = float(stream.sample_aspect_ratio or 1)
                is_sound = 1 / _WIDEST_PIXEL <= aspect <= _WIDEST_PIXEL
                width = max(round(frame.width * aspect), 1) if is_sound else frame.width
            # Some files have no times, and joined recordings begin theirs again.
            if clock is None or clock - start <= time:
                start = (clock or 0.0) - (time + 1 / rate)
            time, layout = (clock or 0.0) - start, layouts[bands[0].bits > 8]
            pixels = frame.to_ndarray(width=width, height=first.height, format=layout)
            yield time, np.rot90(np.atleast_3d(pixels), round(first.rotation / 90))
    if first is None:
        raise ValueError(f"{path}: it holds no frame that can be decoded")


def _is_timed(stream: Any) -> bool:
    """For a raw stream or a run of JPEG pictures, FFmpeg makes up times at 25 frames a second."""
    kind = stream.container.format
    return not (kind.flags & av.format.Flags.no_timestamps.value or kind.name.endswith("_pipe"))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The file's video stream."""
    if not path.is_file():
        raise ValueError(f"{path}: not a regular file")
    try:
        # FFmpeg would take a name with a colon for an address, and follow a playlist's links.
        container = av.open(f"file:{path}", options={"protocol_whitelist": "file"}, **_TAGS)
    except av.error.InvalidDataError:
        raise ValueError(f"{path}: not a video, or cut short before its index") from None
    except av.FFmpegError as error:
        raise ValueError(f"{path}: cannot read the video ({error.strerror})") from None
    with container:
        stream = container.streams.best("video")
        if stream is None or container.format.name == "tty":  # FFmpeg can draw a text file
            raise ValueError(f"{path}: it holds no video")
        if stream.codec_context is None:
            raise ValueError(f"{path}: cut short, or of a kind that PyAV cannot decode")
        yield stream


def _decoded(path: Path, stream: Any, rate: float) -> Iterator[Any]:
    """Every frame that can be decoded; then `ValueError` if the file was cut or damaged."""
    container, n_packets, damaged_at = stream.container, 0, None
    # Of the video, and of all streams; a sound track may run on after the last frame.
    reached, end, longest_gap = 0.0, 0.0, 1 / rate
    try:
        for packet in container.demux():
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None:
                end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index != stream.index:
                continue
            if stamp is not None:
                since_start = float((stamp - (stream.start_time or 0)) * packet.time_base)
                longest_gap = max(longest_gap, since_start - reached)
                reached = max(reached, since_start)
            n_packets += packet.size > 0
            try:
                frames = packet.decode()
                is_damaged = packet.is_corrupt or any(frame.is_corrupt for frame in frames)
            except av.FFmpegError:
                frames, is_damaged = [], True
            if is_damaged and damaged_at is None:
                damaged_at = reached or n_packets / rate
            yield from frames
    except av.FFmpegError:
        damaged_at = reached if damaged_at is None else damaged_at

    # Most cut files just end early, and only the length in their header gives that away.
    if container.format.name in ("matroska,webm", "flv"):
        is_cut = end < (container.duration or 0) / av.time_base - longest_gap
    else:  # dropped frames and trimmed starts are counted too, so the time must also fall short
        # An AVI file counts its length in frames, and FFmpeg shortens its duration if it is cut.
        ticks = stream.frames if container.format.name == "avi" else stream.duration or 0
        is_cut = n_packets < stream.frames and reached < ticks * stream.time_base - 1.5 / rate
    if is_cut:
        raise ValueError(f"{path}: the video is cut short at {reached:.2f} s")
    if damaged_at is not None:
        raise ValueError(f"{path}: the video is cut or damaged at {damaged_at:.2f} s")
