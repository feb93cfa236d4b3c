"""Anomaly detectors. Both score 0.0 while warming up: anything else would starve a filter."""

from collections.abc import Hashable, Iterable
from typing import Any, ClassVar

from river import base

import streampca
from streampca.adapters.options import Option, adapts
from streampca.adapters.river.base import Estimator, Sample
from streampca.adapters.river.features import Features, named
from streampca.core import options
from streampca.monitor import Reading


class Detector(Estimator, base.AnomalyDetector):
    def learn_one(self, x: Sample) -> None:
        """Learn one sample."""
        self._learn_one(x)

    def learn_many(self, X: Any) -> None:
        """Learn the rows of a data frame in order. If one of them is bad, none is learned."""
        self._learn_many(X)


@adapts(streampca.PCA)
class ReconstructionDetector(Detector):
    """Scores a sample by its squared distance from the principal subspace of those before it.

    It learns whatever it is given. Put it in `anomaly.QuantileFilter` to keep anomalies out.
    """

    warmup: int
    _options: ClassVar = {
        "n_components": Option(
            0.9, int | float, "Must leave something over. A share leaves at least one direction."
        ),
        "standardize": Option(True, bool, "Is on here, so that the features' units do not matter."),
        "warmup": Option(30, int, "How many samples are learned before the first is scored."),
    }

    def _prepare(self) -> None:
        super()._prepare()
        options.integer("warmup", self.warmup, least=0)
        if self.model.n_components is None:
            raise ValueError("n_components=None would leave no error: give a number or a share")

    def score_one(self, x: Sample) -> float:
        """The squared reconstruction error of the sample's features; 0.0 during the warm-up."""
        row, model = self._features.row(x), self.model
        if not len(row) or model.n_samples_seen_ < self.warmup:
            return 0.0
        if isinstance(model.n_components, float) and model.n_components_ == len(row):
            # The share takes every direction, which would hide every anomaly: give up the last.
            rebuilt = model.inverse_transform_one(model.transform_one(row))
            return float(model.components_[-1] @ ((rebuilt - model.mean_) / model.scale_)) ** 2
        return model.spe_one(row)


@adapts(streampca.Monitor)
class Monitor(Detector):
    """A detector that is safe in a score-then-learn loop, since it learns no row near an alarm.

    It should see every row, so it needs no filter. Events name sensors by their keys;
    `feature_names` only puts those keys first among the model's columns.
    """

    feature_names: Iterable[Hashable] | None

    def _prepare(self) -> None:
        if self.feature_names is not None and not isinstance(self.feature_names, str):
            self.feature_names = list(dict.fromkeys(self.feature_names))
        super()._prepare()
        self.model.feature_names = None  # until the model has columns

    def score_one(self, x: Sample) -> float:
        """How unusual the sample is: about 1 when normal, and 0.0 during a warm-up."""
        row = self._features.row(x)
        return self.model.score_one(row) if len(row) else 0.0

    def observe_one(self, x: Sample) -> Reading:
        """Score a sample and learn it, in one call. The reading also has the limit and alarm."""
        features = self._including(named(x).keys())
        row = features.row(x)
        return self.model.observe_one(row) if self._adopt(features, [()]) else Reading()

    def contributions(self, x: Sample) -> dict[Hashable, float]:
        """Each feature's share of the blame for a sample that is about to be learned."""
        row = self._features.row(x)
        shares = self.model.contributions(row).tolist() if len(row) else []
        return dict(zip(self._features.names, shares, strict=True))

    def _including(self, names: Iterable[Hashable]) -> Features:
        known = self._features
        if self.feature_names and not known.names:
            known = Features(self.feature_names, known.absent, known.largest)
        return known.including(names, self.max_features)

    def _resize(self, features: Features) -> None:
        super()._resize(features)
        self.model.feature_names = [str(name) for name in features.names]
