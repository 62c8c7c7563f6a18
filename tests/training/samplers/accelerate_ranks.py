"""What each of two processes does for test_accelerate.py. They meet through a file."""

import copy
import os
import re
import time
from itertools import product

import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from bert_pretraining import tiny_bert
from helpers import ROOT, read_rows
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM
from unpacked_bert import unpacked_bert_batch

from mlpack import MlpackError
from mlpack.torch import (
    BertCollator,
    BertPreTrainingLoss,
    FlatCollator,
    PackedDataset,
    PackLoader,
    PackSampler,
    step_counts,
)


def samples_by_step(sampler):
    for step in range(len(sampler) // sampler.accumulation):
        packs = map(sampler.dataset.__getitem__, sampler.items_in(step))
        yield [sample for pack in packs for sample in pack["sample_ids"]]


def every_setting_serves_once_or_refuses(dataset, made_too_early):
    for split, dispatch in product([False, True], repeat=2):
        settings = DataLoaderConfiguration(split_batches=split, dispatch_batches=dispatch)
        accelerator = Accelerator(dataloader_config=settings)
        assert accelerator.num_processes == 2
        sampler = PackSampler(dataset, 2)
        with pytest.raises(MlpackError, match="shard this sampler's batches again"):
            accelerator.prepare(DataLoader(dataset, batch_sampler=sampler))
        loader = PackLoader(sampler, FlatCollator(), trace=f"settings/{split}_{dispatch}")
        assert all("input_ids" in batch for batch in accelerator.prepare(loader))
    with pytest.raises(MlpackError, match="after the Accelerator"):
        accelerator.prepare(PackLoader(made_too_early, FlatCollator()))


def the_documented_loop_trains_as_an_unpacked_one():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, initializer_range=0.3, **sizes))
    unpacked = copy.deepcopy(model)
    run = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), 0.1), "epochs": 1}
    page = (ROOT / "docs/reference/training.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], run)

    rows = read_rows("text.parquet")
    optimizer = torch.optim.SGD(unpacked.parameters(), 0.1)
    for samples in samples_by_step(run["sampler"]):
        sequences = [torch.tensor([rows[sample]["input_ids"]]) for sample in samples]
        labels = sum(tokens.numel() - 1 for tokens in sequences)
        for tokens in sequences:
            (unpacked(tokens, labels=tokens).loss * (tokens.numel() - 1) / labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(model.state_dict(), unpacked.state_dict(), rtol=1e-4, atol=1e-5)

    accelerator, loader = run["accelerator"], run["loader"]
    state = loader.state_dict()
    accelerator.save_state("checkpoint")
    accelerator.wait_for_everyone()
    loader.set_epoch(1)
    next(loader.steps())
    accelerator.load_state("checkpoint", map_location="cpu")
    assert loader.state_dict() == state


def berts_gradients_are_the_unpacked_ones(dataset):
    unpacked = tiny_bert(hidden=16, initializer_range=0.2).eval()
    model = torch.nn.parallel.DistributedDataParallel(BertPreTrainingLoss(copy.deepcopy(unpacked)))
    # The last step has one pack, so one rank has only empty rows.
    sampler = PackSampler(dataset, 2, accumulation=2, seed=0, balance=True)
    assert len(dataset) % sampler.packs_per_step == 1
    rows = read_rows("bert.parquet")
    loader = PackLoader(sampler, BertCollator(dataset.max_length))
    for batches, samples in zip(loader.steps(), samples_by_step(sampler), strict=True):
        model.zero_grad()
        unpacked.zero_grad()
        counts = step_counts(batches)
        assert BertPreTrainingLoss.step_counts(batches) == counts
        for batch in batches:
            (model(batch, counts).loss * sampler.ranks).backward()
        unpacked(**unpacked_bert_batch([rows[sample] for sample in samples])).loss.backward()
        for ours, theirs in zip(model.parameters(), unpacked.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    torch.manual_seed(0)
    text = PackedDataset("packed")
    early = PackSampler(text, 2)
    meeting = f"file://{os.getcwd()}/meeting"
    dist.init_process_group("gloo", meeting, rank=int(os.environ["RANK"]), world_size=2)
    every_setting_serves_once_or_refuses(text, early)
    the_documented_loop_trains_as_an_unpacked_one()
    berts_gradients_are_the_unpacked_ones(PackedDataset("bert"))
    dist.barrier()
    dist.destroy_process_group()
    time.sleep(0.5)  # Gloo aborts if Python exits before its threads have freed their tensors
