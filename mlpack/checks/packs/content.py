"""Compare packed data with its source, as multisets of eight-byte hashes, one per sequence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlpack.checks.packs.hashes import Hashed, PackHashes, drain_sorted, hashes_of_whole
from mlpack.checks.packs.located import MAX_PLACES, Located
from mlpack.common.arrays import Array, distinct
from mlpack.common.errors import MlpackError
from mlpack.formats import reading
from mlpack.formats.packed import nemo
from mlpack.formats.part import Part
from mlpack.sequences import ragged
from mlpack.sequences.columns.facts import ColumnFacts
from mlpack.sequences.columns.layout import (
    LENGTH,
    MASKED_WEIGHTS,
    TOKENS,
    Layout,
    Role,
    has_masked_lm,
)
from mlpack.sequences.columns.targets import target_columns, target_mask
from mlpack.sequences.columns.types import widened
from mlpack.sequences.hashing import digest_of, hash_sequences
from mlpack.sequences.ragged import Batch
from mlpack.sequences.stored_rows import StoredRows
from mlpack.sequences.too_long import TooLongPolicy
from mlpack.sources.packed.data import PackedData
from mlpack.sources.source import Source, copies_among, read_unpacked
from mlpack.storage import locate

_HASHES_COMPARED_AT_ONCE = 1 << 20
_NEED_NOT_BE_STORED = (MASKED_WEIGHTS, *Role.PADDING_MASK.value)


@dataclass(frozen=True, kw_only=True)
class ContentComparison:
    intact: int
    missing: Located  # in the source
    repeated: Located  # in the packs
    foreign: Located  # in the packs: altered, or from elsewhere
    dropped: int  # from the source, as the packer says that it did
    split: int  # likewise
    lost_columns: tuple[str, ...]  # which only the source has
    cut_columns: tuple[str, ...]  # labels that lost more than padding
    source_copies: list[list[Path]]  # groups of its files that hold the same rows


class RepeatFinder:
    """Without a source, only repeats can be found. Give `observe` to the inspection's pass."""

    def __init__(self, data: PackedData) -> None:
        self._packed = PackHashes(data, data.layout)

    def observe(self, sequences: Batch, hashes: Array) -> None:
        self._packed.observe(sequences, hashes)

    def finish(self) -> Located:
        hashes = self._packed.take_sorted()
        repeats = hashes[1:][hashes[1:] == hashes[:-1]]
        return _locate(self._packed.read_again(), repeats)


class SourceComparer:
    """Give `observe` to the inspection's pass. `policy` is what the packer says that it did."""

    def __init__(self, data: PackedData, source: Source, policy: TooLongPolicy) -> None:
        self._data = data
        self._source = source
        self._policy = policy
        self._dropped = 0
        self._split = 0
        self._targets: list[str] = []  # the source's columns that the packer merged into one mask
        self._layout = Layout()  # the columns that both sides have, in their roles in the packs
        self._lost_columns: dict[str, None] = {}
        self._packed_types: dict[str, pa.DataType] = {}
        if data.layout.has_tokens and source.has_tokens:
            self._match_columns()
        self._packed = PackHashes(data, self._layout)
        insisted = data.manifest.options.per_token if data.manifest else ()
        labels = Role.LABELS.find_all(self._layout.per_token)
        self._labels = {name: ColumnFacts() for name in labels if name not in insisted}

    def observe(self, sequences: Batch, hashes: Array) -> None:
        self._packed_types = {field.name: field.type for field in sequences.schema}
        self._packed.observe(sequences, hashes)

    def finish(self) -> ContentComparison:
        packed = self._packed.take_sorted()
        batches = []
        digests: Counter[Path] = Counter()
        for file, _, hashes in self._hash_source():
            batches.append(hashes)
            if len(hashes) and self._layout.has_tokens:
                digests[file] += digest_of(hashes)
        source = drain_sorted(batches)
        dropped = self._dropped
        split = self._split
        surplus, is_in_source = _surplus(packed, source)
        missing, _ = _surplus(source, packed)
        intact = len(packed) - len(surplus)
        del packed, source  # before the files are read again
        return ContentComparison(
            intact=intact,
            missing=_locate(self._hash_source(), missing),
            repeated=_locate(self._packed.read_again(), surplus[is_in_source]),
            foreign=_locate(self._packed.read_again(), surplus[~is_in_source]),
            dropped=dropped,
            split=split,
            lost_columns=tuple(self._lost_columns),
            cut_columns=tuple(
                name for name, facts in self._labels.items() if facts.has_content_in_padding(name)
            ),
            source_copies=copies_among(digests),
        )

    def _match_columns(self) -> None:
        packed = self._data.layout
        columns = self._source_columns(wanted=packed.columns)
        if self._data.format.merges_targets and nemo.LOSS_MASK in packed.per_token:
            self._targets = target_columns(Layout(per_token=tuple(columns)))
            if self._targets:
                columns.add(nemo.LOSS_MASK)
        # A key that JSON Lines leaves out of its first rows may still come.
        is_loose = not all(file.container.has_schema for file in self._source.files)
        may_come = self._data.manifest and is_loose
        self._layout = Layout(
            tokens=packed.tokens,
            per_token=tuple(name for name in packed.per_token if name in columns),
            per_sequence=tuple(name for name in packed.per_sequence if name in columns or may_come),
            masked_lm=packed.masked_lm and has_masked_lm(columns),
        )

    def _source_columns(self, wanted: Iterable[str]) -> set[str]:
        """From the start of each file, until all that are `wanted` have been seen."""
        columns: set[str] = set()
        for file in self._source.files:
            batches = (rows for part in file.parts() for _, rows in self._read(part))
            for rows in islice(batches, 1):
                columns.update(rows.columns)
            if columns.issuperset(wanted):
                break
        if not columns:
            raise MlpackError("it holds no sequences", "Check the path.", self._source.name)
        return columns

    def _comparable(self, rows: StoredRows) -> Batch:
        """Also notes what the comparison will not see."""
        compared = (*self._layout.columns, *self._targets, *_NEED_NOT_BE_STORED)
        self._lost_columns |= dict.fromkeys(name for name in rows.columns if name not in compared)
        for name, facts in self._labels.items():
            if name in rows.columns:
                facts.add(name, rows, first_row=facts.aligned)
        columns = ragged.columns_of(rows.unpad(self._layout))
        if self._targets:
            own = Layout(rows.tokens, per_token=(rows.tokens, *self._targets))
            columns[nemo.LOSS_MASK] = target_mask(rows.unpad(own), own)
        for name in columns.keys() & self._packed_types.keys():
            columns[name] = widened(columns[name], self._packed_types[name])
        return ragged.batch_of(columns)

    def _hash_source(self) -> Iterator[Hashed]:
        for file, first_row, sequences in self._read_source():
            fitted = self._policy.apply(sequences, self._layout)
            rows = fitted.sequences
            hashes = hash_sequences(nemo.without_first_targets(rows) if self._targets else rows)
            origins = fitted.origins
            if fitted.offsets is not None:
                self._split += int((fitted.offsets == self._policy.max_length).sum())
                if self._data.has_pieces:
                    hashes = hashes_of_whole(hashes, origins, fitted.offsets)
                    origins = origins[fitted.offsets == 0]
            self._dropped += sequences.num_rows - len(distinct(origins))
            yield Hashed(file, first_row + origins, hashes)

    def _read(self, part: Part) -> Iterator[tuple[int, StoredRows]]:
        pad_token = self._data.manifest.options.pad_token if self._data.manifest else None
        return read_unpacked(part, self._data.layout.tokens or TOKENS, pad_token)

    def _read_source(self) -> Iterator[tuple[Path, int, Batch]]:
        """Bare sequences with the compared columns, or only their lengths if there are none."""
        for part in self._source.parts():
            if not self._source.has_tokens:
                for row, lengths in reading.read(part):
                    yield locate(part.path), row, lengths
                continue
            for row, rows in self._read(part):
                if self._layout.has_tokens:
                    yield locate(part.path), row, self._comparable(rows)
                else:
                    yield locate(part.path), row, ragged.batch_of({LENGTH: rows.lengths})


def _surplus(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Of two sorted multisets: what ours has more often, and whether theirs has it at all."""
    surplus = [np.zeros(0, np.uint64)]
    is_known = [np.zeros(0, bool)]
    if not np.array_equal(ours, theirs):
        for start in range(0, len(ours), _HASHES_COMPARED_AT_ONCE):
            chunk = ours[start : start + _HASHES_COMPARED_AT_ONCE]
            earlier_copies = np.arange(start, start + len(chunk)) - np.searchsorted(ours, chunk)
            available = np.searchsorted(theirs, chunk, "right") - np.searchsorted(theirs, chunk)
            is_surplus = earlier_copies >= available
            surplus.append(chunk[is_surplus])
            is_known.append(available[is_surplus] > 0)
    return np.concatenate(surplus), np.concatenate(is_known)


def _locate(batches: Iterable[Hashed], wanted: Array) -> Located:
    """Read again, only as far as the first few of the `wanted` hashes, which are sorted."""
    located = Located()
    if not len(wanted):
        return located
    enough = min(len(wanted) + 1, MAX_PLACES)  # one more, to show a repeat with its original
    for file, rows, hashes in batches:
        nearest = np.searchsorted(wanted, hashes).clip(max=len(wanted) - 1)
        located = located.plus(file, rows[wanted[nearest] == hashes])
        if located.count >= enough:
            break
    return replace(located, count=len(wanted))
