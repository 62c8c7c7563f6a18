"""Every call to an fsspec driver. What a driver raises leaves this file as an `Outage`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from mlpack.common.errors import MlpackError, Outage, brief
from mlpack.storage.urls import scheme_of, shown, without_secrets

Details = dict[str, Any]  # of one object, under the driver's own keys

_PART_BYTES = 8 << 20
UPLOAD_BYTES = 4 * _PART_BYTES  # in memory: a file of two parts goes at once, and is copied

_MAX_PARTS = 10_000
_S3 = ("s3", "s3a")
_GOOGLE = ("gs", "gcs")
_PACKAGES = {
    **dict.fromkeys(_S3, "s3fs, as the extra `s3` does"),
    **dict.fromkeys(_GOOGLE, "gcsfs"),
    **dict.fromkeys(("az", "abfs", "abfss"), "adlfs"),
    "hf": "huggingface_hub",
}
_REMEDY = "Check the URL, the network and the credentials, then run the same command again."


class Forbidden(Outage):
    """A role may be limited to one prefix."""


class AlreadyThere(Outage):
    """A conditional write lost."""


def path_of(url: str) -> Path:
    import fsspec
    from upath import UPath

    protocol = url.partition("://")[0]
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        package = _PACKAGES.get(protocol)
        remedy = f"Install the package {package}." if package else brief(error)
        raise MlpackError(f"the driver for {protocol}:// is missing", remedy, url) from None
    except ValueError:
        remedy = "Give a path, or a URL that starts with s3://, gs:// or hf://."
        raise MlpackError(f"{protocol}:// is no known kind of store", remedy, url) from None
    with _explaining(url):
        return cast(Path, UPath(url))


def list_below(folder: str) -> dict[str, Details]:
    """All objects in one flat listing, by their keys within `folder`."""
    with _driver(folder) as (store, key):
        store.invalidate_cache()  # it may remember a listing from before another job's writes
        prefix = key.rstrip("/") + "/"
        try:
            found = store.find(prefix, detail=True)
        except FileNotFoundError:
            return {}
    return {name[len(prefix) :]: found[name] for name in found if name.startswith(prefix)}


def details_of(url: str) -> Details | None:
    with _driver(url) as (store, key):
        store.invalidate_cache(key)
        try:
            return store.info(key)
        except FileNotFoundError as error:
            # The web's driver calls every failure that, and keeps the true one as the cause.
            cause = error.__cause__
            if isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError):
                raise cause from None
            return None


def read_range(url: str, start: int, stop: int) -> bytes:
    with _driver(url) as (store, key):
        return store.cat_file(key, start=start, end=stop)


def write(url: str, content: bytes, *, is_new: bool) -> None:
    with _driver(url) as (store, key):
        store.pipe_file(key, content, mode="create" if is_new else "overwrite")


def upload(source: Path, url: str) -> None:
    """Only where there is no object yet."""
    options = {}
    if scheme_of(url) in (*_S3, *_GOOGLE):
        options["chunksize"] = _PART_BYTES * (
            1 + source.stat().st_size // (_PART_BYTES * _MAX_PARTS)
        )
    if scheme_of(url) in _S3:
        options["max_concurrency"] = 1
    with _driver(url) as (store, key):
        store.put_file(str(source), key, mode="create", **options)


def remove(url: str, content_tag: str | None) -> None:
    """With a `content_tag`, S3 refuses if the object has been replaced since."""
    with _driver(url) as (store, key), suppress(FileNotFoundError):
        if content_tag is not None and scheme_of(url) in _S3:
            bucket, name, _ = store.split_path(key)
            store.call_s3("delete_object", Bucket=bucket, Key=name, IfMatch=content_tag)
        else:
            store.rm_file(key)


@contextmanager
def _driver(url: str) -> Iterator[tuple[Any, str]]:
    place: Any = path_of(url)
    with _explaining(url):
        yield place.fs, place.path


@contextmanager
def _explaining(url: str) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        remedy = "Let one job finish, or choose another folder."
        raise AlreadyThere("another job wrote this at the same time", remedy, shown(url)) from None
    except Exception as error:  # each driver has its own
        kind = Forbidden if isinstance(error, PermissionError) else Outage
        raise kind(f"the store cannot be used: {_told(error)}", _REMEDY, shown(url)) from None


def _told(error: Exception) -> str:
    """An `OSError` has the store's answer. Any other may quote a request, with its credentials."""
    if isinstance(error, FileNotFoundError):
        return "no such bucket, folder or file"
    if isinstance(error, OSError) and str(error):
        return brief(without_secrets(str(error)), 300)
    return f"{type(error).__name__} {getattr(error, 'status', '')}".strip()
