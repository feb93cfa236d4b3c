"""The work of `streampca video`, from frames to clips and a table."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import typer
from PIL import GifImagePlugin, Image

import streampca
from streampca.cli.picture_outputs import check_outputs
from streampca.cli.progress import progress
from streampca.cli.table_output import counted, prepare_stdout
from streampca.streams.pictures import quiet_decoders
from streampca.streams.video import Video, open_video
from streampca.tracking.robust import RobustTracker
from streampca.vision import BackgroundSubtractor

_CLIPS = "background", "mask", "side-by-side"
_HEADER = "frame,time,foreground_share\n"
_SIGNED_BYTES = 4096  # a GIF's signature is this near its start, and an MP4's its end
_WIDEST_PANEL = 640  # three of them fill an HD screen
# It is written into each clip, so that a later run can tell which files it may replace.
_SIGNATURE = "Written by streampca video"
_TICKS = 90_000  # a second, as is usual in MPEG
_QUALITY = {"crf": "20", "preset": "veryfast", "tune": "zerolatency"}  # the last holds no frames
_LOSSLESS = {"qp": "0", "preset": "ultrafast", "tune": "zerolatency"}
_Write = Callable[[float, np.ndarray], None]  # takes a time, and 8-bit grey or RGB pixels


def run(
    source: Path, out: Path, k: int | None, fps: float | None, model: Path | None, save: Path | None
) -> None:
    with quiet_decoders():
        video = open_video(source, fps)
    *clips, table_file = _planned_outputs(source, out)
    check_outputs(out, [*clips, table_file], [*video.files, model], save)
    camera, n_done, foreground = BackgroundSubtractor(_tracker(model, k)), 0, 0.0
    with closing(_learned(video, camera)) as frames, progress(video.n_frames) as begin:
        advance = begin(source.name)
        # Nothing is written, so no earlier result is lost, until the first frame is learned.
        first = next(frames)
        shades = _range(first[1])
        for path in filter(None, [table_file, save]):
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with table_file.open("w", buffering=1, newline="") as table, ExitStack() as stack:
                clip = _gif if clips[0].suffix == ".gif" else _mp4
                opened = (clip(path, video.rate, is_exact=path is clips[1]) for path in clips)
                write_background, write_mask, write_panels = map(stack.enter_context, opened)
                table.write(_HEADER)
                for time, pixels, mask in chain([first], frames):
                    background = _in_8_bits(camera.background(pixels), *shades)
                    panels = _in_8_bits(pixels, *shades), background, mask * np.uint8(255)
                    write_background(time, background)
                    write_mask(time, panels[2])
                    write_panels(time, _side_by_side(panels))
                    table.write(f"{n_done},{time:.6f},{(share := mask.mean()):.6g}\n")
                    n_done, foreground = n_done + 1, foreground + share
                    advance(1)
        except ValueError as error:
            kept = f"the results of {counted(n_done, 'frame')} are in {out}"
            raise ValueError(f"{error}; {kept}") from None
        finally:
            if save and n_done:
                camera.model.save(save)
    prepare_stdout()
    height, width = mask.shape
    print(f"{counted(n_done, 'frame')} of {width}x{height}, {foreground / n_done:.1%} foreground")
    print(f"Start with {clips[-1].resolve()}")


def _planned_outputs(source: Path, out: Path) -> list[Path]:
    """The clips and the table, once it is sure that they replace only those of an earlier run."""
    if out.is_dir() and out.samefile(source):
        raise ValueError(f"{out} holds the input's frames; choose another --out")
    name = source.resolve().name if source.is_dir() else source.stem
    endings = [*(kind + _clip_suffix() for kind in _CLIPS), "foreground.csv"]
    outputs = [out / f"{name}-{ending}" for ending in endings]
    for path in outputs:
        if (path.exists() or path.is_symlink()) and not (path.is_file() and _is_ours(path)):
            raise ValueError(f"{path} is no result of this command; choose another --out")
    return outputs


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_SIGNED_BYTES)
        file.seek(max(path.stat().st_size - _SIGNED_BYTES, 0))
        ends = start + file.read()
    return not ends or start.startswith(_HEADER.encode()) or _SIGNATURE.encode() in ends


def _tracker(path: Path | None, k: int | None) -> RobustTracker | None:
    if path is None:
        return RobustTracker(k, dtype="float32") if k else None
    model = streampca.load(path)
    if not isinstance(model, RobustTracker):
        raise ValueError(f"{path} holds a {type(model).__name__}, and a RobustTracker is needed")
    if k and k != model.n_components:
        components = counted(model.n_components, "component")
        raise typer.BadParameter(f"{path} has {components}", param_hint="-k")
    return model


def _learned(
    video: Video, camera: BackgroundSubtractor
) -> Generator[tuple[float, np.ndarray, np.ndarray], None, None]:
    """Each frame's time, its pixels in the model's channels, and its mask."""
    with closing(iter(video)) as frames:
        while True:
            with quiet_decoders():
                frame = next(frames, None)
            if frame is None:
                return
            pixels = np.ascontiguousarray(camera.conformed(frame.pixels))
            yield frame.time, pixels, camera.apply(pixels)


def _range(first: np.ndarray) -> tuple[float, float]:
    """The clips' black and white. Deep pixels often fill a small part of their range."""
    if first.dtype == np.uint8:
        return 0.0, 255.0
    if (finite := first[np.isfinite(first)]).size and finite.min() < finite.max():
        return float(finite.min()), float(finite.max())
    return 0.0, 65535.0 if first.dtype.kind in "ui" else 1.0


def _in_8_bits(pixels: np.ndarray, black: float, white: float) -> np.ndarray:
    if pixels.dtype != np.uint8:
        pixels = np.subtract(pixels, black, dtype=np.float32)
        pixels *= 255 / (white - black)
        np.fmin(np.fmax(pixels, 0, out=pixels), 255, out=pixels)
        pixels = np.rint(pixels, out=pixels).astype(np.uint8)
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def _side_by_side(panels: tuple[np.ndarray, ...]) -> np.ndarray:
    """The panels in a row, on a canvas with even sides."""
    factor = math.ceil(panels[0].shape[1] / _WIDEST_PANEL)
    images = [Image.fromarray(panel).reduce(factor) for panel in panels]
    width, height = images[0].size
    canvas = Image.new(images[0].mode, (3 * width + width % 2, height + height % 2))
    for place, image in enumerate(images):
        canvas.paste(image, (place * width, 0))
    return np.asarray(canvas)


def _clip_suffix() -> str:
    """MP4 through PyAV, or GIF where that is missing."""
    try:
        import av
    except ImportError:
        return ".gif"
    return ".mp4" if "libx264" in av.codecs_available else ".gif"


@contextmanager
def _mp4(path: Path, rate: float, is_exact: bool) -> Iterator[_Write]:
    """However the block ends, the file is a whole clip. An exact one keeps black and white."""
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
            container.metadata["comment"], options = _SIGNATURE, _LOSSLESS if is_exact else _QUALITY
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
def _gif(path: Path, rate: float, is_exact: bool) -> Iterator[_Write]:
    """Grey is always exact here. Pillow's `save` would hold all frames in memory."""
    with path.open("wb") as file:

        def write(time: float, pixels: np.ndarray) -> None:
            image = Image.fromarray(pixels)
            if image.mode == "RGB":
                image = image.quantize(method=Image.Quantize.FASTOCTREE)
            header = GifImagePlugin.getheader(image, info={"loop": 0, "comment": _SIGNATURE})[0]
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
