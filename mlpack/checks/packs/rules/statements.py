"""Is what the manifest and a vendor's metadata say about the data true?"""

from __future__ import annotations

import math
from collections.abc import Iterator

from mlpack.checks.engine.outcome import Outcomes, broken, or_else, passed, warned
from mlpack.checks.engine.registry import check
from mlpack.checks.packs.inspection import Inspection
from mlpack.checks.packs.recount import Recount
from mlpack.checks.packs.rules.wording import SPLITTING_IS_NOT_LISTED, unreadable
from mlpack.checks.submission.logs.events import as_number
from mlpack.common.errors import brief
from mlpack.common.results import efficiency
from mlpack.common.wording import counted
from mlpack.formats.packed.format import StatedRatio
from mlpack.sequences.hashing import format_digest
from mlpack.sources.manifest import MANIFEST, Manifest

_ROUNDING = 1e-12  # a manifest's figures are exact, but for floating point


@check("stated_figures")
def figures_match_a_recount(inspection: Inspection, *, tolerance: float) -> Outcomes:
    recount = inspection.recount
    if recount is None:
        yield unreadable(inspection)
        return
    found = list(_wrong_sidecar_ratio(inspection.stated_ratio, recount.ratio, tolerance))
    if inspection.manifest is not None:
        path = inspection.manifest_path
        found += [broken(fault, path) for fault in _manifest_faults(inspection.manifest, recount)]
        yield from or_else(found, passed("the manifest agrees with a recount of the tokens"))
        return
    yield from found
    if recount.ids is not None and inspection.is_folder:
        yield warned(
            f"this is mlpack's format, but there is no {MANIFEST}: the folder may be unfinished"
        )


def _wrong_sidecar_ratio(stated: StatedRatio | None, ratio: float, tolerance: float) -> Outcomes:
    if stated is None or not ratio:
        return
    if abs((as_number(stated.value) or 0) / ratio - 1) > tolerance:
        fault = f"{stated.key} is {brief(stated.value, 40)}, but the data holds {ratio:.4f}"
        yield broken(fault, stated.path)


def _manifest_faults(manifest: Manifest, recount: Recount) -> list[str]:
    faults = list(_wrong_counts(manifest, recount))
    digest = format_digest(sum(recount.file_digests.values()))
    if recount.has_tokens and digest != manifest.packed_digest:
        faults.append("the content does not match packed_digest")
    if not faults and not manifest.matches_own_checksum:
        faults.append("it was edited: it does not match its own checksum")
    return faults


def _wrong_counts(manifest: Manifest, recount: Recount) -> Iterator[str]:
    true_efficiency = efficiency(recount.tokens, recount.packs, manifest.max_length)
    figures = {
        "sequences": (manifest.sequences, recount.sequences),
        "tokens": (manifest.tokens, recount.tokens),
        "packs": (manifest.packs, recount.packs),
        "ratio": (manifest.ratio, recount.ratio),
        "efficiency": (manifest.efficiency, true_efficiency),
    }
    for name, (stated, true) in figures.items():
        if not math.isclose(stated, true, rel_tol=_ROUNDING):
            yield f"{name} is {stated:,.10g} in the manifest, but {true:,.10g} in the data"

    stated_packs = {shard.name: shard.packs for shard in manifest.shards}
    for file, packs in recount.file_packs.items():
        stated = stated_packs.get(file.name, packs)
        if stated != packs:
            yield f"{file.name} has {stated:,} packs in the manifest, but {packs:,} in the data"


@check("changes_disclosed")
def changes_are_disclosed(inspection: Inspection) -> Outcomes:
    manifest = inspection.manifest
    if inspection.recount is None:
        yield unreadable(inspection)
    elif manifest is None:
        return
    elif manifest.truncated or manifest.dropped:
        yield warned(
            f"{counted(manifest.truncated, 'sequence')} truncated to {manifest.max_length} tokens "
            f"and {manifest.dropped:,} dropped, as the manifest discloses"
        )
    elif manifest.split_sequences and inspection.recount.has_pieces:
        split = counted(manifest.split_sequences, "sequence")
        yield passed(f"no sequence was truncated or dropped; {split} split")
    elif inspection.recount.has_tokens and manifest.source_digest != manifest.packed_digest:
        fault = (
            "the packs differ from their source, "
            "but the manifest admits no truncated or dropped sequence"
        )
        yield broken(fault, inspection.manifest_path)
    elif manifest.generated:
        yield warned("this is generated data with random tokens, not for training")
    else:
        yield passed("no sequence was truncated or dropped")


@check("not_split")
def sequences_are_not_split(inspection: Inspection) -> Outcomes:
    manifest = inspection.manifest
    if inspection.recount is not None and inspection.recount.has_pieces:
        split = "sequences" if manifest is None else counted(manifest.split_sequences, "sequence")
        yield broken(f"{split} split into pieces. {SPLITTING_IS_NOT_LISTED}")
    elif inspection.recount is not None and manifest is not None:
        yield passed("no sequence was split")
