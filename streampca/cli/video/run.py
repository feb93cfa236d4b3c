"""The work of `streampca video`, from frames to clips and a table."""

import math
from collections.abc import Generator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path

import numpy as np
import typer
from PIL import Image

import streampca
from streampca.cli.image.files import quiet_decoders
from streampca.cli.progress import progress
from streampca.cli.saved_models import check_save
from streampca.cli.table_output import counted, prepare_stdout
from streampca.cli.video.clips import SIGNATURE, clip_suffix, open_clip
from streampca.streams.video import Video, open_video
from streampca.tracking.robust import RobustTracker
from streampca.vision import BackgroundSubtractor

_CLIPS = "background", "mask", "side-by-side"
_HEADER = "frame,time,foreground_share\n"
_SIGNED_BYTES = 4096  # a GIF's signature is this near its start, and an MP4's its end
_WIDEST_PANEL = 640  # three of them fill an HD screen


def run(
    source: Path, out: Path, k: int | None, fps: float | None, model: Path | None, save: Path | None
) -> None:
    with quiet_decoders():
        video = open_video(source, fps)
    *clips, table_file = _planned_outputs(source, out, [*video.files, *filter(None, [model])])
    check_save(save, [*clips, table_file])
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
                opened = (open_clip(path, video.rate, is_exact=path is clips[1]) for path in clips)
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


def _planned_outputs(source: Path, out: Path, inputs: list[Path]) -> list[Path]:
    """The clips and the table, once it is sure that they replace only those of an earlier run."""
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out}: --out needs a folder, and this is a file")
    if out.exists() and out.samefile(source):
        raise ValueError(f"{out} holds the input's frames; choose another --out")
    name = source.resolve().name if source.is_dir() else source.stem
    endings = [*(kind + clip_suffix() for kind in _CLIPS), "foreground.csv"]
    outputs = [out / f"{name}-{ending}" for ending in endings]
    existing = [path for path in outputs if path.exists() or path.is_symlink()]
    for path in existing:
        if not (path.is_file() and _is_ours(path)):
            raise ValueError(f"{path} is no result of this command; choose another --out")
    for given in inputs:
        if given.exists() and any(map(given.samefile, existing)):
            raise ValueError(f"{given} is an input and would be overwritten; choose another --out")
    return outputs


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_SIGNED_BYTES)
        file.seek(max(path.stat().st_size - _SIGNED_BYTES, 0))
        ends = start + file.read()
    return not ends or start.startswith(_HEADER.encode()) or SIGNATURE.encode() in ends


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
