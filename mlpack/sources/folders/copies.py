"""Find a file that lies beside its own copy, whose rows a run would see twice."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from io import BufferedReader
from typing import cast

from mlpack.common.errors import MlpackError
from mlpack.formats.compression import open_decompressed
from mlpack.formats.damage import explaining_damage
from mlpack.sources.folders.file_names import family_of, stem_of
from mlpack.sources.folders.kinds import Kind
from mlpack.sources.source import AS_IS, Source, SourceFile
from mlpack.storage import size_of

_MAX_CHANCE_BYTES = 256  # numbered files of a line or two can be equal by chance


def require_no_copies(source: Source, kind: Kind) -> None:
    """A copy has the same name in another form, or the same bytes once it is decompressed."""
    if not source.has_tokens:
        return
    for first, second, *_ in _alike(
        source.files, lambda file: file.path.parent / stem_of(file.path)
    ):
        raise _refusal(source, first, second, "is named like a copy of")
    for suspects in _alike(source.files, lambda file: file.head_checksum):
        is_one_family = (
            len({(file.path.parent, family_of(file.path.name)) for file in suspects}) == 1
        )
        if is_one_family and size_of(suspects[0].path) <= _MAX_CHANCE_BYTES:
            continue
        for first, second, *_ in _alike(suspects, _content_of):
            if kind.has_rows(first):  # empty shards are all alike
                raise _refusal(source, first, second, "is a copy of")


def _alike(
    files: Iterable[SourceFile], mark_of: Callable[[SourceFile], Hashable]
) -> list[list[SourceFile]]:
    groups = defaultdict(list)
    for file in files:
        groups[mark_of(file)].append(file)
    return [group for group in groups.values() if len(group) > 1]


def _content_of(file: SourceFile) -> tuple[bytes, ...]:
    digests = []
    for path in (file.path, *file.container.companions(file.path)):
        with explaining_damage(path), open_decompressed(path) as stream:
            digests.append(hashlib.file_digest(cast(BufferedReader, stream), "sha256").digest())
    return tuple(digests)


def _refusal(source: Source, first: SourceFile, second: SourceFile, relation: str) -> MlpackError:
    cause = f"{source.name_of(second.path)} {relation} {source.name_of(first.path)}"
    remedy = f"Remove one, or name the data with a pattern that leaves it out. {AS_IS}"
    return MlpackError(f"{cause}, so those rows would count twice", remedy, source.name)
