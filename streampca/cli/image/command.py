"""`streampca image`: its options, and the files that it may write."""

from enum import StrEnum
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from streampca.cli.saved_models import check_save
from streampca.cli.wildcards import expanded

DEFAULT_COMPONENTS = 16
DEFAULT_WINDOW = 8


class Method(StrEnum):
    """Each name is a model's class."""

    CRLS = "crls"
    PCA = "pca"
    PSA = "psa"
    Brockett = "brockett"


def image(
    images: Annotated[
        list[Path],
        typer.Argument(metavar="IMAGE", help="PNG, JPEG or TIFF files.", callback=expanded),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the pictures.")],
    components: Annotated[
        int | None,
        typer.Option(
            "--components",
            "-k",
            min=1,
            metavar="N",
            show_default=str(DEFAULT_COMPONENTS),
            help="How many components to keep.",
        ),
    ] = None,
    window: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            max=256,
            show_default=str(DEFAULT_WINDOW),
            help="A window's side, in pixels.",
        ),
    ] = None,
    stride: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", show_default="the window", help="The step between windows."
        ),
    ] = None,
    method: Annotated[
        Method | None,
        typer.Option(case_sensitive=False, show_default="crls", help="The learning rule."),
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Apply this saved model's components; learn nothing."),
    ] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model here.")] = None,
    denoise: Annotated[
        bool, typer.Option("--denoise", help="Remove the noise, and write NAME-denoised.png.")
    ] = False,
    sigma: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="N",
            show_default="estimated",
            help="The noise's standard deviation, in the file's own levels.",
        ),
    ] = None,
) -> None:
    """Denoise images, or learn their windows and rebuild each from a few components."""
    if sigma is not None and not denoise:
        raise typer.BadParameter("it goes with --denoise", param_hint="--sigma")
    if denoise and any([components, window, stride, method, model, save]):
        raise typer.BadParameter("its only options are --out and --sigma", param_hint="--denoise")
    if model and method:
        raise typer.BadParameter("--model learns nothing, so drop one", param_hint="--method")
    stems = _unique_stems(images)
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out}: --out needs a folder, and this is a file")
    if denoise:
        results = [out / f"{stem}-denoised.png" for stem in stems]
        _check_outputs(images, None, results, None)
        from streampca.cli.image import denoising

        return denoising.run(images, results, sigma)

    rebuilt = [out / f"{stem}-reconstruction.png" for stem in stems]
    sheets = [out / f"{stem}-sheet.png" for stem in stems]
    components_file = out / "components.png"
    _check_outputs(images, model, [*rebuilt, *sheets, components_file], save)

    from streampca.cli.image import run

    # Every file is read once before any is written, so that a bad one costs no work.
    shapes = run.read_shapes(images)
    if model:
        coder = run.load_coder(model, components, window, stride)
    else:
        name = (method or Method.CRLS).name
        size = window or DEFAULT_WINDOW
        coder = run.new_coder(name, shapes, components, DEFAULT_COMPONENTS, size, stride)
    out.mkdir(parents=True, exist_ok=True)
    if save:
        save.parent.mkdir(parents=True, exist_ok=True)

    scores = run.run(coder, images, rebuilt, sheets, components_file, learn=not model)
    if save:
        coder.model.save(save)
    run.print_scores(coder, stems, scores)
    print(f"Pictures are in {out.resolve()}")


def _unique_stems(images: list[Path]) -> list[str]:
    """Each file's stem, numbered where it repeats. Many disks do not tell cases apart."""
    stems: dict[str, str] = {}
    own_stems = {path.stem.casefold() for path in images}
    for path in images:
        stem = path.stem
        if stem.casefold() in stems:
            numbered = (f"{path.stem}-{number}" for number in count(2))
            stem = next(
                name
                for name in numbered
                if name.casefold() not in stems and name.casefold() not in own_stems
            )
        stems[stem.casefold()] = stem
    return list(stems.values())


def _check_outputs(
    images: list[Path], model: Path | None, pictures: list[Path], save: Path | None
) -> None:
    inputs = [path for path in [*images, model] if path and path.exists()]
    for path in pictures:
        if path.exists() and any(map(path.samefile, inputs)):
            raise ValueError(f"{path} is an input and would be overwritten; choose another --out")
    check_save(save, pictures)
