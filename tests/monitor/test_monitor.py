"""The monitor as a user meets it, on a simulated plant."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.signal import lfilter
from sklearn.decomposition import PCA

import streampca as sp
from benchmarks.monitor import rig, warmed
from streampca.monitor import Monitor, Reading
from tests.monitor.plants import plant

NAMES = list("abcdefgh")


def ended(monitor, kind):
    return [event for event in monitor.notices() if event.kind == kind and event.end is not None]


def test_readings_are_blank_until_the_warm_up_is_over():
    X, monitor = plant(501), Monitor()
    for read in monitor.score_one, monitor.contributions:
        with pytest.raises(sp.NotFittedError):
            read(X[0])
    monitor.learn_one(X[0], "a label")
    monitor.learn_many(X[1:3], ["is", "ignored"])
    assert monitor.score_one(X[3]) == 0
    assert not monitor.contributions(X[3]).any()
    assert all(monitor.observe_one(x) == Reading() for x in X[3:500])
    assert monitor.ready_
    assert monitor.observe_one(X[500]).ready


@pytest.mark.parametrize(
    ("options", "width", "rows"),
    [({}, 8, 500), ({}, 100, 600), ({"warmup": 90}, 8, 90), ({"warmup": 5}, 8, 62)],
)
def test_the_warm_up_is_as_long_as_the_width_needs(options, width, rows):
    X = np.random.default_rng(0).standard_normal((rows + 11, width))
    X[20:30] = np.nan  # these do not count
    monitor = Monitor(**options)
    assert monitor.observe_many(X).ready.sum() == 1
    assert monitor.warmup_ == rows


def test_rows_batches_and_a_resumed_monitor_agree(tmp_path):
    X = plant(1500)
    X[:600, 7] = X[::7, 2] = np.nan
    X[700:760, 1] += 8
    X[800:900, 4] = X[800, 4]
    X[:, 5] += np.arange(1500) / 50
    whole, single, readings = Monitor(warmup=200), Monitor(warmup=200), []
    expected = whole.observe_many(X)
    for t, x in enumerate(X):
        if t % 145 == 0:
            single.save(tmp_path / "monitor.npz")
            single = sp.load(tmp_path / "monitor.npz")
        score, _ = (single.score_one(x), single.contributions(x)) if t else (0, None)
        readings.append(single.observe_one(x))
        assert readings[-1].score == score
    assert_array_equal(np.array(readings).T, expected)
    assert_array_equal(expected.alarm, expected.score > expected.limit)
    assert single.notices() == whole.notices() != []


def test_units_do_not_matter():
    X = plant(900)
    X[800:, 2] += 3
    scale = np.logspace(-140, 140, 8)
    converted = Monitor().observe_many((X + 1e4) * scale)
    assert_allclose(converted, Monitor().observe_many(X), rtol=1e-5)


def test_t2_and_spe_are_the_textbook_ones():
    X = plant(2000)
    readings = Monitor(lags=0).observe_many(X)
    Z = (X - X[:500].mean(axis=0)) / X[:500].std(axis=0)
    pca = PCA(2).fit(Z[:500])
    Y = pca.transform(Z[500:])
    assert_allclose(readings.t2[500:], (Y**2 / pca.explained_variance_).sum(axis=1), rtol=0.01)
    assert_allclose(readings.spe[500:], ((Z[500:] - pca.inverse_transform(Y)) ** 2).sum(axis=1))
    assert readings.t2_limit[-1] == pytest.approx(2 * stats.f.ppf(0.99, 2, 498), rel=0.01)
    assert 0.002 < (readings.spe > readings.spe_limit)[500:].mean() < 0.03


@pytest.mark.parametrize(("size", "first"), [(3, 701), (7, 700)])
def test_a_fault_is_one_event_with_its_sensor(size, first):
    X = plant(1000)
    X[700:800, 5] += size
    monitor, told = Monitor(feature_names=NAMES), []
    readings = []
    for t, x in enumerate(X):
        readings.append(monitor.observe_one(x))
        told += [event for event in monitor.notices(t) if event.kind == "alarm"]
    start, end = told
    assert (start.start, start.end, start.reported, start.sensors[0]) == (first, None, first, "f")
    assert (end.start, end.reported, end.sensors[0]) == (first, end.end + 25, "f")
    assert 799 <= end.end < 820
    assert end.peak == readings[end.peak_row].score == max(r.score for r in readings)
    assert monitor.events_ == [end]


@pytest.mark.parametrize("lags", [0, 1, 3])
def test_a_spike_is_one_alarm_row_and_is_not_learned(lags):
    X = plant(1200)
    X[700, 3] = 1e12
    X[1100:, 3] += 3
    alarm = Monitor(lags=lags).observe_many(X).alarm
    assert np.flatnonzero(alarm[690:720]).tolist() == [10]
    assert alarm[1105:].all()


@pytest.mark.parametrize("half_life", [None, 100])
def test_a_lasting_fault_is_never_learned(half_life):
    X = plant(6000)
    X[600:, 0] += 3
    assert Monitor(half_life=half_life).observe_many(X).alarm[605:].all()


def test_forgetting_sharpens_the_monitor_when_the_plant_calms_down():
    X = plant(5000)
    X[:1500] += np.random.default_rng(1).standard_normal((1500, 8))
    X[4900:, 0] += 1.2
    assert Monitor(half_life=200).observe_many(X).alarm[4910:].all()
    assert Monitor().observe_many(X).alarm[4910:].mean() < 0.5


def test_a_bias_on_a_smooth_sensor_alarms_until_it_clears():
    X = rig("smooth", 0, 1500)
    X[1000:1200, 2] += 12 * X[:500, 2].std()
    alarm = Monitor().observe_many(X).alarm
    assert alarm[1000:1200].all()
    assert alarm[1225:].mean() < 0.02


def slow(n_rows, memory, seed=0):
    """Eight unrelated sensors of variance 1."""
    noise = np.random.default_rng(seed).standard_normal((n_rows + 500, 8))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)[500:]


@pytest.mark.parametrize("habit", ["pump", "tank"])
def test_abrupt_changes_that_the_warm_up_saw_recur_are_normal(habit):
    X, time = 0.1 * plant(3000), np.arange(3000)
    if habit == "pump":
        X += (time // 97 % 2)[:, None] * np.arange(1, 9)
    else:
        X[:, 0] = time % 130 + 5 * X[:, 0]
    X[2800:, 3] += 1
    alarm = Monitor().observe_many(X).alarm
    assert alarm[:2800].mean() < 0.005
    assert alarm[2810:].mean() > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_a_step_on_a_coarse_sensor_alarms_and_its_end_does_not(seed):
    X = slow(2000, 0.98, seed).round()
    X[1200:1500, 3] += 6
    monitor = Monitor()
    alarm = monitor.observe_many(X).alarm
    assert alarm[1200:1240].all()
    assert monitor.events_[0].sensors[0] == 3
    assert not alarm[1530:].any()


@pytest.mark.parametrize("beside", ["its like", "counters"])
def test_a_bias_on_a_steady_sensor_is_not_taken_for_wander(beside):
    X = slow(1500, 0.85 if beside == "its like" else 0.0)
    if beside == "counters":
        X[:, :2] = np.cumsum(5 + X[:, :2], axis=0)
    X[1200:, 3] += 7
    assert Monitor().observe_many(X).alarm[1205:].all()


def test_a_bias_under_a_slow_load_is_not_taken_for_wander():
    X = slow(9000, 0.95)[:, :2] @ plant(2) + 0.1 * slow(9000, 0.0, 1)
    X[1000:, 3] += 8 * X[:, 3].std()
    assert Monitor().observe_many(X).alarm[1000:].all()


@pytest.mark.parametrize("adapt", [True, False])
def test_a_trend_is_followed_only_when_adapting(adapt):
    X = plant(5000)
    X[:, 0] += np.arange(5000) / 100
    monitor = Monitor(adapt=adapt)
    alarm = monitor.observe_many(X[:-1]).alarm
    assert not alarm.any() if adapt else alarm[3000:].all()
    assert monitor.drifting_[0] == 0
    assert X[-1, 0] - monitor.expected(X[-1]).value[0] > 40  # that goes by the baseline


def test_an_alarm_on_a_cycling_plant_ends_with_the_fault():
    X = 10 * np.sin(np.arange(2000)[:, None] / 230 + np.arange(8)) + slow(2000, 0.0)
    X[1200:1500, 3] += 40
    alarm = Monitor().observe_many(X).alarm
    assert alarm[1200:1500].all()
    assert alarm[1550:].mean() < 0.01


def test_one_biased_sensor_among_many_alarms():
    X = np.random.default_rng(0).standard_normal((1000, 150))
    X[950:, 7] += 5
    monitor = Monitor()
    assert monitor.observe_many(X).alarm[965:].all()
    assert [event.sensors[0] for event in monitor.events_] == [7]


def test_a_slow_ramp_is_drift_and_ends_when_it_is_undone():
    X = plant(6000)
    X[500:5500, 6] += np.linspace(0, 1, 5000)  # a break with the others, within its own range
    monitor = warmed(X[:5500], feature_names=NAMES)
    assert monitor.drifting_[0] == "g"
    monitor.learn_many(X[5500:])
    assert monitor.drifting_ == ()
    assert ended(monitor, "drift")[-1].sensors[0] == "g"


def test_a_stuck_sensor_is_reported_and_an_analyser_is_not():
    X = plant(1200)
    X[:, 0] = np.repeat(X[::15, 0], 15)
    X[700:900, 4] = X[700, 4]
    monitor = warmed(X[:800], feature_names=NAMES)
    assert monitor.stuck_ == ("e",)
    monitor.learn_many(X[800:])
    (event,) = ended(monitor, "stuck")
    assert (event.sensors, event.start, event.end, event.peak) == (("e",), 720, 899, 200)
    assert monitor.stuck_ == ()


@pytest.mark.parametrize(("value", "moved"), [(0, 1e-9), (0.1, 0.1001), (7e9, 0)])
def test_a_constant_tag_that_moves_alarms(value, moved):
    X = np.column_stack([plant(1000), np.repeat([value, moved], [800, 200])])
    monitor = Monitor()
    alarm = monitor.observe_many(X).alarm
    assert alarm[800:].all()
    assert alarm[:800].mean() < 0.01
    assert monitor.events_[-1].sensors[0] == 8
    assert monitor.stuck_ == ()


def test_a_coarse_sensor_that_looked_constant_is_one_short_event():
    creeping = np.linspace(0, 1.2, 4000) + 0.03 * np.random.default_rng(1).standard_normal(4000)
    monitor = Monitor()
    assert (
        monitor.observe_many(np.column_stack([plant(4000), creeping.round()])).alarm.mean() < 0.03
    )
    assert any(event.sensors[0] == 8 for event in monitor.events_)
    assert monitor.drifting_ == ()  # one step is no drift


@pytest.mark.parametrize("adapt", [True, False])
@pytest.mark.parametrize("how", ["missing", "widened"])
def test_a_late_sensor_comes_into_use(how, adapt):
    X = plant(1700)
    X[:800, 7] = np.nan
    monitor = warmed(X[:800, : 7 if how == "widened" else 8], adapt=adapt)
    monitor.widen(8)
    readings = monitor.observe_many(X[800:1600])
    assert readings.ready.all()
    assert readings.alarm.mean() < 0.02
    X[1600:, 7] += 2  # seen only through its relation to the others
    assert monitor.observe_many(X[1600:]).alarm[10:].all()
    assert monitor.events_[-1].sensors[0] == 7


def test_a_late_sensor_does_not_erase_drift():
    X = plant(2500)
    X[:1500, 7] = np.nan
    X[:, 0] += np.clip(np.arange(2500) - 500, 0, 1000) * 0.0006
    readings = Monitor().observe_many(X)
    assert (readings.drift | readings.alarm)[1600:].all()


def test_a_sensor_that_was_dead_for_long_comes_back_quietly():
    X = plant(6000)
    X[600:5500, 2] = np.nan
    assert Monitor(half_life=300).observe_many(X).alarm[5500:].mean() < 0.02


def test_a_lab_value_every_twenty_rows_is_watched():
    X = plant(2001)
    X[np.arange(2001) % 20 != 0, 3] = np.nan
    X[2000, 3] += 30
    alarm = Monitor().observe_many(X).alarm
    assert alarm[2000]
    assert alarm.mean() < 0.01


def test_a_marked_gap_is_not_a_jump():
    X = np.sin(np.arange(1000)[:, None] / [10, 13]) + 0.002 * plant(1000)[:, :2]
    assert warmed(X[:600]).observe_one(X[630]).alarm
    monitor = warmed(X[:600])
    monitor.mark_gap()
    assert not monitor.observe_many(X[630:]).alarm.any()


def test_rebaseline_accepts_the_new_state():
    X = plant(1600)
    X[700:, 1] += 10
    monitor = warmed(X[:900])
    monitor.rebaseline()
    assert {event.kind: event.end for event in monitor.notices(900)} == {"alarm": 899}
    readings = monitor.observe_many(X[900:])
    assert readings.ready.sum() == 200
    assert not (readings.alarm | readings.drift).any()
    assert monitor.observe_one(plant(1)[0]).alarm


def test_accept_after_accepts_by_itself():
    X = plant(1600)
    X[700:, 1] += 10
    monitor = Monitor(accept_after=100)
    readings = monitor.observe_many(X[:950])
    assert np.flatnonzero(readings.alarm).tolist() == [*range(700, 800)]
    assert readings.ready[500:].all() and readings.mode[800:].all()
    assert [(event.start, event.end, event.reported) for event in monitor.events_] == [
        (700, 799, 799)
    ]


def test_the_log_is_bounded():
    X = np.random.default_rng(0).standard_normal((24_000, 4))
    for j in range(4):  # every sensor sticks, again and again
        X[500:, j] = np.where(np.arange(23_500) % 25 < 22, 0.0, X[500:, j] + 5)
    monitor = warmed(X[:12_000])
    size = len(pickle.dumps(monitor))
    monitor.learn_many(X[12_000:])
    assert len(monitor.notices()) == 2000
    assert len(pickle.dumps(monitor)) < 1.05 * size


@pytest.mark.parametrize(
    "options",
    [
        {"warmup": 0},
        {"lags": -1},
        {"adapt": 1},
        {"feature_names": "abc"},
        {"accept_after": 1.5},
        {"sensitivity": 0},
        {"min_duration": 0},
        {"angles": "a"},
        {"angles": [0.5]},
        {"inputs": "load"},
        {"muted": [-1]},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Monitor(**options)


def test_a_first_row_that_cannot_be_taken_changes_nothing():
    monitor = Monitor(feature_names=NAMES)
    with pytest.raises(ValueError, match="3 columns, but 8 feature_names"):
        monitor.observe_one([1, 2, 3])
    monitor.learn_one(plant(1)[0])
    assert monitor.n_samples_seen_ == 1
    with pytest.raises(sp.TooLargeError, match="fewer sensors"):
        Monitor().observe_one(np.zeros(20_000))


DAMAGE = {
    "spike": lambda part, rng: np.where(rng.random(part.shape) < 0.05, 1e150, part),
    "tiny": lambda part, rng: part * 1e-300,
    "freeze": lambda part, rng: part[:1],
    "coarsen": lambda part, rng: (part / 4).round(),
    "kill": lambda part, rng: np.nan,
    "thin": lambda part, rng: np.where(rng.random(part.shape) < 0.85, np.nan, part),
    "copy": lambda part, rng: part[:, :1],
    "shift": lambda part, rng: part + 1e9,
}


@pytest.mark.filterwarnings("error")
@given(st.integers(0, 2**32), st.integers(1, 8), st.integers(0, 2), st.booleans())
def test_nothing_becomes_nan(seed, width, lags, adapt):
    rng = np.random.default_rng(seed)
    X = plant(400, seed)[:, :width]
    for name in rng.choice(list(DAMAGE), 4):
        first = max(0, rng.integers(-150, 350))
        cells = np.s_[first : first + rng.integers(1, 300), rng.integers(width) :]
        X[cells] = DAMAGE[name](X[cells], rng)
    monitor = Monitor(warmup=1, lags=lags, adapt=adapt, half_life=10, accept_after=60)
    monitor.learn_one(X[0])
    for x in X[1:]:
        shares = monitor.contributions(x)
        assert (shares >= 0).all()
        assert shares.sum() == 0 or shares.sum() == pytest.approx(1)
        assert np.isfinite(monitor.observe_one(x)).all()
    for event in pickle.loads(pickle.dumps(monitor)).notices():
        assert np.isfinite([event.peak, *event.shares, *event.deviations]).all()
