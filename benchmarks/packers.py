"""`pack_lengths` beside lightbinpack and TRL, from lengths to assigned packs, with no cap."""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import MLPACK, best_run, header, lengths_like, peers_python, row, run

ONE_PACKER = Path(__file__).with_name("one_packer.py")
MAX_TRL_TOKENS = 2_000_000_000  # past this it needs more memory than a laptop has
MIN_SEQUENCES_FOR_COMMAND = 10_000_000  # below this, starting up is most of the command's time


class Case(NamedTuple):
    name: str
    width: int
    lengths: np.ndarray


class Result(NamedTuple):
    packs: int | str
    seconds: float
    megabytes: float


def heavy_tailed(width, count):
    """Generated: log-normal, with a median of a sixteenth of the row, and cut at the row."""
    lengths = np.random.default_rng(0).lognormal(np.log(width / 16), 1.3, count)
    return lengths.clip(1, width).astype(np.int32)


def cases():
    for scale in (0.1, 1):
        yield Case("Wikipedia", 512, lengths_like("wikipedia_512", scale))
    for scale in (1, 10):
        yield Case("SQuAD", 384, lengths_like("squad_384", scale))
    for width in (8192, 131_072):
        for count in (100_000, 1_000_000):
            yield Case("heavy tail", width, heavy_tailed(width, count))


def compare(case, folder, peers):
    """Each packer's result, by its name."""
    path = folder / "lengths.npy"
    np.save(path, case.lengths)
    pythons = {"mlpack": sys.executable, "lightbinpack:bfd": peers, "lightbinpack:obfd": peers}
    if case.lengths.sum(dtype=np.int64) <= MAX_TRL_TOKENS:
        pythons["trl"] = peers

    results = {}
    for packer, python in pythons.items():
        process = run(python, ONE_PACKER, packer, path, case.width)
        packs, seconds = process.output.split()[-2:]
        results[packer] = Result(int(packs), float(seconds), process.megabytes)
    if len(case.lengths) >= MIN_SEQUENCES_FOR_COMMAND:
        command = best_run(*MLPACK, "pack", path, "-o", folder / "out", "--overwrite")
        results["the whole `mlpack pack`"] = Result("", command.seconds, command.megabytes)
    return results


def main(folder):
    peers = peers_python()
    header("Data", "Row", "Sequences", "Packer", "Packs", "Seconds", "Peak MB", "Times our time")
    for case in cases():
        results = compare(case, folder, peers)
        data = (case.name, case.width, len(case.lengths))
        for packer, (packs, seconds, megabytes) in results.items():
            ratio = seconds / results["mlpack"].seconds
            row(*data, packer, packs, seconds, round(megabytes), ratio)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
