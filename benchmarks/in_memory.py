"""`mlpack.pack_dataset` beside TRL's, on the same Hugging Face data set in one process."""

from functools import partial

import datasets
import numpy as np
import pyarrow as pa
import trl
from measure import best_seconds, header, row

import mlpack
from mlpack.common.arrays import offsets_from

MAX_LENGTH = 4096


def chats(count):
    """Generated: log-normal lengths, some over a row, and random tokens with labels."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(6, 1, count).astype(np.int64).clip(1)
    offsets = offsets_from(lengths).astype(np.int32)
    tokens = pa.ListArray.from_arrays(offsets, rng.integers(0, 50_000, offsets[-1], np.int32))
    return datasets.Dataset(pa.table({"input_ids": tokens, "labels": tokens}), fingerprint="chats")


def main():
    datasets.disable_progress_bars()
    header("Sequences", "Order", "Ours, s", "TRL, s", "Times faster", "Our packs", "TRL's packs")
    for count in (10_000, 100_000):
        stored = chats(count)
        for order, data in (("stored", stored), ("shuffled", stored.shuffle(seed=0))):
            ours = partial(mlpack.pack_dataset, data, MAX_LENGTH, too_long="split", seed=0)
            theirs = partial(trl.pack_dataset, data, MAX_LENGTH, strategy="bfd_split")
            our_seconds = best_seconds(ours, times=2)
            their_seconds = best_seconds(theirs, times=2)
            ratio = their_seconds / our_seconds
            row(count, order, our_seconds, their_seconds, ratio, len(ours()), len(theirs()))


if __name__ == "__main__":
    main()
