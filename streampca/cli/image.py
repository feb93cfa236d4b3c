"""The work of `streampca image`, from files to pictures and a table."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path

import numpy as np
import typer
from PIL import Image, ImageDraw, ImageFont

import streampca
from streampca.cli.picture_outputs import check_outputs
from streampca.cli.progress import progress
from streampca.cli.table_output import counted, prepare_stdout
from streampca.core.arrays import Floats
from streampca.core.subspace import SubspaceModel
from streampca.streams.images import (
    count_windows,
    image_from_windows,
    image_windows,
    mosaic,
    window_shape,
)
from streampca.streams.pictures import Picture, read_picture, read_stored, storable, write_picture

_DEFAULT_COMPONENTS = 16
_LARGEST_EXACT = 32 * 32 * 3  # exact PCA needs a square matrix over the values, or the windows
_WHITE = 255  # models see pixels from 0 to 255, whatever the file's depth
# In pixels: a panel's longest side, the least that has room for a caption, and the space around it.
_PANEL, _SMALLEST_PANEL, _MARGIN, _CAPTION = 512, 256, 12, 36


@dataclass
class Coder:
    """A model with the shape of its windows. `advance` is told each share of a pass as it is done.

    A colour model takes a grey picture as three equal channels, and a grey model takes a colour
    picture one channel at a time.
    """

    model: SubspaceModel
    k: int
    size: int
    channels: int
    stride: int
    advance: Callable[[float], None] = field(init=False)

    def layers(self, picture: Picture, stride: int) -> list[Iterator[Floats]]:
        """One pass over the picture: the windows of each part that is taken by itself."""
        pixels, shape = picture.pixels, (*picture.pixels.shape[:2], self.channels)
        parts = np.dsplit(pixels, max(pixels.shape[2] // self.channels, 1))
        total = len(parts) * count_windows(shape, self.size, stride)

        def windows(part: np.ndarray) -> Iterator[Floats]:
            for batch in image_windows(np.broadcast_to(part, shape), self.size, stride):
                yield batch if picture.peak == _WHITE else batch * (_WHITE / picture.peak)
                self.advance(len(batch) / total)

        return [windows(part) for part in parts]

    def rebuild(self, picture: Picture, axes: Floats, mean: Floats, scale: Floats) -> Picture:
        """The picture from these components, at its own depth and in its own channels."""
        stride = min(self.stride, self.size)  # learning may skip pixels; rebuilding may not
        encoder, dtype = (axes / scale).T, picture.pixels.dtype
        decoder = np.vstack([mean, axes * scale]) * (picture.peak / _WHITE)
        shape = *picture.pixels.shape[:2], min(picture.pixels.shape[2], self.channels)
        decoder = decoder.reshape(len(decoder), -1, self.channels // shape[2]).mean(axis=2)
        parts = []
        for layer in self.layers(picture, stride):
            fits = ((batch - mean) @ encoder @ decoder[1:] + decoder[0] for batch in layer)
            parts.append(image_from_windows(fits, shape, self.size, stride, dtype=dtype))
        return replace(picture, pixels=np.dstack(parts) if len(parts) > 1 else parts[0])

    def exact_figure(self, picture: Picture) -> str:
        """The PSNR from batch PCA of this picture's own windows, unless that is too large a job."""
        layers = self.layers(picture, stride := min(self.stride, self.size))
        n = len(layers) * count_windows(picture.pixels.shape, self.size, stride)
        d = self.size**2 * self.channels
        if min(n, d) > _LARGEST_EXACT or (n < d and n * d > 4 * _LARGEST_EXACT**2):
            self.advance(2)
            return "too large"
        if n < d:
            windows = np.vstack(list(chain(*layers)))
            windows -= (mean := windows.mean(axis=0))
            mixtures = np.linalg.eigh(windows @ windows.T)[1][:, ::-1][:, : self.k]
            axes = np.linalg.qr(windows.T @ mixtures)[0].T
        else:
            exact = streampca.PCA(self.k, method="exact")
            for windows in chain(*layers):
                exact.learn_many(windows)
            axes, mean = exact.components_, exact.mean_
        return f"{_psnr(picture, self.rebuild(picture, axes, mean, np.ones(d))):.2f} dB"


def planned_outputs(
    images: list[Path], out: Path, kinds: list[str], model: Path | None, save: Path | None
) -> dict[str, list[Path]]:
    """Each image's results, by a name that is numbered where it repeats. No input is among them."""
    # Many disks do not tell cases apart.
    own_stems, taken, outputs = {path.stem.casefold() for path in images}, set[str](), {}
    for path in images:
        name, numbers = path.stem, count(2)
        while name.casefold() in (taken if name == path.stem else taken | own_stems):
            name = f"{path.stem}-{next(numbers)}"
        taken.add(name.casefold())
        outputs[name] = [out / f"{name}-{kind}.png" for kind in kinds]
    pictures = [*chain(*outputs.values()), *[out / "components.png"] * ("sheet" in kinds)]
    check_outputs(out, pictures, [*images, model], save)
    return outputs


def checked_channels(images: list[Path]) -> int:
    """3 if any picture has colour, else 1. Reading them all first lets a bad one cost no work."""
    channels = 1
    with progress(len(images)) as begin:
        for path in images:
            advance = begin(f"Checking {path.name}")
            channels = max(channels, read_picture(path).pixels.shape[2])
            advance(1)
    return channels


def remove_noise(images: list[Path], out: Path, sigma: float | None) -> None:
    from streampca.vision import denoise, estimate_noise

    outputs, lines = planned_outputs(images, out, ["denoised"], None, None), []
    checked_channels(images)
    out.mkdir(parents=True, exist_ok=True)
    with progress(len(images)) as begin:
        for path, (result,) in zip(images, outputs.values(), strict=True):
            picture = read_stored(path, warn=False)  # so that sigma is in the file's own units
            pixels = denoise(picture.pixels, sigma, progress=begin(path.name))
            write_picture(result, storable(replace(picture, pixels=pixels)))
            level = estimate_noise(picture.pixels) if sigma is None else sigma
            lines.append(f"Removed noise of sigma {level:.4g}: {result.resolve()}")
    prepare_stdout()
    print(*lines, sep="\n")


def new_coder(method: str, channels: int, k: int | None, size: int, stride: int | None) -> Coder:
    n_values = size * size * channels
    if k and k > n_values:
        message = f"{_describe(size, channels)} have at most {n_values} components"
        raise typer.BadParameter(message, param_hint="-k")
    k = k or min(_DEFAULT_COMPONENTS, n_values)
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
        message = f"{path} was learned on {_describe(own_size, channels)}"
        raise typer.BadParameter(message, param_hint="--window")
    if k and k > n_components:
        raise typer.BadParameter(f"{path} has {n_components} components", param_hint="-k")
    return Coder(model, k or n_components, own_size, channels, stride or own_size)


def rebuild_all(
    coder: Coder, images: list[Path], outputs: dict[str, list[Path]], save: Path | None, learn: bool
) -> None:
    """Learn each picture, and rebuild it with the model as that picture leaves it."""
    model, k, table = coder.model, coder.k, [("image", "size", "PSNR", "exact PCA")]
    counts = [*(2**power for power in range((k - 1).bit_length())), k]
    for path in filter(None, [*chain(*outputs.values()), save]):
        path.parent.mkdir(parents=True, exist_ok=True)
    with progress(len(images) * (learn + len(counts) + 2)) as begin:
        for path, (name, (result, sheet)) in zip(images, outputs.items(), strict=True):
            coder.advance, picture = begin(path.name), read_picture(path, warn=False)
            if learn and hasattr(model, "restart_rates"):  # exact PCA pools the pictures instead
                model.restart_rates()
            for windows in chain(*coder.layers(picture, coder.stride)) if learn else ():
                model.learn_many(windows)
            axes, panels = model.components_[:k], [("original", _draw_panel(picture, picture))]
            for n in counts:
                rebuilt = coder.rebuild(picture, axes[:n], model.mean_, model.scale_)
                caption = f"{counted(n, 'component')}, {(ours := _psnr(picture, rebuilt)):.1f} dB"
                panels.append((caption, _draw_panel(rebuilt, picture)))
            write_picture(result, rebuilt)
            tiles = _draw_components(axes, (coder.size, coder.size, coder.channels))
            _draw_sheet(panels, tiles).save(sheet, compress_level=3)
            height, width, _ = picture.pixels.shape
            table.append((name, f"{width}x{height}", f"{ours:.2f} dB", coder.exact_figure(picture)))
    tiles.save(result.with_name("components.png"))
    if save:
        model.save(save)

    prepare_stdout()
    method, longest = type(model).__name__, max(len(row[0]) for row in table)
    print(f"{method}: {counted(k, 'component')} of {_describe(coder.size, coder.channels)}")
    for name, *figures in table:
        print(name.ljust(longest), *(figure.rjust(11) for figure in figures))
    if method == "PCA" and len(images) > 1:
        print("This model's components are shared between images; exact PCA fits each one alone.")
    print(f"Pictures are in {result.parent.resolve()}")


def _psnr(original: Picture, rebuilt: Picture) -> float:
    """The peak signal-to-noise ratio in dB, of the pixels as they are written to a file."""
    pairs = zip(original.pixels, rebuilt.pixels, strict=True)
    squares = sum(np.square(np.subtract(*lines, dtype=float)).sum() for lines in pairs)
    most = original.peak**2 * original.pixels.size
    return 10 * math.log10(most / squares) if squares else math.inf


def _describe(size: int, channels: int) -> str:
    return f"{size}x{size} {'grey' if channels == 1 else 'colour'} windows"


def _draw_components(components: np.ndarray, shape: tuple[int, ...]) -> Image.Image:
    """The components in reading order, enlarged to about the size of a panel."""
    zoom = max(_PANEL // (math.ceil(math.sqrt(len(components))) * shape[0]), 1)
    return Image.fromarray(np.rint(255 * mosaic(components, shape, zoom=zoom)).astype(np.uint8))


def _draw_panel(picture: Picture, original: Picture) -> Image.Image:
    """A picture at the size of a panel. A large one gets its centre beneath it, pixel for pixel."""
    pixels = picture.pixels
    if pixels.dtype != np.uint8:  # sensors often fill a small part of the 16 bits
        shades = np.arange(65536) * (255 / max(int(original.pixels.max()), 1))
        pixels = np.rint(shades.clip(max=255)).astype(np.uint8)[pixels]
    whole = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if picture.alpha is not None:
        opacity = picture.alpha // (picture.peak // 255)
        whole.paste("white", mask=Image.fromarray(255 - opacity.astype(np.uint8)))
    longest = max(whole.size)
    if longest <= _PANEL:
        zoom = max(_SMALLEST_PANEL // longest, 1)
        return whole.resize((whole.width * zoom, whole.height * zoom), Image.Resampling.NEAREST)

    width, height = min(whole.width, _PANEL), min(whole.height, _PANEL // 2)
    left, top = (whole.width - width) // 2, (whole.height - height) // 2
    centre = whole.crop((left, top, left + width, top + height))
    whole.thumbnail((_PANEL, _PANEL))
    if longest <= 2 * _PANEL:
        return whole
    panel = Image.new(whole.mode, (max(whole.width, width), whole.height + 2 + height), "white")
    panel.paste(whole)
    panel.paste(centre, (0, whole.height + 2))
    return panel


def _draw_sheet(panels: list[tuple[str, Image.Image]], components: Image.Image) -> Image.Image:
    """Captioned panels in two rows, ending with the components."""
    width, height = (max(length, _SMALLEST_PANEL) for length in panels[0][1].size)
    components = components.copy()
    components.thumbnail((width, height))
    cells = [*panels, ("the components", components)]
    columns = math.ceil(len(cells) / 2)
    across, down = width + _MARGIN, height + _CAPTION
    sheet = Image.new("RGB", (columns * across + _MARGIN, 2 * down + _MARGIN), "white")
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(min(width // 15, 24))
    for i, (caption, panel) in enumerate(cells):
        left, top = _MARGIN + i % columns * across, i // columns * down
        pen.text((left, top + 7), caption, "black", font)
        sheet.paste(panel, (left, top + _CAPTION))
    return sheet
