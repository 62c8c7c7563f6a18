"""Does a blend give each set its declared share of the packs, all through the run?"""

from __future__ import annotations

from typing import NamedTuple

from mlpack.checks.engine.outcome import Outcomes, broken, passed, skipped
from mlpack.checks.engine.registry import check
from mlpack.checks.randomness.chance import share_limit
from mlpack.checks.randomness.mix import Mix, Portion
from mlpack.checks.runs.blend import Blend
from mlpack.checks.runs.outcomes import NO_TRACES

_TOO_SHORT = "too few packs to tell: give a longer trace"


class _Gap(NamedTuple):
    """Between a portion and the share that is expected of it."""

    portion: Portion
    expected: float
    limit: float

    @classmethod
    def of(
        cls, mix: Mix, portion: Portion, expected: float, *, tolerance: float, level: float
    ) -> _Gap:
        draws = portion.packs / mix.dispersions[portion.source]
        # A set that has too few packs is the others having too many.
        side = expected if portion.share >= expected else 1 - expected
        by_chance = share_limit(draws, side, level / 2) - side
        by_rounding = len(mix.whole) / max(portion.packs, 1)  # where the sets take turns
        always = tolerance * min(expected, 1 - expected)
        return cls(portion, expected, limit=always + by_chance + by_rounding)

    @property
    def can_tell(self) -> bool:
        """Whether any share at all would be too far off."""
        return self.limit < max(self.expected, 1 - self.expected)

    @property
    def excess(self) -> float:
        """Over 1, it is too large."""
        return abs(self.portion.share - self.expected) / self.limit


def _worst(gaps: list[_Gap]) -> _Gap | None:
    return max((gap for gap in gaps if gap.can_tell), key=lambda gap: gap.excess, default=None)


@check("declared_shares")
def sets_have_their_weights(blend: Blend, *, tolerance: float, chance: float) -> Outcomes:
    if not blend.mixes:
        yield skipped(NO_TRACES)
    for mix, token_shares in zip(blend.mixes, blend.token_shares, strict=True):
        packs = ", ".join(f"{portion.share:.1%}" for portion in mix.whole)
        tokens = ", ".join(f"{share:.1%}" for share in token_shares)
        measured = f"{packs} of the packs, and {tokens} of the tokens"
        if blend.shares is None:
            yield skipped(f"the sets have {measured}; give --weights", mix.path)
            continue
        level = chance / len(mix.whole)
        gaps = [
            _Gap.of(mix, portion, share, tolerance=tolerance, level=level)
            for portion, share in zip(mix.whole, blend.shares, strict=True)
        ]
        worst = _worst(gaps)
        if worst is None:
            yield skipped(_TOO_SHORT, mix.path)
            continue
        figure = (
            f"the sets have {measured}; {blend.names[worst.portion.source]} is "
            f"declared at {worst.expected:.1%} of the packs, "
            f"and may be {100 * worst.limit:.1f} points off"
        )
        yield (broken if worst.excess > 1 else passed)(figure, mix.path)


@check("steady_mix")
def mix_holds_throughout(blend: Blend, *, tolerance: float, chance: float) -> Outcomes:
    if not blend.mixes:
        yield skipped(NO_TRACES)
    for mix in blend.mixes:
        level = chance / max(mix.stretches, 1)
        gaps = [
            _Gap.of(mix, portion, mix.whole[portion.source].share, tolerance=tolerance, level=level)
            for portion in mix.outliers
        ]
        worst = _worst(gaps)
        if worst is None:
            yield skipped(_TOO_SHORT, mix.path)
            continue
        portion = worst.portion
        figure = (
            f"{blend.names[portion.source]} has {portion.share:.1%} of the packs in steps "
            f"{portion.first_step} to {portion.last_step}, and {worst.expected:.1%} in the whole "
            f"run; the limit is {100 * worst.limit:.1f} points"
        )
        if worst.excess > 1:
            yield broken(figure, mix.path)
        else:
            yield passed(f"nearest to its limit, {figure}", mix.path)
