"""The plant monitor as a river anomaly detector, with its sensors named by their keys."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

import streampca
from streampca.adapters.options import Option, adapts
from streampca.adapters.river.absent_keys import Absence
from streampca.adapters.river.base import Sample
from streampca.adapters.river.detectors import Detector
from streampca.adapters.river.frames import Table, TableRows
from streampca.adapters.river.inputs import Input
from streampca.adapters.river.rows import Values
from streampca.core import options
from streampca.core.interrupts import uninterrupted
from streampca.monitor import Expected, Reading

_KEY_OPTIONS = "angles", "inputs", "muted"


@adapts(streampca.Monitor)
class Monitor(Detector):
    """A detector that is safe in a score-then-learn loop, since it learns no row near an alarm.

    It should see every row, so it needs no filter. Events name sensors by their keys;
    `feature_names` only puts those keys first among the model's columns. `angles`, `inputs` and
    `muted` hold keys too, never column numbers.
    """

    feature_names: Iterable[Hashable] | None
    angles: Iterable[Hashable] | None
    inputs: Iterable[Hashable] | None
    _options: ClassVar = {
        "absent": Option("missing", str, 'A sensor that a sample lacks is "missing", or "zero".')
    }
    _fixed_options: ClassVar = {"feature_names"}

    def _prepare(self) -> None:
        options.choice("absent", self.absent, ("missing", "zero"))
        for name in "feature_names", *_KEY_OPTIONS:
            keys = getattr(self, name)
            if isinstance(keys, str) or not isinstance(keys, Iterable | None):
                raise TypeError(f"{name} must be a list of keys, not {keys!r}")
            vars(self)[name] = None if keys is None else list(dict.fromkeys(keys))
        super()._prepare()

    def score_one(self, x: Sample) -> float:
        """How unusual the sample is: about 1 when normal, and 0.0 during a warm-up."""
        row = self._features.row(x)
        return self.model.score_one(row) if len(row) else 0.0

    def observe_one(self, x: Sample) -> Reading:
        """Score a sample and learn it, in one call. The reading also has the limit and alarm."""
        if (row := self._features.whole_row(x)) is None:
            self._admit(sample := self._features.checked(x))
            if not len(row := self._features.filled(sample)):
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
            if len(table := Table(X, features.largest)):
                self._admit(table)
                self.model.learn_normal(TableRows(table, features))
            return
        samples = [{**features.checked(x)} for x in X]
        if names := {name: 0.0 for sample in samples for name in sample}:
            self._admit(names)
            self.model.learn_normal([features.filled(sample) for sample in samples])

    def accept(self, event: int | None = None) -> None:
        """Take the open event, or the one with this id, as a normal state."""
        self.model.accept(event)

    def confirm(self, event: int) -> None:
        """Say that this event is a real fault, so that it is never learned."""
        self.model.confirm(event)

    def retract(self, event: int) -> None:
        """Undo `accept` or `confirm` of this event."""
        self.model.retract(event)

    def rebaseline(self) -> None:
        """Forget what is normal, and start a new warm-up."""
        self.model.rebaseline()

    def mark_gap(self) -> None:
        """Say that the next sample does not follow the last."""
        self.model.mark_gap()

    def _new_model(self, **overrides: Any) -> Any:
        given = {name: getattr(self, name) for name in _KEY_OPTIONS}
        names = {name: keys and list(map(str, keys)) for name, keys in given.items()}
        return super()._new_model(feature_names=None, **names)  # until it has columns

    def _options_for(self, model: Any, usual: Any) -> dict[str, Any]:
        changes, keys = super()._options_for(model, usual), self._names_in(model)
        for name in _KEY_OPTIONS:
            if keys and changes.get(name):  # they may be column numbers
                changes[name] = [keys[k] if isinstance(k, int) else k for k in changes[name]]
        return changes

    def _names_in(self, model: Any) -> list[str]:
        return (model.feature_names or model._column_names) if model._n_features else []

    @uninterrupted
    def _admit(self, rows: Values | Table) -> None:
        given = Input(rows, (), None)
        if new := self._new_features(given.names, self.absent):
            self._widen(new, given, Absence(self.absent))

    def _new_features(self, names: Iterable[Hashable], absent: str) -> list[Hashable]:
        if self._features.columns:
            return super()._new_features(names, absent)
        first = list(self.feature_names or ())
        if not (first or (names := list(names))):
            return []
        # An angle or input that comes late, or is mistyped, still gets its column and its role.
        new = super()._new_features(
            {*names, *first, *(self.angles or ()), *(self.inputs or ())}, absent
        )
        return list(dict.fromkeys([*first, *new]))

    def _name_columns(self, new: list[Hashable]) -> None:
        super()._name_columns(new)
        self.model.feature_names = [str(name) for name in (*self._features.columns, *new)]
