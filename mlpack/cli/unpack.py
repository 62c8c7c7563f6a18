from __future__ import annotations

from pathlib import Path
from typing import Annotated

import mlpack
from mlpack.cli import console
from mlpack.report.text import unpack_lines


def unpack(
    packed: console.Packed,
    output: Annotated[
        Path, console.option("-o", "--output", metavar="DIR", help="The folder to write.")
    ],
    column: console.Column = None,
    memory: console.Memory = "2GB",
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Give back every sequence as Parquet, in source order."""
    with console.progress_bars() as progress:
        summary = mlpack.unpack(
            packed, output, column=column, memory=memory, overwrite=overwrite, progress=progress
        )
    console.show(summary.to_dict(), unpack_lines(summary), as_json)
