"""Real tokens a second for a small BERT, packed beside padded; and our loader beside `datasets`."""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import datasets
import numpy as np
import torch
from measure import ROOT, best_seconds, header, row
from torch.utils.data import DataLoader

import mlpack
from mlpack.torch import BertCollator, FlatCollator, PackedDataset, PackLoader, PackSampler

ROWS, LOADER_ROWS = 8, 48


def stock_loss(model, batch):
    """As transformers computes it: the vocabulary's logits at every position."""
    inputs = ("input_ids", "token_type_ids", "position_ids", "attention_mask", "labels")
    labels = batch["next_sentence_labels"][:, 0]
    return model.model(**{name: batch[name] for name in inputs}, next_sentence_label=labels).loss


def example_loss(model, batch):
    """As the example computes it: logits only where a token is masked, which costs by real tokens and not by rows."""
    return sum(model(batch))


def tokens_per_second(packed, padded, loss, steps, **sizes):
    """The two take turns, so that a busy moment slows both."""
    sys.path.append(str(ROOT / "examples"))
    from bert_pretraining import PackedBert

    model, tokens, seconds = PackedBert(**sizes), np.zeros(2), np.zeros(2)
    optimizer = torch.optim.AdamW(model.parameters())
    loaders = [
        iter(PackLoader(PackSampler(dataset, ROWS, seed=0), BertCollator()))
        for dataset in (packed, padded)
    ]
    for step, side in itertools.product(range(steps + 1), (0, 1)):
        started, batch = time.perf_counter(), next(loaders[side])
        if side:  # the usual mask of one value a token
            batch["attention_mask"] = (batch["sequence_numbers"] > 0).long()
        loss(model, batch).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step:  # the first warms up
            seconds[side] += time.perf_counter() - started
    for side, dataset in enumerate(
        (packed, padded)
    ):  # a few batches would be a noisy sample of the lengths
        tokens[side] = steps * ROWS * dataset.stored_lengths().sum() / len(dataset)
    return tokens / seconds


def main(folder):
    ratio = mlpack.pack("wiki_512", folder / "packed", seed=0).ratio
    mlpack.pack("wiki_512", folder / "padded", seed=0, algorithm="lpfhp", max_per_pack=1)
    packed, padded = (
        PackedDataset(folder / name, cache_dir=folder) for name in ("packed", "padded")
    )
    header(f"Generated `wiki_512`, ratio {ratio:.3f}", "Ours", "Peer", "Times faster")
    for name, loss, steps, sizes in (
        ("the example's size, stock loss", stock_loss, 8, {}),
        ("the example's size, logits at masked tokens", example_loss, 16, {}),
        ("4 layers of 256, logits at masked tokens", example_loss, 8, {"hidden": 256, "layers": 4}),
    ):
        ours, theirs = tokens_per_second(packed, padded, loss, steps, **sizes)
        row(
            f"BERT, real tokens/s beside padded: {name}",
            round(ours),
            round(theirs),
            float(ours / theirs),
        )

    datasets.disable_progress_bars()
    loaded = datasets.load_dataset(
        "parquet", data_files=f"{folder}/packed/*.parquet", split="train", cache_dir=folder
    )
    batches = [
        [pack for pack in batch if pack >= 0] for batch in PackSampler(packed, LOADER_ROWS, seed=0)
    ]

    def packs_per_second(dataset, collate):
        loader = DataLoader(dataset, batch_sampler=batches, collate_fn=collate)
        return len(packed) / best_seconds(lambda: sum(1 for _ in loader), times=2)

    for name, collate in (("fetched", lambda rows: rows), ("fetched and collated", FlatCollator())):
        ours, theirs = (
            packs_per_second(packed, collate),
            packs_per_second(loaded.with_format("numpy"), collate),
        )
        row(f"Packs/s {name}: beside `datasets`", round(ours), round(theirs), ours / theirs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
