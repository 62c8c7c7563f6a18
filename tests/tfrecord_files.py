"""Write TFRecord files from the format's description, with none of mlpack's code."""

import struct

import google_crc32c

# Field numbers in tf.train.Feature.
FLOAT_LIST = 2
INT64_LIST = 3


def write_tfrecords(path, rows):
    """Each row maps names to lists of floats, or of integers from 0."""
    with open(path, "wb") as file:
        for row in rows:
            content = example(row)
            size = struct.pack("<Q", len(content))
            file.write(size + checksum(size) + content + checksum(content))


def checksum(content):
    crc = google_crc32c.value(content)
    rotated = crc >> 15 | crc << 17
    return struct.pack("<I", (rotated + 0xA282EAD8) % 2**32)


def example(row):
    entries = [field(1, name.encode()) + field(2, feature(values)) for name, values in row.items()]
    return field(1, b"".join(field(1, entry) for entry in entries))


def feature(values):
    if isinstance(values[0], float):
        return field(FLOAT_LIST, field(1, struct.pack(f"<{len(values)}f", *values)))
    return field(INT64_LIST, field(1, b"".join(map(varint, values))))


def field(number, content):
    """A length-delimited protobuf field."""
    return varint(number << 3 | 2) + varint(len(content)) + content


def varint(number):
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
