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

from mlpack.common.arrays import Array, ceil_div, offsets_from
from mlpack.common.choices import Document
from mlpack.common.errors import MlpackError
from mlpack.formats.text_files.plain_text import MANY_LINES
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.spill_file import SpillFile
from mlpack.jobs.engine.stage import Stage, Task
from mlpack.jobs.prepare.cutting import FILE, NUMBER
from mlpack.jobs.prepare.tokenizing import Tokenized
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import TOKENS
from mlpack.sequences.ragged import Batch
from mlpack.sources.prepared import PrepareOptions
from mlpack.text.bert.examples import Corpus, Pairs, Vocabulary, draw_pairs, masked_examples

MAX_CORPUS_TOKENS = 1 << 22  # about 20 MB of text; each of MLPerf's 500 files has about 26 MB
_MAX_LONE_SHARE = 0.5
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
    job: Job, pieces: list[Tokenized], vocabulary: Vocabulary, options: PrepareOptions, name: str
) -> Examples:
    assert options.max_length and options.max_masked and options.dupe_factor
    draws = _plan_draws(pieces, options.dupe_factor)
    maker = _Maker(
        vocabulary,
        options.max_length,
        options.max_masked,
        job.seed,
        by_file=options.document == Document.FILE,
    )
    sizes = [draw.tokens for draw in draws]
    counts = job.run(Stage(name="pair", run=maker.count, items=draws, weights=sizes))
    tokens = [count["tokens"] for count in counts]
    if options.document is None:
        _require_documents(counts, name)

    folder = job.spill_folder("examples")
    job.require_space({folder: sum(tokens) * _SPILLED_BYTES_PER_TOKEN})
    buckets = _bucket_count(sum(tokens))
    files = [SpillFile(folder / f"{task}.spill", buckets) for task in range(len(draws))]
    job.run(
        Stage(
            name="mask", run=maker.mask, items=list(zip(draws, files, strict=True)), weights=tokens
        )
    )
    return Examples(files, job.seed, sum(tokens))


def _require_documents(counts: list[dict[str, int]], name: str) -> None:
    """A pair's second half is the next sentences or another document's, so both must exist."""
    documents, sentences, lone = (
        sum(each[key] for each in counts) for key in ("documents", "sentences", "lone")
    )
    if documents >= MANY_LINES and lone > _MAX_LONE_SHARE * documents:
        cause = f"{lone / documents:.0%} of its documents have one line, so their pairs are random"
        remedy = (
            "Give one sentence per line, with blank lines only between documents. If each file is "
            'one, pass `document="file"`; to keep them as they are, `document="paragraph"`.'
        )
        raise MlpackError(cause, remedy, name)
    if documents == len(counts) and sentences >= MANY_LINES * documents:
        cause = "no blank line parts its documents, so a random sentence comes from the same one"
        remedy = 'Put a blank line between documents. If it is one, pass `document="file"`.'
        raise MlpackError(cause, remedy, name)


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
    by_file: bool  # whether a document is a file, whatever its blank lines

    def count(self, draw: Draw, task: Task) -> dict[str, int]:
        """Drawing the pairs again is quicker than storing them."""
        corpus, pairs = self._draw(draw, task)
        sentences = np.diff(corpus.documents)
        return {
            "tokens": pairs.tokens,
            "documents": len(sentences),
            "sentences": int(sentences.sum()),
            "lone": int(np.count_nonzero(sentences == 1)),
        }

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
        corpus = _corpus(pa.concat_batches(sentences), by_file=self.by_file)
        generator = _generator(self.seed, _PAIRS, task.number)
        pairs = draw_pairs(
            corpus, max_length=self.max_length, passes=draw.passes, generator=generator
        )
        return corpus, pairs


def _generator(seed: int, stream: int, number: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, number)))


def _corpus(sentences: Batch, *, by_file: bool) -> Corpus:
    """Blank lines were left out, so a gap in the lines' numbers starts a document."""
    files = ragged.to_numpy(sentences.column(FILE))
    lines = ragged.to_numpy(sentences.column(NUMBER))
    follows_a_blank = (np.diff(lines) != 1) & (not by_file)
    starts_document = np.append(True, (np.diff(files) != 0) | follows_a_blank)
    return Corpus.of(*ragged.split_numbers(sentences.column(TOKENS)), starts_document)
