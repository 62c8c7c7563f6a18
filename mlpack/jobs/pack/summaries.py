"""The manifest of a finished job, and the summary that is read back from it."""

from __future__ import annotations

import platform
from collections import defaultdict
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import numpy as np

from mlpack._version import __version__
from mlpack.common.arrays import Array, scramble
from mlpack.common.results import PackSummary, efficiency, share_lost
from mlpack.formats.containers import generated
from mlpack.formats.packed.format import Totals
from mlpack.formats.packed.registry import format_named
from mlpack.formats.part import Part
from mlpack.jobs.engine.resume import Request
from mlpack.jobs.pack.placement import Placement
from mlpack.jobs.pack.scatter import ContentTally
from mlpack.jobs.pack.statistics import Statistics
from mlpack.packing.problem import Histogram
from mlpack.sequences.columns.layout import MASKED_LM_COLUMNS, Layout, Role
from mlpack.sequences.columns.targets import target_columns
from mlpack.sequences.hashing import digest_of, format_digest
from mlpack.sources.manifest import FileRead, ListedFile, Manifest, Shard
from mlpack.sources.source import Source, copies_among
from mlpack.storage import printable_name

_LIBRARIES = ("numpy", "numba", "pyarrow", "highspy", "h5py")  # those that can change the output


def build_manifest(
    *,
    request: Request,
    seed: int,
    statistics: Statistics,
    placement: Placement,
    content: ContentTally,
    shards: Sequence[Shard],
    sidecars: Sequence[ListedFile],
) -> Manifest:
    source = request.source
    rows = _by_file(source, statistics.parts, np.diff(statistics.first_ids).tolist())
    supervised = _supervised_tokens(statistics.layout, content, placement.tokens)
    return Manifest(
        format=str(request.options.format),
        algorithm=placement.algorithm,
        sequences=placement.sequences,
        tokens=placement.tokens,
        packs=placement.packs,
        lower_bound_packs=placement.lower_bound_packs,
        max_length=placement.max_length,
        max_per_pack=placement.max_per_pack,
        masked_slots=placement.masked_slots,
        dropped=placement.dropped,
        dropped_empty=placement.dropped_empty,
        dropped_untrained=placement.dropped_untrained,
        truncated=placement.truncated,
        split_sequences=placement.split_sequences,
        pieces=placement.pieces,
        tokens_lost=placement.tokens_lost,
        ratio=placement.sequences / placement.packs,
        efficiency=efficiency(placement.tokens, placement.packs, placement.max_length),
        seed=seed,
        too_long=request.options.too_long,
        source_digest=format_digest(content.source_digest),
        packed_digest=format_digest(content.packed_digest),
        supervised_tokens_lost=content.supervised_tokens_lost,
        left_without_target=content.left_without_target,
        supervised_tokens=supervised,
        supervised_share=None if supervised is None else supervised / placement.tokens,
        inherited_faults=tuple(fault.name.lower() for fault in statistics.inherited_faults),
        bert=statistics.layout.is_bert,
        generated=source.is_generated,
        notice=generated.NOTICE if source.is_generated else None,
        source=printable_name(source.name),
        files_read=tuple(FileRead(name=name, rows=count) for name, count in rows.items()),
        passed_over=source.passed_over,
        notes=(
            *source.notes,
            *notes_on_sequences(
                statistics,
                placement,
                without_target=content.without_target,
                left_without_target=content.left_without_target,
            ),
            *_notes_on_copies(source, statistics, content, rows),
        ),
        tokenizer=source.preparation.tokenizer,
        options=request.options,
        source_fingerprint=request.source_fingerprint,
        layout=statistics.layout,
        restored=statistics.restored,
        versions={"mlpack": __version__} | {name: metadata.version(name) for name in _LIBRARIES},
        platform=f"{platform.system()} {platform.machine()}",
        shards=tuple(shards),
        sidecars=tuple(sidecars),
    )


def _supervised_tokens(layout: Layout, content: ContentTally, tokens: int) -> int | None:
    """Plain text is trained on whole. None where the labels or masks are not per token."""
    if layout.masked_lm or target_columns(layout):
        return content.supervised_tokens
    elsewhere = [role.find(layout.per_sequence) for role in (Role.LABELS, Role.LOSS_MASK)]
    return tokens if layout.has_tokens and not any(elsewhere) else None


def notes_on_sequences(
    statistics: Statistics,
    placement: Placement,
    *,
    without_target: int,
    left_without_target: int = 0,
) -> list[str]:
    return [
        *statistics.notes,
        *_notes_on_targets(without_target, left_without_target, placement),
    ]


def _notes_on_targets(without_target: int, by_truncation: int, placement: Placement) -> list[str]:
    if not without_target:
        return []
    sequences = placement.sequences
    if without_target == sequences:
        note = "No sequence has a target, so there is nothing to train on."
    else:
        note = f"{without_target:,} of {sequences:,} sequences have no target."
    if by_truncation:
        note += f" Truncation cut off all the targets of {by_truncation:,}."
    if without_target < sequences and not placement.split_sequences:
        note += " To leave them out, pass --drop-untrained."
    return [note]


def _column_roles(manifest: Manifest) -> dict[str, list[str]]:
    layout = manifest.layout
    return {
        "tokens": [layout.tokens] if layout.tokens else [],
        "per_token": [name for name in layout.per_token if name != layout.tokens],
        "per_masked_token": list(MASKED_LM_COLUMNS) if layout.masked_lm else [],
        "per_sequence": list(layout.per_sequence),
        "left_out": list(manifest.restored),
    }


def _by_file(source: Source, parts: Sequence[Part], amounts: Sequence[int]) -> dict[str, int]:
    totals: dict[str, int] = defaultdict(int)
    for part, amount in zip(parts, amounts, strict=True):
        totals[source.name_of(part.path)] += amount
    return totals


def _notes_on_copies(
    source: Source, statistics: Statistics, content: ContentTally, rows: dict[str, int]
) -> list[str]:
    if not content.part_digests:
        return []
    digests = _by_file(source, statistics.parts, content.part_digests)
    groups = copies_among({name: digest for name, digest in digests.items() if rows[name]})
    return [
        f"These files hold the same rows, and all were packed: {', '.join(names)}."
        for names in groups
    ]


def tally_of_lengths(lengths: Array) -> ContentTally:
    """For data without tokens, whose only content is how often each length occurs."""
    histogram = Histogram.of(lengths)
    dropped = len(lengths) - histogram.sequences
    used = np.append(histogram.lengths, 0) if dropped else histogram.lengths
    counts = np.append(histogram.counts, dropped) if dropped else histogram.counts
    digest = digest_of(scramble(used) * counts.astype(np.uint64))
    return ContentTally(source_digest=digest, packed_digest=digest)


def totals_of(manifest: Manifest) -> Totals:
    return Totals(
        sequences=manifest.sequences,
        tokens=manifest.tokens,
        packs=manifest.packs,
        max_length=manifest.max_length,
        dropped=manifest.dropped,
    )


def summarise(
    manifest: Manifest, source: Source, output: Path, *, already_done: bool
) -> PackSummary:
    one_file_per_rank = format_named(manifest.format).one_file_per_rank
    return PackSummary(
        algorithm=manifest.algorithm,
        sequences=manifest.sequences,
        tokens=manifest.tokens,
        packs=manifest.packs,
        ratio=manifest.ratio,
        efficiency=manifest.efficiency,
        lower_bound_packs=manifest.lower_bound_packs,
        max_length=manifest.max_length,
        max_per_pack=manifest.max_per_pack,
        seed=manifest.seed,
        dropped=manifest.dropped,
        dropped_empty=manifest.dropped_empty,
        dropped_untrained=manifest.dropped_untrained,
        truncated=manifest.truncated,
        supervised_tokens_lost=manifest.supervised_tokens_lost,
        format=manifest.format,
        max_ranks=len(manifest.shards) if one_file_per_rank else None,
        bert=manifest.bert,
        has_tokens=source.has_tokens,
        generated=manifest.generated,
        notice=manifest.notice,
        source_digest=manifest.source_digest,
        passed_over=list(source.passed_over),
        output=str(output),
        already_done=already_done,
        files_read=[{"name": file.name, "rows": file.rows} for file in manifest.files_read],
        notes=list(manifest.notes),
        columns=_column_roles(manifest),
        supervised_tokens=manifest.supervised_tokens,
        supervised_share=manifest.supervised_share,
        left_without_target=manifest.left_without_target,
        split_sequences=manifest.split_sequences,
        pieces=manifest.pieces,
        tokens_lost=manifest.tokens_lost,
        share_lost=share_lost(manifest.tokens_lost, manifest.tokens),
    )
