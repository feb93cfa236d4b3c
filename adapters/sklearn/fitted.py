"""What a scikit-learn estimator saves: its core model, and the attributes that `fit` has set."""

from typing import Any, ClassVar

import numpy as np

from streampca.adapters.records import Recorded
from streampca.core.record import Fields, Record


class Fitted(Recorded):
    """By scikit-learn's convention, the names of fitted attributes end in an underscore."""

    _library = "sklearn"
    _core: ClassVar[Any]

    def _is_recorded(self, attribute: str) -> bool:
        return attribute.endswith("_") or attribute == "_sklearn_output_config"

    def _record(self) -> Record:
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        model, names = fitted.pop("model_", None), fitted.pop("feature_names_in_", None)
        return {
            "model": model and model.to_record(),
            "feature_names": None if names is None else list(names),
            "attributes": fitted,
            "output": vars(self).get("_sklearn_output_config"),
        }

    def _restore(self, options: dict[str, Any], saved: Fields) -> None:
        self._construct(**options)
        attributes = saved.value("attributes", dict)
        saved.require(all(n.endswith("_") for n in attributes), "attributes", "must end in _")
        vars(self).update(attributes)
        if saved.has("model"):
            vars(self)["model_"] = self._core.from_record(saved.value("model", dict))
        if saved.has("feature_names"):
            self.feature_names_in_ = np.array(saved.value("feature_names", list), object)
        if saved.has("output"):
            self._sklearn_output_config = saved.value("output", dict)
