"""The second stage: one task for each piece, from rows as they were written to token ids."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlpack.common.choices import PrepareKind, TrainOn
from mlpack.common.errors import MlpackError
from mlpack.formats.text_files import raw_rows
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.receipts import DamagedWork
from mlpack.jobs.engine.spill_file import SpillFile
from mlpack.jobs.engine.stage import RunsOn, Stage, Task
from mlpack.jobs.prepare.cutting import CONTENT, FILE, NUMBER, Piece
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import TOKENS
from mlpack.sequences.ragged import Batch
from mlpack.sources.prepared import PrepareOptions
from mlpack.sources.source import Source
from mlpack.sources.stored_json import from_json, to_json
from mlpack.text.bert.sentences import SentencePreparer
from mlpack.text.chat.preparer import ChatPreparer
from mlpack.text.documents import DocumentPreparer
from mlpack.text.preparer import Draft, Drafted, Example, Preparer
from mlpack.text.tokenizer import Tokenizer

_MIN_BYTES_FOR_PROCESSES = 4 << 20  # less is done before they have started
_MAX_COLUMNS_LISTED = 100
_LOADING = threading.Lock()  # so that threads share one tokenizer


@dataclass(kw_only=True)
class TokenizingCounts:
    """Of some pieces. Files are named by their numbers, as text, which suits JSON's keys."""

    sequences: int = 0
    tokens: int = 0
    supervised_tokens: int = 0
    longest: int = 0
    rows: dict[str, int] = field(default_factory=dict)  # by file
    remarks: dict[str, int] = field(default_factory=dict)
    first_remarked: dict[str, list[int]] = field(default_factory=dict)  # a file and a row's number
    other_columns: list[str] = field(default_factory=list)
    example: Example | None = None

    def add(self, other: TokenizingCounts) -> None:
        self.sequences += other.sequences
        self.tokens += other.tokens
        self.supervised_tokens += other.supervised_tokens
        self.longest = max(self.longest, other.longest)
        for own, more in ((self.rows, other.rows), (self.remarks, other.remarks)):
            for key, count in more.items():
                own[key] = own.get(key, 0) + count
        self.first_remarked = other.first_remarked | self.first_remarked
        self.example = self.example or other.example
        self._note_columns(other.other_columns)

    def _note_columns(self, names: Sequence[str]) -> None:
        if names and len(self.other_columns) < _MAX_COLUMNS_LISTED:
            self.other_columns = list(dict.fromkeys([*self.other_columns, *names]))

    def count_row(self, file: int, number: int, drafted: Drafted) -> None:
        self.rows[str(file)] = self.rows.get(str(file), 0) + 1
        self._note_columns(drafted.other_columns)
        for remark in drafted.remarks:
            self.remarks[remark] = self.remarks.get(remark, 0) + 1
            self.first_remarked.setdefault(remark, [file, number])


class Tokenized(NamedTuple):
    """Of one piece."""

    rows: SpillFile
    tokens: int
    file: int  # as the piece's


def tokenize(
    job: Job, source: Source, options: PrepareOptions, tokenizer: Tokenizer, pieces: list[Piece]
) -> tuple[list[Tokenized], TokenizingCounts]:
    # A tokenizer has megabytes, so it reaches each worker once, through a file.
    setup = {
        "tokenizer": vars(tokenizer),
        "options": to_json(options),
        "files": [(str(file.path), file.container.name) for file in source.files],
    }
    content = json.dumps(setup).encode()
    path = job.work.folder / "tokenizer.json"
    path.write_bytes(content)

    folder = job.spill_folder("tokens")
    targets = [SpillFile(folder / piece.rows.path.name) for piece in pieces]
    sizes = [piece.size for piece in pieces]
    stage = Stage(
        name="tokenize",
        run=partial(_run, path, hashlib.sha256(content).digest()),
        items=[(piece.rows, target) for piece, target in zip(pieces, targets, strict=True)],
        weights=sizes,
        # Parsing rows and rendering templates hold Python's lock.
        runs_on=RunsOn.PROCESSES if sum(sizes) >= _MIN_BYTES_FOR_PROCESSES else RunsOn.WORKERS,
    )
    tokens = []
    total = TokenizingCounts()
    for piece, target, result in zip(pieces, targets, job.run(stage), strict=True):
        tokens.append(Tokenized(target, result["tokens"], piece.file))
        total.add(TokenizingCounts(**result))
    return tokens, total


def _run(
    setup: Path, checksum: bytes, files: tuple[SpillFile, SpillFile], task: Task
) -> dict[str, Any]:
    with _LOADING:
        worker = _worker(setup, checksum)
    return asdict(worker.tokenize(*files, task))


class _Worker:
    def __init__(self, setup: dict[str, Any]) -> None:
        options = from_json(PrepareOptions, setup["options"])
        self._files = setup["files"]
        self._keeps_places = options.kind == PrepareKind.BERT  # they show where documents start
        self._preparer = _preparer(Tokenizer(**setup["tokenizer"]), options)

    def tokenize(self, piece: SpillFile, target: SpillFile, task: Task) -> TokenizingCounts:
        tally = TokenizingCounts()
        with task.spilling(target) as writer:
            for rows in piece.batches():
                if drafts := self._drafts(rows, tally):
                    writer.add(0, self._encode(drafts, rows, tally))
                task.tick(rows.nbytes)
        return tally

    def _drafts(self, rows: Batch, tally: TokenizingCounts) -> list[Draft]:
        drafts = []
        columns = (rows.column(name).to_pylist() for name in (FILE, NUMBER, CONTENT))
        for file, number, content in zip(*columns, strict=True):
            path, kind = self._files[file]
            try:
                own = [self._draft(row) for row in raw_rows.parse(content, kind)]
            except MlpackError as error:
                place = raw_rows.place_of(path, kind, number)
                raise MlpackError(error.cause, error.remedy, path, place) from None
            for drafted in own:
                tally.count_row(file, number, drafted)
                drafts += drafted.drafts
        return drafts

    def _draft(self, row: Any) -> Drafted:
        drafted = self._preparer.draft(row)
        try:
            for draft in drafted.drafts:
                draft.text.encode()
        except UnicodeEncodeError:
            cause = "the text holds half of a surrogate pair, or bytes that are not UTF-8"
            raise MlpackError(cause, "Remove them.") from None
        return drafted

    def _encode(self, drafts: list[Draft], rows: Batch, tally: TokenizingCounts) -> Batch:
        encoded = self._preparer.encode(drafts)
        lengths = ragged.sizes(encoded.batch.column(TOKENS))
        tally.add(
            TokenizingCounts(
                sequences=len(lengths),
                tokens=int(np.sum(lengths)),
                supervised_tokens=encoded.supervised_tokens,
                longest=int(np.max(lengths)),
                example=encoded.example,
            )
        )
        if not self._keeps_places:
            return encoded.batch
        places = {name: rows.column(name) for name in (FILE, NUMBER)}
        return ragged.batch_of(ragged.columns_of(encoded.batch) | places)


@lru_cache(maxsize=1)
def _worker(setup: Path, checksum: bytes) -> _Worker:
    content = setup.read_bytes()
    if hashlib.sha256(content).digest() != checksum:
        raise DamagedWork.at(setup)
    return _Worker(json.loads(content))


def _preparer(tokenizer: Tokenizer, options: PrepareOptions) -> Preparer:
    if options.kind == PrepareKind.BERT:
        return SentencePreparer(tokenizer)
    if options.kind == PrepareKind.TEXT:
        return DocumentPreparer(tokenizer, options.column)
    return ChatPreparer(
        tokenizer,
        column=options.column,
        train_on=options.train_on or TrainOn.ASSISTANT,
        ignore=options.ignore,
        allow_dropped=options.allow_dropped,
        parse_arguments=options.parse_arguments,
    )
