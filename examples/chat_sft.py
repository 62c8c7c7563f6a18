"""Fine-tune a tiny, randomly initialised model on packed chat data, and check the order that it saw.

    python examples/chat_sft.py chat_run            # Hugging Face's Trainer
    python examples/chat_sft.py chat_run --trl      # TRL's SFTTrainer

The chats are generated: random tokens, with labels of -100 on the prompt.
"""

import argparse
import json
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from datasets import load_dataset
from tokenizers import Tokenizer, models
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    Trainer,
    TrainingArguments,
)

import mlpack
from mlpack.torch import FlatCollator

VOCABULARY, PACKS_PER_STEP = 100, 4


class Traced:
    """Records a batch when it is trained on, and not when it is fetched ahead."""

    recorder = None

    def training_step(self, model, inputs, *args, **kwargs):
        info, step = inputs.pop("packing"), self.state.global_step
        if self.recorder is None:
            self.recorder = mlpack.TraceRecorder(
                self.args.output_dir, self.args.process_index, resume_at=step or None
            )
        self.recorder.record(step, info.sample_ids, packs=info.pack_ids, lengths=info.lengths)
        return super().training_step(model, inputs, *args, **kwargs)


def generate_chats(path, count=600):
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        for prompt, answer in rng.integers(3, 40, (count, 2)).tolist():
            tokens = rng.integers(2, VOCABULARY, prompt + answer).tolist()
            print(
                json.dumps({"input_ids": tokens, "labels": [-100] * prompt + tokens[prompt:]}),
                file=file,
            )


def tiny_model():
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    return LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, **sizes))


def make_trainer(model, packed, run, use_trl):
    dataset = load_dataset("parquet", data_files=f"{packed}/part-*.parquet", split="train")
    settings = {
        "output_dir": str(run),
        "per_device_train_batch_size": PACKS_PER_STEP // 2,
        "gradient_accumulation_steps": 2,
        "remove_unused_columns": False,  # the collator needs seq_lengths and sample_ids
        "seed": secrets.randbits(31),  # the default, 42, gives every run one order
        "num_train_epochs": 1,
        "logging_steps": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
        "use_cpu": True,
        "bf16": False,
    }
    parts = {"model": model, "train_dataset": dataset, "data_collator": FlatCollator()}
    if not use_trl:
        return type("TracedTrainer", (Traced, Trainer), {})(
            args=TrainingArguments(**settings), **parts
        )
    from trl import SFTConfig, SFTTrainer

    words = Tokenizer(
        models.WordLevel({str(token): token for token in range(VOCABULARY)}, unk_token="0")
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", eos_token="1")
    config = SFTConfig(
        **settings, packing=False, max_length=None, dataset_kwargs={"skip_prepare_dataset": True}
    )
    return type("TracedSFTTrainer", (Traced, SFTTrainer), {})(
        args=config, processing_class=tokenizer, **parts
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trl", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    generate_chats(options.folder / "chats.jsonl")
    summary = mlpack.pack(options.folder / "chats.jsonl", options.folder / "packed", max_length=128)
    run = tempfile.mkdtemp(prefix="run_", dir=options.folder)
    make_trainer(tiny_model(), summary.output, run, options.trl).train()
    runs = sorted(path.parent for path in options.folder.glob("run_*/rank_0.csv"))
    command = [
        "mlpack",
        "check",
        *runs,
        "--packed",
        summary.output,
        "--batch-size",
        PACKS_PER_STEP * summary.ratio,
    ]
    sys.exit(subprocess.call([sys.executable, "-m", *map(str, command)]))


if __name__ == "__main__":
    main()
