"""Anomaly detectors, which score 0.0 while warming up: anything else would starve a filter."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import wraps
from typing import Any, ClassVar

import numpy as np
from river.base import AnomalyDetector

import streampca
from streampca.adapters.river.absent_keys import Absence, Values
from streampca.adapters.river.base import Estimator, Sample
from streampca.adapters.river.rows import Table
from streampca.core import options
from streampca.core.interrupts import uninterrupted
from streampca.monitor import Expected, Reading

_SHARE = 0.95
_LEAST_NOISE = 1e-6  # of a feature's mean variance
_HIGHEST_SCORE = 1e300  # infinity would make a filter's quantile NaN


class ReconstructionDetector(Estimator, AnomalyDetector, core=streampca.PCA):
    """Scores a sample by how badly the principal components of those before it rebuild it.

    It learns whatever it is given. Put it in `anomaly.QuantileFilter` to keep anomalies out.

    Other Parameters:
        n_components: With a number or a share, the score is the squared reconstruction error. None
            keeps 95% of the variance, counts the error in units of the noise, and adds Hotelling's
            T², so that anomalies which were learned cannot hide in a component of their own.
        standardize: Is on here, so that the features' units do not matter.
        warmup: How many samples are learned before the first is scored.
    """

    n_components: int | float | None = None
    standardize: bool = True
    warmup: int = 30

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

    def _new_model(self, **overrides: Any) -> Any:
        options.integer("warmup", self.warmup, least=0)
        count = _SHARE if self.n_components is None else self.n_components
        return super()._new_model(n_components=count)


def _passed_on(verb: Callable[..., None]) -> Callable[..., None]:
    """One of the core's methods that takes no sample, as the adapter's."""

    @wraps(verb)
    def method(self: Estimator, *args: Any, **kwargs: Any) -> None:
        verb(self.model, *args, **kwargs)

    return method


class Monitor(Estimator, AnomalyDetector, core=streampca.Monitor):
    """A detector that is safe in a score-then-learn loop, since it learns no row near an alarm.

    It should see every row, so it needs no filter. Events name sensors by their keys;
    `feature_names` only puts those keys first among the model's columns. `angles`, `inputs` and
    `muted` hold keys too, never column numbers. `absent` is "missing" here, and cannot be "auto".
    """

    feature_names: Iterable[Hashable] | None
    angles: Iterable[Hashable] | None
    inputs: Iterable[Hashable] | None
    absent: str = "missing"
    _fixed_options: ClassVar = {"feature_names"}

    accept = _passed_on(streampca.Monitor.accept)
    confirm = _passed_on(streampca.Monitor.confirm)
    retract = _passed_on(streampca.Monitor.retract)
    rebaseline = _passed_on(streampca.Monitor.rebaseline)
    mark_gap = _passed_on(streampca.Monitor.mark_gap)

    def score_one(self, x: Sample) -> float:
        """How unusual the sample is: about 1 when normal, and 0.0 during a warm-up."""
        row = self._features.row(x)
        return self.model.score_one(row) if len(row) else 0.0

    def observe_one(self, x: Sample) -> Reading:
        """Score a sample and learn it, in one call. The reading also has the limit and alarm."""
        if (row := self._features.quick_row(x)) is None:
            self._admit(sample := self._features.checked(x))
            if not len(row := self._features.row_of(sample)):
                self.learn_one(x)
                return Reading()
        return self.model.observe_one(row)

    def contributions(self, x: Sample) -> dict[Hashable, float]:
        """Each feature's share of the blame for a sample that is about to be learned."""
        row = self._features.row(x)
        return self._by_name(self.model.contributions(row)) if len(row) else {}

    def expected(self, x: Sample) -> dict[Hashable, Expected]:
        """Each sensor's expected value and normal band, for a sample that is about to be learned.

        They are NaN during a warm-up, and for a sensor that is not watched.
        """
        if not len(row := self._features.row(x)):
            return {}
        bands = self._by_name(np.transpose(self.model.expected(row)))
        return {name: Expected(*band) for name, band in bands.items()}

    def learn_normal(self, X: Any) -> None:
        """Take consecutive samples that you vouch for as normal: a data frame, or dicts in turn."""
        features = self._features
        if isinstance(X, Mapping):
            raise TypeError("learn_normal takes several samples: a list of dicts, or a data frame")
        if hasattr(X, "columns"):
            if (table := Table(X, features.largest)).n_rows:
                self._admit(table)
                self.model.learn_normal(table.rows(features))
            return
        samples = [{**features.checked(x)} for x in X]
        if names := {name: 0.0 for sample in samples for name in sample}:
            self._admit(names)
            self.model.learn_normal([features.row_of(sample) for sample in samples])

    def _new_model(self, **overrides: Any) -> Any:
        options.choice("absent", self.absent, ("missing", "zero"))
        for name in "feature_names", "angles", "inputs", "muted":
            keys = getattr(self, name)
            if isinstance(keys, str) or not isinstance(keys, Iterable | None):
                raise TypeError(f"{name} must be a list of keys, not {keys!r}")
            keys = vars(self)[name] = None if keys is None else list(dict.fromkeys(keys))
            overrides[name] = keys and list(map(str, keys))
        return super()._new_model(**overrides | {"feature_names": None})  # until it has columns

    @uninterrupted
    def _admit(self, rows: Values | Table) -> None:
        self._widen(self._new_features(rows, self._features.absence), rows)

    def _new_features(self, names: Iterable[Hashable], absence: Absence) -> list[Hashable]:
        first = list(self.feature_names or ())
        if self._features.columns or not (first or list(names)):
            return super()._new_features(names, absence)
        # An angle or input that comes late, or is mistyped, still gets its column and its role.
        names = {*names, *first, *(self.angles or ()), *(self.inputs or ())}
        return list(dict.fromkeys([*first, *super()._new_features(names, absence)]))

    def _add_columns(self, names: list[Hashable], past: str) -> None:
        super()._add_columns(names, past)
        self.model.feature_names = list(map(str, self._features.columns))
