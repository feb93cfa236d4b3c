"""Endurance: long streams, hostile streams, and a process killed while saving. `make soak`.

Each check raises AssertionError when it fails. The tests run the same checks on short streams.
"""

import itertools
import multiprocessing
import resource
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import streampca as sp
from benchmarks.measures import PCA_FAMILY, sine, spiked
from tests.contract import subjects

SPREADS, NOISE = np.array([4.0, 3.0, 2.0]), 0.5


def long_pca_streams(n_rows, block=100_000):
    """Feed fresh rows to every variant, and yield a line with its early and last errors."""
    axes, rng = spiked(1, 8, SPREADS, NOISE)[1], np.random.default_rng(1)
    variants = list(itertools.product(PCA_FAMILY, (None, 5000), ("float64", "float32")))
    models = [getattr(sp, name)(3, half_life=life, dtype=dtype) for name, life, dtype in variants]
    n_blocks, looks = n_rows // block, []
    for number in range(1, n_blocks + 1):
        rows = rng.normal(size=(block, 3)) * SPREADS @ axes + rng.normal(1000, NOISE, (block, 8))
        for model in models:
            model.learn_many(rows)
        if number in (max(1, n_blocks // 100), n_blocks):
            looks.append([_look(model, axes) for model in models])
    for model, early, last in zip(models, *looks, strict=True):
        # Sampling error alone: it must keep shrinking for as long as the model remembers more.
        allowed = 6 / np.sqrt(min(n_rows, 3 * (model.half_life or n_rows)))
        assert last["sine"] < allowed and last["variance"] < 2 * allowed, (model, last)
        assert last["mean"] < 4 * allowed and last["orthonormal"] < 1e-6, (model, last)
        assert last["bytes"] < 100_000, (model, last)  # it varies with how full a buffer is
        errors = (f"{early[key]:.1e} → {last[key]:.1e}" for key in ("sine", "variance", "mean"))
        yield f"| `{model}` | {' | '.join(errors)} | {last['orthonormal']:.0e} | {last['bytes']} |"


def _look(model, axes):
    components = model.components_.astype(float)
    return {
        "sine": sine(components, axes),
        "variance": np.abs(model.explained_variance_ / (SPREADS**2 + NOISE**2) - 1).max(),
        "mean": np.abs(model.mean_ - 1000).max(),
        "orthonormal": np.abs(components @ components.T - np.eye(3)).max(),
        "bytes": subjects.size(model),
    }


def long_stream(name, n_rows, block=5000):
    """Learn and read in turn. Returns the state's size in bytes after two blocks and at the end."""
    model, sizes = subjects.make(name), []
    for seed in range(n_rows // block):
        subjects.learn_many(model, *subjects.stream(block, seed))
        outputs = subjects.read(model)
        assert np.isfinite(outputs).all() and outputs.any(), name
        sizes.append(subjects.size(model))
    # The rows of an unfinished block are saved too, so the size goes up and down.
    early = max(sizes[: max(2, len(sizes) // 4)])
    assert max(sizes) < 1.2 * early + 200_000 * (name == "Monitor") + 1000, (name, sizes)
    return sizes[1], sizes[-1]


def hostile_stream(name, n_spells, seed=0):
    """Spells of trouble in random order, then calm. Returns the distance from a fresh model."""
    rng = np.random.default_rng(seed)
    options = {"half_life": 100} if subjects.accepts(name, "half_life") else {}
    options |= {"accept_after": 200} if name == "Monitor" else {}
    model, fresh = subjects.make(name, **options), subjects.make(name, **options)
    for trouble in rng.permutation(np.resize(list(TROUBLES), n_spells)):
        rows, labels = subjects.stream(int(rng.integers(50, 400)), int(rng.integers(10**6)))
        rows = TROUBLES[trouble](rows, rng)
        labels = np.resize(labels, len(rows))
        subjects.learn_each(model, rows[:20], labels[:20])
        subjects.learn_many(model, rows[20:], labels[20:])
        assert np.isfinite(subjects.read(model, rows[-5:])).all(), (name, trouble)
    # The square of a 1e12 spike takes 80 half-lives to fade.
    calm = subjects.stream(15_000, seed)
    subjects.learn_many(model, *calm)
    subjects.learn_many(fresh, *calm)
    probes = subjects.stream(300, seed + 1)[0]
    if name == "Monitor":
        distance = model.observe_many(probes).alarm.mean()
    else:
        distance = subjects.error_up_to_rotation(
            *(subjects.read(m, probes) for m in (model, fresh))
        )
    assert distance < (0.1 if name == "Monitor" else 0.005), (name, distance)
    return distance


def _with_cells(rows, cells, value):
    rows[cells] = value
    return rows


TROUBLES = {
    "new regime": lambda rows, rng: rows @ rng.normal(size=(6, 6)) * 10.0 ** rng.integers(-3, 4),
    "frozen": lambda rows, rng: np.tile(rows[0], (int(rng.choice([300, 150_000])), 1)),
    "spike": lambda rows, rng: _with_cells(rows, (rng.integers(50), rng.integers(6)), 1e12),
    "empty rows": lambda rows, rng: _with_cells(rows, np.s_[rng.integers(50) :], np.nan),
    "dead sensor": lambda rows, rng: _with_cells(rows, np.s_[:, rng.integers(6)], np.nan),
    "stuck sensor": lambda rows, rng: _with_cells(rows, np.s_[:, rng.integers(6)], 0.0),
}


def killed_while_saving(n_kills):
    """Kill a process that saves two models in turn. Counts whole files, and writes cut short."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        old, new, path = (Path(folder) / name for name in ("old", "new", "model.npz"))
        expected = {}
        model = sp.PCA(2)
        for source in (old, new):
            model.learn_many(rng.normal(size=(300, 200)))
            expected[model.n_samples_seen_] = model.components_
            model.save(source)
        model.save(path)
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([subjects.__name__, sine.__module__])
        n_whole = 0
        for _ in range(n_kills):
            saving = context.Event()
            process = context.Process(target=_save_in_turn, args=([old, new], path, saving))
            process.start()
            try:
                assert saving.wait(120)
                time.sleep(rng.uniform(0.002, 0.03))
            finally:
                process.kill()
                process.join()
            loaded = sp.load(path)
            n_whole += np.array_equal(loaded.components_, expected[loaded.n_samples_seen_])
        return n_whole, len(list(Path(folder).glob(".*.tmp")))


def _save_in_turn(sources, path, saving):
    models = [sp.load(source) for source in sources]
    saving.set()
    for model in models * 10_000:
        model.save(path)


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main():
    list(long_pca_streams(200_000))  # compiles, so that the memory figures show the stream alone
    before = _peak_megabytes()
    print("Errors after 1 million and 100 million rows\n")
    print("| Model | Sine | Variance | Mean | Orthonormality | Bytes |\n|---|---|---|---|--:|--:|")
    print(*long_pca_streams(100_000_000), sep="\n")
    print(f"\nPeak memory of the process: {before} MB before, {_peak_megabytes()} MB after\n")
    print("| Model | Bytes after 10,000 rows | After 1 million | Distance after trouble |")
    print("|---|--:|--:|--:|")
    for name in sp.MODELS:
        early, last = long_stream(name, 1_000_000)
        distance = max(hostile_stream(name, 30, seed) for seed in range(3))
        print(f"| `{name}` | {early} | {last} | {distance:.1e} |", flush=True)
    n_whole, n_cut = killed_while_saving(100)
    print(f"\n100 kills, {n_cut} of them during a write: {n_whole} files loaded whole")
    assert n_whole == 100


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Heywood case")
    with threadpool_limits(1):
        main()
