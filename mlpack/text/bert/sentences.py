"""`bert`, first step: each line of text becomes a sentence of token ids."""

from __future__ import annotations

from dataclasses import replace

from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import TOKENS
from mlpack.text.preparer import Draft, Drafted, Encoded, flatten
from mlpack.text.tokenizer import Tokenizer


class SentencePreparer:
    def __init__(self, tokenizer: Tokenizer) -> None:
        # In the reference, a text that mentions [SEP] or [MASK] holds no such token.
        self._backend = replace(tokenizer, splits_special_tokens=True).backend()

    def draft(self, row: str) -> Drafted:
        return Drafted([Draft(row.strip())])

    def encode(self, drafts: list[Draft]) -> Encoded:
        texts = [draft.text for draft in drafts]
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        tokens, offsets = flatten([encoding.ids for encoding in encodings])
        return Encoded(ragged.batch_of({TOKENS: ragged.join(tokens, offsets)}), supervised_tokens=0)
