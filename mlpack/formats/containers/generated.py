"""The built-in `wiki_512`: well-formed BERT examples with Wikipedia's lengths and random tokens."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mlpack.arrays import Array, offsets_from, place_in_row, row_of_value
from mlpack.formats.part import Part
from mlpack.sequences import ragged
from mlpack.sequences.layout import (
    CLS,
    MASKED_IDS,
    MASKED_POSITIONS,
    NEXT_SENTENCE,
    SEGMENTS,
    SEP,
    TOKENS,
)
from mlpack.sequences.ragged import Batch

NAME = "wiki_512"
NOTICE = "generated examples with random tokens, not for training"
WIDTH, MASKED_SLOTS = 512, 76
_PARTS, _BATCHES_A_PART, _ROWS_A_BATCH = 4, 10, 2500
_FULL_SHARE = 0.2343
# Shares of the shorter examples, and the length at each.
_QUANTILES = {
    0: 5,
    0.001: 11,
    0.01: 20,
    0.05: 33,
    0.1: 43,
    0.2: 59,
    0.3: 78,
    0.4: 102,
    0.5: 135,
    0.6: 177,
}
_QUANTILES |= {0.7: 231, 0.8: 301, 0.9: 392, 1: 511}
_MASK, _FIRST_WORD, _VOCABULARY = 103, 999, 30_522


def parts(path: str) -> list[Part]:
    rows = _BATCHES_A_PART * _ROWS_A_BATCH
    return [
        Part(path, "generated", rows * 1500, i * rows, (i + 1) * rows, i * rows)
        for i in range(_PARTS)
    ]


def read(part: Part) -> Iterator[Batch]:
    for start in range(part.start, part.stop or 0, _ROWS_A_BATCH):
        generator = np.random.default_rng((WIDTH, start))
        yield bert_examples(wikipedia_lengths(_ROWS_A_BATCH, generator), generator)


def wikipedia_lengths(count: int, generator: np.random.Generator) -> Array:
    shorter = np.interp(generator.random(count), list(_QUANTILES), list(_QUANTILES.values()))
    return np.where(generator.random(count) < _FULL_SHARE, WIDTH, shorter.round()).astype(np.int64)


def bert_examples(lengths: Array, generator: np.random.Generator) -> Batch:
    """`[CLS] A [SEP] B [SEP]` with 15% of the tokens masked, unpadded. Lengths start at 5."""
    offsets = offsets_from(lengths)
    tokens = generator.integers(_FIRST_WORD, _VOCABULARY, offsets[-1], np.int32)
    first_sep = generator.integers(2, lengths - 2)
    tokens[offsets[:-1]], tokens[offsets[:-1] + first_sep], tokens[offsets[1:] - 1] = CLS, SEP, SEP
    halves = np.column_stack([first_sep + 1, lengths - first_sep - 1]).ravel()
    segments = np.repeat(np.tile(np.array([0, 1], np.int8), len(lengths)), halves)

    # One position from each of equal stretches of the words is distinct and ascending without a sort.
    counts = np.clip(np.round(0.15 * lengths), 1, MASKED_SLOTS).astype(np.int64)
    masked_offsets = offsets_from(counts)
    row, slot = row_of_value(masked_offsets), place_in_row(counts)
    words, stretches = (lengths - 3)[row], counts[row]
    positions = 1 + generator.integers(slot * words // stretches, (slot + 1) * words // stretches)
    positions += positions >= first_sep[row]
    places = offsets[row] + positions
    originals = tokens[places]
    tokens[places[generator.random(len(places)) < 0.8]] = _MASK
    return ragged.batch_of(
        {
            TOKENS: ragged.join(tokens, offsets),
            SEGMENTS: ragged.join(segments, offsets),
            MASKED_POSITIONS: ragged.join(positions.astype(np.int32), masked_offsets),
            MASKED_IDS: ragged.join(originals, masked_offsets),
            NEXT_SENTENCE: generator.integers(0, 2, len(lengths), np.int8),
        }
    )
