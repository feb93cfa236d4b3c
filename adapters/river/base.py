"""What every river adapter shares: a core model whose columns follow the features' names."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from copy import deepcopy
from inspect import Parameter, signature
from itertools import groupby
from math import isnan
from typing import Any, ClassVar, Self

from river import base

from streampca.adapters.options import Adapter, Option
from streampca.adapters.river.absent_keys import Absence, Trial
from streampca.adapters.river.frames import Table, TableRows
from streampca.adapters.river.inputs import Input, checked_weight
from streampca.adapters.river.rows import Features, Values
from streampca.core import options
from streampca.core.interrupts import uninterrupted
from streampca.core.labels import Supervised
from streampca.core.record import Fields, Record

Sample = Mapping[Any, Any]

# How many features stop a stream whose keys never end, such as one with an identifier among them.
_MOST_FEATURES = 10_000
_MOST_SPARSE_FEATURES = 1_000_000


class Estimator(Adapter, base.Estimator):
    """Checks a sample whole, then widens the model for its new features, then learns it.

    Attributes:
        model: The core model. Its columns are the features in `feature_names_in_`. One that is
            assigned brings its options, and its columns' names become the keys.
    """

    model: Any
    absent: str
    max_features: int | None
    _options: ClassVar = {
        "absent": Option(
            "auto",
            str,
            'What a key that a sample lacks stands for: "zero", "missing", or "auto", which is '
            "zero for counts and other sparse values, and missing for readings.",
        ),
        "max_features": Option(
            None,
            int | None,
            "A new key widens the model, up to this many. One more is an error. None is 10,000, "
            "or a million where sparse dicts stay sparse.",
        ),
    }
    _library = "river"
    _own_attributes: ClassVar = {"model", "_features", "_waiting", "_absence", "_trial"}
    # The adapter's own options that what it has learned depends on.
    _fixed_options: ClassVar[set[str]] = set()

    def _prepare(self) -> None:
        options.choice("absent", self.absent, ("auto", "missing", "zero"))
        if self.max_features is not None:
            options.integer("max_features", self.max_features)
        self._begin_with(self._new_model())

    def _begin_with(self, model: Any) -> None:
        vars(self)["model"] = model
        self._features = Features(self.model._largest)
        # The labels and weights of empty samples that came before any feature.
        self._waiting: Counter[tuple[Any, Any]] = Counter()
        # With absent="auto", what an absent key means is None until a trial has settled it.
        self._absence = None if self.absent == "auto" else Absence(self.absent)
        self._trial: Trial | None = None

    @property
    def feature_names_in_(self) -> tuple[Hashable, ...]:
        """The features learned so far, in the order of the model's columns."""
        return tuple(self._features.columns)

    def debug_one(self, x: Sample) -> str:
        """A table of the sample as the model sees it."""
        cells = {
            name: "missing" if isnan(value) else f"{value:.6g}"
            for name, value in self._by_name(self._features.row(x)).items()
        }
        cells |= {name: "not learned yet" for name, _ in x.items() if name not in cells}
        return table(cells)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """A new adapter with the same parameters, and with what was learned if that is asked.

        Raises:
            ValueError: What was learned depends on a parameter that is to change.
        """
        fresh = super().clone(new_params)
        if not include_attributes:
            return fresh
        clone = deepcopy(self)
        if new_params:
            clone._set_options({name: getattr(fresh, name) for name in self._option_names})
            vars(clone).update({name: getattr(fresh, name) for name in new_params})
        return clone

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        """Change options, such as `half_life`, from now on. If one is refused, none changes."""
        super().mutate({k: v for k, v in new_attrs.items() if k not in self._mutable_attributes})
        self._set_options(new_attrs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._option_names and "model" in vars(self):
            self._set_options({name: value})
        elif name == "model":
            self._adopt(value)
        else:
            super().__setattr__(name, value)

    def _is_recorded(self, attribute: str) -> bool:
        return attribute in self._own_attributes

    def _record(self) -> Record:
        return {
            "learned": self._learned_record(),
            "absence": self._absence and self._absence.record(),
            "trial": self._trial and self._trial.record(),
        }

    def _restore(self, options: dict[str, Any], saved: Fields) -> None:
        self._construct(**options)
        self._restore_learned(saved.part("learned"))
        self._absence = Absence.restored(saved.part("absence")) if saved.has("absence") else None
        if saved.has("trial"):
            self._trial = Trial.restored(saved.part("trial"), self._features)

    def _learned_record(self) -> Record:
        """What learning a trial's samples again would change."""
        waiting = [
            {"labels": list(labels), "weight": weight, "count": count}
            for (labels, weight), count in self._waiting.items()
        ]
        return {"model": self.model.to_record(), **self._features.record(), "waiting": waiting}

    def _restore_learned(self, saved: Fields) -> None:
        vars(self)["model"] = self._core.from_record(saved.value("model", dict))
        self._features = Features(self.model._largest)
        self._features.restore(saved, self.model._n_features)
        self._waiting = Counter()
        for part in saved.parts("waiting"):
            labels, weight = tuple(part.value("labels", list)), checked_weight(part.value("weight"))
            self._waiting[labels, weight] = part.integer("count")

    @uninterrupted
    def _adopt(self, model: Any) -> None:
        """Wrap `model` in place of the present one, or raise and change nothing."""
        changes, keys = self._options_for(model, self._new_model()), self._keys_for(model)
        absence = self._absence if keys == list(self._features.columns) else None
        vars(self).update(changes)
        self._begin_with(model)
        is_sparse = bool(keys) and getattr(model, "_is_all_sparse", False)
        self._absence = self._absence or absence or (Absence("zero") if is_sparse else None)
        self._features.is_sparse = is_sparse
        self._features.extend(keys, "zero")
        self._features.refill((self._absence or Absence("missing")).of_known)

    def _keys_for(self, model: Any) -> list[Hashable]:
        """The keys for a model's columns: its names, or the present keys if those fit."""
        names, keys = self._names_in(model), list(self._features.columns)
        if len(keys) == model._n_features and list(map(str, keys[: len(names)])) == names:
            return keys
        if len(names) != model._n_features:
            raise ValueError(
                "this model's columns have no names, so they cannot be matched to keys: teach it "
                "from a data frame, or save and load the adapter itself"
            )
        return [*names]

    def _names_in(self, model: Any) -> list[str]:
        return model._column_names

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"absent", "max_features", *self._core._changeable} & set(self._option_names)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        parameter = signature(cls).parameters.get("n_components")
        yield {"n_components": 2} if parameter and parameter.default is Parameter.empty else {}

    def _by_name(self, row: Any) -> dict[Any, Any]:
        return dict(zip(self._features.columns, row.tolist(), strict=True))

    @uninterrupted
    def _set_options(self, wanted: dict[str, Any]) -> None:
        """Make these options take effect, or raise and change nothing."""
        if not (changes := self._differing(wanted)):
            return
        fresh = object.__new__(type(self))
        vars(fresh).update(vars(self) | changes)
        fresh._prepare()
        if not (self._features.columns or self._waiting):
            fresh.model.metadata = self.model.metadata
            vars(self).update(vars(fresh))
            return
        if fixed := sorted(changes.keys() & self._fixed_options):
            raise ValueError(
                f"{', '.join(fixed)} cannot change once this {self} has learned; make a new model"
            )
        if fresh.max_features and fresh.max_features < len(self._features.columns):
            raise ValueError(f"max_features is below the {len(self._features.columns)} learned")
        self.model.set_options(
            **{k: v for k, v in fresh.model.get_options().items() if k in changes}
        )
        vars(self).update({name: getattr(fresh, name) for name in changes})
        if "absent" in changes:
            if fresh._absence:
                self._assume(fresh._absence)
            self._absence, self._trial = fresh._absence, None

    def _learn_one(self, x: Sample, labels: tuple[Any, ...] = (), weight: Any = None) -> None:
        """Learn a sample. `labels` holds its label, if the model is to have one."""
        features = self._features
        if self._trial is None and (row := features.whole_row(x)) is not None:
            self._teach_row(row, labels, weight)
            features.last_learned = features.values
        elif features.is_sparse and self._absence:
            self._learn_sparse(features.checked(x), weight)
        elif self._absence and (row := features.known_row(x)) is not None:
            self._teach_row(row, labels, weight)
        else:
            self._learn(Input(features.checked(x), labels, weight))

    @uninterrupted
    def _learn_sparse(self, sample: Values, weight: Any) -> None:
        """What `_learn` comes to for a sparse model, with fewer calls."""
        features = self._features
        if new := self._new_features(sample, "zero"):
            self.model.widen(len(features.columns) + len(new), past="zero")
            self._name_columns(new)
            features.extend(new, "zero")
        self.model.learn_one(features.listed(sample), weights=weight)

    def _learn_many(self, X: Any, labels: tuple[Any, ...] = (), weights: Any = None) -> None:
        given = Input.of_table(Table(X, self._features.largest), labels, weights)
        if len(given.rows):
            self._learn(given)

    @uninterrupted
    def _learn(self, given: Input) -> None:
        if self._absence:
            return self._take(given, self._absence)
        features, n_before = self._features, self._n_learned()
        trial = self._trial if self._trial or features.columns else self._new_trial()
        is_gap = bool(features.columns or self._waiting) and given.is_gap_in(features.columns)
        absence: Absence | None = None
        if given.is_sparse_table():
            absence, trial = Absence("zero"), None
        elif is_gap or (trial and trial.has_gap):
            absence, trial = (trial or self._new_trial()).including(given)
        else:
            trial = trial and trial.still_without_gap(given)
        try:
            if absence:
                self._assume(absence, given)
            else:
                self._take(given, Absence("missing"))
                features.last_learned = features.filled(given.last_sample())
        finally:  # an interrupt may have ended a table after some leading rows
            if n_rows := self._n_learned() - n_before:
                self._absence = None if trial else absence
                self._trial = trial and trial.without_last(given.n_rows - n_rows)
        return None

    def _n_learned(self) -> int:
        return self.model.n_samples_seen_ if self._features.columns else self._waiting.total()

    def _new_trial(self) -> Trial:
        before = deepcopy(self._learned_record())
        if not self._features.columns:
            return Trial(before, 0, [{}], [])
        last, columns = self._features.last_learned, self._features.columns
        is_known = last is not None and len(last) == len(columns)
        sample = dict(
            zip(columns, map(float, last) if is_known else self._features.fills, strict=True)
        )
        return Trial(before, self.model.n_samples_seen_, [sample], [])

    def _assume(self, absence: Absence, *coming: Input) -> None:
        """Learn under this meaning of an absent key. If it is new, learn the trial's rows again."""
        features = self._features
        if not self._trial or features.is_filled_by(absence.of_known):
            for given in coming:
                self._take(given, absence, is_new=True)
            return features.refill(absence.of_known)
        present, model = dict(vars(self)), self.model
        try:
            self._restore_learned(Fields(deepcopy(self._trial.before)))
            changeable = {k: v for k, v in model.get_options().items() if k in model._changeable}
            self.model.set_options(**changeable)
            self.model.metadata = model.metadata
            self._features.refill(absence.of_known)
            for given in [*self._trial.inputs, *coming]:
                self._take(given, absence)
        except BaseException:
            vars(self).update(present)
            raise
        return None

    def _take(self, given: Input, absence: Absence, is_new: bool = False) -> None:
        """Widen the model and teach it. All that may be refused is checked first."""
        features = self._features
        new = self._new_features(given.names, absence.usual)
        if new or is_new or not features.columns:
            self._check_labels(given, len(features.columns) + len(new))
        if is_new:
            features.refill(absence.of_known)
        if new:
            self._widen(new, given, absence)
        if not features.columns:
            self._waiting.update((each.labels, each.weights) for each in given.split())
        elif isinstance(given.rows, Table):
            self._teach_rows(self._rows_of(given.rows), given.labels, given.weights)
        else:
            self._teach_row(self._row_of(given.rows), given.labels, given.weights)

    def _new_features(self, names: Iterable[Hashable], absent: str) -> list[Hashable]:
        new = self._features.new_among(names)
        is_sparse = absent == "zero" and self._can_keep_sparse()
        limit = self.max_features or (_MOST_SPARSE_FEATURES if is_sparse else _MOST_FEATURES)
        room = limit - len(self._features.columns)
        if len(new) > room:
            raise ValueError(
                f"feature {new[room]!r} passes the limit of max_features={limit}: "
                "raise it, or bound the features first, with preprocessing.FeatureHasher or "
                "compose.Select"
            )
        return new

    def _check_labels(self, given: Input, width: int) -> None:
        if isinstance(self.model, Supervised):
            waiting = (y for labels, _ in self._waiting for y in labels)
            classes = self.model._labels.including([*given.each_label(), *waiting])
            self.model._reserve_classes(len(classes), max(width, 1))
        elif given.labels:  # targets
            self.model._targets(list(given.each_label()), given.n_rows)

    def _widen(self, new: list[Hashable], given: Input, absence: Absence) -> None:
        features = self._features
        if absence.usual == "zero" or self.absent != "auto":
            kinds = [(absence.usual, absence.usual)] * len(new)
        else:
            is_whole = len(given.names) == len(features.columns) + len(new)
            values = given.values()
            kinds = [absence.of_new(name, values[name], is_whole) for name in new]
        if is_first := not features.columns:
            is_sparse = absence.usual == "zero" and self._can_keep_sparse()
            if is_sparse:  # which the model would otherwise see in its first row
                self.model._is_all_sparse = True
            self._resize(len(new), "missing")
            features.is_sparse = is_sparse
        each = zip(kinds, new, strict=True)
        for (past, later), run in groupby(each, key=lambda pair: pair[0]):
            names = [name for _, name in run]
            if not is_first:
                self._resize(len(features.columns) + len(names), past)
            self._name_columns(names)
            features.extend(names, later)
        for labels, weight in self._waiting.elements():
            self._teach_row(self._row_of({}), labels, weight)
        self._waiting.clear()

    def _resize(self, width: int, past: str) -> None:
        if self._features.columns:
            self.model.widen(width, past=past)
        else:
            self.model._start(width)

    def _name_columns(self, new: list[Hashable]) -> None:
        """Let the model match frames by name too, for as long as the keys are text."""
        named = self.model._column_names
        if len(named) == len(self._features.columns) and all(isinstance(n, str) for n in new):
            named.extend(map(str, new))

    def _can_keep_sparse(self) -> bool:
        """Whether the model can learn a sparse row at a cost that follows its non-zero cells."""
        if self._features.columns:
            return self._features.is_sparse
        return hasattr(self.model, "_may_keep_sparse") and self.model._may_keep_sparse()

    def _row_of(self, sample: Values) -> Any:
        features = self._features
        return features.listed(sample) if features.is_sparse else features.filled(sample)

    def _rows_of(self, table: Table) -> Any:
        rows = TableRows(table, self._features)
        return rows.as_sparse() if self._features.is_sparse else rows

    def _teach_row(self, row: Any, labels: tuple[Any, ...], weight: Any) -> None:
        if weight is None:
            self.model.learn_one(row, *labels)
        else:
            self.model.learn_one(row, *labels, weights=weight)

    def _teach_rows(self, rows: Any, labels: tuple[Any, ...], weights: Any) -> None:
        self.model.learn_many(rows, *labels, **({} if weights is None else {"weights": weights}))


def table(cells: Mapping[Any, str]) -> str:
    width = max((len(str(name)) for name in cells), default=0)
    return "\n".join(f"{name!s:<{width}}  {cell}" for name, cell in cells.items())
