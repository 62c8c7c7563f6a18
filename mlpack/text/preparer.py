"""What each kind of preparation offers to the job that runs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from mlpack.common.arrays import Array, offsets_from
from mlpack.sequences.ragged import Batch

Row = dict[str, Any]  # of a table
Example = list[tuple[str, bool]]  # a text in stretches, each with whether it is supervised


class Remark(StrEnum):
    """What the user should know of a row that is not refused. Each is a key in the manifest."""

    EMPTY = "empty"
    NO_ANSWER = "no_answer"
    EMPTY_ANSWER = "empty_answer"
    WAIVED = "waived"
    EARLIER_REASONING = "earlier_reasoning"
    CALLS_AS_TEXT = "calls_as_text"
    QUOTED_TOKEN = "quoted_token"
    ONE_FOR_EACH_ANSWER = "one_for_each_answer"


class Draft(NamedTuple):
    """The text of one sequence."""

    text: str
    supervised: Sequence[tuple[int, int]] | None = None  # ranges of characters; None is all


@dataclass(frozen=True)
class Drafted:
    """What became of one row."""

    drafts: list[Draft]
    remarks: set[Remark] = field(default_factory=set)
    other_columns: Sequence[str] = ()


@dataclass(frozen=True)
class Encoded:
    batch: Batch  # a row for each draft
    supervised_tokens: int
    example: Example | None = None


class Preparer(Protocol):
    def draft(self, row: Any) -> Drafted:
        """Takes a `Row`, or plain text. Its errors name no place, which only the caller knows."""

    def encode(self, drafts: list[Draft]) -> Encoded: ...


def flatten(rows: list[list[int]]) -> tuple[Array, Array]:
    """Token ids end to end, and their offsets."""
    offsets = offsets_from(np.fromiter(map(len, rows), np.int64, len(rows)))
    return np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]), offsets
