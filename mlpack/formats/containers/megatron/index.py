"""The `.idx` of a Megatron data set. It can be larger than the memory, so it is read by ranges."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.errors import MlpackError
from mlpack.formats.containers.container import RESTORE
from mlpack.formats.input_file import InputFile

MAGIC = b"MMIDIDX\0\0"
LEGACY_MAGIC = b"TNTIDX"
_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type code, sequences, document boundaries
_TOKEN_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4"}  # by code
_LENGTH_TYPE = np.dtype("<i4")
_OFFSET_TYPE = np.dtype("<i8")  # of byte offsets, and of document boundaries
_MODE_TYPE = np.dtype("i1")
_BLOCK_ENTRIES = 1 << 19  # as much as a store sends for one request


def blocks(start: int, stop: int) -> Iterator[tuple[int, int]]:
    for first in range(start, stop, _BLOCK_ENTRIES):
        yield first, min(stop, first + _BLOCK_ENTRIES)


class Index:
    """After the header come the lengths, the byte offsets, the boundaries and perhaps the modes."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        head = file.read(_HEADER.size)
        if head.startswith(LEGACY_MAGIC):
            remedy = "Write it again with Megatron's --dataset-impl mmap."
            raise MlpackError("this is the legacy TNTIDX layout", remedy, file.path)
        if len(head) < _HEADER.size:
            raise self._damage("the header is cut off", f"byte {len(head)}")
        _, version, code, self.sequences, self._boundaries = _HEADER.unpack(head)
        if version != 1 or code not in _TOKEN_TYPES:
            cause = f"version {version} with type code {code} is not an index of integer tokens"
            raise MlpackError(cause, "Give a version 1 index of token ids.", file.path, "header")
        self.token_type = np.dtype(_TOKEN_TYPES[code])

        self._lengths_start = _HEADER.size
        tables_bytes = self.sequences * (_LENGTH_TYPE.itemsize + _OFFSET_TYPE.itemsize)
        if file.size == _HEADER.size - _OFFSET_TYPE.itemsize + tables_bytes:
            # fairseq's index has neither the boundaries nor their count.
            self._lengths_start -= _OFFSET_TYPE.itemsize
            self._boundaries = 0
        self._offsets_start = self._lengths_start + self.sequences * _LENGTH_TYPE.itemsize
        self._boundaries_start = self._offsets_start + self.sequences * _OFFSET_TYPE.itemsize
        self._modes_start = self._boundaries_start + self._boundaries * _OFFSET_TYPE.itemsize
        # Only their size shows that multimodal files add a byte per sequence.
        self.has_modes = file.size > self._modes_start
        if file.size not in (self._modes_start, self._modes_start + self.sequences):
            cause = (
                f"{self.sequences:,} sequences need an index of {self._modes_start:,} bytes, "
                f"but it has {file.size:,}"
            )
            raise self._damage(cause, "header")

        # Some writers end no document. A sequence past the last boundary is one of its own.
        self._ended_documents = max(0, self._boundaries - 1)
        self._ended_sequences = 0
        if self._boundaries:
            (last,) = self._stored_boundaries(self._ended_documents, self._boundaries)
            self._ended_sequences = int(last)
        self.documents = self._ended_documents + self.sequences - self._ended_sequences

    def lengths(self, start: int, stop: int) -> Array:
        return self._table(self._lengths_start, _LENGTH_TYPE, start, stop)

    def byte_offsets(self, start: int, stop: int) -> Array:
        return self._table(self._offsets_start, _OFFSET_TYPE, start, stop)

    def modes(self, start: int, stop: int) -> Array:
        return self._table(self._modes_start, _MODE_TYPE, start, stop)

    def boundaries(self, start: int, stop: int) -> Array:
        """The first sequence of each of these documents, and then the end of the last."""
        first_implied = min(max(start, self._boundaries), stop + 1)
        implied = np.arange(first_implied, stop + 1) - self._ended_documents + self._ended_sequences
        if first_implied == start:
            return implied
        return np.concatenate([self._stored_boundaries(start, first_implied), implied])

    def documents_of(self, start: int, stop: int) -> Array:
        """The document of each of these sequences."""
        first = self._document_of(start)
        boundaries = self.boundaries(first, self._document_of(stop - 1) + 1)
        return first + np.searchsorted(boundaries, np.arange(start, stop), "right") - 1

    def longest_document(self) -> int:
        """In sequences. It checks all boundaries on the way."""
        if not 0 <= self._ended_sequences <= self.sequences or self.boundaries(0, 0)[0] != 0:
            cause = f"its documents do not lie within its {self.sequences:,} sequences"
            raise self._damage(cause, "document boundaries")
        longest = 0
        for start, stop in blocks(0, self.documents):
            sizes = np.diff(self.boundaries(start, stop))
            if sizes.min() < 0:
                raise self._damage("it ends before it starts", f"document {start + sizes.argmin()}")
            longest = max(longest, int(sizes.max()))
        return longest

    def require_agreement(self, tokens_name: str, tokens_bytes: int) -> None:
        """Each sequence must start where the one before ends, and the last must end the `.bin`."""
        end = 0
        for start, stop in blocks(0, self.sequences):
            lengths = self.lengths(start, stop)
            offsets = end + offsets_from(lengths) * self.token_type.itemsize
            disagrees = (self.byte_offsets(start, stop) != offsets[:-1]) | (lengths < 0)
            if disagrees.any():
                cause = "its offset disagrees with the lengths of the sequences up to it"
                raise self._damage(cause, f"sequence {start + np.argmax(disagrees)}")
            if offsets[-1] > tokens_bytes:
                cause = f"its place lies outside {tokens_name} ({tokens_bytes:,} bytes)"
                outside = start + np.argmax(offsets[1:] > tokens_bytes)
                raise self._damage(cause, f"sequence {outside}")
            end = int(offsets[-1])
        if end != tokens_bytes:
            cause = f"it accounts for {end:,} bytes of {tokens_name}, which has {tokens_bytes:,}"
            raise self._damage(cause, "lengths")

    def _document_of(self, sequence: int) -> int:
        def first_sequence(document: int) -> int:
            return int(self.boundaries(document, document)[0])

        return bisect_right(range(self.documents), sequence, key=first_sequence) - 1

    def _stored_boundaries(self, start: int, stop: int) -> Array:
        return self._table(self._boundaries_start, _OFFSET_TYPE, start, stop)

    def _table(self, first_byte: int, dtype: np.dtype, start: int, stop: int) -> Array:
        return self._file.array_at(first_byte + start * dtype.itemsize, stop - start, dtype)

    def _damage(self, cause: str, place: str) -> MlpackError:
        return MlpackError(cause, RESTORE, self._file.path, place)
