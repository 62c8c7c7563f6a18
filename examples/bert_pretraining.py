"""Pretrain a tiny, randomly initialised BERT on packed data, and check the order that it saw.

    mlpack pack wiki_512
    torchrun --standalone --nproc-per-node 2 examples/bert_pretraining.py wiki_512_packed runs/0

Run it again with runs/1 and runs/2: each ends by checking all the runs beside it. A run that was killed resumes.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from transformers import BertConfig, BertForPreTraining

import mlpack
from mlpack.torch import (
    BertCollator,
    OnlinePackSampler,
    PackedDataset,
    PackLoader,
    PackSampler,
    step_counts,
)


class PackedBert(torch.nn.Module):
    """BERT's two losses, summed. A row has several [CLS] tokens, so the model's own pooler call cannot be used."""

    def __init__(self, hidden=32, layers=1, **config):
        super().__init__()
        sizes = {
            "hidden_size": hidden,
            "num_hidden_layers": layers,
            "intermediate_size": 4 * hidden,
        }
        self.model = BertForPreTraining(BertConfig(num_attention_heads=2, **sizes, **config))

    def forward(self, batch):
        inputs = {
            name: batch[name]
            for name in ("input_ids", "token_type_ids", "position_ids", "attention_mask")
        }
        hidden = self.model.bert(**inputs).last_hidden_state
        masked = batch["labels"] != -100
        firsts = hidden[torch.arange(len(hidden))[:, None], batch["cls_positions"]].flatten(0, 1)
        words, next_sentence = self.model.cls(
            hidden[masked], self.model.bert.pooler(firsts[:, None])
        )
        return (
            cross_entropy(words, batch["labels"][masked], reduction="sum"),
            cross_entropy(next_sentence, batch["next_sentence_labels"].flatten(), reduction="sum"),
        )


def train(options):
    dataset = PackedDataset(options.packed)
    sampler = (OnlinePackSampler if options.online else PackSampler)(dataset, 2, accumulation=2)
    loader = PackLoader(sampler, BertCollator(dataset.max_length or 512), trace=options.run)
    model = torch.nn.parallel.DistributedDataParallel(PackedBert())
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    parts, checkpoint = (
        {"model": model, "optimizer": optimizer, "loader": loader},
        options.run / "_checkpoint.pt",
    )
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)
    if sampler.rank == 0:
        mlpack.log_packing(sampler.seed, sampler.batch_size, sampler.ratio)

    def save():
        state = {name: part.state_dict() for name, part in parts.items()}
        dist.barrier()  # every rank's trace has reached this step
        if sampler.rank == 0:
            options.run.mkdir(parents=True, exist_ok=True)
            torch.save(state, checkpoint.with_suffix(".tmp"))
            os.replace(checkpoint.with_suffix(".tmp"), checkpoint)
        dist.barrier()

    save()
    while sampler.step < options.steps:
        for batches in loader.steps():
            counts, loss = step_counts(batches), 0.0
            for batch in batches:
                words, next_sentence = model(batch)
                # The mean over the whole step, as an unpacked run has it. DDP divides by the ranks.
                share = (
                    words / max(counts.labels, 1) + next_sentence / counts.sequences
                ) * sampler.ranks
                share.backward()
                loss += share.item()
            optimizer.step()
            optimizer.zero_grad()
            if sampler.step % 10 == 0:
                save()
            if sampler.rank == 0:
                print(f"step {sampler.step}: loss {loss:.3f}", flush=True)
            if sampler.step >= options.steps:
                break
        else:
            loader.set_epoch(sampler.epoch + 1)
    save()
    return sampler


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("packed")
    parser.add_argument("run", type=Path, help="this run's folder, for its trace and checkpoint")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument(
        "--online", action="store_true", help="shuffle the sequences, and pack them as they come"
    )
    parser.add_argument(
        "--init-method", help="how the ranks meet; file://PATH opens no port for that"
    )
    options = parser.parse_args()
    world = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    dist.init_process_group("gloo", options.init_method, **world)
    sampler = train(options)
    dist.destroy_process_group()
    if sampler.rank == 0:
        runs = sorted(path.parent for path in options.run.parent.glob("*/rank_0.csv"))
        data = (
            ["--samples", sampler.dataset.sequences]
            if options.online
            else ["--packed", options.packed]
        )
        command = ["mlpack", "check", *runs, *data, "--batch-size", round(sampler.batch_size, 2)]
        sys.exit(subprocess.call([sys.executable, "-m", *map(str, command)]))


if __name__ == "__main__":
    main()
