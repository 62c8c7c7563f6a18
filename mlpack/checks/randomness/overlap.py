"""How much two passes share in their openings: the whole of a short run, its half, and so on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mlpack.checks.randomness import honest
from mlpack.checks.randomness.chance import MARGIN, effective_count, share_limit
from mlpack.checks.randomness.passes import WHOLE, Pass
from mlpack.checks.randomness.units import Unit, Units
from mlpack.checks.randomness.verdict import GIVE_FILES, Effect, Limit

_MAX_OTHERS = 12  # that one run is compared with, so that cost stays linear
_MAX_HALVINGS = 10
_MIN_PACKS = 100  # of those kept, in an opening that is less than the whole pass
_TIMES_CHANCE = 3
_MAX_COVERAGE = 0.99


class Opening(NamedTuple):
    """The start of one pass, against as much of one or more others."""

    rows: float
    coverage: float  # of the data, which is what the passes share by chance
    overlap: float
    samples: float  # that were compared
    files: float = 0  # that they came from, in effect
    opened: float = 1  # the share of all files that the other opened
    from_opened: float = 0  # the share of the samples that came from those


def overlap_effects(
    passes: Sequence[Pass], units: Units, size: int, least: float
) -> Iterator[Effect]:
    """Given one run, the others are independent of each other. So their draws add up."""
    runs = [one for one in passes if one.epoch == 0]
    limits = _OverlapLimits(units, _files_together(runs, units), least)
    for place, one in enumerate(runs):
        others = [*runs[place + 1 :], *runs[:place]][:_MAX_OTHERS]
        by_other = [_openings(one, other, units, size) for other in others]
        for other, openings in zip(others, by_other, strict=True):
            if len(others) > 1:
                yield from (limits.effect(one, other.name, each) for each in openings.values())
        for halvings in sorted({key for openings in by_other for key in openings}):
            own = [openings[halvings] for openings in by_other if halvings in openings]
            name = others[0].name if len(others) == 1 else "the other runs"
            if len(own) == len(others):
                yield limits.effect(one, name, Opening(*np.mean(own, axis=0)), others=len(own))
    for earlier, one in pairwise(passes):
        if one.epoch and one.seen < WHOLE * size:
            openings = _openings(one, earlier, units, size)
            yield from (limits.effect(one, earlier.name, each) for each in openings.values())


def _openings(one: Pass, other: Pass, units: Units, size: int) -> dict[int, Opening]:
    """By how often `one` was halved."""
    found = one.find_in(other)
    seen_at = one.steps[one.key_steps[: len(found)]]
    other_at = np.append(other.steps[other.key_steps], np.iinfo(np.int64).max)[found]
    ours, theirs = one.reading.files, other.reading.files
    if by_file := (units.unit is Unit.FILES and ours and theirs):
        opened_at = dict(zip(theirs.names, theirs.first_rows.tolist(), strict=True))
        file_at = np.array([opened_at.get(name, np.inf) for name in ours.names])

    openings = {}
    for halvings in range(_MAX_HALVINGS + 1):
        rows = one.rows >> halvings
        is_early = seen_at < rows
        samples = int(np.count_nonzero(is_early))
        if not samples or (halvings and samples < _MIN_PACKS * one.pack_size):
            break
        # The step in which the opening ends counts whole.
        coverage = int(other.steps[np.searchsorted(other.steps[:-1], rows)]) / size
        if coverage > _MAX_COVERAGE or rows > _MAX_COVERAGE * size:
            continue
        opening = Opening(rows, coverage, float(np.mean(other_at[is_early] < rows)), samples)
        if by_file and ours and theirs:
            counts = np.bincount(ours.of_keys[: len(found)][is_early], minlength=len(file_at))
            opening = opening._replace(
                files=effective_count(counts),
                opened=max(coverage, np.count_nonzero(theirs.first_rows < rows) / units.files),
                from_opened=counts[file_at < rows].sum() / samples,
            )
        openings[halvings] = opening
    return openings


def _files_together(runs: list[Pass], units: Units) -> float:
    """Neighbouring files may be shuffled as one, which shows in the waves along the ids."""
    ratios = [
        effective_count(one.reading.files.shares) / one.reading.waves.units
        for one in runs
        if one.reading.files is not None and one.reading.waves is not None
    ]
    return max(1.0, float(np.mean(ratios))) if ratios else 1.0


class _OverlapLimits(NamedTuple):
    units: Units
    files_together: float
    least: float

    def effect(self, one: Pass, name: str, opening: Opening, others: int = 0) -> Effect:
        """`others` is how many runs it is held against, if those are all that there are."""
        draws = max(others, 1)
        start = f"in their first {opening.rows:,.0f} samples, {one.name} and {name}"
        by_samples = self._limit(
            draws * opening.samples / (MARGIN * self.units.together), opening.coverage
        )
        effect = Effect(
            f"{start} share {{}}",
            opening.overlap,
            by_samples,
            expected=opening.coverage,
            path=one.path,
        )
        if self.units.unit is Unit.SAMPLES:
            return effect

        by_any_files = partial(self._by_any_files, opening, draws)
        unanimous = by_any_files if others else lambda _: 1.0
        if self.units.unit is Unit.UNSEEN:
            usual: Limit = self._limit(draws * honest.FILES * opening.coverage, opening.coverage)
            if self.units.ids_in_blocks:
                usual = by_any_files
            elif self.units.like_samples:
                usual = by_samples
            usual = _looser(usual, by_samples)
            limit = _looser(unanimous, by_samples)
            return effect._replace(limit=limit, usual_limit=usual, missing=GIVE_FILES)

        if opening.opened > honest.MOST_FILES_OPEN:
            return effect._replace(limit=unanimous)
        by_files = self._limit(draws * opening.files / self.files_together, opening.opened)
        effect = effect._replace(limit=lambda level: min(by_files(level), unanimous(level)))
        # Any two runs open the largest files. That counts only if they share many samples too.
        if opening.overlap <= _TIMES_CHANCE * opening.coverage:
            return effect
        seen = f"{start} take {{}} from the same files"
        return effect._replace(seen=seen, size=opening.from_opened, expected=opening.opened)

    def _allowed(self, chance: float) -> float:
        return chance * (1 + self.least * (1 - chance))

    def _limit(self, draws: float, chance: float) -> Limit:
        return partial(share_limit, draws, self._allowed(chance))

    def _by_any_files(self, opening: Opening, others: int, level: float) -> float:
        """Whatever their files, runs do not share nearly all that they read, or left."""
        coverage = opening.coverage
        most = 1 - (1 - honest.MOST_FILES_OPEN) * min(1, (1 - coverage) / coverage)
        files = honest.FEWEST_UNSEEN_FILES * coverage
        if opening.files and opening.opened <= honest.MOST_FILES_OPEN:
            files, coverage = min(files, opening.files), opening.opened
        return max(most, self._limit(others * max(files, 1), coverage)(level))


def _looser(first: Limit, second: Limit) -> Limit:
    return lambda level: max(first(level), second(level))
