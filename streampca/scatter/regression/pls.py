"""Partial least squares: a regression on the few directions that covary with the targets."""

from typing import Any, Self

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats
from streampca.core.checks import Batch, as_row, check_rows, read_only
from streampca.core.errors import NotFittedError
from streampca.core.interrupts import indivisible, uninterrupted
from streampca.core.linear import LinearModel
from streampca.core.record import Fields, Record
from streampca.scatter.base import ScatterModel
from streampca.scatter.covariance.summary import checked_row_weights
from streampca.scatter.horizons.base import UNIT_WEIGHT, Horizons, fixed_half_life
from streampca.scatter.horizons.voting import VOTE
from streampca.scatter.regression.joint import NOTHING, JointModel, Regression
from streampca.scatter.regression.predicting import (
    RANGE_FIELDS,
    filled,
    merge_ranges,
    new_ranges,
    predict,
    screen_and_learn,
)


class PLS(Horizons, LinearModel[Regression]):
    """Partial least squares: predicts one or several numbers from many correlated inputs.

    Inputs and targets are standardised, so their units do not matter. A row whose target is None or
    NaN teaches only the inputs' mean and scale, and does not age the rows that have one.

    Args:
        n_components: With a number and no forgetting, it equals scikit-learn's `PLSRegression`.
            None chooses the number by generalised cross-validation at each solve. It also takes a
            value that lies far outside all earlier ones as missing, unless such values keep coming.
        half_life: The number of rows with a target after which one counts half. None never forgets.
            "auto" keeps a few horizons, and predicts by those that have lately done best.
        window: Learn from the latest so many rows with a target only, exactly. None keeps all.

    `steady`, `max_stale` and `dtype` are as in `PCA`.

    Examples:
        >>> from streampca import PLS
        >>> model = PLS()
        >>> for t in range(20):
        ...     model.learn_one([t, t % 3], 2 * t - t % 3)
        >>> round(model.predict_one([10, 0]), 6)
        20.0

    References:
        Dayal and MacGregor (1997). Improved PLS algorithms. Journal of Chemometrics 11(1).
    """

    needs_labels = True
    _ranges: Floats
    _learn = _solve = _effective_count = None  # type: ignore[assignment]  # left to joint models

    def __init__(
        self,
        n_components: int | None = None,
        *,
        half_life: float | str | None = None,
        window: int | None = None,
        steady: bool = False,
        max_stale: float = 0.01,
        dtype: str = "float64",
    ) -> None:
        super().__init__(steady=steady, max_stale=max_stale, dtype=dtype)
        count = None if n_components is None else options.integer("n_components", n_components)
        fixed = fixed_half_life(half_life)
        # Rows with a target go to one model, which keeps the solution, and the rest to another.
        shared: Any = {"window": window, "steady": steady, "max_stale": max_stale}
        self._pairs = JointModel(count, half_life=fixed, **shared)
        self._others = JointModel(count, half_life=fixed, **shared)
        self.n_components, self.window = count, self._pairs.window
        self.half_life = "auto" if half_life == "auto" else fixed
        self._is_scalar = True  # whether `y` came as one number a row, and not as a vector

    @uninterrupted
    def learn_one(self, x: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn one row and its target, `weights` times. `y` may be a vector, or None."""
        row, m = self._checked_row(x), self._pairs.n_targets
        weight = UNIT_WEIGHT if weights is None else checked_row_weights(np.ravel(weights), 1)
        is_scored = m and y is not None and len(self._bank.means)
        is_plain = y is None or (isinstance(y, (float, int)) and not abs(y) > self._largest)
        if not (is_plain and m == 1):
            y, is_scalar = self._targets(None if y is None else [y], 1)
            self._prepare(len(row), y.shape[1], is_scalar)
            m, y = self._pairs.n_targets, y if y.size else None
        joint = np.empty((1, m + len(row)))
        joint[:, :m], joint[0, m:] = y, row
        answers = self._answers(row) if is_scored else np.empty((0, 0, m))
        is_screened = self.n_components is None
        if screen_and_learn.call(joint, weight, self._ranges, is_screened, answers, self._bank):
            self._pairs.learn_one(joint[0], weights=weights)
        else:
            self._others.learn_one(joint[0, m:], weights=weights)
        self._n_rows, self._latest = self._n_rows + 1, None
        if row is not x:
            self._keep_names(x)

    def predict_one(self, x: Any) -> Any:
        """The target of one row: a number, or a vector if `y` was one."""
        self._require_target()
        answers = self._answers(self._checked_row(x))
        return answers.item(-1) if self._is_scalar else answers[0, -1].astype(self.dtype)

    def predict_many(self, X: Any) -> Floats:
        """The targets of each row, in the shape that `y` had."""
        self._require_target()
        targets = self._read_many(self._blended, X, self.dtype)
        return targets[:, 0] if self._is_scalar else targets

    @indivisible
    def merge(self, other: Self) -> Self:
        """Take in what `other` has learned, as if its rows came next, and return this model.

        Both need the same class, options and width. `other` is left as it is.
        """
        ScatterModel._check_mergeable(self, other)  # type: ignore[type-var]
        if len({self.n_targets_, other.n_targets_} - {0}) > 1:
            raise ValueError("cannot merge: the models differ in their number of targets")
        if other._n_features:
            self._prepare(other._n_features, other.n_targets_, other._is_scalar)
            if other.n_targets_:
                self._pairs.merge(other._pairs)
                self._merge_bank(other, np.zeros(1, np.int64))
            self._others.merge(other._others)
            merge_ranges(self._ranges, other._ranges)
            self._n_rows += other._n_rows
            self._take_names(other._column_names)
            self._expire()
        return self

    def refresh(self) -> None:
        self._others.refresh()
        self._take_in_others()
        self._pairs.refresh()
        self._latest = None

    @property
    def n_targets_(self) -> int:
        """How many targets a row has; 0 before the first."""
        return self._pairs.n_targets

    @property
    def n_components_(self) -> int:
        """The number of outputs."""
        return len(self._current().components)

    @property
    def coef_(self) -> Floats:
        """(n_targets, n_features): predictions are `X @ coef_.T + intercept_`."""
        return self._published(self._linear_form()[1])

    @property
    def intercept_(self) -> Floats:
        """(n_targets,): the prediction for a row of zeros."""
        return self._published(self._linear_form()[0])

    def _linear_form(self) -> tuple[Floats, Floats]:
        """A blend of horizons is linear too, so it is read off one step in each input."""
        self._require_target()
        mean, scale = self.mean_, self.scale_
        answers = self._answer(np.vstack([mean, mean + np.diag(scale)]))[:, -1]
        slopes = (answers[1:] - answers[0]).T / np.maximum(mean + scale - mean, 1e-300)
        return answers[0] - slopes @ mean, slopes

    def _require_target(self) -> None:
        if not self._pairs.n_targets:
            raise NotFittedError("this PLS has learned no target yet: pass one as y")

    def _current(self) -> Regression:
        self._require_fitted()
        self._take_in_others()
        return (self._pairs if self._pairs.n_targets else self._others)._current()

    def _take_in_others(self) -> None:
        others, pairs = self._others, self._pairs
        if others._n_features and pairs.others is not (solution := others._current()):
            pairs._make_stale()
            pairs._solved_at, pairs.others = -1, solution

    def _answer(self, rows: Floats) -> Floats:
        own = NOTHING, NOTHING, NOTHING
        if self._bank.tally.item(VOTE, 0):
            solution = self._current()
            own = solution.units, solution.loadings, solution.slopes
        answers = np.zeros((len(rows), 2 + len(self._bank.means), self._pairs.n_targets))
        predict.call(rows, self._ranges, self.n_components or 0, own, self._bank, answers)
        return answers

    def _deviations(self, solution: Regression, rows: Floats) -> Floats:
        if np.isnan(rows).any():
            rows = filled(rows.copy(), solution.units, solution.loadings)
        return rows - solution.mean

    def _targets(self, y: Any, n_rows: int) -> tuple[Floats, bool]:
        """Checked targets, with no column if none is given; and whether each was one number."""
        if y is None or not n_rows:
            return np.empty((n_rows, 0)), True
        try:
            if isinstance(y, list | tuple):  # None may stand for a row of several targets
                shape = next((np.shape(each) for each in y if each is not None), ())
                y = [np.full(shape, np.nan) if each is None else each for each in y]
            is_scalar = np.ndim(y) == 1
            batch = Batch(as_row(y)[:, None] if is_scalar else y)
            targets = np.concatenate([rows for _, rows in batch.blocks()])
            if len(targets) != n_rows:
                raise ValueError(f"there are {n_rows} rows but {len(targets)} targets")
            if np.isnan(targets).all():
                return targets[:, :0], True
            check_rows(read_only(targets), self._pairs.n_targets, self._largest)
        except (TypeError, ValueError) as error:
            raise type(error)(f"y: {error}") from None
        return targets, is_scalar

    def _checked_truths(self, y: Any, batch: Batch, weights: Floats | None) -> Any:
        targets, is_scalar = self._targets(y, batch.n_rows)
        if not targets.shape[1]:
            return [None] * batch.n_rows
        return targets[:, 0].tolist() if is_scalar else targets

    def _prepare(self, n_features: int, n_targets: int, is_scalar: bool) -> None:
        """Fix the width, and the number of targets once there are any."""
        self._start(n_features)
        if n_targets and not self._pairs.n_targets:
            self._pairs._start(width := n_targets + n_features)
            self._pairs.n_targets, self._is_scalar = n_targets, is_scalar
            self._ranges = np.hstack([new_ranges(n_targets), self._ranges])
            self._start_bank(self._n_short(n_features), 1, width)

    def _learn_together(self, X: Any, y: Any, weights: Any) -> None:
        batch, is_screened = self._checked_batch(X), self.n_components is None
        weights = None if weights is None else checked_row_weights(weights, batch.n_rows)
        targets, is_scalar = self._targets(y, batch.n_rows)

        @indivisible
        def learn(start: int, rows: Floats) -> None:
            self._prepare(batch.width, targets.shape[1], is_scalar)
            m, part = self._pairs.n_targets, slice(start, start + len(rows))
            joint = np.full((len(rows), m + batch.width), np.nan)
            joint[:, : targets.shape[1]], joint[:, m:] = targets[part], rows
            each = np.ones(len(rows)) if weights is None else weights[part]
            no_answers = np.empty((0, 0, m))
            screen_and_learn.call(joint, each, self._ranges, is_screened, no_answers, self._bank)
            is_alone = np.isnan(joint[:, :m]).all(axis=1)
            for model, chosen, first in (self._pairs, ~is_alone, 0), (self._others, is_alone, m):
                if chosen.any():
                    model.learn_many(joint[chosen, first:], weights=each[chosen])

        self._learn_batch(batch, learn)

    def _expire(self) -> None:
        self._latest = None
        self._pairs._expire()
        self._others._expire()

    def _before_new_options(self) -> None:
        self._pairs._before_new_options()
        self._others._before_new_options()

    def _allocate(self, n_features: int) -> None:
        self._pairs._reserve(n_features + 1)
        self._ranges = new_ranges(n_features)

    def _widen(self, n_features: int, past: float) -> None:
        self._pairs._reserve(width := self.n_targets_ + n_features)
        for model, own_width in (self._pairs, width), (self._others, n_features):
            if model._n_features:
                model.widen(own_width, "zero" if past == 0 else "missing")
        self._ranges = np.hstack([self._ranges, new_ranges(n_features - self._n_features, past)])
        if self.n_targets_:
            self._widen_bank(self._n_short(n_features), n_features - self._n_features, past)

    def _record(self) -> Record:
        record = {
            "n_targets": self.n_targets_,
            "is_scalar": self._is_scalar,
            "has_taken_in_others": self._pairs.others is self._others._solution,
            **dict(zip(RANGE_FIELDS, self._ranges, strict=True)),
        }
        for model, name in (self._pairs, "with_target"), (self._others, "without_target"):
            if model._n_features:
                record[name] = {"n_rows": model.n_samples_seen_, **model._record()}
        return record | self._bank_record()

    def _restore(self, saved: Fields) -> None:
        d, m = self._n_features, saved.integer("n_targets", 0, 2**20)
        self._prepare(d, m, saved.flag("is_scalar"))
        saved.require(("with_target" in saved) == (m > 0), "with_target", "must go with n_targets")
        for model, name in (self._pairs, "with_target"), (self._others, "without_target"):
            if name in saved:
                part = saved.part(name)
                model._start(d)
                model._n_rows = part.integer("n_rows")
                model._restore(part)
        if saved.flag("has_taken_in_others"):
            self._pairs.others = self._others._solution
        for name, row in zip(RANGE_FIELDS, self._ranges, strict=True):
            row[:] = saved.floats(name, row.shape, missing=not name.startswith("n_"))
        if m:
            self._restore_bank(saved)
