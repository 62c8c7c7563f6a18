"""TFRecord and OFRecord, which both frame protobuf records."""
