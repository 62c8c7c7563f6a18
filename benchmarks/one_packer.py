"""Pack one file of lengths with one packer, in that packer's environment. Prints packs and seconds.

Imports, a small warm-up call and putting the lengths in the packer's own form are not timed.
"""

import sys
import time

import numpy as np


def with_mlpack(lengths, width):
    import mlpack

    return lambda: len(mlpack.pack_lengths(lengths, width).offsets) - 1


def with_lightbinpack(lengths, width, strategy):
    import lightbinpack

    listed = lengths.tolist()
    return lambda: len(lightbinpack.pack(listed, width, strategy=strategy))


def with_trl(lengths, width):
    """TRL packs tokens and not lengths, so it gets the lightest that there are: zeros of one byte."""
    import datasets
    import pyarrow as pa
    from trl import pack_dataset

    datasets.disable_progress_bars()
    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
    dataset = datasets.Dataset(
        pa.table(
            {"input_ids": pa.LargeListArray.from_arrays(offsets, np.zeros(offsets[-1], np.int8))}
        ),
        fingerprint="x",
    )
    return lambda: len(pack_dataset(dataset, width, strategy="bfd"))


if __name__ == "__main__":
    (name, *options), lengths, width = (
        sys.argv[1].split(":"),
        np.load(sys.argv[2]),
        int(sys.argv[3]),
    )
    prepare = {"mlpack": with_mlpack, "lightbinpack": with_lightbinpack, "trl": with_trl}[name]
    prepare(lengths[:300], width, *options)()
    work, times = prepare(lengths, width, *options), []
    while len(times) < 3 and sum(times) < 3:
        started = time.perf_counter()
        packs = work()
        times.append(time.perf_counter() - started)
    print(packs, min(times))
