"""How `PLS` learns, at one horizon."""

from typing import Any, Self

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats
from streampca.core.checks import Batch, as_row, check_rows, read_only
from streampca.core.errors import NotFittedError
from streampca.core.interrupts import indivisible, uninterrupted
from streampca.core.jit import kernel
from streampca.core.linear import LinearModel, projection_table
from streampca.core.record import Fields, Record
from streampca.scatter.base import ScatterModel
from streampca.scatter.covariance.summary import Block
from streampca.scatter.horizons.moments import (
    ShortMoments,
)
from streampca.scatter.regression.glitches import Ranges, without_glitches
from streampca.scatter.regression.moments import InputsAlone, Pairs, Regression
from streampca.scatter.weights import checked_row_weights


class PLSModel(LinearModel[Regression]):
    """Screens each row for glitches, and sends it to one of two states, by whether it has a target.

    The state of the rows with a target keeps the solution, and decides when it is stale.
    """

    needs_labels = True
    _short: ShortMoments | None

    def __init__(
        self, n_components: int | None, *, half_life: Any, window: Any, **model_options: Any
    ) -> None:
        super().__init__(**model_options)
        count = None if n_components is None else options.integer("n_components", n_components)
        self.n_components, self.half_life = count, options.half_life(half_life)
        self.window = None if window is None else options.integer("window", window)
        self._state_options = {"half_life": self.half_life, "window": self.window}
        self._state_options["max_stale"] = self.max_stale
        self._others = InputsAlone(**self._state_options)
        self._pairs = Pairs(count, steady=self.steady, **self._state_options)
        self._is_scalar = True  # whether `y` came as one number a row, and not as a vector

    @uninterrupted
    def learn_one(self, x: Any, y: Any = None, *, weights: Any = None) -> None:
        row = self._checked_row(x)
        targets, is_scalar = self._targets(None if y is None else [y], 1)
        each = None if weights is None else checked_row_weights(np.ravel(weights), 1)
        self._prepare(len(row), targets.shape[1], is_scalar)
        for state, rows, weight in self._sorted(row[None], targets, each):
            state.learn_one(rows[0], weights=weight)
        self._n_rows += 1
        self._keep_names(x)

    def learn_many(self, X: Any, y: Any = None, *, weights: Any = None) -> None:
        batch = self._checked_batch(X)
        weights = None if weights is None else checked_row_weights(weights, batch.n_rows)
        targets, is_scalar = self._targets(y, batch.n_rows)

        @indivisible
        def learn(start: int, rows: Floats) -> None:
            self._prepare(batch.width, targets.shape[1], is_scalar)
            part = slice(start, start + len(rows))
            each = None if weights is None else weights[part]
            for state, own_rows, own_weights in self._sorted(rows, targets[part], each):
                state.learn_many(own_rows, weights=own_weights)

        self._learn_batch(batch, learn)

    @indivisible
    def merge(self, other: Self) -> Self:
        ScatterModel._check_mergeable(self, other)  # type: ignore[type-var]
        if other._n_features:
            if (n_targets := other._pairs.n_targets) and self._pairs.n_targets not in (
                0,
                n_targets,
            ):
                raise ValueError("cannot merge: the models differ in their number of targets")
            self._prepare(other._n_features, n_targets, other._is_scalar)
            if n_targets:
                self._pairs.merge(other._pairs)
            self._others.merge(other._others)
            self._ranges.merge(other._ranges)
            self._n_rows += other._n_rows
            self._take_names(other._column_names)
            self._expire()
        return self

    def refresh(self) -> None:
        if self._n_features:
            self._others.refresh()
            self._take_in_others()
            self._pairs.refresh()

    def _current(self) -> Regression:
        if self._others._n_features:
            self._take_in_others()
        if self._pairs._n_rows or self._pairs._n_waiting:
            return self._pairs._current()
        self._require_fitted()
        return self._solve(None)

    def _take_in_others(self) -> None:
        others, pairs = self._others, self._pairs
        if others._n_features and pairs.others is not (spread := others._current()):
            pairs._make_stale()
            pairs._solved_at, pairs.others = -1, spread

    def _solve(self, previous: Regression | None) -> Regression:
        """Before the first target there is no component."""
        (_, mean, variance), k = self._others._current(), self.n_components or 1
        axes, scale = np.zeros((k, len(mean))), np.sqrt(np.where(variance > 0, variance, 1.0))
        loadings, moments = np.zeros((k, 1 + len(mean))), np.array([mean, scale])
        return Regression(axes, scale, projection_table(mean, axes), loadings, moments, axes[:0])

    def _regression(self) -> Regression:
        if not len((solution := self._current()).coefficients):
            raise NotFittedError("this PLS has learned no target yet: pass one as y")
        return solution

    def _deviations(self, solution: Regression, rows: Floats) -> Floats:
        return (solution.filled(rows) if np.isnan(rows).any() else rows) - solution.mean

    def _predicted(self, solution: Regression, rows: Floats) -> Floats:
        clean: Floats = np.empty(rows.shape)
        targets = np.empty((len(rows), 1, self._pairs.n_targets))
        if without_glitches(rows, self._ranges.table, self.n_components is None, clean):
            clean = solution.filled(clean)
        regress(clean, solution.moments, solution.coefficients, targets)
        return targets[:, 0]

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

    def _prepare(self, n_features: int, n_targets: int, is_scalar: bool) -> None:
        self._start(n_features)
        if n_targets and not self._pairs.n_targets:
            self._pairs._start(n_targets + n_features)
            self._pairs.n_targets, self._is_scalar = n_targets, is_scalar
            self._ranges.prepend(n_targets)

    def _sorted(self, rows: Floats, targets: Floats, weights: Floats | None) -> Any:
        """Yield each state with its rows, which are free of glitches, and their weights."""
        m = self._pairs.n_targets
        joint = np.full((len(rows), m + rows.shape[1]), np.nan)
        joint[:, : targets.shape[1]], joint[:, m:] = targets, rows
        counts = slice(None) if weights is None else weights > 0
        self._ranges.screen(screened := joint[counts], self.n_components is None)
        joint[counts] = screened
        has_target = ~np.isnan(joint[:, :m]).all(axis=1)
        if self._short and has_target.any():
            self._short.learn(
                *Block.of(joint[has_target], None, None if weights is None else weights[has_target])
            )
        for state, chosen, first in (self._pairs, has_target, 0), (self._others, ~has_target, m):
            if chosen.any():
                yield state, joint[chosen, first:], None if weights is None else weights[chosen]

    def _learn(self, rows: Floats) -> None:
        self.learn_many(rows)

    def _effective_count(self) -> float:
        return self._pairs._effective_count()

    def _expire(self) -> None:
        self._pairs._expire()
        self._others._expire()

    def _before_new_options(self) -> None:
        self._pairs._before_new_options()
        self._others._before_new_options()

    def _allocate(self, n_features: int) -> None:
        self._pairs._reserve(n_features + 1)
        self._ranges = Ranges(n_features)

    def _widen(self, n_features: int, past: float) -> None:
        self._pairs._reserve(width := self._pairs.n_targets + n_features)
        for state, own_width in (self._pairs, width), (self._others, n_features):
            if state._n_features:
                state.widen(own_width, "zero" if past == 0 else "missing")
        self._ranges.widen(width, past)

    def _record(self) -> Record:
        def state(part: ScatterModel[Any]) -> Record | None:
            return {"n_rows": part.n_samples_seen_, **part._record()} if part._n_features else None

        others = self._others
        return {
            "n_targets": self._pairs.n_targets,
            "is_scalar": self._is_scalar,
            "with_target": state(self._pairs),
            "without_target": state(others),
            "has_taken_in_others": self._pairs.others is others._solution,
            "ranges": self._ranges.record(),
        }

    def _restore(self, saved: Fields) -> None:
        d, m = self._n_features, saved.integer("n_targets", 0, 2**20)
        self._prepare(d, m, saved.flag("is_scalar"))
        saved.require(saved.has("with_target") == (m > 0), "with_target", "must go with n_targets")
        for state, name in (self._pairs, "with_target"), (self._others, "without_target"):
            if name in saved and saved.has(name):
                part = saved.part(name)
                state._start(d)
                state._n_rows = part.integer("n_rows")
                state._restore(part)
        if saved.flag("has_taken_in_others"):
            self._pairs.others = self._others._solution
        self._ranges.restore(saved.part("ranges"))


@kernel
def regress(rows: Floats, moments: Floats, coefficients: Floats, answers: Floats) -> None:
    """The targets of complete rows, into the first horizon of `answers`."""
    m = len(coefficients)
    for t in range(len(rows)):
        for j in range(m):
            total = 0.0
            for i in range(rows.shape[1]):
                total += coefficients[j, i] * (rows[t, i] - moments[0, m + i])
            answers[t, 0, j] = moments[0, j] + total
