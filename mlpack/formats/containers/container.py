"""What every kind of input file offers, so that no caller needs to know which one it has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlpack.formats.part import Part, whole_file
from mlpack.sequences.ragged import Batch

RESTORE = "The file is damaged: copy or generate it again."


def _never(*_: object) -> bool:
    return False


def _nothing(_: object) -> list[Any]:
    return []


@dataclass(frozen=True, kw_only=True)
class Container:
    name: str
    title: str  # for messages
    read: Callable[[Part], Iterator[Batch]]
    # Both take a file's first bytes. Any signature counts for more than any resemblance.
    has_signature: Callable[[bytes], bool] = _never
    resembles: Callable[[bytes], bool] = _never
    # Whether a file that looks like this container holds settings or statistics, and not rows.
    # It also takes the name of the column of tokens.
    is_metadata: Callable[[Path, str], bool] = _never
    # The other files that are read with a given one.
    companions: Callable[[Path], list[Path]] = _nothing
    # Cuts a file into parts for several workers. Without it, a file is one part.
    split: Callable[[str], list[Part]] | None = None
    # For files that do not say where their rows are: cuts a whole one into about so many parts.
    cut: Callable[[Part, int], list[Part]] | None = None
    # Reads only some columns, where that is cheaper than reading all.
    read_columns: Callable[[Part, Sequence[str]], Iterator[Batch]] | None = None
    # Reads the same batches with meaningless token ids, where lengths alone are cheaper to find.
    read_outline: Callable[[Part], Iterator[Batch]] | None = None
    # What the user should know of a file that is read, each as a sentence.
    notes: Callable[[Path], list[str]] = _nothing
    # Why some of a data set's files may not be what they seem. A job then stops and asks.
    doubts: Callable[[list[Path]], Iterable[str]] = _nothing
    # Reads the same files with each whole document as one sequence.
    by_document: Container | None = None
    may_be_empty: bool = False  # whether a shard without rows is a file without bytes
    may_be_compressed: bool = False  # as a whole, which suits only what is read front to back
    decodes_slowly: bool = False  # so slowly that a decoded copy on disk is quicker to read again
    has_tokens: bool = True  # or text that will have some
    is_file: bool = True
    is_records: bool = False  # its rows are called records, and BERT's are always padded
    has_schema: bool = True  # without one, a column may first appear in any row

    def parts(self, path: str) -> list[Part]:
        return whole_file(path, self.name) if self.split is None else self.split(path)
