"""An adapter's keys never change, and no union loses one unnoticed."""

import copy
import gc
import pickle

import numpy as np
import pytest
from river import compose, linear_model, preprocessing

from streampca.adapters import river as sp

ROWS = np.random.default_rng(0).normal(size=(30, 3)).tolist()
SAMPLES = [dict(zip("abc", row, strict=True), g=i % 2, h=i % 3) for i, row in enumerate(ROWS)]
X = SAMPLES[-1]


def taught(model):
    for x in SAMPLES:
        model.learn_one(x)
    return model


def pipelines(first, second):
    return (compose.Select("a", "b") | first) + (compose.Select("b", "c") | second)


UNIONS = {
    "sum": lambda first, second: first + second,
    "constructor": compose.TransformerUnion,
    "list": lambda first, second: compose.Discard("g") | [first, second] | compose.Prefixer("_"),
    "third": lambda first, second: first + compose.Select() + second,
    "pipelines": pipelines,
    "scaled": lambda *both: pipelines(*(one | preprocessing.StandardScaler() for one in both)),
    "groupers": lambda first, second: first * "g" + second * "h",
    "grouped pipelines": lambda first, second: (
        (compose.Discard("g") | first) * "g" + (compose.Discard("h") | second) * "h"
    ),
}


@pytest.mark.parametrize("join", UNIONS.values(), ids=UNIONS)
def test_equal_keys_are_refused_and_prefixes_keep_them_apart(join):
    with pytest.raises(ValueError, match=r"'pca_0'.*prefix="):
        join(sp.PCA(1), sp.PCA(1, standardize=True))
    union = taught(join(sp.PCA(1), sp.PCA(1, prefix="other")))
    outputs = union.transform_one(X)
    assert len(outputs) == 2
    assert taught(union.clone()).transform_one(X) == outputs
    assert pickle.loads(pickle.dumps(union)).transform_one(X) == outputs


def test_a_refused_member_leaves_the_union_as_it_was():
    union = sp.PCA(1) + sp.CRLS(1)
    gc.freeze()  # as servers do before they fork
    try:
        with pytest.raises(ValueError, match="prefix="):
            union += compose.Select("a") | sp.PCA(1)
    finally:
        gc.unfreeze()
    assert len(union) == 2 and union.transform_one(X) == {"pca_0": 0, "crls_0": 0}


@pytest.mark.parametrize(
    "then",
    [sp.CRLS(1), compose.Select("pca_1"), compose.Prefixer("x"), lambda x: {"sum": x["pca_1"]}],
)
def test_a_member_gives_in_a_union_what_it_gave_alone(then):
    first, second = taught(sp.PCA(1, whiten=True)), taught(sp.PCA(2) | then)
    alone = first.transform_one(X) | second.transform_one(X)
    assert (first + second).transform_one(X) == alone and all(alone.values())


def test_copies_keep_the_keys():
    model = taught(sp.PCA(2, prefix="p"))
    for twin in copy.deepcopy(model), model.clone(), model.clone(include_attributes=True):
        assert list(twin.transform_one(X)) == ["p_0", "p_1"]
    with pytest.raises(ValueError, match="prefix cannot change"):
        model.prefix = "q"
    renamed = model.clone({"prefix": "q"}, include_attributes=True).transform_one(X)
    assert renamed == dict(zip(["q_0", "q_1"], model.transform_one(X).values(), strict=True))


def test_products_and_separate_pipelines_may_share_a_prefix():
    assert len(taught(sp.PCA(2) * sp.PCA(2)).transform_one(X)) == 4
    for _ in range(2):
        model = sp.PCA(1) + sp.CRLS(1) | linear_model.LinearRegression()
        assert model.predict_one(X) == 0
