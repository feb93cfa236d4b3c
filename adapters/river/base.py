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
from streampca.adapters.river import unions
from streampca.adapters.river.absence import Absence, Trial
from streampca.adapters.river.features import Features, Table, TableRows, Values
from streampca.adapters.river.lessons import Lesson
from streampca.core import options
from streampca.core.labels import Supervised
from streampca.scatter.sparse.learning import SparseLearning

Sample = Mapping[Any, Any]

# How many features stop a stream whose keys never end, such as one with an identifier among them.
_MOST_FEATURES = 10_000
_MOST_SPARSE_FEATURES = 1_000_000


class Estimator(Adapter, base.Estimator):
    """Checks a sample whole, then widens the model for its new features, then learns it.

    Attributes:
        model: The core model. Its columns are the features in `feature_names_in_`.
    """

    absent: str
    max_features: int | None
    _options: ClassVar = {
        "absent": Option(
            "auto",
            str,
            'What a key that a sample lacks stands for: "zero", "missing", or "auto", which is '
            "zero for counts and where samples carry few of the known keys, and else missing.",
        ),
        "max_features": Option(
            None,
            int | None,
            "A new key widens the model, up to this many. One more is an error. None is 10,000, "
            "or a million where sparse dicts stay sparse.",
        ),
    }
    # The attributes that learning changes, and the adapter's own options that they depend on.
    _learned: ClassVar[tuple[str, ...]] = ("model", "_features", "_waiting")
    _fixed_options: ClassVar[set[str]] = set()

    def _prepare(self) -> None:
        options.choice("absent", self.absent, ("auto", "missing", "zero"))
        if self.max_features is not None:
            options.integer("max_features", self.max_features)
        self.model = self._new_model()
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
        unions.expect_new_union()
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
        else:
            super().__setattr__(name, value)

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"absent", "max_features", *self._core._changeable} & set(self._option_names)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        parameter = signature(cls).parameters.get("n_components")
        yield {"n_components": 2} if parameter and parameter.default is Parameter.empty else {}

    def _by_name(self, row: Any) -> dict[Any, Any]:
        return dict(zip(self._features.columns, row.tolist(), strict=True))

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
        for learned in [vars(self), *([self._trial.before] if self._trial else [])]:
            core = {k: v for k, v in fresh.model.get_options().items() if k in changes}
            learned["model"].set_options(**core)
        vars(self).update({name: getattr(fresh, name) for name in changes})
        if "absent" in changes:
            if fresh._absence:
                self._assume(fresh._absence)
            self._absence, self._trial = fresh._absence, None

    def _learn_one(self, x: Sample, labels: tuple[Any, ...] = (), weight: Any = None) -> None:
        """Learn a sample. `labels` holds its label, if the model is to have one."""
        features = self._features
        if features.is_sparse and self._absence:
            self._learn_sparse(features.checked(x), weight)
        elif self._trial or (row := features.whole_row(x)) is None:
            self._learn(Lesson(features.checked(x), labels, weight))
        else:
            self._teach_row(row, labels, weight)
            features.last_learned = row

    def _learn_sparse(self, sample: Values, weight: Any) -> None:
        """What `_learn` comes to for a sparse model, with fewer calls."""
        features = self._features
        if new := self._new_features(sample, "zero"):
            self.model.widen(len(features.columns) + len(new), past="zero")
            self._name_columns(new)
            features.extend(new, "zero")
        self.model.learn_one(features.listed(sample), weights=weight)

    def _learn_many(self, X: Any, labels: tuple[Any, ...] = (), weights: Any = None) -> None:
        lesson = Lesson.of_table(Table(X, self._features.largest), labels, weights)
        if len(lesson.rows):
            self._learn(lesson)

    def _learn(self, lesson: Lesson) -> None:
        if self._absence:
            return self._take(lesson, self._absence)
        features = self._features
        trial = self._trial if self._trial or features.columns else self._new_trial()
        is_gap = bool(features.columns or self._waiting) and lesson.is_gap_in(features.columns)
        if lesson.is_sparse_table():
            absence, trial = Absence("zero"), None
        elif is_gap or (trial and trial.has_gap):
            absence, trial = (trial or self._new_trial()).including(lesson)
        else:
            self._take(lesson, Absence("missing"))
            features.last_learned = features.filled(lesson.last_sample())
            self._trial = trial and trial.still_without_gap(lesson)
            return None
        self._assume(absence, lesson)
        self._absence, self._trial = None if trial else absence, trial
        return None

    def _new_trial(self) -> Trial:
        before = deepcopy({name: getattr(self, name) for name in self._learned})
        if not self._features.columns:
            return Trial(before, 0, [{}], [])
        last = self._features.last_learned
        sample = self._by_name(self._features.filled({}) if last is None else last)
        return Trial(before, self.model.n_samples_seen_, [sample], [])

    def _assume(self, absence: Absence, *coming: Lesson) -> None:
        """Learn under this meaning of an absent key. If it is new, learn the trial's rows again."""
        features = self._features
        if not self._trial or features.is_filled_by(absence.of_known):
            for lesson in coming:
                self._take(lesson, absence, is_new=True)
            return features.refill(absence.of_known)
        present = {name: getattr(self, name) for name in self._learned}
        vars(self).update(deepcopy(self._trial.before))
        try:
            self._features.refill(absence.of_known)
            for lesson in [*self._trial.lessons, *coming]:
                self._take(lesson, absence)
        except BaseException:
            vars(self).update(present)
            raise
        return None

    def _take(self, lesson: Lesson, absence: Absence, is_new: bool = False) -> None:
        """Widen the model and teach it. All that may be refused is checked first."""
        features = self._features
        new = self._new_features(lesson.names, absence.usual)
        if new or is_new or not features.columns:
            self._check_labels(lesson, len(features.columns) + len(new))
        if is_new:
            features.refill(absence.of_known)
        if new:
            self._widen(new, lesson, absence)
        if not features.columns:
            self._waiting.update((each.labels, each.weights) for each in lesson.split())
        elif isinstance(lesson.rows, Table):
            self._teach_rows(self._rows_of(lesson.rows), lesson.labels, lesson.weights)
        else:
            self._teach_row(self._row_of(lesson.rows), lesson.labels, lesson.weights)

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

    def _check_labels(self, lesson: Lesson, width: int) -> None:
        if isinstance(self.model, Supervised):
            waiting = (y for labels, _ in self._waiting for y in labels)
            classes = self.model._labels.including([*lesson.each_label(), *waiting])
            self.model._reserve_classes(len(classes), max(width, 1))

    def _widen(self, new: list[Hashable], lesson: Lesson, absence: Absence) -> None:
        features = self._features
        if absence.usual == "zero" or self.absent != "auto":
            kinds = [(absence.usual, absence.usual)] * len(new)
        else:
            is_whole = len(lesson.names) == len(features.columns) + len(new)
            values = lesson.values()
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
        return isinstance(self.model, SparseLearning) and self.model._may_keep_sparse()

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
