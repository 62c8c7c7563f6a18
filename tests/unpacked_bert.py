"""BERT's examples as transformers takes them, made without mlpack."""

import torch
from torch.nn.utils.rnn import pad_sequence


def unpacked_bert_batch(rows):
    def padded(lists):
        return pad_sequence([torch.tensor(values) for values in lists], batch_first=True)

    input_ids = padded(row["input_ids"] for row in rows)
    labels = torch.full_like(input_ids, -100)
    for own, row in zip(labels, rows, strict=True):
        own[row["masked_lm_positions"]] = torch.tensor(row["masked_lm_ids"])
    return {
        "input_ids": input_ids,
        "token_type_ids": padded(row["segment_ids"] for row in rows),
        "attention_mask": padded([1] * len(row["input_ids"]) for row in rows),
        "labels": labels,
        "next_sentence_label": torch.tensor([row["next_sentence_labels"] for row in rows]),
    }
