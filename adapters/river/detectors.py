"""Anomaly detectors. Both score 0.0 while warming up: anything else would starve a filter."""

from collections.abc import Hashable, Iterable
from typing import Any, ClassVar

from river import base

import streampca
from streampca.adapters.options import Option, adapts
from streampca.adapters.river.absence import Absence
from streampca.adapters.river.base import Estimator, Sample
from streampca.adapters.river.lessons import Lesson
from streampca.core import options
from streampca.monitor import Reading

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
        if self.n_components is None:
            self.model = self._new_model(n_components=_SHARE)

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


@adapts(streampca.Monitor)
class Monitor(Detector):
    """A detector that is safe in a score-then-learn loop, since it learns no row near an alarm.

    It should see every row, so it needs no filter. Events name sensors by their keys;
    `feature_names` only puts those keys first among the model's columns.
    """

    feature_names: Iterable[Hashable] | None
    _options: ClassVar = {
        "absent": Option("missing", str, 'A sensor that a sample lacks is "missing", or "zero".')
    }
    _fixed_options: ClassVar = {"feature_names"}

    def _prepare(self) -> None:
        options.choice("absent", self.absent, ("missing", "zero"))
        if self.feature_names is not None and not isinstance(self.feature_names, str):
            vars(self)["feature_names"] = list(dict.fromkeys(self.feature_names))
        super()._prepare()
        self.model.feature_names = None  # until the model has columns

    def score_one(self, x: Sample) -> float:
        """How unusual the sample is: about 1 when normal, and 0.0 during a warm-up."""
        row = self._features.row(x)
        return self.model.score_one(row) if len(row) else 0.0

    def observe_one(self, x: Sample) -> Reading:
        """Score a sample and learn it, in one call. The reading also has the limit and alarm."""
        if (row := self._features.whole_row(x)) is None:
            lesson = Lesson(sample := self._features.checked(x), (), None)
            if new := self._new_features(sample, self.absent):
                self._widen(new, lesson, Absence(self.absent))
            if not len(row := self._features.filled(sample)):
                self.learn_one(x)
                return Reading()
        return self.model.observe_one(row)

    def contributions(self, x: Sample) -> dict[Hashable, float]:
        """Each feature's share of the blame for a sample that is about to be learned."""
        row = self._features.row(x)
        return self._by_name(self.model.contributions(row)) if len(row) else {}

    def _new_features(self, names: Iterable[Hashable], absent: str) -> list[Hashable]:
        new = super()._new_features(names, absent)
        if self._features.columns or not self.feature_names:
            return new
        return list(dict.fromkeys([*self.feature_names, *new]))

    def _name_columns(self, new: list[Hashable]) -> None:
        super()._name_columns(new)
        self.model.feature_names = [str(name) for name in (*self._features.columns, *new)]
