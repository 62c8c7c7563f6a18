"""The files of one data set, in order, and the rows in them."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from mlpack.common.errors import MlpackError
from mlpack.formats import reading
from mlpack.formats.containers import generated
from mlpack.formats.containers.container import Container
from mlpack.formats.containers.megatron import megatron
from mlpack.formats.packed.registry import recognise_format
from mlpack.formats.part import Part
from mlpack.sequences.hashing import format_digest
from mlpack.sequences.stored_rows import BatchOrigin, StoredRows, inspect_rows, require_token_ids
from mlpack.sources.prepared import Preparation
from mlpack.storage import (
    Facts,
    PathLike,
    absolute_name,
    facts_of,
    fresh_facts,
    locate,
    printable_name,
    real_name,
    sha256,
)

AS_IS = "If it is meant, pass `files_as_is=True`."

_MAX_BYTES_HASHED = 256 << 20  # past this, hashing would cost a noticeable share of the job

_File = TypeVar("_File")


class SourceChanged(MlpackError):
    @classmethod
    def at(cls, path: PathLike) -> SourceChanged:
        remedy = "Wait until nothing writes to it, then run the same command again."
        return cls("the data changed while it was being read", remedy, path)


class SourceFile(NamedTuple):
    path: Path
    container: Container
    head_checksum: int = 0  # files that differ in this are no copies

    def parts(self) -> list[Part]:
        return reading.parts(str(self.path), self.container)


@dataclass(frozen=True)
class Source:
    name: str  # as the user gave it
    root: Path
    files: tuple[SourceFile, ...]
    passed_over: tuple[str, ...] = ()
    notes_on_files: tuple[str, ...] = ()
    preparation: Preparation = field(default_factory=Preparation)
    hash_rows: Callable[[], str] | None = None  # for data in memory

    @cached_property
    def notes(self) -> list[str]:
        """What the user should know of this data. Each sentence stands once."""
        own = (note for file in self.files for note in file.container.notes(file.path))
        return list(dict.fromkeys(map(printable_name, [*self.notes_on_files, *own])))

    def doubts(self) -> list[str]:
        """Reasons to think that a file is not whole, or does not hold what its format says."""
        paths = defaultdict(list)
        for file in self.files:
            paths[file.container.doubts].append(file.path)
        return [printable_name(doubt) for find, own in paths.items() for doubt in find(own)]

    def name_of(self, path: PathLike) -> str:
        """Within the data set."""
        return printable_name(locate(path).relative_to(self.root))

    @property
    def is_generated(self) -> bool:
        return self.files[0].container is generated.CONTAINER

    @property
    def is_in_memory(self) -> bool:
        return self.hash_rows is not None

    @property
    def has_tokens(self) -> bool:
        return self.files[0].container.has_tokens

    @cached_property
    def paths(self) -> list[Path]:
        """Every file that is read."""
        paths = [file.path for file in self.files if file.container.is_file]
        for file in self.files:
            paths += file.container.companions(file.path)
        return paths

    def parts(self) -> list[Part]:
        return megatron.number_documents([part for file in self.files for part in file.parts()])

    def absolute(self) -> Source:
        """For a cluster's workers, which may have another current folder."""
        if not self.paths:
            return self
        root = locate(absolute_name(self.root))
        files = (file._replace(path=root / file.path.relative_to(self.root)) for file in self.files)
        return replace(self, root=root, files=tuple(files))

    @cached_property
    def facts(self) -> list[Facts]:
        """Of `paths`, as they were when this was first asked."""
        return list(map(facts_of, self.paths))

    def version(self, parts: Iterable[Part] | None = None) -> str:
        """It changes whenever a file of these parts, or else any file, is written."""
        by_file = self._facts_by_file
        names = by_file if parts is None else (part.path for part in parts)
        return hashlib.sha256(ascii([by_file.get(name) for name in names]).encode()).hexdigest()

    @cached_property
    def _facts_by_file(self) -> dict[str, list[Facts | None]]:
        """With those of its companions."""
        facts = dict(zip(self.paths, self.facts, strict=True))
        return {
            str(path): [facts.get(each) for each in (path, *container.companions(path))]
            for path, container, _ in self.files
        }

    def require_unchanged(self) -> None:
        for path, before, now in zip(self.paths, self.facts, fresh_facts(self.paths), strict=True):
            if now != before:
                raise SourceChanged.at(path)

    def fingerprint(self) -> str:
        """The same only for the same data. Manifests store it, so a release must not change it."""
        if self.hash_rows is not None:
            return self.hash_rows()
        is_small = sum(facts.size for facts in self.facts) <= _MAX_BYTES_HASHED
        marks = []
        for path, facts in zip(self.paths, self.facts, strict=True):
            if facts.content_tag is not None:
                content = facts.content_tag
            elif is_small or not facts.version:
                content = sha256(path)
            else:  # a size and a time tell only of one place
                content = f"{real_name(path)} {facts.version}"
            marks.append((str(path.relative_to(self.root)), facts.size, content))
        return hashlib.sha256(ascii(marks).encode()).hexdigest()


def read_unpacked(
    part: Part, tokens: str, pad_token: int | None = None, *, outline: bool = False
) -> Iterator[tuple[int, StoredRows]]:
    """Checked batches of data that is not packed, each with the number of its first row.

    With `outline`, the token ids may be meaningless.
    """
    container = reading.container_of(part)
    outline = outline and pad_token is None and container.read_outline is not None
    for row, batch in reading.read(part, outline=outline):
        origin = BatchOrigin(part.path, first_row=row, is_records=container.is_records)
        if packed := recognise_format(batch.schema.names):
            remedy = "Use `mlpack audit`, or `mlpack unpack` it first. If it is not, rename that."
            raise origin.error(f"this data is already packed, by its column {packed.mark}", remedy)
        rows = inspect_rows(batch, tokens, origin, pad_token)
        if not outline:
            require_token_ids(rows, origin)
        yield row, rows


def copies_among(digests: Mapping[_File, int]) -> list[list[_File]]:
    """The groups of files that hold the same rows, given the sum of each one's hashes."""
    groups = defaultdict(list)
    for file, digest in digests.items():
        groups[format_digest(digest)].append(file)
    return [files for files in groups.values() if len(files) > 1]
