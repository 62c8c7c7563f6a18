"""Real tokens per second for a small BERT, packed beside padded; our loader beside `datasets`."""

import sys
import tempfile
import time
from pathlib import Path

import datasets
import torch
from measure import ROOT, best_seconds, header, row
from torch.utils.data import DataLoader

import mlpack
from mlpack.torch import (
    BertCollator,
    BertPreTrainingLoss,
    FlatCollator,
    PackedDataset,
    PackLoader,
    PackSampler,
)

ROWS_PER_STEP = 8
PACKS_PER_FETCH = 48


def stock_loss(model, batch):
    """As transformers computes it: the vocabulary's logits at every position."""
    names = ("input_ids", "token_type_ids", "position_ids", "attention_mask", "labels")
    inputs = {name: batch[name] for name in names}
    return model.model(**inputs, next_sentence_label=batch["next_sentence_labels"][:, 0]).loss


def example_loss(model, batch):
    """As the example computes it: logits only at masked tokens, so the cost follows real tokens."""
    return model(batch).loss


def example_model(**sizes):
    sys.path.append(str(ROOT / "examples"))
    from bert_pretraining import tiny_bert

    return BertPreTrainingLoss(tiny_bert(**sizes))


def packed_batches(dataset):
    return iter(PackLoader(PackSampler(dataset, ROWS_PER_STEP, seed=0), BertCollator()))


def padded_batches(dataset):
    """With the usual mask of one value per token."""
    for batch in packed_batches(dataset):
        yield batch | {"attention_mask": (batch["sequence_numbers"] > 0).long()}


def tokens_per_step(dataset):
    """Over the whole data set, since a few batches would be a noisy sample of its lengths."""
    return ROWS_PER_STEP * int(dataset.stored_lengths().sum()) / len(dataset)


def compare_training(name, packed, padded, *, model, loss, steps):
    optimizer = torch.optim.AdamW(model.parameters())

    def timed_step(batches):
        started = time.perf_counter()
        loss(model, next(batches)).backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - started

    our_batches = packed_batches(packed)
    their_batches = padded_batches(padded)
    timed_step(our_batches)  # to warm up
    timed_step(their_batches)
    our_seconds = 0.0
    their_seconds = 0.0
    for _ in range(steps):  # the two take turns, so that a busy moment slows both
        our_seconds += timed_step(our_batches)
        their_seconds += timed_step(their_batches)
    ours = steps * tokens_per_step(packed) / our_seconds
    theirs = steps * tokens_per_step(padded) / their_seconds
    row(f"BERT, real tokens/s beside padded: {name}", round(ours), round(theirs), ours / theirs)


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
    ratio = mlpack.pack("wiki_512", folder / "packed", seed=0).ratio
    mlpack.pack("wiki_512", folder / "padded", seed=0, algorithm="lpfhp", max_per_pack=1)
    packed = PackedDataset(folder / "packed", cache_dir=folder)
    padded = PackedDataset(folder / "padded", cache_dir=folder)

    header(f"Generated `wiki_512`, ratio {ratio:.2f}", "Ours", "Peer", "Times faster")
    name = "the example's size, stock loss"
    compare_training(name, packed, padded, model=example_model(), loss=stock_loss, steps=8)
    name = "the example's size, logits at masked tokens"
    compare_training(name, packed, padded, model=example_model(), loss=example_loss, steps=16)
    name = "4 layers of 256, logits at masked tokens"
    larger = example_model(hidden=256, layers=4)
    compare_training(name, packed, padded, model=larger, loss=example_loss, steps=8)
    compare_loaders(packed, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
