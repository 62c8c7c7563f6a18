"""`bert`, second step: pair sentences and mask tokens, with the odds of MLPerf's reference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, ceil_div, offsets_from
from mlpack.common.errors import MlpackError
from mlpack.sequences import ragged
from mlpack.sequences.bert import MASKED_SHARE
from mlpack.sequences.columns.layout import (
    MASKED_IDS,
    MASKED_POSITIONS,
    NEXT_SENTENCE,
    SEGMENTS,
    TOKENS,
)
from mlpack.sequences.ragged import Batch
from mlpack.text.tokenizer import Tokenizer

MARKERS = 3  # [CLS] and two [SEP]
_SHOWS_MASK = 0.8  # of the masked positions
_SHOWS_RANDOM_TOKEN = 0.1  # and the rest keep their token
_NAMES = {"mask_token": "[MASK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}


class Vocabulary(NamedTuple):
    mask: int
    cls: int
    sep: int
    size: int

    @staticmethod
    def of(tokenizer: Tokenizer) -> Vocabulary:
        ids = []
        for role, name in _NAMES.items():
            if (found := tokenizer.special_id(role)) is None:
                cause = f"the tokenizer has no {name} token, which BERT's examples need"
                raise MlpackError(cause, "Choose one like google-bert/bert-base-uncased.")
            ids.append(found)
        mask, cls, sep = ids
        return Vocabulary(mask=mask, cls=cls, sep=sep, size=len(tokenizer.vocabulary()))


@dataclass(frozen=True)
class Corpus:
    """The documents that can lend one another a random segment B. Nothing in it is empty."""

    tokens: Array
    sentences: Array  # offsets into the tokens
    documents: Array  # offsets into the sentences

    @classmethod
    def of(cls, tokens: Array, offsets: Array, starts_document: Array) -> Corpus:
        has_tokens = np.diff(offsets) > 0
        sentences = offsets[np.append(has_tokens, True)]
        documents = offsets_from(has_tokens)[np.append(starts_document, True)]
        return cls(tokens, sentences, np.unique(documents))


class Pairs(NamedTuple):
    """Examples before their tokens are copied. `starts` and `sizes` have columns for A and B."""

    starts: Array
    sizes: Array
    is_random: Array

    @property
    def tokens(self) -> int:
        return int(self.sizes.sum()) + MARKERS * len(self.sizes)

    def take(self, rows: Array) -> Pairs:
        return Pairs(*(column[rows] for column in self))


def draw_pairs(
    corpus: Corpus, *, max_length: int, passes: int, generator: np.random.Generator
) -> Pairs:
    from mlpack.text.bert.loops import pair_sentences

    room = max_length - MARKERS
    rows = np.concatenate(
        [pair_sentences(corpus.sentences, corpus.documents, room, generator) for _ in range(passes)]
    )
    starts = rows[:, [0, 2]]
    sizes = rows[:, [1, 3]] - starts
    kept = truncated_sizes(sizes, room)
    # Each token that goes is taken from the front or the back, at even odds.
    starts += generator.binomial(sizes - kept, 0.5)
    return Pairs(starts, kept, rows[:, 4].astype(np.int8))


def truncated_sizes(sizes: Array, room: int) -> Array:
    """What is left if tokens go one by one from the longer segment, and from B on a tie."""
    a, b = sizes.T
    a = np.minimum(a, np.maximum(room - b, ceil_div(room, 2)))
    return np.column_stack([a, np.minimum(b, room - a)])


def masked_examples(
    corpus: Corpus,
    pairs: Pairs,
    vocabulary: Vocabulary,
    *,
    max_masked: int,
    generator: np.random.Generator,
) -> Batch:
    """`[CLS] A [SEP] B [SEP]`, unpadded."""
    from mlpack.text.bert.loops import choose_positions, join_segments

    segment_lengths = pairs.sizes + np.array([2, 1])  # with their markers
    lengths = segment_lengths.sum(axis=1)
    offsets = offsets_from(lengths)
    tokens = join_segments(
        corpus.tokens, pairs.starts, pairs.sizes, offsets, vocabulary.cls, vocabulary.sep
    )
    segments = np.repeat(np.tile(np.array([0, 1], np.int8), len(lengths)), segment_lengths.ravel())

    counts = np.round(MASKED_SHARE * lengths).clip(1, max_masked).astype(np.int64)
    masked_offsets = offsets_from(counts)
    positions = choose_positions(pairs.sizes, masked_offsets, generator)
    places = np.repeat(offsets[:-1], counts) + positions
    originals = tokens[places]
    draws = generator.random(len(places))
    tokens[places[draws < _SHOWS_MASK]] = vocabulary.mask
    replaced = places[draws >= 1 - _SHOWS_RANDOM_TOKEN]
    tokens[replaced] = generator.integers(vocabulary.size, size=len(replaced))
    return ragged.batch_of(
        {
            TOKENS: ragged.join(tokens, offsets),
            SEGMENTS: ragged.join(segments, offsets),
            MASKED_POSITIONS: ragged.join(positions, masked_offsets),
            MASKED_IDS: ragged.join(originals, masked_offsets),
            NEXT_SENTENCE: pairs.is_random,
        }
    )
