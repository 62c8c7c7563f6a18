"""`pack.*` rules that `check --packed` and `audit` share."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from functools import wraps

import numpy as np

from mlpack.checks.rules.outcome import (
    Outcome,
    Outcomes,
    broken,
    counted,
    few,
    or_else,
    passed,
    skipped,
    warned,
)
from mlpack.checks.rules.registry import check
from mlpack.errors import brief
from mlpack.evidence.packed.inspection import REPEATED_ID, TOO_LONG, TOO_MANY, Inspection, Located
from mlpack.files import read_small
from mlpack.formats.packed import habana
from mlpack.sequences.hashing import format_digest
from mlpack.sources.manifest import MANIFEST, is_unedited
from mlpack.submission.events import as_number

_Check = Callable[..., Outcomes]


def needs_packs(function: _Check) -> _Check:
    @wraps(function)
    def guarded(evidence: Inspection, **thresholds: float) -> Outcomes:
        if evidence.unreadable:
            yield skipped(evidence.unreadable)
        else:
            yield from function(evidence, **thresholds)

    return guarded


def _located(found: Located, fault: str) -> Outcome:
    return broken(f"{fault}: {found}", found.places[0][0])


@check("checksums")
def checksums(inspection: Inspection) -> Outcomes:
    if inspection.manifest is not None:
        found = (broken(fault, path) for path, fault in inspection.file_faults)
        yield from or_else(found, passed("every file matches its checksum"))


@check("stated_figures")
@needs_packs
def stated_figures(inspection: Inspection, *, tolerance: float) -> Outcomes:
    assert inspection.data is not None
    found = (
        list(_habana_metadata(inspection, tolerance)) if inspection.data.format == "habana" else []
    )
    if inspection.manifest is not None:
        found += [
            broken(fault, inspection.path / MANIFEST) for fault in _manifest_faults(inspection)
        ]
        yield from or_else(found, passed("the manifest agrees with a recount of the tokens"))
    else:
        yield from found
        if inspection.data.has_ids and inspection.path.is_dir():
            yield warned(
                f"this is mlpack's format, but there is no {MANIFEST}: the folder may be unfinished"
            )


def _manifest_faults(inspection: Inspection) -> list[str]:
    manifest, data = inspection.manifest, inspection.data
    assert manifest is not None and data is not None
    recounted = {
        "sequences": inspection.sequences,
        "tokens": inspection.tokens,
        "packs": inspection.packs,
        "ratio": inspection.ratio or 0,
    }
    recounted["efficiency"] = inspection.tokens / max(inspection.packs * manifest["max_length"], 1)
    faults = [
        f"{name} is {manifest[name]:,.10g} in the manifest, but {value:,.10g} in the data"
        for name, value in recounted.items()
        if not math.isclose(manifest[name], value, rel_tol=1e-12)
    ]
    stated_packs = {shard["name"]: shard["packs"] for shard in manifest["shards"]}
    faults += [
        f"{file.name} has {stated_packs[file.name]:,} packs in the manifest, but {count:,} in the data"
        for file, count in inspection.file_packs.items()
        if stated_packs.get(file.name, count) != count
    ]
    if (
        data.layout.tokens
        and format_digest(sum(inspection.file_digests.values())) != manifest["packed_digest"]
    ):
        faults.append("the content does not match packed_digest")
    return faults or ["it was edited: it does not match its own checksum"] * (
        not is_unedited(manifest)
    )


def _habana_metadata(inspection: Inspection, tolerance: float) -> Outcomes:
    path = habana.metadata_path(inspection.path)
    try:
        stated = (
            json.loads(read_small(path, 1 << 20))["avg_seq_per_sample"]
            if path.is_file()
            else inspection.ratio
        )
    except (ValueError, KeyError, TypeError, RecursionError):
        stated = None
    if inspection.ratio and abs((as_number(stated) or 0) / inspection.ratio - 1) > tolerance:
        yield broken(
            f"avg_seq_per_sample is {brief(stated, 40)}, but the data holds {inspection.ratio:.4f}",
            path,
        )


@check("within_limits")
@needs_packs
def within_limits(inspection: Inspection) -> Outcomes:
    length, count = inspection.limits
    found = []
    if over := inspection.faults.get(TOO_LONG):
        found.append(
            _located(
                over,
                f"{counted(over.count, 'pack')} over {length.value} tokens ({length.origin}), "
                f"up to {inspection.longest_pack:,}",
            )
        )
    if over := inspection.faults.get(TOO_MANY):
        found.append(
            _located(
                over,
                f"{counted(over.count, 'pack')} with more than {count.value} sequences ({count.origin})",
            )
        )
    if length.value is None:
        found.append(skipped("nothing says how long a pack may be: give --max-length"))
    cap = f" or {count.value} sequences ({count.origin})" if count.value else ""
    yield from or_else(
        found, passed(f"no pack is over {length.value} tokens ({length.origin}){cap}")
    )


@check("sound")
@needs_packs
def sound(inspection: Inspection) -> Outcomes:
    found = (
        _located(where, f"in {counted(where.count, 'pack')}, {fault}")
        for fault, where in inspection.faults.items()
        if fault not in (TOO_LONG, TOO_MANY, REPEATED_ID)
    )
    yield from or_else(found, passed(f"all {inspection.packs:,} packs agree with their lengths"))


@check("every_id_once")
@needs_packs
def every_id_once(inspection: Inspection) -> Outcomes:
    assert inspection.data is not None
    if not inspection.data.has_ids:
        return
    if sidecar := inspection.data.sample_index:
        row = 0
        for batch in (
            inspection.data.read_index_columns(sidecar) if not inspection.ids_seen.any() else ()
        ):
            inspection.note_ids(sidecar, row, batch)
            row += batch.num_rows
    found, manifest, seen = [], inspection.manifest, inspection.ids_seen
    if repeated := inspection.faults.get(REPEATED_ID):
        found.append(
            _located(repeated, f"{counted(repeated.count, 'id')} repeated or out of range")
        )
    present, dropped = int(np.count_nonzero(seen)), manifest["dropped"] if manifest else 0
    used = len(seen) - int(np.argmax(seen[::-1])) if present else 0
    total = manifest["sequences"] + dropped if manifest else used
    if used > total:
        found.append(broken(f"id {used - 1} is past the source's {total:,} sequences"))
    elif (absent := total - dropped - present) > 0 and (manifest or inspection.path.is_dir()):
        gaps = np.flatnonzero(
            ~np.append(seen[:total], np.zeros(min(5, max(0, total - len(seen))), bool))
        )[:5]
        judge = (
            broken if manifest else warned
        )  # only a manifest can say that they were dropped on purpose
        found.append(
            judge(
                f"{counted(absent, 'id')} missing"
                + (f": {few(gaps, absent)}" if not dropped else "")
            )
        )
    yield from or_else(found, passed(f"each of {present:,} ids appears once"))


@check("changes_disclosed")
@needs_packs
def changes_disclosed(inspection: Inspection) -> Outcomes:
    if (manifest := inspection.manifest) is None:
        return
    truncated, dropped = manifest["truncated"], manifest["dropped"]
    changed = (
        inspection.data
        and inspection.data.layout.tokens
        and manifest["source_digest"] != manifest["packed_digest"]
    )
    if changed and not (truncated or dropped):
        yield broken(
            "the packs differ from their source, but the manifest admits no truncated or dropped sequence",
            inspection.path / MANIFEST,
        )
    elif truncated or dropped:
        yield warned(
            f"{counted(truncated, 'sequence')} truncated to {manifest['max_length']} "
            f"tokens and {dropped:,} dropped, as the manifest discloses"
        )
    elif manifest.get("generated"):
        yield warned("this is generated data with random tokens, not for training")
    else:
        yield passed("no sequence was truncated or dropped")
