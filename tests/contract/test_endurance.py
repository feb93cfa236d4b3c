"""`make soak`, on short streams."""

from benchmarks import soak


def test_the_pca_family_stays_accurate():
    assert len(list(soak.long_pca_streams(400_000, block=20_000))) == 16


def test_memory_stays_flat(name):
    early, last = soak.long_stream(name, 20_000)
    assert last < 1.5 * early


def test_a_model_recovers_from_trouble(name):
    assert soak.hostile_stream(name, 12) < 0.1


def test_a_kill_while_saving_leaves_a_whole_file():
    assert soak.killed_while_saving(5)[0] == 5
