from __future__ import annotations

from typing import Annotated

import mlpack
from mlpack.cli import console, options
from mlpack.cli.options import chosen, option
from mlpack.cli.progress import progress_bars
from mlpack.common.choices import AlgorithmName, FormatName, TooLong
from mlpack.report.text import pack_lines


def pack(
    data: options.Data,
    output: Annotated[
        str | None,
        option("-o", "--output", metavar="DIR", help="Default: <name>_packed."),
    ] = None,
    algorithm: Annotated[
        AlgorithmName | None,
        option("--algo", help="Default: nnlshp for BERT data, else optimal."),
    ] = None,
    max_length: options.MaxLength = None,
    max_per_pack: options.MaxPerPack = None,
    too_long: options.TooLong = TooLong.ERROR,
    drop_empty: options.DropEmpty = False,
    drop_untrained: options.DropUntrained = False,
    seed: options.Seed = None,
    effort: options.Effort = 1,
    multiple_of: options.MultipleOf = 1,
    format: Annotated[
        FormatName,
        option(help="Default: parquet."),
    ] = FormatName.PARQUET,
    shards: Annotated[
        int | None,
        option(help="Files to write. Default: by the format and the size."),
    ] = None,
    split: options.Split = None,
    column: options.Column = None,
    whole_documents: options.WholeDocuments = False,
    per_token: options.PerToken = None,
    per_sequence: options.PerSequence = None,
    not_packed: options.NotPacked = False,
    pad_token: options.PadToken = None,
    padding_as_is: options.PaddingAsIs = False,
    workers: options.Workers = None,
    memory: options.Memory = "2GB",
    spill_dir: options.SpillDir = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    files_as_is: options.FilesAsIs = False,
    as_json: options.Json = False,
) -> None:
    """Pack sequences into full rows. Run it again to resume."""
    with progress_bars() as progress:
        summary = mlpack.pack(
            data,
            output,
            algorithm=chosen(algorithm),
            max_length=max_length,
            max_per_pack=max_per_pack,
            too_long=str(too_long),
            drop_empty=drop_empty,
            drop_untrained=drop_untrained,
            seed=seed,
            effort=effort,
            multiple_of=multiple_of,
            format=str(format),
            shards=shards,
            split=split,
            column=column,
            whole_documents=whole_documents,
            per_token=per_token or (),
            per_sequence=per_sequence or (),
            not_packed=not_packed,
            pad_token=pad_token,
            padding_as_is=padding_as_is,
            workers=workers,
            memory=memory,
            spill_dir=spill_dir,
            scheduler=scheduler,
            overwrite=overwrite,
            files_as_is=files_as_is,
            progress=progress,
        )
    console.show(summary.to_dict(), pack_lines(summary), as_json=as_json)
