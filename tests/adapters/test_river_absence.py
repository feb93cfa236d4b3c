"""By default an absent key is zero in what encoders write, and missing among sensors."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from river import feature_extraction, preprocessing
from sklearn.datasets import load_digits

import streampca
from streampca.adapters import river as sp

TOPICS = ["cat dog", "stock market", "dog bone", "market crash"] * 30
N = 120


def documents(rng, n_words, length):
    chances = 1 / np.arange(1, n_words + 1)
    words = rng.choice(n_words, (N, length), p=chances / chances.sum())
    return [" ".join(f"w{word}" for word in document) for document in words]


def encoded(encoder, inputs):
    learn = getattr(encoder, "learn_one", lambda x: None)  # river 0.28 has none without state
    return [learn(x) or encoder.transform_one(x) for x in inputs]


def dropped(rng, rows, share):
    return [
        {f"s{i}": v for i, v in enumerate(row) if rng.random() >= share} for row in rows.tolist()
    ]


def categories(values, **options):
    return encoded(preprocessing.OneHotEncoder(**options), [{"c": int(v)} for v in values])


def sensors(rng, share=0.0):
    return dropped(rng, 50 + rng.normal(size=(N, 1)) + 0.3 * rng.normal(size=(N, 6)), share)


def joined(*streams):
    return [first | second for first, second in zip(*streams, strict=True)]


BAG, TFIDF = feature_extraction.BagOfWords, feature_extraction.TFIDF
STREAMS = {  # keys that begin with "s" are sensors, and all others are zero when absent
    "topics": lambda rng: encoded(BAG(), [text.replace("s", "z") for text in TOPICS]),
    "hashed topics": lambda rng: encoded(BAG() | preprocessing.FeatureHasher(seed=0), TOPICS),
    "sorted topics": lambda rng: encoded(BAG(), ["cat cat dog"] * 60 + ["bond bond bank"] * 60),
    "short texts": lambda rng: encoded(BAG(), documents(rng, 200, 4)),
    "long texts, few words": lambda rng: encoded(BAG(), documents(rng, 30, 40)),
    "tf-idf, few words": lambda rng: encoded(TFIDF(), documents(rng, 6, 12)),
    "plain tf-idf": lambda rng: encoded(TFIDF(normalize=False), documents(rng, 200, 12)),
    "pixels": lambda rng: [{i: v for i, v in enumerate(x) if v} for x in load_digits().data[:N]],
    "rare reals": lambda rng: [{int(i): rng.normal() for i in rng.choice(40, 4)} for _ in range(N)],
    "two categories": lambda rng: categories(rng.integers(2, size=N), drop_zeros=True),
    "written zeros": lambda rng: categories(np.arange(N) // 25),
    "sorted categories": lambda rng: joined(
        sensors(rng), categories(np.arange(N) // 45, drop_zeros=True)
    ),
    "sensors and categories": lambda rng: joined(
        sensors(rng, 0.1), categories(rng.integers(20, size=N), drop_zeros=True)
    ),
    "poor sensors and sorted categories": lambda rng: joined(
        sensors(rng, 0.1), categories(np.arange(N) // 45, drop_zeros=True)
    ),
    "one text, then others": lambda rng: encoded(
        TFIDF(), ["w1 w2 w2"] * 30 + documents(rng, 200, 6)[30:]
    ),
    "a switch that stays on": lambda rng: [
        x if t > 40 and rng.random() < 0.1 else x | {"switch": 1}
        for t, x in enumerate(sensors(rng))
    ],
    "sensors": lambda rng: sensors(rng, 0.1),
    "poor sensors": lambda rng: sensors(rng, 0.35),
    "rare sensors": lambda rng: dropped(rng, 50 + rng.normal(size=(N, 10)), 0.7),
    "rare whole readings": lambda rng: dropped(rng, rng.integers(47, 54, (N, 10)), 0.7),
    "rare sensors, many units": lambda rng: dropped(
        rng, [0.2, 3.3, -40, 1e5, 0.9, 230] * rng.normal(1, 0.02, (N, 6)), 0.8
    ),
    "rare fractions": lambda rng: dropped(rng, rng.normal(0.5, 0.02, (N, 10)), 0.7),
    "sensors in turn": lambda rng: [{f"s{t % 30}": rng.normal(50)} for t in range(N)],
    "rare sensors and categories": lambda rng: joined(
        sensors(rng, 0.7), categories(rng.integers(20, size=N), drop_zeros=True)
    ),
    "rare amounts": lambda rng: [
        {int(i): rng.exponential(100) for i in rng.choice(40, 4)} for _ in range(N)
    ],
    "fractions": lambda rng: dropped(rng, rng.random((N, 4)), 0.1),
    "levels": lambda rng: dropped(rng, rng.integers(1, 6, (N, 8)) * 1.0, 0.1),
    "switches": lambda rng: dropped(rng, rng.integers(2, size=(N, 8)) * 1.0, 0.1),
    "late sensors": lambda rng: [
        x if t > 80 else {"s0": x["s0"]} for t, x in enumerate(sensors(rng))
    ],
    "dead sensors": lambda rng: [
        x if t < 60 else {"s0": x["s0"]} for t, x in enumerate(sensors(rng))
    ],
}


def taught(model, samples):
    for x in samples:
        model.learn_one(x)
        model.transform_one(x)
    return model


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", STREAMS)
def test_the_default_gives_an_absent_key_its_true_meaning(name, seed):
    samples = STREAMS[name](np.random.default_rng(seed))
    model = sp.CRLS(2)
    for x in samples:
        model.learn_one(x)
    fills = {key: np.nan if str(key)[0] == "s" else 0 for key in model.feature_names_in_}
    rows = np.array([list((fills | x).values()) for x in samples], float)
    is_zero = np.array(list(fills.values())) == 0
    shown = [line.split()[-1] for line in model.debug_one({}).split("\n\n")[0].splitlines()]
    assert shown == np.where(is_zero, "0", "missing").tolist()
    # A model may correct a sensor's mean for its gaps. Taking them as zeros would cost a tenth.
    means, found = np.nanmean(rows, axis=0), model.model.mean_
    assert_allclose(found[is_zero], means[is_zero], atol=1e-12)
    assert_allclose(found[~is_zero], means[~is_zero], rtol=0.05)
    assert model.model.n_samples_seen_ == N


def test_rare_readings_do_not_make_pca_sparse():
    model = taught(sp.PCA(2), STREAMS["rare sensors"](np.random.default_rng(2)))
    assert_allclose(model.model.mean_, 50, atol=1)


@pytest.mark.parametrize("encoder", [BAG, TFIDF])
def test_words_before_pca_are_the_pca_of_their_counts(encoder):
    pipeline = taught(encoder() | sp.PCA(2, max_stale=0), TOPICS)
    table = pd.DataFrame(encoded(encoder(), TOPICS)).fillna(0)
    core = streampca.PCA(2)
    core.learn_many(table)
    assert_allclose(pipeline[1].model.explained_variance_, core.explained_variance_)
    pets, money = (pipeline.transform_one(text)["pca_0"] for text in TOPICS[:2])
    assert pets * money < -0.25


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("encoder", [BAG, TFIDF])
def test_batches_of_words(library, encoder):
    texts, outputs = documents(np.random.default_rng(0), 60, 6), []
    for absent in "auto", "zero":
        pipeline = encoder() | sp.PCA(2, absent=absent)
        for start in range(0, N, 40):
            pipeline.learn_many(library.Series(texts[start : start + 40]))
            outputs.append(list(pipeline.transform_one("w3 w5").values()))
    assert_allclose(outputs[:3], outputs[3:])


def test_where_it_cannot_tell_it_asks_and_loses_nothing():
    rng = np.random.default_rng(0)
    samples, model = dropped(rng, rng.random((N, 30)), 0.5), sp.CRLS(2)
    taught(model, samples[:99])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="absent="):
        model.learn_one(samples[99])
    assert pickle.dumps(model) == before
    for absent in "zero", "missing":
        told = pickle.loads(before)
        told.absent = absent
        expected = taught(sp.CRLS(2, absent=absent), samples).model.explained_variance_
        assert_allclose(taught(told, samples[99:]).model.explained_variance_, expected)


def test_labels_survive_a_change_of_mind_and_a_bad_one_changes_nothing():
    samples, model, told = encoded(BAG(), TOPICS[:30]), sp.LDA(), sp.LDA(absent="zero")
    for t, x in enumerate([{}, *samples]):
        before = pickle.dumps(model)
        with pytest.raises(ValueError, match="label"):
            model.learn_one(x, None)
        assert pickle.dumps(model) == before
        model.learn_one(x, t % 2)
        told.learn_one(x, t % 2)
    assert model.transform_one(x) == pytest.approx(told.transform_one(x))


@pytest.mark.parametrize("absent", ["auto", "zero"])
def test_a_large_vocabulary_stays_sparse_and_a_new_word_forces_no_solve(absent, monkeypatch):
    rng, solves = np.random.default_rng(0), []
    solved_from = streampca.PCA._solved_from
    monkeypatch.setattr(
        streampca.PCA, "_solved_from", lambda *given: solves.append(1) or solved_from(*given)
    )
    samples = [{"hello": 2}] * 3 + [
        {f"topic{t % 3}": 5} | {f"w{word}": 1 for word in rng.integers(10**6, size=20)}
        for t in range(600)
    ]
    model = taught(sp.PCA(2, absent=absent), samples)
    assert len(model.feature_names_in_) > 10_000 and len(solves) < len(samples) / 4
    model.model.refresh()
    assert_allclose(model.model.explained_variance_, 25 / 3, rtol=0.02)
    assert len(pickle.dumps(model)) < 0.05 * 8 * 600 * 12_000
    frame = pd.DataFrame(samples[-5:]).fillna(0).astype(pd.SparseDtype(float, 0))
    expected = [list(model.transform_one(x).values()) for x in samples[-5:]]
    assert_allclose(model.transform_many(frame), expected)


def test_a_sparse_model_can_be_told_to_judge_again():
    samples = sensors(np.random.default_rng(0), 0.1)
    model = taught(sp.PCA(2, absent="zero"), sensors(np.random.default_rng(1)))
    model.absent = "auto"
    assert_allclose(taught(model, samples).model.mean_, 50, atol=0.5)
