"""Dataclasses that are stored as JSON.

Each field states its JSON key, so renaming the field changes no file. A field with a default may be
missing from a file, so adding one leaves older files readable.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar

Json = Any
Record = TypeVar("Record")


def _unchanged(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Codec:
    """How one value is checked, read and written."""

    schema: dict[str, Json]
    load: Callable[[Json], Any] = _unchanged
    dump: Callable[[Any], Json] = _unchanged


COUNT = Codec({"type": "integer", "minimum": 0, "maximum": 2**62}, load=int, dump=int)
INTEGER = Codec({"type": "integer"}, load=int, dump=int)
NUMBER = Codec({"type": "number"})
TEXT = Codec({"type": "string"}, dump=str)
FLAG = Codec({"type": ["boolean", "integer"]}, load=bool, dump=bool)


def optional(kind: Codec) -> Codec:
    return Codec(
        {"anyOf": [kind.schema, {"type": "null"}]},
        load=lambda value: None if value is None else kind.load(value),
        dump=lambda value: None if value is None else kind.dump(value),
    )


def tuple_of(kind: Codec) -> Codec:
    return Codec(
        {"type": "array", "items": kind.schema},
        load=lambda values: tuple(map(kind.load, values)),
        dump=lambda values: list(map(kind.dump, values)),
    )


def nested(record_class: type) -> Codec:
    return Codec(
        schema_of(record_class),
        load=lambda document: from_json(record_class, document),
        dump=to_json,
    )


def stored_as(key: str, kind: Codec, default: Any = MISSING) -> Any:
    """A dataclass field that is stored under `key`."""
    return field(default=default, metadata={"key": key, "kind": kind})


def schema_of(record_class: type) -> dict[str, Json]:
    stored = [each for each in fields(record_class) if each.metadata]
    return {
        "type": "object",
        "required": [each.metadata["key"] for each in stored if each.default is MISSING],
        "properties": {each.metadata["key"]: each.metadata["kind"].schema for each in stored},
    }


def to_json(record: Any) -> dict[str, Json]:
    return {
        each.metadata["key"]: each.metadata["kind"].dump(getattr(record, each.name))
        for each in fields(record)
        if each.metadata
    }


def from_json(record_class: type[Record], document: dict[str, Json]) -> Record:
    """Keys that the class does not know are passed over: a later release may have added them."""
    values = {
        each.name: each.metadata["kind"].load(document[each.metadata["key"]])
        for each in fields(record_class)  # type: ignore[arg-type]
        if each.metadata and each.metadata["key"] in document
    }
    return record_class(**values)
