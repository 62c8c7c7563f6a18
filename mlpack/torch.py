"""Train on packs in PyTorch. Needs the extra `torch`; the rest of mlpack never imports it."""

from __future__ import annotations

from typing import Any

import mlpack
from mlpack.files import PathLike
from mlpack.sources.discovery import find_source
from mlpack.training.cache import built_once, cache_root

try:
    from mlpack.training.collate import BertCollator, FlatCollator, PackInfo, step_counts
    from mlpack.training.dataset import PackedDataset
    from mlpack.training.loader import PackLoader
    from mlpack.training.sampler import OnlinePackSampler, PackSampler
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}. Install mlpack with the extra `torch`.", name=error.name
    ) from error

__all__ = [
    "BertCollator",
    "FlatCollator",
    "OnlinePackSampler",
    "PackInfo",
    "PackLoader",
    "PackSampler",
    "PackedDataset",
    "open_unpacked",
    "step_counts",
]


def open_unpacked(
    data: PathLike, *, cache_dir: PathLike | None = None, **options: Any
) -> PackedDataset:
    """Open data that was never packed, for `OnlinePackSampler`. The options are those of `mlpack.pack`."""
    options.setdefault("algorithm", "lpfhp")  # only a way to store it
    options.setdefault("seed", 0)
    key = find_source(data, options.get("split")).fingerprint(), sorted(options.items())

    def store(folder: PathLike) -> None:
        mlpack.pack(data, folder, **options)

    return PackedDataset(built_once(cache_root(cache_dir), key, store), cache_dir=cache_dir)
