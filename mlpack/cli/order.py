from __future__ import annotations

from typing import Annotated

import typer

import mlpack
from mlpack.cli import console, options
from mlpack.cli.options import option
from mlpack.common.choices import WeightsOf
from mlpack.report.text import order_lines


def order(
    packed: Annotated[
        list[str],
        typer.Argument(metavar="PACKED...", help="Packed data. Several sets are blended."),
    ],
    ranks: Annotated[int, option(help="Data-parallel ranks.")],
    packs_per_rank: Annotated[int, option(help="Packs that a rank takes in one optimizer step.")],
    output: Annotated[
        str,
        option("-o", "--output", metavar="TRACE", help="A .parquet, .csv or .jsonl file."),
    ],
    seed: options.Seed = None,
    epochs: Annotated[int | None, option(help="Default: 1, or as many as --steps needs.")] = None,
    steps: Annotated[int | None, option(help="Stop after this many steps.")] = None,
    weights: options.Weights = None,
    weights_of: options.WeightsOfWhat = WeightsOf.PACKS,
    balance: Annotated[
        bool,
        option("--balance", help="Deal each step's packs to the ranks by their cost."),
    ] = False,
    overwrite: Annotated[
        bool,
        option("--overwrite", help="Replace a file that is not a planned order."),
    ] = False,
    files_as_is: options.FilesAsIs = False,
    as_json: options.Json = False,
) -> None:
    """Write a fresh random order for one run, as a planned trace."""
    summary = mlpack.write_order(
        packed,
        output,
        ranks=ranks,
        packs_per_rank=packs_per_rank,
        seed=seed,
        epochs=epochs,
        steps=steps,
        overwrite=overwrite,
        weights=options.numbers(weights),
        weights_of=weights_of.value,
        balance=balance,
        files_as_is=files_as_is,
    )
    console.show(summary.to_dict(), order_lines(summary), as_json=as_json)
