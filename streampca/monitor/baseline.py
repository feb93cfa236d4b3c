"""What is normal for a plant: what its inputs explain, and a mixture for the rest."""

from copy import deepcopy
from typing import Any, Self

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.record import Fields, Record
from streampca.core.resolution import NOISE_IN_STEPS, resolutions
from streampca.monitor import inputs, residuals, schema
from streampca.monitor.charts import CLIP, LIMITS, QUICK, SLOW, WARMUP, tolerate
from streampca.monitor.events import ONSET_ROWS
from streampca.monitor.residuals import FAR, RIDGE, Scorer, expectation_step, inverse
from streampca.monitor.rows import has_values, median_and_spread, windows_of
from streampca.monitor.schema import BLIND, FARTHEST, MOST, UNTAUGHT, Curves, Flags, Mixture
from streampca.monitor.states import closest, cut_at_changes, k_means, remove_bad_cells

_WANDER_TAUGHT = 0.3  # the share of a squared offset that is allowed as wander once it is taught


class Baseline(Mixture):
    """Each centre belongs to an operating mode. `factor` brings `scorer` up to date."""

    scorer: Scorer

    def __init__(self, arrays: dict[str, Any], curves: Curves) -> None:
        vars(self).update(arrays)
        self.curves = curves
        self.lessons: list[tuple[int, Record]] = []  # events, and what each added to `tolerances`

    def record(self) -> Record:
        lessons = [{"event": event, **gains} for event, gains in self.lessons]
        parts = {"curves": schema.recorded(Curves, self.curves), "lessons": lessons}
        return schema.recorded(Mixture, self) | parts

    @classmethod
    def restored(cls, sizes: dict[str, int], saved: Fields) -> Self:
        curves = Curves(**schema.restored(Curves, sizes, saved.part("curves")))
        new, d = cls(schema.restored(Mixture, sizes, saved), curves), sizes["d"]
        for matrix in new.covariance, new.square(), curves.precision, curves.gram:
            least = np.linalg.eigvalsh(matrix).min(initial=0.0)
            saved.require(least > -1e-9 * max(matrix.trace(), 1.0), "covariances", "must be valid")
        saved.require((curves.inputs["column"] < d).all(), "curves.inputs", "must be columns")
        saved.require((new.sensors["anchor"] <= np.arange(d)).all(), "anchor", "must come first")
        saved.require(UNTAUGHT in new.events, "events", "must have a centre of the warm-up")
        for lesson in saved.parts("lessons"):  # it may be from before a sensor was added
            shapes = {k: tuple(range(n + 1) for n in x.shape) for k, x in new.tolerances().items()}
            gains = {name: lesson.floats(name, shape) for name, shape in shapes.items()}
            new.lessons.append((lesson.integer("event"), gains))
        return new

    def tolerances(self) -> dict[str, Floats]:
        """Views of all that a lesson changes, other than the centres."""
        views = {name: self.sensors[name] for name in ("wander", "noise", *LIMITS)}
        views |= {x: self.summary[x] for x in ("error_width", "gross_error", "distance_width")}
        views |= {name: self.curves.inputs[name] for name in ("low", "high")}
        return views | {"coefficients": self.curves.coefficients}

    def factor(self) -> Scorer:
        """Factor both covariances, and bring the sensors' derived fields up to date."""
        sensors, d, weight = self.sensors, len(self.sensors), self.summary["weight"][0]
        matrix = self.floored(self.covariance)
        whole = residuals.whitening(self.floored(self.square()))
        # A fresh row's error then averages 1 a sensor, however few rows were learned.
        n_free = weight - len(whole) // d * sensors["varies"].sum() - 2
        whole *= np.sqrt(max(n_free, 1) / (weight + 1))
        gain = whole[-d:].reshape(d, -1, d).sum(axis=1).T
        gain /= np.linalg.norm(gain, axis=1, keepdims=True).clip(1e-150)
        precision = inverse(matrix)
        spreads = np.sqrt([matrix.diagonal(), 1 / precision.diagonal()])
        one_step = 1.2 * self.scaled(sensors["step"]) / spreads[1]  # is no drift
        sensors["drift_bound"] = np.maximum(sensors["drift_limit"], one_step)
        sensors["jump_bound"] = np.maximum(sensors["jump_limit"], CLIP * np.sqrt(self.noise()))
        # A value that comes once in m rows moves its charts as far as m rows would.
        sensors["quick"], sensors["slow"] = 1 - np.c_[[1 - QUICK, 1 - SLOW]] ** sensors["spacing"]
        parts = [self.summary, sensors, self.centers, self.trusts, self.modes, self.axes]
        parts += [self.variances, self.units(), spreads, precision, self.centers @ precision]
        parts += [whole[-d:], gain, whole.T @ whole]
        self.scorer = Scorer._make(map(np.ascontiguousarray, parts))
        return self.scorer

    def square(self) -> Floats:
        return self.window_covariance.reshape(len(self.window_covariance) * len(self.sensors), -1)

    def units(self) -> Floats:
        farthest = FARTHEST * np.sqrt(self.noise()).clip(1)
        return np.array([self.sensors["origin"], 1 / self.sensors["scale"], farthest])

    def scaled(self, ways: Floats) -> Floats:
        """The bound keeps squares finite when a constant moves."""
        scales = self.sensors["scale"]
        return np.minimum(ways, 1e50 * scales) / scales * self.sensors["watched"]

    def noise(self) -> Floats:
        """The white noise that each sensor is allowed, so that one step of it raises no alarm."""
        least = ~self.sensors["varies"] + self.sensors["noise"]
        return least + (NOISE_IN_STEPS * self.scaled(self.sensors["step"])) ** 2

    def floored(self, covariance: Floats) -> Floats:
        """The covariance of a row or a window, with the allowances for wander and noise."""
        (p, _), d = covariance.shape, len(self.sensors)
        matrix, same = covariance.copy(), np.arange(d)
        matrix.reshape(2 * (p // d, d))[:, same, :, same] += self.sensors["wander"][:, None, None]
        floor = np.tile(self.noise(), p // d) + RIDGE * covariance.diagonal().clip(1)
        matrix.flat[:: p + 1] += floor + 1e-9 * matrix.diagonal()
        return matrix

    def standardised(self, windows: Floats) -> Floats:
        """Rows, or windows (n, depth, d), which come out flattened."""
        cells = np.array(windows if windows.ndim == 3 else windows[:, None], order="C")
        residuals.standardise(cells.copy(), self.sensors, self.units(), cells)
        return cells.reshape(len(cells), cells.shape[1] * cells.shape[2])

    def windows(self, rows: Floats, chosen: Flags, follows_gap: Flags) -> Floats:
        """Of those chosen ones among consecutive rows that have a watched value."""
        rows, lags = inputs.unexplained(self.curves, rows), len(self.window_covariance) - 1
        chosen = chosen & has_values(rows[:, self.sensors["watched"]])
        return windows_of(rows, lags, np.flatnonzero(chosen), follows_gap)

    def nearest(self, cells: Floats, precision: Floats | None = None) -> Ints:
        """The centre that is nearest to the newest row of each standardised window."""
        precision = self.scorer.precision if precision is None else precision
        rows = np.array(cells[:, -len(precision) :], order="C")
        return residuals.nearest(rows, precision, self.centers, self.centers @ precision)

    def centered(self, cells: Floats, near: Ints) -> Floats:
        """Standardised windows or rows, less these centres, and times their trusts."""
        ways = cells.reshape(len(cells), -1, len(self.sensors)) - self.centers[near, None]
        return (ways * self.trusts[near, None]).reshape(cells.shape)

    def clusters(self, rows: Floats) -> Floats:
        """Several centres, if they fit the rows far better than they would a Gaussian cloud.

        There, k centres lower the log determinant of the covariance by at most 2 ln k.
        """
        (n, d), mean = rows.shape, rows.mean(axis=0, keepdims=True)
        centers = k_means(rows, k := max(min(MOST, n // 25), 1))
        parts = rows - mean, rows - centers[closest(rows, centers)]
        whole, within = (np.linalg.slogdet(self.floored(x.T @ x / n))[1] for x in parts)
        return centers if whole - within > 2 * np.log(k) + FAR * k * d / n else mean

    def trust(self, ways: Floats, precision: Floats, least: float) -> Floats:
        """For a mode whose sensors spread over `least` times wider or narrower than the rest."""
        variances = self.floored(self.covariance).diagonal()
        own = (ways**2).mean(axis=0) + variances - self.covariance.diagonal()
        trust = np.sqrt(variances / own)
        trust[(trust > 1 / least) & ((trust < least) | (len(ways) < 50))] = 1.0
        # Where its correlations differ too, its errors are fewer and wilder, and need more room.
        excess = ((ways * trust) @ precision * ways * trust).mean()
        trust /= np.sqrt(1.5 * excess if excess > 1.5 else 1.0)
        return np.where(self.sensors["watched"], trust.clip(2 * BLIND), BLIND)

    def learn(self, windows: Floats, half_life: float | None, least_weight: int) -> None:
        """Add windows to the predictor's covariance, which keeps at least this weight."""
        # Windows overlap, so those that do not are nearly as much to learn from.
        cells = self.standardised(windows[:: 1 if half_life else windows.shape[1]])
        n, weight = len(cells), self.summary["weight"][0]
        weight = min(weight, max(weight * 0.5 ** (n / (half_life or np.inf)), least_weight - n))
        ways, sums = self.centered(cells, self.nearest(cells)), weight * self.square()
        expectation_step(self.scorer.window_precision, ways, sums)
        self.square()[:], self.summary["weight"] = (sums + ways.T @ ways) / (weight + n), weight + n

    def follow_resolution(self, rows: Floats) -> bool:
        """Take the sensors' steps from the latest rows. Returns whether one has changed."""
        sensors, steps, latest = self.sensors, resolutions(rows[-WARMUP:]), rows[-ONSET_ROWS:]
        # An export may start to round, which shows at once. A round constant loses nothing by it.
        values, decimals = latest[np.isfinite(latest)], 0.1 ** np.arange(6)
        fitting = decimals[_is_round(values[:, None], decimals).all(axis=0)]
        for step in fitting[:1] if (np.abs(np.diff(latest, axis=0)) > 0).sum() > 4 else ():
            is_cut = sensors["varies"] | ~_is_round(sensors["origin"], step)
            steps = np.maximum(steps, step * (is_cut & (step > sensors["step"])))
        # A fine step is not worth factoring for, and one between far values is a fault.
        is_new = steps > 0.1 * sensors["scale"] * self.scorer.spreads[1]
        is_new &= (steps < FAR * sensors["scale"]) | ~sensors["varies"]
        is_new &= np.abs(steps - sensors["step"]) > 0.2 * sensors["step"]
        sensors["step"][is_new] = steps[is_new]
        return bool(is_new.any())

    def taught(self, rows: Floats, chosen: Flags, gaps: Flags, offsets: Floats, event: int) -> Self:
        """A copy for which the chosen rows are normal, and so is wander as far as `offsets`."""
        new, d = deepcopy(self), len(offsets)
        inputs.extend_curves(new.curves, rows, chosen, new.sensors["origin"])
        windows = new.windows(rows, chosen, gaps | np.r_[True, ~chosen[:-1]])
        if len(windows) >= WARMUP and event == UNTAUGHT and not new.summary["move_rows"]:
            remove_bad_cells(windows)  # they are as good as a warm-up
        if len(windows):
            # A constant that has moved is beyond the reach of its scale, unless it has noise.
            ways = median_and_spread(np.abs(windows[:, -1] - new.sensors["origin"]))[0]
            needed = (10 * new.scaled(np.nan_to_num(ways)) / FARTHEST) ** 2
            new.sensors["noise"] += (needed > new.noise().clip(1)) * (needed - new.noise())
            cells = new.standardised(windows)
            modes = new._add_centers(cells[:, -d:], offsets, event)
            cut_at_changes(cells.reshape(windows.shape), modes)
            measures = residuals.measure(new.factor(), cells)
            tolerate(new.summary, new.sensors, cells[:, -d:], *measures)
        if (excess := len(new.centers) - 8 * MOST) > 0:  # those go that have a newer one close by
            products = new.centers @ new.scorer.pulls.T
            distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
            distances[np.tril_indices(len(distances))] = distances[:MOST] = np.inf
            new._keep(np.sort(np.argsort(distances.min(axis=1), kind="stable")[excess:]))
        if event != UNTAUGHT:
            gains = {k: x - self.tolerances()[k] for k, x in new.tolerances().items()}
            new.lessons = [*new.lessons, (event, gains)][-MOST:]
        return new

    def untaught(self, event: int) -> Self:
        """A copy without this event's lessons."""
        new = deepcopy(self)
        for gains in (gains for number, gains in self.lessons if number == event):
            for name, view in new.tolerances().items():
                view -= padded(gains[name], view.shape)
        for name in "wander", "noise":  # rounding may have left them just below 0
            new.sensors[name] = new.sensors[name].clip(0)
        new.lessons = [lesson for lesson in self.lessons if lesson[0] != event]
        new._keep(new.events != event)
        return new

    def _add_centers(self, z: Floats, offsets: Floats, event: int) -> Ints:
        """Centres that are far off, less the offsets, make a new mode. Returns each row's mode."""
        known, mode, first = self.factor(), min(self.modes.max() + 1, MOST - 1), len(self.centers)
        gain, own = known.precision * known.spreads[1], self.centers[self.nearest(z)]
        expectation_step(known.precision, rows := z - own, np.zeros_like(gain))
        centers, last = self.clusters(rows := rows + own), rows[-ONSET_ROWS:].mean(axis=0)
        if np.abs((last - centers) @ gain).max(axis=1).min() > 1.5:
            centers = np.vstack([centers, last])  # the plant was still on its way
        near = self.nearest(centers - offsets)
        ways = np.abs(self.centered(centers - offsets, near) @ gain).max(axis=1)
        self._keep(np.r_[:first, near])  # the new centres start as copies of their neighbours
        self.centers[first:], self.events[first:] = centers, event
        far, near = first + np.flatnonzero(ways > 2 * FAR), self.nearest(rows)
        self.modes[far] = mode
        if (is_new := np.isin(near, far)).sum() >= ONSET_ROWS:
            self.trusts[far] = self.trust((rows - self.centers[near])[is_new], known.precision, 2.0)
        self.sensors["wander"] += _WANDER_TAUGHT * offsets**2
        return self.modes[near]

    def _keep(self, centers: Flags | Ints) -> None:
        self.centers, self.trusts = self.centers[centers], self.trusts[centers]
        self.modes, self.events = self.modes[centers], self.events[centers]


def _is_round(values: Floats, step: Floats) -> Flags:
    return np.asarray(np.abs(values / step - np.rint(values / step)) < 0.01)
