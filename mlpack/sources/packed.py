"""Packed data in any format, with or without a manifest."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.errors import MlpackError, brief
from mlpack.files import PathLike, is_file, is_folder
from mlpack.formats import reading
from mlpack.formats.containers import parquet
from mlpack.formats.packed.format import Format
from mlpack.formats.packed.marked import find_marked_format, may_be_padded
from mlpack.formats.packed.registry import recognise_format
from mlpack.places import is_url, locate, refresh
from mlpack.sequences import ragged
from mlpack.sequences.faults import BOUNDARY_FAULTS, PackFault
from mlpack.sequences.infer_layout import has_pieces, layout_of_packs
from mlpack.sequences.layout import (
    MASKED_LENGTHS,
    MASKED_POSITIONS,
    PIECE_OFFSETS,
    RESERVED,
    SAMPLE_IDS,
    SEQ_LENGTHS,
    TOKENS,
    Layout,
)
from mlpack.sequences.ragged import Batch
from mlpack.sources.discovery import find_source
from mlpack.sources.file_faults import file_faults
from mlpack.sources.manifest import (
    MANIFEST,
    SAMPLE_INDEX,
    WORK_FOLDER,
    read_manifest,
    sidecar_folder,
)
from mlpack.sources.piece_index import PieceIndex
from mlpack.sources.source import SourceFile

REPACK = "Restore the folder from a copy, or pack the data again."
MAX_SAMPLE_ID = 2**31 - 1
_WHOLE_NUMBER_COLUMNS = (SEQ_LENGTHS, SAMPLE_IDS, MASKED_LENGTHS, MASKED_POSITIONS)


@dataclass(frozen=True)
class PackIndex:
    """Who is in each pack: about 12 bytes per sequence, and no tokens."""

    ids: Array
    lengths: Array
    offsets: Array
    file_offsets: Array  # the first pack of each file
    piece_offsets: Array | None = None  # None unless sequences were split

    @property
    def packs(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def pieces(self) -> PieceIndex | None:
        if self.piece_offsets is None:
            return None
        return PieceIndex.of(self.ids, self.piece_offsets, self.lengths)


class PackedData:
    """Opening reads only as far as the batch that shows the format, which is usually the first."""

    def __init__(self, path: PathLike, column: str | None = None) -> None:
        self.place = locate(path)
        self.name = str(path) if is_url(path) else os.fspath(path)
        refresh(self.place)
        # A file or a pattern takes shards out of their folder on purpose, so has no manifest.
        self.is_folder = is_folder(self.place)
        self.manifest = read_manifest(self.place) if self.is_folder else None
        _require_finished(self.place if self.is_folder else self.place.parent)
        self.source = find_source(path, tokens=column or TOKENS)
        if self.source.is_generated or not self.source.has_tokens:
            raise MlpackError("this is not packed data", "Run `mlpack pack` on it first.", path)
        self._source_files = {file.path: file for file in self.source.files}
        self.files = list(self._source_files)

        stored = self._first_stored_batch()
        self.format = self._find_format(stored, column or TOKENS)
        self._stored_names = set(stored.schema.names)
        packs = self._decode(stored, self.files[0], row=0)
        self.implied_limits = self.format.implied_limits(stored)
        stated = self.manifest.layout if self.manifest else Layout()
        self.layout = self.format.layout or layout_of_packs(
            packs, stated=stated, column=column, path=self.files[0]
        )
        # Some packers keep a value for the whole pack, which no sequence can take along.
        self.per_pack_columns = {
            field.name: field.type
            for field in packs.schema
            if not ragged.is_list(field.type) and field.name not in RESERVED
        }
        self.has_pieces = has_pieces(packs.schema.names, self.layout)
        self._packs_have_ids = SAMPLE_IDS in packs.schema.names
        self.has_ids = self._packs_have_ids or self.sample_index is not None

    def batches(self, file: Path) -> Iterator[tuple[int, Batch]]:
        """The file's packs in the columns of our Parquet form, each batch with its first row."""
        for row, stored in _read(self._source_files[file]):
            yield row, self._decode(stored, file, row)

    @property
    def inherited_faults(self) -> set[PackFault]:
        """The signs of a wrong boundary that prove nothing here, as the source may show them."""
        if self.manifest is not None and self.manifest.inherited_faults is not None:
            stated = self.manifest.inherited_faults
            return {fault for fault in BOUNDARY_FAULTS if fault.name.lower() in stated}
        # Only mlpack writes ids, and it stores the positions that it is given.
        return {PackFault.POSITIONS} if self._packs_have_ids else set()

    def require_whole(self) -> None:
        """For those who use the data rather than judge it."""
        if self.manifest is not None:
            for fault in file_faults(self.place, self.manifest, self.files, checksums=False):
                raise MlpackError(fault.description, REPACK, fault.path)
        elif self.is_folder and self._packs_have_ids:  # only mlpack writes ids
            cause = f"there is no {MANIFEST}, so this folder is unfinished"
            remedy = "Restore the manifest, or pack the data again into a new folder."
            raise MlpackError(cause, remedy, self.name)
        elif self._packs_have_ids and len(self.files) > 1:
            self._require_distinct_ids()

    def _require_distinct_ids(self) -> None:
        """A pattern may match the shards of several outputs, which each count from 0."""
        pieces = self.index.pieces
        ids = np.sort(self.index.ids) if pieces is None else pieces.keys
        repeated = ids[1:][ids[1:] == ids[:-1]]
        if len(repeated):
            cause = f"{len(repeated):,} sample ids appear twice, so these are several data sets"
            remedy = "Give one, or unpack them and pack them together."
            raise MlpackError(cause, remedy, self.name)

    @cached_property
    def index(self) -> PackIndex:
        """Data with no ids of its own is numbered in stored order."""
        ids = []
        piece_offsets = []
        lengths = []
        pack_sizes = []
        file_packs = np.zeros(len(self.files), np.int64)
        for number, file in enumerate(self.files):
            for _, batch in self._index_batches(file):
                stated, offsets = ragged.split_numbers(batch.column(SEQ_LENGTHS))
                lengths.append(stated.clip(0).astype(np.int32))
                pack_sizes.append(np.diff(offsets).astype(np.int32))
                file_packs[number] += batch.num_rows
                if self._packs_have_ids:
                    ids.append(_places(batch, SAMPLE_IDS, file))
                if self.has_pieces:
                    piece_offsets.append(_places(batch, PIECE_OFFSETS, file))
        offsets = offsets_from(_drain(pack_sizes))
        if self.sample_index is not None:
            ids = [
                _places(batch, SAMPLE_IDS, self.sample_index) for _, batch in self.sidecar_batches()
            ]

        all_ids = _drain(ids) if ids else np.arange(offsets[-1], dtype=np.int32)
        if len(all_ids) != offsets[-1]:
            cause = f"there are {len(all_ids):,} ids for {offsets[-1]:,} sequences"
            raise MlpackError(cause, REPACK, self.name)
        if self.has_pieces and sum(map(len, piece_offsets)) != len(all_ids):
            raise MlpackError(f"not each sequence has one of {PIECE_OFFSETS}", REPACK, self.name)
        return PackIndex(
            ids=all_ids,
            lengths=_drain(lengths),
            offsets=offsets,
            file_offsets=offsets_from(file_packs),
            piece_offsets=_drain(piece_offsets) if self.has_pieces else None,
        )

    @cached_property
    def numbers_by_name(self) -> dict[str, list[int]]:
        """The places in `files` that have each name. Files in several folders may share one."""
        numbers: dict[str, list[int]] = {}
        for number, file in enumerate(self.files):
            numbers.setdefault(file.name, []).append(number)
        return numbers

    @cached_property
    def sample_index(self) -> Path | None:
        """The sidecar that has the ids, for a format with no place for them."""
        if self.format.stores_ids or not self.is_folder:
            return None
        path = sidecar_folder(self.place) / SAMPLE_INDEX
        return path if is_file(path) else None

    def sidecar_batches(self) -> Iterator[tuple[int, Batch]]:
        """The ids and lengths in `sample_index`, each batch with its first row."""
        if self.sample_index is not None:
            sidecar = SourceFile(self.sample_index, parquet.CONTAINER)
            yield from _read_whole_numbers(sidecar, [SEQ_LENGTHS, SAMPLE_IDS])

    def _index_batches(self, file: Path) -> Iterator[tuple[int, Batch]]:
        if not self.format.stores_packs_as_they_are:
            return self.batches(file)
        wanted = [SEQ_LENGTHS, SAMPLE_IDS] if self._packs_have_ids else [SEQ_LENGTHS]
        if self.has_pieces:
            wanted.append(PIECE_OFFSETS)
        return _read_whole_numbers(self._source_files[file], wanted)

    def _find_format(self, first: Batch, tokens: str) -> Format:
        names = first.schema.names
        found = recognise_format(names)
        if found is None or (found.mark == SEQ_LENGTHS and may_be_padded(first, tokens)):
            batches = (stored for file in self.source.files for _, stored in _read(file))
            with reading.explaining_damage(self.name):
                found = find_marked_format(batches, tokens) or found
        if found is None:
            cause = f"this is not packed data: its columns are {brief(', '.join(names), 300)}"
            remedy = "Give the output of a packer, such as `mlpack pack`."
            if tokens not in names:
                remedy += f" It has no {tokens!r}: name the column of token ids with `column`."
            raise MlpackError(cause, remedy, self.files[0])
        return found

    def _first_stored_batch(self) -> Batch:
        for file in self.source.files:
            for _, stored in _read(file):
                return stored
        raise MlpackError("it holds no packs", "Check the path.", self.name)

    def _decode(self, stored: Batch, file: Path, row: int) -> Batch:
        if set(stored.schema.names) != self._stored_names:
            cause = f"its columns differ from those of {self.files[0]}"
            raise MlpackError(cause, "Give the shards of one data set.", file)
        with reading.explaining_damage(str(file), f"from row {row}"):
            for name in self.format.required_columns:
                if name not in self._stored_names:
                    raise ValueError(f"{name} is missing")
            packs = self.format.decode(stored)
            present = [name for name in _WHOLE_NUMBER_COLUMNS if name in packs.schema.names]
            _require_whole_numbers(packs, present)
        return packs


def _read(file: SourceFile, columns: list[str] | None = None) -> Iterator[tuple[int, Batch]]:
    for part in file.parts():
        yield from reading.read(part, columns)


def _read_whole_numbers(file: SourceFile, columns: list[str]) -> Iterator[tuple[int, Batch]]:
    for row, batch in _read(file, columns):
        with reading.explaining_damage(str(file.path), f"from row {row}"):
            _require_whole_numbers(batch, columns)
        yield row, batch


def _require_finished(folder: Path) -> None:
    if is_folder(folder / WORK_FOLDER) and not is_file(sidecar_folder(folder) / MANIFEST):
        cause = f"this folder is unfinished: it has no {MANIFEST}"
        remedy = "Wait for the job that writes it, or run the same command again."
        raise MlpackError(cause, remedy, folder)


def _require_whole_numbers(batch: Batch, names: Iterable[str]) -> None:
    for name in names:
        column = batch.column(name)
        if not ragged.is_integer_list(column.type) or column.values.null_count:
            raise ValueError(f"{name} must be a list of whole numbers")


def _places(batch: Batch, name: str, file: Path) -> Array:
    """Sample ids, or the offsets of pieces."""
    places = ragged.flat_numbers(batch.column(name))
    if len(places) and (places.min() < 0 or places.max() > MAX_SAMPLE_ID):
        raise MlpackError(f"{name} holds a number outside 0 to 2**31 - 1", REPACK, file)
    return places.astype(np.int32)


def _drain(pieces: list[Array]) -> Array:
    """Join the pieces and empty the list, so that they are freed."""
    joined = np.concatenate(pieces)
    pieces.clear()
    return joined
