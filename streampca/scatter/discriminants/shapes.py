"""What `RDA` keeps of each class at each horizon: its mean, and its covariance as a few rows."""

from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.jit import borrowed, kernel
from streampca.core.linalg import dot
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.summary import row_weight
from streampca.scatter.horizons.bank import DECAYS, fade_by

# A class keeps so many rows. Up to as many features, they hold its covariance exactly. Beyond, they
# are cut to their leading _KEPT directions whenever they are full.
MOST_ROWS, _KEPT = 32, 16
# The rows of a class's table: the share of its weight that had each feature, then the mean, then
# rows U whose product U'U is the covariance.
COVERAGE, MEAN, ROWS = range(3)
# The columns of `totals`. LAST_WEIGHT is the class's weight when its latest row had just come.
# Those from IS_FITTED on are worked out by `quadratic_rule`.
WEIGHT, LAST_WEIGHT, N_ROWS, IS_FITTED, OWN_SHARE, LOG_DETERMINANT, OFFSETS = range(7)


class Shapes(NamedTuple):
    """For H horizons, the model's own first. A missing cell counts as its class's mean.

    Attributes:
        tables: (H, room, 2 + r, d), with room for more classes than there are.
        totals: (H, room, 7 + r).
        fits: (H, room, 1 + r, d), worked out by `quadratic_rule`.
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

    def widened(self, n: int, d: int, past: float) -> "Shapes":
        wider = self.resized(n, self.tables.shape[1], d)
        wider.tables[:, :, COVERAGE, self.tables.shape[3] :] = past == 0
        return wider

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


@kernel
def learn_shapes(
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
    for j in range(ROWS, ROWS + int(total[N_ROWS])):
        for i in range(d):
            table[j, i] *= np.sqrt(rest)
    for i in range(d):
        old, new = rest * table[COVERAGE, i], a * group[COVERAGE, i]
        step, z = new / (old + new) if new else 0.0, group[MEAN, i] - table[MEAN, i]
        table[COVERAGE, i] = old + new
        table[MEAN, i] += step * z
        row[i] = np.sqrt(old * step) * z
    total[N_ROWS] = _append(row, table[ROWS:], int(total[N_ROWS]))
    for j in range(ROWS, len(group)):
        for i in range(d):
            row[i] = np.sqrt(a) * group[j, i]
        total[N_ROWS] = _append(row, table[ROWS:], int(total[N_ROWS]))


@kernel
def _append(row: Floats, rows: Floats, n_used: int) -> int:
    """U'U += row' row, and return the rows now used. Narrow ones are a triangle, kept by Givens."""
    d = len(row)
    if d > MOST_ROWS:
        n_used = _cut(rows) if n_used == MOST_ROWS else n_used
        for i in range(d):
            rows[n_used, i] = row[i]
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
    scaled = np.empty(rows.shape)
    for i in range(rows.shape[1]):
        length = np.sqrt(dot(rows[:, i], rows[:, i]))
        for j in range(len(rows)):
            scaled[j, i] = rows[j, i] / length if length else 0.0
    mixed = np.linalg.eigh(scaled @ scaled.T)[1].T @ rows  # the leading one last
    for j in range(len(rows)):
        for i in range(rows.shape[1]):
            rows[j, i] = mixed[-1 - j, i] if j < _KEPT else 0.0
    return _KEPT
