import os
from pathlib import Path

import pytest

from mlpack import MlpackError
from mlpack.storage import cached


@pytest.fixture(autouse=True)
def _room_for_two(monkeypatch):
    monkeypatch.setenv("MLPACK_CACHE_SIZE", "2500")


def use(key):
    return cached(key, lambda folder: (folder / key).write_bytes(bytes(1000)), "cache")


def kept():
    return sorted(path.name for path in Path("cache").glob("*/[a-z]"))


def test_what_was_used_longest_ago_goes_first():
    for number, key in enumerate("ab"):
        os.utime(use(key).folder, (number, number))
    use("a")
    use("c")
    assert kept() == ["a", "c"]


def test_what_is_open_stays_and_so_does_what_is_not_ours():
    mine = Path("cache", "0" * 32, "z")
    mine.parent.mkdir(parents=True)
    mine.write_bytes(bytes(9000))
    held = [use(key) for key in "abc"]
    assert kept() == ["a", "b", "c", "z"]
    del held[1:]
    use("d")
    assert kept() == ["a", "d", "z"]


def test_a_build_that_fails_leaves_nothing():
    def fail(folder):
        (folder / "a").touch()
        raise MlpackError("the data is bad")

    with pytest.raises(MlpackError, match="the data is bad"):
        cached("a", fail, "cache")
    assert kept() == []


@pytest.mark.slow
def test_an_open_data_set_outlives_the_limit_and_a_closed_one_does_not(packed, bert):
    from mlpack.torch import PackedDataset, open_unpacked

    dataset = PackedDataset(packed, cache_dir="cache")
    (folder,) = Path("cache").glob("*/contents.json")
    other = open_unpacked(bert, cache_dir="cache")
    assert (dataset.sequences, other.sequences, folder.exists()) == (3000, 3000, True)
    del dataset
    use("a")
    assert not folder.exists()


def test_what_a_killed_build_left_goes():
    Path("cache", "0" * 32 + ".building").mkdir(parents=True)
    Path("cache", "0" * 32 + ".building", "z").touch()
    Path("cache", "0" * 32 + ".lock").touch()
    use("a")
    assert kept() == ["a"]
