"""Repeats are explained by their cause, on PyTorch's own loaders where it has one."""

import numpy as np
import pytest
from helpers import failed, message, statuses, write_trace
from simulation import buffered

import mlpack

torch = pytest.importorskip("torch")
data = torch.utils.data

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

SIZE = 20_000
BATCH = 32
CAUSES = {
    "workers": "workers are not sharded, so",
    "replacement": "looks like sampling with replacement",
    "shards": "shards are sampled with replacement",
    "new seed": "resumes with a seed drawn anew",
    "same data": "read the same data: shard it",
    "rank seeds": "different seeds before sharding",
    "replay": "were replayed",
}

whole_and_early = pytest.mark.parametrize("rows", [SIZE, SIZE // 25], ids=["whole", "4%"])
with_and_without_size = pytest.mark.parametrize("samples", [SIZE, None])


def shuffled(seed, size=SIZE):
    return np.random.default_rng(seed).permutation(size)


def causes_of(sample, samples=SIZE, **columns):
    columns.setdefault("step", np.arange(len(sample)) // BATCH)
    report = mlpack.check(write_trace("run.parquet", sample=sample, **columns), samples=samples)
    assert "coverage.repeated" in failed(report)
    return {name for name, words in CAUSES.items() if words in message(report, "coverage.repeated")}


def in_turns(streams):
    """One batch from each stream in turn, as a DataLoader takes them from its workers."""
    batches = [
        np.reshape(stream[: len(stream) // BATCH * BATCH], (-1, BATCH)) for stream in streams
    ]
    return np.stack(batches, axis=1).ravel()


class Stream(data.IterableDataset):
    def __init__(self, shares):
        self.shares = shares

    def __iter__(self):
        return iter(self.shares[data.get_worker_info().id])


def load(shares, **options):
    loader = data.DataLoader(Stream(shares), BATCH, num_workers=len(shares), **options)
    return [batch.numpy().copy() for batch in loader]


def write_batches(batches):
    step = np.repeat(np.arange(len(batches)), [len(batch) for batch in batches])
    return write_trace("run.parquet", step=step, sample=np.concatenate(batches))


@pytest.mark.slow
def test_real_workers_that_are_not_sharded():
    report = mlpack.check(write_batches(load([shuffled(0, 1000)] * 3)), samples=1000)
    assert "3 workers are not sharded" in message(report, "coverage.repeated")
    assert "get_worker_info" in message(report, "coverage.repeated")


@pytest.mark.slow
def test_real_workers_each_end_an_epoch_with_a_short_batch():
    def epochs(**options):
        shares = [np.split(shuffled(epoch, 1500), [260, 650, 1040]) for epoch in range(2)]
        return write_batches([batch for share in shares for batch in load(share, **options)])

    honest = epochs()
    report = mlpack.check(honest, samples=1500, epochs=2, batch_size=BATCH)
    assert not failed(report)
    assert statuses(report, "batch.size") == {"pass"}
    assert failed(mlpack.check(honest, samples=1500, batch_size=BATCH + 2)) == {"batch.size"}
    dropping = mlpack.check(epochs(drop_last=True), samples=1500)
    assert failed(dropping) == {"coverage.missing"}
    assert "drop_last" in message(dropping, "coverage.missing")


@whole_and_early
@with_and_without_size
@pytest.mark.parametrize("workers", [2, 4])
@pytest.mark.parametrize("buffer", [None, 50])
def test_workers_on_one_stream(rows, samples, workers, buffer):
    streams = [shuffled(0)] * workers
    if buffer:
        rng = np.random.default_rng(1)
        streams = [buffered(stream[:rows], buffer, rng) for stream in streams]
    assert causes_of(in_turns(streams)[:rows], samples) == {"workers"}


@with_and_without_size
def test_workers_that_each_shuffle_all_the_data(samples):
    assert causes_of(in_turns([shuffled(seed) for seed in range(4)]), samples) == {"workers"}


@whole_and_early
@with_and_without_size
def test_sampling_with_replacement(rows, samples):
    generator = torch.Generator().manual_seed(0)
    sampler = data.RandomSampler(range(SIZE), replacement=True, generator=generator)
    assert causes_of(list(sampler)[:rows], samples) == {"replacement"}


def test_a_new_seed_for_shards_is_not_blamed_on_the_ranks():
    def run_of(seed):
        shards = np.random.default_rng(seed).permutation(SIZE // 64)[:64]
        return in_turns((shards[:, None] * 64 + np.arange(64)).reshape(8, -1))

    sample = np.append(run_of(0), run_of(1))
    batch = np.arange(len(sample)) // BATCH
    assert "rank seeds" not in causes_of(sample, step=batch // 8, rank=batch % 8)


def test_shards_with_replacement():
    rng = np.random.default_rng(0)
    stream = (rng.integers(100, size=(60, 1)) * 200 + np.arange(200)).ravel()
    assert causes_of(buffered(stream, 50, rng)) == {"shards"}


@with_and_without_size
@pytest.mark.parametrize("stretches", [[640, 640], [9600, SIZE], [3200, 3200, 3200]])
def test_a_seed_drawn_anew_on_resume(samples, stretches):
    parts = [shuffled(seed)[:rows] for seed, rows in enumerate(stretches)]
    assert causes_of(np.concatenate(parts), samples) == {"new seed"}


@pytest.mark.parametrize("seed", range(1, 5))
def test_a_new_seed_that_looks_like_a_blur_is_no_pass_without_a_size(seed):
    sample = np.append(shuffled(0)[: SIZE // 2], shuffled(seed)[: SIZE // 2])
    report = mlpack.check(write_trace("run.parquet", step=np.arange(SIZE) // BATCH, sample=sample))
    assert statuses(report, "coverage.repeated") <= {"fail", "skip"}


@with_and_without_size
@pytest.mark.parametrize(
    "stretches",
    [
        [(0, 640), (0, 1280)],
        [(0, 640), (608, 1280)],
        [(0, 6400), (5000, SIZE)],
        [(0, 640), (320, 3200), (3040, 6400)],
    ],
)
def test_replays(samples, stretches):
    order = shuffled(0)
    parts = [order[start:stop] for start, stop in stretches]
    assert causes_of(np.concatenate(parts), samples) == {"replay"}


@pytest.mark.parametrize("rows", [SIZE, SIZE // 10])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (lambda rank: {"rank": rank, "seed": rank}, "rank seeds"),
        (lambda rank: {"rank": 0}, "same data"),
    ],
)
def test_distributed_samplers(rows, options, cause):
    samplers = [data.DistributedSampler(range(SIZE), 4, **options(rank)) for rank in range(4)]
    sample = np.column_stack([list(sampler) for sampler in samplers]).ravel()[:rows]
    assert causes_of(sample, rank=np.arange(rows) % 4) == {cause}


def test_a_few_stray_copies_get_no_cause():
    sample = shuffled(0)
    rng = np.random.default_rng(1)
    sample[rng.integers(SIZE, size=30)] = rng.integers(SIZE, size=30)
    assert causes_of(sample) == set()


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("ranks_wait", [True, False])
def test_uneven_ranks_are_not_accused(labelled, ranks_wait):
    """One rank has more data. The others wait for it, or go on into their next epoch."""
    shares = [np.split(shuffled(epoch, 4000), [900, 1850, 2800]) for epoch in range(2)]
    parts = []
    for rank in range(4):
        first, second = (share[rank] for share in shares)
        start = 1200 if ranks_wait else len(first)
        place = np.append(np.arange(len(first)), start + np.arange(len(second)))
        epoch = np.repeat([0, 1], len(first))
        parts.append([place // 8, np.append(first, second), epoch, 0 * epoch + rank])
    step, sample, epoch, rank = np.concatenate(parts, axis=1)
    columns = {"step": step, "sample": sample, "rank": rank}
    if labelled:
        columns["epoch"] = epoch
    report = mlpack.check(write_trace("run.parquet", **columns), samples=4000, batch_size=BATCH)
    assert not failed(report)
