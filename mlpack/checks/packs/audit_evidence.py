"""What an audit knows beyond an inspection: the source, the claim, and what was possible."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from mlpack.checks.packs.content import ContentComparison, RepeatFinder, SourceComparer
from mlpack.checks.packs.inspection import Inspection, inspect_packs
from mlpack.checks.packs.located import Located
from mlpack.checks.packs.opened import OpenedPacks, PackLimits
from mlpack.checks.packs.recount import Recount
from mlpack.checks.packs.stored_order import SampledLengths
from mlpack.checks.randomness.lengths import LENGTH, Profile, Unseen, groupings_over_time
from mlpack.common.arrays import offsets_from
from mlpack.common.choices import TooLong
from mlpack.packing.problem import MAX_LENGTH, Histogram, Problem
from mlpack.sequences.faults import PackFault
from mlpack.sequences.too_long import TooLongPolicy
from mlpack.sources.options import PackOptions
from mlpack.sources.source import Source

PACKS_PER_STEP = 4  # the stored order is measured like a run whose steps have this many
_PACKS_TO_START_FROM = 5000  # in the search for a bound; more only slow the LP down


@dataclass(frozen=True, kw_only=True)
class Audit:
    inspection: Inspection
    claim: float | None
    comparison: ContentComparison | None = None  # None without a source
    repeated: Located = field(default_factory=Located)
    lower_bound: int | None = None  # on the packs; None where the row length is unknown
    stored_profile: Profile | None = None  # None if there are too few packs to measure


def measure_audit(
    opened: OpenedPacks, *, source: Source | None, too_long: str | None, claim: float | None
) -> Audit:
    """`too_long` says what the packer did, in place of what its manifest says."""
    if opened.data is None:
        return Audit(inspection=inspect_packs(opened), claim=claim)
    content: RepeatFinder | SourceComparer
    if source is None:
        content = RepeatFinder(opened.data)
    else:
        content = SourceComparer(opened.data, source, _stated_policy(opened, too_long))
    inspection = inspect_packs(opened, content.observe)
    if inspection.recount is None:
        return Audit(inspection=inspection, claim=claim)

    stated = opened.manifest.options if opened.manifest else PackOptions()
    if isinstance(content, SourceComparer):
        comparison = content.finish()
        repeated = comparison.repeated
    else:
        comparison = None
        repeated = content.finish()
    return Audit(
        inspection=inspection,
        claim=claim,
        comparison=comparison,
        repeated=repeated,
        lower_bound=_lower_bound(inspection.recount, opened.limits, stated.multiple_of),
        stored_profile=_stored_profile(inspection.recount.order),
    )


def _stated_policy(opened: OpenedPacks, too_long: str | None) -> TooLongPolicy:
    stated = opened.manifest.too_long_policy if opened.manifest else TooLongPolicy(None)
    offsets = None
    if opened.data is not None and opened.data.has_pieces and opened.manifest is None:
        offsets = opened.data.index.piece_offsets
    if offsets is not None and offsets.any():  # the data itself says where it was cut
        row_length = int(offsets[offsets > 0].min())
        return TooLongPolicy(row_length, TooLong.SPLIT)
    if too_long is None:
        return stated
    return replace(stated, max_length=opened.limits.max_length.value, action=too_long)


def _lower_bound(recount: Recount, limits: PackLimits, multiple_of: int) -> int | None:
    from mlpack.packing.algorithms.optimal import ALGORITHM, bound_from_packs  # loads numba

    max_length = limits.max_length.value
    max_per_pack = limits.max_per_pack.value or 0
    length_counts = recount.length_counts[recount.unseen_per_sequence :]
    if not max_length or max_length > MAX_LENGTH or not length_counts[1:].any():
        return None
    if PackFault.LENGTHS_DISAGREE in recount.faults:  # then only the totals prove anything
        by_tokens = -(-recount.seen_tokens // max_length)
        by_count = -(-recount.sequences // (max_per_pack or max_length))
        return max(by_tokens, by_count)
    counts = length_counts[: max_length + 1].copy()
    counts[-1] += length_counts[max_length + 1 :].sum()  # each takes a whole pack
    multiple_of = multiple_of if multiple_of and max_length % multiple_of == 0 else 1
    problem = Problem(
        histogram=Histogram.from_counts(counts).padded_to(multiple_of),
        max_length=max_length,
        max_per_pack=max_per_pack,
    )
    is_unsound = recount.faults or recount.too_long or recount.too_many
    if is_unsound or recount.unseen_per_sequence or multiple_of > 1:
        return ALGORITHM.count(problem, 0).lower_bound
    offsets = offsets_from(recount.order.pack_sizes[:_PACKS_TO_START_FROM])
    return bound_from_packs(problem, recount.packs, recount.order.lengths[: offsets[-1]], offsets)


def _stored_profile(order: SampledLengths) -> Profile | None:
    offsets = offsets_from(order.pack_sizes)
    steps = np.append(offsets[:-1:PACKS_PER_STEP], offsets[-1])
    groupings = groupings_over_time(
        LENGTH, order.lengths, steps, order.pack_of_sequence, is_packed=False, is_online=False
    )
    return None if groupings is None else Profile(groupings, Unseen())
