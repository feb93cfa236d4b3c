"""The work of `streampca image --denoise`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from streampca.cli.image.files import read_picture, read_stored, storable, write_picture
from streampca.cli.progress import progress
from streampca.cli.table_output import prepare_stdout
from streampca.vision import denoise, estimate_noise


def run(images: Sequence[Path], results: Sequence[Path], sigma: float | None) -> None:
    # Every file is read once before any is written, so that a bad one costs no work.
    for path in images:
        read_picture(path)
    results[0].parent.mkdir(parents=True, exist_ok=True)
    lines = []
    with progress(len(images)) as begin:
        for path, result in zip(images, results, strict=True):
            picture = read_stored(path, warn=False)  # so that sigma is in the file's own units
            pixels = denoise(picture.pixels, sigma, progress=begin(path.name))
            write_picture(result, storable(replace(picture, pixels=pixels)))
            level = estimate_noise(picture.pixels) if sigma is None else sigma
            lines.append(f"Removed noise of sigma {level:.4g}: {result.resolve()}")
    prepare_stdout()
    print(*lines, sep="\n")
