"""The compiled loops behind BERT's examples."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from mlpack.common.arrays import Array
from mlpack.common.compiled import compiled

_SHORT_SHARE = 0.1  # of a pass's documents, which aim at a random length and not the full one
_SHORTEST_TARGET = 2
_RANDOM_NEXT_SHARE = 0.5
_TRIES_FOR_ANOTHER_DOCUMENT = 10


@compiled
def _between(start: int, stop: int, generator: Generator) -> int:
    """Like `generator.integers`, which takes seconds longer to compile."""
    return start + int(generator.random() * (stop - start))


@compiled
def _collect(sentences: Array, first: int, stop: int, target: int) -> int:
    """Where the sentences from `first` on reach `target` tokens, or `stop`. Never `first`."""
    end = first + 1
    while end < stop and sentences[end] - sentences[first] < target:
        end += 1
    return end


@compiled
def pair_sentences(sentences: Array, documents: Array, room: int, generator: Generator) -> Array:
    """One pass. Each row has the start and stop of A, those of B, and whether B is random."""
    rows = np.empty((len(sentences), 5), np.int64)  # each example uses up at least one sentence
    count = 0
    for document in range(len(documents) - 1):
        target = room
        if generator.random() < _SHORT_SHARE:
            target = _between(_SHORTEST_TARGET, room + 1, generator)
        first = documents[document]
        while first < documents[document + 1]:
            end = _collect(sentences, first, documents[document + 1], target)
            a_end = _between(first + 1, end, generator)
            b_first = a_end
            b_end = end
            is_random = end == a_end or generator.random() < _RANDOM_NEXT_SHARE
            if is_random:
                other = document
                for _ in range(_TRIES_FOR_ANOTHER_DOCUMENT):
                    if other == document:
                        other = _between(0, len(documents) - 1, generator)
                b_first = _between(documents[other], documents[other + 1], generator)
                wanted = target - (sentences[a_end] - sentences[first])
                b_end = _collect(sentences, b_first, documents[other + 1], wanted)
            rows[count, 0] = sentences[first]
            rows[count, 1] = sentences[a_end]
            rows[count, 2] = sentences[b_first]
            rows[count, 3] = sentences[b_end]
            rows[count, 4] = is_random
            count += 1
            first = a_end if is_random else end
    return rows[:count].copy()


@compiled
def join_segments(
    source: Array, starts: Array, sizes: Array, offsets: Array, cls: int, sep: int
) -> Array:
    tokens = np.empty(offsets[-1], np.int32)
    for row in range(len(starts)):
        place = offsets[row]
        tokens[place] = cls
        for segment in range(2):
            start = starts[row, segment]
            for token in source[start : start + sizes[row, segment]]:
                place += 1
                tokens[place] = token
            place += 1
            tokens[place] = sep
    return tokens


@compiled
def choose_positions(sizes: Array, offsets: Array, generator: Generator) -> Array:
    """For each row, ascending positions in A and B. Every choice of that many is equally likely."""
    positions = np.empty(offsets[-1], np.int32)
    for row in range(len(sizes)):
        words = sizes[row, 0] + sizes[row, 1]
        slot = offsets[row]
        for word in range(words):
            if generator.random() * (words - word) < offsets[row + 1] - slot:
                positions[slot] = word + (1 if word < sizes[row, 0] else 2)  # past the markers
                slot += 1
    return positions
