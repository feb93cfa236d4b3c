"""The options of `streampca image` and `streampca video`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from streampca.cli.wildcards import expanded

# Each name is a model's class.
Method = StrEnum("Method", ["CRLS", "PCA", "PSA", "Brockett"])


def _number(help: str, default: str, *names: str, min: float = 1, max: float | None = None) -> Any:
    """A numeric option that is None unless it is given. `default` is what the help shows."""
    return typer.Option(*names, help=help, show_default=default, metavar="N", min=min, max=max)


def _file(help: str) -> Any:
    return typer.Option(metavar="FILE", help=help)


def image(
    images: Annotated[
        list[Path],
        typer.Argument(metavar="IMAGE", help="PNG, JPEG or TIFF files.", callback=expanded),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the pictures.")],
    k: Annotated[int | None, _number("Components to keep.", "16", "--components", "-k")] = None,
    window: Annotated[int | None, _number("A window's side, in pixels.", "8", max=256)] = None,
    stride: Annotated[int | None, _number("The step between windows.", "the window")] = None,
    method: Annotated[
        Method | None,
        typer.Option(case_sensitive=False, show_default="crls", help="The learning rule."),
    ] = None,
    model: Annotated[Path | None, _file("Apply this saved model; learn nothing.")] = None,
    save: Annotated[Path | None, _file("Save the model here.")] = None,
    denoise: Annotated[
        bool, typer.Option("--denoise", help="Remove the noise, and write NAME-denoised.png.")
    ] = False,
    sigma: Annotated[
        float | None,
        _number("The noise's standard deviation, in the file's own levels.", "estimated", min=0),
    ] = None,
) -> None:
    """Denoise images, or learn their windows and rebuild each from a few components."""
    if sigma is not None and not denoise:
        raise typer.BadParameter("it goes with --denoise", param_hint="--sigma")
    if denoise and any([k, window, stride, method, model, save]):
        raise typer.BadParameter("its only options are --out and --sigma", param_hint="--denoise")
    if model and method:
        raise typer.BadParameter("--model learns nothing, so drop one", param_hint="--method")
    from streampca.cli import image as run

    if denoise:
        return run.remove_noise(images, out, sigma)
    outputs = run.planned_outputs(images, out, ["reconstruction", "sheet"], model, save)
    channels = run.checked_channels(images)
    if model:
        coder = run.load_coder(model, k, window, stride)
    else:
        coder = run.new_coder((method or Method.CRLS).name, channels, k, window or 8, stride)
    run.rebuild_all(coder, images, outputs, save, learn=not model)


def video(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A video file, a GIF or a folder of images.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    k: Annotated[
        int | None, _number("The ways in which the background can vary.", "3", "--components", "-k")
    ] = None,
    fps: Annotated[
        float | None,
        _number("Frames a second, where INPUT holds no times.", "25", min=0.001, max=10_000),
    ] = None,
    model: Annotated[Path | None, _file("Start from this saved model, and go on learning.")] = None,
    save: Annotated[Path | None, _file("Save the model here.")] = None,
) -> None:
    """Split a fixed camera's video into its background and whatever moves."""
    from streampca.cli.video import run

    run(source, out, k, fps, model, save)
