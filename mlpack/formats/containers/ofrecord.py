"""OneFlow's OFRecord: TFRecord's features, with more number types and no checksums."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mlpack.formats.containers.container import Container
from mlpack.formats.containers.features import BYTES, VARINT
from mlpack.formats.containers.records import Dialect, read_records
from mlpack.formats.part import Part
from mlpack.sequences.ragged import Batch

_DIALECT = Dialect(
    header_bytes=8,
    footer_bytes=0,
    nested=False,
    list_types={1: BYTES, 2: "<f4", 3: "<f8", 4: VARINT, 5: VARINT},
)
_OPENING = re.compile(
    rb".{5}\0\0\0"  # the record's size
    rb"\n[\x80-\xff]{0,4}[\0-\x7f]"  # the first entry's tag and size
    rb"\n[\x01-\x7f][ -~]",  # its name's tag, size and first letter
    re.DOTALL,
)


def recognises(head: bytes) -> bool:
    return bool(_OPENING.match(head))


def read(part: Part) -> Iterator[Batch]:
    return read_records(part.path, _DIALECT)


CONTAINER = Container(
    name="ofrecord",
    title="OFRecord",
    resembles=recognises,
    read=read,
    may_be_empty=True,
    may_be_compressed=True,
    is_records=True,
    has_schema=False,
)
