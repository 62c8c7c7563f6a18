"""A store's flat keys, seen as files and folders. One listing answers for all that lies below."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from mlpack.common.errors import MlpackError
from mlpack.storage import stores
from mlpack.storage.snapshots import current, remembered
from mlpack.storage.stores import Details

_FOLDER_MARKS = ("/", "_$folder$")  # how the keys of the console's and of Hadoop's marks end
_REMEDY = "Rename or remove the object."


class KeyListing:
    """Keys are relative to the URL `root`, whose own key is empty."""

    def __init__(self, root: str) -> None:
        self.root = root
        listed = stores.list_below(root)
        self.children: dict[str, set[str]] = defaultdict(set)  # the names in each folder
        for key in listed:
            for path in _with_parents(_tidied(key)):
                folder, _, name = path.rpartition("/")
                if path != _tidied(key) or not key.endswith(_FOLDER_MARKS):
                    self.children[folder].add(name)
        self.objects = {key: listed[key] for key in listed if not self._is_mark(key, listed[key])}
        # A key is any text, so no path leads to some.
        self._strays = [key for key in self.objects if key != _tidied(key) or key in self.children]

    def names_in(self, folder: str) -> set[str]:
        for key in self._strays:
            if _tidied(key).rpartition("/")[0] == folder:
                raise self._refusal(key)
        return self.children.get(folder, set())

    def matches(self, pattern: str) -> set[str]:
        from fsspec.utils import glob_translate

        is_match = re.compile(glob_translate(pattern)).match
        for key in self._strays:
            if any(map(is_match, _with_parents(_tidied(key)))):
                raise self._refusal(key)
        return {path for key in self.objects for path in _with_parents(key) if is_match(path)}

    def _is_mark(self, key: str, details: Details) -> bool:
        is_folders = not key or key in self.children or key.endswith(_FOLDER_MARKS)
        return is_folders and not details.get("size")

    def _refusal(self, key: str) -> MlpackError:
        name = f"{self.root}/{key}"
        if key in self.children:
            return both_object_and_folder(name)
        cause = "its key has an empty part or one of dots, so no path names it"
        return MlpackError(cause, _REMEDY, name)


def known_listing(url: str) -> tuple[KeyListing, str] | None:
    """One that this snapshot has made of `url` or of a folder above it, and the key in that."""
    answers = current().answers
    url = url.rstrip("/")
    root = url
    while "/" in root:
        if (KeyListing, root) in answers:
            return answers[KeyListing, root], url[len(root) + 1 :]
        root = root.rpartition("/")[0]
    return None


def listing_of(folder: str) -> tuple[KeyListing, str]:
    root = folder.rstrip("/")
    return known_listing(root) or (remembered((KeyListing, root), lambda: KeyListing(root)), "")


def both_object_and_folder(name: str) -> MlpackError:
    return MlpackError("this is the name of both an object and a folder", _REMEDY, name)


def _tidied(key: str) -> str:
    return "/".join(part for part in key.split("/") if part not in ("", ".", ".."))


def _with_parents(key: str) -> Iterator[str]:
    while key:
        yield key
        key = key.rpartition("/")[0]
