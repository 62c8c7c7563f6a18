"""Packed data in any format, with or without a manifest."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, offsets_from, row_sums
from mlpack.errors import MlpackError, brief
from mlpack.files import PathLike
from mlpack.formats import reading as containers
from mlpack.formats.containers import parquet
from mlpack.formats.packed.format import FORMATS, format_of
from mlpack.formats.part import Part
from mlpack.sequences import layout as names
from mlpack.sequences import ragged
from mlpack.sequences.layout import SAMPLE_IDS, SEQ_LENGTHS, Layout
from mlpack.sequences.ragged import Batch
from mlpack.sources.discovery import WORK_FOLDER, find_source
from mlpack.sources.manifest import MANIFEST, SAMPLE_INDEX, Manifest, file_faults, read_manifest

REPACK = "Restore the folder from a copy, or pack the data again."


@dataclass(frozen=True)
class PackIndex:
    """Who is in each pack: about 12 bytes a sequence, and no tokens."""

    ids: Array
    lengths: Array
    offsets: Array
    file_offsets: Array  # the first pack of each file

    @property
    def packs(self) -> int:
        return len(self.offsets) - 1


class PackedData:
    def __init__(self, path: PathLike, column: str | None = None) -> None:
        self.name = os.fspath(path)
        folder = Path(path) if os.path.isdir(path) else None
        self.manifest: Manifest | None = read_manifest(folder) if folder else None
        _require_finished(folder or Path(path).parent)
        self.source = find_source(path)
        if self.source.is_generated or not self.source.has_tokens:
            raise MlpackError("this is not packed data", "Run `mlpack pack` on it first.", path)
        self.files = [file for file, _ in self.source.files]
        first = next((found for file in self.files for found in self._stored(file)), None)
        if first is None:
            raise MlpackError("it holds no packs", "Check the path.", path)
        stored = first[1]
        if (known := format_of(stored.schema.names)) is None:
            cause = f"this is not packed data: its columns are {brief(', '.join(stored.schema.names), 300)}"
            raise MlpackError(
                cause, "Give the output of a packer, such as `mlpack pack`.", self.files[0]
            )
        self.format, self._stored_names = known, set(stored.schema.names)
        padded = FORMATS[known].masked_budget is not None
        packs = self._decode(stored, self.files[0], 0)
        self.stored_width = (
            int(ragged.sizes(stored.column(FORMATS[known].columns[0]))[0]) if padded else None
        )
        self.stored_slots = (
            int(ragged.sizes(stored.column(FORMATS[known].columns[-1]))[0]) if padded else None
        )
        self.layout = self._layout(packs, column)
        self.has_ids = SAMPLE_IDS in packs.schema.names or self.sample_index is not None

    def batches(self, file: Path) -> Iterator[tuple[int, Batch]]:
        """The file's packs in the columns of our Parquet form, each batch with its first row."""
        for row, stored in self._stored(file):
            yield row, self._decode(stored, file, row)

    def require_whole(self) -> None:
        """For those who use the data rather than judge it."""
        if (
            self.manifest is None
            and self.format == "parquet"
            and self.has_ids
            and not self._is_named_by_file
        ):
            cause = f"there is no {MANIFEST}, so this folder is unfinished"
            raise MlpackError(
                cause, "Restore the manifest, or pack the data again into a new folder.", self.name
            )
        for path, fault in file_faults(Path(self.name), self.manifest, self.files, checksums=False):
            raise MlpackError(fault, REPACK, path)

    @cached_property
    def index(self) -> PackIndex:
        """Data with no ids of its own is numbered in stored order."""
        ids, lengths, sizes, packs = [], [], [], []
        for file in self.files:
            packs.append(0)
            for batch in self._index_batches(file):
                stated, offsets = ragged.split_numbers(batch.column(SEQ_LENGTHS))
                lengths.append(stated.clip(0).astype(np.int32))
                sizes.append(np.diff(offsets).astype(np.int32))
                packs[-1] += batch.num_rows
                if SAMPLE_IDS in batch.schema.names:
                    ids.append(_ids(batch, file))
        offsets = offsets_from(_drain(sizes))
        if self.sample_index is not None:
            ids = [
                _ids(batch, self.sample_index)
                for batch in self.read_index_columns(self.sample_index)
            ]
        all_ids = _drain(ids) if ids else np.arange(offsets[-1], dtype=np.int32)
        if len(all_ids) != offsets[-1]:
            raise MlpackError(
                f"there are {len(all_ids):,} ids for {offsets[-1]:,} sequences", REPACK, self.name
            )
        return PackIndex(all_ids, _drain(lengths), offsets, offsets_from(np.array(packs)))

    @property
    def _is_named_by_file(self) -> bool:
        """A file or a glob takes shards out of their folder on purpose."""
        return not os.path.isdir(self.name)

    @cached_property
    def numbers_by_name(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for number, file in enumerate(self.files):
            numbers.setdefault(file.name, []).append(number)
        return numbers

    @cached_property
    def sample_index(self) -> Path | None:
        path = Path(self.name) / SAMPLE_INDEX
        return path if self.format != "parquet" and os.path.isfile(path) else None

    def _index_batches(self, file: Path) -> Iterator[Batch]:
        if self.format == "parquet" and self._container(file) == "parquet":
            return self.read_index_columns(file)
        return (batch for _, batch in self.batches(file))

    def read_index_columns(self, file: Path) -> Iterator[Batch]:
        wanted = [SEQ_LENGTHS, SAMPLE_IDS] if self.has_ids else [SEQ_LENGTHS]
        with containers.explaining_damage(str(file)):
            for batch in parquet.read(Part(str(file), "parquet", 0), wanted):
                _require_whole_numbers(batch, wanted)
                yield batch

    @cached_property
    def _containers(self) -> dict[Path, str]:
        return dict(self.source.files)

    def _container(self, file: Path) -> str:
        return self._containers[file]

    def _stored(self, file: Path) -> Iterator[tuple[int, Batch]]:
        for part in containers.parts(str(file), self._container(file)):
            yield from containers.read(part)

    def _decode(self, stored: Batch, file: Path, row: int) -> Batch:
        if set(stored.schema.names) != self._stored_names:
            cause = f"its columns differ from those of {self.files[0]}"
            raise MlpackError(cause, "Give the shards of one data set.", file)
        with containers.explaining_damage(str(file), f"from row {row}"):
            if missing := [
                name for name in FORMATS[self.format].columns if name not in self._stored_names
            ]:
                raise ValueError(f"{missing[0]} is missing")
            packs = FORMATS[self.format].decode(stored)
            counted = (SEQ_LENGTHS, SAMPLE_IDS, names.MASKED_LENGTHS, names.MASKED_POSITIONS)
            _require_whole_numbers(packs, [name for name in counted if name in packs.schema.names])
        return packs

    def _layout(self, packs: Batch, column: str | None) -> Layout:
        """Judged from the data. The manifest only settles what the data leaves open."""
        if self.format != "parquet":
            return Layout(
                names.TOKENS, (names.TOKENS, names.SEGMENTS), (names.NEXT_SENTENCE,), masked_lm=True
            )
        stated: Manifest = (
            self.manifest["layout"] if self.manifest else {"tokens": None, "per_sequence": ()}
        )
        lists = {name: c for name, c in ragged.columns_of(packs).items() if ragged.is_list(c.type)}
        lengths, offsets = ragged.split_numbers(lists[SEQ_LENGTHS])
        masked_lm = names.has_masked_lm(lists) and names.MASKED_LENGTHS in lists
        own = (*names.RESERVED, *((names.MASKED_POSITIONS, names.MASKED_IDS) if masked_lm else ()))
        others = [name for name in lists if name not in own]
        if not others and column is None:
            return Layout()
        tokens = next(
            (name for name in (column or stated["tokens"], names.TOKENS) if name in others), None
        )
        if (
            tokens is None
            or not ragged.is_integer_list(lists[tokens].type)
            or column not in (None, tokens)
        ):
            raise MlpackError(
                "no column of token ids was found", "Name it with --column.", self.files[0]
            )
        per_sequence = []
        for name in (name for name in others if name != tokens):
            sizes = ragged.sizes(lists[name])
            lead = int(
                (sizes == np.diff(offsets)).sum() - (sizes == row_sums(lengths, offsets)).sum()
            )
            if lead > 0 or (lead == 0 and name in stated["per_sequence"]):
                per_sequence.append(name)
        return Layout(
            tokens,
            tuple(n for n in others if n not in per_sequence),
            tuple(per_sequence),
            masked_lm,
        )


def _require_finished(folder: Path) -> None:
    if (folder / WORK_FOLDER).is_dir() and not (folder / MANIFEST).is_file():
        cause = f"this folder is unfinished: it has no {MANIFEST}"
        raise MlpackError(
            cause, "Wait for the job that writes it, or run the same command again.", folder
        )


def _require_whole_numbers(batch: Batch, wanted: list[str]) -> None:
    for name in wanted:
        kind = batch.schema.field(name).type
        if (
            not ragged.is_integer_list(kind)
            or pa.types.is_null(kind)
            or batch.column(name).values.null_count
        ):
            raise ValueError(f"{name} must be a list of whole numbers")


def _ids(batch: Batch, file: Path) -> Array:
    ids = ragged.split_numbers(batch.column(SAMPLE_IDS))[0]
    if len(ids) and not 0 <= ids.min() <= ids.max() < 2**31:
        raise MlpackError(f"{SAMPLE_IDS} holds an id outside 0 to 2**31 - 1", REPACK, file)
    return ids.astype(np.int32)


def _drain(pieces: list[Array]) -> Array:
    joined = np.concatenate(pieces)
    pieces.clear()
    return joined
