"""Learning partitions apart equals one pass: in this process, and on a cluster on loopback."""

import os
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import streampca as sp
from benchmarks.measures import sine
from streampca.adapters.dask import learn

Y = np.repeat([2, 0, 1], 200)  # sorted, so that most partitions lack classes
X = np.random.default_rng(0).normal(size=(600, 6)) + Y[:, None] ** np.linspace(0, 2, 6)
X = X + np.random.default_rng(1).normal(size=(600, 1)) + 1e4
SIZES = (0, 150, 1, 0, 49, 100, 100, 0, 120, 80, 0)
ARRAY = da.from_array(X, chunks=(SIZES, (4, 2)))
TABLE = pd.DataFrame(X).add_prefix("x").assign(label=Y)
MAKERS = [sp.PCA, sp.LDA, sp.DCA, sp.RidgeDCA, lambda: sp.FactorAnalysis(2, method="principal")]


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # a free port for its health page
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def assert_one_pass(model, rows=X, labels=Y):
    whole = type(model)(**model.get_options())
    whole.learn_many(rows, labels)
    assert model.n_samples_seen_ == len(rows)
    assert_allclose(model.transform_many(X), whole.transform_many(X), atol=1e-7)


@pytest.mark.parametrize("make", MAKERS)
def test_an_array_on_a_cluster(client, make):
    model = make()
    assert learn(model, ARRAY, da.from_array(Y, chunks=77)) is model
    assert_one_pass(model)


@pytest.mark.parametrize("name", ["RDA", "PLS"])
def test_a_predictor_equals_one_pass(name):
    rows = np.random.default_rng(0).normal(size=(400, 4))
    y = rows.argmax(axis=1) if name == "RDA" else np.where(rows[:, 3] > 0, rows[:, 0], np.nan)
    frame, whole = pd.DataFrame(rows).add_prefix("x").assign(y=y), getattr(sp, name)()
    whole.learn_many(rows, y)
    for X, labels in (da.from_array(rows, (70, 4)), y), (dd.from_pandas(frame, 5), "y"):
        model = learn(getattr(sp, name)(), X, labels)
        assert_allclose(model.predict_many(rows), whole.predict_many(rows), atol=1e-9)


def test_an_array_held_by_the_workers(client):
    assert_one_pass(learn(sp.PCA(2), ARRAY.rechunk({1: -1}).persist()))


def test_a_frame_on_a_cluster(client):
    frame = dd.from_pandas(TABLE, npartitions=7).shuffle("x0", npartitions=5)
    assert_one_pass(learn(sp.LDA(), frame, "label"))


def test_a_worker_killed_on_the_way(client, tmp_path):
    tester, marker = os.getpid(), tmp_path / "killed"

    def die_once(block, block_id):
        if block_id[0] == 5 and os.getpid() != tester and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    rows = ARRAY.rechunk({1: -1}).map_blocks(die_once, meta=X[:0])
    assert_one_pass(learn(sp.LDA(), rows, Y))
    client.wait_for_workers(2, timeout=60)
    assert int(marker.read_text()) not in client.run(os.getpid).values()


FRAME = dd.from_pandas(TABLE, npartitions=5)
KEEP = da.from_array(np.ones(600, bool), chunks=(SIZES,))


@pytest.mark.parametrize("rows", [ARRAY, ARRAY[KEEP], FRAME.drop(columns="label")], ids=range(3))
@pytest.mark.parametrize(
    "labels",
    [
        Y.tolist(),
        TABLE.label,
        da.from_array(Y, 64),
        FRAME.label,
        FRAME.label.repartition(npartitions=2),
    ],
    ids=["list", "pandas", "array", "series", "other series"],
)
def test_labels_are_matched_to_rows_by_position(rows, labels):
    assert_one_pass(learn(sp.LDA(), rows, labels))


COLUMNS = list(TABLE.columns[:-1])
KEYED = dd.from_pandas(TABLE.assign(key=np.arange(600) % 7), npartitions=4)
KEYS = dd.from_pandas(pd.DataFrame({"key": range(7)}), npartitions=4)
SHUFFLED = [KEYED.shuffle("key"), KEYED.set_index("key"), KEYED.merge(KEYS, on="key")]


@pytest.mark.parametrize("frame", SHUFFLED, ids=["shuffle", "set_index", "merge"])
def test_shuffled_rows_keep_their_labels_or_are_refused(frame):
    rows, labels, held = frame[COLUMNS], frame.label, frame.persist()
    both = frame[[*COLUMNS, "label"]].values
    for pair in (
        (rows, labels),
        (both[:, :6], both[:, 6]),
        (held[COLUMNS].values, held.label.values),
    ):
        assert_one_pass(learn(sp.LDA(), *pair))
    for pair in (rows.values, labels.values), (rows, Y), (rows.persist(), labels):
        with pytest.raises(ValueError, match="column's name"):
            learn(sp.LDA(), *pair)


def test_a_clusters_shuffle_is_noticed_too(client):
    for frame in KEYED.shuffle("key"), KEYED.merge(KEYS, on="key"):
        with pytest.raises(ValueError, match="column's name"):
            learn(sp.LDA(), frame[COLUMNS].values, frame.label.values)


def test_labels_in_another_order_than_their_index_are_refused():
    with pytest.raises(ValueError, match="two different orders"):
        learn(sp.LDA(), FRAME[COLUMNS], FRAME.label.map_partitions(lambda part: part[::-1]))


def test_an_array_taken_in_a_given_order_is_no_shuffle():
    order = np.random.default_rng(0).permutation(600)
    assert_one_pass(learn(sp.LDA(), da.from_array(X, (150, 6))[order], Y[order]))


def test_parquet_columns_whose_partitions_dask_fuses(tmp_path):
    FRAME.assign(**{f"unused{i}": 0.0 for i in range(20)}).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    for rows in table[COLUMNS], table[COLUMNS].persist(), table[COLUMNS].values:
        for labels in Y, table.label, table.label.values:
            assert_one_pass(learn(sp.LDA(), rows, labels))
        assert_one_pass(learn(sp.PCA(), rows))


def test_partitions_that_only_look_alike_are_cut_to_fit():
    labels = dd.from_pandas(TABLE.label, chunksize=140)
    assert labels.npartitions == FRAME.npartitions
    assert_one_pass(learn(sp.LDA(), FRAME[COLUMNS], labels))


def test_text_labels_nullable_columns_and_a_filter():
    table = TABLE.astype({"x0": "Float64"}).assign(label=np.array(["a", "b", "c"])[Y])
    frame = dd.from_pandas(table, npartitions=6)
    model = learn(sp.LDA(), frame[frame.label != "b"], "label")
    assert model.classes_.tolist() == ["a", "c"]
    assert_one_pass(model, X[Y != 1], Y[Y != 1])


def test_what_the_model_knew_counts_once():
    model = sp.PCA(3)
    model.learn_many(X[:100])
    assert_one_pass(learn(learn(model, ARRAY[100:]), ARRAY[:0]))


def test_a_bad_cell_names_its_partition_and_changes_nothing():
    model, bad = sp.PCA(3), X.copy()
    model.learn_many(X)
    bad[305, 2] = np.inf
    with pytest.raises(ValueError, match="partition 3: row 5, column 2"):
        learn(model, da.from_array(bad, chunks=(100, 6)))
    assert_one_pass(model)


@pytest.mark.parametrize(
    ("model", "arguments", "reason"),
    [
        (sp.CRLS(2), (ARRAY,), "no merge"),
        (sp.Isomap(), (ARRAY,), "no merge"),
        (sp.PCA(half_life=10), (ARRAY,), "half_life"),
        (sp.PCA, (ARRAY,), "streampca's own"),
        (sp.PCA(), (X,), "learn_many"),
        (sp.PCA(), (ARRAY[:, 0],), "two-dimensional"),
        (sp.LDA(), (ARRAY,), "needs labels"),
        (sp.LDA(), (ARRAY, Y[1:]), "600 rows but 599 labels"),
        (sp.LDA(), (FRAME, "kind"), "not a column"),
    ],
)
def test_refusals_give_the_reason(model, arguments, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        learn(model, *arguments)


@pytest.mark.parametrize(("width", "lost", "most"), [(40, 0.2, 0.01), (700, 0.0, 0.001)])
def test_missing_cells_and_sketches_come_close_to_one_pass(width, lost, most):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(width, 5)))[0].T
    rows = rng.normal(size=(4000, 5)) * [9, 7, 5, 4, 3] @ axes + 0.2 * rng.normal(
        size=(4000, width)
    )
    rows[rng.random(rows.shape) < lost] = np.nan
    whole = sp.PCA(5)
    whole.learn_many(rows)
    merged = learn(sp.PCA(5), da.from_array(rows, chunks=(1000, width)))
    assert sine(merged.components_, whole.components_) < most
    assert_allclose(merged.explained_variance_, whole.explained_variance_, rtol=most)


def test_columns_are_matched_by_name():
    model = learn(sp.LDA(), FRAME, "label")
    assert model.feature_names_in_.tolist() == COLUMNS
    learn(model, FRAME[["label", *reversed(COLUMNS)]], "label")
    assert_one_pass(model, np.vstack([X, X]), np.tile(Y, 2))
    with pytest.raises(ValueError, match="'x0' is missing"):
        learn(model, FRAME.rename(columns={"x0": "other"}), "label")


def test_variances_of_plain_noise_and_of_a_window():
    noise = np.random.default_rng(0).random((600, 600))
    merged = learn(sp.PCA(5), da.from_array(noise, (150, 600)))
    assert_allclose(merged.explained_variance_, np.linalg.eigvalsh(np.cov(noise.T))[:-6:-1])
    latest = learn(sp.PCA(2, window=250), ARRAY)
    assert_allclose(latest.explained_variance_, np.linalg.eigvalsh(np.cov(X[-250:].T))[:-3:-1])
