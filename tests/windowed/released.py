"""Check a file of format 1 against the answers, kept in its metadata, of the code that wrote it."""

import pickle

import numpy as np

import streampca as sp


def assert_close(ours, theirs, tolerance):
    assert np.shape(ours) == np.shape(theirs)
    assert np.linalg.norm(np.subtract(ours, theirs)) <= tolerance * np.linalg.norm(theirs)


def assert_opens_whole(path):
    model = pickle.loads(pickle.dumps(sp.load(path)))  # through today's format too
    then = model.metadata
    assert model.get_options().items() >= then["options"].items()
    assert_close(model.transform_many(then["probes"]), then["outputs"], 1e-6)
    for name, value in then["attributes"].items():
        pairs = zip(getattr(model, name), value, strict=True) if type(value) is list else None
        for ours, theirs in pairs or [(getattr(model, name), value)]:
            assert_close(ours, theirs, 1e-6)
    model.learn_many(then["rest"])
    assert_close(model.transform_many(then["probes"]), then["later outputs"], 1e-6)
