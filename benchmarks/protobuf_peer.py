"""TFRecords by the `protobuf` library: the peer in benchmarks, and independent code in tests."""

import struct

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_MESSAGES = {  # name: (field, number, type, repeated)
    "Bytes": [("value", 1, _Field.TYPE_BYTES, True)],
    "Floats": [("value", 1, _Field.TYPE_FLOAT, True)],
    "Integers": [("value", 1, _Field.TYPE_INT64, True)],
    "Feature": [
        ("bytes", 1, "Bytes", False),
        ("floats", 2, "Floats", False),
        ("integers", 3, "Integers", False),
    ],
    "Entry": [("key", 1, _Field.TYPE_STRING, False), ("value", 2, "Feature", False)],
    "Features": [("entries", 1, "Entry", True)],
    "Example": [("features", 1, "Features", False)],
}


def _example_class(syntax):
    """proto3 packs repeated numbers; proto2 writes one tag for each."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax=syntax)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, number, kind, repeated in fields:
            typed = (
                {"type": _Field.TYPE_MESSAGE, "type_name": f".{kind}"}
                if isinstance(kind, str)
                else {"type": kind}
            )
            label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


Example = _example_class("proto3")
UnpackedExample = _example_class("proto2")


def masked(crc):
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def framed(payload):
    size = struct.pack("<Q", len(payload))
    return b"".join(
        piece + struct.pack("<I", masked(google_crc32c.value(piece))) for piece in (size, payload)
    )


def encode(features, message=Example):
    example = message()
    for name, values in features.items():
        kind = "floats" if values and isinstance(values[0], float) else "integers"
        getattr(example.features.entries.add(key=name).value, kind).value.extend(values)
    return example.SerializeToString()


def read(path, crc=google_crc32c.value):
    """Each record as a dict of protobuf's repeated fields, with both checksums verified."""
    with open(path, "rb") as file:
        while size := file.read(8):
            assert struct.unpack("<I", file.read(4))[0] == masked(crc(size))
            payload = file.read(struct.unpack("<Q", size)[0])
            assert struct.unpack("<I", file.read(4))[0] == masked(crc(payload))
            entries = Example.FromString(payload).features.entries
            yield {entry.key: _values(entry.value) for entry in entries}


def _values(feature):
    return feature.floats.value if feature.HasField("floats") else feature.integers.value
