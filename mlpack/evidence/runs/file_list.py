"""The list of files that an experiment's runs drew from, of which a short run opens only a few."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.runs.passes import Pass

_NUMBER = re.compile(r"[0-9]{1,9}")
_OF_TOTAL = re.compile(r"[0-9]-of-([0-9]{1,9})")
# Numbers that lie further apart than this on average are dates or offsets, and do not count files.
_MAX_NUMBER_SPACING = 50
# The size of a finished file shows how many there are, if runs that share files share them whole.
_MIN_SHARE_FINISHED = 0.5
_MIN_FILES_SHARED = 2
_MIN_SHARE_WHOLE = 0.7


@dataclass(frozen=True)
class FileList:
    count: float = 0  # there are at least this many
    is_exact: bool = False
    number_of: dict[str, int] = field(default_factory=dict)  # empty if the names are not numbered

    def places(self, names: Sequence[str]) -> Array | None:
        """The middle of each file's place in the list, from 0 to 1."""
        if not self.number_of:
            return None
        return (np.array([self.number_of[name] for name in names]) + 0.5) / self._length

    @property
    def highest_place(self) -> float:
        """Of any file that a run opened."""
        return (max(self.number_of.values()) + 0.5) / self._length

    @property
    def _length(self) -> float:
        return max(self.count, max(self.number_of.values()) + 1)


def infer_file_list(passes: Sequence[Pass], size: int | None) -> FileList:
    """`size` is the data set's."""
    names = sorted({name for one in passes for name in one.reading.file_names})
    number_of = _numbers_in(names)
    for one in passes:
        if one.reading.shard_count is not None:
            return FileList(one.reading.shard_count, is_exact=True, number_of=number_of)
    total = _stated_total(names)
    if total is not None and total >= len(names):
        return FileList(total, is_exact=True, number_of=number_of)

    counts = [float(len(names))]
    span = _span(list(number_of.values()))
    if span <= _MAX_NUMBER_SPACING * len(names):
        counts.append(span)
    largest_file = _largest_file(passes)
    if size is not None and largest_file is not None:
        counts.append(size / largest_file)
    return FileList(max(counts), number_of=number_of)


def _numbers_in(names: list[str]) -> dict[str, int]:
    """Only where the names differ in nothing but one number."""
    if len({_NUMBER.sub("0", name) for name in names}) != 1:
        return {}
    columns = list(zip(*map(_NUMBER.findall, names), strict=True))
    varying = [column for column in columns if len(set(column)) > 1]
    if len(varying) != 1:
        return {}
    return dict(zip(names, map(int, varying[0]), strict=True))


def _stated_total(names: list[str]) -> int | None:
    """As in `part-00003-of-00500`."""
    totals = {tuple(_OF_TOTAL.findall(name)) for name in names}
    if len(totals) != 1:
        return None
    (total,) = totals
    return int(total[0]) if len(total) == 1 else None


def _span(numbers: list[int]) -> int:
    """How many files it takes to count from the lowest number to the highest."""
    if not numbers:
        return 0
    lowest = min(numbers)
    stride = math.gcd(*(number - lowest for number in numbers)) or 1
    return (max(numbers) - lowest) // stride + 1


def _largest_file(passes: Sequence[Pass]) -> float | None:
    """In samples. None unless the runs finish their files."""
    largest = 0.0
    first_keys = defaultdict(list)
    for one in passes:
        files = one.reading.files
        if files is None or files.finished.mean() < _MIN_SHARE_FINISHED:
            continue
        largest = max(largest, float(files.weights.max()) * one.seen)
        for index in np.flatnonzero(files.finished):
            first_keys[one.reading.file_names[index]].append(files.first_keys[index])
    is_whole = [keys[0] == keys[1] for keys in first_keys.values() if len(keys) > 1]
    if len(is_whole) < _MIN_FILES_SHARED or np.mean(is_whole) < _MIN_SHARE_WHOLE:
        return None
    return largest
