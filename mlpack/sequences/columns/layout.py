"""What each column is: its role, its usual names, and its place in a pack.

The packer, the audit and the collators all ask here, so they agree on what a column means.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum

import pyarrow as pa

from mlpack.sequences import ragged
from mlpack.sequences.columns.meanings import Meaning, meaning_of

# MLPerf's names, which BERT's records and the vendors' formats use.
TOKENS = "input_ids"
INPUT_MASK = "input_mask"
SEGMENTS = "segment_ids"
MASKED_POSITIONS = "masked_lm_positions"
MASKED_IDS = "masked_lm_ids"
MASKED_WEIGHTS = "masked_lm_weights"
NEXT_SENTENCE = "next_sentence_labels"
MASKED_LM_COLUMNS = (MASKED_POSITIONS, MASKED_IDS)
BERT_COLUMNS = (TOKENS, SEGMENTS, MASKED_POSITIONS, MASKED_IDS, NEXT_SENTENCE)

# The columns that packing adds.
PACK = "pack"
SAMPLE_IDS = "sample_ids"
SEQ_LENGTHS = "seq_lengths"
MASKED_LENGTHS = "masked_lm_lengths"
MISPLACED = "_misplaced"  # set by a vendor's reader on rows whose own bookkeeping does not add up
RESERVED = (PACK, SAMPLE_IDS, SEQ_LENGTHS, MASKED_LENGTHS, MISPLACED)
# Where each piece starts in its sequence. Only data in which some were split has this column.
PIECE_OFFSETS = "piece_offsets"

POSITION_IDS = "position_ids"
MAX_FIRST_POSITION = 2  # RoBERTa counts from 2
LENGTH = "length"  # the only column of data that has no tokens
IGNORED_LABEL = -100  # PyTorch's losses pass over this label


class Role(Enum):
    """What a column means to a model. The value is its usual names, the preferred one first."""

    PADDING_MASK = ("attention_mask", INPUT_MASK)
    SEGMENT_IDS = (SEGMENTS, "token_type_ids")
    POSITIONS = (POSITION_IDS,)
    # With one value per sequence, these are its class.
    LABELS = ("labels", "label_ids", "label", "lm_labels")
    LOSS_MASK = (
        *("completion_mask", "assistant_masks", "loss_mask"),
        *("assistant_mask", "loss_masks", "response_mask", "label_mask", "labels_mask"),
    )
    # Per token or per sequence.
    LOSS_WEIGHTS = ("loss_weights", "loss_weight", "token_weights", "sample_weight")
    NEXT_SENTENCE_LABEL = (NEXT_SENTENCE, "next_sentence_label")

    def find_all(self, columns: Collection[str]) -> list[str]:
        """The names among `columns` that have this role."""
        return [name for name in self.value if name in columns]

    def find(self, columns: Collection[str]) -> str | None:
        """The preferred name among `columns` that has this role, if any does."""
        found = self.find_all(columns)
        return found[0] if found else None


_PER_TOKEN_ROLES = (Role.SEGMENT_IDS, Role.POSITIONS, Role.LABELS, Role.LOSS_MASK)
_READ_IN_TRAINING = (
    Meaning.MEDIA,
    Meaning.LABEL,
    Meaning.WEIGHT,
    Meaning.MASK,
    Meaning.MODEL_INPUT,
)
# Tokenizers add these, and no model reads them.
_DESCRIPTIVE = ("special_tokens_mask", "offset_mapping")
_PLACE_WORDS = re.compile(
    r"(^|[\W_])(positions?|token_(start|end|span)s?|(start|end)_tokens?)($|[\W_])", re.IGNORECASE
)


def changes_training(name: str, kind: pa.DataType) -> bool:
    """Whether a model would train differently without this column. Leftover text does not count."""
    leaf = ragged.leaf_type(kind)
    if pa.types.is_null(leaf) or name in _DESCRIPTIVE:
        return False
    has_role = any(name in role.value for role in Role)
    return has_role or meaning_of(name, is_number=ragged.is_number(leaf)) in _READ_IN_TRAINING


def is_served(name: str, kind: pa.DataType) -> bool:
    """Whether a data set hands out this column. Any numbers may be some model's input."""
    has_numbers = ragged.is_number(ragged.leaf_type(kind)) and name not in _DESCRIPTIVE
    return has_numbers or changes_training(name, kind)


def is_usually_per_token(name: str) -> bool:
    return any(name in role.value for role in _PER_TOKEN_ROLES)


def has_masked_lm(columns: Collection[str]) -> bool:
    return all(name in columns for name in MASKED_LM_COLUMNS)


@dataclass(frozen=True)
class Layout:
    """How the columns of one data set go into a pack."""

    tokens: str | None = None  # None for data that has only lengths
    per_token: tuple[str, ...] = ()  # joined end to end; the tokens are among them
    per_sequence: tuple[str, ...] = ()  # kept as lists, with one value per sequence
    masked_lm: bool = False  # masked positions and ids, which are joined and shifted

    @property
    def has_tokens(self) -> bool:
        return self.tokens is not None

    @property
    def is_bert(self) -> bool:
        """Whether these are MLPerf's BERT examples, which have their own defaults and end in [SEP].

        Only MLPerf's name counts here: a released seed must go on giving the same packs.
        """
        return self.masked_lm and NEXT_SENTENCE in self.per_sequence

    @property
    def columns(self) -> tuple[str, ...]:
        masked = MASKED_LM_COLUMNS if self.masked_lm else ()
        return (*self.per_token, *masked, *self.per_sequence)


def place_columns(layout: Layout, schema: pa.Schema) -> list[str]:
    """Those that may point at a token, as SQuAD's `start_positions` do."""
    return [
        name
        for name in layout.per_sequence
        if _PLACE_WORDS.search(name)
        and name not in Role.POSITIONS.value
        and pa.types.is_integer(ragged.leaf_type(schema.field(name).type))
    ]


BERT_LAYOUT = Layout(
    tokens=TOKENS,
    per_token=(TOKENS, SEGMENTS),
    per_sequence=(NEXT_SENTENCE,),
    masked_lm=True,
)
