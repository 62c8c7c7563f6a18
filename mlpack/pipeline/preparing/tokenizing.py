"""The second stage: one task for each piece, from rows as they were written to token ids."""

from __future__ import annotations

import threading
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from mlpack.choices import PrepareKind, TrainOn
from mlpack.errors import MlpackError
from mlpack.files import sha256
from mlpack.formats import raw_rows
from mlpack.formats.raw_rows import RawFormat
from mlpack.pipeline.executors import Tick
from mlpack.pipeline.preparing.cutting import CONTENT, FILE, NUMBER, piece_file
from mlpack.pipeline.preparing.work import WorkFile
from mlpack.pipeline.receipts import damaged_work, require_receipt, save_receipt
from mlpack.preparation.chats import ChatPreparer
from mlpack.preparation.documents import DocumentPreparer
from mlpack.preparation.preparer import Draft, Example, Preparer, Remark
from mlpack.preparation.sentences import SentencePreparer
from mlpack.preparation.tokenizer import Tokenizer
from mlpack.sequences import ragged
from mlpack.sequences.layout import TOKENS
from mlpack.sequences.ragged import Batch
from mlpack.sources.prepared import PrepareOptions
from mlpack.sources.stored_json import from_json, to_json

_TOKENIZER = "tokenizer.json"
_PLAN = "tokenize.json"
_LOADING = threading.Lock()  # so that threads share one tokenizer


class BadRow(MlpackError):
    """Running the job again cannot help."""


@dataclass(kw_only=True)
class Tally:
    """Of some pieces. Files are named by their numbers, as text, which suits JSON's keys."""

    sequences: int = 0
    tokens: int = 0
    supervised_tokens: int = 0
    longest: int = 0
    rows: dict[str, int] = field(default_factory=dict)  # by file
    remarks: dict[str, int] = field(default_factory=dict)
    first_remarked: dict[str, list[int]] = field(default_factory=dict)  # a file and a row's number
    example: Example | None = None

    def add(self, other: Tally) -> None:
        self.sequences += other.sequences
        self.tokens += other.tokens
        self.supervised_tokens += other.supervised_tokens
        self.longest = max(self.longest, other.longest)
        for own, more in ((self.rows, other.rows), (self.remarks, other.remarks)):
            for key, count in more.items():
                own[key] = own.get(key, 0) + count
        self.first_remarked = other.first_remarked | self.first_remarked
        self.example = self.example or other.example

    def count_row(self, file: int, number: int, remarks: set[Remark]) -> None:
        self.rows[str(file)] = self.rows.get(str(file), 0) + 1
        for remark in remarks:
            self.remarks[remark] = self.remarks.get(remark, 0) + 1
            self.first_remarked.setdefault(remark, [file, number])


def token_file(folder: Path, name: str) -> WorkFile:
    return WorkFile(folder, f"tokens-{name}")


@dataclass(frozen=True)
class TokenizeStage:
    """All else that a task needs is in the folder, so it is cheap to hand to another process."""

    folder: Path
    key: str  # tells this job from an earlier one in the same folder

    @classmethod
    def set_up(
        cls,
        folder: Path,
        *,
        tokenizer: Tokenizer,
        options: PrepareOptions,
        files: list[tuple[str, RawFormat]],
        pieces: list[str],
    ) -> TokenizeStage:
        (folder / _TOKENIZER).write_bytes(tokenizer.to_json())
        plan = {
            "tokenizer": sha256(folder / _TOKENIZER),
            "options": to_json(options),
            "files": files,
            "pieces": pieces,
        }
        save_receipt(folder / _PLAN, plan)
        return cls(folder, sha256(folder / _PLAN))

    def run(self, task: int, tick: Tick) -> None:
        with _LOADING:
            worker = _worker(self)
        worker.tokenize(task, tick)


class _Worker:
    def __init__(self, folder: Path) -> None:
        plan = require_receipt(folder / _PLAN)
        if sha256(folder / _TOKENIZER) != plan["tokenizer"]:
            raise damaged_work(folder / _TOKENIZER)
        options = from_json(PrepareOptions, plan["options"])
        self._folder = folder
        self._files = [(path, RawFormat(kind)) for path, kind in plan["files"]]
        self._pieces = plan["pieces"]
        self._keeps_places = options.kind == PrepareKind.BERT  # they show where documents start
        self._preparer = _preparer(Tokenizer.from_json((folder / _TOKENIZER).read_bytes()), options)

    def tokenize(self, task: int, tick: Tick) -> None:
        tally = Tally()
        target = token_file(self._folder, self._pieces[task])
        with target.writer() as writer:
            for rows in piece_file(self._folder, self._pieces[task]).batches():
                if drafts := self._drafts(rows, tally):
                    writer.add(0, self._encode(drafts, rows, tally))
                tick(rows.nbytes)
        target.save_receipt(asdict(tally))

    def _drafts(self, rows: Batch, tally: Tally) -> list[Draft]:
        drafts = []
        columns = (rows.column(name).to_pylist() for name in (FILE, NUMBER, CONTENT))
        for file, number, content in zip(*columns, strict=True):
            path, kind = self._files[file]
            try:
                own = [self._draft(row) for row in raw_rows.parse(content, kind)]
            except MlpackError as error:
                place = raw_rows.place_of(path, kind, number)
                raise BadRow(error.cause, error.remedy, path, place) from None
            for draft in own:
                tally.count_row(file, number, draft.remarks)
            drafts += [draft for draft in own if Remark.EMPTY not in draft.remarks]
        return drafts

    def _draft(self, row: Any) -> Draft:
        draft = self._preparer.draft(row)
        try:
            draft.text.encode()
        except UnicodeEncodeError:
            cause = "the text holds half of a surrogate pair, which is no character"
            raise MlpackError(cause, "Remove that escape.") from None
        return draft

    def _encode(self, drafts: list[Draft], rows: Batch, tally: Tally) -> Batch:
        encoded = self._preparer.encode(drafts)
        lengths = ragged.sizes(encoded.batch.column(TOKENS))
        tally.add(
            Tally(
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
def _worker(stage: TokenizeStage) -> _Worker:
    return _Worker(stage.folder)


def _preparer(tokenizer: Tokenizer, options: PrepareOptions) -> Preparer:
    if options.kind == PrepareKind.BERT:
        return SentencePreparer(tokenizer)
    if options.kind == PrepareKind.TEXT:
        return DocumentPreparer(tokenizer, options.column)
    return ChatPreparer(
        tokenizer,
        column=options.column,
        train_on=options.train_on or TrainOn.ASSISTANT,
        allow_dropped=options.allow_dropped,
        parse_arguments=options.parse_arguments,
    )
