"""`_manifest.json`: what a finished folder of packed data holds, and how it was made."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from mlpack.errors import MlpackError, brief
from mlpack.files import read_small, sha256

MANIFEST = "_manifest.json"
# Ids and lengths for formats that have no place for them. NVIDIA's trainer opens any name with "part" in it.
SAMPLE_INDEX = "_sample_ids.parquet"
FORMAT_VERSION = 1
Manifest = dict[str, Any]

_OWN_CHECKSUM = "manifest_sha256"
_MAX_BYTES = 64 << 20
_COUNT, _TEXT = {"type": "integer", "minimum": 0, "maximum": 2**62}, {"type": "string"}
_NAMES = {"type": "array", "items": _TEXT}
_COUNTS = (
    "sequences",
    "tokens",
    "packs",
    "max_length",
    "max_per_pack",
    "seed",
    "dropped",
    "truncated",
)


def _object(**properties: object) -> dict[str, object]:
    return {"type": "object", "required": list(properties), "properties": properties}


_SCHEMA = _object(
    **dict.fromkeys(_COUNTS, _COUNT),
    **dict.fromkeys(("format", "algorithm", "too_long", "source_digest", "packed_digest"), _TEXT),
    ratio={"type": "number"},
    efficiency={"type": "number"},
    layout=_object(tokens={"type": ["string", "null"]}, per_token=_NAMES, per_sequence=_NAMES),
    restored={
        "type": "object",
        "additionalProperties": {"type": "string", "pattern": "^(bool|u?int|float)[0-9]*$"},
    },
    shards={
        "type": "array",
        "items": _object(name=_TEXT, packs=_COUNT, bytes=_COUNT, sha256=_TEXT),
    },
    sidecars={"type": "array", "items": _object(name=_TEXT, bytes=_COUNT, sha256=_TEXT)},
)


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST
    if not path.is_file():
        return None
    from jsonschema import Draft202012Validator

    remedy = "Restore it, or pack the data again."
    try:
        manifest = orjson.loads(read_small(path, _MAX_BYTES).removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise MlpackError(
            f"not valid JSON: {error.msg}", remedy, path, f"line {error.lineno}"
        ) from None
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if version != FORMAT_VERSION:
        cause = f"its format version is {brief(version)}, and this mlpack reads version {FORMAT_VERSION}"
        raise MlpackError(cause, "Upgrade mlpack, if it wrote this file.", path)
    for fault in Draft202012Validator(_SCHEMA).iter_errors(manifest):
        raise MlpackError(brief(fault.message), remedy, path, fault.json_path)
    return manifest


def listed_files(manifest: Manifest) -> dict[str, dict[str, Any]]:
    return {entry["name"]: entry for entry in (*manifest["shards"], *manifest["sidecars"])}


def file_faults(
    folder: Path, manifest: Manifest | None, data_files: list[Path], checksums: bool
) -> Iterator[tuple[Path, str]]:
    """Where the files differ from the manifest. Its names are matched with the folder's, never opened."""
    if manifest is None:
        return
    listed, present = (
        listed_files(manifest),
        {path.name: path for path in folder.iterdir() if path.is_file()},
    )
    for name, entry in listed.items():
        if name not in present:
            yield folder, f"{brief(name)} is in the manifest, but missing"
        elif present[name].stat().st_size != entry["bytes"] or (
            checksums and sha256(present[name]) != entry["sha256"]
        ):
            yield present[name], "the file does not match its size and checksum in the manifest"
    for path in data_files:
        if path.name not in listed or path.parent != folder:
            yield path, "the file holds data, but is not in the manifest"


def is_unedited(manifest: Manifest) -> bool:
    """Catches a slip or a casual edit; anyone can recompute it, which is why an audit recounts."""
    return manifest.get(_OWN_CHECKSUM) == _checksum(manifest)


def _checksum(manifest: Manifest) -> str:
    content = {key: value for key, value in manifest.items() if key != _OWN_CHECKSUM}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def render(manifest: Manifest) -> str:
    return json.dumps(manifest | {_OWN_CHECKSUM: _checksum(manifest)}, indent=2) + "\n"
