"""The names of columns, and the part that each plays in a pack."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

TOKENS, SEGMENTS, LABELS, POSITION_IDS = "input_ids", "segment_ids", "labels", "position_ids"
MASKED_POSITIONS, MASKED_IDS, MASKED_WEIGHTS = (
    "masked_lm_positions",
    "masked_lm_ids",
    "masked_lm_weights",
)
NEXT_SENTENCE = "next_sentence_labels"
PADDING_MASKS = ("attention_mask", "input_mask")
LOSS_MASKS = ("completion_mask", "assistant_masks", "loss_mask")
BERT_COLUMNS = (TOKENS, SEGMENTS, MASKED_POSITIONS, MASKED_IDS, NEXT_SENTENCE)

PACK, SAMPLE_IDS, SEQ_LENGTHS, MASKED_LENGTHS = (
    "pack",
    "sample_ids",
    "seq_lengths",
    "masked_lm_lengths",
)
# Set by a vendor's reader on rows whose own bookkeeping does not add up.
MISPLACED = "_misplaced"
RESERVED = (PACK, SAMPLE_IDS, SEQ_LENGTHS, MASKED_LENGTHS, MISPLACED)

CLS, SEP, IGNORED_LABEL = 101, 102, -100


def has_masked_lm(names: Collection[str]) -> bool:
    return MASKED_POSITIONS in names and MASKED_IDS in names


@dataclass(frozen=True)
class Layout:
    tokens: str | None = None  # None for data that has only lengths
    per_token: tuple[str, ...] = ()  # the tokens too
    per_sequence: tuple[str, ...] = ()
    masked_lm: bool = False

    @property
    def is_bert(self) -> bool:
        return self.masked_lm and NEXT_SENTENCE in self.per_sequence

    @property
    def columns(self) -> tuple[str, ...]:
        return (
            *self.per_token,
            *((MASKED_POSITIONS, MASKED_IDS) if self.masked_lm else ()),
            *self.per_sequence,
        )
