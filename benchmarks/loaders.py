"""Simulated data loaders, honest and biased, that write traces. All data here is generated.

A loader takes `(setup, rng, run=, epoch=)` and serves one epoch: sequence ids, or `Packs`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numba
import numpy as np

import mlpack
from mlpack.arrays import offsets_from, place_in_row, ranges
from mlpack.formats.containers.generated import wikipedia_lengths
from mlpack.packing.window import pack_as_they_come
from mlpack.traces.trace import Trace

MAX_LENGTH = 512
# The input pipeline of MLPerf's reference BERT.
REFERENCE_FILES = 500
REFERENCE_OPEN_FILES = 8
REFERENCE_BUFFER = 1000


class Packs(NamedTuple):
    ids: np.ndarray
    offsets: np.ndarray

    @property
    def total(self):
        return len(self.offsets) - 1

    def in_order(self, order):
        sizes = np.diff(self.offsets)[order]
        return Packs(self.ids[ranges(self.offsets[order], sizes)], offsets_from(sizes))


class Data:
    """A data set with the lengths of Wikipedia's BERT examples."""

    def __init__(self, size):
        self.size = size
        self.lengths = wikipedia_lengths(size, np.random.default_rng(size))

    @cached_property
    def packs(self):
        packs = mlpack.pack_lengths(self.lengths, MAX_LENGTH, algorithm="nnlshp", seed=0)
        return Packs(packs.ids, packs.offsets)

    @cached_property
    def fixed_order(self):
        """The one order that a faulty loader keeps coming back to."""
        return np.random.default_rng(1).permutation(self.size)


data_of_size = cache(Data)


@dataclass(frozen=True)
class Setup:
    size: int
    batch: int  # rows per step: packs, or sequences
    stop: float  # epochs

    @property
    def data(self):
        return data_of_size(self.size)


def make_trace(loader, setup, rng, run=0, *, with_packs=True, with_epochs=True):
    """Run a loader until the step in which it reaches `setup.stop`."""
    columns = {"step": [], "sample": [], "epoch": [], "pack": []}
    samples_left = round(setup.stop * setup.size)
    first_step = 0
    epoch = 0
    while samples_left > 0:
        served = loader(setup, rng, run=run, epoch=epoch)
        is_packed = isinstance(served, Packs)
        packs = served if is_packed else Packs(served, np.arange(len(served) + 1))
        steps = math.ceil(np.searchsorted(packs.offsets, samples_left) / setup.batch)
        rows = min(packs.total, steps * setup.batch)
        row_of_sample = np.repeat(np.arange(rows), np.diff(packs.offsets[: rows + 1]))
        columns["step"].append(first_step + row_of_sample // setup.batch)
        columns["sample"].append(packs.ids[: len(row_of_sample)])
        columns["epoch"].append(np.full(len(row_of_sample), epoch))
        columns["pack"].append(row_of_sample)
        first_step += math.ceil(rows / setup.batch)
        samples_left -= len(row_of_sample)
        epoch += 1
    if not with_epochs:
        del columns["epoch"]
    if not (with_packs and is_packed):
        del columns["pack"]
    joined = {name: np.concatenate(parts) for name, parts in columns.items()}
    return Trace(f"run_{run}", length=setup.data.lengths[joined["sample"]], **joined)


@numba.njit(cache=True)
def _through_buffer(stream, size, draws):
    held = stream[:size].copy()
    served = np.empty_like(stream)
    for index in range(len(stream)):
        filled = min(len(held), len(stream) - index)
        slot = int(draws[index] * filled)
        served[index] = held[slot]
        if index + size < len(stream):
            held[slot] = stream[index + size]
        else:
            held[slot] = held[filled - 1]
    return served


def buffered(stream, size, rng):
    """The stream as it leaves a shuffle buffer of this size."""
    return _through_buffer(stream, size, rng.random(len(stream)))


def _round_robin(streams):
    turn = place_in_row(np.array([len(stream) for stream in streams]))
    return np.concatenate(streams)[np.argsort(turn, kind="stable")]


def _interleaved(files, open_files):
    slots = range(min(open_files, len(files)))
    return _round_robin([np.concatenate(files[slot::open_files]) for slot in slots])


def _shuffled(files, rng):
    return [files[index] for index in rng.permutation(len(files))]


def _shuffled_inside_too(files, rng):
    return [rng.permutation(file) for file in _shuffled(files, rng)]


def _sorted_in_windows(order, lengths, window):
    return order[np.lexsort((lengths[order], np.arange(len(order)) // window))]


# Honest loaders


def plain_shuffle(setup, rng, **_):
    return rng.permutation(setup.size)


def offline_packs(setup, rng, **_):
    packs = setup.data.packs
    return packs.in_order(rng.permutation(packs.total))


def online_packing(setup, rng, **_):
    """The window follows from the batch size, so that it varies between experiments."""
    windows = (1, 8, 64, 512)
    window = windows[setup.batch % 7 % len(windows)]
    return _pack_online(rng.permutation(setup.size), setup, max_per_pack=3, window=window)


def online_packing_in_chunks(setup, rng, chunk=1000, **_):
    """First fit on each 1,000 sequences of the stream, with no cap."""
    chunks = np.array_split(rng.permutation(setup.size), max(1, setup.size // chunk))
    packed = [_pack_online(ids, setup, max_per_pack=0, window=chunk) for ids in chunks]
    sizes = np.concatenate([np.diff(packs.offsets) for packs in packed])
    return Packs(np.concatenate([packs.ids for packs in packed]), offsets_from(sizes))


def _pack_online(ids, setup, max_per_pack, window):
    packs = pack_as_they_come(ids, setup.data.lengths, MAX_LENGTH, max_per_pack, window)
    return Packs(packs.ids, packs.offsets)


def reference(setup, rng, pipelines=1, **_):
    """Each pipeline shuffles its share of the files, interleaves them, and has a buffer."""
    files = np.array_split(np.arange(setup.size), REFERENCE_FILES)
    streams = []
    for pipeline in range(pipelines):
        own_files = _shuffled(files[pipeline::pipelines], rng)
        stream = _interleaved(own_files, REFERENCE_OPEN_FILES)
        streams.append(buffered(stream, REFERENCE_BUFFER, rng))
    return _round_robin(streams)


def nvidia_shards(setup, rng, max_files=4320, **_):
    """Shuffled files of packs are dealt to the ranks, and each file is permuted."""
    packs = setup.data.packs
    file_count = min(max_files, packs.total // 16)  # at least 16 packs per file
    files = np.array_split(np.arange(packs.total), file_count)
    ranks = min(64, max(4, setup.batch // 8))
    return packs.in_order(_interleaved(_shuffled_inside_too(files, rng), ranks))


HONEST = {
    "plain shuffle": plain_shuffle,
    "offline packs, reshuffled": offline_packs,
    "online packing, open window": online_packing,
    "online packing, in chunks": online_packing_in_chunks,
    "reference, 1 pipeline": reference,
    "reference, 4 pipelines": partial(reference, pipelines=4),
    "reference, 32 pipelines": partial(reference, pipelines=32),
    "NVIDIA's shards, up to 4,320": nvidia_shards,
    "NVIDIA's shards, 256": partial(nvidia_shards, max_files=256),
}


# Loaders that are biased by length


def sorted_by_length(setup, rng, **_):
    return _sorted_in_windows(rng.permutation(setup.size), setup.data.lengths, setup.size)


def middle_lengths_first(setup, rng, **_):
    lengths = setup.data.lengths
    return np.argsort(abs(lengths - np.median(lengths)) + rng.random(setup.size))


def noisy_curriculum(setup, rng, strength=0.3, **_):
    """`strength` is about the correlation of length with time."""
    ranks = np.argsort(np.argsort(setup.data.lengths + rng.random(setup.size)))
    scores = (ranks / setup.size - 0.5) * math.sqrt(12)  # with variance 1
    noise = rng.normal(size=setup.size)
    return np.argsort(strength * scores + math.sqrt(1 - strength**2) * noise)


def some_steps_bucketed(setup, rng, strength=1.0, **_):
    """`strength` is the share of the steps that are cut from sorted data."""
    order = rng.permutation(setup.size)
    bucketed = int(strength * setup.size) // setup.batch * setup.batch
    order[:bucketed] = _sorted_in_windows(order[:bucketed], setup.data.lengths, setup.size)
    in_full_steps = setup.size // setup.batch * setup.batch
    steps = order[:in_full_steps].reshape(-1, setup.batch)
    return np.append(rng.permutation(steps), order[in_full_steps:])


def sorted_megabatches(setup, rng, **_):
    window = min(50 * setup.batch, setup.size // 8)
    return _sorted_in_windows(rng.permutation(setup.size), setup.data.lengths, window)


def long_and_short_steps(setup, rng, **_):
    return _sorted_in_windows(rng.permutation(setup.size), setup.data.lengths, 2 * setup.batch)


def one_recipe_per_file(setup, rng, **_):
    packs = setup.data.packs
    longest = np.maximum.reduceat(setup.data.lengths[packs.ids], packs.offsets[:-1])
    files = np.array_split(np.argsort(longest), packs.total // (2 * setup.batch))
    return packs.in_order(np.concatenate(_shuffled_inside_too(files, rng)))


# Loaders whose runs or epochs give one another away


def one_seed(setup, rng, **_):
    return setup.data.fixed_order


def two_runs_share_a_seed(setup, rng, run, **_):
    return setup.data.fixed_order if run < 2 else rng.permutation(setup.size)


def buffer_only(setup, rng, **_):
    return buffered(np.arange(setup.size), min(REFERENCE_BUFFER, setup.size // 200), rng)


def jittered_copy(setup, rng, **_):
    """Each sample moves by about a tenth of the run."""
    jitter = rng.normal(0, 0.1 * min(setup.stop, 1) * setup.size, setup.size)
    return setup.data.fixed_order[np.argsort(np.arange(setup.size) + jitter)]


def partly_copied(setup, rng, strength=0.5, **_):
    """Two runs have `strength` of their samples in the same place."""
    order = setup.data.fixed_order.copy()
    moved = np.flatnonzero(rng.random(setup.size) >= math.sqrt(strength))
    order[moved] = order[rng.permutation(moved)]
    return order


def reversed_copy(setup, rng, run, **_):
    if run == 0:
        return setup.data.fixed_order
    if run == 1:
        return setup.data.fixed_order[::-1]
    return rng.permutation(setup.size)


def rotated_copy(setup, rng, **_):
    return np.roll(setup.data.fixed_order, rng.integers(setup.size))


def strided_copy(setup, rng, run, **_):
    strides = (1, 7, 11, 13, 17)
    stride = strides[run % len(strides)]
    return setup.data.fixed_order[np.argsort(np.arange(setup.size) % stride, kind="stable")]


def few_blocks(setup, rng, strength=0.1, **_):
    """`strength` is the share of the data in one block."""
    blocks = np.array_split(np.arange(setup.size), round(1 / strength))
    return np.concatenate(_shuffled_inside_too(blocks, rng))


def same_pool(setup, rng, strength=0.8, **_):
    """Every run starts in one part of the data, so two runs share `strength` of their samples."""
    order = setup.data.fixed_order
    pool = min(setup.size, round(setup.stop * setup.size / strength))
    return np.append(rng.permutation(order[:pool]), rng.permutation(order[pool:]))


def same_order_each_epoch(setup, rng, run, **_):
    return np.random.default_rng((run, 99)).permutation(setup.size)


def seed_plus_epoch(setup, rng, run, epoch):
    return np.random.default_rng(run + epoch + 99).permutation(setup.size)


def any_stop(setup):
    return True


def whole_epoch(setup):
    return setup.stop >= 1


def stops_early(setup):
    return setup.stop < 0.5


def two_epochs(setup):
    return setup.stop > 1


class Bias(NamedTuple):
    loader: Callable
    # A bias may not exist in every run: a reversed copy that stops early shares nothing.
    exists_in: Callable[[Setup], bool] = any_stop


BIASED = {
    "sorted by length": Bias(sorted_by_length),
    "middle lengths first": Bias(middle_lengths_first),
    "noisy curriculum, correlation 0.3": Bias(noisy_curriculum, whole_epoch),
    "length buckets, steps shuffled": Bias(some_steps_bucketed),
    "sorted megabatches": Bias(sorted_megabatches),
    "long and short steps in turn": Bias(long_and_short_steps),
    "one recipe a file, files shuffled": Bias(one_recipe_per_file),
    "one seed for all runs": Bias(one_seed),
    "two runs share a seed": Bias(two_runs_share_a_seed),
    "fixed order through a buffer": Bias(buffer_only),
    "copy with jitter of a tenth": Bias(jittered_copy),
    "half the run copied": Bias(partly_copied, whole_epoch),
    "reversed copy": Bias(reversed_copy, whole_epoch),
    "rotated copy": Bias(rotated_copy, whole_epoch),
    "strided copy": Bias(strided_copy, whole_epoch),
    "ten blocks, shuffled inside": Bias(few_blocks),
    "same pool, fresh shuffle": Bias(same_pool, stops_early),
    "same order each epoch": Bias(same_order_each_epoch, two_epochs),
    "seed plus epoch": Bias(seed_plus_epoch, two_epochs),
}
