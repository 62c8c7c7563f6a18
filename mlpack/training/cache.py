"""Packed data as flat memory-mapped arrays, so that fetching a pack decodes nothing. Built once, under a lock."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array
from mlpack.errors import MlpackError
from mlpack.files import PathLike, explaining_os_errors, sync, write_whole
from mlpack.sequences import layout as names
from mlpack.sequences import packs, ragged
from mlpack.sequences.ragged import Batch
from mlpack.sources.packed import PackedData

_VERSION = 1
PACK_OFFSETS, TOKEN_OFFSETS, MASKED_OFFSETS = "\0packs", "\0tokens", "\0masked"


def cache_root(chosen: PathLike | None) -> Path:
    return (
        Path(chosen)
        if chosen
        else Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlpack"
    )


def built_once(root: Path, key: object, build: Callable[[Path], None]) -> Path:
    """Ranks that race wait for the first, and a build that was killed leaves nothing that looks whole."""
    folder = root.absolute() / hashlib.sha256(repr((_VERSION, key)).encode()).hexdigest()[:32]
    if folder.is_dir():
        return folder
    with explaining_os_errors(root):
        root.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.is_dir():
                building = folder.with_suffix(".building")
                shutil.rmtree(building, ignore_errors=True)
                building.mkdir()
                build(building)
                building.rename(folder)
    return folder


def cache_of(data: PackedData, root: Path) -> Path:
    if data.layout.tokens is None:
        raise MlpackError("it has lengths but no tokens", "Pack data that has tokens.", data.name)
    identity = data.manifest["shards"] if data.manifest else data.source.fingerprint()
    return built_once(root, (identity, data.layout), lambda folder: _build(data, folder))


def open_cache(folder: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """The layout, and one array a column. Sequences are in stored order."""
    contents = json.loads((folder / "contents.json").read_text())
    arrays = {}
    for index, (name, kind) in enumerate(contents["arrays"].items()):
        path = folder / f"{index}.bin"
        arrays[name] = (
            np.asarray(np.memmap(path, kind, "r")) if path.stat().st_size else np.zeros(0, kind)
        )
    return contents["layout"], arrays


def _build(data: PackedData, folder: Path) -> None:
    kinds: dict[str, str] = {}
    totals = dict.fromkeys((PACK_OFFSETS, TOKEN_OFFSETS, MASKED_OFFSETS), 0)
    with ExitStack() as stack:
        files: dict[str, Any] = {}
        for path in data.files:
            for row, batch in data.batches(path):
                arrays = _arrays(
                    batch, packs.sound_sequences(batch, data.layout, path, row), data, totals
                )
                for name, values in arrays.items():
                    if name not in files:
                        files[name] = stack.enter_context((folder / f"{len(files)}.bin").open("wb"))
                        files[name].write(bytes(8) if name in totals else b"")
                    files[name].write(
                        values.astype(kinds.setdefault(name, values.dtype.str), casting="safe").data
                    )
    for path in folder.iterdir():
        sync(path)
    write_whole(
        folder / "contents.json", json.dumps({"layout": asdict(data.layout), "arrays": kinds})
    )


def _arrays(
    batch: Batch, sequences: Batch, data: PackedData, totals: dict[str, int]
) -> dict[str, Array]:
    """Columns of numbers; a model has no use for the others."""
    first = totals[PACK_OFFSETS]
    arrays = {names.SAMPLE_IDS: data.index.ids[first : first + sequences.num_rows]}
    ends = {
        PACK_OFFSETS: batch.column(names.SEQ_LENGTHS),
        TOKEN_OFFSETS: sequences.column(data.layout.tokens),
    }
    if data.layout.masked_lm:
        ends[MASKED_OFFSETS] = sequences.column(names.MASKED_POSITIONS)
    for name, column in ends.items():
        arrays[name] = ragged.split(column)[1][1:] + totals[name]
        totals[name] = int(arrays[name][-1])
    for name, column in ragged.columns_of(sequences).items():
        values = column if name in data.layout.per_sequence else ragged.split(column)[0]
        if (
            pa.types.is_floating(values.type)
            or pa.types.is_integer(values.type)
            or pa.types.is_boolean(values.type)
        ):
            # A missing value is served as the label that losses ignore, or as the nearest that its type has.
            unsigned = not (
                pa.types.is_floating(values.type) or pa.types.is_signed_integer(values.type)
            )
            filler = (
                pa.scalar(0 if unsigned else names.IGNORED_LABEL).cast(values.type)
                if values.null_count
                else None
            )
            arrays[name] = ragged.to_numpy(values if filler is None else values.fill_null(filler))
    return arrays
