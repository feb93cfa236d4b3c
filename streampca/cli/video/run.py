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
from streampca.streams.frames import Frame, Frames, Video, with_channels
from streampca.streams.video import open_video
from streampca.tracking.robust import RobustTracker

_SHAPE = "frame_shape"  # in a model's metadata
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
    # float32 holds any pixel, and halves the memory of each background.
    model = _loaded(model_file, k) if model_file else RobustTracker(k or 3, dtype="float32")

    n_done, foreground, failure = 0, 0.0, None
    with closing(_quietly(video)) as frames, progress(video.n_frames) as begin:
        advance = begin(source.name)
        # Nothing is written, so no earlier result is lost, until the first frame is learned.
        first = next(frames)
        channels = _channels_for(model, first.pixels.shape, model_file)
        result: _Result | None = _separated(model, first, channels)
        if save:
            save.parent.mkdir(parents=True, exist_ok=True)
        try:
            with writing(outputs, video.rate, first.pixels) as write:
                while result:
                    write(n_done, *result)
                    n_done, foreground = n_done + 1, foreground + result[2].mean()
                    advance(1)
                    frame = next(frames, None)
                    result = _separated(model, frame, channels) if frame else None
        except ValueError as error:
            failure = error
        finally:
            if save and n_done:
                model.save(save)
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


def _separated(model: RobustTracker, frame: Frame, channels: int) -> _Result:
    """Learn a frame. A pixel is foreground if any of its channels is an outlier."""
    pixels = with_channels(frame.pixels, channels)
    row = pixels.astype(np.float64, order="C").ravel()
    model.learn_one(row)
    flags = model.outlier_mask_one(row).reshape(pixels.shape)
    mask = np.logical_or.reduce([flags[..., channel] for channel in range(channels)])
    background = model.decompose_one(row)[0].reshape(pixels.shape)
    # The background is a view, which would keep the outlier part alive too.
    return Frame(frame.time, pixels), background.copy(), mask


def _loaded(path: Path, k: int | None) -> RobustTracker:
    model = streampca.load(path)
    if not isinstance(model, RobustTracker):
        raise ValueError(f"{path} holds a {type(model).__name__}, and a RobustTracker is needed")
    if k and k != model.n_components:
        components = counted(model.n_components, "component")
        raise typer.BadParameter(f"{path} has {components}", param_hint="-k")
    return model


def _channels_for(model: RobustTracker, shape: tuple[int, ...], model_file: Path | None) -> int:
    """A saved model decides between grey and colour, and must be of frames of this size."""
    height, width, channels = shape
    if n_features := getattr(model, "n_features_in_", 0):
        learned = model.metadata.get(_SHAPE, [height, width])
        channels = n_features // (height * width)
        fits = channels in (1, 3) and n_features == height * width * channels
        if not fits or learned != [height, width]:
            raise ValueError(f"{model_file} was not learned on frames of {width}x{height}")
    model.metadata[_SHAPE] = [height, width]
    return channels
