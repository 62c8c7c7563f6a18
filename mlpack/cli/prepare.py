from __future__ import annotations

from typing import Annotated

import typer

import mlpack
from mlpack.cli import console, options
from mlpack.cli.options import chosen, option
from mlpack.cli.progress import progress_bars
from mlpack.common.choices import Document, PrepareKind, TrainOn
from mlpack.report.prepared import prepare_lines


def prepare(
    kind: Annotated[
        PrepareKind,
        typer.Argument(
            metavar="KIND", help="bert: MLPerf's examples. chat: for fine-tuning. text: documents."
        ),
    ],
    data: Annotated[str, typer.Argument(metavar="DATA", help="A file, folder, glob or URL.")],
    tokenizer: Annotated[
        str,
        option(metavar="NAME", help="A name on the Hugging Face Hub, or a folder."),
    ],
    output: Annotated[
        str | None,
        option("-o", "--output", metavar="DIR", help="Default: <name>_prepared."),
    ] = None,
    column: Annotated[
        str | None,
        option(metavar="NAME", help="text: the column to read. Default: text. chat: of messages."),
    ] = None,
    split: options.Split = None,
    document: Annotated[
        Document | None,
        option(help="text, bert: what a document is in plain text. Default: paragraph."),
    ] = None,
    train_on: Annotated[
        TrainOn | None,
        option(help="chat: every answer, the last, or all tokens. Default: assistant."),
    ] = None,
    chat_template: Annotated[
        str | None,
        option(metavar="FILE", help="chat: a Jinja file. Default: the tokenizer's own."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        option(metavar="NAME", help="chat: go without this column, key or part. May be repeated."),
    ] = None,
    allow_dropped: Annotated[
        bool,
        option("--allow-dropped", help="chat: let the template leave out any part."),
    ] = False,
    parse_arguments: Annotated[
        bool,
        option("--parse-arguments", help="chat: never give the template tool arguments as text."),
    ] = False,
    max_length: Annotated[
        int | None,
        option(help="bert: tokens in an example, at most. Default: 512."),
    ] = None,
    max_masked: Annotated[
        int | None,
        option(help="bert: masked tokens in an example, at most. Default: 76."),
    ] = None,
    dupe_factor: Annotated[
        int | None,
        option(help="bert: passes over the text. Default: 10."),
    ] = None,
    seed: options.Seed = None,
    workers: options.Workers = None,
    memory: options.Memory = "2GB",
    spill_dir: options.SpillDir = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    files_as_is: options.FilesAsIs = False,
    as_json: options.Json = False,
) -> None:
    """Tokenize text or chats for `pack`. Run it again to resume."""
    with progress_bars() as progress:
        summary = mlpack.prepare(
            str(kind),
            data,
            output,
            tokenizer=tokenizer,
            column=column,
            split=split,
            document=chosen(document),
            train_on=chosen(train_on),
            chat_template=chat_template,
            ignore=ignore or (),
            allow_dropped=allow_dropped,
            parse_arguments=parse_arguments,
            max_length=max_length,
            max_masked=max_masked,
            dupe_factor=dupe_factor,
            seed=seed,
            workers=workers,
            memory=memory,
            spill_dir=spill_dir,
            scheduler=scheduler,
            overwrite=overwrite,
            files_as_is=files_as_is,
            progress=progress,
        )
    console.show(summary.to_dict(), prepare_lines(summary), as_json=as_json)
