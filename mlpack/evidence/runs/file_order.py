"""Whether a file's place in the list bears on whether, and when, a pass reads it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.runs.file_list import FileList
from mlpack.evidence.runs.file_use import FileUse
from mlpack.evidence.runs.passes import Pass

_GROUPS = 32  # each is about the largest honest block
_FIRST_PLACE = 0.001  # the middle of the reference's first file
# A shuffle is even over files, not ids. Files at one end of the list may be this many times larger.
_MAX_SIZE_RATIO = 4
_SIZE_EFFECT_MARGIN = 2  # a short pass shows only part of a large file
_HIDDEN_SIZE_EFFECT = 0.25  # on the correlation, where many files are open and none is named
_TIME_DEVIATION = 1 / math.sqrt(12)  # of times that are spread evenly from 0 to 1


class Lean(NamedTuple):
    """How far from one end of the list the files that were read lie, at most, from 0 to 1."""

    mean: float  # a shuffled list gives a half
    farthest: float
    files: float


class Timing(NamedTuple):
    """When they were read."""

    correlation: float  # of a sample's time with its file's place among those that were read
    variance: float  # of that, if the list is shuffled
    by_size: float  # what may come of large files, which stay open longer, lying at one end


def files_of(one: Pass) -> FileUse | None:
    """The named files, if the pass reads by file and they are small. Otherwise ranges of ids."""
    reading = one.reading
    if reading.pieces is None or reading.files is None:
        return reading.pieces or reading.files
    are_large = reading.files.are_unbroken_ids and len(reading.files) < len(reading.pieces)
    return reading.files if reading.by_file and not are_large else reading.pieces


def leans_of(one: Pass, file_list: FileList, size_is_known: bool) -> dict[str, Lean]:
    """By the end of the list, "head" or "tail", as far as each is known."""
    return {
        end: lean._replace(files=one.reading.chosen_at_most(lean.files))
        for end, lean in _leans_of_files(one, file_list, size_is_known).items()
    }


def _leans_of_files(one: Pass, file_list: FileList, size_is_known: bool) -> dict[str, Lean]:
    files = files_of(one)
    if files is None:
        return {}
    # A pass that picks single samples is likelier to open a large file, wherever that is.
    places = file_list.places(one.reading.file_names) if one.reading.by_file else None
    if places is not None and file_list.is_exact:
        return {"head": _lean(places), "tail": _lean(1 - places)}
    if one.reading.pieces is not None and files.are_unbroken_ids and size_is_known:
        return {
            "head": _lean(_in_files_at_most(files.starts), files.weights),
            "tail": _lean(_in_files_at_most(1 - files.ends), files.weights),
        }
    if places is not None:  # numbers may have gaps, so only the highest of all runs counts
        return {"head": _lean(np.full(len(places), file_list.highest_place))}
    return {}


def _lean(distances: Array, weights: Array | None = None) -> Lean:
    distances = distances.clip(_FIRST_PLACE, 1)
    files = len(distances) if weights is None else 1 / float(weights @ weights)
    return Lean(float(np.average(distances, weights=weights)), float(distances.max()), files)


def _in_files_at_most(share_of_ids: Array) -> Array:
    """The share of the files that it could take to hold so many ids."""
    return _MAX_SIZE_RATIO * share_of_ids / (1 + (_MAX_SIZE_RATIO - 1) * share_of_ids)


def timing_of(one: Pass) -> Timing | None:
    files = files_of(one)
    if files is None or len(files) < 2:
        return None
    places = _standardised(np.arange(len(files)))
    lateness = files.mean_times - files.weights @ files.mean_times
    terms = files.weights * lateness / _TIME_DEVIATION
    # Neighbouring files may be shuffled as one, so the terms also count in groups.
    groups = np.bincount(np.arange(len(files)) * _GROUPS // len(files), terms)
    count = 1 / float(files.weights @ files.weights)
    together = count / one.reading.chosen_at_most(count)
    variance = float(max(together * (terms @ terms), groups @ groups))
    variance *= len(files) / (len(files) - 1)
    if not variance:
        return None
    by_size = 0.0
    if one.reading.stretches is None and files is one.reading.pieces:
        by_size = _HIDDEN_SIZE_EFFECT if one.reading.many_files_at_once else 0.0
    elif np.ptp(files.rows):
        size_trend = abs(float(np.mean(_standardised(files.rows) * places)))
        by_size = _SIZE_EFFECT_MARGIN * size_trend * float(files.weights @ files.durations)
    return Timing(float(terms @ places), variance, by_size)


def _standardised(values: Array) -> Array:
    return (values - values.mean()) / values.std()
