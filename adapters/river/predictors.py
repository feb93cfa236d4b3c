"""The classifiers and the regressor, which choose their own horizon by default."""

from math import log
from typing import Any

import numpy as np
from river import base
from river.utils import dataframe

import streampca
from streampca.adapters.river.base import Sample, WeightedWithY
from streampca.adapters.river.rows import Table

# river 0.27 tells kinds of step apart by these bases. Later releases look at their methods.
_Classifier: Any = getattr(base, "MiniBatchClassifier", base.Classifier)
_Regressor: Any = getattr(base, "MiniBatchRegressor", base.Regressor)


class Predictor(WeightedWithY):
    """Chooses its own horizon by default.

    Other Parameters:
        half_life: Is "auto" here. None never forgets.
    """

    half_life: float | str | None = "auto"

    @property
    def half_life_(self) -> float | None:
        """The horizon that leads now, where None never forgets; or the fixed `half_life`."""
        return self.model.half_life_

    def _frame_and_rows(self, X: Any) -> tuple[Any, Any]:
        table = Table(X, self._features.largest)
        return table.frame, table.rows(self._features)


class Classifier(Predictor, _Classifier):
    """A classifier for any number of classes. Before any learning it predicts None."""

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_one(self, x: Sample, **kwargs: Any) -> Any:
        """The most probable class."""
        row = self._features.row(x)
        return self.model.predict_one(row) if len(row) else None

    def predict_proba_one(self, x: Sample, **kwargs: Any) -> dict[Any, float]:
        """The probability of each class seen so far."""
        if not len(row := self._features.row(x)):
            return {}
        probabilities = _with_heavy_tails(self.model.predict_proba_one(row).tolist())
        return dict(zip(self.model._labels.published, probabilities, strict=True))

    def predict_many(self, X: Any) -> Any:
        """The most probable class of each row, as a series."""
        frame, rows = self._frame_and_rows(X)
        labels = self.model.predict_many(rows).tolist() if rows.shape[1] else [None] * len(frame)
        return dataframe.to_native_series(labels, name=None, like=frame)

    def predict_proba_many(self, X: Any) -> Any:
        """The probabilities of each row, as a frame with a column for each class."""
        frame, rows = self._frame_and_rows(X)
        if not rows.shape[1]:
            return dataframe.to_native_frame(rows[:], like=frame, columns=[])
        cells = self.model.predict_proba_many(rows)
        cells = np.reshape([_with_heavy_tails(each) for each in cells.tolist()], cells.shape)
        return dataframe.to_native_frame(cells, like=frame, columns=self.model._labels.published)


class LDAClassifier(Classifier, core=streampca.LDA):
    """Linear discriminant analysis as a classifier. Before any learning it predicts None."""


class RDAClassifier(Classifier, core=streampca.RDA):
    """Regularised discriminant analysis as a classifier. Before any learning it predicts None."""


class PLSRegressor(Predictor, _Regressor, core=streampca.PLS):
    """Partial least squares for one target, which may be None. Before the first it predicts 0.0."""

    def predict_one(self, x: Sample) -> float:
        """The sample's target."""
        row = self._features.row(x)
        return self.model.predict_one(row) if self.model.n_targets_ else 0.0

    def predict_many(self, X: Any) -> Any:
        """The target of each row, as a series."""
        frame, rows = self._frame_and_rows(X)
        targets = self.model.predict_many(rows) if self.model.n_targets_ else np.zeros(len(frame))
        return dataframe.to_native_series(targets, name=None, like=frame)


def _with_heavy_tails(probabilities: list[float]) -> list[float]:
    """Odds of exp(-s) against the best class become (1 + s / 3)^-3, which keeps the order.

    Real classes have outliers and drift, so the model's own tails make it far too sure.
    """
    best = max(probabilities)
    odds = [(1 + log(best / (p + 1e-300)) / 3) ** -3 for p in probabilities]
    total = sum(odds)
    return [each / total for each in odds]
