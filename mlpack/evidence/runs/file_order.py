"""Whether a file's place in the list bears on whether, and when, a pass reads it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.runs.file_list import FileList
from mlpack.evidence.runs.file_use import FileUse
from mlpack.evidence.runs.passes import Pass

_FIRST_PLACE = 0.001  # the middle of the reference's first file
_TIME_DEVIATION = 1 / math.sqrt(12)  # of times that are spread evenly from 0 to 1


class Choice(NamedTuple):
    """Which files were read."""

    mean_place: float  # from 0 to 1; a shuffled list gives a half
    files: float


class Timing(NamedTuple):
    """When they were read."""

    correlation: float  # of a sample's time with its file's place among those that were read
    variance: float  # of that, if the list is shuffled


def files_of(one: Pass) -> FileUse | None:
    """The named files, if the pass reads by file and they are small. Otherwise ranges of ids."""
    reading = one.reading
    if reading.pieces is None or reading.files is None:
        return reading.pieces or reading.files
    are_large = reading.files.are_unbroken_ids and len(reading.files) < len(reading.pieces)
    return reading.files if reading.by_file and not are_large else reading.pieces


def choice_of(one: Pass, file_list: FileList, size_is_known: bool) -> Choice | None:
    files = files_of(one)
    if files is None:
        return None
    if one.reading.pieces is not None and files.are_unbroken_ids:
        if not size_is_known:  # then the end of the list is not
            return None
        mean_place = float(files.weights @ files.starts)
        return Choice(max(mean_place, _FIRST_PLACE), 1 / float(files.weights @ files.weights))
    places = file_list.places(one.reading.file_names)
    # A pass that picks single samples is likelier to open a large file, wherever that is.
    if places is None or not one.reading.by_file:
        return None
    return Choice(float(places.mean()), len(places))


def timing_of(one: Pass) -> Timing | None:
    files = files_of(one)
    if files is None or len(files) < 2:
        return None
    places = _standardised(np.arange(len(files)))
    lateness = files.mean_times - files.weights @ files.mean_times
    terms = files.weights * lateness / _TIME_DEVIATION
    variance = float(terms @ terms) * len(files) / (len(files) - 1)
    return Timing(float(terms @ places), variance) if variance else None


def _standardised(values: Array) -> Array:
    return (values - values.mean()) / values.std()
