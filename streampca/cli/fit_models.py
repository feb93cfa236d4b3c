"""Make any exported model from a command line's words."""

import inspect
import json
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import typer

import streampca
from streampca.cli.table_options import warn
from streampca.core.model import Model
from streampca.streams.tables.cells import folded, quoted

_DEFAULT_COMPONENTS = 2  # for a model that has no default of its own


def build(method: str, components: int | None, standardize: bool, settings: list[str]) -> Any:
    kind = _model_class(method)
    parameters = inspect.signature(kind).parameters
    options = dict(map(_setting, settings))
    if standardize:
        options["standardize"] = True
    size = next(iter(parameters.values()))  # n_components comes first, by contract
    if components is not None:
        options[size.name] = components
    elif size.default is size.empty:
        options.setdefault(size.name, _DEFAULT_COMPONENTS)
    for name in options.keys() - parameters.keys():
        raise typer.BadParameter(
            f"{kind.__name__} has no option {name}; it has {', '.join(parameters)}"
        )
    return kind(**options)


def _model_class(method: str) -> type:
    names = {name.lower(): name for name in streampca.MODELS}
    key = re.sub(r"[-_ ]", "", method).lower()
    if key not in names:
        near = get_close_matches(key, names, n=1)
        hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(names)}"
        raise typer.BadParameter(f"no model is called {method!r}; {hint}", param_hint="--method")
    if not issubclass(kind := getattr(streampca, names[key]), Model):
        raise typer.BadParameter("use `streampca monitor --state FILE`", param_hint="--method")
    return kind


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise typer.BadParameter(f"{text!r} is not like window=5000", param_hint="--set")
    name = name.replace("-", "_").lower()
    try:
        return name, json.loads(value.lower().replace("none", "null"))
    except ValueError:
        return name, value


def check_answers(model: Any, label: str | None, target: list[str] | None) -> None:
    """A regression learns from columns of numbers, and a discriminant from classes."""
    name, is_regression = type(model).__name__, isinstance(model, streampca.PLS)
    if is_regression != bool(target):
        need = "predicts numbers; name their column" if is_regression else "has no target; try pls"
        raise typer.BadParameter(f"{name} {need}", param_hint="--target")
    if getattr(model, "needs_labels", False) and label is None and not is_regression:
        raise typer.BadParameter(
            f"{name} learns from classes; name their column", param_hint="--label"
        )


def check_replaceable(path: Path) -> None:
    """An earlier fit may be replaced, but neither a monitor's state nor any other file."""
    if not path.exists() or not path.stat().st_size:
        return
    try:
        is_fit = isinstance(streampca.load(path), Model)
    except streampca.ModelFileError:
        is_fit = False
    if not is_fit:
        raise ValueError(f"{path} exists and is not a fitted model, so --save will not replace it")


def warn_of_twin_classes(model: Any) -> None:
    """`Pump` and `pump` are likely one class, but `A` and `a` may be two."""
    first: dict[str, str] = {}
    for label in map(str, getattr(model, "classes_", ())):
        if (twin := first.setdefault(folded(label).rstrip("."), label)) != label:
            warn(f"the labels {quoted(twin)} and {quoted(label)} are taken as two classes")
