"""`prepare`: from text or chats to a folder of token ids that `pack` reads."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path

from mlpack.choices import PrepareKind
from mlpack.files import PathLike, explaining_os_errors
from mlpack.pipeline import resume
from mlpack.pipeline.cluster import open_executor
from mlpack.pipeline.executors import Progress
from mlpack.pipeline.preparing.job import PrepareJob
from mlpack.pipeline.preparing.loading import load_tokenizer
from mlpack.pipeline.preparing.options import (
    columns_for,
    fitted_tokenizer,
    require_fitting_source,
    settle_options,
)
from mlpack.pipeline.resources import parse_memory
from mlpack.pipeline.upload import open_output
from mlpack.places import local_path, locate, printable_name
from mlpack.preparation.preparer import Remark
from mlpack.results import PrepareSummary
from mlpack.seeds import require_seed
from mlpack.sources.manifest import MANIFEST, TokenizerRecord, vocabulary_sha256
from mlpack.sources.prepared import PreparedManifest
from mlpack.sources.raw_source import find_raw_source


def prepare(
    kind: str,
    data: PathLike,
    output: PathLike,
    *,
    tokenizer: PathLike,
    column: str | None = None,
    split: str | None = None,
    document: str | None = None,
    train_on: str | None = None,
    chat_template: PathLike | None = None,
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
    progress: Progress | None = None,
) -> PrepareSummary:
    """Tokenize `data` into the folder `output`, as `mlpack prepare` does.

    `kind` is `"bert"`, `"chat"` or `"text"`. `tokenizer` is a name on the Hugging Face Hub, or a
    folder. Calling it again resumes an unfinished job, and only reports a finished one.
    """
    options = settle_options(
        kind,
        split,
        column=column,
        document=document,
        train_on=train_on,
        chat_template=chat_template,
        allow_dropped=allow_dropped,
        parse_arguments=parse_arguments,
        max_length=max_length,
        max_masked=max_masked,
        dupe_factor=dupe_factor,
    )
    memory_bytes = parse_memory(memory)
    if seed is not None:
        require_seed(seed)
    folder = locate(output)
    scratch = local_path(spill_dir, "`spill_dir`") if spill_dir else None

    with explaining_os_errors(folder, data):
        source = find_raw_source(
            data,
            split=split,
            exclude=folder,
            columns=columns_for(kind, column)[0],
            only_tables=kind == PrepareKind.CHAT or column is not None,
        )
        require_fitting_source(source, options)
        name = printable_name(tokenizer)
        loaded = fitted_tokenizer(load_tokenizer(tokenizer, chat_template), kind, name)
        record = TokenizerRecord(
            name=name,
            sha256=loaded.sha256(),
            vocabulary_sha256=vocabulary_sha256(loaded.vocabulary()),
            vocabulary_size=max(loaded.vocabulary().values()) + 1,
            chat_template=loaded.chat_templates["default"] if kind == PrepareKind.CHAT else None,
        )
        request = resume.Request(
            options=replace(options, tokenizer=f"sha256:{record.sha256}"),
            seed=seed if kind == PrepareKind.BERT else 0,  # nothing else is random
            source_fingerprint=source.fingerprint(),
            overwrite=overwrite,
            spill_dir=scratch,
        )
        with open_output(
            folder, MANIFEST, inputs=source.paths, scratch=scratch, progress=progress
        ) as target:
            manifest = resume.finished_manifest(target, request, PreparedManifest)
            already_done = manifest is not None
            if manifest is None:
                with open_executor(scheduler, workers, memory_bytes, progress) as executor:
                    job = PrepareJob(
                        source=source,
                        tokenizer=loaded,
                        tokenizer_record=record,
                        request=request,
                        output=target,
                        executor=executor,
                    )
                    manifest = job.run()
    return _summarise(manifest, folder, already_done=already_done)


def _summarise(manifest: PreparedManifest, output: Path, *, already_done: bool) -> PrepareSummary:
    unanswered = (Remark.NO_ANSWER, Remark.EMPTY_ANSWER)
    return PrepareSummary(
        kind=manifest.kind,
        sequences=manifest.sequences,
        tokens=manifest.tokens,
        supervised_tokens=manifest.supervised_tokens,
        longest=manifest.longest,
        without_answer=sum(manifest.remarks.get(remark, 0) for remark in unanswered),
        dropped_empty=manifest.remarks.get(Remark.EMPTY, 0),
        seed=manifest.seed if manifest.kind == PrepareKind.BERT else None,
        tokenizer=asdict(manifest.tokenizer),
        example=[asdict(stretch) for stretch in manifest.example],
        files_read=[asdict(file) for file in manifest.files_read],
        passed_over=list(manifest.passed_over),
        notes=list(manifest.notes),
        output=str(output),
        already_done=already_done,
    )
