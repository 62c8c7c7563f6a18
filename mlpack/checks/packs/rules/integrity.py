"""Are the files whole, and does every pack keep its limits and agree with itself?"""

from __future__ import annotations

from mlpack.checks.engine.outcome import Outcomes, broken, few, or_else, passed, skipped, warned
from mlpack.checks.engine.registry import check
from mlpack.checks.packs.ids import IdCoverage
from mlpack.checks.packs.inspection import Inspection
from mlpack.checks.packs.located import MAX_PLACES
from mlpack.checks.packs.rules.wording import NO_MAX_LENGTH, broken_at, unreadable
from mlpack.common.wording import counted


@check("checksums")
def files_match_checksums(inspection: Inspection) -> Outcomes:
    if inspection.manifest is not None:
        faults = [broken(fault.description, fault.path) for fault in inspection.file_faults]
        yield from or_else(faults, passed("every file matches its checksum"))


@check("within_limits")
def packs_keep_their_limits(inspection: Inspection) -> Outcomes:
    recount = inspection.recount
    if recount is None:
        yield unreadable(inspection)
        return
    max_length, max_per_pack = inspection.limits
    tokens = f"{max_length.value} tokens ({max_length.origin})"
    sequences = f"{max_per_pack.value} sequences ({max_per_pack.origin})"

    found = []
    if recount.too_long:
        packs = counted(recount.too_long.count, "pack")
        fault = f"{packs} over {tokens}, up to {recount.longest_pack:,}"
        found.append(broken_at(recount.too_long, fault))
    if recount.too_many:
        packs = counted(recount.too_many.count, "pack")
        found.append(broken_at(recount.too_many, f"{packs} with more than {sequences}"))
    if max_length.value is None:
        found.append(skipped(NO_MAX_LENGTH))
    limits = f"{tokens} or {sequences}" if max_per_pack.value else tokens
    yield from or_else(found, passed(f"no pack is over {limits}"))


@check("sound")
def packs_agree_with_their_lengths(inspection: Inspection) -> Outcomes:
    recount = inspection.recount
    if recount is None:
        yield unreadable(inspection)
        return
    faults = [
        broken_at(found, f"in {counted(found.count, 'pack')}, {fault.value}")
        for fault, found in recount.faults.items()
    ]
    packs = counted(recount.packs, "pack")
    yield from or_else(faults, passed(f"the lengths agree with the content in {packs}"))


@check("every_id_once")
def every_id_appears_once(inspection: Inspection) -> Outcomes:
    if inspection.recount is None:
        yield unreadable(inspection)
        return
    ids = inspection.recount.ids
    if ids is None:
        return
    found = []
    if ids.repeated:
        fault = f"{counted(ids.repeated.count, 'id')} repeated or out of range"
        found.append(broken_at(ids.repeated, fault))
    if ids.misfits:
        listed = few(ids.misfits[:MAX_PLACES], len(ids.misfits))
        found.append(broken(f"the pieces of these ids leave a gap, or overlap: {listed}"))
    found += _absent_ids(ids, inspection)
    yield from or_else(found, passed(f"each of {ids.present:,} ids appears once"))


def _absent_ids(ids: IdCoverage, inspection: Inspection) -> Outcomes:
    manifest = inspection.manifest
    if manifest is None:
        # Only a manifest could say whether they were dropped on purpose. Single shards have gaps.
        if inspection.is_folder and ids.present < ids.end:
            yield warned(_missing(ids, count=ids.end - ids.present))
        return
    in_source = manifest.whole_sequences + manifest.dropped
    missing = manifest.whole_sequences - ids.present
    if ids.end > in_source:
        yield broken(f"id {ids.end - 1} is past the source's {in_source:,} sequences")
    elif missing > 0 and manifest.dropped:  # the gaps do not tell lost ids from dropped ones
        yield broken(f"{counted(missing, 'id')} missing")
    elif missing > 0:
        yield broken(_missing(ids, count=missing))


def _missing(ids: IdCoverage, count: int) -> str:
    return f"{counted(count, 'id')} missing: {few(ids.first_gaps[:count], count)}"
