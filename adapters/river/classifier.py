"""Linear discriminant analysis as a river classifier."""

from typing import Any

import numpy as np
from river import base
from river.utils import dataframe

import streampca
from streampca.adapters.options import adapts
from streampca.adapters.river.base import Estimator, Sample
from streampca.adapters.river.frames import Table, TableRows
from streampca.adapters.river.inputs import checked_label, checked_weight
from streampca.core.arrays import Floats

# river 0.27 tells kinds of step apart by this base. Later releases look at their methods.
_MiniBatch: Any = getattr(base, "MiniBatchClassifier", base.Classifier)


@adapts(streampca.LDA)
class LDAClassifier(Estimator, _MiniBatch):
    """A classifier for any number of classes. Before any learning it predicts None."""

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Sample, y: Any, w: float = 1.0) -> None:
        """Learn one sample and its label. A whole weight counts as that many copies."""
        self._learn_one(x, (checked_label(y),), checked_weight(w))

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """Learn the rows of a data frame and their labels. If one is bad, none is learned."""
        self._learn_many(X, (y,), w)

    def predict_one(self, x: Sample, **kwargs: Any) -> Any:
        """The most probable class."""
        row = self._features.row(x)
        return self.model.predict_one(row) if len(row) else None

    def predict_proba_one(self, x: Sample, **kwargs: Any) -> dict[Any, float]:
        """The probability of each class seen so far."""
        row = self._features.row(x)
        if not len(row):
            return {}
        probabilities = _with_heavy_tails(self.model.predict_proba_one(row)).tolist()
        return dict(zip(self.model.classes_.tolist(), probabilities, strict=True))

    def predict_many(self, X: Any) -> Any:
        """The most probable class of each row, as a series."""
        table = Table(X, self._features.largest)
        frame, rows = table.frame, TableRows(table, self._features)
        labels = self.model.predict_many(rows).tolist() if rows.shape[1] else [None] * len(frame)
        return dataframe.to_native_series(labels, name=None, like=frame)

    def predict_proba_many(self, X: Any) -> Any:
        """The probabilities of each row, as a frame with a column for each class."""
        table = Table(X, self._features.largest)
        frame, rows = table.frame, TableRows(table, self._features)
        if not rows.shape[1]:
            return dataframe.to_native_frame(rows[:], like=frame, columns=[])
        classes = self.model.classes_.tolist()
        return dataframe.to_native_frame(
            _with_heavy_tails(self.model.predict_proba_many(rows)), like=frame, columns=classes
        )


def _with_heavy_tails(probabilities: Floats) -> Floats:
    """Odds of exp(-s) against the best class become (1 + s / 3)^-3, which keeps the order.

    Real classes have outliers and drift, so a Gaussian's tails make it far too sure.
    """
    logs = np.log(probabilities.astype(float) + 1e-300)
    odds = (1 + (logs.max(axis=-1, keepdims=True) - logs) / 3) ** -3
    return odds / odds.sum(axis=-1, keepdims=True)
