"""Pack one file of lengths with one packer, in that packer's environment. Prints packs and seconds.

    python one_packer.py PACKER LENGTHS.npy WIDTH

Imports, a small warm-up call and putting the lengths in the packer's own form are not timed.
"""

import sys
import time
from functools import partial

import numpy as np

WARM_UP_SEQUENCES = 300
MAX_REPEATS = 3
ENOUGH_SECONDS = 3  # a slow packer is not run again


def with_mlpack(lengths, width):
    import mlpack

    return lambda: len(mlpack.pack_lengths(lengths, width).offsets) - 1


def with_lightbinpack(lengths, width, strategy):
    import lightbinpack

    listed = lengths.tolist()
    return lambda: len(lightbinpack.pack(listed, width, strategy=strategy))


def with_trl(lengths, width):
    """TRL packs tokens and not lengths, so it gets the lightest there are: zeros of one byte."""
    import datasets
    import pyarrow as pa
    from trl import pack_dataset

    datasets.disable_progress_bars()
    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
    tokens = pa.LargeListArray.from_arrays(offsets, np.zeros(offsets[-1], np.int8))
    dataset = datasets.Dataset(pa.table({"input_ids": tokens}), fingerprint="x")
    return lambda: len(pack_dataset(dataset, width, strategy="bfd"))


# Each prepares the data, and returns a function that packs it and counts the packs.
PACKERS = {
    "mlpack": with_mlpack,
    "lightbinpack:bfd": partial(with_lightbinpack, strategy="bfd"),
    "lightbinpack:obfd": partial(with_lightbinpack, strategy="obfd"),
    "trl": with_trl,
}


def main(packer, path, width):
    lengths = np.load(path)
    prepare = PACKERS[packer]
    warm_up = prepare(lengths[:WARM_UP_SEQUENCES], int(width))
    warm_up()

    pack = prepare(lengths, int(width))
    timings = []
    while len(timings) < MAX_REPEATS and sum(timings) < ENOUGH_SECONDS:
        started = time.perf_counter()
        packs = pack()
        timings.append(time.perf_counter() - started)
    print(packs, min(timings))


if __name__ == "__main__":
    main(*sys.argv[1:])
