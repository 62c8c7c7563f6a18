"""`pack.*` rules that only `audit` runs: the claim, the content and the stored order."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlpack.arrays import offsets_from
from mlpack.checks.rules.batch import claim_of_two
from mlpack.checks.rules.length_limits import LengthLimits
from mlpack.checks.rules.outcome import (
    Outcome,
    Outcomes,
    broken,
    counted,
    or_else,
    passed,
    skipped,
    warned,
)
from mlpack.checks.rules.packs import needs_packs
from mlpack.checks.rules.registry import check
from mlpack.errors import brief
from mlpack.evidence.packed.content import Comparison
from mlpack.evidence.packed.inspection import Inspection
from mlpack.evidence.runs.length_effects import length_profile

_PACKS_A_GROUP = 4  # stored packs are read as a run with steps of this many


@dataclass(frozen=True)
class Audit:
    inspection: Inspection
    comparison: Comparison
    has_source: bool
    claim: float | None
    lower_bound: int | None

    @property
    def unreadable(self) -> str:
        return self.inspection.unreadable


@check("claimed_ratio")
@needs_packs
def claimed_ratio(audit: Audit, *, tolerance: float) -> Outcomes:
    if audit.claim is not None and (ratio := audit.inspection.ratio):
        error = abs(audit.claim / ratio - 1)
        figure = (
            f"the claim of {audit.claim:g} is {error:.1%} off the measured {ratio:.3f}, "
            f"where the limit is {tolerance:.0%}"
        )
        yield (
            passed(figure)
            if error <= tolerance
            else broken(f"{figure}. Report {ratio:.3f} times the packs in a step")
        )


@check("possible_ratio")
@needs_packs
def possible_ratio(audit: Audit, *, tolerance: float) -> Outcomes:
    if audit.lower_bound is None:
        yield skipped("nothing says how long a pack may be: give --max-length")
        return
    best = audit.inspection.sequences / audit.lower_bound
    figure = f"under these limits it takes at least {audit.lower_bound:,} packs, a ratio of {best:.3f} at most"
    if audit.claim is not None and audit.claim > best * (1 + tolerance):
        yield broken(f"the claim of {audit.claim:g} is impossible: {figure}")
    else:
        yield passed(figure)


@check("claimed_factor_of_two")
@needs_packs
def claimed_factor_of_two(audit: Audit, *, tolerance: float) -> Outcomes:
    yield from claim_of_two(audit.claim or 0, audit.inspection.algorithm, tolerance)


@check("same_content")
@needs_packs
def same_content(audit: Audit) -> Outcomes:
    if not audit.has_source:
        yield skipped("the source is unknown: give --source")
        return
    result = audit.comparison
    kinds = {
        "missing": result.missing,
        "repeated": result.repeated,
        "altered or foreign": result.foreign,
    }
    if faults := [
        f"{found.count:,} {kind} ({found})" for kind, found in kinds.items() if found.count
    ]:
        in_packs = result.foreign.places + result.repeated.places
        yield broken(
            f"{counted(result.intact, 'sequence')} intact; {'; '.join(faults)}",
            in_packs[0][0] if in_packs else None,
        )
    else:
        aside = f"; {result.set_aside:,} more were dropped, as disclosed" * bool(result.set_aside)
        yield passed(
            f"all {result.intact:,} sequences of the source are there, once each and intact{aside}"
        )
    if result.lost_columns:
        yield warned(
            f"the packs lack the source's {brief(', '.join(result.lost_columns))}, which was not compared"
        )


@check("no_copies")
@needs_packs
def no_copies(audit: Audit) -> Outcomes:
    inspection, repeated = audit.inspection, audit.comparison.repeated
    if not inspection.data or not inspection.data.layout.tokens:
        return
    first_with: dict[int, Path] = {}
    found: list[Outcome] = []
    for file, digest in inspection.file_digests.items():
        # A source may repeat itself, and then tiny shards can be alike honestly.
        if first_with.setdefault(digest, file) != file and repeated.count:
            found.append(
                broken(f"this shard holds the same sequences as {first_with[digest].name}", file)
            )
    if repeated.count and not audit.has_source:
        found.append(
            warned(
                f"{counted(repeated.count, 'sequence')} repeat another ({repeated}); "
                "only --source can show if that is right"
            )
        )
    yield from or_else(found, passed("no shard is a copy of another"))


@check("stored_order")
@needs_packs
def stored_order(audit: Audit, *, chance: float, rank_share: float, class_share: float) -> Outcomes:
    numbers, sizes, lengths = audit.inspection.order.sample()
    offsets = offsets_from(sizes)
    profile = length_profile(
        lengths,
        np.append(offsets[:-1:_PACKS_A_GROUP], offsets[-1]),
        np.repeat(numbers, sizes),
        edge=0,
    )
    if profile is None:
        yield skipped("too few packs to tell")
        return
    outcome = LengthLimits(chance, rank_share, class_share).judge(profile, None)
    detail = f"read in steps of {_PACKS_A_GROUP * audit.inspection.order.stride} packs, {outcome.message}"
    if outcome.status == "fail":
        detail = f"packs or whole files are sorted by length or recipe: {detail}"
    yield outcome._replace(message=detail)
