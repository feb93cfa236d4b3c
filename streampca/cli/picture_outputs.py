"""What the results of the image and video commands may replace."""

import zipfile
from contextlib import suppress
from pathlib import Path


def check_outputs(out: Path, results: list[Path], inputs: list, save: Path | None) -> None:
    """Refuse to write over an input. `save` may replace only a saved model."""
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out}: --out needs a folder, and this is a file")
    existing = [path for path in results if path.exists()]
    for given in inputs:
        if given and given.exists() and any(map(given.samefile, existing)):
            raise ValueError(f"{given} is an input and would be overwritten; choose another --out")
    if save is None:
        return
    needed = {place for path in results for place in (path.resolve(), *path.resolve().parents)}
    if save.resolve() in needed:
        raise ValueError(f"{save}: --save names a place that the pictures need")
    # With `--save *.png` the shell hands over a photograph.
    if save.exists() and not (save.is_file() and _is_replaceable(save)):
        raise ValueError(f"{save} exists and is not a saved model, so --save will not replace it")


def _is_replaceable(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "header.npy" in archive.namelist()
    return path.stat().st_size == 0
