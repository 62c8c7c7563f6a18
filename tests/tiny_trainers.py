"""Hugging Face's trainers at a tiny size, and the unpacked run that they are held to."""

import csv
from collections import defaultdict
from pathlib import Path

import torch
from datasets import Dataset
from helpers import write_rows
from small_tokenizers import byte_tokenizer
from tiny_chats import chat_rows, seeded_model, with_labels
from transformers import Trainer, TrainerCallback, TrainingArguments
from trl import SFTConfig

import mlpack
from mlpack.hf import SFTTrainer

LEARNING_RATE = 0.05
SETTINGS = {
    "output_dir": "out",
    "per_device_train_batch_size": 2,
    "per_device_eval_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "num_train_epochs": 1,
    "optim": "sgd",
    "learning_rate": LEARNING_RATE,
    "lr_scheduler_type": "constant",
    "max_grad_norm": 0,
    "logging_steps": 1,
    "save_strategy": "no",
    "disable_tqdm": True,
    "dataloader_pin_memory": False,
    "use_cpu": True,
    "bf16": False,
}


CHATS = chat_rows(16)
LABELLED = [with_labels(row) for row in CHATS]


def in_memory(rows=CHATS, seed=0, max_length=128):
    return mlpack.pack_dataset(Dataset.from_list(rows), max_length, seed=seed)


def stored(rows=CHATS, name="packed", max_length=128):
    mlpack.pack(write_rows(f"{name}.parquet", rows), name, max_length=max_length, seed=0)
    return name


def build(kind, data, model=None, settings=None, **arguments):
    """`kind` is "sft", or else the model that a plain Trainer gets."""
    settings = SETTINGS | (settings or {})
    if kind == "sft":
        arguments.setdefault("processing_class", byte_tokenizer())
        model = model or seeded_model()
        return SFTTrainer(model, SFTConfig(**settings), train_dataset=data, **arguments)
    model = model or seeded_model(kind)
    return Trainer(model, TrainingArguments(**settings), train_dataset=data, **arguments)


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def gradient(model):
    """Of the weights that train. Sharded ones are gathered."""
    own = [each.grad for each in model.parameters() if each.requires_grad]
    return flat(each.full_tensor() if hasattr(each, "full_tensor") else each for each in own)


class Gradients(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.steps.append(gradient(model))


class Crash(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 2:
            raise KeyboardInterrupt


def traced_steps(folder):
    """Each step's rows, from all ranks."""
    steps = defaultdict(list)
    for path in Path(folder).glob("rank_*.csv"):
        for row in csv.DictReader(path.read_text().splitlines()):
            steps[int(row["step"])].append({name: int(cell) for name, cell in row.items()})
    return [steps[step] for step in range(len(steps))]


def unpacked_loss(model, rows):
    """The mean over all labels, with each sequence run alone. Each row's first has no label."""
    total = labels = 0
    for row in rows:
        count = sum(label != -100 for label in row["labels"])
        if count:
            inputs = {name: torch.tensor([row[name]]) for name in ("input_ids", "labels")}
            total += model(**inputs).loss * count
            labels += count
    return total / labels


def assert_as_unpacked(model, rows, trace, logs, gradients):
    """Trains `model` unpacked on the steps of `trace`."""
    steps = [[rows[each["sample"]] for each in step] for step in traced_steps(trace)]
    logs = [log for log in logs if "loss" in log]
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
    for step, log, found in zip(steps, logs, gradients, strict=True):
        loss = unpacked_loss(model, step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        torch.testing.assert_close(found, gradient(model), rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(log["loss"], loss.item(), rtol=1e-5, atol=0)
        assert log["sequences_per_step"] == len(step)
        assert log["tokens_per_step"] == sum(len(row["input_ids"]) for row in step)
