"""Partial least squares: a regression on the few directions that covary with the targets."""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import Batch
from streampca.core.interrupts import uninterrupted
from streampca.core.jit import borrowed, kernel
from streampca.core.linalg import add_scaled, dot
from streampca.scatter.horizons.base import HALF_LIVES, Horizons
from streampca.scatter.horizons.moments import (
    ShortMoments,
    learn_rows,
    observed_factors,
    standardised,
    units_of,
)
from streampca.scatter.horizons.voting import VOTE, blend, charge_errors, is_asked
from streampca.scatter.regression.extraction import MOST_CHOSEN, extract
from streampca.scatter.regression.glitches import screen_pair, without_glitches
from streampca.scatter.regression.model import PLSModel, regress

_ONE = np.ones(1)
_NOT_ASKED: tuple[Floats, Floats] = np.empty((0, 0)), np.empty((0, 0))


class PLS(Horizons, PLSModel):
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
        steady: Rotate the outputs after each solve to match the previous ones, for a learner
            downstream.
        max_stale: A read solves again once the rows since the last solve pass this share of those
            remembered. 0 is always current.
        dtype: "float64" or "float32", for outputs and components. Sums are always float64.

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
        super().__init__(
            n_components,
            half_life=half_life,
            window=window,
            steady=steady,
            max_stale=max_stale,
            dtype=dtype,
        )

    @uninterrupted
    def learn_one(self, x: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn one row and its target, `weights` times. `y` may be a vector, or None."""
        row, pairs, short = self._checked_row(x), self._pairs, self._short
        is_number = isinstance(y, (float, int)) and not abs(y) > self._largest
        if not (is_number or y is None) or pairs.n_targets != 1 or weights is not None:
            return self._learn_unusual(x, y, weights)
        answers = self._answers(row) if short and is_number else None
        target, joint = float(y) if is_number else np.nan, np.empty((1, 1 + len(row)))
        screen = target, row, self._ranges.table, self.n_components is None, joint
        if short and answers is not None:
            moments = short.matrices, short.means, short.weights
            has_target = _screen_and_learn(*screen, answers, self._tally, *moments)
            short.n_rows += has_target
        else:
            has_target = screen_pair(*screen)
        if has_target:
            pairs.learn_one(joint[0])
        else:
            self._others.learn_one(joint[0, 1:])
        self._n_rows, self._latest = self._n_rows + 1, None
        return None if row is x else self._keep_names(x)

    def predict_one(self, x: Any) -> Any:
        """The target of one row: a number, or a vector if `y` was one."""
        row = self._checked_row(x)
        if self._short:
            answers = self._answers(row)
        else:
            answers = self._predicted(self._regression(), row[None])
        if self._is_scalar:
            return answers.item(-1)
        return answers.ravel()[-self.n_targets_ :].astype(self.dtype)

    def predict_many(self, X: Any) -> Floats:
        """The targets of each row, in the shape that `y` had."""
        self._regression()
        reader = self._blended if self._short else self._predicted
        targets = self._read_many(reader, X, self.dtype)
        return targets[:, 0] if self._is_scalar else targets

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
        return self._published(self._linear_form()[:, 1:])

    @property
    def intercept_(self) -> Floats:
        """(n_targets,): the prediction for a row of zeros."""
        return self._published(self._linear_form()[:, 0])

    def _linear_form(self) -> Floats:
        """The intercept and then the slopes, of each target."""
        solution = self._regression()
        targets, mean = np.split(solution.moments[0], [self.n_targets_])
        slopes = solution.coefficients
        if self._short:  # a blend is linear too, so it is read off one step in each input
            steps = mean + np.vstack([0 * mean, np.diag(solution.scale)])
            blended = self._answer(steps)[:, -1]
            targets, slopes = blended[0], (blended[1:] - blended[0]).T / solution.scale
        return np.column_stack([targets - slopes @ mean, slopes])

    def _learn_unusual(self, x: Any, y: Any, weight: Any) -> None:
        """Learn a row that is the first, has a weight, or has several targets."""
        row, targets = self._checked_row(x), self._targets(None if y is None else [y], 1)[0][0]
        answers = self._answers(row) if self._short and len(targets) else None
        super().learn_one(x, y, weights=weight)
        self._latest = None
        if answers is not None:  # several targets count alike, whatever their units
            units = self._ranges.widths() if len(targets) > 1 else _ONE
            weight = 1.0 if weight is None else float(np.sum(weight))
            charge_errors(answers, targets.copy(), units, weight, self._tally)

    def _answer(self, rows: Floats) -> Floats:
        short, is_young, own = self._short, self._is_young(), _NOT_ASKED
        assert short
        answers = np.zeros((len(rows), len(HALF_LIVES) + 1, self._pairs.n_targets))
        if not is_young and self._tally.item(VOTE, 0):
            solution = self._current()
            own = solution.moments, solution.coefficients
        options = self._tally, is_young, self.n_components or 0, self._ranges.table
        moments = short.matrices, short.means, short.weights
        if not _predict_horizons(rows, answers, *options, *own, *moments):
            answers[:, 0] = self._predicted(solution, rows)
            _predict_horizons(rows, answers, *options, *_NOT_ASKED, *moments)
        return answers

    def _prepare(self, n_features: int, n_targets: int, is_scalar: bool) -> None:
        is_first = n_targets and not self._pairs.n_targets
        super()._prepare(n_features, n_targets, is_scalar)
        if is_first and self._keeps_short(n_features):
            self._short = ShortMoments(n_targets + n_features, 1)

    def _checked_truths(self, y: Any, batch: Batch, weights: Floats | None) -> Any:
        targets, is_scalar = self._targets(y, batch.n_rows)
        if not targets.shape[1]:
            return [None] * batch.n_rows
        return targets[:, 0].tolist() if is_scalar else targets


@kernel
def _screen_and_learn(
    y: float, x: Floats, ranges: Floats, is_screened: bool, joint: Floats,
    answers: Floats, tally: Floats, matrices: Floats, means: Floats, weights: Floats,
) -> bool:  # fmt: skip
    """`screen_pair`; and if the target stands, charge the horizons and teach the short ones."""
    has_target, one = screen_pair(y, x, ranges, is_screened, joint), np.ones(1)
    if has_target:
        charge_errors(answers, joint[0], one, 1.0, tally)
        learn_rows(joint, np.zeros(1, np.int64), one, matrices, means, weights)
    return has_target


@kernel
def _predict_horizons(
    given: Floats,
    answers: Floats,
    tally: Floats,
    is_young: bool,
    n_components: int,
    ranges: Floats,
    own_moments: Floats,
    own_coefficients: Floats,
    matrices: Floats,
    means: Floats,
    weights: Floats,
) -> bool:
    """Predict by the model's own regression, if given, and by a fit at each short horizon.

    A short horizon is fitted to the inputs that a row has. The own regression needs them all, so
    this returns False, with nothing done, if it is given and a cell is missing.
    """
    rows: Floats = np.empty(given.shape)
    has_gaps = without_glitches(given, ranges, not n_components, rows)
    if len(own_coefficients):
        if has_gaps:
            return False
        regress(rows, own_moments, own_coefficients, answers)
    matrices, means, weights = borrowed((matrices, means, weights))
    d, m = rows.shape[1], answers.shape[2]
    k, slopes, z = n_components or min(d, MOST_CHOSEN), np.empty((m, d)), np.empty(d)
    axes, loadings = np.empty((k, d)), np.empty((k, 1 + m + d))
    for h in range(len(means)):
        if not is_asked(1 + h, tally, is_young):
            continue
        units = units_of(h, matrices, means, weights)
        factors = units[2].copy()
        for t in range(len(rows)):
            if observed_factors(rows[t], units[2, m:], factors[m:]) or t == 0:
                slopes.fill(0.0)
                n_rows = 1 / weights[h, 0]
                count = extract(matrices[h], factors, n_rows, not n_components, axes, loadings)
                for a in range(count):
                    for j in range(m):
                        add_scaled(slopes[j], loadings[a, 1 + j], axes[a])
            for i in range(d):
                z[i] = standardised(rows[t, i] - units[0, m + i], factors[m + i])
            for j in range(m):
                answers[t, 1 + h, j] = units[0, j] + units[1, j] * dot(slopes[j], z)
    blend(answers, tally, is_young)
    return True
