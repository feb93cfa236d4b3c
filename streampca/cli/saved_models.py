"""What `--save` may replace."""

import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def check_save(save: Path | None, outputs: Iterable[Path]) -> None:
    """Refuse a place that the other outputs need, and any file but a saved model."""
    if save is None:
        return
    needed = {place for path in outputs for place in (path.resolve(), *path.resolve().parents)}
    if save.resolve() in needed:
        raise ValueError(f"{save}: --save names a place that the pictures need")
    # With `--save *.png` the shell hands over a photograph.
    if save.exists() and not (save.is_file() and _is_replaceable(save)):
        raise ValueError(f"{save} exists and is not a saved model, so --save will not replace it")


def _is_replaceable(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "header.npy" in archive.namelist()
    return path.stat().st_size == 0
