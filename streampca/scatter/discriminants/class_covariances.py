"""Each class's own mean and covariance, the latter as a few rows."""

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.jit import borrowed, kernel
from streampca.core.linalg import dot, jacobi, multiply, multiply_transposed
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.summary import row_weight

# A class keeps so many rows. Up to as many features, they hold its covariance exactly. Beyond, they
# are cut to their leading _KEPT directions whenever they are full.
MOST_ROWS, _KEPT = 32, 16
# The rows of a class's table: the share of its weight that had each feature, then the mean, then
# rows U whose product U'U is the covariance.
COVERAGE, MEAN, ROWS = range(3)
# The columns of `totals`. LAST_WEIGHT is the class's weight when its latest row had just come.
WEIGHT, LAST_WEIGHT, N_ROWS, IS_CHANGED = range(4)


class ClassCovariances:
    """For H horizons side by side. A missing cell counts as its class's mean.

    Attributes:
        tables: (H, room, 2 + r, d), with room for more classes than there are.
        totals: (H, L, 4).
    """

    def __init__(self, n_features: int, decays: list[float]) -> None:
        self._decays = np.array(decays)
        self.tables = np.zeros((len(decays), 0, ROWS + min(n_features, MOST_ROWS), n_features))
        self.totals = np.zeros((len(decays), 0, 4))

    def add_classes(self, n_classes: int) -> None:
        n, room, height, width = self.tables.shape
        if n_classes > room:
            self.tables = padded(self.tables, (n, n_classes + n_classes // 4, height, width))
        self.totals = padded(self.totals, (n, n_classes, 4))

    def learn(self, rows: Floats, codes: Ints, weights: Floats) -> None:
        _learn(rows, codes, weights, self._decays, self.tables, self.totals)

    def clear(self) -> None:
        self.tables[:], self.totals[:] = 0.0, 0.0

    def merge(self, other: "ClassCovariances", codes: Ints) -> None:
        """Take in `other` as coming next. Its class c is `codes[c]` here."""
        tables, totals = other.tables.copy(), other.totals.copy()  # it may be this one
        for h, decay in enumerate(self._decays):
            # Rows that fade earlier ones by f weigh (1 - f) / (1 - decay) together.
            self.totals[h, :, WEIGHT] *= max(1 - (1 - decay) * totals[h, :, WEIGHT].sum(), 0.0)
            for c, table, total in zip(codes, tables[h], totals[h], strict=False):
                if total[WEIGHT]:
                    own = table[: ROWS + int(total[N_ROWS])]
                    _pool(own, total[WEIGHT], self.tables[h, c], self.totals[h, c])
                    self.totals[h, c, LAST_WEIGHT] *= total[LAST_WEIGHT] / total[WEIGHT]

    def widen(self, n_features: int, past: float, n_horizons: int) -> None:
        _, room, _, width = self.tables.shape
        height = ROWS + min(n_features, MOST_ROWS)
        self.tables = padded(self.tables, (n_horizons, room, height, n_features))
        self._decays, self.totals = self._decays[:n_horizons], self.totals[:n_horizons]
        self.tables[:, : self.totals.shape[1], COVERAGE, width:] = past == 0

    def record(self, h: int) -> Record:
        tables, totals = self.tables[h, : self.totals.shape[1]], self.totals[h]
        return {
            "weights": totals[:, WEIGHT],
            "last_weights": totals[:, LAST_WEIGHT],
            "coverage": tables[:, COVERAGE],
            "means": tables[:, MEAN],
            "n_directions": totals[:, N_ROWS].astype(np.int64),
            "directions": tables[:, ROWS:],
        }

    def restore(self, h: int, saved: Fields) -> None:
        tables, totals = self.tables[h, : self.totals.shape[1]], self.totals[h]
        n, r, d = tables[:, ROWS:].shape
        totals[:, WEIGHT] = saved.floats("weights", (n,), 0)
        totals[:, LAST_WEIGHT] = saved.floats("last_weights", (n,), 0)
        totals[:, N_ROWS] = saved.integers("n_directions", (n,), 0, r)
        tables[:, COVERAGE] = saved.floats("coverage", (n, d), 0)
        tables[:, MEAN] = saved.floats("means", (n, d))
        tables[:, ROWS:] = saved.floats("directions", (n, r, d))


@kernel
def _learn(
    rows: Floats, codes: Ints, weights: Floats, decays: Floats, tables: Floats, totals: Floats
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
        for h in range(len(decays) if n_seen and weights[t] else 0):
            weight, ageing, _ = row_weight(weights[t], decays[h])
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
    total[WEIGHT], total[LAST_WEIGHT], total[IS_CHANGED] = whole, whole, 1
    shrink = np.sqrt(rest)
    for j in range(ROWS, ROWS + int(total[N_ROWS])):
        for i in range(d):
            table[j, i] *= shrink
    for i in range(d):
        old, new = rest * table[COVERAGE, i], a * group[COVERAGE, i]
        step, z = new / (old + new) if new else 0.0, group[MEAN, i] - table[MEAN, i]
        table[COVERAGE, i] = old + new
        table[MEAN, i] += step * z
        row[i] = np.sqrt(old * step) * z
    _append(row, table[ROWS:], total)
    for j in range(ROWS, len(group)):
        for i in range(d):
            row[i] = np.sqrt(a) * group[j, i]
        _append(row, table[ROWS:], total)


@kernel
def _append(row: Floats, rows: Floats, total: Floats) -> None:
    """U'U += row' row. Narrow rows are rotated into a triangle, by Givens. `row` is overwritten."""
    d, n = len(row), int(total[N_ROWS])
    if d <= MOST_ROWS:
        for j in range(d):
            length = np.sqrt(rows[j, j] ** 2 + row[j] ** 2)
            if length:
                cosine, sine = rows[j, j] / length, row[j] / length
                for i in range(j, d):
                    upper, lower = rows[j, i], row[i]
                    rows[j, i], row[i] = (
                        cosine * upper + sine * lower,
                        cosine * lower - sine * upper,
                    )
        total[N_ROWS] = d
        return
    if n == MOST_ROWS:
        _cut(rows)
        n = _KEPT
    for i in range(d):
        rows[n, i] = row[i]
    total[N_ROWS] = n + 1


@kernel
def _cut(rows: Floats) -> None:
    """Keep the leading directions, judged with each feature at unit variance."""
    n, d = rows.shape
    scaled, gram, mixtures = rows.copy(), np.empty((n, n)), np.empty((n, n))
    for i in range(d):
        length = np.sqrt(dot(rows[:, i], rows[:, i]))
        for j in range(n):
            scaled[j, i] = rows[j, i] / length if length else 0.0
    multiply_transposed(scaled, scaled, gram)
    jacobi(gram, mixtures, 1e-8)
    multiply(mixtures, rows, scaled)
    for j in range(n):
        for i in range(d):
            rows[j, i] = scaled[j, i] if j < _KEPT else 0.0
