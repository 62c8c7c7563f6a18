"""Judge the effects of time on length by their size, beyond what chance and an honest packer give."""

from __future__ import annotations

from dataclasses import dataclass

from mlpack.checks.rules.outcome import Outcome, broken, passed, skipped
from mlpack.evidence.runs.chance import chi_squared_limit
from mlpack.evidence.runs.length_effects import Effect, LengthProfile

_MARGIN = 1.3  # on chance: the sums are only close to chi-squared, and neighbouring online packs depend a little
_USUAL_UNSEEN_PACK = 3
_BLIND = 0.9  # a limit above this would let sorted data through


@dataclass(frozen=True)
class LengthLimits:
    chance: float
    rank_share: float
    class_share: float
    packer_share: float = 0.0
    packer_window: float = 1.0

    def judge(self, profile: LengthProfile, over_time: bool | None, prefix: str = "") -> Outcome:
        """Judge the effects along time, those within small groups, or with None all."""
        if not profile.effects:
            return passed(f"{prefix}all samples have one length")
        effects = [
            e for e in profile.effects if over_time in (None, e.over_time)
        ] or profile.effects
        usual = min(profile.unseen_pack_size, _USUAL_UNSEEN_PACK)
        sized = [(*self._size(effect, profile, usual), effect) for effect in effects]
        by_rank = [item for item in sized if not item[2].by_class]
        # An effect on ranks reads as a plain share, so it is the one to show unless only the mix is at fault.
        nearest = (max(group, key=lambda item: item[0] / item[1]) for group in (by_rank, sized))
        if beyond := next((item for item in nearest if item[0] > item[1]), None):
            if all(
                s <= most
                for s, most in (self._size(e, profile, profile.unseen_pack_size) for e in effects)
            ):
                remedy = "add a pack column, or give --packed"
                return skipped(
                    f"{prefix}large packs could explain the effect of {_figure(*beyond)}; {remedy}"
                )
            fault = (
                "length predicts when a sample is seen, by"
                if beyond[2].over_time
                else "lengths are alike within"
            )
            return broken(f"{prefix}{fault} {_figure(*beyond)}")
        if not (telling := [item for item in by_rank if item[1] <= _BLIND]):
            return skipped(f"{prefix}too few packs to tell: give a longer trace")
        return passed(
            f"{prefix}nearest to its limit is {_figure(*max(telling, key=lambda item: item[0] / item[1]))}"
        )

    def _size(self, effect: Effect, profile: LengthProfile, unseen: float) -> tuple[float, float]:
        """The share explained beyond what is expected, and its limit."""
        scale = effect.inflation * unseen / effect.rows
        noise = _MARGIN * chi_squared_limit(effect.degrees, self.chance / effect.tries) * scale
        expected = effect.degrees / effect.rows
        floor = self.class_share if effect.by_class else self.rank_share
        if (
            profile.packed
        ):  # a packer moves sequences within its window; that fades in longer stretches
            weight = self.class_share / max(self.rank_share, 1e-9) if effect.by_class else 1
            floor += self.packer_share * weight * min(1, self.packer_window / effect.span)
        return effect.squares / effect.rows - expected, floor + noise - expected


def _figure(share: float, limit: float, effect: Effect) -> str:
    if effect.by_class:
        return f"{effect.pattern}: an effect of {share:.3f} on the mix of lengths, where the limit is {limit:.3f}"
    return f"{effect.pattern}: {min(max(share, 0), 1):.1%} of the variation in length, where the limit is {limit:.1%}"
