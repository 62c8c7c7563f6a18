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
    memory: options.Memory = "2GB",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Give back every sequence as Parquet, in source order."""
    with progress_bars() as progress:
        summary = mlpack.unpack(
            packed,
            output,
            column=column,
            memory=memory,
            overwrite=overwrite,
            progress=progress,
        )
    console.show(summary.to_dict(), unpack_lines(summary), as_json=as_json)
