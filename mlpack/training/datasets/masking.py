"""Masks that are drawn anew for each batch, by transformers' own collator."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import TOKENS, Role, has_masked_lm
from mlpack.training.datasets.pack_batch import Joined, PackBatch

_SPECIAL_TOKENS = "special_tokens_mask"


class Masking:
    """It decides token by token, so it may take a batch as one row."""

    def __init__(self, collator: Any) -> None:
        if not hasattr(collator, "torch_mask_tokens") or not getattr(collator, "mlm", False):
            remedy = "Give transformers' DataCollatorForLanguageModeling, with `mlm=True`."
            raise MlpackError(f"a {type(collator).__name__} draws no masks", remedy)
        if collator.whole_word_mask:
            cause = "`whole_word_mask` needs each word's place in the text, which is not served"
            raise MlpackError(cause, "Leave it out, or store the masks with the data.")
        self._collator = collator
        self._special_ids = np.array(collator.tokenizer.all_special_ids)
        self._seeded_in: int | None = None  # the process

    def apply(self, batch: PackBatch) -> PackBatch:
        columns = dict(batch.columns)
        tokens, offsets = columns[TOKENS]
        stored_labels = [columns.pop(name).values for name in Role.LABELS.find_all(columns)]
        if has_masked_lm(columns) or not all(np.array_equal(own, tokens) for own in stored_labels):
            cause = "the data has its own masks or labels, which fresh masks would replace"
            raise MlpackError(cause, "Pack the tokens alone, or train on what is stored.")
        is_special = np.isin(tokens, self._special_ids)
        if _SPECIAL_TOKENS in columns:
            is_special = columns[_SPECIAL_TOKENS].values != 0
        if self._collator.seed is not None and self._seeded_in != os.getpid():
            self._collator.create_rng()
            self._seeded_in = os.getpid()
        masked, labels = self._collator.torch_mask_tokens(
            torch.from_numpy(tokens.astype(np.int64))[None], torch.from_numpy(is_special)[None]
        )
        columns[TOKENS] = Joined(masked[0].numpy(), offsets)
        columns["labels"] = Joined(labels[0].numpy(), offsets)
        return replace(batch, columns=columns)
