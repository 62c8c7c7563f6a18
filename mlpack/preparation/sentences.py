"""`bert`, first step: each line of text becomes a sentence of token ids."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from itertools import chain, count

import numpy as np

from mlpack.arrays import Array, offsets_from, ranges
from mlpack.preparation.preparer import Draft, Encoded, flatten
from mlpack.preparation.tokenizer import Tokenizer
from mlpack.sequences import ragged
from mlpack.sequences.layout import TOKENS


class SentencePreparer:
    def __init__(self, tokenizer: Tokenizer) -> None:
        # In the reference, a text that mentions [SEP] or [MASK] holds no such token.
        self._backend = replace(tokenizer, splits_special_tokens=True).backend()
        self._by_word = _takes_each_word_alone(tokenizer)

    def draft(self, row: str) -> Draft:
        return Draft(row.strip())

    def encode(self, drafts: list[Draft]) -> Encoded:
        texts = [draft.text for draft in drafts]
        tokens, offsets = self._encode_by_word(texts) if self._by_word else self._encode(texts)
        return Encoded(ragged.batch_of({TOKENS: ragged.join(tokens, offsets)}), 0)

    def _encode(self, texts: list[str]) -> tuple[Array, Array]:
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        return flatten([encoding.ids for encoding in encodings])

    def _encode_by_word(self, texts: list[str]) -> tuple[Array, Array]:
        """Most words are repeats, so tokenizing each only once is several times quicker."""
        sentences = [text.split(" ") for text in texts]
        first_words = offsets_from(np.fromiter(map(len, sentences), np.int64, len(sentences)))
        numbers: dict[str, int] = defaultdict(count().__next__)
        words = np.fromiter(map(numbers.__getitem__, chain.from_iterable(sentences)), np.int64)
        tokens, offsets = self._encode(list(numbers))
        sizes = np.diff(offsets)[words]
        return tokens[ranges(offsets[words], sizes)], offsets_from(sizes)[first_words]


def _takes_each_word_alone(tokenizer: Tokenizer) -> bool:
    """Whether nothing in the tokenizer looks across a space, as holds for BERT's own."""
    steps = [tokenizer.definition[step] or {} for step in ("normalizer", "pre_tokenizer", "model")]
    is_bert = [step.get("type") for step in steps] == [
        "BertNormalizer",
        "BertPreTokenizer",
        "WordPiece",
    ]
    return is_bert and all(re.fullmatch("[!-~]+", token) for token in tokenizer.added_tokens)
