"""One streaming pass over packed data that recounts everything from the tokens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from mlpack.arrays import Array, offsets_from, ranges, row_sums
from mlpack.errors import MlpackError
from mlpack.files import PathLike
from mlpack.packing.problem import MAX_LENGTH
from mlpack.sequences import layout as names
from mlpack.sequences import packs, ragged
from mlpack.sequences.hashing import digest_of, hash_sequences
from mlpack.sequences.ragged import Batch
from mlpack.sources.manifest import Manifest, file_faults, read_manifest
from mlpack.sources.packed import PackedData

TOO_LONG, TOO_MANY, REPEATED_ID = "too long", "too many", "repeated id"
_NVIDIA_LIMITS = (512, 3)
_SHOWN, _PACKS_DRAWN = 3, 24
_SEQUENCES_SAMPLED = 1 << 20


@dataclass(frozen=True)
class Limit:
    value: int | None
    origin: str = ""

    @classmethod
    def first_of(cls, *candidates: tuple[int | None, str]) -> Limit:
        return next(
            (cls(value, origin) for value, origin in candidates if value is not None), cls(None)
        )


@dataclass
class Located:
    count: int = 0
    places: list[tuple[Path, int]] = field(default_factory=list)

    def add(self, file: Path, rows: Array) -> None:
        self.count += len(rows)
        self.places += [(file, int(row)) for row in rows[: _SHOWN - len(self.places)]]

    def __str__(self) -> str:
        return ", ".join(f"{file.name} row {row}" for file, row in self.places) + ", ..." * (
            self.count > len(self.places)
        )


class StoredOrder:
    """The lengths in every n-th pack, with n doubled as often as a fixed buffer needs."""

    def __init__(self) -> None:
        self.stride, self._held = 1, 0
        self._pieces: list[tuple[Array, Array, Array]] = []

    def add(self, first_pack: int, lengths: Array, offsets: Array) -> None:
        self._pieces.append(
            self._thinned(
                np.arange(first_pack, first_pack + len(offsets) - 1), np.diff(offsets), lengths
            )
        )
        self._held += len(self._pieces[-1][2])
        if self._held > _SEQUENCES_SAMPLED and self.stride <= first_pack:
            self.stride *= 2
            self._pieces = [self._thinned(*piece) for piece in self._pieces]
            self._held = sum(len(piece[2]) for piece in self._pieces)

    def sample(self) -> tuple[Array, Array, Array]:
        """The packs' numbers and sizes, and their lengths."""
        numbers, sizes, lengths = (
            np.concatenate(column) for column in zip(*self._pieces, strict=True)
        )
        return numbers, sizes, lengths

    def _thinned(self, numbers: Array, sizes: Array, lengths: Array) -> tuple[Array, Array, Array]:
        kept = (numbers % self.stride == 0) & (sizes > 0)
        return (
            numbers[kept],
            sizes[kept],
            lengths[ranges(offsets_from(sizes)[:-1][kept], sizes[kept])].astype(np.int32),
        )


class Inspection:
    """`data` is None if shards that fail their checksum cannot even be read; `unreadable` then says why."""

    def __init__(
        self,
        path: PathLike,
        max_length: int | None = None,
        max_per_pack: int | None = None,
        column: str | None = None,
    ):
        self.path, self._asked = Path(path), (max_length, max_per_pack)
        self.manifest: Manifest | None = read_manifest(self.path) if self.path.is_dir() else None
        self.sequences = self.tokens = self.packs = self.longest_pack = 0
        self.faults: dict[str, Located] = {}
        self.length_counts, self.size_counts = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self.ids_seen = np.zeros(0, bool)
        self.file_packs: dict[Path, int] = {}
        self.file_digests: dict[Path, int] = {}
        self.order, self.drawn = StoredOrder(), list[list[int]]()
        self.data: PackedData | None = None
        self.unreadable = ""
        try:
            self.data = PackedData(path, column)
        except MlpackError as error:
            self._give_up(error)

    def run(self, keep: Callable[[Batch, Array], None] | None = None) -> Inspection:
        """`keep` is given each batch of sequences, with their hashes."""
        try:
            for file, row, batch, sequences in self.batches():
                self._count(file, row, batch, sequences)
                hashes = hash_sequences(sequences)
                self.file_digests[file] = self.file_digests.get(file, 0) + digest_of(hashes)
                if keep is not None:
                    keep(sequences, hashes)
        except MlpackError as error:
            self._give_up(error)
        return self

    def batches(self) -> Iterator[tuple[Path, int, Batch, Batch]]:
        for file in self.data.files if self.data else ():
            assert self.data is not None
            for row, batch in self.data.batches(file):
                yield file, row, batch, packs.split_packs(batch, self.data.layout)

    @cached_property
    def file_faults(self) -> list[tuple[Path, str]]:
        return list(
            file_faults(
                self.path, self.manifest, self.data.files if self.data else [], checksums=True
            )
        )

    @cached_property
    def limits(self) -> tuple[Limit, Limit]:
        """On tokens and on sequences. The packs themselves never set them, since they may be damaged."""
        manifest, data = self.manifest or {}, self.data
        stored = (data.stored_width, data.stored_slots) if data else (None, None)
        usual = _NVIDIA_LIMITS if data and data.format == "nvidia" else (None, None)
        length, count = (
            Limit.first_of(
                (self._asked[index], "as given"),
                (manifest.get(key), "from the manifest"),
                (stored[index], "the stored width"),
                (usual[index], "assumed for NVIDIA's format"),
            )
            for index, key in enumerate(("max_length", "max_per_pack"))
        )
        return length, count

    @property
    def ratio(self) -> float | None:
        return self.sequences / self.packs if self.data and self.packs else None

    @property
    def algorithm(self) -> str | None:
        return self.manifest["algorithm"] if self.manifest else None

    def _give_up(self, error: MlpackError) -> None:
        """Damage that the manifest proves is a finding. Anything else is bad input."""
        if not self.file_faults:
            raise error
        self.data, self.unreadable = None, f"the packs cannot be read ({error.path}: {error.cause})"

    def _count(self, file: Path, row: int, batch: Batch, sequences: Batch) -> None:
        assert self.data is not None
        layout, (max_length, max_per_pack) = self.data.layout, self.limits
        stated, offsets = ragged.split_numbers(batch.column(names.SEQ_LENGTHS))
        lengths, sizes = stated.astype(np.int64).clip(0, MAX_LENGTH), np.diff(offsets)
        tokens = (
            ragged.sizes(batch.column(layout.tokens))
            if layout.tokens
            else row_sums(lengths, offsets)
        )
        faults = packs.structural_faults(batch, layout, sequences) | packs.marker_faults(
            batch, layout, sequences
        )
        faults[TOO_LONG], faults[TOO_MANY] = (
            tokens > (max_length.value or np.inf),
            sizes > (max_per_pack.value or np.inf),
        )
        for fault, found in faults.items():
            if found.any():
                self.faults.setdefault(fault, Located()).add(file, row + np.flatnonzero(found))
        if names.SAMPLE_IDS in batch.schema.names:
            self.note_ids(file, row, batch)
        self.order.add(self.packs, lengths, offsets)
        self.drawn += [
            lengths[offsets[i] : offsets[i + 1]][:500].tolist()
            for i in range(min(len(sizes), _PACKS_DRAWN - len(self.drawn)))
        ]
        self.length_counts, self.size_counts = (
            _added(self.length_counts, lengths),
            _added(self.size_counts, sizes),
        )
        self.file_packs[file] = self.file_packs.get(file, 0) + len(sizes)
        self.sequences, self.packs = self.sequences + len(lengths), self.packs + len(sizes)
        self.tokens, self.longest_pack = (
            self.tokens + int(tokens.sum()),
            max(self.longest_pack, int(tokens.max())),
        )

    def note_ids(self, file: Path, row: int, batch: Batch) -> None:
        ids, offsets = ragged.split_numbers(batch.column(names.SAMPLE_IDS))
        wrong = (ids < 0) | (ids >= 2**31)
        ids = np.where(wrong, 0, ids)
        if len(ids) and (needed := int(ids.max()) + 1) > len(self.ids_seen):
            self.ids_seen = np.concatenate(
                [self.ids_seen, np.zeros(needed + needed // 8 - len(self.ids_seen), bool)]
            )
        order = np.argsort(ids)
        wrong[order[1:]] |= np.diff(ids[order]) == 0
        wrong |= self.ids_seen[ids]
        self.ids_seen[ids] = True
        if wrong.any():
            self.faults.setdefault(REPEATED_ID, Located()).add(
                file, row + np.searchsorted(offsets, np.flatnonzero(wrong), "right") - 1
            )


def _added(counts: Array, values: Array) -> Array:
    if (needed := int(values.max(initial=0)) + 1) > len(counts):
        counts = np.pad(counts, (0, needed - len(counts)))
    np.add.at(counts, values, 1)
    return counts
