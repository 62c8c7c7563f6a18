"""One streaming pass over packed data that counts everything again from the tokens."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from mlpack.checks.packs.ids import IdCounter, IdCoverage
from mlpack.checks.packs.located import Located
from mlpack.checks.packs.opened import PackLimits
from mlpack.checks.packs.stored_order import SampledLengths, StoredOrderSampler
from mlpack.common.arrays import Array, row_sums
from mlpack.common.threads import read_ahead
from mlpack.packing.problem import MAX_LENGTH
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import SAMPLE_IDS, SEQ_LENGTHS
from mlpack.sequences.columns.targets import count_targets, target_columns
from mlpack.sequences.faults import PackFault, boundary_faults, structural_faults
from mlpack.sequences.hashing import digest_of, hash_sequences
from mlpack.sequences.packs import split_packs
from mlpack.sequences.ragged import Batch
from mlpack.sources.packed.data import PackedData

_BATCHES_AHEAD = 2
# For the report's picture of the first packs.
_PACKS_DRAWN = 24
_MAX_SEQUENCES_DRAWN = 500

OnRead = Callable[[int, int, Batch], None]  # takes a file's number, a first row and the packs
Observer = Callable[[Batch, Array], None]  # takes a batch of sequences, and their hashes


@dataclass(frozen=True, kw_only=True)
class Recount:
    format: str
    has_tokens: bool
    has_pieces: bool
    unseen_per_sequence: int  # as in `Format`
    sequences: int
    tokens: int
    packs: int
    targets: int | None  # None unless labels or a loss mask go with the tokens
    longest_pack: int
    too_long: Located
    too_many: Located
    faults: Mapping[PackFault, Located]
    ids: IdCoverage | None  # None for data that has none
    length_counts: Array  # by length
    size_counts: Array  # by sequences per pack
    file_packs: Mapping[Path, int]
    file_digests: Mapping[Path, int]
    order: SampledLengths
    first_packs: tuple[list[int], ...]  # their lengths

    @property
    def ratio(self) -> float:
        return self.sequences / self.packs

    @property
    def seen_tokens(self) -> int:
        """Those that must fit the rows."""
        return self.tokens - self.unseen_per_sequence * self.sequences


def recount(
    data: PackedData,
    limits: PackLimits,
    observe: Observer | None = None,
    on_read: OnRead | None = None,
) -> Recount:
    counter = _Recounter(data, limits, observe)
    for file, row, packs in read_ahead(_read(data, on_read), count=_BATCHES_AHEAD):
        counter.add(file, row, packs)
    return counter.finish()


def _read(data: PackedData, on_read: OnRead | None) -> Iterator[tuple[Path, int, Batch]]:
    for number, file in enumerate(data.files):
        for row, packs in data.batches(file):
            if on_read is not None:
                on_read(number, row, packs)
            yield file, row, packs


class _Recounter:
    def __init__(self, data: PackedData, limits: PackLimits, observe: Observer | None) -> None:
        self._data = data
        self._limits = limits
        self._observe = observe
        self._tokens = 0
        self._packs = 0
        self._targets: int | None = None
        self._longest_pack = 0
        self._too_long = Located()
        self._too_many = Located()
        self._faults: dict[PackFault, Located] = defaultdict(Located)
        self._ids = IdCounter(data.has_pieces)
        self._length_counts = np.zeros(1, np.int64)
        self._size_counts = np.zeros(1, np.int64)
        self._file_packs: Counter[Path] = Counter()
        self._file_digests: Counter[Path] = Counter()
        self._order = StoredOrderSampler()
        self._first_packs: list[list[int]] = []

    def add(self, file: Path, first_row: int, packs: Batch) -> None:
        layout = self._data.layout
        sequences = split_packs(packs, layout)
        self._count(file, first_row, packs)
        faults = structural_faults(packs, layout, sequences)
        faults |= boundary_faults(packs, layout, sequences)
        for fault, found in faults.items():
            if found.any() and fault not in self._data.inherited_faults:
                rows = first_row + np.flatnonzero(found)
                self._faults[fault] = self._faults[fault].plus(file, rows)
        if SAMPLE_IDS in packs.schema.names:
            self._ids.add(file, first_row, packs)

        if target_columns(layout) and (targets := count_targets(sequences, layout)) is not None:
            self._targets = (self._targets or 0) + int(targets.sum())

        hashes = hash_sequences(sequences)
        self._file_digests[file] += digest_of(hashes)
        if self._observe is not None:
            self._observe(sequences, hashes)

    def finish(self) -> Recount:
        if sidecar := self._data.sample_index:
            for row, batch in self._data.sidecar_batches():
                self._ids.add(sidecar, row, batch)
        return Recount(
            format=self._data.format.name,
            has_tokens=self._data.layout.has_tokens,
            has_pieces=self._data.has_pieces,
            unseen_per_sequence=self._data.format.unseen_per_sequence,
            sequences=int(self._length_counts.sum()),
            tokens=self._tokens,
            packs=self._packs,
            targets=self._targets,
            longest_pack=self._longest_pack,
            too_long=self._too_long,
            too_many=self._too_many,
            faults=dict(self._faults),
            ids=self._id_coverage() if self._data.has_ids else None,
            length_counts=self._length_counts,
            size_counts=self._size_counts,
            file_packs=dict(self._file_packs),
            file_digests=dict(self._file_digests),
            order=self._order.finish(),
            first_packs=tuple(self._first_packs),
        )

    def _id_coverage(self) -> IdCoverage:
        coverage = self._ids.finish()
        # Single shards lack some pieces, and damaged packs cannot be indexed.
        is_whole = self._data.is_folder and not self._faults and not coverage.repeated
        if is_whole and self._data.has_pieces and (pieces := self._data.index.pieces):
            return replace(coverage, misfits=tuple(pieces.misfits().tolist()))
        return coverage

    def _count(self, file: Path, first_row: int, packs: Batch) -> None:
        stated, offsets = ragged.split_numbers(packs.column(SEQ_LENGTHS))
        lengths = stated.astype(np.int64).clip(0, MAX_LENGTH)  # damage must not size a table
        sizes = np.diff(offsets)
        if self._data.layout.has_tokens:
            tokens = ragged.sizes(packs.column(self._data.layout.tokens))
        else:
            tokens = row_sums(lengths, offsets)

        if max_length := self._limits.max_length.value:
            seen = tokens - self._data.format.unseen_per_sequence * sizes
            rows = first_row + np.flatnonzero(seen > max_length)
            self._too_long = self._too_long.plus(file, rows)
        if max_per_pack := self._limits.max_per_pack.value:
            rows = first_row + np.flatnonzero(sizes > max_per_pack)
            self._too_many = self._too_many.plus(file, rows)

        for start, stop in islice(pairwise(offsets), _PACKS_DRAWN - len(self._first_packs)):
            self._first_packs.append(lengths[start:stop][:_MAX_SEQUENCES_DRAWN].tolist())
        self._order.add(self._packs, lengths, offsets)
        self._length_counts = _counted_in(self._length_counts, lengths)
        self._size_counts = _counted_in(self._size_counts, sizes)
        self._file_packs[file] += len(sizes)
        self._packs += len(sizes)
        self._tokens += int(tokens.sum())
        self._longest_pack = max(self._longest_pack, int(tokens.max()))


def _counted_in(counts: Array, values: Array) -> Array:
    """`counts`, grown if need be, with one more at each of `values`."""
    needed = int(values.max(initial=0)) + 1
    if needed > len(counts):
        counts = np.pad(counts, (0, needed - len(counts)))
    np.add.at(counts, values, 1)
    return counts
