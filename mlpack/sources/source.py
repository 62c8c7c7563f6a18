"""The files of one data set, in order, and the rows in them."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from mlpack.files import PathLike, sha256
from mlpack.formats import reading
from mlpack.formats.containers import generated, megatron
from mlpack.formats.containers.container import Container
from mlpack.formats.packed.registry import recognise_format
from mlpack.formats.part import Part
from mlpack.places import (
    absolute_name,
    is_url,
    locate,
    printable_name,
    refresh,
    size_of,
    version_of,
)
from mlpack.sequences.hashing import format_digest
from mlpack.sequences.ragged import Batch
from mlpack.sequences.unpad import Origin, StoredRows, inspect_rows
from mlpack.sources.prepared import Preparation

_MAX_BYTES_HASHED = 256 << 20  # past this, hashing would cost a noticeable share of the job

_File = TypeVar("_File")


class SourceFile(NamedTuple):
    path: Path
    container: Container

    def parts(self) -> list[Part]:
        return reading.parts(str(self.path), self.container)


@dataclass(frozen=True)
class Source:
    name: str  # as the user gave it
    root: Path
    files: tuple[SourceFile, ...]
    passed_over: tuple[str, ...] = ()
    notes_on_folder: tuple[str, ...] = ()
    preparation: Preparation = field(default_factory=Preparation)

    @property
    def notes(self) -> list[str]:
        """What the user should know of this data. Each sentence stands once."""
        own = (note for file in self.files for note in file.container.notes(file.path))
        return list(dict.fromkeys([*self.notes_on_folder, *own]))

    def name_of(self, path: PathLike) -> str:
        """Within the data set."""
        inside = locate(absolute_name(path)).relative_to(locate(absolute_name(self.root)))
        return printable_name(inside)

    @property
    def is_generated(self) -> bool:
        return self.files[0].container is generated.CONTAINER

    @property
    def has_tokens(self) -> bool:
        return self.files[0].container.has_tokens

    @property
    def paths(self) -> list[Path]:
        """Every file that is read."""
        if self.is_generated:
            return []
        paths = [file.path for file in self.files]
        for file in self.files:
            paths += file.container.companions(file.path)
        return paths

    def parts(self) -> list[Part]:
        return megatron.number_documents([part for file in self.files for part in file.parts()])

    def fingerprint(self) -> str:
        return fingerprint_of(self.paths, self.root)


def fingerprint_of(paths: list[Path], root: Path) -> str:
    """Changes when the source does. A large source is judged by sizes and times.

    Manifests store it, so the same source must give the same value in every release.
    """
    refresh(root)
    sizes = {path: size_of(path) for path in paths}
    is_small = sum(sizes.values()) <= _MAX_BYTES_HASHED
    facts = []
    for path in paths:
        # A store's version of an object already stands for its content.
        version = sha256(path) if is_small and not is_url(path) else version_of(path)
        facts.append((str(path.relative_to(root)), sizes[path], version))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def read_unpacked(
    part: Part, tokens: str, *, outline: bool = False
) -> Iterator[tuple[int, StoredRows]]:
    """Checked batches of data that is not packed, each with the number of its first row.

    With `outline`, the token ids may be meaningless.
    """
    is_records = reading.container_of(part).is_records
    for row, batch in reading.read(part, outline=outline):
        origin = Origin(part.path, first_row=row, is_records=is_records)
        yield row, inspect_unpacked(batch, tokens, origin)


def inspect_unpacked(batch: Batch, tokens: str, origin: Origin) -> StoredRows:
    if packed := recognise_format(batch.schema.names):
        remedy = "Use `mlpack audit`, or `mlpack unpack` it first. If it is not, rename that."
        raise origin.error(f"this data is already packed, by its column {packed.mark}", remedy)
    return inspect_rows(batch, tokens, origin)


def copies_among(digests: Mapping[_File, int]) -> list[list[_File]]:
    """The groups of files that hold the same rows, given the sum of each one's hashes."""
    groups = defaultdict(list)
    for file, digest in digests.items():
        groups[format_digest(digest)].append(file)
    return [files for files in groups.values() if len(files) > 1]
