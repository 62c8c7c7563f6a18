"""The one door to files, on a disk or behind an fsspec URL such as `s3://bucket/key`.

A URL becomes a `UPath`, which is typed as a `Path`. Other packages join and compare such paths, and
ask these functions for all else.
"""

from mlpack.storage.cache import CacheEntry, cached, work_folder_for
from mlpack.storage.listing import (
    Facts,
    entries,
    exists,
    facts_of,
    fresh_facts,
    is_file,
    is_folder,
    matches_of,
    size_of,
    walk,
)
from mlpack.storage.locks import LOCK, locked_folder
from mlpack.storage.names import (
    PathLike,
    absolute_name,
    beside,
    given_name,
    is_on_disk,
    is_path,
    is_within,
    local_path,
    locate,
    natural_key,
    printable_name,
    real_name,
)
from mlpack.storage.os_errors import explaining_os_errors
from mlpack.storage.reading import (
    HEAD_BYTES,
    crc32,
    drop_from_page_cache,
    for_each_file,
    head_of,
    open_input,
    read_small,
    sha256,
)
from mlpack.storage.snapshots import remembered, snapshot
from mlpack.storage.stores import UPLOAD_BYTES
from mlpack.storage.urls import without_secrets
from mlpack.storage.writing import (
    deliver,
    remove,
    remove_if_empty,
    require_writable,
    sync,
    write_whole,
    written_whole,
)

__all__ = [
    "HEAD_BYTES",
    "LOCK",
    "UPLOAD_BYTES",
    "CacheEntry",
    "Facts",
    "PathLike",
    "absolute_name",
    "beside",
    "cached",
    "crc32",
    "deliver",
    "drop_from_page_cache",
    "entries",
    "exists",
    "explaining_os_errors",
    "facts_of",
    "for_each_file",
    "fresh_facts",
    "given_name",
    "head_of",
    "is_file",
    "is_folder",
    "is_on_disk",
    "is_path",
    "is_within",
    "local_path",
    "locate",
    "locked_folder",
    "matches_of",
    "natural_key",
    "open_input",
    "printable_name",
    "read_small",
    "real_name",
    "remembered",
    "remove",
    "remove_if_empty",
    "require_writable",
    "sha256",
    "size_of",
    "snapshot",
    "sync",
    "walk",
    "without_secrets",
    "work_folder_for",
    "write_whole",
    "written_whole",
]
