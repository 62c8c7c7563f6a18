from __future__ import annotations

from typing import Annotated

import mlpack
from mlpack.cli import console, options
from mlpack.cli.options import option
from mlpack.cli.progress import progress_bars
from mlpack.report.text import unpack_lines


def unpack(
    packed: options.Packed,
    output: Annotated[
        str,
        option("-o", "--output", metavar="DIR", help="The folder to write."),
    ],
    column: options.Column = None,
    workers: options.Workers = None,
    memory: options.Memory = "2GB",
    spill_dir: options.SpillDir = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    files_as_is: options.FilesAsIs = False,
    as_json: options.Json = False,
) -> None:
    """Give back every sequence as Parquet, in source order. Run it again to resume."""
    with progress_bars() as progress:
        summary = mlpack.unpack(
            packed,
            output,
            column=column,
            workers=workers,
            memory=memory,
            spill_dir=spill_dir,
            scheduler=scheduler,
            overwrite=overwrite,
            files_as_is=files_as_is,
            progress=progress,
        )
    console.show(summary.to_dict(), unpack_lines(summary), as_json=as_json)
