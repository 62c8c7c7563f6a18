"""How often `check` accuses an honest blend, and misses one with the wrong weights."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import header, row

import mlpack
from mlpack.common.arrays import ranges
from mlpack.sources.packed.data import PackedData

SEQUENCES = (12, 150, 2000, 30_000)  # in the sets that blends are drawn from
RUNS = 3
WRONG_BY = 0.1  # of all packs, moved from the largest weight to the smallest


def make_sets(folder, rng):
    """Generated, log-normal lengths."""
    sets = {}
    for count in SEQUENCES:
        lengths = rng.lognormal(rng.uniform(4, 6), 0.8, count).astype(np.int32).clip(1)
        np.save(folder / f"{count}.npy", lengths)
        path = folder / f"set_{count}"
        mlpack.pack(folder / f"{count}.npy", path, max_length=1024, too_long="split", seed=0)
        sets[path] = PackedData(path).index
    return sets


def write_drawn_run(path, indexes, weights, *, steps, packs_per_step, rng):
    """A loader that draws each pack's set at random."""
    sources = rng.choice(len(indexes), steps * packs_per_step, p=weights)
    tables = []
    for source, index in enumerate(indexes):
        places = np.flatnonzero(sources == source)
        passes = [rng.permutation(index.packs) for _ in range(len(places) // index.packs + 1)]
        packs = np.concatenate(passes)[: len(places)]
        sizes = np.diff(index.offsets)[packs]
        members = ranges(index.offsets[packs], sizes)
        offsets = np.zeros_like(index.ids) if index.piece_offsets is None else index.piece_offsets
        columns = {
            "step": np.repeat(places // packs_per_step, sizes),
            "source": np.full(len(members), source),
            "sample": index.ids[members],
            "offset": offsets[members],
        }
        tables.append(pa.table(columns))
    pq.write_table(pa.concat_tables(tables), path)


def experiment(folder, sets, rng, *, is_drawn):
    """The worst status with the true weights, and whether wrong ones fail."""
    paths = list(rng.choice(list(sets), rng.integers(2, 4), replace=False))
    weights = rng.dirichlet(np.full(len(paths), 3))
    steps = int(rng.choice([40, 150, 600]))
    packs_per_step = int(rng.choice([4, 16, 64]))
    runs = [folder / f"run_{number}.parquet" for number in range(RUNS)]
    for run in runs:
        if is_drawn:
            indexes = [sets[path] for path in paths]
            write_drawn_run(
                run, indexes, weights, steps=steps, packs_per_step=packs_per_step, rng=rng
            )
        else:
            seed = int(rng.integers(2**32))
            mlpack.write_order(
                paths,
                run,
                ranks=2,
                packs_per_rank=packs_per_step // 2,
                steps=steps,
                weights=weights,
                seed=seed,
                overwrite=True,
            )
    findings = mlpack.check(runs, packed=paths, weights=weights).findings
    faults = [
        each
        for each in findings
        if each.status in ("fail", "warn") and each.rule != "order.planned"
    ]

    wrong = weights.copy()
    wrong[weights.argmax()] -= WRONG_BY
    wrong[weights.argmin()] += WRONG_BY
    return faults, mlpack.check(runs[0], packed=paths, weights=wrong).verdict == "fail"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=200)
    parser.add_argument("--show", action="store_true", help="Print each false finding.")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    header("Loader", "Experiments", "Failed", "Warned", "Caught with wrong weights")
    with tempfile.TemporaryDirectory() as name:
        sets = make_sets(Path(name), rng)
        for loader, is_drawn in (("`mlpack order`", False), ("draws each pack's set", True)):
            counts = Counter()
            for _ in range(arguments.experiments):
                faults, is_caught = experiment(Path(name), sets, rng, is_drawn=is_drawn)
                counts.update({each.status for each in faults})
                counts["caught"] += is_caught
                if arguments.show and faults:
                    print(faults[0].status, faults[0].rule, faults[0].message)
            row(loader, arguments.experiments, counts["fail"], counts["warn"], counts["caught"])


if __name__ == "__main__":
    main()
