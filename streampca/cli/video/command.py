"""`streampca video`: its options."""

from pathlib import Path
from typing import Annotated

import typer

from streampca.cli.image.command import file, number


def video(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A video file, a GIF or a folder of images.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    k: Annotated[
        int | None, number("The ways in which the background can vary.", "3", "--components", "-k")
    ] = None,
    fps: Annotated[
        float | None,
        number("Frames a second, where INPUT holds no times.", "25", min=0.001, max=10_000),
    ] = None,
    model: Annotated[Path | None, file("Start from this saved model, and go on learning.")] = None,
    save: Annotated[Path | None, file("Save the model here.")] = None,
) -> None:
    """Split a fixed camera's video into its background and whatever moves."""
    from streampca.cli.video.run import run

    run(source, out, k, fps, model, save)
