from __future__ import annotations

from typing import Annotated

import mlpack
from mlpack.cli import console
from mlpack.report.text import plan_lines


def plan(
    data: console.Data,
    algorithms: Annotated[
        list[str] | None,
        console.option("--algo", metavar="NAME", help="May be repeated. Default: all that apply."),
    ] = None,
    max_length: console.MaxLength = None,
    max_per_pack: console.MaxPerPack = None,
    too_long: console.TooLong = "error",
    drop_empty: console.DropEmpty = False,
    seed: console.Seed = None,
    effort: console.Effort = 1,
    split: console.Split = None,
    column: console.Column = None,
    as_json: console.Json = False,
) -> None:
    """Compare algorithms on the data's lengths, writing nothing."""
    with console.progress_bars() as progress:
        summary = mlpack.plan(
            data,
            algorithms or (),
            max_length=max_length,
            max_per_pack=max_per_pack,
            too_long=too_long,
            drop_empty=drop_empty,
            seed=seed,
            effort=effort,
            split=split,
            column=column,
            progress=progress,
        )
    console.show(summary.to_dict(), plan_lines(summary), as_json)
