"""Across runs: do they start, or stop early, on the same part of the data?"""

from __future__ import annotations

from dataclasses import dataclass

from mlpack.checks.rules.for_runs import across_runs
from mlpack.checks.rules.order.baseline import (
    Baseline,
    Tier,
    draw_of_samples,
    floor_factor,
    missing_evidence,
)
from mlpack.checks.rules.order.excess import Measured, PairTest, doubt_about
from mlpack.checks.rules.outcome import Outcome, Outcomes, broken, skipped, warned
from mlpack.checks.rules.registry import check
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.openings import Opening
from mlpack.evidence.runs.pairs import Pair, common_steps
from mlpack.evidence.runs.units import Files, Samples, Unknown

# Two honest runs can start with the same file. Three do so too seldom to matter.
_MIN_RUNS_FOR_UNANIMITY = 3
_MAX_SILENT_EXCESS = 0.5  # blocks that nothing shows never excuse more in common without a warning
_UNKNOWN_UNIT_FACTOR = 2.5  # on `sample_excess`, where small blocks cannot be ruled out


@dataclass(frozen=True)
class _Limits:
    baseline: Baseline
    excess: float
    sample_excess: float

    def measure(self, pair: Pair, level: float, tier: Tier) -> Measured:
        if isinstance(pair.unit, Samples):
            excess = self.sample_excess * floor_factor(pair.unit, tier)
            return Measured(pair, pair.overlap, self.limit_for_samples(pair, level, excess))

        by_samples = self.limit_for_samples(pair, level, self.sample_excess)
        share = pair.overlap
        if isinstance(pair.unit, Files) and pair.overlap > by_samples:
            share = pair.unit.shared
        draw = self.baseline.draw(pair, tier)
        limit = max(draw.share_limit(level), draw.chance + self.excess)
        most = self.baseline.many_files_share
        if self._may_read_many_heads(pair, tier):
            limit = max(limit, most)
        elif tier is Tier.STRICT and isinstance(pair.unit, Unknown):
            limit = min(limit, draw.chance + _MAX_SILENT_EXCESS)
        return Measured(pair, share, limit)

    def limit_for_samples(self, pair: Pair, level: float, excess: float) -> float:
        draw = draw_of_samples(pair)
        allowed = draw.chance * (1 + excess * (1 - draw.chance))
        return draw._replace(chance=allowed).share_limit(level)

    def _may_read_many_heads(self, pair: Pair, tier: Tier) -> bool:
        """Such runs share the part of the files that they open, however short they are."""
        if not isinstance(pair.unit, Unknown):
            return False
        return tier is Tier.GENEROUS or pair.many_files_at_once


@check("different_samples")
def different_samples(
    experiment: Experiment,
    *,
    chance: float,
    doubt_chance: float,
    excess: float,
    sample_excess: float,
    same_start: float,
    blocks: float,
    fine_blocks: float,
    largest_block: float,
    open_files: float,
    many_files_share: float,
) -> Outcomes:
    if len(experiment.runs) > 1 and experiment.size is None:
        yield skipped("the size of the data set is unknown: give --samples, --source or --packed")
        return
    baseline = Baseline(
        blocks=blocks,
        fine_blocks=fine_blocks,
        largest_block=largest_block,
        open_files=open_files,
        many_files_share=many_files_share,
    )
    limits = _Limits(baseline, excess=excess, sample_excess=sample_excess)
    first_epochs = [pair for pair in experiment.pairs if pair.first.epoch == pair.second.epoch == 0]
    pairs = [pair for pair in first_epochs if pair.both_stop_early]
    test = PairTest(pairs, limits.measure, _describe, chance=chance, doubt_chance=doubt_chance)

    faults = (
        _with_cause(test.failures(), pairs)
        or _same_start(first_epochs, len(experiment.runs), many_files_share, same_start)
        or test.doubts()
        or _same_pool(pairs, limits, doubt_chance)
    )
    if faults or not pairs:
        yield from across_runs(experiment, faults, "no two runs stop early")
    elif all(pair.compared < open_files * pair.pack_size for pair in pairs):
        yield skipped("too few packs to tell: give longer traces")
    else:
        yield from across_runs(experiment, [], _success(pairs, test.could_miss()))


def _describe(measured: Measured) -> str:
    pair = measured.pair
    what = f"they share {measured.share:.1%} of their samples"
    if isinstance(pair.unit, Files) and measured.share == pair.unit.shared:
        what = f"{measured.share:.1%} of the samples come from files that both open"
    names = f"{pair.first.name} and {pair.second.name}"
    return f"{names} stop early on the same part of the data: {what}"


def _with_cause(failures: list[Outcome], pairs: list[Pair]) -> list[Outcome]:
    cause = ""
    if all(isinstance(pair.unit, Samples) for pair in pairs):
        cause = ". The runs pick single samples, so the sampler favours a subset or has weights"
    elif all(isinstance(pair.unit, Files) for pair in pairs):
        cause = ". The list of files is not shuffled, or with one seed, or only in a small buffer"
    return [failure._replace(message=failure.message + cause) for failure in failures]


def _same_start(
    pairs: list[Pair], runs: int, min_overlap: float, min_excess: float
) -> list[Outcome]:
    """Whatever they shuffle, honest runs do not all begin with the same samples."""
    common: list[Opening] = []
    for pair in pairs:
        alike = [
            opening
            for opening in pair.openings
            if opening.overlap >= min_overlap and opening.excess >= min_excess
        ]
        if not alike:
            return []
        common.append(alike[0])
    if not common:
        return []
    shortest = min(common)
    message = (
        f"all {runs} runs start on the same part of the data: two of them share "
        f"{min(shortest.overlap, 1):.0%} of their first {shortest.rows:,} samples"
    )
    if runs < _MIN_RUNS_FOR_UNANIMITY:
        if common_steps(pairs[0].first, pairs[0].second).same.all():
            return []  # one whole order is no luck, and `order.distinct` reports it
        return [warned(f"{message}. They may have drawn one file by luck: a third run would tell")]
    cause = "They take a fixed subset first, or have too few shards for their ranks and workers"
    return [broken(f"{message}. {cause}")]


def _same_pool(pairs: list[Pair], limits: _Limits, level: float) -> list[Outcome]:
    """Shared blocks vary from pair to pair, and clump or keep their order. A pool does neither."""
    excess = _UNKNOWN_UNIT_FACTOR * limits.sample_excess
    if len(pairs) < _MIN_RUNS_FOR_UNANIMITY:
        return []
    for pair in pairs:
        if pair.unit != Unknown(clumps_in_pass=None) or pair.keep_their_order:
            return []
        if pair.overlap <= limits.limit_for_samples(pair, level, excess):
            return []
    least = min(pairs, key=lambda pair: pair.overlap)
    message = (
        f"every two runs share at least {least.overlap:.1%} of their samples, "
        f"where single samples would give {least.expected_overlap:.1%}"
    )
    return [warned(f"{message}. {doubt_about(least)}")]


def _success(pairs: list[Pair], could_miss: float) -> str:
    largest = max(pairs, key=lambda pair: pair.overlap)
    message = f"runs that stop early share at most {largest.overlap:.1%} of their samples"
    if isinstance(largest.unit, Files):
        message += ", and pick files"
    message += f"; it could miss an overlap of under {could_miss:.1%} among all runs"
    if isinstance(largest.unit, Unknown):
        message += f". To see more, give {missing_evidence(largest)}"
    return message
