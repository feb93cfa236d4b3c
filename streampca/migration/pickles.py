"""Open the pickles of earlier releases, which name modules and classes that have since gone.

A helper class of those releases is replaced by a dict of its attributes, and the model or adapter
that held it is rebuilt from a record.
"""

import io
import pickle
import sys
from collections.abc import Collection
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from streampca.core.record import Record
from streampca.core.storage import FilePath
from streampca.migration import version1

# The modules that pickles of format 2 name. `pickle.load` must find each of them for good.
_MODULES = """
    adapters.river.absence adapters.river.bounds adapters.river.classifier adapters.river.detectors
    adapters.river.features adapters.river.lessons adapters.river.models adapters.river.monitor
    adapters.sklearn.incremental adapters.sklearn.models adapters.sklearn.truncated core.moments
    monitor.events monitor.monitor plant.fleet scatter.discriminants scatter.discriminants.model
    scatter.discriminants.ridge_dca scatter.factors scatter.factors.model scatter.pca
    tracking.brockett tracking.crls tracking.psa tracking.robust tracking.robust.model
    windowed.embedding.general windowed.embedding.models windowed.gpca.model windowed.robust.model
"""


def load_pickle(path: FilePath) -> Any:
    """What a pickle of any release holds: models, adapters, and pipelines of them.

    Only the first release's pickles need it; later ones open with `pickle.load` too. Like that, it
    runs code from the file, so open only files that you trust.
    """
    pickled = Path(path).read_bytes()
    is_format_1 = b"_n_features" in pickled  # no later release pickles a private attribute
    return _Unpickler(io.BytesIO(pickled)).load() if is_format_1 else pickle.loads(pickled)


class _Unpickler(pickle.Unpickler):
    """For format 1, in which each object of ours was pickled as its attributes."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "Event" and module.startswith("streampca."):  # a part of a monitor's state
            return type(name, (_Helper,), {})
        is_ours = module.startswith("streampca.") and not module.startswith("streampca.streams")
        found = _present_class(module, name) if is_ours else super().find_class(module, name)
        return _upgrading(found) if hasattr(found, "_take_record") else found


class _Helper(dict[str, Any]):
    """An object's attributes, with its "class" and the "arguments" that it was made from."""

    def __new__(cls, *arguments: Any) -> "_Helper":
        helper = super().__new__(cls)
        helper.update({"class": cls.__name__, "arguments": arguments})
        return helper

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.update(attributes)


def _present_class(module: str, name: str) -> Any:
    """The public class of that name, wherever it is today; or a stand-in for a helper."""
    parts = module.split(".")
    home = {"adapters": 3, "monitor": 2, "plant": 2}.get(parts[1], 1)
    package = import_module(".".join(parts[:home]))
    return getattr(package, name) if name in package.__all__ else type(name, (_Helper,), {})


@cache
def _upgrading(model_class: type) -> type:
    """A stand-in for a model's class, whose objects become the real thing once they have state."""

    def __init__(model: Any, *args: Any, **kwargs: Any) -> None:  # the class itself was pickled
        model.__class__ = model_class
        model.__init__(*args, **kwargs)

    def __setstate__(model: Any, state: dict[str, Any]) -> None:
        model.__class__ = model_class
        ours = next(c for c in model_class.__mro__ if c.__module__.startswith("streampca."))
        record = version1.upgrade(state | {"class": ours.__name__})
        added = _added(state, {"metadata", *record["options"]})
        model.__setstate__({"record": record, "added": added})

    methods = {"__init__": __init__, "__setstate__": __setstate__}
    return type(model_class.__name__, (model_class,), methods)


def _added(old: dict[str, Any], ours: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in old.items() if name[0] != "_" and name not in ours}


class _FormerModules:
    """The last of Python's finders, so it is asked only for a module that is really gone."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith("streampca.") and name.removeprefix("streampca.") in _MODULES.split():
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_former_attribute, module.__name__)


def _former_attribute(module: str, name: str) -> Any:
    if not name[0].isupper():  # tools probe every module for such names as __file__
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return _present_class(module, name)


sys.meta_path.append(_FormerModules())


def adapter_state(library: str, option_names: Collection[str], old: dict[str, Any]) -> Record:
    """Today's pickled state, from the attributes of an adapter of format 1 or 2."""
    # An option that the adapter did not have yet keeps the value that its model was built with.
    known = (old["model"].get_options() if library == "river" else {}) | old
    options = {name: known[name] for name in option_names if name in known}
    if old.get("_key_prefix", "")[-1:].isdigit():
        options["prefix"] = old["_key_prefix"]  # a union had numbered it
    state = _river(old) if library == "river" else _sklearn(old, options)
    added = _added(old, {*options, "model", "model_", "feature_names_in_"})
    if "_metadata_request" in old:
        added["_metadata_request"] = old["_metadata_request"]
    return {"record": {"format_version": 3, "options": options, "state": state}, "added": added}


def _river(old: dict[str, Any]) -> Record:
    features, waiting = old["_features"], old["_waiting"]
    if features["arguments"]:  # format 1
        keys, fill, _ = features["arguments"]
        features = {"columns": keys, "fills": [fill] * len(keys)}
        waiting = {(labels, None): count for labels, count in waiting.items()}
    keys, trial = list(features["columns"]), old.get("_trial")
    zeros = [key for key, fill in zip(keys, features["fills"], strict=True) if fill == 0]
    usual = "zero" if old["absent"] == "zero" or (keys and zeros == keys) else "missing"
    usual, _, largest = old["_absence"]["arguments"] if old.get("_absence") else (usual, [], 0)
    kept: Any = [({}, *each) for each, count in waiting.items() for _ in range(count)]
    if is_early := trial and not trial["arguments"][0]["_features"]["columns"]:
        kept = [lesson["arguments"] for lesson in trial["arguments"][3]]
    kept = [{"sample": x, "y": y[0] if y else None, "weight": w} for x, y, w in kept]
    bounds = old.get("_bounds") or {"moments": old.get("_moments"), "least_weight": 1.0}
    return {
        "model": old["model"].to_record(),
        "keys": keys,
        "absent": usual,
        "counts": zeros if usual == "missing" else [],
        "largest_count": max(largest, 1) if zeros else largest,
        "is_sparse": features.get("is_sparse", False),
        "bounds": bounds["moments"] and _bounds(bounds["moments"], bounds["least_weight"]),
        "first_samples": kept if is_early or not keys else None,
    }


def _bounds(moments: Any, least_weight: float) -> Record:
    old = moments if isinstance(moments, dict) else vars(moments)
    (weights, origin, offset, variance), (_, weight, _, is_uneven) = old["_table"], old["_totals"]
    table = np.array([np.where(is_uneven, weights, weight), origin + offset, variance])
    return {"weight": float(weight), "least_weight": least_weight, "moments": table}


def _sklearn(old: dict[str, Any], options: dict[str, Any]) -> Record:
    """Other fitted attributes are public, and so pass as the user's own do."""
    model, names, classes = map(old.get, ("model_", "feature_names_in_", "_declared_classes"))
    renamed = {"_sums": "feature_sums_", "_counts": "feature_counts_"}
    return {
        "model": model and model.to_record(),
        "feature_names": None if names is None else list(names),
        "attributes": {name: old[former] for former, name in renamed.items() if former in old},
        "output": old.get("_sklearn_output_config"),
        "fitted_options": model and options | (old.get("_fitted_options") or {}),
        "classes": None if classes is None else classes.tolist(),
    }
