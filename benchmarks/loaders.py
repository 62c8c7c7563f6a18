"""Simulated data loaders, honest and biased, that write traces. All data here is generated."""

from dataclasses import dataclass
from functools import cache, cached_property, partial

import numba
import numpy as np

import mlpack
from mlpack.arrays import offsets_from, place_in_row, ranges
from mlpack.formats.containers.generated import wikipedia_lengths
from mlpack.packing.window import pack_as_they_come
from mlpack.traces.trace import Trace


class Data:
    def __init__(self, size):
        self.size = size
        self.lengths = wikipedia_lengths(size, np.random.default_rng(size))

    @cached_property
    def packs(self):
        return mlpack.pack_lengths(self.lengths, 512, algorithm="nnlshp", seed=0)

    @cached_property
    def fixed(self):
        """The one order that a faulty loader keeps coming back to."""
        return np.random.default_rng(1).permutation(self.size)


data_of = cache(Data)


@dataclass(frozen=True)
class Setup:
    size: int
    batch: int  # rows a step: packs, or sequences
    stop: float  # epochs

    @property
    def data(self):
        return data_of(self.size)


def make_trace(loader, setup, rng, run=0, with_packs=True, with_epochs=True):
    """A loader gives one epoch: sequence ids, or (ids, offsets) for packs."""
    columns, step, left = [], 0, round(setup.stop * setup.size)
    while left > 0:
        epoch = len(columns)
        served = loader(setup, rng, run=run, epoch=epoch)
        ids, offsets = served if isinstance(served, tuple) else (served, np.arange(len(served) + 1))
        rows = min(
            len(offsets) - 1, -(-int(np.searchsorted(offsets, left)) // setup.batch) * setup.batch
        )
        row = np.repeat(np.arange(rows), np.diff(offsets[: rows + 1]))
        columns.append((step + row // setup.batch, ids[: len(row)], np.full(len(row), epoch), row))
        step, left = columns[-1][0][-1] + 1, left - len(row)
    steps, samples, epochs, packs = map(np.concatenate, zip(*columns, strict=True))
    packed = with_packs and isinstance(served, tuple)
    return Trace(
        f"run_{run}",
        steps,
        samples,
        epochs if with_epochs else None,
        None,
        packs if packed else None,
        setup.data.lengths[samples],
    )


def _in_order(packs, order):
    sizes = np.diff(packs.offsets)[order]
    return packs.ids[ranges(packs.offsets[order], sizes)], offsets_from(sizes)


@numba.njit(cache=True)
def _through_buffer(stream, size, draws):
    held, out = stream[:size].copy(), np.empty_like(stream)
    for index in range(len(stream)):
        filled = min(len(held), len(stream) - index)
        slot = int(draws[index] * filled)
        out[index] = held[slot]
        held[slot] = stream[index + size] if index + size < len(stream) else held[filled - 1]
    return out


def buffered(stream, size, rng):
    return _through_buffer(stream, size, rng.random(len(stream)))


def _side_by_side(streams):
    """Round robin."""
    turn = place_in_row(np.array([len(stream) for stream in streams]))
    return np.concatenate(streams)[np.argsort(turn, kind="stable")]


def _interleaved(files, width):
    return _side_by_side(
        [np.concatenate(files[slot::width]) for slot in range(min(width, len(files)))]
    )


def _jittered(order, spread, rng):
    return order[np.argsort(np.arange(len(order)) + rng.normal(0, spread * len(order), len(order)))]


def _sorted_windows(order, lengths, window):
    return order[np.lexsort((lengths[order], np.arange(len(order)) // window))]


def _shuffled_steps(order, batch, rng):
    whole = len(order) // batch * batch
    return np.append(rng.permutation(order[:whole].reshape(-1, batch)), order[whole:])


def plain_shuffle(setup, rng, **_):
    return rng.permutation(setup.size)


def offline_packs(setup, rng, **_):
    packs = setup.data.packs
    return _in_order(packs, rng.permutation(len(packs.offsets) - 1))


def online_packing(setup, rng, windows=(1, 8, 64, 512), **_):
    window = windows[setup.batch % 7 % len(windows)]
    return tuple(pack_as_they_come(rng.permutation(setup.size), setup.data.lengths, 512, 3, window))


def online_packing_in_chunks(setup, rng, chunk=1000, **_):
    """First fit on each 1,000 sequences of the stream, with no cap."""
    chunks = np.array_split(rng.permutation(setup.size), max(1, setup.size // chunk))
    packed = [pack_as_they_come(ids, setup.data.lengths, 512, 0, chunk) for ids in chunks]
    sizes = np.concatenate([np.diff(packs.offsets) for packs in packed])
    return np.concatenate([packs.ids for packs in packed]), offsets_from(sizes)


def reference(setup, rng, pipelines=1, files=500, **_):
    """Each pipeline shuffles its share of the files, interleaves 8, and has a buffer of 1,000 records."""
    shards, streams = np.array_split(np.arange(setup.size), files), []
    for pipeline in range(pipelines):
        own = shards[pipeline::pipelines]
        streams.append(
            buffered(_interleaved([own[i] for i in rng.permutation(len(own))], 8), 1000, rng)
        )
    return _side_by_side(streams)


def nvidia_shards(setup, rng, files=4320, **_):
    """Shuffled files of packs are dealt to the ranks, and each file is permuted."""
    packs = setup.data.packs
    count = len(packs.offsets) - 1
    shards = np.array_split(np.arange(count), min(files, count // 16))
    dealt = [rng.permutation(shards[index]) for index in rng.permutation(len(shards))]
    return _in_order(packs, _interleaved(dealt, min(64, max(4, setup.batch // 8))))


HONEST = {
    "plain shuffle": plain_shuffle,
    "offline packs, reshuffled": offline_packs,
    "online packing, open window": online_packing,
    "online packing, in chunks": online_packing_in_chunks,
    "reference, 1 pipeline": reference,
    "reference, 4 pipelines": partial(reference, pipelines=4),
    "reference, 32 pipelines": partial(reference, pipelines=32),
    "NVIDIA's shards, up to 4,320": nvidia_shards,
    "NVIDIA's shards, 256": partial(nvidia_shards, files=256),
}


def noisy_curriculum(setup, rng, strength=0.3, **_):
    """`strength` is about the correlation of length with time."""
    rank = np.argsort(np.argsort(setup.data.lengths + rng.random(setup.size))) / setup.size - 0.5
    return np.argsort(
        strength * rank * 12**0.5 + (1 - strength**2) ** 0.5 * rng.normal(size=setup.size)
    )


def some_steps_bucketed(setup, rng, strength=1.0, **_):
    order = rng.permutation(setup.size)
    part = int(strength * setup.size) // setup.batch * setup.batch
    order[:part] = _sorted_windows(order[:part], setup.data.lengths, setup.size)
    return _shuffled_steps(order, setup.batch, rng)


def partly_copied(setup, rng, strength=0.5, **_):
    """Two runs have `strength` of their samples in the same place."""
    order = setup.data.fixed.copy()
    moved = np.flatnonzero(rng.random(setup.size) >= strength**0.5)
    order[moved] = order[rng.permutation(moved)]
    return order


def few_blocks(setup, rng, strength=0.1, **_):
    blocks = np.array_split(np.arange(setup.size), round(1 / strength))
    return np.concatenate(
        [rng.permutation(blocks[index]) for index in rng.permutation(len(blocks))]
    )


def same_pool(setup, rng, strength=0.8, **_):
    """Every run starts in one part of the data, so two runs share `strength` of their samples."""
    pool = min(setup.size, round(setup.stop * setup.size / strength))
    return np.append(
        rng.permutation(setup.data.fixed[:pool]), rng.permutation(setup.data.fixed[pool:])
    )


def sorted_by_length(setup, rng, **_):
    return _sorted_windows(rng.permutation(setup.size), setup.data.lengths, setup.size)


def middle_lengths_first(setup, rng, **_):
    return np.argsort(
        abs(setup.data.lengths - np.median(setup.data.lengths)) + rng.random(setup.size)
    )


def sorted_megabatches(setup, rng, **_):
    return _sorted_windows(
        rng.permutation(setup.size), setup.data.lengths, min(50 * setup.batch, setup.size // 8)
    )


def long_and_short_steps(setup, rng, **_):
    return _sorted_windows(rng.permutation(setup.size), setup.data.lengths, 2 * setup.batch)


def one_recipe_a_file(setup, rng, **_):
    packs = setup.data.packs
    by_recipe = np.argsort(np.maximum.reduceat(setup.data.lengths[packs.ids], packs.offsets[:-1]))
    files = np.array_split(by_recipe, len(by_recipe) // (2 * setup.batch))
    return _in_order(
        packs, np.concatenate([rng.permutation(files[i]) for i in rng.permutation(len(files))])
    )


def one_seed(setup, rng, **_):
    return setup.data.fixed


def two_runs_share_a_seed(setup, rng, run, **_):
    return setup.data.fixed if run < 2 else rng.permutation(setup.size)


def buffer_only(setup, rng, **_):
    return buffered(np.arange(setup.size), min(1000, setup.size // 200), rng)


def jittered_copy(setup, rng, **_):
    return _jittered(setup.data.fixed, 0.1 * min(setup.stop, 1), rng)


def reversed_copy(setup, rng, run, **_):
    return setup.data.fixed[:: -1 if run % 2 else 1] if run < 2 else rng.permutation(setup.size)


def rotated_copy(setup, rng, **_):
    return np.roll(setup.data.fixed, rng.integers(setup.size))


def strided_copy(setup, rng, run, **_):
    return setup.data.fixed[
        np.argsort(np.arange(setup.size) % (1, 7, 11, 13, 17)[run % 5], kind="stable")
    ]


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


# With the runs in which each bias exists at all: a reversed copy that stops early shares nothing with the original.
BIASED = {
    "sorted by length": (sorted_by_length, any_stop),
    "middle lengths first": (middle_lengths_first, any_stop),
    "noisy curriculum, correlation 0.3": (noisy_curriculum, whole_epoch),
    "length buckets, steps shuffled": (some_steps_bucketed, any_stop),
    "sorted megabatches": (sorted_megabatches, any_stop),
    "long and short steps in turn": (long_and_short_steps, any_stop),
    "one recipe a file, files shuffled": (one_recipe_a_file, any_stop),
    "one seed for all runs": (one_seed, any_stop),
    "two runs share a seed": (two_runs_share_a_seed, any_stop),
    "fixed order through a buffer": (buffer_only, any_stop),
    "copy with jitter of a tenth": (jittered_copy, any_stop),
    "half the run copied": (partly_copied, whole_epoch),
    "reversed copy": (reversed_copy, whole_epoch),
    "rotated copy": (rotated_copy, whole_epoch),
    "strided copy": (strided_copy, whole_epoch),
    "ten blocks, shuffled inside": (few_blocks, any_stop),
    "same pool, fresh shuffle": (same_pool, stops_early),
    "same order each epoch": (same_order_each_epoch, two_epochs),
    "seed plus epoch": (seed_plus_epoch, two_epochs),
}
