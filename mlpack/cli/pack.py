from __future__ import annotations

from pathlib import Path
from typing import Annotated

import mlpack
from mlpack.cli import console
from mlpack.cli.console import option
from mlpack.report.text import pack_lines


def pack(
    data: console.Data,
    output: Annotated[
        Path | None, option("-o", "--output", metavar="DIR", help="Default: <name>_packed.")
    ] = None,
    algorithm: Annotated[
        str | None,
        option(
            "--algo",
            metavar="nnlshp|optimal|first-fit|lpfhp|spfhp",
            help="Default: nnlshp for BERT data, else optimal.",
        ),
    ] = None,
    max_length: console.MaxLength = None,
    max_per_pack: console.MaxPerPack = None,
    too_long: console.TooLong = "error",
    drop_empty: console.DropEmpty = False,
    seed: console.Seed = None,
    effort: console.Effort = 1,
    format: Annotated[
        str, option(metavar="parquet|nvidia|graphcore|habana", help="Default: parquet.")
    ] = "parquet",
    shards: Annotated[
        int | None, option(help="Files to write. Default: by the format and the size.")
    ] = None,
    split: console.Split = None,
    column: console.Column = None,
    per_token: Annotated[
        list[str] | None, option(metavar="NAME", help="Insist that this column is per token.")
    ] = None,
    per_sequence: Annotated[
        list[str] | None, option(metavar="NAME", help="Keep this list column per sequence.")
    ] = None,
    workers: Annotated[
        int | None, option(help="Default: the usable cores, capped to fit --memory.")
    ] = None,
    memory: console.Memory = "2GB",
    spill_dir: Annotated[
        Path | None, option(metavar="DIR", help="For temporary files. Default: in the output.")
    ] = None,
    scheduler: Annotated[
        str | None, option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Pack sequences into full rows. Run it again to resume."""
    with console.progress_bars() as progress:
        summary = mlpack.pack(
            data,
            output,
            algorithm=algorithm,
            max_length=max_length,
            max_per_pack=max_per_pack,
            too_long=too_long,
            drop_empty=drop_empty,
            seed=seed,
            effort=effort,
            format=format,
            shards=shards,
            split=split,
            column=column,
            per_token=per_token or (),
            per_sequence=per_sequence or (),
            workers=workers,
            memory=memory,
            spill_dir=spill_dir,
            scheduler=scheduler,
            overwrite=overwrite,
            progress=progress,
        )
    console.show(summary.to_dict(), pack_lines(summary), as_json)
