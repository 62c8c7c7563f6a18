"""Packs per second from our loader, beside `datasets`."""

import tempfile
from pathlib import Path

import datasets
from measure import best_seconds, header, row
from torch.utils.data import DataLoader

import mlpack
from mlpack.torch import (
    FlatCollator,
    PackedDataset,
    PackSampler,
)

PACKS_PER_FETCH = 48


def compare_loaders(packed, folder):
    datasets.disable_progress_bars()
    files = f"{folder}/packed/*.parquet"
    peer = datasets.load_dataset("parquet", data_files=files, split="train", cache_dir=folder)
    sampler = PackSampler(packed, PACKS_PER_FETCH, seed=0)
    # The last batch is filled up with empty packs, which `datasets` does not know.
    batches = [[pack for pack in batch if pack >= 0] for batch in sampler]

    def packs_per_second(dataset, collate):
        loader = DataLoader(dataset, batch_sampler=batches, collate_fn=collate)
        return len(packed) / best_seconds(lambda: sum(1 for _ in loader), times=2)

    collators = {"fetched": lambda rows: rows, "fetched and collated": FlatCollator()}
    for name, collate in collators.items():
        ours = packs_per_second(packed, collate)
        theirs = packs_per_second(peer.with_format("numpy"), collate)
        row(f"Packs/s {name}: beside `datasets`", round(ours), round(theirs), ours / theirs)


def main(folder):
    mlpack.pack("wiki_512", folder / "packed", seed=0)
    packed = PackedDataset(folder / "packed", cache_dir=folder)
    header("Generated `wiki_512`", "Ours", "Peer", "Times faster")
    compare_loaders(packed, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
