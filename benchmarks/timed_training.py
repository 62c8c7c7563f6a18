"""Models of a given size, and the speed and memory of a trainer's steps."""

import json
import resource
import sys
import time

import torch
from measure import ROOT, run
from transformers import PrinterCallback, TrainerCallback

sys.path.append(str(ROOT / "tests"))
from small_tokenizers import byte_tokenizer

PAD = 0  # no generated token has this id
ON_GPU = torch.cuda.is_available()
SMALL_LLAMA = {
    "vocab_size": 32_000,
    "hidden_size": 768,
    "intermediate_size": 2048,
    "num_hidden_layers": 2,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "max_position_embeddings": 8192,
    "pad_token_id": PAD,
}
LARGE_LLAMA = SMALL_LLAMA | {  # 1.2 billion weights
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
LLAMA = LARGE_LLAMA if ON_GPU else SMALL_LLAMA


def settings(folder, steps, batch_size):
    """The same for every trainer. TRL's defaults differ from transformers' in two of them."""
    return {
        "output_dir": str(folder),
        "max_steps": steps + 1,  # the first warms up
        "per_device_train_batch_size": batch_size,
        "bf16": ON_GPU,
        "activation_checkpointing": False,
        "use_cpu": not ON_GPU,
        "save_strategy": "no",
        "logging_strategy": "no",
        "disable_tqdm": True,
    }


def tokenizer():
    """TRL wants one, even for data that is tokenized."""
    generated = byte_tokenizer()
    generated.pad_token = generated.convert_ids_to_tokens(PAD)
    return generated


class Clock(TrainerCallback):
    def __init__(self):
        self.step_ends = []

    def on_step_end(self, *_, **__):
        if ON_GPU:
            torch.cuda.synchronize()
        self.step_ends.append(time.perf_counter())


def report_speed(trainer, more=tuple):
    """Train, and print what `measured` reads. The time includes the loader and the optimizer."""
    clock = Clock()
    trainer.add_callback(clock)
    trainer.remove_callback(PrinterCallback)
    tokens = []
    take_step = trainer.training_step

    def counted_step(model, inputs, *args, **kwargs):
        if clock.step_ends:
            tokens.append(int((inputs["input_ids"] != PAD).sum()))
        return take_step(model, inputs, *args, **kwargs)

    trainer.training_step = counted_step
    trainer.train()
    on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak = torch.cuda.max_memory_allocated() if ON_GPU else on_host
    seconds = clock.step_ends[-1] - clock.step_ends[0]
    print(json.dumps([sum(tokens) / seconds, peak / 1e9, *more()]))


def measured(script, cases, rounds):
    """Each case's best tokens per second, with its peak GB. They take turns, a process each."""
    results = {case: [] for case in cases}
    for _ in range(rounds):
        for case in cases:
            output = run(sys.executable, script, *sys.argv[1:], "--case", json.dumps(case)).output
            results[case].append(json.loads(output.strip().splitlines()[-1]))
    return {case: max(own) for case, own in results.items()}
