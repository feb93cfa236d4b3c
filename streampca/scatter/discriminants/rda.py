"""Regularised discriminant analysis: LDA's pooled covariance, blended with each class's own.

Class c has the covariance (1 - b) A + b U'U, where A is the pooled one with its ridge, and U is a
few rows. With k = b / (1 - b), L L' = I + k U A^-1 U' and P = sqrt(k) L^-1 U A^-1, Woodbury's
formula gives the squared distance of z from the class mean m as

    D = ((z - m) A^-1 (z - m)' - |P (z - m)'|^2) / (1 - b)
"""

from math import isnan
from typing import Any, NamedTuple, Self

import numpy as np

from streampca.core import options
from streampca.core.arrays import TINY, Floats, Ints, padded, reserve
from streampca.core.blas import one_blas_thread
from streampca.core.interrupts import uninterrupted
from streampca.core.jit import LazyRowKernel, borrowed, kernel
from streampca.core.linalg import add_scaled, cholesky, dot
from streampca.core.linear import LinearModel
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.summary import row_weight
from streampca.scatter.discriminants.class_rule import (
    LEAST_WEIGHT,
    class_weights,
    normalise,
    pooled_factor,
    standardise,
)
from streampca.scatter.discriminants.model import DiscriminantModel
from streampca.scatter.horizons.bank import DECAYS, Bank, fade_by, standardised, units_of
from streampca.scatter.horizons.voting import VOTE, blend
from streampca.scatter.states.window import WindowState

# A class keeps so many rows. Up to as many features, they hold its covariance exactly. Beyond, they
# are cut to their leading _KEPT directions whenever they are full.
MOST_ROWS, _KEPT = 32, 16
# The rows of a class's table: the share of its weight that had each feature, then the mean, then
# rows U whose product U'U is the covariance.
COVERAGE, MEAN, ROWS = range(3)
# The columns of `totals`. LAST_WEIGHT is the class's weight when its latest row had just come.
# Those from IS_FITTED on are worked out by `_fit`.
WEIGHT, LAST_WEIGHT, N_ROWS, IS_FITTED, OWN_SHARE, LOG_DETERMINANT, OFFSETS = range(7)
# A class with this much weight gets half of the blend that a large one does.
_HALF_TRUSTED = 5.0
# Classes follow Student's t with so many degrees of freedom. A Gaussian's tails are too thin.
_DEGREES = 10.0
_WAITS = 32, 32, 8, 3  # for each horizon, how many rows its A may lack in any case
_BLOCK_ROWS = 64


class Shapes(NamedTuple):
    """For H horizons, the model's own first. A missing cell counts as its class's mean.

    Attributes:
        tables: (H, room, 2 + r, d), with room for more classes than there are.
        totals: (H, room, 7 + r).
        fits: (H, room, 1 + r, d), worked out by `_fit`.
        units: (H, 2, d), each feature's mean and deviation, which is 0 if it is constant.
        precisions: (H, d, d), the inverse of the pooled covariance in those units.
        taken_at: (H,), how many rows had been learned when those two were taken; or -1.
    """

    tables: Floats
    totals: Floats
    fits: Floats
    units: Floats
    precisions: Floats
    taken_at: Ints

    def resized(self, n: int, room: int, d: int) -> "Shapes":
        r = min(d, MOST_ROWS)
        classes = (n, room, ROWS + r, d), (n, room, OFFSETS + 1 + r), (n, room, 1 + r, d)
        arrays = map(padded, self, (*classes, (n, 2, d), (n, d, d)))
        return Shapes._make([*arrays, padded(self.taken_at, (n,), -1)])

    def merge(self, other: "Shapes", codes: Ints, own_decay: float) -> None:
        """Take in `other` as coming next. Its class c is `codes[c]` here."""
        tables, totals = other.tables.copy(), other.totals.copy()  # it may be this one
        for h, decay in enumerate([own_decay, *DECAYS][: len(tables)]):
            self.totals[h, :, WEIGHT] *= fade_by(totals[h, :, WEIGHT].sum(), decay)
            for c, table, total in zip(codes, tables[h], totals[h], strict=False):
                if total[WEIGHT]:
                    own = table[: ROWS + int(total[N_ROWS])]
                    _pool(own, total[WEIGHT], self.tables[h, c], self.totals[h, c])
                    self.totals[h, c, LAST_WEIGHT] *= total[LAST_WEIGHT] / total[WEIGHT]

    def record(self, n_classes: int) -> Record:
        """Views of the arrays."""
        tables, totals = self.tables[:, :n_classes], self.totals[:, :n_classes]
        return {
            "weights": totals[:, :, WEIGHT],
            "last_weights": totals[:, :, LAST_WEIGHT],
            "n_directions": totals[:, :, N_ROWS],
            "coverage": tables[:, :, COVERAGE],
            "means": tables[:, :, MEAN],
            "directions": tables[:, :, ROWS:],
            "pooled_units": self.units,
            "pooled_precisions": self.precisions,
            "pooled_at": self.taken_at,
        }

    def restore(self, saved: Fields, n_classes: int) -> None:
        """After `set_options`, more horizons may be saved than are wanted, or fewer."""
        counts = dict.fromkeys(("weights", "last_weights", "coverage"), (0, np.inf))
        counts["n_directions"] = 0, self.fits.shape[2] - 1
        for name, view in self.record(n_classes).items():
            shape = range(1, 2 + len(DECAYS)), *view.shape[1:]
            if view is self.taken_at:
                array: np.ndarray = saved.integers(name, shape, -1)
            else:
                array = saved.floats(name, shape, *counts.get(name, ()))
            view[: len(array)] = array[: len(view)]


NO_SHAPES = Shapes._make([*(np.zeros((0,) * n) for n in (4, 3, 4, 3, 3)), np.zeros(0, np.int64)])


class RDA(DiscriminantModel):
    """Regularised discriminant analysis: a classifier that gives each class a shape of its own.

    A class's covariance is blended with the pooled one. It is exact up to 32 features, and beyond
    that is kept as its leading directions. Classes have heavy tails. The transform is LDA's.

    Args:
        blend: The share of a class's own covariance, from 0 to 1. A class with few rows gets less.
        max_stale: A read takes in the pooled covariance again once the new rows pass this share of
            those remembered, and a few dozen. 0 is always current.

    `n_components`, `ridge`, `half_life`, `window`, `steady` and `dtype` are as in `LDA`.

    Examples:
        >>> from streampca import RDA
        >>> model = RDA()
        >>> for t in range(100):  # two classes about one mean, which LDA cannot tell apart
        ...     model.learn_one([t % 5 - 2, 0], "lying")
        ...     model.learn_one([0, t % 5 - 2], "standing")
        >>> model.predict_one([0.1, 2])
        'standing'

    References:
        Friedman (1989). Regularized discriminant analysis. Journal of the American Statistical
        Association 84(405).
    """

    _learns_beside = True
    _shapes = NO_SHAPES

    def __init__(
        self,
        n_components: int | None = None,
        *,
        blend: float = 0.5,
        ridge: float | str = "auto",
        half_life: float | str | None = None,
        window: int | None = None,
        steady: bool = False,
        max_stale: float = 0.01,
        dtype: str = "float64",
    ) -> None:
        super().__init__(
            n_components,
            ridge=ridge,
            half_life=half_life,
            window=window,
            steady=steady,
            max_stale=max_stale,
            dtype=dtype,
        )
        self.blend = options.number("blend", blend, least=0)
        if self.blend > 1:
            raise ValueError(f"blend must be at most 1, not {blend}")

    def refresh(self) -> None:
        super().refresh()
        taken_at, self._latest = self._shapes.taken_at, None
        taken_at[taken_at != self._n_rows + self._n_waiting] = -1

    def _answer(self, rows: Floats) -> Floats:
        n_rows, share = self._n_rows + self._n_waiting, self._stale_share()
        if self._bank.tally.item(VOTE, 0):
            taken_at = self._shapes.taken_at.item(0)
            is_late = _is_due(0, taken_at, n_rows, len(self._order), share)
            if taken_at < 0 or (is_late and n_rows - taken_at > share * self._effective_count()):
                self._take_pooled()
        if isnan(np.vdot(rows, rows)):  # missing cells get the values that LDA expects
            rule = LinearModel._current(self).rule
            rows = np.where(np.isnan(rows), rule.deviations(rows) + rule.mean, rows)
        answers = np.zeros((len(rows), 2 + len(self._bank.means), len(self._order)))
        options = self.blend, self._fixed_ridge, n_rows, share
        _judge.call(rows, self._order, options, self._bank, self._shapes, answers)
        return answers

    @uninterrupted
    def _take_pooled(self) -> None:
        """Give horizon 0 the pooled covariance of the model's own state."""
        tables, totals, _, units, precisions, taken_at = self._shapes
        if isinstance(self._state, WindowState):  # only now do rows leave the classes' own parts
            self._flush()
            tables[:], totals[:] = 0.0, 0.0
            _learn_shapes.call(*self._state._held(), self._decay, tables, totals)
        rule = LinearModel._current(self).rule
        is_constant = (rule.scale == 1) & ~rule.offsets.any(axis=0)
        with one_blas_thread():
            precisions[0] = rule.within.solve(np.eye(self._n_features))
        units[0] = rule.mean, rule.scale * ~is_constant
        taken_at[0], totals[0, :, IS_FITTED] = self.n_samples_seen_, 0

    def _learn_beside(self, rows: Floats, codes: Ints, weights: Floats) -> None:
        super()._learn_beside(rows, codes, weights)
        _learn_shapes.call(rows, codes, weights, self._decay, *self._shapes[:2])

    def _merge_bank(self, other: Self, codes: Ints) -> None:
        super()._merge_bank(other, codes)
        self._shapes.merge(other._shapes, codes, self._decay)

    def _admit_labels(self, y: Any, n_features: int) -> None:
        taken_at = self._shapes.taken_at.copy()  # a new class needs no new pooled covariance
        super()._admit_labels(y, n_features)
        self._shapes.taken_at[: len(taken_at)] = taken_at
        n, room, _ = self._shapes.totals.shape
        if len(self._labels) > room:  # with room to spare, as copying is slow
            self._shapes = self._shapes.resized(n, len(self._labels) * 5 // 4, n_features)

    def _expire(self) -> None:
        super()._expire()
        self._shapes.taken_at[:] = -1

    def _allocate(self, n_features: int) -> None:
        super()._allocate(n_features)
        self._shapes = NO_SHAPES.resized(1 + self._n_short(n_features), 0, n_features)

    def _widen(self, n_features: int, past: float) -> None:
        _, room, _, width = self._shapes.tables.shape
        super()._widen(n_features, past)
        self._shapes = self._shapes.resized(1 + self._n_short(n_features), room, n_features)
        self._shapes.tables[:, :, COVERAGE, width:] = past == 0

    def _reserve(self, n_features: int, n_classes: int = 1) -> None:
        super()._reserve(n_features, n_classes)
        n_rows = 2 * n_features + 2.5 * n_classes * (2 + min(n_features, MOST_ROWS))
        n_rows *= 1 + self._n_short(n_features)
        what = f"RDA on {n_features:,} features in {n_classes:,} classes"
        reserve(n_rows * n_features, what, "use LDA or a fixed half_life, or put PCA first")

    def _record(self) -> Record:
        return super()._record() | {"class_shapes": self._shapes.record(len(self._labels))}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._shapes.restore(saved.part("class_shapes"), len(self._labels))


@LazyRowKernel
@kernel
def _learn_shapes(
    rows: Floats, codes: Ints, weights: Floats, own_decay: float, tables: Floats, totals: Floats
) -> None:
    """Pool each row with its class, as a group of one."""
    tables, totals = borrowed((tables, totals))
    group = np.empty((ROWS, rows.shape[1]))
    for t in range(len(rows)):
        n_seen = 0
        for i in range(rows.shape[1]):
            is_seen = rows[t, i] == rows[t, i]
            group[COVERAGE, i], group[MEAN, i] = is_seen, rows[t, i] if is_seen else 0.0
            n_seen += is_seen
        for h in range(len(tables) if n_seen and weights[t] else 0):
            weight, ageing, _ = row_weight(weights[t], DECAYS[h - 1] if h else own_decay)
            for c in range(totals.shape[1]):
                totals[h, c, WEIGHT] *= ageing
            _pool(group, weight, tables[h, codes[t]], totals[h, codes[t]])


@kernel
def _pool(group: Floats, weight: float, table: Floats, total: Floats) -> None:
    """Chan's formula, for a group that is the share a of the new weight and lies z from the mean:

    C = (1 - a) C + a C_group + a (1 - a) z'z
    """
    d, whole = table.shape[1], total[WEIGHT] + weight
    a, rest, row = weight / whole, total[WEIGHT] / whole, np.empty(table.shape[1])
    total[WEIGHT], total[LAST_WEIGHT], total[IS_FITTED] = whole, whole, 0
    used = table[ROWS : ROWS + int(total[N_ROWS])].reshape(-1)
    used *= np.sqrt(rest)
    for i in range(d):
        old, new = rest * table[COVERAGE, i], a * group[COVERAGE, i]
        step, z = new / (old + new) if new else 0.0, group[MEAN, i] - table[MEAN, i]
        table[COVERAGE, i] = old + new
        table[MEAN, i] += step * z
        row[i] = np.sqrt(old * step) * z
    total[N_ROWS] = _append(row, table[ROWS:], int(total[N_ROWS]))
    for j in range(ROWS, len(group)):
        total[N_ROWS] = _append(np.sqrt(a) * group[j], table[ROWS:], int(total[N_ROWS]))


@kernel
def _append(row: Floats, rows: Floats, n_used: int) -> int:
    """U'U += row' row, and return the rows now used. Narrow ones are a triangle, kept by Givens."""
    d = len(row)
    if d > MOST_ROWS:
        n_used = _cut(rows) if n_used == MOST_ROWS else n_used
        rows[n_used] = row
        return n_used + 1
    for j in range(d):
        length = np.sqrt(rows[j, j] ** 2 + row[j] ** 2)
        cosine, sine = rows[j, j] / length, row[j] / length
        for i in range(j, d if length else 0):
            upper = rows[j, i]
            rows[j, i], row[i] = cosine * upper + sine * row[i], cosine * row[i] - sine * upper
    return d


@kernel
def _cut(rows: Floats) -> int:
    """Keep the leading directions, judged with each feature at unit variance."""
    scaled = standardise(rows, np.zeros(rows.shape[1]), np.sqrt((rows * rows).sum(axis=0)))
    mixed = np.linalg.eigh(scaled @ scaled.T)[1].T @ rows  # the leading one last
    rows[:_KEPT], rows[_KEPT:] = mixed[-_KEPT:], 0.0
    return _KEPT


@kernel
def _is_due(h: int, taken_at: int, n_rows: int, n_classes: int, max_stale: float) -> bool:
    """A new A costs a fit of every class, so it waits for a row for each."""
    wait = min(max(n_classes, _WAITS[h]), n_rows // 5) if max_stale else 0
    return taken_at < 0 or n_rows - taken_at > wait


@LazyRowKernel
@kernel
def _judge(
    rows: Floats, order: Ints, options: tuple, bank: Bank, shapes: Shapes, answers: Floats
) -> None:
    """Fill in `answers` for complete rows, in this class order. Short horizons take A if due."""
    (share, ridge, n_rows, max_stale), shapes, d = options, borrowed(shapes), rows.shape[1]
    for h in range(len(shapes.tables)):
        if not bank.tally[VOTE, h]:
            continue
        if h and _is_due(h, shapes.taken_at[h], n_rows, len(order), max_stale):
            units = units_of(h - 1, bank)
            upper = pooled_factor(h - 1, units[1], ridge, bank)
            class_weights(upper, np.ones(d), np.eye(d), shapes.precisions[h], np.empty(d))
            shapes.units[h], shapes.taken_at[h], shapes.totals[h, :, IS_FITTED] = units, n_rows, 0
        for c in range(len(order)):
            if not shapes.totals[h, c, IS_FITTED]:
                _fit(h, c, share, shapes)
        for t in range(0, len(rows), _BLOCK_ROWS):
            _score(h, rows[t : t + _BLOCK_ROWS], order, shapes, answers[t:])
    blend(answers, bank.tally)


@kernel
def _fit(h: int, c: int, share: float, shapes: Shapes) -> None:
    """Put m A^-1 and then P in the class's `fits`, and their products with m among its `totals`."""
    table, total, fit = shapes.tables[h, c], shapes.totals[h, c], shapes.fits[h, c]
    units, precision = shapes.units[h], shapes.precisions[h]
    r, d = len(fit) - 1, len(precision)
    share = min(share * total[LAST_WEIGHT] / (total[LAST_WEIGHT] + _HALF_TRUSTED), 1 - 1e-9)
    own = np.sqrt(share / (1 - share)) * standardise(table[MEAN:], np.zeros(d), units[1])
    for i in range(d):
        offset = table[MEAN, i] - units[0, i] if table[COVERAGE, i] else 0.0
        own[0, i] = standardised(offset, units[1, i])
    np.dot(own, precision, fit)
    factor = own[1:] @ fit[1:].T
    for j in range(r):
        factor[j, j] += 1
    cholesky(factor, r, 0.5)
    total[IS_FITTED], total[OWN_SHARE], total[LOG_DETERMINANT] = 1, share, 0.0
    for j in range(r):
        for earlier in range(j):
            add_scaled(fit[1 + j], -factor[j, earlier], fit[1 + earlier])
        for i in range(d):
            fit[1 + j, i] /= factor[j, j]
        total[LOG_DETERMINANT] += 2 * np.log(factor[j, j])
    for j in range(1 + r):
        total[OFFSETS + j] = dot(fit[j], own[0])


@kernel
def _score(h: int, rows: Floats, order: Ints, shapes: Shapes, answers: Floats) -> None:
    """Probabilities in proportion to weight |covariance|^-1/2 (1 + D / v)^-(v + d)/2."""
    totals, fits, units = shapes.totals[h], shapes.fits[h, : len(order)], shapes.units[h]
    (n_classes, height, d), z = fits.shape, standardise(rows, units[0], units[1])
    least_weight, n_varying = LEAST_WEIGHT if h else TINY, np.count_nonzero(units[1])
    solved, products = z @ shapes.precisions[h], z @ fits.reshape(n_classes * height, d).T
    for t in range(len(rows)):
        length = dot(z[t], solved[t])
        for place, c in enumerate(order):
            first, rest = c * height, 1 - totals[c, OWN_SHARE]
            distance = length - 2 * products[t, first] + totals[c, OFFSETS]
            for j in range(1, height):
                distance -= (products[t, first + j] - totals[c, OFFSETS + j]) ** 2
            spread = totals[c, LOG_DETERMINANT] + n_varying * np.log(rest)
            tail = (_DEGREES + n_varying) * np.log1p(max(distance, 0.0) / rest / _DEGREES)
            answers[t, h, place] = np.log(totals[c, WEIGHT] + least_weight) - (spread + tail) / 2
        normalise(answers[t, h])
