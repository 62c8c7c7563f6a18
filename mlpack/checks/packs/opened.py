"""Packed data that is to be judged. Unlike data that is to be used, it may be damaged."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mlpack.common.errors import MlpackError
from mlpack.formats.packed.format import ImpliedLimits
from mlpack.sources.file_faults import FileFault, file_faults
from mlpack.sources.manifest import Manifest, read_manifest
from mlpack.sources.packed.data import PackedData
from mlpack.storage import PathLike, is_folder, locate


class Limit(NamedTuple):
    value: int | None
    origin: str = ""


class PackLimits(NamedTuple):
    """The packs themselves never set these, since they may be the ones that break them."""

    max_length: Limit
    max_per_pack: Limit


@dataclass(frozen=True, kw_only=True)
class OpenedPacks:
    path: Path
    manifest: Manifest | None
    limits: PackLimits
    file_faults: tuple[FileFault, ...]
    data: PackedData | None  # None if it cannot be opened
    error: MlpackError | None  # and then, why


def open_packs(
    path: PathLike,
    *,
    max_length: int | None = None,
    max_per_pack: int | None = None,
    column: str | None = None,
    as_is: bool = False,
    or_unpacked: bool = False,
) -> OpenedPacks:
    """Damage that the manifest proves is evidence. Anything else is bad input, and raises."""
    folder = locate(path)
    manifest = read_manifest(folder) if is_folder(folder) else None
    data = None
    error = None
    try:
        data = PackedData(path, column, as_is=as_is, or_unpacked=or_unpacked)
    except MlpackError as refusal:
        error = refusal
    faults: tuple[FileFault, ...] = ()
    if manifest is not None:
        faults = tuple(file_faults(folder, manifest, data.files if data else (), checksums=True))
    if error is not None and not faults:
        raise error

    implied = data.implied_limits if data else ImpliedLimits()
    limits = PackLimits(
        max_length=_first_known(
            Limit(max_length, "as given"),
            Limit(manifest.max_length if manifest else None, "from the manifest"),
            Limit(implied.max_length, implied.origin),
        ),
        max_per_pack=_first_known(
            Limit(max_per_pack, "as given"),
            Limit(manifest.max_per_pack if manifest else None, "from the manifest"),
            Limit(implied.max_per_pack, implied.origin),
        ),
    )
    return OpenedPacks(
        path=folder, manifest=manifest, limits=limits, file_faults=faults, data=data, error=error
    )


def _first_known(*candidates: Limit) -> Limit:
    for limit in candidates:
        if limit.value is not None:
            return limit
    return Limit(None)
