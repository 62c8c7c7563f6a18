"""All that can be known of packed data without its source. `check` and `audit` both judge it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from mlpack.checks.packs.opened import OpenedPacks, PackLimits
from mlpack.checks.packs.recount import Observer, OnRead, Recount, recount
from mlpack.common.errors import MlpackError
from mlpack.formats.packed.format import StatedRatio
from mlpack.sources.file_faults import FileFault
from mlpack.sources.manifest import MANIFEST, Manifest, sidecar_folder
from mlpack.storage import is_folder


@dataclass(frozen=True, kw_only=True)
class Inspection:
    path: Path
    is_folder: bool
    manifest: Manifest | None
    manifest_path: Path  # where it is, or would be
    limits: PackLimits
    file_faults: tuple[FileFault, ...]
    stated_ratio: StatedRatio | None  # by a vendor's sidecar
    recount: Recount | None  # None if shards that fail their checksums cannot even be read
    read_error: MlpackError | None  # and then, why

    @property
    def ratio(self) -> float | None:
        return None if self.recount is None else self.recount.ratio

    @property
    def algorithm(self) -> str | None:
        return None if self.manifest is None else self.manifest.algorithm


def inspect_packs(
    opened: OpenedPacks, observe: Observer | None = None, on_read: OnRead | None = None
) -> Inspection:
    """`observe` sees every sequence, and `on_read` every pack, which spares the caller a pass."""
    counted = None
    stated_ratio = None
    error = opened.error
    if opened.data is not None:
        stated_ratio = opened.data.format.stated_ratio(opened.path)
        try:
            counted = recount(opened.data, opened.limits, observe, on_read)
        except MlpackError as refusal:
            if not opened.file_faults:
                raise
            error = refusal
    return Inspection(
        path=opened.path,
        is_folder=is_folder(opened.path),
        manifest=opened.manifest,
        manifest_path=sidecar_folder(opened.path) / MANIFEST,
        limits=opened.limits,
        file_faults=opened.file_faults,
        stated_ratio=stated_ratio,
        recount=counted,
        read_error=error,
    )
