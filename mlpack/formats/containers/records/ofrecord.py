"""OneFlow's OFRecord: TFRecord's features, with more number types and no checksums."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mlpack.formats.containers.container import Container
from mlpack.formats.containers.records.features import BYTES, VARINT
from mlpack.formats.containers.records.framing import Dialect, cut_records, read_records
from mlpack.formats.part import Part
from mlpack.sequences.ragged import Batch

_OPENING = re.compile(
    rb".{5}\0\0\0"  # the record's size
    rb"\n[\x80-\xff]{0,4}[\0-\x7f]"  # the first entry's tag and size
    rb"\n[\x01-\x7f][ -~]",  # its name's tag, size and first letter
    re.DOTALL,
)
_DIALECT = Dialect(
    header_bytes=8,
    footer_bytes=0,
    opening=_OPENING,
    nested=False,
    list_types={1: BYTES, 2: "<f4", 3: "<f8", 4: VARINT, 5: VARINT},
)


def recognises(head: bytes) -> bool:
    return bool(_OPENING.match(head))


def cut(whole: Part, count: int) -> list[Part]:
    return cut_records(whole, count, _DIALECT)


def read(part: Part) -> Iterator[Batch]:
    return read_records(part, _DIALECT)


CONTAINER = Container(
    name="ofrecord",
    title="OFRecord",
    resembles=recognises,
    cut=cut,
    read=read,
    may_be_empty=True,
    may_be_compressed=True,
    decodes_slowly=True,
    is_records=True,
    has_schema=False,
)
