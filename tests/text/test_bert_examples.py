"""Pairs and masks, on a corpus whose tokens say where they stand."""

from itertools import product

import numpy as np
import pytest

from mlpack.common.arrays import offsets_from
from mlpack.text.bert.examples import (
    Corpus,
    Vocabulary,
    draw_pairs,
    masked_examples,
    truncated_sizes,
)

VOCABULARY = Vocabulary(mask=1, cls=2, sep=3, size=10**6)
FIRST_WORD = 10


def corpus_of(documents):
    """`documents` has the lengths of each one's sentences."""
    offsets = offsets_from(np.concatenate(documents))
    starts = np.concatenate([np.arange(len(lengths)) == 0 for lengths in documents])
    return Corpus.of(FIRST_WORD + np.arange(offsets[-1], dtype=np.int32), offsets, starts)


def test_truncation_equals_dropping_one_token_at_a_time():
    sizes = np.array(list(product(range(1, 14), repeat=2)))
    for room in (2, 9, 10):
        expected = sizes.tolist()
        for pair in expected:
            while sum(pair) > room:
                pair[pair[0] <= pair[1]] -= 1
        assert truncated_sizes(sizes, room).tolist() == expected


def test_sentences_and_documents_without_tokens_are_left_out():
    corpus = corpus_of([[0, 2, 0, 1], [0], [3, 0]])
    assert corpus.sentences.tolist() == [0, 2, 3, 6]
    assert corpus.documents.tolist() == [0, 2, 3]


@pytest.mark.slow
def test_each_pass_uses_every_sentence_once_and_random_segments_are_from_elsewhere():
    generator = np.random.default_rng(0)
    corpus = corpus_of([generator.integers(1, 6, generator.integers(1, 9)) for _ in range(300)])
    pairs = draw_pairs(corpus, max_length=100, passes=3, generator=generator)  # nothing is cut
    uses = np.zeros(len(corpus.tokens), int)
    for (a, b), (a_size, b_size), is_random in zip(*pairs, strict=True):
        uses[a : a + a_size + (0 if is_random else b_size)] += 1
        ends = [a, a + a_size - 1, b, b + b_size - 1]
        documents = np.searchsorted(corpus.sentences[corpus.documents], ends, "right")
        assert (documents[0], documents[2]) == (documents[1], documents[3])
        assert (documents[0] != documents[2]) == is_random
        assert is_random or b == a + a_size
    assert set(uses) == {3}


@pytest.mark.slow
def test_masks_have_the_references_counts_and_odds():
    generator = np.random.default_rng(0)
    corpus = corpus_of([generator.integers(1, 40, 30) for _ in range(60)])
    pairs = draw_pairs(corpus, max_length=64, passes=5, generator=generator)
    batch = masked_examples(corpus, pairs, VOCABULARY, max_masked=9, generator=generator)
    shown = []
    places = []
    for row, (a, b), (a_size, b_size) in zip(batch.to_pylist(), *pairs[:2], strict=True):
        whole = [2, *corpus.tokens[a : a + a_size], 3, *corpus.tokens[b : b + b_size], 3]
        positions = row["masked_lm_positions"]
        assert positions == sorted(set(positions))
        assert len(positions) == min(9, max(1, round(0.15 * len(whole))))
        assert min(row["masked_lm_ids"]) >= FIRST_WORD
        assert row["segment_ids"] == [0] * (a_size + 2) + [1] * (b_size + 1)
        for position, original in zip(positions, row["masked_lm_ids"], strict=True):
            token = row["input_ids"][position]
            shown.append((token == VOCABULARY.mask, token == original))
            places.append(position / (len(whole) - 1))
            row["input_ids"][position] = original
        assert row["input_ids"] == whole
    assert np.mean(shown, axis=0) == pytest.approx([0.8, 0.1], abs=0.01)
    assert np.mean(places) == pytest.approx(0.5, abs=0.01)
