"""`unpad` beside the padded run, in trainers that keep their own batches."""

import argparse
import contextlib
import copy
import json
import tempfile
import time

import datasets
import numpy as np
import tokenizers
import torch
import transformers
import trl
from measure import DATA, header, row
from timed_training import LLAMA, ON_GPU, PAD, measured, report_speed, settings, tokenizer
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

import mlpack

STEPS = 10 if ON_GPU else 2
# On a CPU, a small vocabulary leaves most of the cost in the trunk, as a large model has it.
VOCABULARY = LLAMA["vocab_size"] if ON_GPU else 4096
REWARD = "`RewardTrainer`, 8 pairs"
DPO = "`DPOTrainer`, 8 pairs"
ANSWERS = "8 answers of about 100 tokens to a prompt of 1,000"


def new_model(head=AutoModelForCausalLM, **sizes):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**LLAMA | {"vocab_size": VOCABULARY, "num_labels": 1} | sizes)
    return head.from_config(config)


def preference_pairs():
    """Real ones, and a tokenizer that is trained on them."""
    pairs = [
        {
            "prompt": "\n".join(turn["value"] for turn in pair["conversations"]) + "\n",
            "chosen": pair["chosen"]["value"],
            "rejected": pair["rejected"]["value"],
        }
        for pair in json.loads((DATA / "chat_and_text/preference_pairs.json").read_text())
    ]
    trained = tokenizers.ByteLevelBPETokenizer()
    texts = [text for pair in pairs for text in pair.values()]
    trained.train_from_iterator(texts, 4096, show_progress=False, special_tokens=["<pad>", "<end>"])
    backend = tokenizers.Tokenizer.from_str(trained.to_str())
    special = {"pad_token": "<pad>", "eos_token": "<end>"}
    data = datasets.Dataset.from_list(pairs * 8)
    return data, transformers.TokenizersBackend(tokenizer_object=backend, **special)


def answers():
    rng = np.random.default_rng(0)
    for _ in range(STEPS + 1):
        prompt = rng.integers(PAD + 1, VOCABULARY, 1000).tolist()
        for length in rng.integers(40, 161, 8):
            answer = rng.integers(PAD + 1, VOCABULARY, length).tolist()
            yield {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}


def new_trainer(task, change, folder):
    shared = settings(folder, STEPS, 8)
    if task == ANSWERS:
        args = transformers.TrainingArguments(**shared, train_sampling_strategy="sequential")
        collator = transformers.DataCollatorForSeq2Seq(tokenizer())
        return transformers.Trainer(change(new_model()), args, collator, list(answers()))
    data, own_tokenizer = preference_pairs()
    options = {"train_dataset": data, "processing_class": own_tokenizer}
    if task == REWARD:
        model = change(new_model(AutoModelForSequenceClassification))
        return trl.RewardTrainer(model, trl.RewardConfig(**shared, max_length=None), **options)
    model = change(new_model())
    args = trl.DPOConfig(**shared, max_length=None)
    return trl.DPOTrainer(model, copy.deepcopy(model), args, **options)


def run_case(task, is_unpadded):
    with tempfile.TemporaryDirectory() as folder:
        trainer = new_trainer(task, mlpack.hf.unpad if is_unpadded else lambda model: model, folder)
        report_speed(trainer, lambda: mlpack.hf.token_counts(trainer.model) if is_unpadded else ())


def compare_trainers(rounds):
    tasks = (REWARD, DPO, ANSWERS)
    results = measured(__file__, [(task, each) for task in tasks for each in (False, True)], rounds)
    header("Task", "Real, of given", "Computed", "Padded tokens/s", "`unpad`", "Times", "Peak GB")
    for task in tasks:
        padded, padded_peak = results[task, False]
        ours, peak, given, real, computed = results[task, True]
        memory = f"{padded_peak:.1f} to {peak:.1f}"
        row(task, real / given, computed / given, round(padded), round(ours), ours / padded, memory)


def compare_on_full_batches():
    """In one process and in turns, since the difference is less than that between two runs."""
    device = "cuda" if ON_GPU else "cpu"
    padded = new_model().to(device)
    models = (padded, mlpack.hf.unpad(copy.deepcopy(padded)))
    header("Nothing to remove", "Padded ms", "`unpad` ms", "Times as long")
    for shape in ((8, 16), (64, 16), (4, 256)):
        tokens = torch.randint(PAD + 1, VOCABULARY, shape, device=device)
        seconds = np.zeros((30, len(models)))
        for turn, number in np.ndindex(seconds.shape):
            started = time.perf_counter()
            with torch.autocast(device, enabled=ON_GPU):
                loss = models[number](tokens, torch.ones_like(tokens), labels=tokens).loss
            loss.backward()
            loss.item()  # waits for a GPU
            seconds[turn, number] = time.perf_counter() - started
        theirs, ours = np.median(seconds, axis=0).tolist()
        row(f"{shape[0]} rows of {shape[1]}", 1000 * theirs, 1000 * ours, ours / theirs)


def count_grpo():
    """What is shared depends on the settings alone, so the model is tiny."""
    rng = np.random.default_rng(0)
    prompts = ["".join(rng.choice(list("abcdefgh "), size)) for size in rng.integers(150, 250, 64)]
    choices = (
        {},
        {"gradient_accumulation_steps": 4},
        {"gradient_accumulation_steps": 16},
        {"gradient_accumulation_steps": 16, "steps_per_generation": 1},
    )
    header("`GRPOConfig`, 8 rollouts in a batch", "Real, of given", "Computed")
    for choice in choices:
        sizes = {"hidden_size": 96, "intermediate_size": 16, "vocab_size": len(tokenizer())}
        model = mlpack.hf.unpad(new_model(**sizes))
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
            trl.GRPOTrainer(
                model,
                lambda completion_ids, **_: [float(sum(ids) % 5) for ids in completion_ids],
                trl.GRPOConfig(**settings(folder, 1, 8), max_completion_length=20, **choice),
                train_dataset=datasets.Dataset.from_dict({"prompt": prompts}),
                processing_class=tokenizer(),
            ).train()
        given, real, computed = mlpack.hf.token_counts(model)
        name = ", ".join(f"`{key}={value}`" for key, value in choice.items()) or "The defaults"
        row(name, real / given, computed / given)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--case", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    datasets.disable_progress_bars()
    if options.case:
        run_case(*options.case)
        return
    compare_trainers(options.rounds)
    compare_on_full_batches()
    count_grpo()


if __name__ == "__main__":
    main()
