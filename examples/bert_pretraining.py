"""Pretrain a tiny, randomly initialised BERT on packed data, and check the order that it saw.

    mlpack pack wiki_512
    torchrun --standalone --nproc-per-node 2 examples/bert_pretraining.py wiki_512_packed runs/0

Run it again with runs/1 and runs/2: each ends by checking all the runs beside it. A run that was
killed resumes.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import BertConfig, BertForPreTraining

import mlpack
from mlpack.torch import (
    BertPreTrainingLoss,
    OnlinePackSampler,
    PackedDataset,
    PackLoader,
    PackSampler,
    collator_for,
    step_counts,
)

LEARNING_RATE = 3e-3
STEPS_PER_CHECKPOINT = 10


def tiny_bert(hidden=32, layers=1, **other_settings):
    config = BertConfig(
        hidden_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=2,
        intermediate_size=4 * hidden,
        **other_settings,
    )
    return BertForPreTraining(config)


class Checkpoint:
    """The state of the model, the optimizer and the loader, in one file."""

    def __init__(self, path, **parts):
        self.path = path
        self.parts = parts

    def load_if_there(self):
        if self.path.exists():
            for name, state in torch.load(self.path, weights_only=True).items():
                self.parts[name].load_state_dict(state)

    def save(self):
        state = {name: part.state_dict() for name, part in self.parts.items()}
        dist.barrier()  # every rank's trace has reached this step
        if dist.get_rank() == 0:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            temporary = self.path.with_suffix(".tmp")
            torch.save(state, temporary)
            os.replace(temporary, self.path)
        dist.barrier()


def take_step(model, optimizer, batches):
    """The loss is the mean over the whole step on all ranks, as an unpacked run has it."""
    counts = step_counts(batches)
    total_loss = 0.0
    for batch in batches:
        loss = (
            model(batch, counts).loss * dist.get_world_size()
        )  # DDP divides the gradients by this
        loss.backward()
        total_loss += loss.item()
    optimizer.step()
    optimizer.zero_grad()
    return total_loss


def steps_until(last_step, loader):
    """The batches of each step, over as many epochs as it takes."""
    sampler = loader.packs
    while sampler.step < last_step:
        for batches in loader.steps():
            yield batches
            if sampler.step >= last_step:
                return
        loader.set_epoch(sampler.epoch + 1)


def train(options):
    dataset = PackedDataset(options.packed)
    sampler_class = OnlinePackSampler if options.online else PackSampler
    sampler = sampler_class(dataset, packs_per_batch=2, accumulation=2)
    bert = mlpack.hf.unpad(tiny_bert())
    loader = PackLoader(sampler, collator_for(bert, dataset), trace=options.run)
    model = torch.nn.parallel.DistributedDataParallel(BertPreTrainingLoss(bert))
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)

    path = options.run / "_checkpoint.pt"  # `mlpack check` passes over names that start with _
    checkpoint = Checkpoint(path, model=model, optimizer=optimizer, loader=loader)
    checkpoint.load_if_there()
    if sampler.rank == 0:
        mlpack.log_packing(sampler.seed, sampler.batch_size, sampler.ratio)

    checkpoint.save()  # so that even a run that dies at once resumes with its seed
    for batches in steps_until(options.steps, loader):
        loss = take_step(model, optimizer, batches)
        if sampler.step % STEPS_PER_CHECKPOINT == 0:
            checkpoint.save()
        if sampler.rank == 0:
            print(f"step {sampler.step}: loss {loss:.3f}", flush=True)
    checkpoint.save()
    return sampler


def check_all_runs(options, sampler):
    """Run `mlpack check` on this run and those beside it. Returns its exit code."""
    runs = sorted(trace.parent for trace in options.run.parent.glob("*/rank_0.csv"))
    command = [sys.executable, "-m", "mlpack", "check", *runs]
    command.append(f"--batch-size={sampler.batch_size:.2f}")
    if options.online:  # its packs are not the stored ones
        command.append(f"--samples={sampler.dataset.sequences}")
    else:
        command.append(f"--packed={options.packed}")
    return subprocess.call(command)


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("packed")
    parser.add_argument("run", type=Path, help="this run's folder, for its trace and checkpoint")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--online", action="store_true", help="shuffle, and pack as they come")
    parser.add_argument("--init-method", help="how the ranks meet; file://PATH opens no port")
    return parser.parse_args()


def main():
    options = parse_options()
    dist.init_process_group(
        backend="gloo",
        init_method=options.init_method,
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    sampler = train(options)
    dist.barrier()
    dist.destroy_process_group()
    time.sleep(0.5)  # Gloo aborts if Python exits before its threads have freed their tensors
    if sampler.rank == 0:
        sys.exit(check_all_runs(options, sampler))


if __name__ == "__main__":
    try:
        main()
    except mlpack.MlpackError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
