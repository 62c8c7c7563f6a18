"""The built-in `wiki_512`: well-formed BERT examples with Wikipedia's lengths and random tokens.

A released seed gives the same packs of it, so the order of the random draws must not change.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mlpack.common.arrays import Array, offsets_from, place_in_row, row_of_value
from mlpack.formats.containers.container import Container
from mlpack.formats.part import Part
from mlpack.sequences import bert, ragged
from mlpack.sequences.columns.layout import (
    MASKED_IDS,
    MASKED_POSITIONS,
    NEXT_SENTENCE,
    SEGMENTS,
    TOKENS,
)
from mlpack.sequences.ragged import Batch

NAME = "wiki_512"
NOTICE = "generated examples with random tokens, not for training"

_WIDTH = 512
_ROWS = 100_000
_ROWS_PER_PART = 25_000
_ROWS_PER_BATCH = 2500
_BYTES_PER_ROW = 1500  # about what a file of them would take

_FIRST_WORD = 999  # lower ids are special or unused
_VOCABULARY = 30_522
_MARKERS = 3  # [CLS] and two [SEP]
_REPLACED_SHARE = 0.8  # of the masked positions, which show [MASK]

# From the histogram of MLPerf's Wikipedia data: the share that has the full length, and the
# quantiles of the rest.
_FULL_SHARE = 0.2343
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
    0.7: 231,
    0.8: 301,
    0.9: 392,
    1: 511,
}


def parts(path: str) -> list[Part]:
    return [
        Part(
            path,
            CONTAINER.name,
            size=_ROWS_PER_PART * _BYTES_PER_ROW,
            start=start,
            stop=start + _ROWS_PER_PART,
            first_row=start,
        )
        for start in range(0, _ROWS, _ROWS_PER_PART)
    ]


def read(part: Part) -> Iterator[Batch]:
    for start in range(part.start, part.start + _ROWS_PER_PART, _ROWS_PER_BATCH):
        generator = np.random.default_rng((_WIDTH, start))
        yield bert_examples(wikipedia_lengths(_ROWS_PER_BATCH, generator), generator)


def wikipedia_lengths(count: int, generator: np.random.Generator) -> Array:
    shorter = np.interp(generator.random(count), list(_QUANTILES), list(_QUANTILES.values()))
    is_full = generator.random(count) < _FULL_SHARE
    return np.where(is_full, _WIDTH, shorter.round()).astype(np.int64)


def bert_examples(lengths: Array, generator: np.random.Generator) -> Batch:
    """`[CLS] A [SEP] B [SEP]` with 15% of the tokens masked, unpadded. Lengths start at 5."""
    offsets = offsets_from(lengths)
    starts = offsets[:-1]
    tokens = generator.integers(_FIRST_WORD, _VOCABULARY, offsets[-1], np.int32)
    first_sep = generator.integers(2, lengths - 2)
    tokens[starts] = bert.CLS
    tokens[starts + first_sep] = bert.SEP
    tokens[offsets[1:] - 1] = bert.SEP

    segment_lengths = np.column_stack([first_sep + 1, lengths - first_sep - 1])
    segment_ids = np.tile(np.array([0, 1], np.int8), len(lengths))
    segments = np.repeat(segment_ids, segment_lengths.ravel())

    positions, masked_offsets = _masked_positions(lengths, first_sep, generator)
    places = starts[row_of_value(masked_offsets)] + positions
    originals = tokens[places]
    tokens[places[generator.random(len(places)) < _REPLACED_SHARE]] = bert.MASK
    return ragged.batch_of(
        {
            TOKENS: ragged.join(tokens, offsets),
            SEGMENTS: ragged.join(segments, offsets),
            MASKED_POSITIONS: ragged.join(positions.astype(np.int32), masked_offsets),
            MASKED_IDS: ragged.join(originals, masked_offsets),
            NEXT_SENTENCE: generator.integers(0, 2, len(lengths), np.int8),
        }
    )


def _masked_positions(
    lengths: Array, first_sep: Array, generator: np.random.Generator
) -> tuple[Array, Array]:
    """One from each of equal stretches of the words, which is distinct and ascending unsorted."""
    wanted = np.round(bert.MASKED_SHARE * lengths)
    counts = wanted.clip(1, bert.usual_masked_slots(_WIDTH)).astype(np.int64)
    offsets = offsets_from(counts)
    row = row_of_value(offsets)
    stretch = place_in_row(counts)
    words = lengths[row] - _MARKERS
    word = generator.integers(stretch * words // counts[row], (stretch + 1) * words // counts[row])
    positions = word + 1  # past the [CLS]
    positions += positions >= first_sep[row]
    return positions, offsets


CONTAINER = Container(name="generated", title=NAME, split=parts, read=read, is_file=False)
