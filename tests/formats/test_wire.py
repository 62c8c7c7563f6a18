"""Ways to write a list of integers that protobuf allows, and its own writer never takes."""

import numpy as np
import pyarrow as pa
import pytest
from tfrecord_files import INT64_LIST, field, varint

from mlpack.formats.containers.records.features import VARINT, BadRecord, FeatureDecoder


def entry(name, content):
    return field(1, field(1, name.encode()) + field(2, field(INT64_LIST, content)))


def decode(*records):
    offsets = np.cumsum([0, *map(len, records)])
    decoder = FeatureDecoder(nested=True, list_types={INT64_LIST: VARINT})
    [batch] = decoder.decode(b"".join(records), offsets[:-1], offsets[1:])
    return batch


@pytest.mark.parametrize(
    ("content", "values", "value_type"),
    [
        (b"\x08\x01\x08\x00", [1, 0], pa.int8()),  # a field for each value
        (field(1, b"\x01") + field(1, b"") + field(1, b"\x02\x03"), [1, 2, 3], pa.int8()),
        (field(1, b"\x81\x00\x01"), [1, 1], pa.int8()),  # more bytes than it needs
        (field(1, varint(128) + bytes(16)), [128] + [0] * 16, pa.int32()),
        (field(1, b"\x01") + field(1, varint(2**31)), [1, 2**31], pa.int64()),
    ],
)
def test_a_mask_is_read_in_the_narrowest_type(content, values, value_type):
    record = field(1, entry("input_mask", content))
    column = decode(record, record)["input_mask"]
    assert column.to_pylist() == [values, values]
    assert column.type.value_type == value_type


def test_a_record_may_repeat_its_map_and_have_many_features():
    record = b"".join(field(1, entry(f"f{n}", field(1, varint(n)))) for n in range(40))
    batch = decode(record, record)
    assert [batch[f"f{n}"].to_pylist() for n in range(40)] == [[[n], [n]] for n in range(40)]


def test_the_first_of_two_faults_is_reported():
    sound = field(1, b"\x01")
    cut_value = field(1, b"\x80")
    wrong_field = field(2, b"\x01")
    with pytest.raises(BadRecord) as raised:
        decode(*(field(1, entry("ids", content)) for content in (sound, cut_value, wrong_field)))
    assert raised.value.record == 1
