"""`text`: each document is one sequence, which ends with one end token."""

from __future__ import annotations

from mlpack.common.errors import MlpackError, brief
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import TOKENS
from mlpack.text.preparer import Draft, Drafted, Encoded, Remark, Row, flatten
from mlpack.text.tokenizer import Tokenizer

TEXT_COLUMN = "text"


def end_token(tokenizer: Tokenizer) -> int:
    end = tokenizer.special_id("eos_token")
    if end is None:
        remedy = "Choose a language model's tokenizer, or save a copy with its eos_token set."
        raise MlpackError("the tokenizer has no end token to end each document with", remedy)
    return end


class DocumentPreparer:
    def __init__(self, tokenizer: Tokenizer, column: str | None) -> None:
        self._column = column or TEXT_COLUMN
        self._end = end_token(tokenizer)
        self._end_text = tokenizer.special_tokens["eos_token"]
        self._start = tokenizer.special_id("bos_token")
        self._backend = tokenizer.backend()

    def draft(self, row: Row | str) -> Drafted:
        text = row if isinstance(row, str) else self._text_in(row)
        while text.rstrip().endswith(self._end_text):
            text = text.rstrip().removesuffix(self._end_text)
        others = [] if isinstance(row, str) else [name for name in row if name != self._column]
        if not text.strip():
            return Drafted([], {Remark.EMPTY}, others)
        return Drafted([Draft(text)], other_columns=others)

    def encode(self, drafts: list[Draft]) -> Encoded:
        # With what the tokenizer adds by itself: some add a start token, and some an end token.
        encodings = self._backend.encode_batch_fast([draft.text for draft in drafts])
        documents = [encoding.ids for encoding in encodings]
        for ids in documents:
            if ids[:2] == [self._start, self._start]:  # the text had its own
                del ids[0]
            if ids[-1:] != [self._end]:
                ids.append(self._end)
        tokens, offsets = flatten(documents)
        return Encoded(ragged.batch_of({TOKENS: ragged.join(tokens, offsets)}), len(tokens))

    def _text_in(self, row: Row) -> str:
        if self._column not in row:
            cause = f"the row has no {self._column!r}, only {brief(', '.join(row)) or 'nothing'}"
            raise MlpackError(cause, "Name the column of text with `column`, or correct the row.")
        text = row[self._column]
        if text is not None and not isinstance(text, str):
            cause = f"{self._column!r} is not text, but {brief(text, 60)}"
            remedy = "Name the column of text with `column`. For chats, use `mlpack prepare chat`."
            raise MlpackError(cause, remedy)
        return text or ""
