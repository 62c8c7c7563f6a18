"""`prepare` beside bare tokenization and beside TRL, and its memory at ten times the size.

The inputs are copies of the real samples, for mlpack and for the peers alike.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from measure import DATA, MLPACK, best_run, best_seconds, header, row, run

BERT = "google-bert/bert-base-uncased"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLES = {
    "bert": (DATA / "wiki_text" / "wiki_01.txt", BERT),
    "chat": (DATA / "chat_and_text" / "messages.jsonl", CHAT),
    "text": (DATA / "chat_and_text" / "c4.jsonl", "openai-community/gpt2"),
}
MAX_LENGTH = 4096

# Building the trainer prepares its data. It prints the seconds of that alone, without imports.
TRL = """
import sys, time
from datasets import disable_progress_bars, load_dataset
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import SFTConfig, SFTTrainer

path, name, folder, max_length, processes = sys.argv[1:]
disable_progress_bars()
tokenizer = AutoTokenizer.from_pretrained(name)
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
settings = SFTConfig(
    folder, use_cpu=True, bf16=False, packing=True, max_length=int(max_length),
    assistant_only_loss=True, dataset_num_proc=int(processes) or None, report_to="none",
)
started = time.perf_counter()
chats = load_dataset("json", data_files=path, split="train", cache_dir=folder)
SFTTrainer(model, settings, train_dataset=chats, processing_class=tokenizer)
print(time.perf_counter() - started)
"""


def write_copies(kind, megabytes, folder):
    sample, _ = SAMPLES[kind]
    content = sample.read_bytes().rstrip() + (b"\n\n" if kind == "bert" else b"\n")
    path = folder / f"{kind}-{megabytes}{sample.suffix}"
    path.write_bytes(content * max(1, round(megabytes * 1e6 / len(content))))
    return path


def prepare_command(kind, path, *options):
    _, tokenizer = SAMPLES[kind]
    output = ["-o", path.with_name("prepared"), "--overwrite"]
    return [*MLPACK, "prepare", kind, path, "--tokenizer", tokenizer, *output, *options]


def bare_seconds(path):
    """One batch call on all cores, with the text in memory and the tokenizer loaded."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(BERT)
    lines = [line for line in path.read_text().splitlines() if line]
    return best_seconds(lambda: tokenizer.encode_batch(lines, add_special_tokens=False), times=2)


def bert_speed(megabytes, folder):
    header("Text, MB", "Dupe factor", "Bare tokenization, s", "`prepare bert`, s", "Times the bare")
    for size in (megabytes // 4, megabytes):
        path = write_copies("bert", size, folder)
        bare = bare_seconds(path)
        for factor in (1, 10):
            ours = best_run(*prepare_command("bert", path, "--dupe-factor", factor), times=2)
            row(size, factor, bare, ours.seconds, ours.seconds / bare)


def chat_speed(megabytes, folder):
    header("Chats to packs", "Seconds", "Times our time")
    path = write_copies("chat", megabytes, folder)
    limits = ["--max-length", MAX_LENGTH, "--too-long", "truncate"]
    pack = [*MLPACK, "pack", folder / "prepared", *limits, "-o", folder / "packed", "--overwrite"]
    ours = best_run(*prepare_command("chat", path), times=2).seconds
    ours += best_run(*pack, times=2).seconds
    row("`mlpack prepare chat` and `mlpack pack`, with start-up", ours, 1.0)
    for processes in (0, os.cpu_count()):
        shutil.rmtree(folder / "trl", ignore_errors=True)
        peer = run(sys.executable, "-c", TRL, path, CHAT, folder / "trl", MAX_LENGTH, processes)
        name = f"TRL with `dataset_num_proc={processes}`" if processes else "TRL"
        alone = float(peer.output.split()[-1])
        row(f"{name}, with start-up", peer.seconds, peer.seconds / ours)
        row(f"{name}, without start-up", alone, alone / ours)


def peak_megabytes(command):
    """Of the command and its workers together."""
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}")
    return peak / 1e6


def memory(megabytes, folder):
    sizes = (megabytes // 2, megabytes * 5)
    header("Kind", *(f"Peak MB on one file of {size} MB" for size in sizes), "Growth")
    for kind in SAMPLES:
        run(*prepare_command(kind, write_copies(kind, 1, folder)))  # fills the caches
        paths = (write_copies(kind, size, folder) for size in sizes)
        small, large = (peak_megabytes(prepare_command(kind, path)) for path in paths)
        row(f"`{kind}`", small, large, large / small)


def main():
    tables = {"bert": bert_speed, "chat": chat_speed, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=tables)
    parser.add_argument("--megabytes", type=int, default=20)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else tables:
        with tempfile.TemporaryDirectory() as folder:
            tables[name](arguments.megabytes, Path(folder))


if __name__ == "__main__":
    main()
