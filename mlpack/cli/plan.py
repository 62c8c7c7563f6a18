from __future__ import annotations

from typing import Annotated

import mlpack
from mlpack.cli import console, options
from mlpack.cli.options import option
from mlpack.cli.progress import progress_bars
from mlpack.common.choices import AlgorithmName, TooLong
from mlpack.report.text import plan_lines


def plan(
    data: options.Data,
    algorithms: Annotated[
        list[AlgorithmName] | None,
        option("--algo", help="May be repeated. Default: all that apply."),
    ] = None,
    max_length: options.MaxLength = None,
    max_per_pack: options.MaxPerPack = None,
    too_long: options.TooLong = TooLong.ERROR,
    drop_empty: options.DropEmpty = False,
    drop_untrained: options.DropUntrained = False,
    seed: options.Seed = None,
    effort: options.Effort = 1,
    multiple_of: options.MultipleOf = 1,
    split: options.Split = None,
    column: options.Column = None,
    whole_documents: options.WholeDocuments = False,
    per_token: options.PerToken = None,
    per_sequence: options.PerSequence = None,
    not_packed: options.NotPacked = False,
    pad_token: options.PadToken = None,
    padding_as_is: options.PaddingAsIs = False,
    files_as_is: options.FilesAsIs = False,
    as_json: options.Json = False,
) -> None:
    """Compare algorithms on the data's lengths, writing nothing."""
    with progress_bars() as progress:
        summary = mlpack.plan(
            data,
            [str(algorithm) for algorithm in algorithms or ()],
            max_length=max_length,
            max_per_pack=max_per_pack,
            too_long=str(too_long),
            drop_empty=drop_empty,
            drop_untrained=drop_untrained,
            seed=seed,
            effort=effort,
            multiple_of=multiple_of,
            split=split,
            column=column,
            whole_documents=whole_documents,
            per_token=per_token or (),
            per_sequence=per_sequence or (),
            not_packed=not_packed,
            pad_token=pad_token,
            padding_as_is=padding_as_is,
            files_as_is=files_as_is,
            progress=progress,
        )
    console.show(summary.to_dict(), plan_lines(summary), as_json=as_json)
