"""The distribution of the watched sensors: normal distributions about several centres.

The centres share one covariance of a row, which drift goes by and which never changes. They also
share a covariance of a window, which predicts a row from its past and may go on learning. Each
centre belongs to an operating mode, and a mode may be wider or narrower than the covariances say.
"""

import math
from copy import copy
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.special import chdtri, fdtri

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.resolution import NOISE_IN_STEPS
from streampca.monitor import limits
from streampca.monitor.charts import CLIP, QUICK, SLOW
from streampca.monitor.gaussian import FAR, expectation_step, inverse, whitening
from streampca.monitor.residuals import BLIND, FARTHEST, Scorer, measure, nearest_all, standardised
from streampca.monitor.sensors import LEAST_VALUES, MOST_DECIMALS, folds_of
from streampca.monitor.tables import Flags, Table, fields
from streampca.monitor.units import set_units, unwatched

# A median and a width are a chart's centre line, and the way from there to its limit. A move
# between modes may take `move_rows`. Rounding to fewer than `most_decimals` matters to some sensor.
SUMMARY = fields(
    floats="error_median error_width gross_error distance_median distance_width t2_limit spe_limit",
    integers="move_rows most_decimals n_varying",
)
UNTAUGHT = -1
RIDGE = 0.002  # share of each variance that is added to it, so that derived tags do no harm
WANDER_ROWS = 35  # the baseline allows for so many rows of wander at full speed
WANDER_TAUGHT = 0.3  # and for this share of the squared offsets that were vouched for
MOST = 16  # modes, and centres from one state or lesson. Eight times as many centres are kept.


@dataclass(eq=False)
class Mixture:
    """Windows come to it in the plant's units, with the shape (n, lags + 1, d).

    Attributes:
        trusts: For each centre and sensor, what its residual is multiplied by.
        modes: For each centre, the operating mode that it belongs to.
        events: For each centre, the event that taught it, or UNTAUGHT.
        weight: The number of windows behind `window_covariance`.
        decimals: How many the rows come with now.
    """

    summary: Table
    sensors: Table
    centers: Floats = field(init=False)
    trusts: Floats = field(init=False)
    modes: Ints = field(init=False)
    events: Ints = field(init=False)
    covariance: Floats = field(init=False)
    window_covariance: Floats = field(init=False)
    components: Floats = field(init=False)
    weight: float = 0.0
    decimals: int = MOST_DECIMALS

    @classmethod
    def fit(cls, windows: Floats, states: Ints, sensors: Table, n_components: int | None) -> Self:
        """Find the centres and covariances; and the limits, from rows that were held out."""
        (n, _, d), new = windows.shape, cls(np.zeros(1, SUMMARY), sensors)
        cells = new.standardised(windows)
        filled, unseen, within = new._filled(cells, states)
        new._solve_classic(filled[states == 0, -d:], n_components)
        sizes = [len(new._cluster(filled[states == s, -d:])) for s in range(states.max() + 1)]
        logs, residuals, folds = np.empty((n, 2)), np.empty((n, 4, d)), np.empty(n)
        for s in range(len(sizes)):
            folds[states == s] = folds_of((states == s).sum())
        for held_out in (folds == fold for fold in np.unique(folds)):
            rest = filled[~held_out], unseen
            if np.isnan(cells).mean() > 0.01:  # or the held-out rows would have helped to fill them
                rest = new._filled(cells[~held_out], states[~held_out])[:2]
            (others := copy(new))._settle(*rest, states[~held_out], sizes)
            logs[held_out], residuals[held_out] = measure(cells[held_out], others.scorer())
        new._settle(filled, unseen, states, sizes)
        limits.set_distance_limits(new.summary, logs)
        limits.set_sensor_limits(sensors, cells[:, -d:], residuals)
        precision = inverse(new._floored(within.T @ within / n))
        sensors["speed"] = limits.wander_speeds(within, precision)
        # An offset lags behind a slow sensor, which would pass for evidence of a bias.
        sensors["evidence_limit"] *= 1 + CLIP * sensors["speed"] * n / limits.SPEED
        sensors["wander"] = (WANDER_ROWS * sensors["speed"]) ** 2
        return new

    def standardised(self, windows: Floats) -> Floats:
        return standardised(np.ascontiguousarray(windows), self.sensors, self._units())

    def scorer(self) -> Scorer:
        """Factor both covariances, and bring the derived fields up to date."""
        sensors, summary, d = self.sensors, self.summary, len(self.sensors)
        matrix = self._floored(self.covariance)
        whole = whitening(self._floored(self.window_covariance))
        summary["n_varying"] = max((~sensors["constant"]).sum(), 1)
        # A fresh row's error then averages 1 a sensor, however few rows were learned.
        n_free = self.weight - len(whole) // d * summary["n_varying"][0] - 2
        whole *= math.sqrt(max(n_free, 1) / (self.weight + 1))
        summary["most_decimals"] = self._useful_decimals().max()
        sensors["jump_bound"] = np.maximum(sensors["jump_limit"], CLIP * np.sqrt(self._noise()))
        # A value that comes once in m rows moves its charts as far as m rows would.
        sensors["quick"], sensors["slow"] = 1 - np.c_[[1 - QUICK, 1 - SLOW]] ** sensors["spacing"]
        precision = inverse(matrix)
        spreads = np.sqrt([matrix.diagonal(), 1 / precision.diagonal()])
        one_step = 1.2 * self._steps() / spreads[1]  # is no drift
        sensors["drift_bound"] = np.maximum(sensors["drift_limit"], one_step)
        centers = (self.centers, self.centers @ precision, self.trusts, self.modes)
        gain = whole[-d:].reshape(d, -1, d).sum(axis=1).T
        gain /= np.linalg.norm(gain, axis=1, keepdims=True).clip(1e-150)
        arrays = (self._units(), spreads, *centers, precision, whole[-d:], gain, whole.T @ whole)
        return Scorer._make(map(np.ascontiguousarray, (summary, sensors, *arrays, self.components)))

    def nearest(self, cells: Floats, precision: Floats) -> Ints:
        """The centre that is nearest to the newest row of each standardised window."""
        rows = np.ascontiguousarray(cells[:, -len(precision) :])
        return nearest_all(rows, precision, self.centers, self.centers @ precision)

    def learn(self, windows: Floats, scorer: Scorer, keep: float) -> None:
        """Add windows to the predictor's covariance, after scaling the earlier weight by `keep`."""
        residuals = self._centered(self.standardised(windows), scorer.precision)
        sums = self.window_covariance * (keep * self.weight)
        expectation_step(scorer.window_precision, residuals, sums)
        sums += residuals.T @ residuals
        self.weight = keep * self.weight + len(windows)
        self.window_covariance = sums / self.weight

    def teach(self, windows: Floats, offsets: Floats, event: int) -> None:
        """Make these windows normal: add centres, allow for their noise, and raise the limits.

        `offsets` is how far the sensors had been followed. That much was wander, so the baseline
        will allow for more of it. Centres that are far off even so make a new mode.
        """
        sensors, d, mode = self.sensors, len(self.sensors), min(self.modes.max() + 1, MOST - 1)
        # A constant that has moved is beyond the reach of its scale, unless it is allowed noise.
        ways = np.sort(np.nan_to_num(np.abs(windows[:, -1] - sensors["origin"])), axis=0)
        reach = self._scaled(ways[-1 - np.isfinite(windows[:, -1]).sum(axis=0) // 2, np.arange(d)])
        is_beyond = reach > self._units()[2] / 10
        sensors["noise"] += is_beyond * ((10 * reach / FARTHEST) ** 2 - self._noise())
        cells, known = self.standardised(windows), self.scorer()
        own = self.centers[self.nearest(cells, known.precision)]
        expectation_step(known.precision, rows := cells[:, -d:] - own, np.zeros((d, d)))
        rows += own
        centers, last = self._cluster(rows), rows[-10:].mean(axis=0)
        if np.abs((last - centers) @ known.precision * known.spreads[1]).max(axis=1).min() > 1.5:
            centers = np.vstack([centers, last])  # the plant was still on its way
        near, first = self.nearest(centers - offsets, known.precision), len(self.centers)
        ways = (centers - offsets - self.centers[near]) * self.trusts[near] @ known.precision
        is_far = np.abs(ways * known.spreads[1]).max(axis=1) > 2 * FAR
        self._add(centers, self.trusts[near], np.where(is_far, mode, self.modes[near]), event)
        near, far = self.nearest(rows, known.precision), first + np.flatnonzero(is_far)
        if (is_new := np.isin(near, far)).sum() >= 10:
            residuals = (rows - self.centers[near])[is_new]
            self.trusts[far] = self._trust(residuals, known.precision, 2.0)
        sensors["wander"] += WANDER_TAUGHT * offsets**2

        scorer = self._allow_for_noise(cells) if len(rows) >= 10 else self.scorer()
        # A spike gets a centre of its own, since a higher limit would hide every smaller fault.
        steps = np.abs(rows - np.median(rows, axis=0))
        for _ in range(MOST):
            ways = np.minimum(2 * np.abs(self._centered(rows, scorer.precision)), steps)
            if (heights := (ways / sensors["jump_bound"]).max(axis=1)).max() <= 1:
                break
            near = self.nearest(spike := rows[[heights.argmax()]], scorer.precision)
            self._add(spike, self.trusts[near], self.modes[near], event)
        modes = self.modes[self.nearest(rows, scorer.precision)]
        cut_at_changes(cells.reshape(windows.shape), modes)
        limits.tolerate(self.summary, sensors, cells[:, -d:], *measure(cells, self.scorer()))
        if (excess := len(self.centers) - 8 * MOST) > 0:  # those go that have a newer one close by
            products = self.centers @ scorer.precision @ self.centers.T
            gaps = products.diagonal() + products.diagonal()[:, None] - 2 * products
            gaps[np.tril_indices(len(gaps))] = gaps[:MOST] = np.inf
            self.keep(np.sort(np.argsort(gaps.min(axis=1), kind="stable")[excess:]))

    def take_in(self, rows: Floats, new: Flags, angles: Flags, spacings: Floats | None) -> None:
        """Watch sensors that are sparse or late, by a ridge regression on the others."""
        sensors, d, precision = self.sensors, len(self.sensors), self.scorer().precision
        modes = self.modes[self.nearest(self.standardised(rows[:, None]), precision)]
        for j in np.flatnonzero(new).tolist():
            seen = np.isfinite(rows[:, j])
            if not sensors["watched"][j]:
                seen &= modes == np.bincount(modes[seen]).argmax()
                if seen.sum() < LEAST_VALUES:
                    continue
                set_units(sensors, np.where(seen[:, None], rows, np.nan), np.arange(d) == j, angles)
                sensors["spacing"][j] = sensors["spacing"][j] if spacings is None else spacings[j]
                self._regress(j, self.standardised(rows[seen, None]), modes[seen][0])
            z = self.standardised(rows[:, None])[:, j]
            for mode in np.unique(self.modes[self.trusts[:, j] <= BLIND]):
                if len(values := z[(modes == mode) & np.isfinite(z)]) >= LEAST_VALUES:
                    trust = 1 / max(2 * values.std() / math.sqrt(self.covariance[j, j] + RIDGE), 1)
                    self.centers[self.modes == mode, j] = values.mean()
                    self.trusts[self.modes == mode, j] = trust

    def keep(self, centers: Flags | Ints) -> None:
        self.centers, self.trusts = self.centers[centers], self.trusts[centers]
        self.modes, self.events = self.modes[centers], self.events[centers]

    def widen(self, n_features: int) -> None:
        (k, d), depth = self.centers.shape, len(self.window_covariance) // len(self.sensors)
        self.sensors = np.concatenate([self.sensors, unwatched(n_features - d)])
        self.centers = padded(self.centers, (k, n_features))
        self.trusts = padded(self.trusts, (k, n_features), 1.0)
        self.covariance = padded(self.covariance, (n_features, n_features))
        wider = padded(self.window_covariance.reshape(2 * (depth, d)), 2 * (depth, n_features))
        self.window_covariance = wider.reshape(depth * n_features, -1)
        self.components = np.insert(self.components, [d] * (n_features - d), 0.0, axis=1)

    def _units(self) -> Floats:
        farthest = FARTHEST * np.sqrt(self._noise()).clip(1)
        return np.array([self.sensors["origin"], 1 / self.sensors["scale"], farthest])

    def _useful_decimals(self) -> Floats:
        """Those that each sensor had, as far as they reach a hundredth of its scale."""
        return np.minimum(self.sensors["decimals"], np.ceil(2 - np.log10(self.sensors["scale"])))

    def _steps(self) -> Floats:
        """Each sensor's resolution, or that of the rounding which rows now come with."""
        rounding = (self._useful_decimals() > self.decimals) * 0.1**self.decimals
        return self._scaled(np.maximum(self.sensors["step"], rounding))

    def _scaled(self, ways: Floats) -> Floats:
        """The bound keeps squares finite when a constant moves."""
        scales = self.sensors["scale"]
        return np.minimum(ways, 1e50 * scales) / scales * self.sensors["watched"]

    def _noise(self) -> Floats:
        """The white noise that each sensor is allowed, so that one step of it raises no alarm."""
        least = self.sensors["constant"] + self.sensors["noise"]
        return least + (NOISE_IN_STEPS * self._steps()) ** 2

    def _floored(self, covariance: Floats) -> Floats:
        (p, _), d = covariance.shape, len(self.sensors)
        matrix, same = covariance.copy(), np.arange(d)
        matrix.reshape(2 * (p // d, d))[:, same, :, same] += self.sensors["wander"][:, None, None]
        floor = np.tile(self._noise(), p // d) + RIDGE * covariance.diagonal().clip(1)
        matrix.flat[:: p + 1] += floor + 1e-9 * matrix.diagonal()
        return matrix

    def _centered(self, cells: Floats, precision: Floats) -> Floats:
        """Standardised windows or rows, less the nearest centre, and times its trust."""
        near, d = self.nearest(cells, precision), len(precision)
        residuals = cells.reshape(len(cells), -1, d) - self.centers[near, None]
        residuals *= self.trusts[near, None]
        return residuals.reshape(cells.shape)

    def _filled(self, cells: Floats, states: Ints) -> tuple[Floats, Floats, Floats]:
        """By EM: the filled windows, the covariance that they lack, and rows about their state."""
        members = states == np.arange(states.max() + 1)[:, None]
        means = np.array([np.nan_to_num(cells[own]).mean(axis=0) for own in members])
        filled, unseen = np.nan_to_num(cells - means[states]), np.zeros((cells.shape[1],) * 2)
        for _ in range(6 if np.isnan(cells).mean(axis=0).max() > 0.02 else 1):
            precision = inverse(self._floored((filled.T @ filled + unseen) / len(cells)))
            filled, unseen = cells - means[states], np.zeros_like(unseen)
            expectation_step(precision, filled, unseen)
        return filled + means[states], unseen / len(cells), filled[:, -len(self.sensors) :]

    def _settle(self, windows: Floats, unseen: Floats, states: Ints, sizes: list[int]) -> None:
        """From windows without holes. `unseen` is the covariance that filling those has lost."""
        (n, p), d, varying = windows.shape, len(self.sensors), ~self.sensors["constant"]
        rows = windows[:, -d:]
        groups = [_k_means(rows[states == s], size) for s, size in enumerate(sizes)]
        self.centers = np.vstack(groups)
        self.modes = np.arange(len(sizes)).repeat([len(group) for group in groups])
        self.trusts, self.events = np.ones_like(self.centers), np.full(len(self.modes), UNTAUGHT)
        rough = rows - self.centers[_closest(rows, self.centers)]
        precision = inverse(self._floored(rough.T @ rough / n))
        residuals = self._centered(windows, precision)
        # Too few windows to determine a covariance are made up for by independent ones.
        self.weight = max(n, least_rows(p // d * int(varying.sum())))
        prior = np.diag(np.tile(varying, p // d) * (self.weight - n))
        self.window_covariance = (residuals.T @ residuals + n * unseen + prior) / self.weight
        self.covariance = self.window_covariance[-d:, -d:].copy()
        for s in range(len(sizes) if len(sizes) > 1 else 0):
            self.trusts[self.modes == s] = self._trust(residuals[states == s, -d:], precision, 1.0)

    def _trust(self, residuals: Floats, precision: Floats, least: float) -> Floats:
        """For a mode whose sensors spread over `least` times wider or narrower than the rest."""
        variances = self._floored(self.covariance).diagonal()
        own = (residuals**2).mean(axis=0) + variances - self.covariance.diagonal()
        trust = np.sqrt(variances / own)
        trust[(trust > 1 / least) & ((trust < least) | (len(residuals) < 50))] = 1.0
        distance = ((residuals * trust) @ precision * residuals * trust).sum(axis=1).mean()
        # Where its correlations differ too, its errors are fewer and wilder, and need more room.
        excess = distance / len(trust)
        return (trust / math.sqrt(1.5 * excess if excess > 1.5 else 1.0)).clip(2 * BLIND)

    def _cluster(self, rows: Floats) -> Floats:
        """Several centres, if they fit the rows far better than they would a Gaussian cloud.

        There, k centres lower the log determinant of the covariance by at most 2 ln k.
        """
        (n, d), mean, k = rows.shape, rows.mean(axis=0, keepdims=True), min(MOST, len(rows) // 25)
        if k < 2:
            return mean
        centers = _k_means(rows, k)
        parts = rows - mean, rows - centers[_closest(rows, centers)]
        whole, within = (np.linalg.slogdet(self._floored(x.T @ x / n))[1] for x in parts)
        return centers if whole - within > 2 * math.log(k) + FAR * k * d / n else mean

    def _add(self, centers: Floats, trusts: Floats, modes: Ints, event: int) -> None:
        self.centers = np.vstack([self.centers, centers])
        self.trusts = np.vstack([self.trusts, trusts])
        self.modes, self.events = np.r_[self.modes, modes], np.r_[self.events, [event] * len(modes)]

    def _regress(self, j: int, z: Floats, mode: int) -> None:
        """Tie sensor j to the others in one mode. A faulty one is clipped, and so has no say."""
        (n, d), own, y = z.shape, self.centers[self.modes == mode], z[:, j].copy()
        known = ~self.sensors["constant"] & (np.arange(d) != j)
        Z = np.where(np.isnan(z), own.mean(axis=0), z)
        Z = Z.clip(own.min(axis=0) - FAR, own.max(axis=0) + FAR)
        Z, middle = (Z - Z.mean(axis=0)) * known, Z.mean(axis=0)
        solver, mixing = np.linalg.solve(Z.T @ Z + d / 2 * np.eye(d), Z.T), np.eye(d)
        mixing[j] = solver @ y
        self.centers[:, j] = (self.centers - middle) @ mixing[j]
        self.trusts[:, j] = np.where(self.modes == mode, 1.0, BLIND)
        # A lab value has few points, so its noise is the leave-one-out error.
        errors = (y - Z @ mixing[j]) / np.maximum(1 - (Z * solver.T).sum(axis=1) - 1 / n, 0.1)
        noise, memory = min((errors @ errors + 2) / (n + 4), 1.0) * y.any(), 0.0
        if self.sensors["spacing"][j] == 1 and y.any():
            memory = np.clip(errors[1:] @ errors[:-1] / (errors @ errors), 0, 1)
            self.sensors["speed"][j] = limits.wander_speeds(errors[:, None], np.eye(1))[0]
        self.covariance = mixing @ self.covariance @ mixing.T
        self.covariance[j, j] += noise
        lags = np.arange(len(self.window_covariance) // d)
        whole = np.kron(np.eye(len(lags)), mixing)
        self.window_covariance = whole @ self.window_covariance @ whole.T
        self.window_covariance[j::d, j::d] += noise * memory ** np.abs(lags - lags[:, None])
        conditional = errors / math.sqrt(noise + RIDGE)
        residuals = np.c_[errors, conditional, np.ones(n), conditional][..., None].copy()
        limits.set_sensor_limits(self.scorer().sensors[j : j + 1], y[:, None], residuals)

    def _allow_for_noise(self, cells: Floats) -> Scorer:
        """Add white noise to restless sensors: the worst first, since it smears onto the others."""
        d, seen = len(self.sensors), np.isfinite(cells[:, -len(self.sensors) :])
        for _ in range(5):
            scorer = self.scorer()
            residuals, precision = self._centered(cells, scorer.precision), scorer.window_precision
            expectation_step(precision, residuals, np.zeros_like(precision))
            variances = 1 / precision.diagonal()[-d:]
            squares = np.sort((residuals @ precision[:, -d:]) ** 2 * variances * seen, axis=0)
            # Their median, as a share of that of chi-squared with one degree of freedom.
            ratios = squares[-1 - seen.sum(axis=0) // 2, np.arange(d)] / 0.455
            if not (is_noisy := ratios > max(CLIP, ratios.max() / 2)).any():
                break
            self.sensors["noise"] += is_noisy * (ratios - 1) * variances
        return scorer

    def _solve_classic(self, rows: Floats, n_components: int | None) -> None:
        n = max(len(rows), len(self.sensors) + 2)
        variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        variances, axes = np.maximum(variances[::-1], 1e-9), axes[:, ::-1]
        if n_components is None:  # those above the Marchenko-Pastur edge of pure noise
            n_components = int((variances > (1 + math.sqrt(variances.sum() / n)) ** 2).sum())
        k = max(1, min(n_components, self.sensors["watched"].sum() - 1))
        self.components = np.column_stack([axes[:, :k].T, variances[:k]])
        self.summary["t2_limit"] = k * (n * n - 1) / (n * (n - k)) * fdtri(k, n - k, 0.99)
        # Box's scaled chi-squared, with the mean and variance of the residual.
        first, second = variances[k:].sum() + 1e-9, (variances[k:] ** 2).sum() + 1e-18
        self.summary["spe_limit"] = second / first * chdtri(first**2 / second, 0.01)


def least_rows(n_cells: int) -> int:
    """The fewest windows that determine a covariance."""
    return 2 * n_cells + 30


def cut_at_changes(windows: Floats, modes: Ints) -> None:
    """Make missing, in place, the part of each window that lies in another mode."""
    for lag in range(1, windows.shape[1]):
        windows[lag:][modes[lag:] != modes[:-lag], : windows.shape[1] - lag] = np.nan


def _closest(rows: Floats, centers: Floats) -> Ints:
    return ((centers * centers).sum(axis=1) - 2 * rows @ centers.T).argmin(axis=1)


def _k_means(rows: Floats, k: int) -> Floats:
    """Lloyd's method, from k consecutive stretches. A centre that loses its rows is dropped."""
    if k > 1:  # medians of three rows, since a centre is where the plant stays, and no outlier
        blocks = rows[len(rows) % 3 :].reshape(-1, 3, rows.shape[1])
        rows = np.sort(blocks[:: 1 + len(blocks) // 4000], axis=1)[:, 1]
    labels: Ints = np.arange(len(rows)) * k // len(rows)
    for _ in range(8 if k > 1 else 1):
        members = (labels == np.unique(labels)[:, None]).astype(float)
        centers = members @ rows / members.sum(axis=1, keepdims=True)
        labels = _closest(rows, centers)
    return centers
