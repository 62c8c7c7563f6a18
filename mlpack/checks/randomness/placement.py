"""Whether a sample's place in storage bears on whether a run reads it, or when."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mlpack.checks.randomness import honest
from mlpack.checks.randomness.chance import effective_count, median_power, power_limit
from mlpack.checks.randomness.file_reads import WAVES, Waves
from mlpack.checks.randomness.passes import WHOLE, Pass
from mlpack.checks.randomness.units import Unit, Units
from mlpack.checks.randomness.verdict import Effect
from mlpack.common.arrays import Array

_MAX_NUMBER_OVER_COUNT = 1.25  # numbers that go further have gaps, and show no place


class _Spectrum(NamedTuple):
    one: Pass
    waves: Array
    least_noise: float  # what its files, stretches or packs give on their own
    by_sizes: float = 0.0  # what may come of files of unequal size


def placement_effects(
    runs: Sequence[Pass], units: Units, size: int | None, least: float, *, are_cut_off: bool
) -> Iterator[Effect]:
    """Of each run, and of all together, since a shuffle gives each run's waves other phases."""
    by_kind: dict[str, list[_Spectrum]] = {"when": [], "whether": []}
    for one in runs:
        is_short = size is not None and one.seen < WHOLE * size
        for kind, spectrum in _spectra(one, units, is_short).items():
            # In data that is stored in order of length, a cut-off drops one end.
            if kind == "when" or (is_short and not are_cut_off):
                by_kind[kind].append(spectrum)
    for kind, spectra in by_kind.items():
        groups = [[each] for each in spectra] + ([spectra] if _differ(spectra) else [])
        yield from (_effect(kind, group, least) for group in groups)


def _spectra(one: Pass, units: Units, is_short: bool) -> dict[str, _Spectrum]:
    """Along the list of files where the pass reads by file and their places are known."""
    spectra = {}
    in_blocks = units.ids_in_blocks or units.unit is Unit.FILES
    by_sizes = honest.LEAN_BY_FILE_SIZES if in_blocks and is_short else 0.0
    files = one.reading.files
    if units.unit is Unit.FILES and files is not None:  # a large file stays open, and so comes late
        by_sizes = max(by_sizes, math.sqrt(max(1 - files.share_of_time_explained, 0)) / 2)
    if (waves := one.reading.waves) is not None:
        stretches = one.reading.stretches
        count = effective_count(stretches.shares) if stretches else len(one.keys) / one.pack_size
        spectra["when"] = _Spectrum(one, waves.when, 1 / count, by_sizes)
        spectra["whether"] = _Spectrum(one, waves.whether, 1 / count, by_sizes)
    if units.unit is not Unit.FILES or files is None or units.files < 2 * WAVES:
        return spectra

    count = len(files.names)
    places = np.arange(count) / count
    is_placed = False
    if is_short and units.number_of:
        highest = max(units.number_of.values())
        places = np.array([units.number_of[name] for name in files.names]) / max(
            units.files, highest
        )
        is_placed = units.files_are_counted and highest < _MAX_NUMBER_OVER_COUNT * units.files
    elif count < WHOLE * units.files:
        return spectra
    waves = Waves.of(places, np.full(count, 1 / count), files.lateness)
    spectra["when"] = _Spectrum(one, waves.when, float((files.lateness**2).sum()), by_sizes)
    if is_placed:
        spectra["whether"] = _Spectrum(one, waves.whether, 1 / count)
    return spectra


def _differ(spectra: list[_Spectrum]) -> bool:
    """Runs that are copies share their noise, so their mean shows no more than one does."""
    waves = np.array([each.waves for each in spectra])
    return len(waves) > 1 and 4 * median_power(waves - waves.mean(axis=0)) > median_power(waves)


def _effect(kind: str, spectra: list[_Spectrum], least: float) -> Effect:
    strengths = np.abs(np.mean([each.waves for each in spectra], axis=0))
    wave = int(strengths.argmax()) + 1
    who = spectra[0].one.name if len(spectra) == 1 else f"all {len(spectra)} runs"
    shape = "from one part of the data to the rest" if wave == 1 else f"in {wave} waves along it"
    seen = f"in {who}, a sample's place in storage predicts {kind} it is read, {shape}, by {{}}"
    least += max(each.by_sizes for each in spectra)
    limit = partial(_limit, spectra, least)
    return Effect(seen, float(strengths.max()), limit, path=spectra[0].one.path)


def _limit(spectra: list[_Spectrum], least: float, level: float) -> float:
    """The noise is measured by how the runs differ or, in one run, by its other waves."""
    level = max(level, 1e-300) / WAVES
    waves = np.array([each.waves for each in spectra])
    if degrees := WAVES * (len(waves) - 1):
        squares = float((np.abs(waves - waves.mean(axis=0)) ** 2).sum())
        measured = squares * (level ** (-1 / degrees) - 1)  # an F test
    else:
        measured = median_power(waves) * power_limit(WAVES, level)
    at_least = float(np.mean([each.least_noise for each in spectra])) * -math.log(level)
    return max(least, math.sqrt(max(measured, at_least) / len(waves)))
