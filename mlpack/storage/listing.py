"""What is there: a file's size and version, a folder's entries, a pattern's matches."""

from __future__ import annotations

import glob
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from mlpack.common.errors import MlpackError, Outage
from mlpack.storage import keys, stores
from mlpack.storage.names import PathLike, locate, natural_key, real_name
from mlpack.storage.snapshots import remembered, snapshot
from mlpack.storage.stores import Details, Forbidden
from mlpack.storage.urls import is_url, is_web

# As the drivers spell them, in lower case.
_CONTENT_TAGS = ("etag", "blob_id")
_TIMES = ("lastmodified", "last_modified", "last-modified", "mtime", "created")


class Facts(NamedTuple):
    size: int
    version: str  # changes whenever the file is written; empty if nothing tells
    content_tag: str | None = None  # the store's word for the content, wherever that lies


def facts_of(name: PathLike) -> Facts:
    if not is_url(name):
        status = os.stat(name)
        # A program can set the first time back, but not the second.
        return Facts(status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")
    details = _details_of(str(name))
    if details is None:
        raise Outage("no such file", "Check the URL, then run the same command again.", name)
    if details.get("size") is None:
        raise MlpackError("the server does not tell its size", "Download it first.", name)
    stated = {key.lower(): value for key, value in details.items() if value}
    tag = next((str(stated[key]) for key in _CONTENT_TAGS if key in stated), "")
    time = next((stated[key] for key in _TIMES if key in stated), "")
    if isinstance(time, datetime):
        time = time.timestamp()
    # A web server makes its tag of the size and the time.
    content_tag = tag if tag and not is_web(name) else None
    return Facts(details["size"], f"{tag} {time}".strip(), content_tag)


def fresh_facts(paths: Sequence[Path]) -> list[Facts | None]:
    """As they are now, and None for a file that is gone. Listed folders are listed again."""
    known = (keys.known_listing(str(path)) for path in paths if is_url(path))
    roots = {found[0].root for found in known if found}
    with snapshot():
        for root in sorted(roots):
            keys.listing_of(root)
        return [facts_of(path) if is_file(path) else None for path in paths]


def size_of(name: PathLike) -> int:
    return facts_of(name).size


def is_file(name: PathLike) -> bool:
    """A name that may not be looked up is none."""
    if not is_url(name):
        return os.path.isfile(name)
    with suppress(Forbidden):
        return _details_of(str(name)) is not None
    return False


def is_folder(name: PathLike) -> bool:
    """A store has no folder without an object below it."""
    if not is_url(name):
        return os.path.isdir(name)
    url = str(name)
    if is_web(url) and not keys.known_listing(url):  # listing a file would download it
        return _is_index_page(_looked_up(url))
    with suppress(Forbidden):
        listing, key = keys.listing_of(url)
        return key in listing.children
    return False


def exists(name: PathLike) -> bool:
    """A broken link does."""
    return is_folder(name) or is_file(name) if is_url(name) else os.path.lexists(name)


def entries(folder: Path) -> list[Path]:
    """Its files and folders in natural order, or nothing if there is no such folder."""
    if not is_folder(folder):
        return []
    if is_url(folder):
        listing, key = keys.listing_of(str(folder))
        names = list(listing.names_in(key))
    else:
        names = os.listdir(folder)
    return [folder / name for name in sorted(names, key=natural_key)]


def walk(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """`folder` and each folder below it with its files, in natural order.

    Links are followed, but each real folder is visited once. Hidden folders are not visited.
    """
    if is_file(folder) and size_of(folder):
        raise keys.both_object_and_folder(str(folder))
    visited = set()
    pending = deque([folder])
    while pending:
        current = pending.pop()
        if real_name(current) in visited:
            continue
        visited.add(real_name(current))
        files = []
        subfolders = []
        for entry in entries(current):
            if not is_folder(entry):
                files.append(entry)
            elif not entry.name.startswith("."):
                subfolders.append(entry)
        yield current, files
        # Links wait until last, so that a folder is known by its real name where it has one.
        pending.extendleft(entry for entry in subfolders if _is_link(entry))
        pending.extend(entry for entry in reversed(subfolders) if not _is_link(entry))


def matches_of(pattern: PathLike) -> list[Path]:
    """The path itself if it is there, and else what it matches as a glob. `**` crosses folders."""
    place = locate(pattern)
    if exists(place):
        return [place]
    if not is_url(place):
        return sorted(map(Path, glob.glob(str(place), recursive=True)), key=natural_key)
    if not glob.has_magic(str(place)):
        stores.list_below(str(place))  # if the place is only forbidden, this says so
        return []
    fixed = next(parent for parent in place.parents if not glob.has_magic(str(parent)))
    listing, _ = keys.listing_of(str(fixed))
    matches = listing.matches(str(place)[len(listing.root) + 1 :])
    return [locate(f"{listing.root}/{key}") for key in sorted(matches, key=natural_key)]


def _is_link(path: Path) -> bool:
    return not is_url(path) and path.is_symlink()


def _details_of(url: str) -> Details | None:
    """Of an object."""
    listing, key = keys.known_listing(url) or (None, "")
    if listing is not None and key:
        listed = listing.objects.get(key)
        if listed is None or listed.get("size") is not None:  # a web page lists only names
            return listed
    details = _looked_up(url)
    is_object = details is not None and details["type"] == "file" and not _is_index_page(details)
    return details if is_object else None


def _looked_up(url: str) -> Details | None:
    return remembered((stores.details_of, url), lambda: stores.details_of(url))


def _is_index_page(details: Details | None) -> bool:
    return details is not None and details.get("url", "").endswith("/")
