"""Compare packed data with its source, as multisets of per-sequence hashes. Eight bytes a sequence a side."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from mlpack.arrays import Array
from mlpack.errors import MlpackError
from mlpack.evidence.packed.inspection import Inspection, Located
from mlpack.formats import reading as containers
from mlpack.formats.containers.lengths import read_lengths
from mlpack.sequences import layout as names
from mlpack.sequences import ragged
from mlpack.sequences import stored as sequences
from mlpack.sequences.hashing import hash_sequences
from mlpack.sequences.layout import Layout
from mlpack.sequences.ragged import Batch
from mlpack.sources.discovery import Source

_CHUNK = 1 << 20
Hashed = tuple[Path, Array, Array]  # a file, and the row and hash of each sequence


@dataclass
class Comparison:
    intact: int = 0
    missing: Located = field(default_factory=Located)
    repeated: Located = field(default_factory=Located)
    foreign: Located = field(default_factory=Located)
    set_aside: int = 0  # source sequences that were dropped, as disclosed
    lost_columns: list[str] = field(default_factory=list)


class Content:
    """Give `keep` to the inspection's pass, then call `compare`."""

    def __init__(self, inspection: Inspection, source: Source | None, too_long: str | None) -> None:
        self._inspection, self._source = inspection, source
        stated = inspection.manifest or {}
        self._too_long = too_long or stated.get("too_long", "error")
        self._limit = (None if too_long else stated.get("max_length")) or inspection.limits[0].value
        self._drops_empty = bool(stated.get("dropped_empty"))
        self._pieces: list[Array] = []
        self._set_aside = 0

    def keep(self, batch: Batch, hashes: Array) -> None:
        self._pieces.append(hashes if self._source is None else self._hash(batch, hashes))

    def compare(self) -> Comparison:
        """Without a source, only repeats can be counted."""
        packed = _sorted(self._pieces)
        if self._source is None:
            repeats = packed[1:][packed[1:] == packed[:-1]]
            return Comparison(repeated=_locate(self._packed_hashes(), repeats))
        source = _sorted([hashes for _, _, hashes in self._source_hashes()])
        set_aside, (surplus, known), missing = (
            self._set_aside,
            _surplus(packed, source),
            _surplus(source, packed)[0],
        )
        intact = len(packed) - len(surplus)
        del packed, source
        return Comparison(
            intact,
            _locate(self._source_hashes(), missing),
            _locate(self._packed_hashes(), surplus[known]),
            _locate(self._packed_hashes(), surplus[~known]),
            set_aside,
            self._layouts[1],
        )

    @cached_property
    def _layouts(self) -> tuple[Layout, list[str]]:
        """The columns that both sides have, in the packed data's roles; and those that only the source has."""
        assert self._inspection.data is not None and self._source is not None
        packed = self._inspection.data.layout
        if packed.tokens is None or not self._source.has_tokens:
            return Layout(), []
        first = next((rows for _, _, rows in self._source_rows()), None)
        if first is None:
            raise MlpackError("it holds no sequences", "Check the path.", self._source.name)
        restorable = (names.MASKED_WEIGHTS, *names.PADDING_MASKS)
        # A key that JSON Lines leaves out of its first rows may still come.
        open_ended = self._source.files[0][1] == "jsonl" and self._inspection.manifest is not None
        common = Layout(
            packed.tokens,
            tuple(name for name in packed.per_token if name in first.columns),
            tuple(name for name in packed.per_sequence if name in first.columns or open_ended),
            packed.masked_lm and names.has_masked_lm(first.columns),
        )
        return common, [
            name for name in first.columns if name not in (*common.columns, *restorable)
        ]

    def _hash(self, batch: Batch, whole: Array | None = None) -> Array:
        layout = self._layouts[0]
        if layout.tokens is None:
            tokens = self._inspection.data and self._inspection.data.layout.tokens
            return hash_sequences(
                ragged.batch_of({"length": ragged.sizes(batch.column(tokens))}) if tokens else batch
            )
        return (
            whole
            if whole is not None and len(layout.columns) == batch.num_columns
            else hash_sequences(batch, layout.columns)
        )

    def _packed_hashes(self) -> Iterator[Hashed]:
        for file, row, packs, batch in self._inspection.batches():
            rows = row + np.repeat(
                np.arange(packs.num_rows), ragged.sizes(packs.column(names.SEQ_LENGTHS))
            )
            yield file, rows, hash_sequences(batch) if self._source is None else self._hash(batch)

    def _source_rows(self) -> Iterator[tuple[Path, int, sequences.Rows]]:
        assert self._source is not None and self._inspection.data is not None
        tokens = self._inspection.data.layout.tokens or names.TOKENS
        for part in self._source.parts():
            for row, batch in containers.read(part):
                yield Path(part.path), row, sequences.inspect_rows(batch, tokens, part, row)

    def _source_hashes(self) -> Iterator[Hashed]:
        assert self._source is not None
        layout, self._set_aside = self._layouts[0], 0
        if not self._source.has_tokens:
            for path, _ in self._source.files:
                with containers.explaining_damage(str(path)):
                    lengths = read_lengths(str(path))
                for row in range(0, len(lengths), _CHUNK):
                    yield self._fitted(path, row, lengths[row : row + _CHUNK], None)
            return
        for path, row, rows in self._source_rows():
            yield self._fitted(
                path, row, rows.lengths, sequences.unpad(rows, layout) if layout.tokens else None
            )

    def _fitted(self, path: Path, row: int, lengths: Array, batch: Batch | None) -> Hashed:
        """Do to the source what the packer says that it did."""
        if self._too_long == "truncate" and self._limit:
            lengths = lengths.clip(max=self._limit)
            batch = (
                batch
                if batch is None
                else sequences.truncate(batch, self._layouts[0], self._limit)[0]
            )
        kept = (lengths > 0) | (not self._drops_empty)
        if self._too_long == "drop" and self._limit:
            kept &= lengths <= self._limit
        self._set_aside += len(kept) - int(kept.sum())
        hashes = hash_sequences(ragged.batch_of({"length": lengths}) if batch is None else batch)
        return path, row + np.flatnonzero(kept), hashes[kept]


def _sorted(pieces: list[Array]) -> Array:
    hashes = np.concatenate([np.zeros(0, np.uint64), *pieces])
    pieces.clear()
    hashes.sort()
    return hashes


def _surplus(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Of two sorted multisets: what ours has more often, and whether theirs has it at all."""
    if np.array_equal(ours, theirs):
        return ours[:0].copy(), np.zeros(0, bool)
    found, known = [ours[:0]], [np.zeros(0, bool)]
    for start in range(0, len(ours), _CHUNK):
        chunk = ours[start : start + _CHUNK]
        earlier_copies = np.arange(start, start + len(chunk)) - np.searchsorted(ours, chunk)
        available = np.searchsorted(theirs, chunk, "right") - np.searchsorted(theirs, chunk)
        found.append(chunk[earlier_copies >= available])
        known.append(available[earlier_copies >= available] > 0)
    return np.concatenate(found), np.concatenate(known)


def _locate(hashed: Iterable[Hashed], wanted: Array) -> Located:
    """Read again, only as far as the first few of the `wanted` hashes, which are sorted."""
    located = Located()
    for file, rows, hashes in hashed if len(wanted) else ():
        located.add(
            file, rows[wanted[np.searchsorted(wanted, hashes).clip(max=len(wanted) - 1)] == hashes]
        )
        if located.count >= min(len(wanted) + 1, 3):
            break
    located.count = len(wanted)
    return located
