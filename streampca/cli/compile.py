"""`streampca compile`: fill numba's cache, by using every model and command on a little data."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import streampca
from streampca.cli.progress import progress

_ROWS, _WIDTH = 160, 6
# Each of these options can lead a model into kernels that its defaults do not use.
_VARIANTS: list[dict[str, Any]] = [
    {},
    {"half_life": 20, "standardize": True, "steady": True},
    {"window": 100, "whiten": True},
    {"dtype": "float32"},
]
_READS = "transform", "predict", "predict_proba", "score", "t2", "spe", "decompose", "outlier_mask"


def compile_kernels(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Models, or `image` or `video`. Default: all."),
    ] = None,
) -> None:
    """Compile the kernels now and keep them on disk, so that later runs start at once."""
    jobs: dict[str, Callable[[], object]] = {n: partial(use_model, n) for n in streampca.MODELS}
    jobs |= {"image": _use_images, "video": _use_video}
    known = {name.lower(): name for name in jobs}
    keys = [name.lower().replace("-", "") for name in names or known]
    for key in set(keys) - set(known):
        raise typer.BadParameter(f"nothing is called {key!r}; there are {', '.join(jobs)}")
    folder = _cache_folder()
    with progress(len(keys)) as begin, warnings.catch_warnings(action="ignore"):
        for key in keys:
            advance = begin(f"Compiling {known[key]}")
            jobs[known[key]]()
            advance(1)
    print(f"The compiled kernels are under {folder}")


def use_model(name: str, variants: list[dict[str, Any]] = _VARIANTS) -> Any:
    """Learn and read rows and batches, with and without missing cells, as a program would."""
    rng, labels = np.random.default_rng(0), np.arange(_ROWS) % 3
    factors = rng.normal(size=(_ROWS, 2)) + labels[:, None]
    complete = factors @ rng.normal(size=(2, _WIDTH)) + 0.3 * rng.normal(size=(_ROWS, _WIDTH))
    holed = np.where(rng.random(complete.shape) < 0.05, np.nan, complete)
    steps: list[tuple[str, Any]] = [("many", slice(-20)), *(("one", i) for i in range(-20, 0))]
    kind = getattr(streampca, name)
    accepted = inspect.signature(kind).parameters
    for variant, X in product(variants, (complete, holed)):
        options = {"n_components": 2, "n_subspaces": 2, "warmup": _ROWS // 2} | variant
        model = kind(**{key: value for key, value in options.items() if key in accepted})
        for verb, part in steps:
            getattr(model, f"learn_{verb}")(X[part], labels[part])
            for read in _READS:
                if hasattr(model, f"{read}_{verb}"):
                    getattr(model, f"{read}_{verb}")(X[part])
        if hasattr(model, "observe_one"):
            model.observe_one(X[0])
        if hasattr(model, "refresh"):
            model.refresh()
    return model


def _use_images() -> None:
    from streampca import streams, vision

    picture = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    streams.image_from_windows(streams.image_windows(picture), picture.shape)
    vision.denoise(picture)
    use_model("CRLS", [{}])
    use_model("PCA", [{}])


def _use_video() -> None:
    from streampca.vision import BackgroundSubtractor

    for shape in product((80, 400), (400,), (1, 3)):  # small and large, grey and colour
        camera = BackgroundSubtractor()
        for frame in np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8):
            camera.apply(frame)
        camera.background(frame)


def _cache_folder() -> str:
    """Where numba keeps kernels. Compiling would be in vain if it can write nowhere."""
    from streampca.streams.images import add_windows

    if (path := getattr(getattr(add_windows, "stats", None), "cache_path", None)) is None:
        raise ValueError("numba can keep no kernels here; set NUMBA_CACHE_DIR to a writable folder")
    # The folder of one package is `streams/__pycache__`, or else `streams_HASH`.
    return str(Path(path.removesuffix("__pycache__")).parent)
