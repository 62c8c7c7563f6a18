"""Simulated data loaders that are at least as random as MLPerf's reference."""

from functools import partial

import numpy as np
from simulation import (
    MAX_LENGTH,
    Packs,
    buffered,
    interleaved,
    round_robin,
    shuffled,
    shuffled_inside_too,
)

from mlpack.common.arrays import offsets_from
from mlpack.packing.window import pack_as_they_come

# The input pipeline of MLPerf's reference BERT, which has 500 files.
REFERENCE_OPEN_FILES = 8
REFERENCE_BUFFER = 1000


def plain_shuffle(setup, rng, **_):
    return rng.permutation(setup.size)


def offline_packs(setup, rng, **_):
    packs = setup.data.packs
    files = np.array_split(np.arange(packs.total), setup.files)
    return packs.stored_in(files).in_order(rng.permutation(packs.total))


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
    streams = []
    for pipeline in range(pipelines):
        own_files = shuffled(setup.data.files[pipeline::pipelines], rng)
        stream = interleaved(own_files, REFERENCE_OPEN_FILES)
        streams.append(buffered(stream, REFERENCE_BUFFER, rng))
    return round_robin(streams)


def streaming(setup, rng, order=None, **_):
    """As Hugging Face and WebDataset: each worker reads its files in turn, through a buffer."""
    files = shuffled(setup.data.files, rng) if order is None else order
    worker_counts = (1, 2, 4, 8)
    workers = worker_counts[setup.batch % 7 % len(worker_counts)]
    streams = [np.concatenate(files[worker::workers]) for worker in range(workers)]
    return round_robin([buffered(stream, min(1000, len(files[0])), rng) for stream in streams])


def row_groups(setup, rng, **_):
    """Blocks inside the files are shuffled, and read through a buffer."""
    blocks = np.array_split(np.arange(setup.size), 4 * setup.files)
    return buffered(np.concatenate(shuffled(blocks, rng)), len(blocks[0]), rng)


def windows_of_files(setup, rng, **_):
    """As MosaicML's streaming: the files are shuffled, and then the samples of each few."""
    places = np.concatenate(shuffled(setup.data.files, rng))
    return np.concatenate([rng.permutation(window) for window in np.array_split(places, 16)])


def nvidia_shards(setup, rng, max_files=4320, **_):
    """Shuffled files of packs are dealt to the ranks, and each file is permuted."""
    packs = setup.data.packs
    file_count = min(max_files, packs.total // 16)  # at least 16 packs per file
    files = np.array_split(np.arange(packs.total), file_count)
    ranks = min(64, max(4, setup.batch // 8))
    return packs.stored_in(files).in_order(interleaved(shuffled_inside_too(files, rng), ranks))


HONEST = {
    "plain shuffle": plain_shuffle,
    "offline packs, reshuffled": offline_packs,
    "online packing, open window": online_packing,
    "online packing, in chunks": online_packing_in_chunks,
    "reference, 1 pipeline": reference,
    "reference, 4 pipelines": partial(reference, pipelines=4),
    "reference, 32 pipelines": partial(reference, pipelines=32),
    "streaming, 1 to 8 workers": streaming,
    "row groups": row_groups,
    "windows of files": windows_of_files,
    "NVIDIA's shards, up to 4,320": nvidia_shards,
    "NVIDIA's shards, 256": partial(nvidia_shards, max_files=256),
}
