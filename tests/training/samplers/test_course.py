"""Blends by tokens, and runs that change their blend or their size of step as they resume."""

import json
from collections import Counter
from itertools import count, islice

import numpy as np
import pytest
from helpers import documents, faults, message, statuses, write_rows

import mlpack
from mlpack import MlpackError
from mlpack.torch import FlatCollator, PackedDataset, PackLoader, PackSampler

SETS = {"a": (300, 40), "b": (200, 80), "c": (90, 40)}  # sequences, and the length of a row


@pytest.fixture(autouse=True)
def packed():
    for seed, (name, (sequences, limit)) in enumerate(SETS.items()):
        source = write_rows(f"{name}.parquet", documents(sequences, seed=seed))
        mlpack.pack(source, name, max_length=limit, seed=0, algorithm="lpfhp")


def test_weights_may_be_shares_of_the_tokens(cli):
    blend = ["--weights", "1,1", "--weights-of", "tokens"]
    shape = ["--ranks", 1, "--packs-per-rank", 4, "--seed", 3, "--epochs", 3]
    sets = json.loads(cli("order", "a", "b", *blend, *shape, "-o", "t.csv", "--json").out)["sets"]
    assert [each["token_share"] for each in sets] == pytest.approx([0.5, 0.5], abs=0.005)

    sampler = PackSampler(PackedDataset(["a", "b"]), 4, weights=[1, 1], weights_of="tokens", seed=3)
    assert sampler.token_shares == pytest.approx([0.5, 0.5])
    served = [batch["packing"].sample_ids for batch in PackLoader(sampler, FlatCollator())]
    planned = np.genfromtxt("t.csv", int, delimiter=",", names=True)
    assert np.concatenate(served).tolist() == planned["sample"][planned["epoch"] == 0].tolist()

    report = mlpack.check("t.csv", packed=["a", "b"], weights=[1, 1], weights_of="tokens")
    assert statuses(report, "coverage.shares") == {"pass"}
    assert "% of the tokens" in message(report, "coverage.shares")
    report = mlpack.check("t.csv", packed=["a", "b"], weights=[1, 1])
    assert statuses(report, "coverage.shares") == {"fail"}


def loader(names, packs, weights=None, **options):
    sampler = PackSampler(PackedDataset(list(names)), packs, weights=weights, seed=5)
    return PackLoader(sampler, FlatCollator(), **options)


def steps_of(loader):
    """Each pack as its set and its number."""
    for epoch in count(loader.packs.epoch):
        loader.set_epoch(epoch)
        for batch in loader:
            info = batch["packing"]
            sources = np.zeros_like(info.pack_ids) if info.sources is None else info.sources
            yield list(dict.fromkeys(zip(sources.tolist(), info.pack_ids.tolist(), strict=True)))


def serve(loader, steps):
    return list(islice(steps_of(loader), steps))


COURSES = {
    "a ramp": [("a", 2), ("a", 5), ("a", 8)],
    "a ramp on a blend": [("ab", 2, [3, 1]), ("ab", 7, [3, 1]), ("ab", 3, [3, 1])],
    "new weights": [("ab", 4, [3, 1]), ("ab", 4, [1, 2]), ("ab", 4)],
    "new sets": [("a", 4), ("ab", 3, [1, 1]), ("abc", 6, [0, 1, 4])],
}


@pytest.mark.parametrize("steps", [7, 40, 63])
@pytest.mark.parametrize("stages", COURSES.values(), ids=COURSES)
def test_each_set_goes_on_where_it_was(stages, steps):
    state = None
    served = []
    for stage in stages:
        changed = loader(*stage, trace="run")
        if state is not None:
            with pytest.raises(MlpackError, match="allow_change=True"):
                changed.load_state_dict(state)
            changed.load_state_dict(state, allow_change=True)
        running = steps_of(changed)
        served += islice(running, steps)
        state = json.loads(json.dumps(changed.state_dict()))
        lost = list(islice(running, 50))  # as the run went on before it was stopped

        again = loader(*stage)
        again.load_state_dict(state)
        assert serve(again, 50) == lost
        assert again.packs.step == len(served) + 50

    names = stages[-1][0]
    for source, size in enumerate(PackedDataset(list(names)).packs_by_set):
        times = Counter(pack for step in served for own, pack in step if own == source)
        counts = [times[pack] for pack in range(size)]
        assert max(counts) - min(counts) <= 1
    changed.state_dict()  # which syncs the trace
    report = mlpack.check("run", packed=list(names))
    assert [each for each in faults(report) if each[0].startswith("coverage")] == []
    assert statuses(report, "coverage.repeated") == {"pass"}


def test_a_ramp_keeps_the_order():
    first, second = loader("a", 2), loader("a", 5)
    served = serve(first, 9)
    second.load_state_dict(first.state_dict(), allow_change=True)
    served += serve(second, 70)
    flat = [pack for step in served for pack in step]
    assert flat == [pack for step in serve(loader("a", 1), len(flat)) for pack in step]


def test_new_weights_hold_at_once():
    first, second = loader("ab", 4, [9, 1]), loader("ab", 4, [1, 3])
    serve(first, len(first))  # to the very end of an epoch
    second.load_state_dict(first.state_dict(), allow_change=True)
    assert Counter(own for step in serve(second, 10) for own, _ in step) == {0: 10, 1: 30}


@pytest.mark.parametrize("names", ["ba", "b", "cb"])
def test_the_earlier_sets_must_keep_their_places(names):
    first = loader("ab", 4)
    serve(first, 3)
    with pytest.raises(MlpackError, match="blended other sets"):
        loader(names, 4).load_state_dict(first.state_dict(), allow_change=True)
