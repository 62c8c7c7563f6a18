"""`prepare`: from text or chats to a folder of token ids that `pack` reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from mlpack._version import __version__
from mlpack.common.choices import Document, PrepareKind, TrainOn
from mlpack.common.errors import MlpackError
from mlpack.common.results import PrepareSummary
from mlpack.common.seeds import require_seed
from mlpack.jobs.engine.driver import run_job
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.resources import Progress, Resources
from mlpack.jobs.engine.resume import Request
from mlpack.jobs.engine.sources import open_source, output_for
from mlpack.jobs.prepare import notes
from mlpack.jobs.prepare.cutting import cut_into_pieces
from mlpack.jobs.prepare.examples import make_examples
from mlpack.jobs.prepare.loading import load_tokenizer, name_of
from mlpack.jobs.prepare.options import (
    columns_for,
    fitted_tokenizer,
    require_fitting_source,
    settle_options,
)
from mlpack.jobs.prepare.storing import Unit, store
from mlpack.jobs.prepare.tokenizing import TokenizingCounts, tokenize
from mlpack.sources import in_memory
from mlpack.sources.folders.kinds import Text
from mlpack.sources.in_memory import Table
from mlpack.sources.manifest import FileRead, TokenizerRecord, vocabulary_sha256
from mlpack.sources.options import as_names
from mlpack.sources.prepared import ExampleText, PreparedManifest, PrepareOptions
from mlpack.sources.source import Source
from mlpack.sources.stored_json import from_json
from mlpack.storage import PathLike, explaining_os_errors, is_path, printable_name, snapshot
from mlpack.text.bert.examples import Vocabulary
from mlpack.text.chat.template import with_stopped_clock
from mlpack.text.preparer import Remark
from mlpack.text.tokenizer import Tokenizer

_LIBRARIES = ("numpy", "numba", "pyarrow", "tokenizers", "transformers", "jinja2")
_UNANSWERED = (Remark.NO_ANSWER, Remark.EMPTY_ANSWER)


def prepare(
    kind: str,
    data: PathLike | Table | Sequence[Any],
    output: PathLike | None = None,
    *,
    tokenizer: PathLike | Any,
    column: str | None = None,
    split: str | None = None,
    document: str | None = None,
    train_on: str | None = None,
    chat_template: PathLike | None = None,
    ignore: Iterable[str] = (),
    allow_dropped: bool = False,
    parse_arguments: bool = False,
    max_length: int | None = None,
    max_masked: int | None = None,
    dupe_factor: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    memory: str | int = "2GB",
    spill_dir: PathLike | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    files_as_is: bool = False,
    progress: Progress | None = None,
) -> PrepareSummary:
    """Tokenize `data` into the folder `output`, as `mlpack prepare` does.

    `kind` is `"bert"`, `"chat"` or `"text"`. `data` may also be a Hugging Face `Dataset`, an Arrow
    table or a list. `tokenizer` is a name on the Hugging Face Hub, a folder, or one of
    transformers' tokenizers. Calling it again resumes an unfinished job, and only reports a
    finished one.
    """
    options = settle_options(
        kind,
        split,
        column=column,
        document=document,
        train_on=train_on,
        chat_template=chat_template,
        ignore=as_names(ignore),
        allow_dropped=allow_dropped,
        parse_arguments=parse_arguments,
        max_length=max_length,
        max_masked=max_masked,
        dupe_factor=dupe_factor,
    )
    options = replace(options, files_as_is=files_as_is)
    resources = Resources.of(
        workers=workers, memory=memory, spill_dir=spill_dir, scheduler=scheduler, progress=progress
    )
    if seed is not None:
        require_seed(seed)
    with snapshot():
        folder = output_for(data, output, "_prepared")
        with explaining_os_errors(folder):
            source = _source_of(data, options, folder, scheduler)
            require_fitting_source(source, options)
            name = name_of(tokenizer)
            loaded = fitted_tokenizer(load_tokenizer(tokenizer, chat_template), kind, name)
            record = _record_of(loaded, name)
            request = Request(
                command="prepare",
                source=source,
                options=replace(options, tokenizer=f"sha256:{record.sha256}"),
                seed=seed if kind == PrepareKind.BERT else 0,  # nothing else is random
                output=folder,
                overwrite=overwrite,
                resources=resources,
            )
            finished = run_job(request, partial(_run_stages, request, loaded, record, document))
    manifest = from_json(PreparedManifest, finished.manifest)
    return _summarise(manifest, folder, already_done=finished.was_done_before)


def _source_of(data: Any, options: PrepareOptions, output: Path, scheduler: str | None) -> Source:
    columns = columns_for(options.kind, options.column)
    if not is_path(data):
        if options.split is not None:
            raise MlpackError("`split` is for files", "Give that split of the data itself.")
        source = in_memory.source_of_rows(data, columns[0])
        return (
            in_memory.as_lines(source, columns[0]) if options.kind == PrepareKind.BERT else source
        )
    only_tables = options.kind == PrepareKind.CHAT or options.column is not None
    return open_source(
        data,
        Text(columns, only_tables),
        split=options.split,
        as_is=options.files_as_is,
        output=output,
        scheduler=scheduler,
    )


def _record_of(tokenizer: Tokenizer, name: str) -> TokenizerRecord:
    vocabulary = tokenizer.vocabulary()
    return TokenizerRecord(
        name=name,
        sha256=tokenizer.sha256(),
        vocabulary_sha256=vocabulary_sha256(vocabulary),
        vocabulary_size=max(vocabulary.values()) + 1,
        chat_template=tokenizer.chat_templates.get("default"),
    )


def _run_stages(
    request: Request, given: Tokenizer, record: TokenizerRecord, document: str | None, job: Job
) -> str:
    """`document` is as the user gave it."""
    source, options = request.source, request.options
    tokenizer = with_stopped_clock(given, job.started)

    unit = Document.LINE if options.kind == PrepareKind.BERT else document
    end_token = tokenizer.special_tokens.get("eos_token")
    pieces = cut_into_pieces(job, source, options, document=unit, end_token=end_token)
    source.require_unchanged()
    tokenized, read = tokenize(job, source, options, tokenizer, pieces)
    _require_targets(read, options, source.name)
    sentences = [*source.notes, *notes.notes_on_rows(read, source)]
    if tokenizer.chat_templates != given.chat_templates:
        sentences.append("The chat template can write today's date, which changes its tokens.")

    units: list[Unit] = [piece.rows.batches for piece in tokenized]
    tokens = [piece.tokens for piece in tokenized]
    if options.kind == PrepareKind.BERT:
        examples = make_examples(job, tokenized, Vocabulary.of(tokenizer), options, source.name)
        units = [partial(examples.shuffled, bucket) for bucket in range(examples.buckets)]
        tokens = [examples.tokens // examples.buckets] * examples.buckets
    shards, stored = store(job, options.kind, units, tokens)

    manifest = PreparedManifest(
        kind=options.kind,
        sequences=stored.sequences,
        tokens=stored.tokens,
        supervised_tokens=stored.supervised_tokens or read.supervised_tokens,
        longest=stored.longest,
        seed=job.seed,
        tokenizer=record,
        options=options,
        source=printable_name(source.name),
        source_fingerprint=request.source_fingerprint,
        files_read=tuple(
            FileRead(name=source.name_of(file.path), rows=read.rows.get(str(number), 0))
            for number, file in enumerate(source.files)
        ),
        passed_over=source.passed_over,
        other_columns=tuple(read.other_columns),
        remarks=dict(sorted(read.remarks.items())),
        notes=tuple(sentences),
        example=tuple(ExampleText(text=text, supervised=flag) for text, flag in read.example or []),
        versions={"mlpack": __version__} | {name: metadata.version(name) for name in _LIBRARIES},
        shards=tuple(shards),
    )
    return manifest.render()


def _require_targets(read: TokenizingCounts, options: PrepareOptions, name: str) -> None:
    if not read.tokens:
        raise MlpackError("it holds no text", "Check the path, and `column`.", name)
    unanswered = sum(read.remarks.get(remark, 0) for remark in _UNANSWERED)
    is_answered = read.supervised_tokens > 0 and unanswered < read.sequences
    if options.kind == PrepareKind.CHAT and not is_answered and options.train_on != TrainOn.ALL:
        cause = f"none of its {read.sequences:,} chats has an answer, so there are no targets"
        remedy = (
            "An answer is a turn with the role assistant and some content. "
            'To train on every token, pass `train_on="all"`.'
        )
        raise MlpackError(cause, remedy, name)


def _summarise(manifest: PreparedManifest, output: Path, *, already_done: bool) -> PrepareSummary:
    return PrepareSummary(
        kind=manifest.kind,
        sequences=manifest.sequences,
        tokens=manifest.tokens,
        supervised_tokens=manifest.supervised_tokens,
        longest=manifest.longest,
        without_answer=sum(manifest.remarks.get(remark, 0) for remark in _UNANSWERED),
        dropped_empty=manifest.remarks.get(Remark.EMPTY, 0),
        seed=manifest.seed if manifest.kind == PrepareKind.BERT else None,
        tokenizer=asdict(manifest.tokenizer),
        example=[asdict(stretch) for stretch in manifest.example],
        files_read=[asdict(file) for file in manifest.files_read],
        passed_over=list(manifest.passed_over),
        notes=list(manifest.notes),
        output=str(output),
        already_done=already_done,
        other_columns=list(manifest.other_columns),
    )
