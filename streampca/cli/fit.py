"""`streampca fit`: learn a model from a table."""

import inspect
import json
import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer

import streampca
from streampca.cli import table_options as reading

_DEFAULT_COMPONENTS = 2  # for a model that has no default of its own


@reading.with_table_options
def fit(
    data: reading.Data,
    save: Annotated[Path, typer.Option(metavar="MODEL", help="Save the model here.")],
    method: Annotated[
        str, typer.Option(metavar="NAME", help="A model: pca, crls, lda, pls, isomap, ...")
    ] = "pca",
    components: Annotated[
        int | None,
        typer.Option("--components", "-k", min=1, help="How many components, or GPCA subspaces."),
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="The class labels.")] = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column of numbers to predict.")
    ] = None,
    standardize: Annotated[
        bool, typer.Option("--standardize", help="Give columns in different units equal weight.")
    ] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="OPTION=VALUE", help="Any other option, as in window=5000."),
    ] = None,
    **given: Any,
) -> None:
    """Learn a model from the rows of a table, in one pass."""
    import numpy as np

    from streampca.cli import table_output
    from streampca.cli.show import describe
    from streampca.streams.tables import Finder, cells, open_table

    model = _model(method, components, standardize, settings or [])
    _check_answers(model, label, target)
    table_output.check_outputs(data, {"--save": save})
    _check_replaceable(save)
    table_output.prepare_stdout()
    options = reading.table_options(given)
    if target:  # a column that is asked for by name is taken for no counter, time or text
        options["columns"] = [*(options["columns"] or ["*"]), *target]
    with open_table(data, label=label, row_by_row=False, **options) as table:
        targets = Finder(table.names).matching(target or ())
        is_input, answers = ~np.isin(table.names, targets), list(map(table.names.index, targets))
        for block in table:
            if targets:
                model.learn_many(block.values[:, is_input], block.values[:, answers])
            else:
                model.learn_many(block.values, block.labels or None)
    if given["guesses"]:
        reading.print_guesses(table)
    if table.n_skipped > table.n_rows:
        raise ValueError(f"{table.name}: most lines were skipped, so no model is saved")
    for one, other in cells.spelt_alike(map(str, getattr(model, "classes_", ()))):
        reading.warn(f"the labels {one!r} and {other!r} are taken as two classes")
    if empty := [table.names[c] for c in answers if table.missing[c] == table.n_rows]:
        raise ValueError(f"{table.name}: the target {empty[0]} has no number, so no model is saved")
    model.metadata["columns"] = [name for name in table.names if name not in targets]
    if targets:
        model.metadata["targets"] = targets
    if options["missing"]:
        model.metadata["missing"] = options["missing"]
    model.refresh()
    model.save(save)
    print(*describe(model), "", *table.notes(), f"Saved {cells.printable(str(save))}", sep="\n")


def _model(method: str, components: int | None, standardize: bool, settings: list[str]) -> Any:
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
        there = ", ".join(parameters)
        raise typer.BadParameter(f"{kind.__name__} has no option {name}; it has {there}")
    return kind(**options)


def _model_class(method: str) -> type:
    names = {name.lower(): name for name in streampca.MODELS}
    key = re.sub(r"[-_ ]", "", method).lower()
    if key not in names:
        near = get_close_matches(key, names, n=1)
        hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(names)}"
        raise typer.BadParameter(f"no model is called {method!r}; {hint}", param_hint="--method")
    if key == "monitor":
        raise typer.BadParameter("use `streampca monitor --state FILE`", param_hint="--method")
    return getattr(streampca, names[key])


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise typer.BadParameter(f"{text!r} is not like window=5000", param_hint="--set")
    name = name.replace("-", "_").lower()
    try:
        return name, json.loads(value.lower().replace("none", "null"))
    except ValueError:
        return name, value


def _check_answers(model: Any, label: str | None, target: list[str] | None) -> None:
    """A regression learns from columns of numbers, and a discriminant from classes."""
    name, is_regression = type(model).__name__, isinstance(model, streampca.PLS)
    if is_regression != bool(target):
        need = "predicts numbers; name their column" if is_regression else "has no target; try pls"
        raise typer.BadParameter(f"{name} {need}", param_hint="--target")
    if getattr(model, "needs_labels", False) and label is None and not is_regression:
        raise typer.BadParameter(f"{name} needs classes; name their column", param_hint="--label")


def _check_replaceable(path: Path) -> None:
    """An earlier fit may be replaced, but neither a monitor's state nor any other file."""
    if not path.exists() or not path.stat().st_size:
        return
    with suppress(streampca.ModelFileError):
        if hasattr(streampca.load(path), "transform_many"):
            return
    raise ValueError(f"{path} exists and is not a fitted model, so --save will not replace it")
