"""BERT's two stages: count the examples, then make them and deal them to random buckets.

Each bucket is shuffled as it is stored, which shuffles all examples with one bucket in memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, ceil_div, offsets_from
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.spill_file import SpillFile
from mlpack.jobs.engine.stage import Stage, Task
from mlpack.jobs.prepare.cutting import FILE, NUMBER
from mlpack.jobs.prepare.tokenizing import Tokenized
from mlpack.sequences import ragged
from mlpack.sequences.layout import TOKENS
from mlpack.sequences.ragged import Batch
from mlpack.sources.prepared import PrepareOptions
from mlpack.text.bert_examples import Corpus, Pairs, Vocabulary, draw_pairs, masked_examples

MAX_CORPUS_TOKENS = 1 << 22  # about 20 MB of text; each of MLPerf's 500 files has about 26 MB
_PASSES_PER_TASK = 10
_MIN_BUCKET_TOKENS = 1 << 21
_CHUNK_TOKENS = 1 << 12  # buckets grow with the data's square root, or reads would be all seeking
_BLOCKS_PER_BUCKET = 4
_SPILLED_BYTES_PER_TOKEN = 7
# The random streams that one seed gives. `pack` has the number 1.
_PAIRS, _MASKS, _ORDER = 2, 3, 4


class Draw(NamedTuple):
    """One task: some passes over a corpus."""

    pieces: list[SpillFile]
    passes: int
    tokens: int  # in the corpus


class Examples(NamedTuple):
    files: list[SpillFile]  # each with some of every bucket
    seed: int
    tokens: int
    documents: list[int]  # in each corpus

    @property
    def buckets(self) -> int:
        return self.files[0].buckets

    def shuffled(self, bucket: int) -> Iterator[Batch]:
        chunks = [chunk for file in self.files for chunk in file.batches(bucket)]
        if not chunks:
            return
        examples = pa.concat_batches(chunks)
        chunks.clear()
        order = _generator(self.seed, _ORDER, bucket).permutation(examples.num_rows)
        for rows in np.array_split(order, min(len(order), _BLOCKS_PER_BUCKET)):
            yield ragged.take(examples, rows)


def make_examples(
    job: Job, pieces: list[Tokenized], vocabulary: Vocabulary, options: PrepareOptions
) -> Examples:
    assert options.max_length and options.max_masked and options.dupe_factor
    draws = _plan_draws(pieces, options.dupe_factor)
    maker = _Maker(vocabulary, options.max_length, options.max_masked, job.seed)
    sizes = [draw.tokens for draw in draws]
    tokens, documents = zip(
        *job.run(Stage(name="pair", run=maker.count, items=draws, weights=sizes)), strict=True
    )

    folder = job.spill_folder("examples")
    job.require_space({folder: sum(tokens) * _SPILLED_BYTES_PER_TOKEN})
    buckets = _bucket_count(sum(tokens))
    files = [SpillFile(folder / f"{task}.spill", buckets) for task in range(len(draws))]
    job.run(
        Stage(
            name="mask", run=maker.mask, items=list(zip(draws, files, strict=True)), weights=tokens
        )
    )
    return Examples(files, job.seed, sum(tokens), list(documents))


def _plan_draws(pieces: list[Tokenized], dupe_factor: int) -> list[Draw]:
    """A corpus is one file, small files that are neighbours, or an even share of a large file."""
    draws = []
    for _, group in groupby(pieces, lambda piece: piece.file):
        files, sizes = zip(*((piece.rows, piece.tokens) for piece in group), strict=True)
        for run in even_runs(np.array(sizes), MAX_CORPUS_TOKENS):
            for done in range(0, dupe_factor, _PASSES_PER_TASK):
                passes = min(_PASSES_PER_TASK, dupe_factor - done)
                draws.append(Draw(list(files[run]), passes, sum(sizes[run])))
    return draws


def even_runs(sizes: Array, wanted: int) -> list[slice]:
    """Runs of about one size, near `wanted` or below. Each has something in it."""
    offsets = offsets_from(sizes)
    count = ceil_div(int(offsets[-1]), wanted)
    cuts = np.searchsorted(offsets, np.linspace(0, offsets[-1], count + 1)).tolist()
    return [slice(start, stop) for start, stop in pairwise(cuts) if offsets[start] < offsets[stop]]


def _bucket_count(tokens: int) -> int:
    return ceil_div(tokens, max(_MIN_BUCKET_TOKENS, math.isqrt(tokens * _CHUNK_TOKENS)))


@dataclass(frozen=True)
class _Maker:
    vocabulary: Vocabulary
    max_length: int
    max_masked: int
    seed: int

    def count(self, draw: Draw, task: Task) -> tuple[int, int]:
        """The tokens and the documents. Drawing the pairs again is quicker than storing them."""
        corpus, pairs = self._draw(draw, task)
        return pairs.tokens, len(corpus.documents) - 1

    def mask(self, item: tuple[Draw, SpillFile], task: Task) -> None:
        draw, file = item
        corpus, pairs = self._draw(draw, task)
        generator = _generator(self.seed, _MASKS, task.number)
        buckets = generator.integers(file.buckets, size=len(pairs.sizes))
        order = np.argsort(buckets, kind="stable")
        bounds = offsets_from(np.bincount(buckets)).tolist()
        with task.spilling(file) as writer:
            for bucket, (start, stop) in enumerate(pairwise(bounds)):
                if start == stop:
                    continue
                own = pairs.take(order[start:stop])
                examples = masked_examples(
                    corpus, own, self.vocabulary, max_masked=self.max_masked, generator=generator
                )
                writer.add(bucket, examples)
                task.tick(own.tokens)

    def _draw(self, draw: Draw, task: Task) -> tuple[Corpus, Pairs]:
        sentences = [batch for piece in draw.pieces for batch in piece.batches()]
        corpus = _corpus(pa.concat_batches(sentences))
        generator = _generator(self.seed, _PAIRS, task.number)
        pairs = draw_pairs(
            corpus, max_length=self.max_length, passes=draw.passes, generator=generator
        )
        return corpus, pairs


def _generator(seed: int, stream: int, number: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, number)))


def _corpus(sentences: Batch) -> Corpus:
    """Blank lines were left out, so a gap in the lines' numbers starts a document."""
    files = ragged.to_numpy(sentences.column(FILE))
    lines = ragged.to_numpy(sentences.column(NUMBER))
    starts_document = np.append(True, (np.diff(files) != 0) | (np.diff(lines) != 1))
    return Corpus.of(*ragged.split_numbers(sentences.column(TOKENS)), starts_document)
