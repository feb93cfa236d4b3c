"""What every river adapter shares: a core model whose columns follow the features' names."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from inspect import Parameter, signature
from math import isnan, nan
from typing import Any, ClassVar

from river import base
from river.utils import dataframe

from streampca.adapters.options import Adapter, Option
from streampca.adapters.river.features import Features, FrameRows, named
from streampca.core import options
from streampca.core.arrays import Floats
from streampca.core.labels import Supervised

Sample = Mapping[Any, Any]


class Estimator(Adapter, base.Estimator):
    """Checks a sample whole, then widens the model for its new features, then learns it.

    Attributes:
        model: The core model. Its columns are the features in `feature_names_in_`.
    """

    absent: str
    max_features: int
    _options: ClassVar = {
        "absent": Option(
            "missing", str, 'What a key that a sample lacks stands for: "missing" or "zero".'
        ),
        "max_features": Option(
            10_000, int, "A new key widens the model, up to this many. One more is an error."
        ),
    }

    def _prepare(self) -> None:
        options.choice("absent", self.absent, ("missing", "zero"))
        options.integer("max_features", self.max_features)
        self.model = self._new_model()
        self._features = Features((), nan if self.absent == "missing" else 0.0, self.model._largest)
        # The labels of empty samples that came before any feature, and wait for a width.
        self._waiting: Counter[tuple[Any, ...]] = Counter()

    @property
    def feature_names_in_(self) -> tuple[Hashable, ...]:
        """The features learned so far, in the order of the model's columns."""
        return self._features.names

    def debug_one(self, x: Sample) -> str:
        """A table of the sample as the model sees it."""
        row = self._features.row(x).tolist()
        cells = {
            name: "missing" if isnan(value) else f"{value:.6g}"
            for name, value in zip(self._features.names, row, strict=True)
        }
        cells |= {name: "not learned yet" for name, _ in x.items() if name not in cells}
        return table(cells)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        parameter = signature(cls).parameters.get("n_components")
        yield {"n_components": 2} if parameter and parameter.default is Parameter.empty else {}

    def _learn_one(self, x: Sample, *label: Any) -> Floats | None:
        """Learn a sample, and return the row that the model got."""
        if (row := self._features.whole_row(x)) is None:
            features = self._including(named(x).keys())
            row = features.row(x)
            if not self._adopt(features, [label]):
                return None
        self.model.learn_one(row, *label)
        return row

    def _learn_many(self, X: Any, *labels: Any) -> FrameRows | None:
        """Learn a frame, and return the rows that the model got."""
        frame = dataframe.into_frame(X)
        features = self._including(frame.columns)
        rows = FrameRows(frame, features)
        for y in labels:
            if (
                not hasattr(y, "__len__")
                or isinstance(y, str | bytes)
                or getattr(y, "ndim", 1) != 1
            ):
                raise TypeError(f"y must be a series with a label for each row, not {y!r:.40}")
            if len(y) != len(frame):
                raise ValueError(f"there are {len(frame)} rows but {len(y)} labels")
        each = zip(*labels, strict=True) if labels else [()] * len(frame)
        if not (len(frame) and self._adopt(features, each)):
            return None
        self.model.learn_many(rows, *labels)
        return rows

    def _including(self, names: Iterable[Hashable]) -> Features:
        return self._features.including(names, self.max_features)

    def _adopt(self, features: Features, labels: Iterable[tuple[Any, ...]]) -> bool:
        """Give the model these features, unless the coming rows' labels would be refused.

        Each row's label comes in a tuple, which is empty if it has none. False means that there is
        no feature yet, and that the rows now wait.
        """
        width = len(features.names)
        if width and features is self._features:
            return True
        labels = list(labels)
        if isinstance(self.model, Supervised):
            coming = (y for label in [*labels, *self._waiting] for y in label)
            self.model._reserve_classes(len(self.model._labels.including(coming)), max(width, 1))
        if not width:
            self._waiting.update(labels)
            return False
        self._resize(features)
        self._features = features
        for label in self._waiting.elements():
            self.model.learn_one(features.row({}), *label)
        self._waiting.clear()
        return True

    def _resize(self, features: Features) -> None:
        if self._features.names:
            self.model.widen(len(features.names), past=self.absent)
        else:
            self.model._start(len(features.names))


def table(cells: Mapping[Any, str]) -> str:
    width = max((len(str(name)) for name in cells), default=0)
    return "\n".join(f"{name!s:<{width}}  {cell}" for name, cell in cells.items())
