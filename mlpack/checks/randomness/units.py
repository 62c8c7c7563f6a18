"""What the runs of an experiment shuffle, as far as their traces show it."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import combinations, pairwise

import numpy as np

from mlpack.checks.randomness.chance import dispersion, median_power
from mlpack.checks.randomness.file_reads import Waves
from mlpack.checks.randomness.passes import Pass
from mlpack.common.arrays import Array

_NUMBER = re.compile(r"[0-9]{1,9}")
_OF_TOTAL = re.compile(r"[0-9]-of-([0-9]{1,9})")
_MAX_NUMBER_SPACING = 50  # numbers that lie further apart are dates or offsets, and count no files
_MIN_FILES = 12  # fewer cannot show that no blocks are shuffled inside them
_TIME_WINDOWS = 8
_MAX_RUNS_COMPARED = 10
# Samples come together if they do so this many times more than the samples of a pack must. The
# waves along the ids measure that more roughly than the files do.
_TOGETHER_IN_FILES = 1.5
_TOGETHER_IN_TIME = 2
_TOGETHER_IN_IDS = 3


class Unit(Enum):
    SAMPLES = auto()  # or packs: the runs draw evenly from all files
    FILES = auto()  # or blocks inside them: the mix of files changes with time, or between runs
    UNSEEN = auto()  # evenly spread ids prove nothing, since shards of shuffled data have them


@dataclass(frozen=True)
class Units:
    unit: Unit
    together: float  # the kept samples that come together, where the unit is the sample
    ids_in_blocks: bool  # neighbouring ids come together
    like_samples: bool  # nothing suggests any larger unit, although there may be one
    files: float = 0  # in the data set, at least
    files_are_counted: bool = False  # then there are about so many, and no more
    number_of: dict[str, int] = field(default_factory=dict)  # empty unless names count the files


def find_units(passes: Sequence[Pass], size: int | None) -> Units:
    """`passes` are the runs' first, and `size` is the data set's."""
    pack_size = max((one.pack_size for one in passes), default=1.0)
    opened = [one.reading.files for one in passes if one.reading.files is not None]
    if not opened or len(opened) < len(passes):
        together = max(pack_size, _together_in_steps(passes))
        ids_in_blocks = _are_ids_in_blocks(passes, pack_size, Waves._fields)
        return Units(Unit.UNSEEN, together, ids_in_blocks, _look_like_samples(passes, pack_size))

    names = sorted({name for files in opened for name in files.names})
    together = _together_in_files(passes, names)
    # A choice of blocks would show in the files, so a lean in the ids is no sign of them.
    ids_in_blocks = _are_ids_in_blocks(passes, pack_size, ["when"])
    unit = Unit.UNSEEN
    if together > _TOGETHER_IN_FILES * pack_size:
        unit = Unit.FILES
    elif len(names) >= _MIN_FILES and opened[0].are_certain and not ids_in_blocks:
        unit = Unit.SAMPLES
    number_of = _numbers_in(names)
    total = opened[0].listed or _stated_total(names) or _total_by_size(passes, size)
    numbers = number_of.values()
    return Units(
        unit,
        together=max(together, pack_size, _together_in_steps(passes)),
        ids_in_blocks=ids_in_blocks,
        like_samples=_look_like_samples(passes, pack_size),
        files=max(total or (max(numbers) - min(numbers) + 1 if numbers else 0), len(names)),
        files_are_counted=total is not None,
        number_of=number_of,
    )


def _are_ids_in_blocks(passes: Sequence[Pass], pack_size: float, kinds: Sequence[str]) -> bool:
    together = [
        len(one.keys) * max(median_power(getattr(one.reading.waves, kind)) for kind in kinds)
        for one in passes
        if one.reading.waves is not None
    ]
    return bool(together and np.mean(together) > _TOGETHER_IN_IDS * pack_size)


def _look_like_samples(passes: Sequence[Pass], pack_size: float) -> bool:
    """A file that two runs share comes at one time, or in one order. Packs may hide that."""
    if pack_size > 1:
        return False
    for one, other in combinations(passes[:_MAX_RUNS_COMPARED], 2):
        found = one.find_in(other)
        theirs = np.append(_windows(other) + 1, 0)[found]
        if len(found) and dispersion(_windows(one)[: len(found)], theirs) > _TOGETHER_IN_TIME:
            return False
    return True


def _together_in_steps(passes: Sequence[Pass]) -> float:
    """Whole batches may stay together, as packs do."""
    together = [1.0]
    for one, other in pairwise(passes[:_MAX_RUNS_COMPARED]):
        found = one.find_in(other)
        if len(shared := np.flatnonzero(found >= 0)):
            ours, theirs = one.key_steps[shared].astype(np.int64), other.key_steps[found[shared]]
            both = _mates(ours * other.step_count + theirs)
            together.append(1 + both - _mates(ours) * _mates(theirs) / len(shared))
    return max(together)


def _mates(groups: Array) -> float:
    """How many others are in an item's group, on average."""
    _, counts = np.unique(groups, return_counts=True)
    return float((counts * (counts - 1)).sum()) / len(groups)


def _windows(one: Pass) -> Array:
    return one.key_steps.astype(np.int64) * _TIME_WINDOWS // one.step_count


def _together_in_files(passes: Sequence[Pass], names: list[str]) -> float:
    """In a table of the files against the runs, or each eighth of each."""
    files = []
    windows = []
    for run, one in enumerate(passes):
        assert one.reading.files is not None
        files.append(np.searchsorted(names, one.reading.files.names)[one.reading.files.of_keys])
        windows.append(run * _TIME_WINDOWS + _windows(one))
    rows, columns = np.concatenate(files), np.concatenate(windows)
    return max(dispersion(rows, columns), dispersion(rows, columns // _TIME_WINDOWS))


def _numbers_in(names: list[str]) -> dict[str, int]:
    """Only where the names differ in nothing but one number, which counts."""
    if len({_NUMBER.sub("0", name) for name in names}) != 1:
        return {}
    columns = zip(*map(_NUMBER.findall, names), strict=True)
    varying = [list(map(int, column)) for column in columns if len(set(column)) > 1]
    if len(varying) != 1:
        return {}
    (numbers,) = varying
    stride = math.gcd(*(number - numbers[0] for number in numbers)) or 1
    if np.ptp(numbers) / stride > _MAX_NUMBER_SPACING * len(names):
        return {}
    return {name: number // stride for name, number in zip(names, numbers, strict=True)}


def _stated_total(names: list[str]) -> int | None:
    """As in `part-00003-of-00500`."""
    totals = {tuple(_OF_TOTAL.findall(name)) for name in names}
    if len(totals) != 1 or len(total := totals.pop()) != 1:
        return None
    return int(total[0]) if int(total[0]) >= len(names) else None


def _total_by_size(passes: Sequence[Pass], size: int | None) -> float | None:
    """By the files that were finished, if the runs that finished one took the same samples."""
    samples = []
    first_keys = defaultdict(list)
    for one in passes:
        files = one.reading.files
        assert files is not None
        if files.finished.mean() < 1 / 2:
            return None
        samples += (files.shares[files.finished] * one.seen).tolist()
        for file in np.flatnonzero(files.finished):
            first_keys[files.names[file]].append(files.first_keys[file])
    are_whole = [len(set(keys)) == 1 for keys in first_keys.values() if len(keys) > 1]
    if size is None or len(are_whole) < 2 or not all(are_whole):
        return None
    return size / float(np.mean(samples))
