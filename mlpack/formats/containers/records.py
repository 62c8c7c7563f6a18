"""What TFRecord and OFRecord share: a stream of records, each with its size in front."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from mlpack.arrays import Array
from mlpack.errors import MlpackError
from mlpack.formats.compression import open_decompressed
from mlpack.formats.containers.features import BadRecord, FeatureDecoder
from mlpack.formats.containers.record_index import IndexCheck
from mlpack.sequences.ragged import Batch

MAX_RECORD_BYTES = 64 << 20
_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Dialect:
    header_bytes: int
    footer_bytes: int
    nested: bool  # whether a Features message wraps the entries
    list_types: Mapping[int, str]  # by field number: BYTES, VARINT or a NumPy float type
    # Takes a chunk and its records' offsets, and raises BadRecord.
    verify_checksums: Callable[[bytes, Array], None] | None = None


def read_records(path: str, dialect: Dialect, index: IndexCheck | None = None) -> Iterator[Batch]:
    """The whole records in each chunk of the file, as one batch or a few."""
    from mlpack.formats.containers.wire_decode import find_records

    records_before = 0
    bytes_before = 0
    decoder = FeatureDecoder(nested=dialect.nested, list_types=dialect.list_types)
    rest = b""  # the start of a record that the last chunk cut
    next_size = 0
    with open_decompressed(path) as stream:
        while True:
            fresh = stream.read(max(_CHUNK_BYTES, next_size))
            chunk = rest + fresh
            offsets, next_size = find_records(
                np.frombuffer(chunk, np.uint8), dialect.header_bytes, dialect.footer_bytes
            )
            count = len(offsets) - 1
            rest = chunk[offsets[-1] :]
            try:
                _require_sound_framing(chunk, offsets, next_size, dialect)
                if rest and not fresh:
                    cause = f"the file is cut off {len(rest):,} bytes into this record"
                    raise BadRecord(count, cause)
                if index is not None:
                    index.compare(bytes_before + offsets)
                starts = offsets[:-1] + dialect.header_bytes
                yield from decoder.decode(chunk, starts, ends=offsets[1:] - dialect.footer_bytes)
            except BadRecord as bad:
                byte = bytes_before + offsets[bad.record]
                place = f"record {records_before + bad.record} (byte {byte})"
                raise MlpackError(bad.cause, bad.remedy, path, place) from None

            if not fresh:
                break
            if count and stream.seekable():
                # Reading a few bytes again is cheaper than joining them to a whole chunk.
                stream.seek(-len(rest), os.SEEK_CUR)
                rest = b""
            records_before += count
            bytes_before += offsets[-1]
    if index is not None:
        index.finish()


def _require_sound_framing(chunk: bytes, offsets: Array, next_size: int, dialect: Dialect) -> None:
    if not 0 <= next_size <= MAX_RECORD_BYTES:
        cause = (
            f"the record claims a size of {next_size % 2**64:,} bytes, "
            f"and the limit is {MAX_RECORD_BYTES:,}"
        )
        raise BadRecord(len(offsets) - 1, cause)
    if dialect.verify_checksums is not None:
        dialect.verify_checksums(chunk, offsets)
