"""What TFRecord and OFRecord share: a stream of records, each with its size in front."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError
from mlpack.formats.compression import open_range
from mlpack.formats.containers.records.features import BadRecord, FeatureDecoder
from mlpack.formats.containers.records.index import IndexCheck
from mlpack.formats.input_file import InputFile
from mlpack.formats.part import BOUNDARY_SEARCH_BYTES, Part, cut_by_bytes
from mlpack.sequences.ragged import Batch

MAX_RECORD_BYTES = 64 << 20
_CHUNK_BYTES = 4 << 20
_SIZE_BYTES = 8
_OPENING_BYTES = 32  # enough for any dialect's `opening`
_RECORDS_TO_TRUST_A_CUT = 4


@dataclass(frozen=True)
class Dialect:
    header_bytes: int
    footer_bytes: int
    opening: re.Pattern[bytes]  # how a record starts. Other bytes may look the same
    nested: bool  # whether a Features message wraps the entries
    list_types: Mapping[int, str]  # by field number: BYTES, VARINT or a NumPy float type
    # Takes a chunk and its records' offsets, and raises BadRecord.
    verify_checksums: Callable[[bytes, Array], None] | None = None


def cut_records(whole: Part, count: int, dialect: Dialect) -> list[Part]:
    with InputFile(whole.path) as file:
        return cut_by_bytes(whole, count, partial(_record_after, file=file, dialect=dialect))


def _record_after(byte: int, file: InputFile, dialect: Dialect) -> int | None:
    window = file.bytes_at(byte, min(BOUNDARY_SEARCH_BYTES, file.size - byte))
    at = 0
    while opening := dialect.opening.search(window, at):
        if _leads_to_records(byte + opening.start(), file, dialect):
            return byte + opening.start()
        at = opening.start() + 1
    return None


def _leads_to_records(start: int, file: InputFile, dialect: Dialect) -> bool:
    for _ in range(_RECORDS_TO_TRUST_A_CUT):
        if start + _OPENING_BYTES > file.size:
            return False
        head = file.bytes_at(start, _OPENING_BYTES)
        if not dialect.opening.match(head):
            return False
        start += _stored_size(head, dialect)
    return True


def _stored_size(head: bytes, dialect: Dialect) -> int:
    content = int.from_bytes(head[:_SIZE_BYTES], "little")
    return dialect.header_bytes + content + dialect.footer_bytes


def read_records(part: Part, dialect: Dialect, index: IndexCheck | None = None) -> Iterator[Batch]:
    """The whole records in each chunk of the part, as one batch or a few."""
    decoder = FeatureDecoder(nested=dialect.nested, list_types=dialect.list_types)
    if part.start:  # its features are held to those that the file starts with
        with InputFile(part.path) as file:
            first_size = _stored_size(file.bytes_at(0, _SIZE_BYTES), dialect)
        list(_decode_range(replace(part, start=0, stop=first_size), dialect, decoder, None))
    yield from _decode_range(part, dialect, decoder, index)


def _decode_range(
    part: Part, dialect: Dialect, decoder: FeatureDecoder, index: IndexCheck | None
) -> Iterator[Batch]:
    from mlpack.formats.containers.records.wire_decode import find_records

    records_before = 0
    bytes_before = part.start
    rest = b""  # the start of a record that the last chunk cut
    next_size = 0
    with open_range(part) as stream:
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
                raise MlpackError(bad.cause, bad.remedy, part.path, place) from None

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
