"""Anomaly detectors, which score 0.0 while warming up: anything else would starve a filter."""

from typing import Any, ClassVar

from river import base

import streampca
from streampca.adapters.options import Option, adapts
from streampca.adapters.river.base import Estimator, Sample
from streampca.core import options

_SHARE = 0.95
_LEAST_NOISE = 1e-6  # of a feature's mean variance
_HIGHEST_SCORE = 1e300  # infinity would make a filter's quantile NaN


class Detector(Estimator, base.AnomalyDetector):
    def learn_one(self, x: Sample) -> None:
        """Learn one sample."""
        self._learn_one(x)

    def learn_many(self, X: Any) -> None:
        """Learn the rows of a data frame in order. If one of them is bad, none is learned."""
        self._learn_many(X)


@adapts(streampca.PCA)
class ReconstructionDetector(Detector):
    """Scores a sample by how badly the principal components of those before it rebuild it.

    It learns whatever it is given. Put it in `anomaly.QuantileFilter` to keep anomalies out.
    """

    n_components: int | float | None
    warmup: int
    _options: ClassVar = {
        "n_components": Option(
            None,
            int | float | None,
            "With a number or a share, the score is the squared reconstruction error. None keeps "
            "95% of the variance, counts the error in units of the noise, and adds Hotelling's T², "
            "so that anomalies which were learned cannot hide in a component of their own.",
        ),
        "standardize": Option(True, bool, "Is on here, so that the features' units do not matter."),
        "warmup": Option(30, int, "How many samples are learned before the first is scored."),
    }

    def _prepare(self) -> None:
        options.integer("warmup", self.warmup, least=0)
        super()._prepare()

    def _new_model(self, **overrides: Any) -> Any:
        return super()._new_model(
            n_components=_SHARE if self.n_components is None else self.n_components
        )

    def score_one(self, x: Sample) -> float:
        """How unusual the sample is, judged by the features it has; 0.0 during the warm-up."""
        row, model = self._features.row(x), self.model
        if not len(row) or model.n_samples_seen_ < self.warmup:
            return 0.0
        score = model.spe_one(row)
        if self.n_components is None:
            fit = model._current()
            noise = max(fit.noise, _LEAST_NOISE * fit.total / len(row)) or 1.0
            score = score / noise + model.t2_one(row)
        return min(score, _HIGHEST_SCORE)
