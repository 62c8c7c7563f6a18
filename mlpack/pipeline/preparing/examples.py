"""BERT's two stages: count the examples, then make them and deal them to random buckets.

Each bucket is shuffled as it is stored, which shuffles all examples with one bucket in memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, ceil_div, offsets_from
from mlpack.pipeline.executors import Tick
from mlpack.pipeline.preparing.cutting import FILE, NUMBER, Piece
from mlpack.pipeline.preparing.tokenizing import token_file
from mlpack.pipeline.preparing.work import WorkFile
from mlpack.preparation.bert_examples import Corpus, Pairs, Vocabulary, draw_pairs, masked_examples
from mlpack.sequences import ragged
from mlpack.sequences.layout import TOKENS
from mlpack.sequences.ragged import Batch

MAX_CORPUS_TOKENS = 1 << 22  # about 20 MB of text; each of MLPerf's 500 files has about 26 MB
_PASSES_PER_TASK = 10
_MIN_BUCKET_TOKENS = 1 << 21
_CHUNK_TOKENS = 1 << 12  # buckets grow with the data's square root, or reads would be all seeking
_BLOCKS_PER_BUCKET = 4
# The random streams that one seed gives. `pack` has the number 1.
_PAIRS, _MASKS, _ORDER = 2, 3, 4


class Draw(NamedTuple):
    """One task: some passes over a corpus."""

    pieces: list[str]
    passes: int
    tokens: int  # in the corpus


def plan_draws(pieces: list[Piece], tokens: list[int], dupe_factor: int) -> list[Draw]:
    """A corpus is one file, small files that are neighbours, or an even share of a large file."""
    draws = []
    for _, group in groupby(zip(pieces, tokens, strict=True), lambda pair: pair[0].file):
        names, sizes = zip(*((piece.name, size) for piece, size in group), strict=True)
        for run in even_runs(np.array(sizes), MAX_CORPUS_TOKENS):
            for done in range(0, dupe_factor, _PASSES_PER_TASK):
                passes = min(_PASSES_PER_TASK, dupe_factor - done)
                draws.append(Draw(list(names[run]), passes, sum(sizes[run])))
    return draws


def even_runs(sizes: Array, wanted: int) -> list[slice]:
    """Runs of about one size, near `wanted` or below. Each has something in it."""
    offsets = offsets_from(sizes)
    count = ceil_div(int(offsets[-1]), wanted)
    cuts = np.searchsorted(offsets, np.linspace(0, offsets[-1], count + 1)).tolist()
    return [slice(start, stop) for start, stop in pairwise(cuts) if offsets[start] < offsets[stop]]


def bucket_count(tokens: int) -> int:
    return ceil_div(tokens, max(_MIN_BUCKET_TOKENS, math.isqrt(tokens * _CHUNK_TOKENS)))


@dataclass(frozen=True, kw_only=True)
class Examples:
    folder: Path
    draws: list[Draw]
    vocabulary: Vocabulary
    max_length: int
    max_masked: int
    seed: int
    buckets: int = 0  # known once the examples are counted

    def pending_pairs(self) -> dict[int, int]:
        draws = enumerate(self.draws)
        return {task: draw.tokens for task, draw in draws if not self._counts(task).has_receipt()}

    def pair(self, task: int, tick: Tick) -> None:
        """Only the counts are kept. Drawing the pairs again is quicker than storing them."""
        corpus, pairs = self._draw(task)
        self._counts(task).save_receipt(
            {"tokens": pairs.tokens, "documents": len(corpus.documents) - 1}
        )

    def counted(self, name: str) -> list[int]:
        return [self._counts(task).receipt()[name] for task in range(len(self.draws))]

    def pending_masks(self) -> dict[int, int]:
        sizes = enumerate(self.counted("tokens"))
        return {task: size for task, size in sizes if not self._file(task).is_done()}

    def mask(self, task: int, tick: Tick) -> None:
        corpus, pairs = self._draw(task)
        generator = self._generator(_MASKS, task)
        buckets = generator.integers(self.buckets, size=len(pairs.sizes))
        order = np.argsort(buckets, kind="stable")
        bounds = offsets_from(np.bincount(buckets)).tolist()
        with self._file(task).writer() as writer:
            for bucket, (start, stop) in enumerate(pairwise(bounds)):
                if start == stop:
                    continue
                own = pairs.take(order[start:stop])
                examples = masked_examples(
                    corpus, own, self.vocabulary, max_masked=self.max_masked, generator=generator
                )
                writer.add(bucket, examples)
                tick(own.tokens)
        self._file(task).save_receipt({})

    def shuffled(self, bucket: int) -> Iterator[Batch]:
        files = map(self._file, range(len(self.draws)))
        chunks = [chunk for file in files for chunk in file.batches(bucket)]
        if not chunks:
            return
        examples = pa.concat_batches(chunks)
        chunks.clear()
        order = self._generator(_ORDER, bucket).permutation(examples.num_rows)
        for rows in np.array_split(order, min(len(order), _BLOCKS_PER_BUCKET)):
            yield ragged.take(examples, rows)

    def _draw(self, task: int) -> tuple[Corpus, Pairs]:
        draw = self.draws[task]
        files = (token_file(self.folder, name) for name in draw.pieces)
        corpus = _corpus(pa.concat_batches([batch for file in files for batch in file.batches()]))
        generator = self._generator(_PAIRS, task)
        pairs = draw_pairs(
            corpus, max_length=self.max_length, passes=draw.passes, generator=generator
        )
        return corpus, pairs

    def _generator(self, stream: int, number: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(stream, number)))

    def _counts(self, task: int) -> WorkFile:
        return WorkFile(self.folder, f"pairs-{task}")

    def _file(self, task: int) -> WorkFile:
        return WorkFile(self.folder, f"examples-{task}", self.buckets)


def _corpus(sentences: Batch) -> Corpus:
    """Blank lines were left out, so a gap in the lines' numbers starts a document."""
    files = ragged.to_numpy(sentences.column(FILE))
    lines = ragged.to_numpy(sentences.column(NUMBER))
    starts_document = np.append(True, (np.diff(files) != 0) | (np.diff(lines) != 1))
    return Corpus.of(*ragged.split_numbers(sentences.column(TOKENS)), starts_document)
