"""The options of `pack` that decide what is written, as a manifest records them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from mlpack.common.choices import FormatName, TooLong
from mlpack.sequences.columns.layout import TOKENS
from mlpack.sources.stored_json import COUNT, FLAG, INTEGER, TEXT, optional, stored_as, tuple_of


def as_names(names: Iterable[str]) -> tuple[str, ...]:
    """One name may be given bare."""
    return (names,) if isinstance(names, str) else tuple(names)


@dataclass(frozen=True, kw_only=True)
class PackOptions:
    """Each field is named like its argument. None leaves the choice to the data.

    A new option's default must mean what earlier releases did, since their files lack its key.
    """

    algorithm: str | None = stored_as("algorithm", optional(TEXT), None)
    max_length: int | None = stored_as("max_length", optional(COUNT), None)
    max_per_pack: int | None = stored_as("max_per_pack", optional(COUNT), None)
    too_long: str = stored_as("too_long", TEXT, TooLong.ERROR)
    drop_empty: bool = stored_as("drop_empty", FLAG, False)
    drop_untrained: bool = stored_as("drop_untrained", FLAG, False)
    multiple_of: int = stored_as("multiple_of", COUNT, 1)
    effort: int = stored_as("effort", COUNT, 1)
    format: str = stored_as("format", TEXT, FormatName.PARQUET)
    shards: int | None = stored_as("shards", optional(COUNT), None)
    split: str | None = stored_as("split", optional(TEXT), None)
    column: str | None = stored_as("column", optional(TEXT), None)
    per_token: tuple[str, ...] = stored_as("per_token", tuple_of(TEXT), ())
    per_sequence: tuple[str, ...] = stored_as("per_sequence", tuple_of(TEXT), ())
    whole_documents: bool = stored_as("whole_documents", FLAG, False)
    not_packed: bool = stored_as("not_packed", FLAG, False)
    pad_token: int | None = stored_as("pad_token", optional(INTEGER), None)
    padding_as_is: bool = stored_as("padding_as_is", FLAG, False)
    files_as_is: bool = stored_as("files_as_is", FLAG, False)

    @property
    def tokens(self) -> str:
        """The name of the column of token ids."""
        return self.column or TOKENS
