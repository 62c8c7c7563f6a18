"""Fine-tune a tiny, randomly initialised model on packed chats, and check the order that it saw.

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

VOCABULARY_SIZE = 100
NO_LOSS = -100
PACKS_PER_BATCH = 2
BATCHES_PER_STEP = 2


class Traced:
    """A mixin that records a batch when it is trained on, and not when it is fetched ahead."""

    recorder = None

    def training_step(self, model, inputs, *args, **kwargs):
        step = self.state.global_step
        if self.recorder is None:
            self.recorder = mlpack.TraceRecorder(
                self.args.output_dir, rank=self.args.process_index, resume_at=step or None
            )
        info = inputs.pop("packing")
        self.recorder.record(step, info.sample_ids, packs=info.pack_ids, lengths=info.lengths)
        return super().training_step(model, inputs, *args, **kwargs)


def generate_chats(path, count=600):
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        for prompt_length, answer_length in rng.integers(3, 40, (count, 2)).tolist():
            tokens = rng.integers(2, VOCABULARY_SIZE, prompt_length + answer_length).tolist()
            labels = [NO_LOSS] * prompt_length + tokens[prompt_length:]
            print(json.dumps({"input_ids": tokens, "labels": labels}), file=file)


def tiny_model():
    config = LlamaConfig(
        vocab_size=VOCABULARY_SIZE,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    return LlamaForCausalLM(config)


def tiny_tokenizer():
    """TRL wants one, though the data is already tokens."""
    vocabulary = {str(token): token for token in range(VOCABULARY_SIZE)}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="0"))
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", eos_token="1")


def training_settings(run):
    return {
        "output_dir": str(run),
        "per_device_train_batch_size": PACKS_PER_BATCH,
        "gradient_accumulation_steps": BATCHES_PER_STEP,
        "remove_unused_columns": False,  # the collator needs seq_lengths and sample_ids
        "seed": secrets.randbits(31),  # the default, 42, gives every run one order
        "num_train_epochs": 1,
        "logging_steps": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
        "use_cpu": True,
        "bf16": False,
    }


def load_packs(packed):
    return load_dataset("parquet", data_files=f"{packed}/part-*.parquet", split="train")


def plain_trainer(model, packed, run):
    class TracedTrainer(Traced, Trainer):
        pass

    return TracedTrainer(
        model=model,
        args=TrainingArguments(**training_settings(run)),
        train_dataset=load_packs(packed),
        data_collator=FlatCollator(),
    )


def trl_trainer(model, packed, run):
    from trl import SFTConfig, SFTTrainer

    class TracedSFTTrainer(Traced, SFTTrainer):
        pass

    # The data is already packed, so TRL must not pack, cut or prepare it.
    config = SFTConfig(
        **training_settings(run),
        packing=False,
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    return TracedSFTTrainer(
        model=model,
        args=config,
        train_dataset=load_packs(packed),
        data_collator=FlatCollator(),
        processing_class=tiny_tokenizer(),
    )


def make_trainer(model, packed, run, use_trl):
    if use_trl:
        return trl_trainer(model, packed, run)
    return plain_trainer(model, packed, run)


def check_all_runs(folder, summary):
    """Run `mlpack check` on every run so far. Returns its exit code."""
    runs = sorted(trace.parent for trace in folder.glob("run_*/rank_0.csv"))
    batch_size = PACKS_PER_BATCH * BATCHES_PER_STEP * summary.ratio
    flags = [f"--packed={summary.output}", f"--batch-size={batch_size}"]
    return subprocess.call([sys.executable, "-m", "mlpack", "check", *runs, *flags])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trl", action="store_true")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    chats = options.folder / "chats.jsonl"
    generate_chats(chats)
    summary = mlpack.pack(chats, options.folder / "packed", max_length=128)

    run = tempfile.mkdtemp(prefix="run_", dir=options.folder)
    make_trainer(tiny_model(), summary.output, run, use_trl=options.trl).train()
    sys.exit(check_all_runs(options.folder, summary))


if __name__ == "__main__":
    main()
