"""The honest loader that a pair of passes is held against, given what they seem to shuffle."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from mlpack.checks.rules.registry import MIN_DIVISOR
from mlpack.evidence.runs.chance import Draw
from mlpack.evidence.runs.pairs import WHOLE, Pair
from mlpack.evidence.runs.units import Files, Samples, Unknown

_BLOCK_SIZE_MARGIN = 1.5  # a block's size is measured from only a few blocks
# With fewer steps than this, places are so coarse that their variance is taken as doubled.
_MIN_STEPS_FOR_FINE_PLACES = 9
# Without the size of the data set: a shared file is seldom at about the same place in both runs.
_ALIGNED_FILE_CHANCE = 0.04
_MIN_FILES_PER_BLOCK = 1.5  # from here on, a loader seems to shuffle groups of files
_UNCERTAIN_FACTOR = 4
_HULL_MARGIN = 0.1  # the last stretches of a long run may be just the heads of their files


class Tier(Enum):
    GENEROUS = auto()  # any honest loader that could leave these traces. Beyond it, a rule fails
    STRICT = auto()  # the likely one. Beyond it, a rule warns


@dataclass(frozen=True)
class Baseline:
    """The thresholds that describe honest loaders. The rule files explain each."""

    blocks: float
    fine_blocks: float
    largest_block: float
    open_files: float
    many_files_share: float

    def draw(self, pair: Pair, tier: Tier) -> Draw:
        packs = draw_of_samples(pair)
        match pair.unit:
            case Samples():
                return packs
            case Files() as files:
                draw = self._draw_of_files(pair, files, tier)
            case Unknown(clumps):
                draw = self._draw_of_blocks(pair, clumps, tier)
        return draw._replace(units=max(1, min(draw.units, packs.units)))

    def open_share(self, pair: Pair) -> float:
        """The share of all files that the passes may be reading side by side, from their heads."""
        unit = pair.unit
        if isinstance(unit, Samples):
            return 0.0
        if isinstance(unit, Files) and unit.open_at_once is not None:
            share = unit.open_at_once
        elif pair.many_files_at_once or not pair.shows_files:
            share = pair.opening_excess
        else:
            return 0.0
        return max(share, 0) if share <= self.many_files_share else 0.0

    def _draw_of_files(self, pair: Pair, files: Files, tier: Tier) -> Draw:
        opened = files.opened if tier is Tier.STRICT else files.opened_at_most
        opened = min(opened, max(self.many_files_share, files.hull + _HULL_MARGIN), 1)
        if pair.coverage is None:
            return Draw(files.in_pass, opened)
        units = files.in_pass
        blocks = _blocks_in_pass(pair)
        if blocks is not None and blocks * _MIN_FILES_PER_BLOCK < units:
            units = blocks / _BLOCK_SIZE_MARGIN
        units = max(units, self._fewest_blocks(pair.coverage.shorter))
        return Draw(units, max(opened, pair.coverage.longer))

    def _draw_of_blocks(self, pair: Pair, clumps: float | None, tier: Tier) -> Draw:
        if pair.coverage is None:
            return Draw(self.open_files, _ALIGNED_FILE_CHANCE)
        coverage = pair.coverage.shorter
        units = coverage * (self.fine_blocks if tier is Tier.STRICT else self.blocks)
        blocks = _blocks_in_pass(pair)
        measured = [] if blocks is None else [blocks]
        # Where nearly all is shared, the few that are not clump at the end of the run.
        if clumps is not None and pair.overlap < WHOLE:
            measured.append(clumps)
        if measured:
            units = min(units, min(measured) / _BLOCK_SIZE_MARGIN)
        return Draw(max(units, self._fewest_blocks(coverage)), pair.coverage.longer)

    def _fewest_blocks(self, coverage: float) -> float:
        return coverage / max(self.largest_block, MIN_DIVISOR)


def _blocks_in_pass(pair: Pair) -> float | None:
    """Judged by how the shared samples move between the passes."""
    share = pair.agreement.block_share * pair.overlap
    return 1 / share if share else None


def floor_factor(samples: Samples, tier: Tier) -> float:
    """Many small blocks look like single samples, and only the run's own files rule them out."""
    return _UNCERTAIN_FACTOR if tier is Tier.GENEROUS and not samples.is_certain else 1


def draw_of_samples(pair: Pair) -> Draw:
    packs = max(1, pair.compared / pair.pack_size)
    if pair.step_count < _MIN_STEPS_FOR_FINE_PLACES:
        packs /= 2
    chance = pair.overlap if pair.coverage is None else pair.coverage.longer
    return Draw(packs, chance)


def missing_evidence(pair: Pair) -> str:
    """What would settle a doubt about this pair."""
    reading = pair.first.reading
    if reading.by_file or (reading.files is not None and reading.files_are_certain):
        return "more runs, or longer ones"
    if reading.files is not None:
        return "a file column in the traces, which names the files that the loader opened"
    return "a file column in the traces, or the shards that the runs read as --source or --packed"
