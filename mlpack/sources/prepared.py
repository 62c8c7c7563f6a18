"""Prepared data: the shards and the manifest that `prepare` writes, and that `pack` reads."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mlpack.common.errors import MlpackError, brief
from mlpack.formats.containers import parquet
from mlpack.formats.damage import explaining_damage
from mlpack.sources.file_faults import file_faults
from mlpack.sources.manifest import (
    MANIFEST,
    PREPARED_KEY,
    FileRead,
    ListedFile,
    TokenizerRecord,
    read_document,
    render_document,
    require_valid,
)
from mlpack.sources.stored_json import (
    COUNT,
    FLAG,
    TEXT,
    Codec,
    from_json,
    nested,
    optional,
    stored_as,
    to_json,
    tuple_of,
)
from mlpack.storage import is_file, is_on_disk

SHARD_PREFIX = "prepared-"
SHARD_MARK = "mlpack.prepared"  # a key in each shard's metadata
_REMEDY = "Restore the folder from a copy, or prepare the data again."


@dataclass(frozen=True, kw_only=True)
class PrepareOptions:
    """Those that decide what is written, named like their arguments. None is for another kind."""

    kind: str = stored_as("kind", TEXT)
    tokenizer: str = stored_as("tokenizer", TEXT)  # its hash, since a name can come to mean another
    split: str | None = stored_as("split", optional(TEXT), None)
    column: str | None = stored_as("column", optional(TEXT), None)
    document: str | None = stored_as("document", optional(TEXT), None)
    train_on: str | None = stored_as("train_on", optional(TEXT), None)
    ignore: tuple[str, ...] = stored_as("ignore", tuple_of(TEXT), ())
    allow_dropped: bool = stored_as("allow_dropped", FLAG, False)
    parse_arguments: bool = stored_as("parse_arguments", FLAG, False)
    max_length: int | None = stored_as("max_length", optional(COUNT), None)
    max_masked: int | None = stored_as("max_masked", optional(COUNT), None)
    dupe_factor: int | None = stored_as("dupe_factor", optional(COUNT), None)
    files_as_is: bool = stored_as("files_as_is", FLAG, False)


@dataclass(frozen=True, kw_only=True)
class PreparedShard(ListedFile):
    sequences: int = stored_as("sequences", COUNT)


@dataclass(frozen=True, kw_only=True)
class ExampleText:
    text: str = stored_as("text", TEXT)
    supervised: bool = stored_as("supervised", FLAG)


_COUNTS_BY_NAME = Codec({"type": "object", "additionalProperties": COUNT.schema})
_TEXTS_BY_NAME = Codec({"type": "object", "additionalProperties": TEXT.schema})


@dataclass(frozen=True, kw_only=True)
class PreparedManifest:
    kind: str = stored_as(PREPARED_KEY, TEXT)
    sequences: int = stored_as("sequences", COUNT)
    tokens: int = stored_as("tokens", COUNT)
    supervised_tokens: int = stored_as("supervised_tokens", COUNT)
    longest: int = stored_as("longest", COUNT)
    seed: int = stored_as("seed", COUNT)  # 0 where nothing is random
    tokenizer: TokenizerRecord = stored_as("tokenizer", nested(TokenizerRecord))
    options: PrepareOptions = stored_as("settings", nested(PrepareOptions))
    source: str = stored_as("source", TEXT)
    source_fingerprint: str = stored_as("source_fingerprint", TEXT)
    files_read: tuple[FileRead, ...] = stored_as("files_read", tuple_of(nested(FileRead)))
    passed_over: tuple[str, ...] = stored_as("passed_over", tuple_of(TEXT))
    other_columns: tuple[str, ...] = stored_as("other_columns", tuple_of(TEXT), ())
    remarks: dict[str, int] = stored_as("remarks", _COUNTS_BY_NAME)  # the rows with each
    notes: tuple[str, ...] = stored_as("notes", tuple_of(TEXT))
    example: tuple[ExampleText, ...] = stored_as("example", tuple_of(nested(ExampleText)))
    versions: dict[str, str] = stored_as("versions", _TEXTS_BY_NAME)
    shards: tuple[PreparedShard, ...] = stored_as("shards", tuple_of(nested(PreparedShard)))
    sidecars: tuple[ListedFile, ...] = stored_as("sidecars", tuple_of(nested(ListedFile)), ())

    def render(self) -> str:
        return render_document(to_json(self))


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """What `pack` takes over from prepared data. Of other data, nothing is known."""

    tokenizer: TokenizerRecord | None = None
    max_length: int | None = None
    max_masked: int = 0


def read_prepared(folder: Path) -> PreparedManifest | None:
    """None if the folder has no manifest, or one of another kind."""
    path = folder / MANIFEST
    if not is_file(path):
        return None
    document = read_document(path, _REMEDY)
    if not isinstance(document, dict) or PREPARED_KEY not in document:
        return None
    require_valid(document, PreparedManifest, path, _REMEDY)
    return from_json(PreparedManifest, document)


def preparation_of(paths: list[Path], name: str, *, must_be_whole: bool) -> Preparation:
    """It also holds the files to their manifests."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path.parent].append(path)
    manifests = []
    for folder, own in by_folder.items():
        manifest = _manifest_over(folder, own, must_be_whole=must_be_whole)
        if manifest is not None:
            below = [path for path in paths if path.is_relative_to(folder)]
            _require_intact(folder, manifest, below, must_be_whole=must_be_whole)
            manifests.append(manifest)
    tokenizers = {each.tokenizer.vocabulary_sha256: each.tokenizer for each in manifests}
    if len(tokenizers) > 1:
        names = brief(" and ".join(tokenizer.name for tokenizer in tokenizers.values()))
        cause = f"it was prepared with different tokenizers: {names}"
        raise MlpackError(cause, "Pack each folder on its own.", name)
    if len(manifests) < len(by_folder):
        return Preparation()
    templates = {each.tokenizer.chat_template for each in manifests} - {None}
    template = templates.pop() if len(templates) == 1 else None  # of several, none is the data's
    return Preparation(
        tokenizer=replace(manifests[0].tokenizer, chat_template=template),
        max_length=max(each.options.max_length or 0 for each in manifests) or None,
        max_masked=max(each.options.max_masked or 0 for each in manifests),
    )


def _manifest_over(
    folder: Path, own: list[Path], *, must_be_whole: bool
) -> PreparedManifest | None:
    shard = next((path for path in own if path.name.startswith(SHARD_PREFIX)), None)
    if shard is None:
        with suppress(MlpackError):  # the manifest may be another program's
            return read_prepared(folder)
        return None
    manifest = read_prepared(folder)
    if manifest is None and must_be_whole and _is_marked(shard):
        remedy = "Run `mlpack prepare` again. To take the shards as they are, give a pattern."
        raise MlpackError(f"this folder is unfinished: it has no {MANIFEST}", remedy, folder)
    return manifest


def _is_marked(shard: Path) -> bool:
    if shard.suffix != ".parquet":
        return False
    with explaining_damage(shard), parquet.open_file(shard) as file:
        return SHARD_MARK.encode() in (file.metadata.metadata or {})


def _require_intact(
    folder: Path, manifest: PreparedManifest, own: list[Path], *, must_be_whole: bool
) -> None:
    # From a store, checksums would double the download. Each page has one of its own anyway.
    faults = file_faults(
        folder, manifest, own, checksums=is_on_disk(folder), only_given=not must_be_whole
    )
    for fault in faults:
        raise MlpackError(fault.description, _REMEDY, fault.path)
