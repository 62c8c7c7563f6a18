"""Packed data in any format, with or without a manifest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, starmap
from pathlib import Path
from typing import Any

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError, brief
from mlpack.common.threads import map_ahead
from mlpack.formats import reading
from mlpack.formats.containers import parquet
from mlpack.formats.packed.format import Format
from mlpack.formats.packed.marked import find_marked_format, may_be_padded
from mlpack.formats.packed.registry import recognise_format
from mlpack.formats.packed.unpacked import UnpackedFormat
from mlpack.formats.part import Part
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import (
    MASKED_LENGTHS,
    MASKED_POSITIONS,
    PIECE_OFFSETS,
    SAMPLE_IDS,
    SEQ_LENGTHS,
    TOKENS,
    Layout,
)
from mlpack.sequences.columns.packed_layout import has_pieces, layout_of_packs, per_pack_columns
from mlpack.sequences.faults import BOUNDARY_FAULTS, PackFault
from mlpack.sequences.ragged import Batch
from mlpack.sources.file_faults import file_faults
from mlpack.sources.folders.copies import require_no_copies
from mlpack.sources.folders.discovery import find_source
from mlpack.sources.folders.kinds import Tokens
from mlpack.sources.manifest import (
    MANIFEST,
    SAMPLE_INDEX,
    read_manifest,
    sidecar_folder,
)
from mlpack.sources.packed.pack_index import ChosenPacks, IndexBlock, PackIndex
from mlpack.sources.source import SourceFile
from mlpack.storage import PathLike, given_name, is_file, is_folder, locate

REPACK = "Restore the folder from a copy, or pack the data again."
MAX_SAMPLE_ID = 2**31 - 1
_INDEX_THREADS = 2
_WHOLE_NUMBER_COLUMNS = (SEQ_LENGTHS, SAMPLE_IDS, MASKED_LENGTHS, MASKED_POSITIONS)


class PackedData:
    """Opening reads only as far as the batch that shows the format, which is usually the first."""

    def __init__(
        self,
        path: PathLike,
        column: str | None = None,
        *,
        as_is: bool = False,
        or_unpacked: bool = False,
    ) -> None:
        """With `as_is`, gaps and copies among the shards are meant.

        With `or_unpacked`, rows that no column divides are packs of one sequence.
        """
        self.place = locate(path)
        self.name = given_name(path)
        # A file or a pattern takes shards out of their folder on purpose, so has no manifest.
        self.is_folder = is_folder(self.place)
        self.manifest = read_manifest(self.place) if self.is_folder else None
        self._as_is = as_is or self.manifest is not None  # which says what belongs here
        self._kind = Tokens(column or TOKENS)
        self.source = find_source(path, self._kind, as_is=self._as_is)
        if self.source.is_generated or not self.source.has_tokens:
            raise MlpackError("this is not packed data", "Run `mlpack pack` on it first.", path)
        self._source_files = {file.path: file for file in self.source.files}
        self.files = list(self._source_files)

        stored = self._first_stored_batch()
        self.format = self._find_format(stored, column or TOKENS, or_unpacked=or_unpacked)
        self._stored_names = set(stored.schema.names)
        packs = self._decode(stored, self.files[0], row=0)
        self.implied_limits = self.format.implied_limits(stored)
        stated = self.manifest.layout if self.manifest else Layout()
        self.layout = self.format.layout or layout_of_packs(
            packs, stated=stated, column=column, path=self.files[0]
        )
        self.per_pack_columns = per_pack_columns(packs)
        self.has_pieces = has_pieces(packs.schema.names, self.layout)
        self.packs_have_ids = SAMPLE_IDS in packs.schema.names
        self.has_ids = self.packs_have_ids or self.sample_index is not None

    def batches(self, file: Path) -> Iterator[tuple[int, Batch]]:
        """The file's packs in the columns of our Parquet form, each batch with its first row."""
        for row, stored in _read(self._source_files[file]):
            yield row, self._decode(stored, file, row)

    @property
    def inherited_faults(self) -> set[PackFault]:
        """The signs of a wrong boundary that prove nothing here, as the source may show them."""
        if isinstance(self.format, UnpackedFormat):
            return {*BOUNDARY_FAULTS, PackFault.EMPTY}
        if self.manifest is not None and self.manifest.inherited_faults is not None:
            stated = self.manifest.inherited_faults
            return {fault for fault in BOUNDARY_FAULTS if fault.name.lower() in stated}
        # Only mlpack writes ids, and it stores the positions that it is given.
        return {PackFault.POSITIONS} if self.packs_have_ids else set()

    def require_whole(self) -> None:
        if self.manifest is not None:
            for fault in file_faults(self.place, self.manifest, self.files, checksums=False):
                raise MlpackError(fault.description, REPACK, fault.path)
        elif self.is_folder and self.packs_have_ids:  # only mlpack writes ids
            cause = f"there is no {MANIFEST}, so this folder is unfinished"
            remedy = "Restore the manifest, or pack the data again into a new folder."
            raise MlpackError(cause, remedy, self.name)
        elif self.packs_have_ids and len(self.files) > 1:
            self._require_distinct_ids()

    def require_usable(self) -> None:
        """For those who use the data. A copied shard is for a judge to report."""
        self.require_whole()
        if not self._as_is:
            require_no_copies(self.source, self._kind)

    def __getstate__(self) -> dict[str, Any]:
        """A worker that reads some of the files has no use for the index of all."""
        return {name: value for name, value in vars(self).items() if name != "index"}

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
        return PackIndex.of(self.index_blocks(threads=_INDEX_THREADS), len(self.files))

    def index_of(self, packs: Array) -> ChosenPacks:
        """`packs` are ascending."""
        blocks = self.index_blocks(threads=_INDEX_THREADS)
        return ChosenPacks.among(blocks, packs, len(self.files))

    def index_blocks(self, *, threads: int = 1) -> Iterator[IndexBlock]:
        """In stored order. Data with no ids of its own is numbered in that order.

        One thread holds a batch at a time. More threads each hold a whole part of a file.
        """
        parts = [
            (number, part) for number, file in enumerate(self.source.files) for part in file.parts()
        ]
        by_part: Iterable[Iterable[IndexBlock]] = starmap(self._index_part, parts)
        if threads > 1:
            by_part = map_ahead(list, by_part, threads=threads)
        blocks = chain.from_iterable(by_part)
        return blocks if self.packs_have_ids else self._with_ids(blocks)

    @cached_property
    def stated_packs(self) -> int | None:
        """As Parquet's footers give it, without a pass over the data."""
        if self.sample_index is not None:
            return parquet.count_rows(self.sample_index)
        if any(file.container is not parquet.CONTAINER for file in self.source.files):
            return None
        return sum(map(parquet.count_rows, self.files))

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
            for part in SourceFile(self.sample_index, parquet.CONTAINER).parts():
                yield from _read_whole_numbers(part, [SEQ_LENGTHS, SAMPLE_IDS])

    def index_block(self, number: int, row: int, batch: Batch) -> IndexBlock:
        """Of a batch of the file with that number. Its ids are empty unless the packs hold them."""
        file = self.files[number]
        stated, offsets = ragged.split_numbers(batch.column(SEQ_LENGTHS))
        block = IndexBlock(
            file=number,
            sizes=np.diff(offsets).astype(np.int32),
            ids=_places(batch, SAMPLE_IDS, file) if self.packs_have_ids else np.zeros(0),
            lengths=np.maximum(stated, 0).astype(np.int32, copy=False),
            piece_offsets=_places(batch, PIECE_OFFSETS, file) if self.has_pieces else None,
        )
        if self.packs_have_ids and len(block.ids) != len(stated):
            cause = f"there are {len(block.ids):,} ids for {len(stated):,} sequences"
            raise MlpackError(cause, REPACK, file, f"from row {row}")
        if block.piece_offsets is not None and len(block.piece_offsets) != len(stated):
            cause = f"not each sequence has one of {PIECE_OFFSETS}"
            raise MlpackError(cause, REPACK, file, f"from row {row}")
        return block

    def _index_part(self, number: int, part: Part) -> Iterator[IndexBlock]:
        for row, batch in self._index_batches(self.files[number], part):
            yield self.index_block(number, row, batch)

    def _index_batches(self, file: Path, part: Part) -> Iterator[tuple[int, Batch]]:
        if not self.format.stores_packs_as_they_are:
            return ((row, self._decode(stored, file, row)) for row, stored in reading.read(part))
        wanted = [SEQ_LENGTHS, SAMPLE_IDS] if self.packs_have_ids else [SEQ_LENGTHS]
        if self.has_pieces:
            wanted.append(PIECE_OFFSETS)
        return _read_whole_numbers(part, wanted)

    def _with_ids(self, blocks: Iterable[IndexBlock]) -> Iterator[IndexBlock]:
        """From the sidecar, whose batches end elsewhere, or else by counting."""
        done = 0
        if self.sample_index is None:
            for block in blocks:
                yield replace(block, ids=np.arange(done, done + len(block.lengths), dtype=np.int32))
                done += len(block.lengths)
            return
        sidecar = self.sample_index
        listed = (_places(batch, SAMPLE_IDS, sidecar) for _, batch in self.sidecar_batches())
        waiting = np.zeros(0, np.int32)
        sequences = 0
        for block in blocks:
            count = len(block.lengths)
            sequences += count
            while len(waiting) < count and (more := next(listed, None)) is not None:
                waiting = np.concatenate([waiting, more])
            if len(waiting) >= count and done + count == sequences:
                yield replace(block, ids=waiting[:count])
                waiting = waiting[count:]
                done += count
        ids = done + len(waiting) + sum(map(len, listed))
        if ids != sequences:
            cause = f"there are {ids:,} ids for {sequences:,} sequences"
            raise MlpackError(cause, REPACK, self.name)

    def _find_format(self, first: Batch, tokens: str, *, or_unpacked: bool) -> Format:
        names = first.schema.names
        found = recognise_format(names)
        if found is None or (found.mark == SEQ_LENGTHS and may_be_padded(first, tokens)):
            batches = (stored for file in self.source.files for _, stored in _read(file))
            with reading.explaining_damage(self.name):
                found = find_marked_format(batches, tokens) or found
        if found is None and or_unpacked and tokens in names:
            return UnpackedFormat(mark=tokens)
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


def _read(file: SourceFile) -> Iterator[tuple[int, Batch]]:
    for part in file.parts():
        yield from reading.read(part)


def _read_whole_numbers(part: Part, columns: list[str]) -> Iterator[tuple[int, Batch]]:
    for row, batch in reading.read(part, columns):
        with reading.explaining_damage(part.path, f"from row {row}"):
            _require_whole_numbers(batch, columns)
        yield row, batch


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
