"""Fit a baseline to the rows of a warm-up, and add sensors that are sparse or late."""

import numpy as np
from scipy.linalg import toeplitz
from scipy.special import chdtri, fdtri

from streampca.core.arrays import Floats, Ints
from streampca.core.resolution import resolutions
from streampca.monitor import charts, schema
from streampca.monitor.baseline import Baseline
from streampca.monitor.inputs import fit_curves, new_curves, unexplained
from streampca.monitor.residuals import FAR, RIDGE, expectation_step, inverse, measure
from streampca.monitor.rows import LEAST_VALUES, folds_of, has_values, mean_and_scale, windows_of
from streampca.monitor.schema import BLIND, UNTAUGHT, Flags, Stream, Table
from streampca.monitor.states import closest, cut_at_changes, find_states, k_means, remove_bad_cells

SPEED = 12.0  # standard deviations in a warm-up, for a sensor whose variance was all slow
WANDER_ROWS = 35  # the baseline allows for so many rows of wander at full speed


def least_rows(n_cells: int) -> int:
    """The fewest windows that determine a covariance."""
    return 2 * n_cells + 30


def fitted(rows: Floats, stream: Stream, adapt: bool, n_components: int) -> Baseline | None:
    """None if no sensor has enough values in these rows."""
    inputs, angles = stream.health["inputs"], stream.health["angles"]
    remove_bad_cells(values := rows[:, None, inputs])
    rows[:, inputs] = values[:, 0]
    curves = new_curves(rows, inputs, angles)
    rest = np.where(inputs, np.nan, fit_curves(curves, rows, ~inputs & ~angles))
    if not (enough := np.isfinite(rest).sum(axis=0) >= LEAST_VALUES).any():
        return None
    windows = windows_of(rest, len(stream.window) - 1, np.flatnonzero(has_values(rest)))
    states, longest_move = find_states(np.where(angles, np.nan, windows[:, -1]))
    cut_at_changes(windows, states)
    for state in range(states.max() + 1):
        remove_bad_cells(group := windows[states == state])
        windows[states == state] = group
    settled, states = windows[states >= 0], states[states >= 0]
    groups = [settled[states == state, -1] for state in np.unique(states)]

    counts = np.array([np.isfinite(each).sum(axis=0) for each in groups])
    is_dense = enough & (2 * counts.sum(axis=0) >= np.median(counts.sum(axis=0)[enough]))
    is_dense &= counts.min(axis=0) >= LEAST_VALUES
    shape = schema.sizes(len(inputs), len(stream.window))
    baseline = Baseline(schema.allocated(schema.Mixture, shape), curves)
    sensors, (means, scales) = baseline.sensors, np.stack([*map(mean_and_scale, groups)], axis=1)
    _set_units(sensors, settled[:, -1], np.flatnonzero(is_dense).tolist(), angles)
    own = sensors["varies"] & ~angles  # the way between modes is no part of a sensor's scale
    sensors["origin"][own] = means[0, own]
    sensors["scale"][own] = np.maximum(sensors["scale"] / 100, scales.max(axis=0))[own]
    sensors["step"] = resolutions(rows)
    _fit_mixture(baseline, baseline.standardised(settled), states, adapt, n_components)
    # In a move, a sensor may overshoot the values that were seen by a quarter of their range.
    z, baseline.summary["move_rows"] = baseline.standardised(windows[:, -1]), 2 * longest_move
    low, high = np.nan_to_num([np.fmin.reduce(z), np.fmax.reduce(z)])
    sensors["middle"], sensors["reach"] = (low + high) / 2, (0.75 * (high - low) + 1e-9) * is_dense
    watch_late(baseline, rows, stream.health, min(len(rows), charts.WARMUP) / 5)
    # The curves err where rows are few, so the ridge also goes by what the inputs explain.
    ratios = baseline.scaled(mean_and_scale(rows - unexplained(curves, rows))[1])
    sensors["noise"] = np.minimum(RIDGE * ratios**2, 2.0) * (ratios > 1e-9)
    return baseline


def _set_units(sensors: Table, rows: Floats, chosen: list[int], angles: Flags) -> None:
    """Watch the chosen sensors, in the units that these rows give them."""
    rows = rows.copy()
    for j in chosen:
        sensor = sensors[j]
        if angles[j]:  # it is unwrapped about its mean, or beside an earlier one that it follows
            earlier = np.flatnonzero(sensors["angle"][:j])
            bases = np.column_stack([np.zeros(len(rows)), rows[:, earlier]])
            turns = np.radians(rows[:, [j]] - bases)
            arrows = np.nansum(np.exp(1j * turns), axis=0) / np.isfinite(turns).sum(axis=0).clip(1)
            best, offsets = int(np.abs(arrows).argmax()), np.angle(arrows, deg=True) % 360
            middle = np.where(np.isnan(bases[:, best]), offsets[0], bases[:, best] + offsets[best])
            rows[:, j] -= 360 * np.rint((rows[:, j] - middle) / 360)
            sensor["angle"], sensor["anchor"] = True, best and 1 + earlier[best - 1]
        values = rows[places := np.flatnonzero(np.isfinite(rows[:, j])), j]
        sensor["watched"], sensor["varies"] = True, np.ptp(values) > 1e-12 * abs(values[0])
        constant = values[0], max(1e-9 * abs(values[0]), 1e-30)  # any change is then far out
        sensor["origin"], sensor["scale"] = mean_and_scale(values) if sensor["varies"] else constant
        sensor["spacing"] = np.median(np.diff(places))


def _fit_mixture(new: Baseline, cells: Floats, states: Ints, adapt: bool, n_axes: int) -> None:
    """Find the centres and covariances; and the limits, from windows that were held out."""
    sensors, n, d = new.sensors, len(cells), len(new.sensors)
    filled, _, within = _filled(new, cells, states)
    _solve_classic(new, filled[states == 0, -d:], n_axes)
    logs, residuals, folds, counts = np.empty((n, 2)), np.empty((n, 4, d)), np.empty(n), []
    for own in (states == state for state in np.unique(states)):
        folds[own] = folds_of(own.sum())
        counts.append(len(new.clusters(filled[own, -d:])))
    for held_out in (folds == fold for fold in np.unique(folds)):
        _settle(new, cells[~held_out], states[~held_out], counts)
        logs[held_out], residuals[held_out] = measure(new.factor(), cells[held_out])
    _settle(new, cells, states, counts)
    charts.set_distance_limits(new.summary, logs, max(sensors["varies"].sum(), 1))
    charts.set_sensor_limits(sensors, cells[:, -d:], residuals)
    if adapt:  # an offset lags behind a slow sensor, which would pass for evidence of a bias
        sensors["speed"] = _wander_speeds(within, inverse(new.floored(within.T @ within / n)))
        sensors["evidence_limit"] *= 1 + charts.CLIP * sensors["speed"] * n / SPEED
        sensors["wander"] = (WANDER_ROWS * sensors["speed"]) ** 2
    new.factor()


def _wander_speeds(rows: Floats, precision: Floats) -> Floats:
    """How far each sensor may be followed in a row, from standardised rows without holes.

    It goes by the share of the sensor's variance that lies between fifths of the rows. A slow load
    that the other sensors share is no wander. But any trend explains another, so that excuse counts
    less as the share goes from a half to all.
    """
    n, unit, varies = len(rows), precision.diagonal() ** -0.5, rows.any(axis=0)
    conditional = (rows - rows.mean(axis=0)) @ precision
    conditional /= conditional.std(axis=0).clip(1e-150)
    share, own_share = (
        np.var([part.mean(axis=0) for part in np.array_split(x, 5)], axis=0).clip(0, 1)
        for x in (rows, conditional)
    )
    share *= np.maximum(own_share * n / 12 - 1, 2 * share - 1).clip(0, 1)
    chance = charts.SLOW  # so small a share means nothing
    shares = np.maximum((share - chance) / unit, own_share - chance).clip(0)
    if varies.any():  # where most sensors wander, one that looked steady may have been at a turn
        shares = np.maximum(shares, np.median(shares[varies]))
    return SPEED / n * shares * unit * varies


def _filled(baseline: Baseline, cells: Floats, states: Ints) -> tuple[Floats, Floats, Floats]:
    """By EM: the filled windows, the covariance that they lack, and rows about their state."""
    means = np.array([np.nan_to_num(cells[states == s]).mean(axis=0) for s in np.unique(states)])
    filled, unseen = np.nan_to_num(cells - means[states]), np.zeros((cells.shape[1],) * 2)
    for _ in range(6 if np.isnan(cells).mean(axis=0).max() > 0.02 else 1):
        precision = inverse(baseline.floored((filled.T @ filled + unseen) / len(cells)))
        filled, unseen = cells - means[states], np.zeros_like(unseen)
        expectation_step(precision, filled, unseen)
    return filled + means[states], unseen, filled[:, -len(baseline.sensors) :]


def _settle(new: Baseline, cells: Floats, states: Ints, counts: list[int]) -> None:
    """Give each state its count of centres, and find the covariances about them."""
    (n, p), d, varying = cells.shape, len(new.sensors), new.sensors["varies"]
    cells, unseen, _ = _filled(new, cells, states)
    rows = cells[:, -d:]
    groups = [k_means(rows[states == state], count) for state, count in enumerate(counts)]
    centers = new.centers = np.vstack(groups)
    new.modes = np.arange(len(groups)).repeat([len(group) for group in groups])
    new.trusts = np.where(new.sensors["watched"], np.ones_like(centers), BLIND)
    new.events, rough = np.full(len(centers), UNTAUGHT), rows - centers[closest(rows, centers)]
    precision = inverse(new.floored(rough.T @ rough / n))
    residuals = new.centered(cells, new.nearest(rows, precision))
    # Too few windows to determine a covariance are made up for by independent ones.
    weight = new.summary["weight"] = max(n, least_rows(p // d * int(varying.sum())))
    prior = np.diag(np.tile(varying, p // d) * (weight - n))
    new.square()[:] = (residuals.T @ residuals + unseen + prior) / weight
    new.covariance = new.window_covariance[-1, :, -1].copy()
    for state in range(len(groups) if len(groups) > 1 else 0):
        new.trusts[new.modes == state] = new.trust(residuals[states == state, -d:], precision, 1.0)


def _solve_classic(baseline: Baseline, rows: Floats, n_components: int) -> None:
    n, summary = max(len(rows), rows.shape[1] + 2), baseline.summary
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    variances, axes = np.maximum(variances[::-1], 1e-9), axes[:, ::-1]
    edge = (1 + np.sqrt(variances.sum() / n)) ** 2  # Marchenko and Pastur's, for pure noise
    k = max(1, min(n_components or (variances > edge).sum(), baseline.sensors["watched"].sum() - 1))
    baseline.axes, baseline.variances = axes[:, :k].T.copy(), variances[:k]
    summary["t2_limit"] = k * (n * n - 1) / (n * (n - k)) * fdtri(k, n - k, 0.99)
    # Box's scaled chi-squared, with the mean and variance of the residual.
    first, second = variances[k:].sum() + 1e-9, (variances[k:] ** 2).sum() + 1e-18
    summary["spe_limit"] = second / first * chdtri(first**2 / second, 0.01)


def _wanted(baseline: Baseline, rows: Floats, is_input: Flags) -> Floats:
    """The rows with a value of a sensor that is not watched in their mode."""
    is_wanted = (baseline.trusts <= BLIND) & ~is_input
    if not np.isfinite(rows[:, is_wanted.any(axis=0)]).any():
        return rows[:0]
    near = baseline.nearest(baseline.standardised(unexplained(baseline.curves, rows)))
    return rows[(np.isfinite(rows) & is_wanted[near]).any(axis=1)]


def watch_late(baseline: Baseline, rows: Floats, health: Table, wait: float) -> bool:
    """Keep the wanted rows, and watch sensors whose first value is `wait` rows ago, if any."""
    sensors, inputs, angles = baseline.sensors, health["inputs"], health["angles"]
    spare = np.vstack([baseline.spare, _wanted(baseline, rows, inputs)])[-charts.WARMUP :]
    baseline.spare, spans = spare, health["n_values"] * health["spacing"]
    new = (5 * spans >= wait) & (spans + health["rows_missing"] >= wait) & ~inputs
    new &= (baseline.trusts <= BLIND).any(axis=0) & (np.isfinite(spare).sum(axis=0) >= LEAST_VALUES)
    if not new.any():
        return False
    is_unknown = new & ~sensors["watched"]
    held_out = fit_curves(baseline.curves, spare, is_unknown & ~angles)
    rest = np.where(is_unknown, held_out, unexplained(baseline.curves, spare))
    sensors["step"][is_unknown] = resolutions(spare)[is_unknown]
    modes = baseline.modes[baseline.nearest(baseline.standardised(rest))]
    for mode in np.argsort(-np.bincount(modes), kind="stable"):  # the commonest first
        remove_bad_cells((rows := rest[modes == mode])[:, None])
        own, seen = baseline.modes == mode, np.isfinite(rows)
        is_blind = new & (baseline.trusts[own] <= BLIND).any(axis=0)
        for j in np.flatnonzero(is_blind & (seen.sum(axis=0) >= LEAST_VALUES)).tolist():
            if sensors["watched"][j]:
                z = baseline.standardised(rows[seen[:, j]])[:, j]
                width = 2 * z.std() / np.sqrt(baseline.covariance[j, j] + RIDGE)
                baseline.centers[own, j], baseline.trusts[own, j] = z.mean(), 1 / max(width, 1)
            else:
                _set_units(sensors, rows, [j], angles)
                sensors["spacing"][j] = max(round(health["spacing"][j]), 1)
                _regress(baseline, j, baseline.standardised(rows[seen[:, j]]), mode)
    baseline.spare = _wanted(baseline, spare, inputs)
    return True


def _regress(baseline: Baseline, j: int, z: Floats, mode: int) -> None:
    """Tie sensor j to the others by ridge regression. A faulty one is clipped, and has no say."""
    (n, d), own, y = z.shape, baseline.centers[baseline.modes == mode], z[:, j].copy()
    Z = np.where(np.isnan(z), own.mean(axis=0), z).clip(own.min(0) - FAR, own.max(0) + FAR)
    sensors, middle = baseline.sensors, Z.mean(axis=0)
    Z = (Z - middle) * (sensors["varies"] & (np.arange(d) != j))
    solver = np.linalg.solve(Z.T @ Z + d / 2 * np.eye(d), Z.T)
    slopes = solver @ y
    baseline.centers[:, j] = (baseline.centers - middle) @ slopes
    baseline.trusts[baseline.modes == mode, j] = 1.0
    # A lab value has few points, so its noise is the leave-one-out error.
    errors = (y - Z @ slopes) / np.maximum(1 - (Z * solver.T).sum(axis=1) - 1 / n, 0.1)
    noise, memory = min((errors @ errors + 2) / (n + 4), 1.0) * y.any(), 0.0
    if sensors["spacing"][j] == 1 and y.any():
        memory = np.clip(errors[1:] @ errors[:-1] / (errors @ errors), 0, 1)
        sensors["speed"][j] = _wander_speeds(errors[:, None], np.eye(1))[0]
    for blocks in baseline.covariance[None, :, None], baseline.window_covariance:
        blocks[..., j] = blocks @ slopes
        blocks[:, j] = np.einsum("i,aibk->abk", slopes, blocks)
        blocks[:, j, :, j] += noise * toeplitz(memory ** np.arange(len(blocks)))
    conditional = errors / np.sqrt(noise + RIDGE)
    residuals = np.c_[errors, conditional, np.ones(n), conditional][..., None].copy()
    charts.set_sensor_limits(baseline.factor().sensors[j : j + 1], y[:, None], residuals)
