import datetime
import io
import json
import os
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import streampca as sp


def fitted():
    model = sp.CRLS(2)
    model.learn_many(np.random.default_rng(0).normal(size=(50, 4)))
    return model


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.npz"
    fitted().save(path)
    return path


def rewritten(saved, change):
    with np.load(saved, allow_pickle=False) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].item())
    change(header, arrays)
    np.savez(saved.with_name("other.npz"), **arrays | {"header": json.dumps(header)})
    return saved.with_name("other.npz")


def test_a_file_can_be_read_and_written_by_numpy_alone(saved):
    model = sp.load(rewritten(saved, lambda header, arrays: None))
    assert_array_equal(model.components_, fitted().components_)


def test_a_newer_file_says_so(saved):
    with pytest.raises(sp.ModelFileError, match="newer release"):
        sp.load(rewritten(saved, lambda header, arrays: header.update(format_version=99)))


@pytest.mark.parametrize("array", [np.zeros(1), np.array([print], dtype=object)])
def test_a_swapped_array_is_damage(saved, array):
    with pytest.raises(sp.ModelFileError, match="damaged"):
        sp.load(rewritten(saved, lambda header, arrays: arrays.update(array_0=array)))


def test_a_small_file_that_declares_a_huge_array_is_refused(tmp_path):
    member = io.BytesIO()
    description = {"descr": "<f8", "fortran_order": False, "shape": (10**5, 10**4)}
    np.lib.format.write_array_header_1_0(member, description)
    with zipfile.ZipFile(tmp_path / "model.npz", "w") as archive:
        archive.writestr("header.npy", member.getvalue())
    tracemalloc.start()
    with pytest.raises(sp.ModelFileError, match="cannot hold"):
        sp.load(tmp_path / "model.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@settings(max_examples=300)
@given(start=st.floats(0, 1), n_cut=st.sampled_from([0, 1, 4, 10**6]), patch=st.binary(max_size=8))
def test_any_damage_gives_the_model_or_a_clear_error(saved, start, n_cut, patch):
    whole = saved.read_bytes()
    at = int(start * len(whole))
    path = saved.with_name("damaged.npz")
    path.write_bytes(whole[:at] + patch + whole[at + n_cut :])
    expected = fitted().components_
    tracemalloc.start()
    with suppress(sp.ModelFileError):
        assert_array_equal(sp.load(path).components_, expected)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32e6


@given(st.binary(max_size=200))
def test_other_bytes_are_not_a_model(saved, content):
    saved.with_name("stray").write_bytes(content)
    with pytest.raises(sp.ModelFileError, match="not a streampca model"):
        sp.load(saved.with_name("stray"))


def test_values_keep_their_kind(tmp_path):
    model = fitted()
    model.metadata = {
        (1, "a"): [None, True, 2**80, float("inf"), b"\xff", frozenset({1}), np.float32(2)],
        datetime.date(2020, 1, 1): datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
    }
    model.save(tmp_path / "model")
    assert repr(sp.load(tmp_path / "model").metadata) == repr(model.metadata)


@pytest.mark.parametrize("fault", ["disk", "value"])
def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch, fault):
    def fail(_):
        raise OSError("disk full")

    model, path = fitted(), tmp_path / "model.npz"
    model.save(path)
    model.learn_one([1, 2, 3, 4])
    if fault == "disk":
        monkeypatch.setattr(os, "fsync", fail)
    else:
        model.metadata["function"] = print
    with pytest.raises((OSError, TypeError), match=r"disk full|use pickle"):
        model.save(path)
    assert sp.load(path).n_samples_seen_ == 50
    assert list(tmp_path.iterdir()) == [path]


def test_saving_again_keeps_a_link_and_the_permissions(tmp_path):
    path, link = tmp_path / "model.npz", tmp_path / "latest.npz"
    path.touch(0o600)
    link.symlink_to(path)
    fitted().save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert sp.load(path).n_samples_seen_ == 50


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere/model\.npz"):
        fitted().save(tmp_path / "nowhere" / "model.npz")
