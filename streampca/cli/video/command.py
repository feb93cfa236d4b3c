"""`streampca video`: its options."""

from pathlib import Path
from typing import Annotated

import typer


def video(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A video file, a GIF or a folder of images.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    components: Annotated[
        int | None,
        typer.Option(
            "--components",
            "-k",
            min=1,
            metavar="N",
            show_default="3",
            help="The ways in which the background can vary.",
        ),
    ] = None,
    fps: Annotated[
        float | None,
        typer.Option(
            min=0.001,
            max=10_000,
            metavar="N",
            show_default="25",
            help="Frames a second, where INPUT holds no times.",
        ),
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Start from this saved model, and go on learning."),
    ] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model here.")] = None,
) -> None:
    """Split a fixed camera's video into its background and whatever moves."""
    from streampca.cli.video.run import run

    run(source, out, components, fps, model, save)
