"""Across runs and epochs: does one pass give away another's order?"""

from __future__ import annotations

import math
from dataclasses import dataclass

from mlpack.checks.rules.for_runs import across_runs
from mlpack.checks.rules.order.baseline import (
    Baseline,
    Tier,
    draw_of_samples,
    floor_factor,
    missing_evidence,
)
from mlpack.checks.rules.order.excess import Measured, PairTest
from mlpack.checks.rules.outcome import Outcome, Outcomes, skipped
from mlpack.checks.rules.registry import MIN_DIVISOR, check
from mlpack.evidence.runs.chance import Draw
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.pairs import MIN_STEPS, Pair
from mlpack.evidence.runs.units import Samples, Unknown

_OPEN_SHARE_MARGIN = 1.3  # the share of the files that are open is measured roughly
_MAX_USEFUL_LIMIT = 0.95  # a higher one would let a copy through
_SAMPLES_CAUSE = ". The runs pick single samples, so the sampler favours the same ones each time"


@dataclass(frozen=True)
class _Limits:
    baseline: Baseline
    share: float
    doubt_share: float
    sample_share: float

    def measure(self, pair: Pair, level: float, tier: Tier) -> Measured:
        draw = self.baseline.draw(pair, tier)
        if isinstance(pair.unit, Samples):  # how many they share is for order.overlap
            draw = draw._replace(chance=max(draw.chance, pair.overlap))
        measures = [self._against(draw, pair, level, tier)]
        if pair.coverage is None:  # the runs may have shuffled all of a few large packs
            measures.append(self._against(draw_of_samples(pair), pair, level, tier))
        return min(measures, key=_excess)

    def _against(self, draw: Draw, pair: Pair, level: float, tier: Tier) -> Measured:
        level /= 2  # for each measure
        by_open_files = self._by_open_files(pair)
        correlation = draw.correlation_limit(level) + by_open_files
        # Waves mostly cancel between files that open at different times.
        wave = math.hypot(draw.wave_limit(level, pair.agreement.waves_tried), by_open_files)

        floor = self._floor(pair, tier)
        # No more can agree than is shared.
        ceiling = max(draw.share_limit(level), by_open_files + floor)
        return max(
            Measured(pair, pair.agreement.correlation, max(floor, min(correlation, ceiling))),
            Measured(pair, pair.agreement.wave, max(floor, min(wave, ceiling))),
            key=_excess,
        )

    def _by_open_files(self, pair: Pair) -> float:
        """Files that are read from their heads keep their order, which fades in a longer run."""
        open_share = self.baseline.open_share(pair)
        coverage = 0 if pair.coverage is None else pair.coverage.shorter
        return _OPEN_SHARE_MARGIN * open_share**2 / max(open_share, coverage, MIN_DIVISOR)

    def _floor(self, pair: Pair, tier: Tier) -> float:
        if isinstance(pair.unit, Samples):
            return self.sample_share * pair.overlap * floor_factor(pair.unit, tier)
        return self.doubt_share if tier is Tier.STRICT else self.share


@check("unpredictable")
def unpredictable(
    experiment: Experiment,
    *,
    chance: float,
    doubt_chance: float,
    share: float,
    doubt_share: float,
    sample_share: float,
    blocks: float,
    largest_block: float,
    open_files: float,
    many_files_share: float,
) -> Outcomes:
    baseline = Baseline(
        blocks=blocks,
        fine_blocks=blocks,
        largest_block=largest_block,
        open_files=open_files,
        many_files_share=many_files_share,
    )
    limits = _Limits(baseline, share=share, doubt_share=doubt_share, sample_share=sample_share)
    pairs = [pair for pair in experiment.pairs if pair.step_count >= MIN_STEPS]
    test = PairTest(pairs, limits.measure, _describe, chance=chance, doubt_chance=doubt_chance)

    faults = _with_cause(test.failures(), pairs) or test.doubts()
    could_miss = test.could_miss()
    if not faults and len(experiment.runs) > 1 and could_miss > _MAX_USEFUL_LIMIT:
        yield skipped("too few steps, packs or files to tell: give longer traces, or more")
        return
    strongest = max((pair.agreement.strongest for pair in pairs), default=0)
    success = (
        f"at most {strongest:.1%} of a run agrees with another; "
        f"it could miss an agreement of under {could_miss:.1%} among all runs"
    )
    unknown = [pair for pair in pairs if isinstance(pair.unit, Unknown)]
    if unknown:
        success += f". To see more, give {missing_evidence(unknown[0])}"
    yield from across_runs(experiment, faults, success)


def _excess(measured: Measured) -> float:
    return measured.share / max(measured.limit, MIN_DIVISOR)


def _describe(measured: Measured) -> str:
    pair = measured.pair
    return (
        f"a sample's place in {pair.first.name} predicts its place in {pair.second.name}: "
        f"{measured.share:.1%} of the run agrees"
    )


def _with_cause(failures: list[Outcome], pairs: list[Pair]) -> list[Outcome]:
    if not all(isinstance(pair.unit, Samples) for pair in pairs):
        return failures
    return [failure._replace(message=failure.message + _SAMPLES_CAUSE) for failure in failures]
