"""Real tokens per second and peak memory: padded, grouped by length, TRL's packing, and mlpack.

The data is generated. With a GPU, the models are larger, and run in bf16.
"""

import argparse
import json
import tempfile

import datasets
import numpy as np
import torch
import transformers
import trl
from measure import header, row
from timed_training import LLAMA, ON_GPU, PAD, measured, report_speed, settings, tokenizer
from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments

import mlpack
from mlpack.formats.containers.generated import wikipedia_lengths

SEQUENCES = 2000
STEPS = 20 if ON_GPU else 4
MAX_LENGTH = {"Llama": 4096, "BERT": 512}
PACKS = {"Llama": 4, "BERT": 64} if ON_GPU else {"Llama": 2, "BERT": 16}
BERT = {"num_hidden_layers": 2}
LARGE_BERT = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
}
PADDED = "Padded"
GROUPED = "Grouped by length"
TRL = "TRL's packing"
OURS = "mlpack, Trainer"
OURS_IN_TRL = "mlpack, SFTTrainer"


def generated(family):
    """Chats of 720 tokens on average, of which 70% are trained on, or BERT's masked examples."""
    rng = np.random.default_rng(0)
    if family == "Llama":
        lengths = rng.lognormal(6.3, 0.75, SEQUENCES).astype(int).clip(16, MAX_LENGTH[family])
    else:
        lengths = wikipedia_lengths(SEQUENCES, rng)
    tokens = [rng.integers(PAD + 1, 30_000, length) for length in lengths]

    def is_trained(length):
        return np.arange(length) >= 0.3 * length if family == "Llama" else rng.random(length) < 0.15

    labels = [np.where(is_trained(len(own)), own, -100) for own in tokens]
    return datasets.Dataset.from_dict({"input_ids": tokens, "labels": labels})


def new_model(family, attention):
    torch.manual_seed(0)
    if family == "Llama":
        config = transformers.LlamaConfig(**LLAMA)
        return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    return transformers.BertForMaskedLM(transformers.BertConfig(**LARGE_BERT if ON_GPU else BERT))


class OnTypicalBatches(Trainer):
    """A few batches stand for the epoch: those at even quantiles of the padded size."""

    def get_train_dataloader(self):
        batches = sorted(super().get_train_dataloader(), key=lambda each: each["input_ids"].numel())
        places = ((np.arange(STEPS) + 0.5) / STEPS * len(batches)).astype(int)
        return [batches[place] for place in (places[0], *places)]


def new_trainer(family, way, packs, options, folder):
    data = generated(family)
    packed = mlpack.pack_dataset(data, MAX_LENGTH[family], seed=0)
    model = new_model(family, options.peer_attention if way == TRL else "sdpa")
    steps = max(STEPS * PACKS[family] // packs, 2)  # about as many tokens for any size of batch
    shared = settings(folder, steps, packs)
    shared |= {"torch_compile": options.compile, "use_liger_kernel": options.liger}
    if way == OURS:
        trainer = Trainer(model, TrainingArguments(**shared), train_dataset=packed)
        return mlpack.hf.attach(trainer, seed=0)
    if way == OURS_IN_TRL:
        args = trl.SFTConfig(**shared, max_length=None)
        trainer = trl.SFTTrainer(model, args, train_dataset=packed, processing_class=tokenizer())
        return mlpack.hf.attach(trainer, seed=0)
    if way == TRL:
        args = trl.SFTConfig(**shared, packing=True, max_length=MAX_LENGTH[family])
        return trl.SFTTrainer(model, args, train_dataset=data, processing_class=tokenizer())
    shared["per_device_train_batch_size"] = round(packs * len(data) / len(packed))
    shared["train_sampling_strategy"] = "group_by_length" if way == GROUPED else "random"
    collator = DataCollatorForSeq2Seq(tokenizer())
    return OnTypicalBatches(model, TrainingArguments(**shared), collator, data)


def compare(family, ways, rounds):
    results = measured(__file__, [(family, way, PACKS[family]) for way in ways], rounds)
    ours, _ = results[family, OURS, PACKS[family]]
    header(
        f"{family}, {PACKS[family]} packs", "Real tokens/s", "Peak GB", "mlpack's Trainer, times"
    )
    for (_, way, _), (speed, peak) in results.items():
        row(way, round(speed), peak, ours / speed)


def compare_batch_sizes(rounds):
    results = measured(__file__, [("Llama", OURS, packs) for packs in (1, 8)], rounds)
    one, _ = results["Llama", OURS, 1]
    header("Llama, packs in a batch", "Real tokens/s", "Peak GB", "Times one pack's speed")
    for (_, _, packs), (speed, peak) in results.items():
        row(packs, round(speed), peak, speed / one)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--compile", action="store_true", help="torch.compile, for all")
    parser.add_argument("--liger", action="store_true", help="Liger's kernels, for all")
    parser.add_argument(
        "--peer-attention", default="sdpa", help="such as flash_attention_2, for TRL"
    )
    parser.add_argument("--case", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    datasets.disable_progress_bars()
    if options.case:
        with tempfile.TemporaryDirectory() as folder:
            report_speed(new_trainer(*options.case, options, folder))
        return
    compare("Llama", [PADDED, GROUPED, TRL, OURS, OURS_IN_TRL], options.rounds)
    compare_batch_sizes(options.rounds)
    compare("BERT", [PADDED, GROUPED, OURS], options.rounds)


if __name__ == "__main__":
    main()
