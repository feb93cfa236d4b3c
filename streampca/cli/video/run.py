"""The work of `streampca video`, from frames to clips and a table."""

from contextlib import closing
from pathlib import Path

import numpy as np
import typer

import streampca
from streampca.cli.image.files import quiet_decoders
from streampca.cli.progress import progress
from streampca.cli.saved_models import check_save
from streampca.cli.table_output import counted, prepare_stdout
from streampca.cli.video.outputs import planned_outputs, writing
from streampca.streams.frames import Frame, Frames, Video
from streampca.streams.video import open_video
from streampca.tracking.robust import RobustTracker
from streampca.vision import BackgroundSubtractor

_Result = tuple[Frame, np.ndarray, np.ndarray]  # with its background and its mask


def run(
    source: Path,
    out: Path,
    k: int | None,
    fps: float | None,
    model_file: Path | None,
    save: Path | None,
) -> None:
    with quiet_decoders():
        video = open_video(source, fps)
    outputs = planned_outputs(source, out, [*video.files, *filter(None, [model_file])])
    check_save(save, outputs)
    camera = BackgroundSubtractor(_tracker(model_file, k))

    n_done, foreground, failure = 0, 0.0, None
    with closing(_quietly(video)) as frames, progress(video.n_frames) as begin:
        advance = begin(source.name)
        # Nothing is written, so no earlier result is lost, until the first frame is learned.
        first = next(frames)
        result: _Result | None = _separated(camera, first)
        if save:
            save.parent.mkdir(parents=True, exist_ok=True)
        try:
            with writing(outputs, video.rate, first.pixels) as write:
                while result:
                    write(n_done, *result)
                    n_done, foreground = n_done + 1, foreground + result[2].mean()
                    advance(1)
                    frame = next(frames, None)
                    result = _separated(camera, frame) if frame else None
        except ValueError as error:
            failure = error
        finally:
            if save and n_done:
                camera.model.save(save)
    if failure:
        raise ValueError(f"{failure}; the results of {counted(n_done, 'frame')} are in {out}")
    prepare_stdout()
    height, width = first.pixels.shape[:2]
    print(f"{counted(n_done, 'frame')} of {width}x{height}, {foreground / n_done:.1%} foreground")
    print(f"Start with {outputs.side_by_side.resolve()}")


def _quietly(video: Video) -> Frames:
    with closing(iter(video)) as frames:
        while True:
            with quiet_decoders():
                frame = next(frames, None)
            if frame is None:
                return
            yield frame


def _separated(camera: BackgroundSubtractor, frame: Frame) -> _Result:
    pixels = np.ascontiguousarray(camera.conformed(frame.pixels))
    mask = camera.apply(pixels)
    return Frame(frame.time, pixels), camera.background(pixels), mask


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
