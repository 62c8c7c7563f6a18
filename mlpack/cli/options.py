"""The arguments and options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from mlpack.common import choices
from mlpack.common.choices import WeightsOf
from mlpack.common.errors import MlpackError


def option(*names: str, help: str, metavar: str | None = None) -> Any:
    """An option whose help states its default in words."""
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def chosen(choice: str | None) -> str | None:
    """An enum's member as the plain text that the Python API takes."""
    return None if choice is None else str(choice)


def numbers(listed: str | None) -> list[float] | None:
    """From the text of `--weights`."""
    try:
        return None if listed is None else [float(number) for number in listed.split(",")]
    except ValueError:
        remedy = "Give numbers with commas between them, such as 0.7,0.3."
        raise MlpackError(f"`weights` is {listed!r}", remedy) from None


Json = Annotated[
    bool,
    option("--json", help="Print one JSON document, and nothing else, on stdout."),
]

# Data

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="A file, folder, glob or URL; or wiki_512, the built-in example."
    ),
]
Packed = Annotated[
    str,
    typer.Argument(metavar="PACKED", help="Packed data: a folder, file, glob or URL."),
]
Split = Annotated[
    str | None,
    option(metavar="NAME", help="The split to read, where there are several."),
]
Column = Annotated[
    str | None,
    option(metavar="NAME", help="The column of token ids. Default: input_ids."),
]
WholeDocuments = Annotated[
    bool,
    option("--whole-documents", help="Take each of Megatron's documents as one sequence."),
]
PerToken = Annotated[
    list[str] | None,
    option(metavar="NAME", help="Insist that this column is per token."),
]
PerSequence = Annotated[
    list[str] | None,
    option(metavar="NAME", help="Keep this list column per sequence."),
]
NotPacked = Annotated[
    bool,
    option("--not-packed", help="Take each row as one sequence, although it looks like a pack."),
]
PadToken = Annotated[
    int | None,
    option(metavar="ID", help="In rows without a mask, take this token off both ends."),
]
PaddingAsIs = Annotated[
    bool,
    option("--padding-as-is", help="Take just what the mask marks for padding, despite doubts."),
]
FilesAsIs = Annotated[
    bool,
    option("--files-as-is", help="Take the files despite a gap, a copy or another doubt."),
]
Memory = Annotated[
    str,
    option(metavar="SIZE", help="The budget for data, over all workers. Default: 2GB."),
]
Workers = Annotated[
    int | None,
    option(help="Default: the usable cores, capped to fit --memory."),
]
SpillDir = Annotated[
    str | None,
    option(metavar="DIR", help="For temporary files. Default: in the output."),
]
Scheduler = Annotated[
    str | None,
    option(metavar="ADDRESS", help="Run on this Dask cluster."),
]
Overwrite = Annotated[
    bool,
    option("--overwrite", help="Replace an earlier output, once the new one is whole."),
]

# Packing

MaxLength = Annotated[
    int | None,
    option(help="Tokens in a pack. Default: the padded width, else the longest sequence."),
]
MaxPerPack = Annotated[
    int | None,
    option(help="Sequences in a pack; 0 is no limit. Default: 3 for BERT and nnlshp, else 0."),
]
TooLong = Annotated[
    choices.TooLong,
    option(help="What to do with sequences over the max length. Default: error."),
]
DropEmpty = Annotated[
    bool,
    option("--drop-empty", help="Drop empty sequences instead of refusing them."),
]
DropUntrained = Annotated[
    bool,
    option("--drop-untrained", help="Drop sequences that have no target, once truncated."),
]
Seed = Annotated[
    int | None,
    option(help="0 to 2**32 - 1. Default: drawn from the system, and printed."),
]
MultipleOf = Annotated[
    int,
    option(metavar="N", help="Leave room to pad each sequence to a multiple of N tokens."),
]
Effort = Annotated[
    int,
    option(help="Multiplies the work that an algorithm's search may do. Default: 1."),
]

Weights = Annotated[
    str | None,
    option(metavar="0.7,0.3", help="Each blended set's share."),
]
WeightsOfWhat = Annotated[
    WeightsOf,
    option("--weights-of", help="What --weights are shares of."),
]

# Judging

Rules = Annotated[
    str | None,
    option(metavar="FILE", help="A rule file, or the name of a shipped one."),
]
Waivers = Annotated[
    Path | None,
    option(metavar="FILE", help="Known failures, each with a rule, a path and a reason."),
]
Strict = Annotated[
    bool,
    option("--strict", help="Fail on warnings and skipped rules too."),
]
FailOnWarnings = Annotated[
    bool,
    option("--fail-on-warnings", help="Fail on warnings too, but not on skipped rules."),
]
Require = Annotated[
    list[str] | None,
    option(metavar="FAMILY,...", help="Fail if a rule of these families is skipped."),
]
ReportFile = Annotated[
    Path | None,
    option(metavar="FILE", help="Also write the report in this form."),
]
