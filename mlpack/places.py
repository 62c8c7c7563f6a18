"""Where data lies: on a disk, or behind an fsspec URL such as `s3://bucket/key`.

A URL becomes a `UPath`, which has the methods of a `Path` and is typed as one. It refuses to be
turned into a local path, so `os` and `open` cannot take it for one.
"""

from __future__ import annotations

import glob
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, cast

from mlpack.errors import MlpackError, brief

PathLike = str | os.PathLike[str]

_URL = re.compile(r"(?P<protocol>[A-Za-z][\w+.-]*(::[\w+.-]+)*)://")
# What `Path` makes of a URL.
_FLATTENED_URL = re.compile(r"(s3a?|gs|gcs|hf|az|abfss?|https?|memory):/(?!/)")
_LOCAL_URL = "file://"
# A user's name and password, or a query, which may hold a signature.
_SECRET_IN_URL = re.compile(r"(?:(?<=://)|(?<=:/))[^/\s:]*:\S*@|\?[^\s/?]*=\S*")
_SECRET_VARIABLE = re.compile("SECRET|TOKEN|PASSWORD|ACCESS_KEY|ACCOUNT_KEY|CONNECTION_STRING")
_MIN_SECRET_LENGTH = 6  # hiding a shorter one would garble ordinary words
_DRIVERS = {
    "s3": "s3fs, as the extra `s3` does",
    "s3a": "s3fs, as the extra `s3` does",
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "hf": "huggingface_hub",
    "az": "adlfs",
    "abfs": "adlfs",
}
_FOLDER_MARKS = ("/", "_$folder$")  # how the keys of the console's and of Hadoop's marks end
_KEY_REMEDY = "Rename or remove the object."
_RANGE_BYTES = 4 << 20  # the least that one request reads
_REMEDY = "Check the URL, the network and the credentials, then run the same command again."


def is_url(name: object) -> bool:
    text = str(name)
    if text.startswith(_LOCAL_URL):
        return False
    return bool(_URL.match(text) or _FLATTENED_URL.match(text))


def locate(name: PathLike) -> Path:
    """The path that a user's text names, whether or not anything is there."""
    text = str(name) if is_url(name) else os.fspath(name)
    if not is_url(text):
        return Path(text.removeprefix(_LOCAL_URL))
    if _FLATTENED_URL.match(text):
        text = text.replace(":/", "://", 1)
    if _SECRET_IN_URL.search(text):
        cause = "the URL holds credentials or a query, which would reach manifests and reports"
        remedy = "Give credentials in the environment, or in the driver's own settings."
        raise MlpackError(cause, remedy, _without_secrets(text))
    _require_driver(text)
    from upath import UPath

    with explaining_store_errors(text):
        return cast(Path, UPath(text))


def local_path(name: PathLike, what: str) -> Path:
    """For `what` must be on a disk."""
    if is_url(name):
        remedy = "Give a local path, and copy the file there or from there."
        raise MlpackError(f"{what} cannot be a URL", remedy, _without_secrets(str(name)))
    return locate(name)


def absolute_name(name: PathLike) -> str:
    return str(name) if is_url(name) else os.path.abspath(name)


def real_name(name: PathLike) -> str:
    """With links followed."""
    return str(name) if is_url(name) else os.path.realpath(name)


def printable_name(name: PathLike) -> str:
    """For a file that others read: bytes of a name that are not UTF-8 become escapes."""
    return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")


def matches_of(pattern: PathLike) -> list[Path]:
    """What a glob matches, in no order. `**` crosses folders."""
    place = locate(pattern)
    if not is_url(place):
        return [Path(match) for match in glob.glob(str(place), recursive=True)]
    if not glob.has_magic(str(place)):
        return []
    fixed = next(parent for parent in place.parents if not glob.has_magic(str(parent)))
    below = str(place).removeprefix(str(fixed)).lstrip("/")
    keys_below(fixed, below)  # refuses what the driver's glob would miss
    with explaining_store_errors(place):
        return list(fixed.glob(below))


def keys_below(folder: Path, pattern: str = "**") -> list[PurePosixPath]:
    """The objects that match, from a flat listing, without those that only mark a folder.

    A key is any text, so a listing by folders misses some. Those are refused.
    """
    from fsspec.utils import glob_translate

    prefix = cast(Any, folder).path.rstrip("/") + "/"
    with explaining_store_errors(folder):
        listed = _store(folder).find(prefix, detail=True)
    refresh(
        folder
    )  # the driver derives listings of folders from a flat one, and not always rightly
    sizes = {
        key.removeprefix(prefix): facts["size"]
        for key, facts in listed.items()
        if key.startswith(prefix)
    }
    folders = {parent for key in sizes for parent in PurePosixPath(key.lstrip("/")).parents}
    matches = re.compile(glob_translate(pattern)).match
    keys = []
    for key, size in sizes.items():
        path = PurePosixPath(key.lstrip("/"))
        if not size and (path in folders or key.endswith(_FOLDER_MARKS)):
            continue
        if not any(matches(str(each)) for each in (path, *path.parents[:-1])):
            continue
        name = f"{str(folder).rstrip('/')}/{key}"
        if path in folders:
            raise both_object_and_folder(name)
        if str(path) != key or ".." in path.parts:
            cause = "its key has an empty part or one of dots, so no path names it"
            raise MlpackError(cause, _KEY_REMEDY, name)
        keys.append(path)
    return keys


def both_object_and_folder(name: str) -> MlpackError:
    return MlpackError("this is the name of both an object and a folder", _KEY_REMEDY, name)


def refresh(place: Path) -> None:
    """A store's driver remembers listings, which another job may have outdated."""
    if is_url(place):
        _store(place).invalidate_cache()


def size_of(name: PathLike) -> int:
    if not is_url(name):
        return os.path.getsize(name)
    with explaining_store_errors(name):
        return locate(name).stat().st_size


def version_of(name: PathLike) -> int | str:
    """It changes whenever the file is written."""
    if not is_url(name):
        return os.stat(name).st_mtime_ns
    place: Any = locate(name)
    with explaining_store_errors(name):
        facts = {key.lower(): value for key, value in place.fs.info(place.path).items()}
    marks = ("etag", "blob_id", "lastmodified", "mtime", "created")
    return next((str(facts[mark]) for mark in marks if facts.get(mark)), "")


def open_input(name: PathLike) -> BinaryIO:
    """A seekable file. One in a store is read by ranges, and raises only `MlpackError`."""
    if not is_url(name):
        return open(name, "rb")
    return cast(BinaryIO, io.BufferedReader(_StoredFile(locate(name))))


def upload(source: Path, target: Path) -> None:
    """In a store, an object appears whole or not at all."""
    with explaining_store_errors(target):
        _store(target).put_file(str(source), cast(Any, target).path)


@contextmanager
def explaining_store_errors(name: PathLike) -> Iterator[None]:
    """Each driver has exceptions of its own, whose text may hold a credential."""
    try:
        yield
    except MlpackError:
        raise
    except Exception as error:
        raise store_error(error, name) from None


def store_error(error: Exception, name: PathLike) -> MlpackError:
    detail = "no such file or folder" if isinstance(error, FileNotFoundError) else str(error)
    cause = f"the store cannot be used: {brief(_without_secrets(detail or repr(error)), 300)}"
    return MlpackError(cause, _REMEDY, _without_secrets(str(name)))


class _StoredFile(io.RawIOBase):
    def __init__(self, place: Path) -> None:
        self._place = place
        with explaining_store_errors(place):
            self._file = _store(place).open(cast(Any, place).path, block_size=_RANGE_BYTES)
        self._position = 0  # some drivers give every reader the same file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        starts = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}
        self._position = starts[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        with explaining_store_errors(self._place):
            self._file.seek(self._position)
            content = self._file.read(len(target))
        target[: len(content)] = content
        self._position += len(content)
        return len(content)


def _store(place: Path) -> Any:
    return cast(Any, place).fs


def _require_driver(url: str) -> None:
    import fsspec

    protocol = url.partition("://")[0]
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        package = _DRIVERS.get(protocol)
        remedy = f"Install the package {package}." if package else brief(error)
        raise MlpackError(f"the driver for {protocol}:// is missing", remedy, url) from None
    except ValueError:
        remedy = "Give a path, or a URL that starts with s3://, gs:// or hf://."
        raise MlpackError(f"{protocol}:// is no known kind of store", remedy, url) from None


def _without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(value) >= _MIN_SECRET_LENGTH:
            text = text.replace(value, "***")
    return _SECRET_IN_URL.sub("***", text)
