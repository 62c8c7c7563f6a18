"""OneFlow's OFRecord: TFRecord's features, with more number types and no checksums."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mlpack.formats.compression import open_decompressed
from mlpack.formats.containers.records import Dialect, read_records
from mlpack.formats.part import Part, whole_file
from mlpack.sequences.ragged import Batch

_DIALECT = Dialect(
    8, 0, False, {1: "bytes", 2: "<f4", 3: "<f8", 4: "varint", 5: "varint"}, lambda *_: None
)
# A size, then the first entry's tag and size, then its name's tag, size and first letter.
_OPENING = re.compile(rb".{5}\0\0\0\n[\x80-\xff]{0,4}[\0-\x7f]\n[\x01-\x7f][ -~]", re.DOTALL)


def recognises(head: bytes) -> bool:
    return bool(_OPENING.match(head))


def parts(path: str) -> list[Part]:
    return whole_file(path, "ofrecord")


def read(part: Part) -> Iterator[Batch]:
    with open_decompressed(part.path) as stream:
        yield from read_records(stream, part.path, _DIALECT)
