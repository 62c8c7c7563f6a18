"""What a finished job leaves beside its shards, and the summary that is read back from it."""

from __future__ import annotations

import json
import platform
from dataclasses import asdict, fields
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import mlpack
from mlpack.arrays import scramble
from mlpack.errors import MlpackError
from mlpack.files import read_small, write_whole, written_whole
from mlpack.formats.containers import generated, parquet
from mlpack.formats.packed import habana
from mlpack.pipeline.placement import load_array
from mlpack.pipeline.resume import Request
from mlpack.pipeline.tasks import BuildJob, blocks_of, describe_file
from mlpack.results import PackSummary
from mlpack.sequences.hashing import digest_of, format_digest
from mlpack.sequences.ragged import BATCH_VALUES
from mlpack.sources.discovery import Source
from mlpack.sources.manifest import FORMAT_VERSION, SAMPLE_INDEX, Manifest

_LIBRARIES = ("numpy", "numba", "pyarrow", "highspy", "h5py")


def build_manifest(
    job: BuildJob, source: Source, request: Request, seed: int, restored: dict[str, str]
) -> Manifest:
    placement = job.placement
    receipts = job.read_receipts("write", placement.shards)
    sidecars = [entry for receipt in receipts for entry in receipt[1:]]
    if job.format != "parquet":
        sidecars.append(_write_sample_index(job))
    figures = {
        name: value
        for name, value in asdict(placement).items()
        if name not in ("shards", "block_packs")
    }
    return {
        "format_version": FORMAT_VERSION,
        "format": job.format,
        **figures,
        "ratio": placement.sequences / placement.packs,
        "efficiency": placement.tokens / (placement.packs * placement.max_length),
        "seed": seed,
        "too_long": request.settings.too_long,
        **_tally(job),
        "bert": job.layout.is_bert,
        "generated": source.is_generated,
        "notice": generated.NOTICE if source.is_generated else None,
        "source": source.name,
        **request.recorded(),
        "layout": asdict(job.layout),
        "restored": restored,
        "versions": {
            "mlpack": mlpack.__version__,
            **{name: metadata.version(name) for name in _LIBRARIES},
        },
        "platform": f"{platform.system()} {platform.machine()}",
        "shards": [receipt[0] for receipt in receipts],
        "sidecars": sidecars,
    }


def summarise(manifest: Manifest, source: Source, output: Path, already_done: bool) -> PackSummary:
    return PackSummary(
        **{
            field.name: manifest[field.name]
            for field in fields(PackSummary)
            if field.name in manifest
        },
        max_ranks=None if manifest["format"] == "parquet" else len(manifest["shards"]),
        has_tokens=source.has_tokens,
        passed_over=list(source.passed_over),
        output=str(output),
        already_done=already_done,
    )


def require_free_metadata_name(output: Path) -> None:
    path = habana.metadata_path(output)
    if path.exists() and b'"written_by": "mlpack"' not in read_small(path, 1 << 20):
        raise MlpackError(
            "Habana's metadata goes here, but mlpack did not write this file", "Move it away.", path
        )


def write_habana_metadata(manifest: Manifest, output: Path) -> None:
    figures = (manifest[name] for name in ("sequences", "tokens", "packs", "max_length", "dropped"))
    write_whole(
        habana.metadata_path(output), json.dumps(habana.metadata(*figures), indent=2) + "\n"
    )


def _tally(job: BuildJob) -> dict[str, Any]:
    if job.shuffle is None:
        counts = np.zeros(job.placement.max_length + 1, np.int64)
        lengths = load_array(job.work, "lengths")
        for start in range(0, len(lengths), 8 * BATCH_VALUES):
            counts += np.bincount(lengths[start : start + 8 * BATCH_VALUES], minlength=len(counts))
        used = np.flatnonzero(counts)
        digest = format_digest(digest_of(scramble(used) * counts[used].astype(np.uint64)))
        return {"source_digest": digest, "packed_digest": digest, "supervised_tokens_lost": 0}
    receipts = job.read_receipts("scatter", len(job.id_ranges))
    totals = {name: sum(receipt[name] for receipt in receipts) for name in receipts[0]}
    return {
        name: format_digest(total) if name.endswith("digest") else total
        for name, total in totals.items()
    }


def _write_sample_index(job: BuildJob) -> dict[str, Any]:
    blocks = (
        block
        for shard in range(job.placement.shards)
        for block in blocks_of(job, shard, lambda _: None, None)
    )
    with written_whole(job.staged / SAMPLE_INDEX) as temporary:
        parquet.write(temporary, blocks)
    return describe_file(job.staged / SAMPLE_INDEX)
