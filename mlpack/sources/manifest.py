"""`_manifest.json`: what a finished folder of packed data holds, and how it was made."""

from __future__ import annotations

import codecs
import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from mlpack.common.choices import FormatName
from mlpack.common.errors import MlpackError, brief
from mlpack.sequences.columns.layout import Layout
from mlpack.sequences.too_long import TooLongPolicy
from mlpack.sources.options import PackOptions
from mlpack.sources.stored_json import (
    COUNT,
    FLAG,
    NUMBER,
    TEXT,
    Codec,
    Json,
    from_json,
    nested,
    optional,
    schema_of,
    stored_as,
    to_json,
    tuple_of,
)
from mlpack.storage import beside, is_file, is_folder, read_small, sha256, size_of

MANIFEST = "_manifest.json"
PREPARED_KEY = "prepared"  # only the manifest of prepared data has it
UNPACKED = "_unpacked.json"  # the manifest of unpacked data
OWN_PREFIX = ".mlpack-"  # of the folders that a job works in; being hidden, they are never data
WORK_FOLDER = f"{OWN_PREFIX}work"  # inside an output, while a job is writing it
# Ids and lengths for formats that have no place for them. NVIDIA's trainer opens any name with
# "part" in it, so this one has none.
SAMPLE_INDEX = "_sample_ids.parquet"
FORMAT_VERSION = 1
# Only for data with pieces, which a reader of version 1 would take for repeated samples.
PIECES_FORMAT_VERSION = 2
# Only for rows that hold padding, which an earlier reader would take for tokens.
PADDED_FORMAT_VERSION = 3

_BESIDE_SUFFIX = "_mlpack"
_VERSION_KEY = "format_version"
_CHECKSUM_KEY = "manifest_sha256"
_MAX_BYTES = 64 << 20
_REMEDY = "Restore it, or pack the data again."


@dataclass(frozen=True, kw_only=True)
class ListedFile:
    name: str = stored_as("name", TEXT)
    size: int = stored_as("bytes", COUNT)
    sha256: str = stored_as("sha256", TEXT)

    @staticmethod
    def of(path: Path) -> ListedFile:
        return ListedFile(name=path.name, size=size_of(path), sha256=sha256(path))

    def matches(self, path: Path, *, checksum: bool = True) -> bool:
        if not is_file(path) or size_of(path) != self.size:
            return False
        return not checksum or sha256(path) == self.sha256


@dataclass(frozen=True, kw_only=True)
class Shard(ListedFile):
    packs: int = stored_as("packs", COUNT)


@dataclass(frozen=True, kw_only=True)
class FileRead:
    name: str = stored_as("name", TEXT)
    rows: int = stored_as("rows", COUNT)


@dataclass(frozen=True, kw_only=True)
class TokenizerRecord:
    """The tokenizer that made the token ids."""

    name: str = stored_as("name", TEXT)
    sha256: str = stored_as("sha256", TEXT)  # of all that decides the ids, the chat template too
    # Of the tokens and their ids alone. Data sets that agree in this can be blended.
    vocabulary_sha256: str = stored_as("vocabulary_sha256", TEXT)
    # So that a tokenizer which has gained tokens since, such as one for padding, is known again.
    vocabulary_size: int | None = stored_as("vocabulary_size", optional(COUNT), None)
    chat_template: str | None = stored_as("chat_template", optional(TEXT), None)  # of chats alone


def vocabulary_sha256(vocabulary: dict[str, int]) -> str:
    return hashlib.sha256(orjson.dumps(vocabulary, option=orjson.OPT_SORT_KEYS)).hexdigest()


@dataclass(frozen=True, kw_only=True)
class _StoredLayout:
    tokens: str | None = stored_as("tokens", optional(TEXT))
    per_token: tuple[str, ...] = stored_as("per_token", tuple_of(TEXT))
    per_sequence: tuple[str, ...] = stored_as("per_sequence", tuple_of(TEXT))
    masked_lm: bool = stored_as("masked_lm", FLAG, False)


def _load_layout(document: Json) -> Layout:
    stored = from_json(_StoredLayout, document)
    return Layout(
        tokens=stored.tokens,
        per_token=stored.per_token,
        per_sequence=stored.per_sequence,
        masked_lm=stored.masked_lm,
    )


def _dump_layout(layout: Layout) -> Json:
    stored = _StoredLayout(
        tokens=layout.tokens,
        per_token=layout.per_token,
        per_sequence=layout.per_sequence,
        masked_lm=layout.masked_lm,
    )
    return to_json(stored)


_LAYOUT = Codec(schema_of(_StoredLayout), load=_load_layout, dump=_dump_layout)
_NUMPY_TYPE = {"type": "string", "pattern": "^(bool|u?int|float)[0-9]*$"}
_TYPES_BY_NAME = Codec({"type": "object", "additionalProperties": _NUMPY_TYPE})
_TEXTS_BY_NAME = Codec({"type": "object", "additionalProperties": TEXT.schema})


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: str = stored_as("format", TEXT)
    algorithm: str = stored_as("algorithm", TEXT)
    sequences: int = stored_as("sequences", COUNT)
    tokens: int = stored_as("tokens", COUNT)
    packs: int = stored_as("packs", COUNT)
    lower_bound_packs: int = stored_as("lower_bound_packs", COUNT, 0)
    max_length: int = stored_as("max_length", COUNT)
    max_per_pack: int = stored_as("max_per_pack", COUNT)
    masked_slots: int = stored_as("masked_slots", COUNT, 0)
    dropped: int = stored_as("dropped", COUNT)  # too long, empty, or with no target
    dropped_empty: int = stored_as("dropped_empty", COUNT, 0)
    dropped_untrained: int = stored_as("dropped_untrained", COUNT, 0)
    truncated: int = stored_as("truncated", COUNT)
    split_sequences: int = stored_as("split_sequences", COUNT, 0)
    pieces: int = stored_as("pieces", COUNT, 0)  # that those became; `sequences` counts each
    # By truncating and dropping. None if that was not recorded.
    tokens_lost: int | None = stored_as("tokens_lost", optional(COUNT), None)
    ratio: float = stored_as("ratio", NUMBER)
    efficiency: float = stored_as("efficiency", NUMBER)
    seed: int = stored_as("seed", COUNT)
    too_long: str = stored_as("too_long", TEXT)
    # Of the content, before and after truncating, dropping and splitting.
    source_digest: str = stored_as("source_digest", TEXT)
    packed_digest: str = stored_as("packed_digest", TEXT)
    supervised_tokens_lost: int = stored_as("supervised_tokens_lost", COUNT, 0)
    left_without_target: int = stored_as("left_without_target", COUNT, 0)  # by truncation
    supervised_tokens: int | None = stored_as("supervised_tokens", optional(COUNT), None)
    supervised_share: float | None = stored_as("supervised_share", optional(NUMBER), None)
    # The signs of a wrong boundary that the source itself showed. None if that was not recorded.
    inherited_faults: tuple[str, ...] | None = stored_as(
        "inherited_faults", optional(tuple_of(TEXT)), None
    )
    bert: bool = stored_as("bert", FLAG, False)
    generated: bool = stored_as("generated", FLAG, False)
    notice: str | None = stored_as("notice", optional(TEXT), None)
    source: str = stored_as("source", TEXT, "")
    tokenizer: TokenizerRecord | None = stored_as(
        "tokenizer", optional(nested(TokenizerRecord)), None
    )
    options: PackOptions = stored_as("settings", nested(PackOptions), PackOptions())
    source_fingerprint: str = stored_as("source_fingerprint", TEXT, "")
    files_read: tuple[FileRead, ...] = stored_as("files_read", tuple_of(nested(FileRead)), ())
    passed_over: tuple[str, ...] = stored_as("passed_over", tuple_of(TEXT), ())
    notes: tuple[str, ...] = stored_as("notes", tuple_of(TEXT), ())
    layout: Layout = stored_as("layout", _LAYOUT)
    # The columns of ones that were left out, and their types.
    restored: dict[str, str] = stored_as("restored", _TYPES_BY_NAME)
    versions: dict[str, str] | None = stored_as("versions", optional(_TEXTS_BY_NAME), None)
    platform: str = stored_as("platform", TEXT, "")
    shards: tuple[Shard, ...] = stored_as("shards", tuple_of(nested(Shard)))
    sidecars: tuple[ListedFile, ...] = stored_as("sidecars", tuple_of(nested(ListedFile)))
    # Catches a slip or a casual edit. Anyone can recompute it, which is why an audit recounts.
    matches_own_checksum: bool = True

    @property
    def files(self) -> tuple[ListedFile, ...]:
        return (*self.shards, *self.sidecars)

    @property
    def whole_sequences(self) -> int:
        """With all the pieces of one counted once."""
        return self.sequences - self.pieces + self.split_sequences

    @property
    def resolved_options(self) -> PackOptions:
        """The options, with what the job chose for those that were left open."""
        return replace(
            self.options,
            algorithm=self.algorithm,
            max_length=self.max_length,
            max_per_pack=self.max_per_pack,
            shards=len(self.shards),
        )

    @property
    def too_long_policy(self) -> TooLongPolicy:
        return TooLongPolicy(
            self.max_length,
            self.too_long,
            drop_empty=self.dropped_empty > 0,
            drop_untrained=self.dropped_untrained > 0,
        )

    def render(self) -> str:
        version = PIECES_FORMAT_VERSION if self.split_sequences else FORMAT_VERSION
        if self.format == FormatName.NEMO and self.options.multiple_of > 1:
            version = PADDED_FORMAT_VERSION
        return render_document(to_json(self), version)


def render_document(content: dict[str, Json], version: int = FORMAT_VERSION) -> str:
    """JSON text with the format version in front, and its own checksum at the end."""
    document = {_VERSION_KEY: version, **content}
    return json.dumps(document | {_CHECKSUM_KEY: _checksum(document)}, indent=2) + "\n"


def folder_beside(folder: Path) -> Path:
    """Where the manifest and the sidecars go if the trainer opens all that is in `folder`."""
    return beside(folder, _BESIDE_SUFFIX) or folder


def sidecar_folder(folder: Path) -> Path:
    """The one that holds the manifest of `folder`'s shards, or `folder` if there is none."""
    if is_file(folder / MANIFEST):
        return folder
    outside = folder_beside(folder)
    return outside if is_file(outside / MANIFEST) else folder


def require_finished(folder: Path) -> None:
    if not is_folder(folder / WORK_FOLDER) or is_file(folder / UNPACKED):
        return
    if not is_file(sidecar_folder(folder) / MANIFEST):
        cause = f"this folder is unfinished: it has no {MANIFEST}"
        remedy = "Wait for the job that writes it, or run the same command again."
        raise MlpackError(cause, remedy, folder)


def read_manifest(folder: Path) -> Manifest | None:
    """None if the folder has none."""
    path = sidecar_folder(folder) / MANIFEST
    if not is_file(path):
        return None
    document = read_document(path, _REMEDY)
    if isinstance(document, dict) and PREPARED_KEY in document:
        raise MlpackError("this is prepared data, not packed", "Run `mlpack pack` first.", folder)
    require_valid(document, Manifest, path, _REMEDY)
    return replace(from_json(Manifest, document), matches_own_checksum=is_unedited(document))


def is_unedited(document: dict[str, Json]) -> bool:
    return document.get(_CHECKSUM_KEY) == _checksum(document)


def read_document(path: Path, remedy: str) -> Json:
    try:
        return orjson.loads(read_small(path, _MAX_BYTES).removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        cause = f"not valid JSON: {error.msg}"
        raise MlpackError(cause, remedy, path, f"line {error.lineno}") from None


def require_valid(document: Json, record_class: type, path: Path, remedy: str) -> None:
    from jsonschema import Draft202012Validator

    version = document.get(_VERSION_KEY) if isinstance(document, dict) else None
    if version not in (FORMAT_VERSION, PIECES_FORMAT_VERSION, PADDED_FORMAT_VERSION):
        cause = (
            f"its format version is {brief(version)}, "
            f"and this mlpack reads up to version {PADDED_FORMAT_VERSION}"
        )
        raise MlpackError(cause, "Upgrade mlpack, if it wrote this file.", path)
    for fault in Draft202012Validator(schema_of(record_class)).iter_errors(document):
        raise MlpackError(brief(fault.message), remedy, path, fault.json_path)


def _checksum(document: dict[str, Json]) -> str:
    content = {key: value for key, value in document.items() if key != _CHECKSUM_KEY}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
