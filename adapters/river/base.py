"""What every river adapter shares: a core model whose columns follow the features' names."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from copy import deepcopy
from inspect import Parameter
from itertools import groupby, repeat
from math import isnan
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from river import base

from streampca.adapters.base import Adapter, differences
from streampca.adapters.river import absent_keys
from streampca.adapters.river.absent_keys import Absence, Values, is_category
from streampca.adapters.river.rows import Features, Table
from streampca.core import labels, options
from streampca.core.checks import as_row
from streampca.core.interrupts import uninterrupted
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.summary import checked_row_weights
from streampca.scatter.pca import PCA

Sample = Mapping[Any, Any]

# How many features stop a stream whose keys never end, such as one with an identifier among them.
_MOST_FEATURES, _MOST_SPARSE_FEATURES = 10_000, 1_000_000
_MOST_EMPTY_SAMPLES = 10_000  # that wait for the first feature
_PLAIN_LABELS = frozenset({int, str, bool, float, type(None)})
_USUAL_WEIGHT = 1.0


class _Kept(NamedTuple):
    sample: Values
    y: Any
    weight: float | None


class Estimator(Adapter, base.Estimator):
    """Checks a sample whole, then widens the model for its new features, then learns it.

    Attributes:
        model: The core model. Its columns are the features in `feature_names_in_`.

    Other Parameters:
        absent: What a key that a sample lacks stands for: "zero", "missing", or "auto", which is
            zero for counts and other sparse values, and missing for readings.
        max_features: A new key widens the model, up to this many. One more is an error. None is
            10,000, or a million where sparse dicts stay sparse.
    """

    model: Any
    absent: str = "auto"
    max_features: int | None = None
    _library = "river"
    # The adapter's own options that what it has learned depends on.
    _fixed_options: ClassVar[set[str]] = set()

    def _construct(self, *args: Any, **kwargs: Any) -> None:
        super()._construct(*args, **kwargs)
        options.choice("absent", self.absent, ("auto", "missing", "zero"))
        if self.max_features is not None:
            options.integer("max_features", self.max_features)
        self._begin_with(self._new_model())

    def _begin_with(self, model: Any) -> None:
        vars(self)["model"] = model
        absence = Absence("zero" if self.absent == "zero" else "missing")
        self._features = Features(model._largest, absence)
        # The first samples, until there is a feature and it is settled what an absent key means.
        self._kept: list[_Kept] | None = []

    @property
    def feature_names_in_(self) -> tuple[Hashable, ...]:
        """The features learned so far, in the order of the model's columns."""
        return tuple(self._features.columns)

    def learn_one(self, x: Sample) -> None:
        """Learn one sample."""
        self._learn_one(x)

    def learn_many(self, X: Any) -> None:
        """Learn the rows of a data frame in order. If one of them is bad, none is learned."""
        self._learn_many(X)

    def debug_one(self, x: Sample) -> str:
        """A table of the sample as the model sees it."""
        known = self._by_name(as_row(self._features.row(x)))
        cells = {name: "missing" if isnan(v) else f"{v:.6g}" for name, v in known.items()}
        cells |= {name: "not learned yet" for name, _ in x.items() if name not in cells}
        return tabulated(cells)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """A new adapter. With what was learned, a parameter that this depends on is refused."""
        fresh = super().clone(new_params)
        if not include_attributes:
            return fresh
        clone = deepcopy(self)
        if new_params:
            clone._set_options(fresh._options())
            vars(clone).update({name: getattr(fresh, name) for name in new_params})
        return clone

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        """Change options, such as `half_life`, from now on. If one is refused, none changes."""
        super().mutate({k: v for k, v in new_attrs.items() if k not in self._mutable_attributes})
        self._set_options(new_attrs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._signature.parameters and "model" in vars(self):
            self._set_options({name: value})
        else:
            super().__setattr__(name, value)

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"absent", "max_features", *self._core._changeable} & set(self._options())

    @property
    def _raw_memory_usage(self) -> int:
        """Of the record, since river would follow a model's kernels into numba and count that."""
        holder = base.Base()
        vars(holder).update(self._record())
        return holder._raw_memory_usage

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        parameter = cls._signature.parameters.get("n_components")
        yield {"n_components": 2} if parameter and parameter.default is Parameter.empty else {}

    def _is_recorded(self, attribute: str) -> bool:
        return attribute in ("model", "_features", "_kept", "_output_names")

    def _record(self) -> Record:
        kept = None if self._kept is None else [each._asdict() for each in self._kept]
        return {"model": self.model.to_record(), **self._features.record(), "first_samples": kept}

    def _restore(self, saved: Fields) -> None:
        self._begin_with(self._core.from_record(saved.value("model", dict)))
        self._features.restore(saved, self._n_learned(), self.model._n_features)
        has_kept = saved.has("first_samples")
        self._kept = list(map(self._restored, saved.parts("first_samples"))) if has_kept else None

    def _restored(self, kept: Fields) -> _Kept:
        sample = self._features.checked(kept.value("sample", dict))
        return _Kept(sample, kept.value("y"), _checked_weight(kept.value("weight")))

    def _by_name(self, row: Any) -> dict[Any, Any]:
        return dict(zip(self._features.columns, row.tolist(), strict=True))

    @uninterrupted
    def _set_options(self, wanted: dict[str, Any]) -> None:
        """Make these options take effect, or raise and change nothing."""
        if not (changes := differences(wanted, self._options())):
            return
        fresh, n_features = self._changed({}), len(self._features.columns)
        fresh._construct(**self._options() | changes)
        if not n_features:
            fresh.model.metadata, fresh._kept = self.model.metadata, self._kept
            return vars(self).update(vars(fresh))
        if fixed := ", ".join(sorted(changes.keys() & self._fixed_options)):
            raise ValueError(f"{fixed} cannot change once this {self} has learned; make a new one")
        if fresh.max_features and fresh.max_features < n_features:
            raise ValueError(f"max_features is below the {n_features} learned")
        theirs = fresh.model.get_options()
        self.model.set_options(**{name: theirs[name] for name in changes if name in theirs})
        vars(self).update(fresh._options())
        if "absent" in changes and self.absent == "auto":
            self._kept = []
        elif "absent" in changes:
            self._assume(Absence(self.absent))
            self._kept = None

    def _learn_one(self, x: Sample, y: Any = None, w: Any = _USUAL_WEIGHT) -> None:
        features = self._features
        row = features.quick_row(x) if self._kept is None else None
        y = y if type(y) in _PLAIN_LABELS else _checked_label(y)
        weight = None if w is _USUAL_WEIGHT else _checked_weight(w)
        if row is None:
            sample = features.checked(x)
            if not (self._kept is None and sample.keys() <= features.columns.keys()):
                return self._learn(sample, y, weight)
            row = features.row_of(sample)
        if weight is None and not features.bounds:  # as `_teach_row` would, one call sooner
            return self.model.learn_one(row, y)
        self._teach_row(row, y, weight)

    def _learn_many(self, X: Any, y: Any = None, w: Any = _USUAL_WEIGHT) -> None:
        table = Table(X, self._features.largest)
        if isinstance(y, list):
            y = [_checked_label(label, row) for row, label in enumerate(y)]
        if y is not None or getattr(self.model, "needs_labels", False):
            y = labels.checked_labels(y, table.n_rows)
        if hasattr(w, "__len__"):
            w = checked_row_weights(w, table.n_rows)
        elif (w := _checked_weight(w)) is not None:
            w = np.full(table.n_rows, w)
        if table.n_rows:
            self._learn(table, y, w)

    @uninterrupted
    def _learn(self, rows: Values | Table, y: Any, weights: Any) -> None:
        """Learn a table, or a sample that is early or has new keys. Check all before any change."""
        absence, kept = self._judged(rows, y, weights)
        new = self._new_features(rows, absence)
        if self._supervised and (new or self._kept is not None):
            self._check_labels(y if isinstance(rows, Table) and y is not None else [y])
        if self._kept is not None:
            self._assume(absence)
        self._widen(new, rows)
        self._kept = kept
        if not self._features.columns:
            return
        if isinstance(rows, Table):
            self._teach_table(rows, y, weights)
        else:
            self._teach_row(self._features.row_of(rows), y, weights)

    def _judged(self, rows: Values | Table, y: Any, weights: Any) -> tuple[Absence, Any]:
        """What an absent key means, given these rows too; and the samples to keep from now on."""
        absence, has_keys = self._features.absence, bool(self._features.columns or list(rows))
        if self._kept is None or (has_keys and self.absent != "auto"):
            return absence, None
        if not isinstance(rows, Table):
            coming = [_Kept({**rows}, y, weights)]
        elif rows.is_encoded():
            return Absence("zero"), None
        else:
            each = (repeat(None) if column is None else column for column in (y, weights))
            n_rows = absent_keys.MOST_SAMPLES if self._kept else absent_keys.FEWEST_SAMPLES
            coming = list(map(_Kept, rows.samples(n_rows), *each))
        kept = self._kept[: self._n_learned() or None] + coming  # Ctrl-C may have cut a table short
        if not has_keys:
            return absence, kept[-_MOST_EMPTY_SAMPLES:]
        absence, is_final = absent_keys.verdict(each.sample for each in kept)
        return absence, None if is_final else kept

    def _n_learned(self) -> int:
        return self.model.n_samples_seen_ if self.model._n_features else 0

    def _assume(self, absence: Absence) -> None:
        """Give absent keys this meaning. If it is new and all samples were kept, start again."""
        former, keys = self._features.absence, self._features.columns
        kept = (self._kept or [])[: self._n_learned()]
        is_new = any(absence.is_zero(key) != former.is_zero(key) for key in keys)
        if (is_new or absence.usual != former.usual) and 0 < len(kept) == self._n_learned():
            fresh = self._changed({})  # this adapter stays whole if the new model is too large
            fresh._begin_with(self._core(**self.model.get_options()))
            fresh.model.metadata = self.model.metadata
            fresh._features.refill(absence)
            first_with_keys = next(each.sample for each in kept if each.sample)
            for sample, y, weight in kept:
                fresh._widen(fresh._features.new_among(sample or first_with_keys), sample)
                fresh._teach_row(fresh._features.row_of(sample), y, weight)
            vars(self).update(vars(fresh), _kept=kept)
        self._features.refill(absence)

    def _new_features(self, names: Iterable[Hashable], absence: Absence) -> list[Hashable]:
        new = self._features.new_among(names)
        usual_limit = _MOST_SPARSE_FEATURES if self._stays_sparse(absence) else _MOST_FEATURES
        limit = self.max_features or usual_limit
        if len(new) > (room := max(limit - len(self._features.columns), 0)):
            raise ValueError(
                f"feature {new[room]!r} passes the limit of max_features={limit}: raise it, or "
                "bound the features first, with preprocessing.FeatureHasher or compose.Select"
            )
        return new

    def _stays_sparse(self, absence: Absence) -> bool:
        """Whether the model learns a row at a cost that follows its non-zero cells."""
        may_begin = self._kept is not None and self._core is PCA and self.model._may_keep_sparse()
        return absence.usual == "zero" and (self._features.is_sparse or may_begin)

    def _check_labels(self, y: Any) -> None:
        """The model would refuse a bad one only after it had been widened."""
        if not isinstance(self.model, labels.Supervised):
            largest = self.model._largest
            if not all(isinstance(each, float) and abs(each) <= largest for each in y):
                self._core().learn_many(np.zeros((len(y), 1)), y)
        elif self.model.needs_labels or y[0] is not None:
            self.model._labels.including(y)

    def _widen(self, new: list[Hashable], rows: Values | Table) -> None:
        """Give the new keys of these rows their columns."""
        features = self._features
        if new and not features.columns:
            return self._start(new)
        pasts = dict.fromkeys(new, features.absence.usual)
        if new and self.absent == "auto" and features.absence.usual == "missing":
            values = rows.greatest() if isinstance(rows, Table) else rows
            features.refill(features.absence.including(new, values))
            for name in new:
                if features.absence.is_zero(name) or is_category(values[name]):
                    pasts[name] = "zero"
        for past, run in groupby(new, pasts.__getitem__):
            names = list(run)
            self.model.widen(len(features.columns) + len(names), past=past)
            self._add_columns(names, past)

    def _start(self, names: list[Hashable]) -> None:
        """Give the model its first columns, and the empty samples that have waited for them."""
        if is_sparse := self._stays_sparse(self._features.absence):
            self.model._is_all_sparse = True  # which it would otherwise see in its first row
        self.model._start(len(names))
        self._features.is_sparse = is_sparse
        self._add_columns(names, "missing")
        for sample, y, weight in self._kept or []:
            self._teach_row(self._features.row_of(sample), y, weight)
        self._kept = None

    def _add_columns(self, names: list[Hashable], past: str) -> None:
        """The model matches frames by name too, for as long as the keys are text."""
        named = self.model._column_names
        if len(named) == len(self._features.columns) and all(isinstance(n, str) for n in names):
            named.extend(map(str, names))
        self._features.extend(names, past)

    def _teach_row(self, row: Any, y: Any, weight: float | None) -> None:
        bounds = self._features.bounds
        try:
            if weight is None:
                self.model.learn_one(row, y)
            else:
                self.model.learn_one(row, y, weights=weight)
            if bounds:
                bounds.learn(row, weight)
                self._features.learned_row = None if weight == 0 else row
        except BaseException:  # an interrupt may have come between the two
            if bounds and bounds.n_rows < self._n_learned():
                bounds.learn(row, weight)
            raise

    def _teach_table(self, table: Table, y: Any, weights: Any) -> None:
        rows, bounds = table.rows(self._features), self._features.bounds
        try:
            self.model.learn_many(rows, y, **({} if weights is None else {"weights": weights}))
        finally:  # an interrupt may have ended it after some leading rows
            if bounds:
                bounds.learn_many(rows, weights, self._n_learned() - bounds.n_rows)


class Weighted(Estimator):
    """Takes river's `w`: a whole weight counts as that many copies of the sample."""

    def learn_one(self, x: Sample, w: float = _USUAL_WEIGHT) -> None:
        """Learn one sample."""
        self._learn_one(x, None, w)

    def learn_many(self, X: Any, w: Any = _USUAL_WEIGHT) -> None:
        """Learn the rows of a data frame in order. `w` is one weight for all, or one for each."""
        self._learn_many(X, None, w)


class WeightedWithY(Estimator):
    """Takes labels or targets, and river's `w`."""

    def learn_one(self, x: Sample, y: Any = None, w: float = _USUAL_WEIGHT) -> None:
        """Learn one sample and its `y`. A whole weight counts as that many copies."""
        self._learn_one(x, y, w)

    def learn_many(self, X: Any, y: Any = None, w: Any = _USUAL_WEIGHT) -> None:
        """Learn a frame's rows and their `y`. `w` is one weight for all, or one for each."""
        self._learn_many(X, y, w)


def _checked_label(y: Any, row: int = 0) -> Any:
    if isinstance(y, list):
        raise TypeError(f"row {row}: the label {y!r:.40} is a list, but a sample has one class")
    return labels.plain_label(y)


def _checked_weight(w: Any) -> float | None:
    """A sample's weight, or None for the usual one."""
    if w is None or (type(w) is float and w == 1) or options.number("w", w, least=0) == 1:
        return None
    return float(checked_row_weights([w], 1)[0])


def tabulated(cells: Mapping[Any, str]) -> str:
    width = max((len(str(name)) for name in cells), default=0)
    return "\n".join(f"{name!s:<{width}}  {cell}" for name, cell in cells.items())
