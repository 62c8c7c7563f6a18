"""Take one `prepare` job through its stages. Each skips what an earlier try has left."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from importlib import metadata
from pathlib import Path

from mlpack._version import __version__
from mlpack.choices import Document, PrepareKind, TrainOn
from mlpack.errors import MlpackError
from mlpack.pipeline import resume
from mlpack.pipeline.cluster import ClusterError
from mlpack.pipeline.executors import Executor, Task
from mlpack.pipeline.output import OutputFolder
from mlpack.pipeline.preparing import notes
from mlpack.pipeline.preparing.cutting import Cutter, Piece, input_tasks, source_changed
from mlpack.pipeline.preparing.examples import Examples, bucket_count, plan_draws
from mlpack.pipeline.preparing.options import columns_for
from mlpack.pipeline.preparing.processes import in_processes
from mlpack.pipeline.preparing.storing import ReadUnit, Store
from mlpack.pipeline.preparing.tokenizing import BadRow, Tally, TokenizeStage, token_file
from mlpack.pipeline.receipts import load_receipt, save_receipt
from mlpack.pipeline.space import require_space
from mlpack.places import absolute_name, is_url, printable_name
from mlpack.preparation.bert_examples import Vocabulary
from mlpack.preparation.chat_template import with_stopped_clock
from mlpack.preparation.preparer import Remark
from mlpack.preparation.tokenizer import Tokenizer
from mlpack.sequences.ragged import Batch
from mlpack.sources.manifest import FileRead, TokenizerRecord
from mlpack.sources.prepared import WORK_MARK, ExampleText, PreparedManifest, PrepareOptions
from mlpack.sources.raw_source import RawSource

_LIBRARIES = ("numpy", "numba", "pyarrow", "tokenizers", "transformers", "jinja2")
_MIN_BYTES_FOR_PROCESSES = 4 << 20  # less is done before they have started
_SPILLED_BYTES_PER_TOKEN = 7  # of BERT's examples
_STORED_BYTES_PER_TOKEN = 3
_SPACE_REMEDY = "Free some, or move the work with `spill_dir`; the same command then goes on."


@dataclass(frozen=True, kw_only=True)
class PrepareJob:
    source: RawSource
    tokenizer: Tokenizer
    tokenizer_record: TokenizerRecord
    request: resume.Request[PrepareOptions]
    output: OutputFolder
    executor: Executor

    @property
    def options(self) -> PrepareOptions:
        return self.request.options

    def run(self) -> PreparedManifest:
        on_disk = [path for path in self.source.paths if not is_url(path)]
        self.executor.require_visible([*on_disk, self.output.work])
        started = resume.begin(self.output, self.request)
        spill = Path(started.spill)
        spill.mkdir(parents=True, exist_ok=True)
        self.executor.require_visible([spill])
        manifest = self._build(spill, started.seed)
        shutil.rmtree(spill, ignore_errors=True)
        self.output.publish(manifest.render())
        return manifest

    def _build(self, spill: Path, seed: int) -> PreparedManifest:
        tokenizer = with_stopped_clock(self.tokenizer, self._start_time())
        pieces = self._read(spill)
        tallies = self._tokenize(spill, pieces, tokenizer)
        read = Tally()
        for tally in tallies:
            read.add(tally)
        self._require_targets(read, spill)

        sentences = [*self.source.notes, *notes.notes_on_rows(read, self.source)]
        if tokenizer.chat_templates != self.tokenizer.chat_templates:
            sentences.append("The chat template can write today's date, which changes its tokens.")
        tokens = [tally.tokens for tally in tallies]
        read_unit: ReadUnit = partial(_piece_batches, spill, [piece.name for piece in pieces])
        if self.options.kind == PrepareKind.BERT:
            examples = self._make_examples(spill, pieces, tokens, seed)
            sentences += notes.notes_on_corpora(examples.counted("documents"))
            tokens = [sum(examples.counted("tokens")) // examples.buckets] * examples.buckets
            read_unit = examples.shuffled
        writer = Store(
            work=self.output.work,
            staged=self.output.staged,
            kind=self.options.kind,
            read_unit=read_unit,
            unit_tokens=tokens,
        )
        pending = writer.pending_tokens()
        self._require_space(self.output.staged, sum(pending.values()) * _STORED_BYTES_PER_TOKEN)
        self.executor.run("store", writer.run, pending)
        return self._manifest(writer, read, seed, sentences)

    def _start_time(self) -> datetime:
        """Of the first try. Its record also marks the folder as one that is being prepared."""
        path = self.output.work / WORK_MARK
        record = load_receipt(path) or {"started": datetime.now().isoformat()}
        save_receipt(path, record)
        return datetime.fromisoformat(record["started"])

    def _read(self, spill: Path) -> list[Piece]:
        columns, other_columns = columns_for(self.options.kind, self.options.column)
        try:
            cutter = Cutter(
                folder=spill,
                tasks=input_tasks(self.source),
                columns=columns,
                other_columns=other_columns,
                document=self.options.document or Document.LINE,
            )
            pending = cutter.pending_bytes()
            self._require_space(spill, sum(pending.values()))
            self.executor.run("read", cutter.run, pending)
            if self.source.fingerprint() != self.request.source_fingerprint:
                raise source_changed(self.source.name)
        except ClusterError:
            raise
        except MlpackError:
            # A store may only have been out of reach, so tokens from an earlier try are kept.
            if not any(spill.glob("tokens-*")):
                self._discard(spill)
            raise
        return cutter.pieces()

    def _tokenize(self, spill: Path, pieces: list[Piece], tokenizer: Tokenizer) -> list[Tally]:
        name_of = str if self.executor.shares_memory else absolute_name
        stage = TokenizeStage.set_up(
            spill,
            tokenizer=tokenizer,
            options=self.options,
            files=[(name_of(file.path), file.format) for file in self.source.files],
            pieces=[piece.name for piece in pieces],
        )
        files = [token_file(spill, piece.name) for piece in pieces]
        pending = {task: each.size for task, each in enumerate(pieces) if not files[task].is_done()}
        runner: AbstractContextManager[Task] = nullcontext(stage.run)
        if self.executor.shares_memory and sum(pending.values()) >= _MIN_BYTES_FOR_PROCESSES:
            runner = in_processes(stage, min(self.executor.workers, len(pending)))
        try:
            with runner as task:
                self.executor.run("tokenize", task, pending)
        except BadRow:
            self._discard(spill)
            raise
        return [Tally(**file.receipt()) for file in files]

    def _require_targets(self, read: Tally, spill: Path) -> None:
        if not read.tokens:
            cause, remedy = "it holds no text", "Check the path, and `column`."
        elif self.options.kind == PrepareKind.CHAT and not self._has_targets(read):
            cause = f"none of its {read.sequences:,} chats has an answer, so there are no targets"
            remedy = (
                "An answer is a turn with the role assistant and some content. "
                'To train on every token, pass `train_on="all"`.'
            )
        else:
            return
        self._discard(spill)
        raise MlpackError(cause, remedy, self.source.name)

    def _has_targets(self, read: Tally) -> bool:
        unanswered = sum(
            read.remarks.get(each, 0) for each in (Remark.NO_ANSWER, Remark.EMPTY_ANSWER)
        )
        is_answered = read.supervised_tokens > 0 and unanswered < read.sequences
        return is_answered or self.options.train_on == TrainOn.ALL

    def _make_examples(
        self, spill: Path, pieces: list[Piece], tokens: list[int], seed: int
    ) -> Examples:
        options = self.options
        assert options.max_length and options.max_masked and options.dupe_factor
        examples = Examples(
            folder=spill,
            draws=plan_draws(pieces, tokens, options.dupe_factor),
            vocabulary=Vocabulary.of(self.tokenizer),
            max_length=options.max_length,
            max_masked=options.max_masked,
            seed=seed,
        )
        self.executor.run("pair", examples.pair, examples.pending_pairs())
        examples = replace(examples, buckets=bucket_count(sum(examples.counted("tokens"))))
        pending = examples.pending_masks()
        self._require_space(spill, sum(pending.values()) * _SPILLED_BYTES_PER_TOKEN)
        self.executor.run("mask", examples.mask, pending)
        return examples

    def _manifest(
        self, writer: Store, read: Tally, seed: int, sentences: list[str]
    ) -> PreparedManifest:
        shards, stored = writer.finish()
        files = range(len(self.source.files))
        example = read.example or []
        return PreparedManifest(
            kind=self.options.kind,
            sequences=stored.sequences,
            tokens=stored.tokens,
            supervised_tokens=stored.supervised_tokens or read.supervised_tokens,
            longest=stored.longest,
            seed=seed,
            tokenizer=self.tokenizer_record,
            options=self.options,
            source=printable_name(self.source.name),
            source_fingerprint=self.request.source_fingerprint,
            files_read=tuple(
                FileRead(name=self.source.name_of(file), rows=read.rows.get(str(file), 0))
                for file in files
            ),
            passed_over=self.source.passed_over,
            remarks=dict(sorted(read.remarks.items())),
            notes=tuple(sentences),
            example=tuple(ExampleText(text=text, supervised=flag) for text, flag in example),
            versions={"mlpack": __version__}
            | {name: metadata.version(name) for name in _LIBRARIES},
            shards=tuple(shards),
        )

    def _require_space(self, folder: Path, size: int) -> None:
        require_space({folder: size}, _SPACE_REMEDY)

    def _discard(self, spill: Path) -> None:
        """Bad input leaves nothing to resume."""
        self.output.clear_work()
        shutil.rmtree(spill, ignore_errors=True)


def _piece_batches(folder: Path, names: list[str], piece: int) -> Iterator[Batch]:
    return token_file(folder, names[piece]).batches()
