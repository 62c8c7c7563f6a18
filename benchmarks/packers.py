"""`pack_lengths` beside lightbinpack and TRL, from lengths to assigned packs, with no cap."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import MLPACK, best_run, header, lengths_like, peers_python, row, run

TRL_MOST_TOKENS = 2_000_000_000  # past this it needs more memory than a laptop has


def heavy_tailed(width, count):
    """Generated: log-normal, with a median of a sixteenth of the row, and cut at the row."""
    return (
        np.random.default_rng(0)
        .lognormal(np.log(width / 16), 1.3, count)
        .clip(1, width)
        .astype(np.int32)
    )


def cases():
    yield from (("Wikipedia", 512, lengths_like("wikipedia_512", scale)) for scale in (0.1, 1))
    yield from (("SQuAD", 384, lengths_like("squad_384", scale)) for scale in (1, 10))
    yield from (
        ("heavy tail", w, heavy_tailed(w, n)) for w in (8192, 131_072) for n in (100_000, 1_000_000)
    )


def main(folder):
    peers, script, path = (
        peers_python(),
        Path(__file__).with_name("one_packer.py"),
        folder / "lengths.npy",
    )
    packers = {
        "mlpack": sys.executable,
        "lightbinpack:bfd": peers,
        "lightbinpack:obfd": peers,
        "trl": peers,
    }
    header("Data", "Row", "Sequences", "Packer", "Packs", "Seconds", "Peak MB", "Times our time")
    for name, width, lengths in cases():
        np.save(path, lengths)
        ours = None
        for packer, python in packers.items():
            if packer != "trl" or lengths.sum(dtype=np.int64) <= TRL_MOST_TOKENS:
                result = run(python, script, packer, path, width)
                packs, seconds = result.output.split()[-2:]
                ours = ours or float(seconds)
                row(
                    name,
                    width,
                    len(lengths),
                    packer,
                    int(packs),
                    f"{float(seconds):.3f}",
                    round(result.megabytes),
                    float(seconds) / ours,
                )
        if len(lengths) > 10_000_000:
            whole = best_run(*MLPACK, "pack", path, "-o", folder / "out", "--overwrite")
            row(
                name,
                width,
                len(lengths),
                "the whole `mlpack pack`",
                "",
                f"{whole.seconds:.3f}",
                round(whole.megabytes),
                whole.seconds / ours,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
