"""Generated chats of random tokens, and tiny models to train on them."""

import json

import numpy as np
import torch
from transformers import BertConfig, BertForMaskedLM, LlamaConfig, LlamaForCausalLM

VOCABULARY_SIZE = 260
SIZES = {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def chat_rows(count, seed=0, longest=40):
    """With TRL's mask of the assistant's tokens."""
    rng = np.random.default_rng(seed)
    return [
        {
            "input_ids": rng.integers(2, VOCABULARY_SIZE, prompt + answer).tolist(),
            "assistant_masks": [0] * prompt + [1] * answer,
        }
        for prompt, answer in rng.integers(3, longest, (count, 2)).tolist()
    ]


def with_labels(row):
    pairs = zip(row["input_ids"], row["assistant_masks"], strict=True)
    return {"input_ids": row["input_ids"], "labels": [t if kept else -100 for t, kept in pairs]}


def generate_chats(path, count):
    path.write_text("".join(json.dumps(with_labels(row)) + "\n" for row in chat_rows(count)))


def tiny_model(**options):
    return LlamaForCausalLM(LlamaConfig(**SIZES | options))


def seeded_model(kind="llama", dropout=0.0, initializer_range=0.2):
    """Its weights are large enough for attention across sequences to show."""
    torch.manual_seed(0)
    if kind == "llama":
        return tiny_model(initializer_range=initializer_range, attention_dropout=dropout)
    dropouts = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    return BertForMaskedLM(BertConfig(**SIZES, initializer_range=initializer_range, **dropouts))
