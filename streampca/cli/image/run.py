"""The work of `streampca image`, from files to pictures and a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import typer

import streampca
from streampca.cli.image.coder import Advance, Coder, psnr
from streampca.cli.image.files import read_picture, write_picture
from streampca.cli.image.sheet import draw_components, draw_panel, draw_sheet
from streampca.cli.progress import progress
from streampca.cli.table_output import counted, prepare_stdout
from streampca.core.subspace import SubspaceModel
from streampca.streams.image_mosaic import window_shape
from streampca.streams.pictures import Picture


@dataclass(frozen=True)
class Score:
    """A picture's PSNR from the model's components, and from its own exact ones."""

    shape: tuple[int, ...]
    ours: float
    exact: float | None


def read_shapes(images: Sequence[Path]) -> list[tuple[int, ...]]:
    shapes = []
    with progress(len(images)) as begin:
        for path in images:
            advance = begin(f"Checking {path.name}")
            shapes.append(read_picture(path).pixels.shape)
            advance(1)
    return shapes


def new_coder(
    method: str,
    shapes: Sequence[tuple[int, ...]],
    k: int | None,
    default_k: int,
    size: int,
    stride: int | None,
) -> Coder:
    """An untrained model: for colour windows if any picture has colour."""
    channels = max(shape[2] for shape in shapes)
    n_values = size * size * channels
    if k and k > n_values:
        raise typer.BadParameter(
            f"{_describe(size, channels)} have at most {n_values} components", param_hint="-k"
        )
    k = k or min(default_k, n_values)
    return Coder(getattr(streampca, method)(k), k, size, channels, stride or size)


def load_coder(path: Path, k: int | None, size: int | None, stride: int | None) -> Coder:
    """A saved model, whose width tells the shape of its windows."""
    model = streampca.load(path)
    if not isinstance(model, SubspaceModel):
        raise ValueError(f"{path} holds a {type(model).__name__}, which cannot rebuild images")
    n_components, n_values = model.components_.shape
    if not (shape := window_shape(n_values)):
        raise ValueError(f"{path} has {n_values} features, which is no square window of pixels")
    own_size, _, channels = shape
    if size and size != own_size:
        raise typer.BadParameter(
            f"{path} was learned on {_describe(own_size, channels)}", param_hint="--window"
        )
    if k and k > n_components:
        raise typer.BadParameter(f"{path} has {n_components} components", param_hint="-k")
    return Coder(model, k or n_components, own_size, channels, stride or own_size)


def run(
    coder: Coder,
    images: Sequence[Path],
    rebuilt_files: Sequence[Path],
    sheet_files: Sequence[Path],
    components_file: Path,
    *,
    learn: bool,
) -> list[Score]:
    """Learn each picture, and rebuild it with the model as that picture leaves it."""
    k = coder.n_components
    counts = [*(2**power for power in range((k - 1).bit_length())), k]
    scores: list[Score] = []
    passes = learn + len(counts) + 2
    with progress(len(images) * passes) as begin:
        for path, rebuilt_file, sheet_file in zip(images, rebuilt_files, sheet_files, strict=True):
            advance = begin(path.name)
            picture = read_picture(path, warn=False)
            if learn:
                # Exact PCA has no rates: it pools the pictures.
                if scores and hasattr(coder.model, "restart_rates"):
                    coder.model.restart_rates()
                coder.learn(picture, advance)
            basis = coder.basis

            panels = [("original", draw_panel(picture, picture))]
            for count in counts:
                rebuilt = coder.rebuild(picture, basis, count, advance)
                ours = psnr(picture, rebuilt)
                caption = f"{counted(count, 'component')}, {ours:.1f} dB"
                panels.append((caption, draw_panel(rebuilt, picture)))
            write_picture(rebuilt_file, rebuilt)
            tiles = draw_components(basis.components, (coder.size, coder.size, coder.channels))
            draw_sheet(panels, tiles).save(sheet_file, compress_level=3)
            scores.append(Score(picture.pixels.shape, ours, _exact_psnr(coder, picture, advance)))
    tiles.save(components_file)
    return scores


def print_scores(coder: Coder, names: Sequence[str], scores: Sequence[Score]) -> None:
    method = type(coder.model).__name__
    components = counted(coder.n_components, "component")
    prepare_stdout()
    print(f"{method}: {components} of {_describe(coder.size, coder.channels)}")
    table = [("image", "size", "PSNR", "exact PCA")]
    for name, score in zip(names, scores, strict=True):
        size = f"{score.shape[1]}x{score.shape[0]}"
        exact = "too large" if score.exact is None else f"{score.exact:.2f} dB"
        table.append((name, size, f"{score.ours:.2f} dB", exact))
    width = max(len(row[0]) for row in table)
    for name, *figures in table:
        print(name.ljust(width), *(figure.rjust(11) for figure in figures))
    if method == "PCA" and len(scores) > 1:
        print("This model's components are shared between images; exact PCA fits each one alone.")


def _exact_psnr(coder: Coder, picture: Picture, advance: Advance) -> float | None:
    if (basis := coder.exact_basis(picture, advance)) is None:
        advance(2)
        return None
    return psnr(picture, coder.rebuild(picture, basis, coder.n_components, advance))


def _describe(size: int, channels: int) -> str:
    return f"{size}x{size} {'grey' if channels == 1 else 'colour'} windows"
