"""Judge the effects of time on length by their size, beyond what chance and a packer give."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from mlpack.checks.rules.outcome import Outcome, broken, passed, skipped
from mlpack.checks.rules.registry import MIN_DIVISOR
from mlpack.evidence.runs.chance import chi_squared_limit
from mlpack.evidence.runs.length_effects import Cycle, Effect, LengthProfile, Stretches, Trend
from mlpack.evidence.runs.pack_sample import ASSUMED_PACK_SIZE

# On chance: the sums are only close to chi-squared, and neighbouring online packs depend a little.
_CHANCE_MARGIN = 1.3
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

    def judge(self, profile: LengthProfile, over_time: bool | None = None) -> Outcome:
        """Judge the effects along time, those within small groups, or with None all of them."""
        if not profile.effects:
            return passed("all samples have one length")
        chosen = [effect for effect in profile.effects if over_time in (None, effect.over_time)]
        effects = chosen or profile.effects  # a very short run has no small groups
        usual_pack_size = min(profile.unseen_pack_size, ASSUMED_PACK_SIZE)
        sized = [self._size(effect, profile, usual_pack_size) for effect in effects]
        on_ranks = [item for item in sized if not item.effect.by_class]

        # An effect on ranks reads as a plain share, so it is shown unless only the mix is at fault.
        worst = _nearest_to_limit(on_ranks)
        if not worst.is_over:
            worst = _nearest_to_limit(sized)
        if worst.is_over:
            with_largest_packs = (
                self._size(effect, profile, profile.unseen_pack_size) for effect in effects
            )
            if any(item.is_over for item in with_largest_packs):
                return _failure(worst)
            remedy = "add a pack column, or give --packed"
            return skipped(f"large packs could explain the effect of {_figure(worst)}; {remedy}")

        telling = [item for item in on_ranks if item.limit <= _MAX_USEFUL_LIMIT]
        if not telling:
            return skipped("too few packs to tell: give a longer trace")
        return passed(f"nearest to its limit is {_figure(_nearest_to_limit(telling))}")

    def _size(self, effect: Effect, profile: LengthProfile, unseen_pack_size: float) -> _Sized:
        scale = effect.inflation * unseen_pack_size / effect.rows
        by_chance = chi_squared_limit(effect.degrees, self.chance / effect.tries)
        noise = _CHANCE_MARGIN * by_chance * scale
        allowed = self.class_share if effect.by_class else self.rank_share
        if profile.packed:
            allowed += self._packer_allowance(effect)
        expected = effect.degrees / effect.rows
        return _Sized(
            effect, share=effect.squares / effect.rows - expected, limit=allowed + noise - expected
        )

    def _packer_allowance(self, effect: Effect) -> float:
        """A packer moves sequences within its window, which fades in longer stretches."""
        allowance = self.packer_share
        if effect.by_class:
            allowance *= self.class_share / max(self.rank_share, MIN_DIVISOR)
        return allowance * min(1, self.packer_window / effect.span)


def _nearest_to_limit(sized: Iterable[_Sized]) -> _Sized:
    return max(sized, key=lambda item: item.share / item.limit)


def _failure(sized: _Sized) -> Outcome:
    if sized.effect.over_time:
        return broken(f"length predicts when a sample is seen, by {_figure(sized)}")
    return broken(f"lengths are alike within {_figure(sized)}")


def _figure(sized: _Sized) -> str:
    pattern = _describe(sized.effect.pattern)
    if sized.effect.by_class:
        size = f"an effect of {sized.share:.3f} on the mix of lengths"
        return f"{pattern}: {size}, where the limit is {sized.limit:.3f}"
    size = f"{min(max(sized.share, 0), 1):.1%} of the variation in length"
    return f"{pattern}: {size}, where the limit is {sized.limit:.1%}"


def _describe(pattern: Trend | Cycle | Stretches) -> str:
    if isinstance(pattern, Trend):
        return "a trend from short to long" if pattern.rising else "a trend from long to short"
    if isinstance(pattern, Cycle):
        return f"a cycle of {pattern.steps:,.1f} steps"
    return "single steps" if pattern.steps == 1 else f"stretches of {pattern.steps:,} steps"
