"""Judge the effects of time on length by their size, beyond what chance and a packer give."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from mlpack.checks.rules.outcome import Outcome, broken, counted, passed, skipped, warned
from mlpack.checks.rules.registry import MIN_DIVISOR
from mlpack.evidence.runs.chance import chi_squared_limit
from mlpack.evidence.runs.length_effects import (
    Cycle,
    Effect,
    LengthProfile,
    Pattern,
    Selection,
    Start,
    Stretches,
    Trend,
)
from mlpack.evidence.runs.likeness import Likeness
from mlpack.evidence.runs.pack_sample import ASSUMED_PACK_SIZE

# On chance: the sums are only close to chi-squared, and neighbouring online packs depend a little.
_CHANCE_MARGIN = 1.3
# Blocks that straddle files understate their likeness, and the mix of lengths sums more than ranks.
_LIKENESS_MARGIN = 1.5
_CLASS_LIKENESS_MARGIN = 2.5
_MAX_USEFUL_LIMIT = 0.9  # sorted data explains nearly all variation; a higher limit could miss it


class _Sized(NamedTuple):
    """An effect, as the share of the variation that it explains beyond what is expected."""

    effect: Effect
    share: float
    limit: float

    @property
    def is_over(self) -> bool:
        return self.share > self.limit


@dataclass(frozen=True)
class LengthLimits:
    """The thresholds of a rule on lengths. The rule files explain each."""

    chance: float
    rank_share: float
    class_share: float
    packer_share: float = 0.0
    packer_window: float = 1.0
    start_share: float = math.inf
    file_share: float = 0.0

    def judge(
        self, profile: LengthProfile, over_time: bool | None = None, quantity: str = "length"
    ) -> Outcome:
        """Judge the effects along time, those within small groups, or with None all of them."""
        if not profile.effects:
            return passed(f"all samples have one {quantity}")
        chosen = [effect for effect in profile.effects if over_time in (None, effect.over_time)]
        effects = chosen or profile.effects  # a very short run has no small groups
        if any(likeness.share > self.file_share for likeness in profile.likeness):
            profile = replace(profile, likeness=())  # files so unlike each other are no excuse
        usual_pack_size = min(profile.unseen_pack_size, ASSUMED_PACK_SIZE)
        usual = replace(profile, unseen_pack_size=usual_pack_size)
        sized = [self._size(effect, usual) for effect in effects]
        on_ranks = [item for item in sized if not item.effect.by_class]

        # An effect on ranks reads as a plain share, so it is shown unless only the mix is at fault.
        worst = _nearest_to_limit(on_ranks)
        if not worst.is_over:
            worst = _nearest_to_limit(sized)
        if worst.is_over:
            return self._unless_unseen(worst, effects, profile, quantity)

        telling = [item for item in on_ranks if item.limit <= _MAX_USEFUL_LIMIT]
        if not telling:
            return skipped("too few packs or files to tell: give a longer trace")
        nearest = _figure(_nearest_to_limit(telling), quantity)
        return passed(f"nearest to its limit is {nearest}; it could miss an effect under that")

    def _unless_unseen(
        self, worst: _Sized, effects: Sequence[Effect], profile: LengthProfile, quantity: str
    ) -> Outcome:
        """A failure, unless packs or files that the trace does not show could explain it."""
        figure = _figure(worst, quantity)
        if not self._any_over(effects, profile):
            remedy = "add a pack column, or give --packed"
            return skipped(f"large packs could explain the effect of {figure}; {remedy}")
        if profile.unseen_files is not None:
            assumed = Likeness(self.file_share, files=profile.unseen_files, nearness=1.0)
            if not self._any_over(effects, replace(profile, likeness=(assumed,))):
                return warned(
                    f"{_fault(worst, quantity)}. That is either a bias, or honest files that "
                    f"differ in {quantity}. To settle it, give a file column and --source"
                )
        return broken(_fault(worst, quantity))

    def _any_over(self, effects: Sequence[Effect], profile: LengthProfile) -> bool:
        return any(self._size(effect, profile).is_over for effect in effects)

    def _size(self, effect: Effect, profile: LengthProfile) -> _Sized:
        scale = effect.inflation * profile.unseen_pack_size / effect.rows
        by_chance = chi_squared_limit(effect.degrees, self.chance / effect.tries)
        noise = _CHANCE_MARGIN * by_chance * scale
        noise += max((self._by_files(effect, each) for each in profile.likeness), default=0)
        allowed = self.class_share if effect.by_class else self.rank_share
        if isinstance(effect.pattern, Start):
            allowed = self.start_share
        elif profile.packed:
            allowed += self._packer_allowance(effect)
        expected = effect.degrees / effect.rows
        return _Sized(
            effect, share=effect.squares / effect.rows - expected, limit=allowed + noise - expected
        )

    def _by_files(self, effect: Effect, likeness: Likeness) -> float:
        """What files that are this alike inside give by chance, in any shuffled list."""
        level = self.chance / effect.tries
        share = likeness.share * (_CLASS_LIKENESS_MARGIN if effect.by_class else _LIKENESS_MARGIN)
        if isinstance(effect.pattern, Selection):
            return share * chi_squared_limit(effect.degrees, level) / likeness.files
        if isinstance(effect.pattern, Start):
            return share * chi_squared_limit(1, level) * likeness.nearness
        if not likeness.nearness:  # the mix of files does not change with time
            return 0.0
        # Time tells apart only as many sets of files as were open one after another.
        degrees = max(1, min(effect.degrees, likeness.nearness * likeness.files))
        return share * min(1, chi_squared_limit(degrees, level) / likeness.files)

    def _packer_allowance(self, effect: Effect) -> float:
        """A packer moves sequences within its window, which fades in longer stretches."""
        allowance = self.packer_share
        if effect.by_class:
            allowance *= self.class_share / max(self.rank_share, MIN_DIVISOR)
        return allowance * min(1, self.packer_window / effect.span)


def _nearest_to_limit(sized: Iterable[_Sized]) -> _Sized:
    return max(sized, key=lambda item: item.share / item.limit)


def _fault(sized: _Sized, quantity: str) -> str:
    figure = _figure(sized, quantity)
    if isinstance(sized.effect.pattern, Selection):
        return f"the run's lengths are not the data set's, by {figure}"
    if sized.effect.over_time:
        return f"{quantity} predicts when a sample is seen, by {figure}"
    return f"samples are alike in {quantity} within {figure}"


def _figure(sized: _Sized, quantity: str) -> str:
    pattern = sized.effect.pattern
    if sized.effect.by_class:
        what = (
            "its choice of samples"
            if isinstance(pattern, Selection)
            else _describe(pattern, quantity)
        )
        size = f"an effect of {sized.share:.3f} on the spread of {quantity}"
        return f"{what}: {size}, where the limit is {sized.limit:.3f}"
    if isinstance(pattern, Start | Selection):
        size = f"{math.sqrt(max(sized.share, 0)):.2f} standard deviations of rank in {quantity}"
        limit = math.sqrt(sized.limit)
        return f"{_describe(pattern, quantity)}: {size}, where the limit is {limit:.2f}"
    size = f"{min(max(sized.share, 0), 1):.1%} of the variation in {quantity}"
    return f"{_describe(pattern, quantity)}: {size}, where the limit is {sized.limit:.1%}"


def _describe(pattern: Pattern, quantity: str) -> str:
    low, high = ("short", "long") if quantity == "length" else ("low", "high")
    match pattern:
        case Trend(rising):
            return f"a trend from {low} to {high}" if rising else f"a trend from {high} to {low}"
        case Cycle(period):
            return f"a cycle of {period:,.1f} steps"
        case Start(steps):
            return f"a shift in the first {counted(steps, 'step')}"
        case Selection(shorter):
            return f"a lean toward {low if shorter else high} samples"
        case Stretches(steps):
            return "single steps" if steps == 1 else f"stretches of {steps:,} steps"
