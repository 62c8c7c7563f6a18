"""Real tokens a second for a small BERT, packed beside padded; and our loader beside `datasets`."""

import itertools
import sys
import tempfile
from pathlib import Path

import datasets
import torch
from measure import ROOT, best_seconds, header, row
from torch.utils.data import DataLoader

import mlpack
from mlpack.torch import BertCollator, FlatCollator, PackedDataset, PackLoader, PackSampler

ROWS, STEPS, LOADER_ROWS = 8, 40, 48


def tokens_per_second(dataset, padded):
    sys.path.append(str(ROOT / "examples"))
    from bert_pretraining import PackedBert

    model, tokens = PackedBert(hidden=128, layers=2), []
    optimizer = torch.optim.AdamW(model.parameters())

    def train(steps):
        tokens.clear()
        for batch in itertools.islice(PackLoader(PackSampler(dataset, ROWS, seed=0), BertCollator()), steps):
            if padded:  # the usual mask of one value a token
                batch["attention_mask"] = (batch["sequence_numbers"] > 0).long()
            sum(model(batch)).backward()
            optimizer.step()
            optimizer.zero_grad()
            tokens.append(int(batch["packing"].lengths.sum()))

    train(2)
    seconds = best_seconds(lambda: train(STEPS), times=1)
    return sum(tokens) / seconds


def main(folder):
    ratio = mlpack.pack("wiki_512", folder / "packed", seed=0).ratio
    mlpack.pack("wiki_512", folder / "padded", seed=0, algorithm="lpfhp", max_per_pack=1)
    packed, padded = (PackedDataset(folder / name, cache_dir=folder) for name in ("packed", "padded"))
    header(f"Generated `wiki_512`, ratio {ratio:.3f}", "Ours", "Peer", "Times faster")
    ours, theirs = tokens_per_second(packed, False), tokens_per_second(padded, True)
    row("BERT, real tokens/s: packed beside padded", round(ours), round(theirs), ours / theirs)

    datasets.disable_progress_bars()
    loaded = datasets.load_dataset("parquet", data_files=f"{folder}/packed/*.parquet", split="train", cache_dir=folder)
    batches = [[pack for pack in batch if pack >= 0] for batch in PackSampler(packed, LOADER_ROWS, seed=0)]

    def packs_per_second(dataset, collate):
        loader = DataLoader(dataset, batch_sampler=batches, collate_fn=collate)
        return len(packed) / best_seconds(lambda: sum(1 for _ in loader), times=2)

    for name, collate in (("fetched", lambda rows: rows), ("fetched and collated", FlatCollator())):
        ours, theirs = (packs_per_second(packed, collate), packs_per_second(loaded.with_format("numpy"), collate))
        row(f"Packs/s {name}: beside `datasets`", round(ours), round(theirs), ours / theirs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
