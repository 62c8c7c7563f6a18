"""What each kind of preparation offers to the job that runs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain
from typing import Any, Protocol

import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.sequences.ragged import Batch

Row = dict[str, Any]  # of a table
Example = list[tuple[str, bool]]  # a text in stretches, each with whether it is supervised


class Remark(StrEnum):
    """What the user should know of a row that is not refused. Each is a key in the manifest."""

    EMPTY = "empty"
    NO_ANSWER = "no_answer"
    EMPTY_ANSWER = "empty_answer"
    NO_END_TOKEN = "no_end_token"
    DROPPED_TURN = "dropped_turn"
    DROPPED_TOOLS = "dropped_tools"
    DROPPED_REASONING = "dropped_reasoning"
    DROPPED_TEXT = "dropped_text"
    QUOTED_ARGUMENTS = "quoted_arguments"
    CALLS_AS_TEXT = "calls_as_text"
    UNUSED_TEXT = "unused_text"
    UNKNOWN_ROLE = "unknown_role"


@dataclass(frozen=True)
class Draft:
    """A row as the text to tokenize. One with the remark EMPTY gives no sequence."""

    text: str
    supervised: Sequence[tuple[int, int]] | None = None  # ranges of characters; None is all
    remarks: set[Remark] = field(default_factory=set)


@dataclass(frozen=True)
class Encoded:
    batch: Batch  # a row for each draft
    supervised_tokens: int
    example: Example | None = None


class Preparer(Protocol):
    def draft(self, row: Any) -> Draft:
        """Takes a `Row`, or plain text. Its errors name no place, which only the caller knows."""

    def encode(self, drafts: list[Draft]) -> Encoded: ...


def flatten(rows: list[list[int]]) -> tuple[Array, Array]:
    """Token ids end to end, and their offsets."""
    offsets = offsets_from(np.fromiter(map(len, rows), np.int64, len(rows)))
    return np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]), offsets
