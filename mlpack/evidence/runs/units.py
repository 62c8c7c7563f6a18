"""What two passes shuffle: single samples, files, or something that the traces do not show."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.runs.file_list import FileList
from mlpack.evidence.runs.file_use import MAX_PIECE, FileUse, dispersion_of
from mlpack.evidence.runs.passes import Pass
from mlpack.evidence.runs.reading_pattern import MIN_DISPERSION

_MIN_FILES = 12  # fewer say too little; a loader may shuffle blocks inside them
# Where more than this share of the files are open at once, their choice explains nothing...
_NEARLY_ALL = 0.75
# ...unless the pass has read nearly as much of the data.
_MAX_UNREAD = 0.25
# With these shares of the stretches finished, the widest is probably, or surely, a whole file.
_FINISHED_FOR_LIKELY_SIZE = 0.25
_FINISHED_FOR_SURE_SIZE = 0.5
_SAME_HEAD = 0.25  # of the narrower stretch: starts that are this close are those of one file
_NEIGHBOUR_QUANTILE = 0.25  # of the distances between stretches; the shortest are one file long

_TIME_WINDOWS = (2, 4, 8, 16, 32, 64)
_CLUMP_CHANCE = 1e-4
_MAX_GRAININESS = 1.2  # four standard deviations above that of single samples


@dataclass(frozen=True)
class Samples:
    """Both passes pick single samples, or packs, from all files."""

    is_certain: bool  # as opposed to judged by a source, which may have been written out anew


@dataclass(frozen=True)
class Files:
    """Both passes pick files, or stretches of ids that look like files."""

    named: bool
    in_pass: float  # how many the shorter pass read, in effect
    shared: float  # the share of that pass that came from files which the other opened too
    opened: float  # the share of all files that the other opened, as is likely...
    opened_at_most: float  # ...and at most
    hull: float  # the share of the ids that the other's stretches span
    open_at_once: float | None  # the share of all files; None if they are not named


@dataclass(frozen=True)
class Unknown:
    """Evenly spread ids prove nothing: shards that were written from shuffled data have them."""

    clumps_in_pass: float | None  # if the shared samples come in clumps, how many would fill it


Unit = Samples | Files | Unknown


class Sharing(NamedTuple):
    """Which of the shorter pass's kept samples the other saw too."""

    is_shared: Array
    keep_their_order: bool  # as they do when both passes read a file from its head
    graininess: float  # of their places in one pass against the other


def find_unit(
    shorter: Pass, longer: Pass, file_list: FileList, sharing: Sharing, coverage: float | None
) -> Unit:
    """`coverage` is the share of the data that the longer pass saw."""
    pack_size = max(shorter.pack_size, longer.pack_size)
    clumps = _clumps_in_pass(shorter, sharing.is_shared, pack_size)
    files = _named_files(shorter, longer, file_list)
    if files is not None:
        by_file = shorter.reading.by_file or longer.reading.by_file
        by_file = by_file or _counts_differ(shorter, longer, pack_size)
        if by_file and not _are_nearly_all_open(files, coverage):
            return files
        is_grainy = sharing.graininess > _MAX_GRAININESS * pack_size
        like_blocks = clumps is not None or sharing.keep_their_order or is_grainy
        is_certain = shorter.reading.files_are_certain
        if is_certain and shorter.key_files is not None and not sharing.is_shared.all():
            # A block lies in one file, so what clumps across all files is no block.
            like_blocks = _clump_size(shorter.key_files, sharing.is_shared, pack_size) is not None
        if not by_file and all(_picks_samples(one, like_blocks) for one in (shorter, longer)):
            return Samples(is_certain)
    if coverage is not None and (stretches := _stretches(shorter, longer)):
        return stretches
    return Unknown(clumps)


def _named_files(shorter: Pass, longer: Pass, file_list: FileList) -> Files | None:
    ours = shorter.reading.files
    theirs = longer.reading.files
    if ours is None or theirs is None or file_list.count < _MIN_FILES:
        return None
    opened_by_other = set(longer.reading.file_names)
    is_shared = [name in opened_by_other for name in shorter.reading.file_names]
    opened = len(theirs) / file_list.count
    return Files(
        named=True,
        in_pass=shorter.reading.chosen_at_most(ours.effective_count),
        shared=float(ours.weights[is_shared].sum()),
        opened=opened,
        opened_at_most=opened,
        hull=opened,
        open_at_once=float(min(ours.durations.sum(), theirs.durations.sum())) / file_list.count,
    )


def _are_nearly_all_open(files: Files, coverage: float | None) -> bool:
    if (files.open_at_once or 0) > _NEARLY_ALL:
        return True
    unread = files.opened - (files.opened if coverage is None else coverage)
    return files.opened > _NEARLY_ALL and unread > _MAX_UNREAD


def _counts_differ(first: Pass, second: Pass, pack_size: float) -> bool:
    """A pass may keep its few files open throughout. Then only another pass shows its choice."""
    counts: dict[str, list[int]] = {}
    for column, one in enumerate((first, second)):
        if one.reading.files is not None:
            for name, rows in zip(one.reading.file_names, one.reading.files.rows, strict=True):
                counts.setdefault(name, [0, 0])[column] = rows
    return dispersion_of(np.array(list(counts.values()))) > MIN_DISPERSION * pack_size


def _picks_samples(one: Pass, like_blocks: bool) -> bool:
    """For a pass that draws evenly from all files. It could still pick blocks, or other files."""
    reading = one.reading
    if reading.files is None or reading.in_stored_order:
        return False
    if reading.files_are_certain and reading.files.are_unbroken_ids:
        return True  # blocks would have shown in the ids
    if not reading.files_are_certain and one.pack_size > 1:
        return False  # packs that were made offline have files of their own
    return not like_blocks


def _stretches(shorter: Pass, longer: Pass) -> Files | None:
    ours = shorter.reading.pieces
    theirs = longer.reading.stretches
    their_pieces = longer.reading.pieces
    if shorter.reading.stretches is None or ours is None or theirs is None or their_pieces is None:
        return None
    widths = their_pieces.widths
    likely_size, largest_size = _file_sizes(theirs)
    return Files(
        named=False,
        in_pass=ours.effective_count,
        shared=float(ours.weights @ _share_within(ours, theirs)),
        opened=float(np.maximum(widths, likely_size).sum()),
        opened_at_most=float(np.maximum(widths, largest_size).sum()),
        hull=float(widths.sum()),
        open_at_once=None,
    )


def _file_sizes(stretches: FileUse) -> tuple[float, float]:
    """As a share of the data, the likely and the largest. A stretch may be just a file's head."""
    sure_bounds = [MAX_PIECE]
    likely_bounds = []
    if stretches.finished.mean() >= _FINISHED_FOR_SURE_SIZE:
        sure_bounds.append(stretches.widths.max())
    if stretches.finished.mean() >= _FINISHED_FOR_LIKELY_SIZE:
        likely_bounds.append(stretches.widths.max())
    distances = np.diff(stretches.starts)
    if len(distances):
        sure_bounds.append(distances.mean())
        likely_bounds.append(np.quantile(distances, _NEIGHBOUR_QUANTILE))
    return float(min(sure_bounds + likely_bounds)), float(min(sure_bounds))


def _share_within(ours: FileUse, theirs: FileUse) -> Array:
    """Of each of our ranges of ids, the share that lies in a file that they opened."""
    bounds = np.column_stack([theirs.starts, theirs.ends]).ravel()
    covered_by_end = np.cumsum(theirs.widths)
    covered = np.column_stack([covered_by_end - theirs.widths, covered_by_end]).ravel()
    within = np.interp(ours.ends, bounds, covered) - np.interp(ours.starts, bounds, covered)

    # Two passes may stop at different depths of one file.
    reach = _SAME_HEAD * ours.widths
    nearest = np.searchsorted(theirs.starts, ours.starts - reach).clip(max=len(theirs) - 1)
    distance = np.abs(theirs.starts[nearest] - ours.starts)
    same_head = distance <= np.minimum(reach, _SAME_HEAD * theirs.widths[nearest])
    both_open = ~ours.finished & ~theirs.finished[nearest]
    return np.where(same_head & both_open, 1, within / ours.widths)


def _clumps_in_pass(one: Pass, is_shared: Array, pack_size: float) -> float | None:
    """A shared file is read at one time, or by one rank, so it shows as a clump."""
    times = one.key_steps / one.step_count
    groupings = [(times * windows).astype(np.int64) for windows in _TIME_WINDOWS]
    if one.key_ranks is not None:
        groupings.append(np.unique(one.key_ranks, return_inverse=True)[1])
    sizes = [_clump_size(groups, is_shared, pack_size) for groups in groupings]
    largest = max(filter(None, sizes), default=None)
    return None if largest is None else len(is_shared) / largest


def _clump_size(groups: Array, is_shared: Array, pack_size: float) -> float | None:
    """None if the shared samples are spread over the groups as single ones would be."""
    from scipy.special import chdtrc

    if is_shared.all() or not is_shared.any():
        return None
    groups = groups[: len(is_shared)]
    table = np.bincount(2 * groups + is_shared, minlength=2 * groups.max() + 2).reshape(-1, 2)
    table = table[table.any(axis=1)]
    degrees = len(table) - 1
    size = dispersion_of(table)
    is_clumped = degrees > 0 and chdtrc(degrees, degrees * size / pack_size) < _CLUMP_CHANCE
    return size if is_clumped else None
